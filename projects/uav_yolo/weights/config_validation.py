"""Validates the model config of an untrusted weights file before any registry reads it.

OpenMMLab treats a config as code: an unregistered name is imported, `_scope_` imports a package, the `type` of
an NMS is evaluated, and some stock classes run config files or download when they are built.
"""

import importlib.util
import re
import sys
from collections import defaultdict
from typing import Any

import uav_yolo.models  # noqa: F401

# isort: split
from mmengine.config.utils import MODULE2PACKAGE
from mmengine.registry import MODELS, TASK_UTILS

# The stock classes that the zoo's configs and the detectors of docs/stock-detectors.md use.
ALLOWED_STOCK_TYPES = frozenset(
    {"CascadeRCNN", "FasterRCNN", "SingleStageDetector", "DetDataPreprocessor"}
    | {"MobileNetV2", "ResNet", "FPN", "SSDNeck", "BN", "ReLU6"}
    | {"RPNHead", "SSDHead", "CascadeRoIHead", "StandardRoIHead", "Shared2FCBBoxHead", "SingleRoIExtractor"}
    | {"RoIAlign", "AnchorGenerator", "SSDAnchorGenerator", "DeltaXYWHBBoxCoder", "nms"}
    | {"CrossEntropyLoss", "L1Loss", "SmoothL1Loss"}
    | {"RTMDet", "CSPNeXt", "CSPNeXtPAFPN", "RTMDetSepBNHead", "YOLOX", "CSPDarknet", "YOLOXPAFPN", "YOLOXHead"}
    | {"RetinaNet", "RetinaHead", "FCOS", "FCOSHead", "ATSS", "ATSSHead", "GFL", "GFLHead"}
    | {"DeformableDETR", "DeformableDETRHead", "ChannelMapper"}
    | {"YOLODetector", "PPYOLOECSPResNet", "PPYOLOEBasicBlock", "PPYOLOECSPPAFPN", "PPYOLOEHead", "PPYOLOEHeadModule"}
    | {"DINO", "DINOHead", "RTMDetHead", "RTMDetSepBNHeadModule", "YOLOXCSPDarknet", "YOLOXHeadModule"}
    | {"YOLOv5CSPDarknet", "YOLOv5PAFPN", "YOLOv5Head", "YOLOv5HeadModule", "YOLOAnchorGenerator"}
    | {"YOLOv8CSPDarknet", "YOLOv8PAFPN", "YOLOv8Head", "YOLOv8HeadModule", "YOLOv5BBoxCoder", "YOLOXBBoxCoder"}
    | {"YOLOv6EfficientRep", "YOLOv6CSPBep", "YOLOv6RepPAFPN", "YOLOv6CSPRepPAFPN", "YOLOv6Head", "YOLOv6HeadModule"}
    | {"YOLOv7Backbone", "YOLOv7PAFPN", "YOLOv7Head", "YOLOv7HeadModule", "ELANBlock", "TinyDownSampleBlock"}
    | {"RepVGGBlock", "CBAM", "LeakyReLU"}
    | {"EffectiveSELayer", "SyncBN", "GN", "ReLU", "SiLU", "Swish", "HSigmoid"}
    | {"MlvlPointGenerator", "DistancePointBBoxCoder"}
    | {"FocalLoss", "QualityFocalLoss", "VarifocalLoss", "DistributionFocalLoss", "IoULoss", "GIoULoss"}
)
ALLOWED_SCOPES = ("mmdet", "mmyolo")
LIBRARY_PACKAGES = frozenset({"torch", "torchvision", "mmcv", "mmengine", *MODULE2PACKAGE})
TRAINING_ONLY_KEYS = frozenset({"init_cfg", "pretrained", "batch_augments"})
# No registry reads this key's value, which has a dot: `TimmBackbone` checks it against timm's own list.
TIMM_NAME_KEY = "model_name"
IMPORT_HINT = (
    "If that is a module of your own, import the code that registers it first: pass --import FILE.py or --import MODULE"
)

MAX_DEPTH = 16
MAX_LENGTH = 256
MAX_VALUE = 16_384
# Settings that cost memory at run time without affecting any tensor's shape, and counts that may exceed MAX_VALUE.
MAX_VALUE_BY_KEY = {
    "pad_size_divisor": 256,
    "output_size": 64,
    "sampling_ratio": 16,
    "num_outs": 16,
    "nms_pre": 1_000_000,
    "max_per_img": 100_000,
}

type PackagesByType = dict[str, set[str]]


def validate_model_config(model: dict) -> dict:
    """Return a copy of a card's `model` that is safe to build, without the keys that only training reads.

    Raises:
        ValueError: `model` names a type that is neither the zoo's nor the user's own, or exceeds a limit.
    """
    return _copy_validated(model, "model", 0, _list_registered_types())


def _copy_validated(value: object, key: str, depth: int, packages_by_type: PackagesByType) -> Any:
    if key == "train_cfg":
        return None  # The key stays, since it is a required argument of the R-CNNs.
    _check_limits(value, key, depth)
    if key == "_scope_":
        if value not in ALLOWED_SCOPES:
            raise ValueError(f"`_scope_` requests the package {value!r}")
    elif isinstance(value, str) and key != TIMM_NAME_KEY:
        _check_type_name(value, key, packages_by_type)
    elif isinstance(value, list | tuple):
        return [_copy_validated(item, key, depth + 1, packages_by_type) for item in value]
    elif isinstance(value, dict):
        return {
            child_key: _copy_validated(child, child_key, depth + 1, packages_by_type)
            for child_key, child in value.items()
            if child_key not in TRAINING_ONLY_KEYS
        }
    return value


def _check_limits(value: object, key: str, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"`{key}` is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, dict | list | tuple | str) and len(value) > MAX_LENGTH:
        raise ValueError(f"`{key}` has length {len(value):,}, which is more than {MAX_LENGTH}")
    max_value = MAX_VALUE_BY_KEY.get(key, MAX_VALUE)
    if isinstance(value, int | float) and not abs(value) <= max_value:  # The negation also rejects NaN.
        raise ValueError(f"`{key}` is {value}, which is more than {max_value:,}")


def _check_type_name(text: str, key: str, packages_by_type: PackagesByType) -> None:
    """Backbones and necks take type names under any key, so every string must be allowed or have no effect."""
    scope, _, name = text.rpartition(".")
    is_own_type = bool(packages_by_type.get(name, set()) - LIBRARY_PACKAGES)
    has_allowed_scope = text == name or scope in ALLOWED_SCOPES
    if has_allowed_scope and (is_own_type or name in ALLOWED_STOCK_TYPES):
        return
    # Option values such as "nearest" are registered too, as PyTorch layers.
    is_stock_type = bool(packages_by_type.get(text, set()) - {"torch"})
    if key == "type" or is_stock_type or _can_trigger_import(text, key):
        is_library_class = name in packages_by_type and not is_own_type
        hint = (
            "A weights file may name only the classes of the supported stock detectors"
            if is_library_class
            else IMPORT_HINT
        )
        raise ValueError(f"it names {text!r}, which is not part of the zoo. {hint}")


def _list_registered_types() -> PackagesByType:
    """Map each registered name to the top-level packages that define a class under it."""
    packages_by_type = defaultdict(set)
    pending_registries = [MODELS, TASK_UTILS]
    while pending_registries:
        registry = pending_registries.pop()
        pending_registries += registry.children.values()
        for name, member in registry.module_dict.items():
            package, _, _ = getattr(member, "__module__", "torch").partition(".")
            packages_by_type[name].add(package)
    return packages_by_type


def _can_trigger_import(text: str, key: str) -> bool:
    """Whether a registry lookup of `text` could import a module."""
    if not re.fullmatch(r"[\w-]+", text):
        return True
    # `size` is never looked up, and a script named x.py must not cause size="x" to be rejected.
    return key != "size" and text not in sys.modules and importlib.util.find_spec(text) is not None

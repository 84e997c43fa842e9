"""Finding the network of this package that computes what an Ultralytics model does, and fitting the tensors to it."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import uav_yolo.models  # noqa: F401

# isort: split
import torch
from mmcv.cnn import ConvModule
from torch import Tensor, nn
from torch.nn import functional

from uav_yolo.core.errors import UserError
from uav_yolo.models import scaling
from uav_yolo.models.building import build_model
from uav_yolo.models.heads.yolo11 import MAX_CLASS_CHANNELS
from uav_yolo.models.layers.blocks import SPPF
from uav_yolo.weights.card import ModelCard
from uav_yolo.weights.sppf_activation import infer_sppf_activation
from uav_yolo.weights.state_dicts import find_mismatched_keys, find_non_finite_keys
from uav_yolo.weights.training_scale import infer_scale
from uav_yolo.weights.ultralytics_files import ONNX_HINT, UltralyticsWeights, read_ultralytics_weights
from uav_yolo.weights.ultralytics_metadata import DEFAULT_IMGSZ
from uav_yolo.weights.ultralytics_modules import COMPARED_ATTRIBUTES

STANDARD_SIZES = "nsmlx"
MAX_MULTIPLIERS = scaling.Scale(depth=4, width=4, cap=2048)


class Architecture(NamedTuple):
    """`name` is Ultralytics' name, with a field for the size. The other strings are registered types."""

    name: str
    sizes: Mapping[str, scaling.Scale]
    backbone: str
    neck: str
    head: str
    oriented_head: str


ARCHITECTURES = {
    "yolov5u": Architecture(
        "yolov5{}u", scaling.YOLOV5_SIZES, "YOLOv5Backbone", "YOLOv5Neck", "SparseYOLOv8Head", "YOLOv8OBBHead"
    ),
    "yolov8": Architecture(
        "yolov8{}", scaling.YOLOV8_SIZES, "YOLOv8Backbone", "PANet", "SparseYOLOv8Head", "YOLOv8OBBHead"
    ),
    "yolo11": Architecture(
        "yolo11{}", scaling.YOLO11_SIZES, "YOLO11Backbone", "YOLO11Neck", "YOLO11Head", "YOLO11OBBHead"
    ),
    "yolo26": Architecture(
        "yolo26{}", scaling.YOLO11_SIZES, "YOLO11Backbone", "YOLO26Neck", "YOLO26Head", "YOLO26OBBHead"
    ),
}


class Network(NamedTuple):
    """A config's `model`, and a state dict that it loads strictly."""

    model_config: dict
    tensors: dict[str, Tensor]


def convert_ultralytics_model(path: Path, classes: Sequence[str] | None = None) -> tuple[ModelCard, dict[str, Tensor]]:
    """Read a file as the network that it holds. `classes` replaces its class names."""
    imported = read_ultralytics_weights(path)
    size = infer_size(imported)
    name = ARCHITECTURES[imported.architecture].name.format(size if isinstance(size, str) else "")
    name += "-p2" * imported.family.has_p2 + "-obb" * imported.is_oriented
    model_config, tensors = fit_network(_create_model_config(imported, size), name, imported, path, ONNX_HINT)
    class_source, classes = ("--classes", classes) if classes else ("the file", imported.classes or ())
    check_class_names(classes, class_source, imported.num_classes, path)
    return create_card(name, model_config, classes, imported.imgsz or DEFAULT_IMGSZ, imported), tensors


def create_card(
    name: str, model_config: dict, classes: Sequence[str], imgsz: int, imported: UltralyticsWeights
) -> ModelCard:
    return ModelCard(
        name,
        model_config,
        list(classes),
        imgsz,
        scale=infer_scale(classes, imgsz),
        oriented=imported.is_oriented,
        # A state dict does not say which program runs it.
        centered_padding=imported.settings is not None,
    )


def infer_size(imported: UltralyticsWeights) -> str | dict[str, float]:
    """The config's `size`: the multipliers of the model's YAML if they are custom, or else a letter."""
    sizes = {letter: ARCHITECTURES[imported.architecture].sizes[letter] for letter in STANDARD_SIZES}
    match imported.multipliers:
        case [int() | float() as depth, int() | float() as width, int() as cap]:
            scale = scaling.Scale(depth, width, cap)
            is_in_range = all(0 < value <= getattr(MAX_MULTIPLIERS, key) for key, value in asdict(scale).items())
            if is_in_range and scale not in sizes.values():
                return asdict(scale)
    stem_width = imported.tensors["backbone.P1.bn.bias"].numel()
    letter = min(sizes, key=lambda letter: abs(sizes[letter].compute_channels(1) - stem_width))
    # YOLO11's size l is as wide as m, and twice as deep.
    return "l" if letter == "m" and "backbone.P5.blocks.1.qkv.bn.bias" in imported.tensors else letter


def fit_network(model_config: dict, model_name: str, imported: UltralyticsWeights, path: Path, hint: str) -> Network:
    """Adapt a copy of the config to the file's SPPF, and the tensors to the config.

    Raises:
        UserError: They differ otherwise. The message ends with `hint`.
    """
    with torch.device("meta"):
        model = build_model(model_config)
    tensors = imported.tensors
    if imported.num_classes > MAX_CLASS_CHANNELS:
        tensors = _pad_class_branches(tensors, model)
    if mismatched_keys := find_mismatched_keys(model, tensors):
        raise UserError(
            f"{path} does not match {model_name}: {len(mismatched_keys)} tensors differ, "
            f"such as {mismatched_keys[0]}. {hint}"
        )
    tensors = {key: tensors[key].to(target.dtype).contiguous() for key, target in model.state_dict().items()}
    if non_finite_keys := find_non_finite_keys(tensors):
        raise UserError(f"{path} has NaN or infinite values in {non_finite_keys[0]}. Use an earlier checkpoint.")

    model_config = copy.deepcopy(model_config)
    sppf = model.get_submodule(imported.sppf_name)
    if sppf.conv1.with_activation and not _has_sppf_activation(imported, tensors):
        sppf.conv1.with_activation = False
        model_config["backbone"]["sppf"] = {**model_config["backbone"].get("sppf", {}), "activation": False}
    for key, expected in _collect_settings(model).items():
        if (actual := (imported.settings or {}).get(key, expected)) != expected:
            module_name, _, attribute = key.rpartition(".")
            setting = f"the activation {actual}" if attribute == "act" else f"{attribute}={actual}"
            raise UserError(f"{path} has {setting} at {module_name}, where {model_name} has {expected}. {ONNX_HINT}")
    return Network(model_config, tensors)


def check_class_names(classes: Sequence[str], class_source: str, expected_count: int, path: Path) -> None:
    unique_count = len(set(classes))
    if unique_count == len(classes) == expected_count:
        return
    duplicates_note = f" among {len(classes)}" if unique_count < len(classes) else ""
    raise UserError(
        f"{path} detects {expected_count} classes, but {class_source} has {unique_count} unique names"
        f"{duplicates_note}. Pass one for each class, in order, to `uav-yolo import` with --classes NAME NAME ..."
    )


def _create_model_config(imported: UltralyticsWeights, size: str | dict[str, float]) -> dict:
    architecture = ARCHITECTURES[imported.architecture]
    backbone: dict = {"type": architecture.backbone}
    neck: dict = {"type": architecture.neck}
    head: dict = {"type": architecture.head}
    if imported.architecture == "yolo26":
        backbone["sppf"] = {"activation": False, "residual": True}
    if imported.family.has_p2:
        neck["levels"] = 4
    if imported.is_oriented:
        head_class = imported.head_class or ("OBB26" if imported.architecture == "yolo26" else "OBB")
        head = {"type": architecture.oriented_head, "bounded_angle": head_class == "OBB"}
    parts = {"backbone": backbone, "neck": neck, "bbox_head": head}
    return {"type": "ScaledYOLO", "size": size, "num_classes": imported.num_classes, **parts}


def _has_sppf_activation(imported: UltralyticsWeights, tensors: Mapping[str, Tensor]) -> bool:
    """Ultralytics 8.4.0 to 8.4.120 built every model's SPPF as YOLO26's, without its first activation."""
    prefix = f"{imported.sppf_name}."
    if imported.settings is not None:
        return imported.settings.get(f"{prefix}conv1.act") != "Identity"
    return infer_sppf_activation({key.removeprefix(prefix): tensor for key, tensor in tensors.items()})


def _collect_settings(model: nn.Module) -> dict[str, str]:
    """The counterpart of `ultralytics_modules.collect_settings`."""
    settings = {}
    for name, module in model.named_modules():
        if isinstance(module, ConvModule):
            settings[f"{name}.act"] = type(module.activate).__name__ if module.with_activation else "Identity"
        elif isinstance(module, nn.Conv2d | nn.BatchNorm2d):
            attributes = COMPARED_ATTRIBUTES["Conv2d" if isinstance(module, nn.Conv2d) else "BatchNorm2d"]
            settings |= {f"{name}.{attribute}": repr(getattr(module, attribute)) for attribute in attributes}
        elif isinstance(module, SPPF):
            settings[f"{name}.add"] = repr(module.residual)
        elif hasattr(module, "add_identity"):
            settings[f"{name}.add"] = repr(module.add_identity)
    return settings


def _pad_class_branches(tensors: dict[str, Tensor], model: nn.Module) -> dict[str, Tensor]:
    """Our class branches widen with the class count where Ultralytics' are capped. Zero channels change no output."""
    padded_tensors = dict(tensors)
    for key, expected in model.state_dict().items():
        actual = tensors.get(key)
        if not key.startswith("bbox_head.cls_preds.") or actual is None or actual.ndim != expected.ndim:
            continue
        padding: list[int] = []  # `pad` takes a (before, after) pair for each axis, the last axis first.
        for axis in reversed(range(actual.ndim)):
            padding += 0, max(expected.shape[axis] - actual.shape[axis], 0)
        padded_tensors[key] = functional.pad(actual, padding)
    return padded_tensors

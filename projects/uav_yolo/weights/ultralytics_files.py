"""Reading Ultralytics' weights, as a pickled model or a state dict. No code in a file is executed."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
from torch import Tensor

from uav_yolo.core.errors import UserError
from uav_yolo.weights import ultralytics_keys, ultralytics_modules
from uav_yolo.weights.paths import CHECKPOINT_SUFFIXES
from uav_yolo.weights.pickled_models import (
    PickledObject,
    collect_state_dict,
    get_entry,
    is_dense_tensor,
    list_modules,
    load_inertly,
)
from uav_yolo.weights.ultralytics_keys import SPPF_INDEX, Family
from uav_yolo.weights.ultralytics_metadata import parse_class_names, parse_imgsz

SUPPORTED_MODELS = "YOLOv8, YOLOv5u, YOLO11 or YOLO26"
ONNX_HINT = "For another network that detects boxes, pass Ultralytics' ONNX export of it."
MAX_CLASS_COUNT = 2048


class UltralyticsWeights(NamedTuple):
    """Tensors under this package's keys. The fields after `family` keep their defaults for a state dict.

    Attributes:
        classes: The class names, if the file has them.
        settings: Those of `ultralytics_modules.collect_settings`, by this package's module names.
        head_class: The name of the head's class.
        imgsz: The training size.
        multipliers: The depth, width and maximum channels in the model's YAML, unvalidated.
    """

    tensors: dict[str, Tensor]
    classes: list[str] | None
    family: Family
    settings: Mapping[str, str] | None = None
    head_class: str | None = None
    imgsz: int | None = None
    multipliers: object = None

    @property
    def num_classes(self) -> int:
        return self.tensors["bbox_head.cls_preds.0.2.bias"].numel()

    @property
    def sppf_name(self) -> str:
        return self.family.nodes[SPPF_INDEX]

    @property
    def architecture(self) -> str:
        """The name of the zoo's base config."""
        is_yolo26 = "bbox_head.one_to_one.cls_preds.0.2.bias" in self.tensors
        return "yolo26" if is_yolo26 else self.family.architecture

    @property
    def is_oriented(self) -> bool:
        return "bbox_head.angle_preds.0.2.bias" in self.tensors


def read_ultralytics_weights(path: Path) -> UltralyticsWeights:
    content = _load_file(path)
    entries = content if isinstance(content, Mapping) else {"model": content}
    nested_values = (entries.get(key) for key in ("ema", "state_dict", "model"))
    model = next((value for value in nested_values if isinstance(value, Mapping | PickledObject)), entries)
    try:
        if isinstance(model, Mapping):
            return _convert_state_dict(model, entries.get("names"))
        return _convert_model(model, get_entry(entries, "train_args", "imgsz"))
    except ValueError as error:
        raise UserError(
            f"{path} is not a {SUPPORTED_MODELS} detector that can be read: {error}. {ONNX_HINT}"
        ) from error


def _load_file(path: Path) -> object:
    try:
        return load_inertly(path) if path.suffix.lower() in CHECKPOINT_SUFFIXES else safetensors.torch.load_file(path)
    except (pickle.UnpicklingError, TypeError, AttributeError) as error:
        raise UserError(
            f"{path} is corrupt, or contains Python objects that cannot be read without running code. "
            "Use a best.pt or last.pt from Ultralytics, or a state dict."
        ) from error
    except Exception as error:  # A corrupt archive or pickle raises almost any type.
        raise UserError(
            f"{path} cannot be read as a .safetensors, .pt or .pth file. Download or copy it again."
        ) from error


def _convert_model(model: PickledObject, imgsz: object) -> UltralyticsWeights:
    modules = list_modules(model)
    ultralytics_modules.check_classes(modules)
    state_dict = collect_state_dict(modules)
    weights = _convert_state_dict(state_dict, vars(model).get("names"))
    ultralytics_modules.check_connections(modules, weights.family)
    graph = vars(model).get("yaml")
    scale_name = get_entry(graph, "scale")
    return weights._replace(
        settings=_convert_keys(ultralytics_modules.collect_settings(modules), weights.family, _split_keys(state_dict)),
        head_class=type(modules[f"model.{len(weights.family.nodes)}"]).__name__,
        imgsz=parse_imgsz(imgsz),
        multipliers=get_entry(graph, "scales", scale_name) if isinstance(scale_name, str) else None,
    )


def _convert_state_dict(state_dict: Mapping, names: object) -> UltralyticsWeights:
    state_dict = {key: value for key, value in state_dict.items() if isinstance(key, str) and is_dense_tensor(value)}
    tensors = _split_keys(state_dict)
    head_index = max((layer_index for layer_index, _ in tensors), default=0)
    if (0, "conv.bias") in tensors:
        raise ValueError("its BatchNorm layers are fused into the convolutions, as they are after predicting")
    family = ultralytics_keys.FAMILY_BY_HEAD_INDEX.get(head_index)
    if family is None or not {(0, "bn.bias"), (head_index, "cv3.0.2.bias")} <= tensors.keys():
        raise ValueError("it has other layers")
    converted = _convert_keys(state_dict, family, tensors)
    converted = {
        key: tensor for key, tensor in converted.items() if not key.startswith(ultralytics_keys.UNUSED_PREFIXES)
    }
    weights = UltralyticsWeights(converted, parse_class_names(names), family)
    if not 0 < weights.num_classes <= MAX_CLASS_COUNT:
        raise ValueError(f"it has {weights.num_classes:,} classes, and the limit is {MAX_CLASS_COUNT:,}")
    return weights


def _convert_keys[T](
    values: Mapping[str, T], family: Family, tensors: Mapping[tuple[int, str], Tensor]
) -> dict[str, T]:
    return {
        ultralytics_keys.convert_key(index, suffix, family, (index, "m.0.cv3.conv.weight") in tensors): value
        for (index, suffix), value in _split_keys(values).items()
        if index <= len(family.nodes)
    }


def _split_keys[T](values: Mapping[str, T]) -> dict[tuple[int, str], T]:
    return {parts: value for key, value in values.items() if (parts := ultralytics_keys.split_key(key))}

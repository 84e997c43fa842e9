"""Parsing the values that both Ultralytics' checkpoints and its ONNX files store. Neither needs torch here."""

from collections.abc import Mapping, Sequence

from uav_yolo.core.letterbox import round_up_to_stride
from uav_yolo.core.names import normalise_name
from uav_yolo.weights.card import MAX_IMGSZ

# Ultralytics' size for a model that records none.
DEFAULT_IMGSZ = 640


def parse_class_names(names: object) -> list[str] | None:
    """From a list, or a dict by label. None for any other value."""
    if isinstance(names, Mapping):
        names = [names.get(label) for label in range(len(names))]
    if isinstance(names, list) and all(isinstance(name, str | int) for name in names):
        return [normalise_name(str(name)) for name in names]
    return None


def parse_imgsz(imgsz: object) -> int:
    """The long side, from one side or two."""
    sides: Sequence = imgsz if isinstance(imgsz, list | tuple) else [imgsz]
    is_valid = sides and all(isinstance(side, int) and 0 < side <= MAX_IMGSZ for side in sides)
    return round_up_to_stride(max(sides)) if is_valid else DEFAULT_IMGSZ

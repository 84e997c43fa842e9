"""Validates the test pipeline of an untrusted weights file, of which only resizing and padding are ever run."""

import copy
from collections.abc import Mapping, Sequence

from uav_yolo.weights.card import MAX_IMGSZ

# The transforms that may run, by the name that any registry scope resolves.
TRANSFORM_TYPES = {
    "Resize": "mmdet.Resize",
    "FixScaleResize": "mmdet.FixScaleResize",
    "FixShapeResize": "mmdet.FixShapeResize",
    "Pad": "mmdet.Pad",
    "YOLOv5KeepRatioResize": "mmyolo.YOLOv5KeepRatioResize",
    "LetterResize": "mmyolo.LetterResize",
}
INPUT_OUTPUT_TYPES = frozenset({"LoadImageFromFile", "LoadImageFromNDArray", "LoadAnnotations", "PackDetInputs"})
SIZE_ARGUMENTS = ("scale", "size", "width", "height")
MAX_TRANSFORM_COUNT = 16


def validate_test_pipeline(pipeline: Sequence[Mapping]) -> list[dict]:
    """A copy that is safe to build, without the transforms that load and pack an image.

    Raises:
        ValueError: A transform is unknown, or has no fixed size within `MAX_IMGSZ`.
    """
    if len(pipeline) > MAX_TRANSFORM_COUNT:
        raise ValueError(f"its test pipeline has more than {MAX_TRANSFORM_COUNT} transforms")
    transforms = []
    for transform in pipeline:
        name = str(transform.get("type")).rpartition(".")[2]
        if name in INPUT_OUTPUT_TYPES:
            continue
        if name not in TRANSFORM_TYPES or transform.get("scale_factor"):
            raise ValueError(
                f"its test pipeline has {name!r:.80}, and only {', '.join(TRANSFORM_TYPES)} to a fixed size are run"
            )
        arguments = {key: _convert_argument(key, value) for key, value in transform.items() if key != "_scope_"}
        transforms.append(arguments | {"type": TRANSFORM_TYPES[name]})
    if not get_input_side(transforms):
        raise ValueError("its test pipeline does not resize images to a fixed size")
    return transforms


def get_input_side(transforms: Sequence[Mapping]) -> int:
    """The longest side that the first of the validated `transforms` with a size produces; 0 if none has one."""
    for transform in transforms:
        sizes = [transform[key] for key in SIZE_ARGUMENTS if transform.get(key)]
        if sizes:
            return max(max(size) if isinstance(size, tuple) else size for size in sizes)
    return 0


def scale_transforms(transforms: Sequence[dict], factor: float) -> list[dict]:
    """A copy of the validated `transforms` whose sizes are multiplied by `factor`."""
    scaled_transforms = copy.deepcopy(list(transforms))
    for transform in scaled_transforms:
        for key in filter(transform.get, SIZE_ARGUMENTS):
            size = transform[key]
            is_pair = isinstance(size, tuple)
            transform[key] = tuple(round(side * factor) for side in size) if is_pair else round(size * factor)
    return scaled_transforms


def _convert_argument(key: str, value: object) -> object:
    """JSON stores a tuple as a list, which the transforms reject."""
    if isinstance(value, list | tuple):
        return tuple(_convert_argument(key, item) for item in value)
    if isinstance(value, Mapping):
        return {child_key: _convert_argument(child_key, child) for child_key, child in value.items()}
    is_size = key in (*SIZE_ARGUMENTS, "size_divisor") and value is not None
    if is_size and not (isinstance(value, int) and 0 < value <= MAX_IMGSZ):
        raise ValueError(f"its test pipeline has `{key}` {value!r:.40}, which is not from 1 to {MAX_IMGSZ}")
    return value

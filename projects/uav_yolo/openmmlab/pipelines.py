"""The arguments of OpenMMLab's stock transforms that are sizes in pixels."""

import copy
from collections.abc import Iterator, Sequence

STOCK_SCOPES = ("", "mmcv", "mmdet", "mmyolo")
# Transforms that decide the scale of an image, and the argument that states it.
SCALE_ARGUMENTS = {
    "CachedMosaic": "img_scale",
    "FixScaleResize": "scale",
    "LetterResize": "scale",
    "Mosaic": "img_scale",
    "Mosaic9": "img_scale",
    "RandomChoiceResize": "scales",
    "RandomResize": "scale",
    "Resize": "scale",
    "YOLOv5KeepRatioResize": "scale",
}
# Transforms whose size has to follow that scale.
DEPENDENT_SIZE_ARGUMENTS = {
    "CachedMixUp": "img_scale",
    "MixUp": "img_scale",
    "Pad": "size",
    "RandomAffine": "border",
    "RandomCenterCropPad": "crop_size",
    "RandomCrop": "crop_size",
    "YOLOv5RandomAffine": "border",
    "YOLOXMixUp": "img_scale",
}
# Transforms that hold pipelines of their own.
NESTED_PIPELINE_ARGUMENTS = {
    "AutoAugment": "policies",
    **dict.fromkeys(["Compose", "RandomApply", "RandomChoice", "RandomOrder", "TestTimeAug"], "transforms"),
    **dict.fromkeys(["Mosaic", "Mosaic9", "YOLOv5MixUp", "YOLOXMixUp"], "pre_transform"),
}

type Size = int | Sequence[Size]


def get_pipeline_size(pipeline: Sequence[dict]) -> int | None:
    """The long side that the first scaling transform produces; None if the pipeline has no such transform."""
    for transform, argument in _iter_size_arguments(pipeline):
        if _get_stock_type(transform) in SCALE_ARGUMENTS:
            return _get_long_side(transform[argument])
    return None


def resize_pipeline(pipeline: Sequence[dict], imgsz: int) -> Sequence[dict]:
    """A copy whose `get_pipeline_size` is `imgsz`. All sizes keep their ratios; unknown transforms are unchanged."""
    pipeline = copy.deepcopy(pipeline)
    if pipeline_size := get_pipeline_size(pipeline):
        for transform, argument in _iter_size_arguments(pipeline):
            transform[argument] = _scale_size(transform[argument], imgsz / pipeline_size)
    return pipeline


def _iter_size_arguments(pipeline: object) -> Iterator[tuple[dict, str]]:
    """Each stock transform that has a size in pixels, with the name of that argument."""
    if isinstance(pipeline, list | tuple):
        for item in pipeline:
            yield from _iter_size_arguments(item)
    elif isinstance(pipeline, dict):
        transform_type = _get_stock_type(pipeline)
        argument = SCALE_ARGUMENTS.get(transform_type) or DEPENDENT_SIZE_ARGUMENTS.get(transform_type)
        # The `crop_size` of a relative crop is a fraction of the image.
        is_relative = str(pipeline.get("crop_type")).startswith("relative")
        if argument and pipeline.get(argument) and not is_relative:
            yield pipeline, argument
        if nested_argument := NESTED_PIPELINE_ARGUMENTS.get(transform_type):
            yield from _iter_size_arguments(pipeline.get(nested_argument))


def _get_stock_type(transform: dict) -> str:
    """The transform's type without its scope; empty for a scope that is not OpenMMLab's."""
    scope, _, name = str(transform.get("type")).rpartition(".")
    return name if scope in STOCK_SCOPES else ""


def _get_long_side(size: Size) -> int:
    return max(map(_get_long_side, size)) if isinstance(size, Sequence) else size


def _scale_size(size: Size, factor: float) -> Size:
    if not isinstance(size, Sequence):
        return round(size * factor)
    # The transforms tell a (width, height) tuple from a list of sizes by its type.
    scaled_sizes = [_scale_size(item, factor) for item in size]
    return tuple(scaled_sizes) if isinstance(size, tuple) else scaled_sizes

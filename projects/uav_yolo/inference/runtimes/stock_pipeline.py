"""Running a photo through the test pipeline that OpenMMLab weights were published or trained with."""

from collections.abc import Sequence

import uav_yolo.openmmlab  # noqa: F401

# isort: split
import numpy as np
from mmcv.transforms import Compose

from uav_yolo.core.errors import UserError
from uav_yolo.core.letterbox import round_up_to_stride
from uav_yolo.weights.pipeline_validation import get_input_side, scale_transforms, validate_test_pipeline

META_KEYS = ("img_path", "ori_shape", "img_shape", "scale_factor")


def create_pipeline_config(test_pipeline: Sequence[dict], long_side: int) -> list[dict]:
    """A card's `test_pipeline` for inputs of `long_side` pixels, from a loaded image to a packed sample."""
    transforms = validate_test_pipeline(test_pipeline)
    if long_side != (own_side := get_input_side(transforms)):
        transforms = scale_transforms(transforms, round_up_to_stride(long_side) / own_side)
    # `PackDetInputs` skips the keys that no transform has set.
    return [*transforms, {"type": "mmdet.PackDetInputs", "meta_keys": (*META_KEYS, "pad_param")}]


def run_pipeline(pipeline_config: list[dict], photo: np.ndarray) -> dict:
    """The packed sample of a BGR `photo`."""
    try:
        return Compose([{"type": "mmdet.LoadImageFromNDArray"}, *pipeline_config])({"img": photo})
    except Exception as error:  # The transforms reject arguments with every kind of exception.
        height, width = photo.shape[:2]
        raise UserError(f"The test pipeline of the weights fails on a {width} x {height} image: {error}") from error

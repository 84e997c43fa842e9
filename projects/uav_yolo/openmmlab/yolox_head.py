"""Lets MMYOLO's YOLOX head train on data samples, as its other heads do. It accepts only one tensor of all boxes."""

from mmyolo.models.dense_heads import YOLOXHead
from torch import Tensor

_split_by_image = YOLOXHead.gt_instances_preprocess


def patch_yolox_targets() -> None:
    YOLOXHead.gt_instances_preprocess = staticmethod(_convert_targets)


def _convert_targets(targets: Tensor | list, batch_size: int) -> list:
    return _split_by_image(targets, batch_size) if isinstance(targets, Tensor) else targets

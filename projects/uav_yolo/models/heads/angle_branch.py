"""Heads that detect with weights from Ultralytics' OBB models. They have no loss.

A third branch predicts an angle, and the four distances are measured along the axes of the rotated box.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from mmyolo.registry import MODELS
from torch import Tensor, nn

from uav_yolo.core.errors import UserError
from uav_yolo.core.oriented import rotate_vectors
from uav_yolo.models.heads.anchor_free import SparseYOLOv8Head
from uav_yolo.models.heads.grid import Level, flatten_levels, get_levels, make_anchor_points
from uav_yolo.models.heads.targets import Targets
from uav_yolo.models.heads.yolo11 import YOLO11Head, YOLO26Head
from uav_yolo.models.layers.conv import Conv


@MODELS.register_module()
class YOLOv8OBBHead(SparseYOLOv8Head):
    """The upright head and an angle branch at each level.

    Args:
        bounded_angle: Map the branch's output to -45..135 degrees with a sigmoid. Otherwise it is in radians.
    """

    oriented = True

    def __init__(self, in_channels: Sequence[int], *, bounded_angle: bool = True, **options: Any) -> None:
        options["oriented"] = False  # The base class's own angle outputs are not used.
        super().__init__(in_channels, **options)
        self.oriented = True
        self.bounded_angle = bounded_angle
        width = in_channels[0] // 4
        self.angle_preds = nn.ModuleList(
            nn.Sequential(Conv(channels, width, 3), Conv(width, width, 3), nn.Conv2d(width, 1, 1))
            for channels in in_channels
        )

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """The upright head's outputs, with the angle branch's after the distance logits."""
        logits, distances = super().forward(features)
        angles = [branch(feature) for branch, feature in zip(self.angle_preds, features, strict=True)]
        return logits, torch.cat([distances, flatten_levels(angles, 1)], dim=-1)

    def decode(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        logits, box_logits = self.forward(features)
        x, y, strides = make_anchor_points(get_levels(features, self.featmap_strides), logits.device).unbind(-1)
        left, top, right, bottom = (side * strides for side in self.decode_sides(box_logits[..., :-1]).unbind(-1))
        angles = box_logits[..., -1].float()
        if self.bounded_angle:
            angles = angles.sigmoid() * math.pi - math.pi / 4
        offset_x, offset_y = rotate_vectors((right - left) / 2, (bottom - top) / 2, angles, torch)
        boxes = torch.stack([x + offset_x, y + offset_y, left + right, top + bottom, angles], dim=-1)
        return boxes, logits.float().sigmoid()

    def compute_losses(
        self, logits: Tensor, box_logits: Tensor, levels: Sequence[Level], targets: Targets
    ) -> dict[str, Tensor]:
        raise UserError(f"{type(self).__name__} cannot be trained. Use the upright head with --oriented.")


@MODELS.register_module()
class YOLO11OBBHead(YOLOv8OBBHead, YOLO11Head):
    """`YOLO11Head` and an angle branch at each level."""


@MODELS.register_module()
class YOLO26OBBHead(YOLOv8OBBHead, YOLO26Head):
    """`YOLO26Head` and an angle branch at each level, for its one-to-many outputs."""

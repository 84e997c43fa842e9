"""Drone-YOLO's fusion of a level with the next finer one."""

from collections.abc import Sequence

import torch
from mmyolo.registry import MODELS
from torch import Tensor, nn

from uav_yolo.models.layers.conv import Conv


@MODELS.register_module()
class SandwichFusion(nn.Module):
    """Concatenates the middle level with the fine one, downsampled by a large depthwise kernel.

    The coarse level is not read: the neck's top-down path appends its own.
    """

    def __init__(self, in_channels: Sequence[int], kernel_size: int = 7) -> None:
        super().__init__()
        fine_channels, middle_channels, _ = in_channels
        self.out_channels = fine_channels + middle_channels
        self.depthwise = Conv(fine_channels, fine_channels, kernel_size, stride=2, groups=fine_channels)
        self.pointwise = Conv(fine_channels, fine_channels)

    def forward(self, fine: Tensor, middle: Tensor, coarse: Tensor) -> Tensor:
        return torch.cat([self.pointwise(self.depthwise(fine)), middle], 1)

"""Aero-YOLO's downsampler."""

import torch
from mmyolo.registry import MODELS
from torch import Tensor, nn

from uav_yolo.models.layers.conv import Conv


@MODELS.register_module()
class GSConv(nn.Module):
    """A strided convolution computes half of the channels, and a 5 x 5 depthwise one derives the rest from them.

    The output holds the even channels of the two halves, then the odd ones.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        half_channels = out_channels // 2
        self.dense = Conv(in_channels, half_channels, 3, stride=2)
        self.depthwise = Conv(half_channels, half_channels, 5, groups=half_channels)

    def forward(self, x: Tensor) -> Tensor:
        dense = self.dense(x)
        concatenated = torch.cat([dense, self.depthwise(dense)], 1)
        return torch.cat([concatenated[:, 0::2], concatenated[:, 1::2]], 1)

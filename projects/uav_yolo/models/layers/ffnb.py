"""UAV-YOLOv8's focal FasterNet block."""

import torch
from mmyolo.registry import MODELS
from torch import Tensor, nn

from uav_yolo.models.layers.conv import BATCH_NORM_OPTIONS, StridedConv, build_projection


@MODELS.register_module()
class FFNB(nn.Module):
    """Three partial convolutions, with one shortcut around all and one around the last two.

    The structure is fixed, so `repeats` and `residual` have no effect.
    """

    def __init__(self, in_channels: int, out_channels: int, repeats: int = 1, residual: bool = True) -> None:
        super().__init__()
        self.projection = build_projection(in_channels, out_channels)
        self.first = PartialConv(out_channels)
        self.remaining = nn.Sequential(
            PartialConv(out_channels),
            nn.BatchNorm2d(out_channels, **BATCH_NORM_OPTIONS),
            nn.ReLU(),
            PartialConv(out_channels),
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.projection(x)
        first_output = self.first(x)
        return x + first_output + self.remaining(first_output)


@MODELS.register_module()
class FFNBStem(nn.Sequential):
    """A downsampler: `StridedConv`, then `FFNB`."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(StridedConv(in_channels, out_channels), FFNB(out_channels, out_channels))


class PartialConv(nn.Module):
    """A 3 x 3 convolution of the first quarter of the channels. The others pass unchanged."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        quarter = channels // 4
        self.split_sizes = [quarter, channels - quarter]
        self.conv = nn.Conv2d(quarter, quarter, 3, padding=1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        filtered, bypassed = x.split(self.split_sizes, 1)
        return torch.cat([self.conv(filtered), bypassed], 1)

"""GhostNetV2's bottleneck, which Li et al. use in place of some C2f blocks."""

import torch
from mmyolo.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional

from uav_yolo.models.layers.conv import Conv, build_projection
from uav_yolo.models.layers.upsampling import upsample


@MODELS.register_module()
class GhostV2(nn.Sequential):
    """A block of `repeats` bottlenecks, which have a shortcut whatever `residual` is."""

    def __init__(self, in_channels: int, out_channels: int, repeats: int, residual: bool) -> None:
        bottlenecks = (GhostBottleneck(out_channels) for _ in range(repeats))
        super().__init__(build_projection(in_channels, out_channels), *bottlenecks)


class GhostBottleneck(nn.Module):
    """Two ghost modules. The first one's output is gated by attention along rows and columns, at half resolution."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = GhostModule(channels, activation="ReLU")
        self.gate = nn.Sequential(
            Conv(channels, channels, activation=None),
            Conv(channels, channels, (1, 5), groups=channels, activation=None),
            Conv(channels, channels, (5, 1), groups=channels, activation=None),
        )
        self.second = GhostModule(channels, activation=None)

    def forward(self, x: Tensor) -> Tensor:
        # ceil_mode keeps the last row and column of an odd size, which may be the only ones.
        gate = self.gate(functional.avg_pool2d(x, 2, ceil_mode=True)).sigmoid()
        return x + self.second(self.first(x) * upsample(gate, size=x.shape[2:]))


class GhostModule(nn.Module):
    """Half of the output is a 1 x 1 convolution of the input, and the other half a depthwise one of that."""

    def __init__(self, channels: int, activation: str | None) -> None:
        super().__init__()
        half = channels // 2
        self.pointwise = Conv(channels, half, activation=activation)
        self.depthwise = Conv(half, half, 3, groups=half, activation=activation)

    def forward(self, x: Tensor) -> Tensor:
        primary = self.pointwise(x)
        return torch.cat([primary, self.depthwise(primary)], 1)

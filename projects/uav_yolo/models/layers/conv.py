"""Convolution, BatchNorm and SiLU, set up as in YOLOv8, and the plain downsamplers."""

from typing import Any

from mmcv.cnn import ConvModule
from mmyolo.registry import MODELS
from torch import nn


class DefaultInitConv2d(nn.Conv2d):
    """Keeps PyTorch's initial weights: mmcv's `ConvModule` reinitialises those of a layer without this method."""

    def init_weights(self) -> None:
        pass


BATCH_NORM_OPTIONS: dict[str, Any] = dict(eps=0.001, momentum=0.03)
# The keyword arguments that make `ConvModule`, and the stock blocks built on it, follow YOLOv8.
CONV_OPTIONS = dict(
    conv_cfg=dict(type=DefaultInitConv2d),
    norm_cfg=dict(type=nn.BatchNorm2d, **BATCH_NORM_OPTIONS),
    act_cfg=dict(type="SiLU", inplace=True),
)


class Conv(ConvModule):
    """Convolution without bias, BatchNorm, activation. Padded so that the output is the input's size / stride."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | tuple[int, int] = 1,
        stride: int = 1,
        groups: int = 1,
        activation: str | None = "SiLU",
    ) -> None:
        kernel_sides = (kernel_size, kernel_size) if isinstance(kernel_size, int) else kernel_size
        padding = tuple((side - 1) // 2 for side in kernel_sides)
        options = {**CONV_OPTIONS, "act_cfg": dict(type=activation, inplace=True) if activation else None}
        super().__init__(in_channels, out_channels, kernel_size, stride, padding, groups=groups, **options)


def build_projection(in_channels: int, out_channels: int) -> nn.Module:
    """A 1 x 1 `Conv` if the widths differ, for a block whose own layers keep the width."""
    return nn.Identity() if in_channels == out_channels else Conv(in_channels, out_channels)


@MODELS.register_module()
class StridedConv(Conv):
    """YOLO's usual downsampler."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int = 3) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride=2)


@MODELS.register_module()
class DepthwiseStridedConv(Conv):
    """A downsampler that filters each channel separately. No pointwise convolution follows."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, 3, stride=2, groups=in_channels)

"""IF-YOLO's downsampler."""

from mmyolo.registry import MODELS
from torch import Tensor, nn

from uav_yolo.models.layers.conv import Conv


@MODELS.register_module()
class IPFA(nn.Module):
    """Information-preserving feature aggregation: (N, in, H, W) to (N, out, H / 2, W / 2), H and W even.

    The paper filters at full resolution, stacks eight interleaved slices of the result and mixes them with a
    1 x 1 convolution. Those slices hold each 2 x 2 cell's values exactly once, so a 2 x 2 convolution of
    stride 2 is the same function with its weights in another order, and copies nothing.
    """

    def __init__(self, in_channels: int, out_channels: int | None = None, groups: int = 1) -> None:
        super().__init__()
        out_channels = out_channels or in_channels
        self.extract = Conv(in_channels, out_channels, 3, groups=groups)
        self.aggregate = Conv(out_channels, out_channels, 2, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        return self.aggregate(self.extract(x))


@MODELS.register_module()
class DepthwiseIPFA(IPFA):
    """The variant in IF-YOLO's neck, whose first convolution filters each channel separately."""

    def __init__(self, in_channels: int, out_channels: int | None = None) -> None:
        super().__init__(in_channels, out_channels, groups=in_channels)

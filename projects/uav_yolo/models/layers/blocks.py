"""MMYOLO's and MMDetection's blocks, under their YOLO names and with a common signature."""

from mmdet.models.layers import CSPLayer
from mmyolo.models.layers import CSPLayerWithTwoConv, DarknetBottleneck, SPPFBottleneck
from mmyolo.registry import MODELS
from torch import Tensor, nn

from uav_yolo.models.layers.conv import CONV_OPTIONS


@MODELS.register_module()
class C2f(CSPLayerWithTwoConv):
    """YOLOv8's block: a sequence of bottlenecks, all of whose outputs feed the last convolution."""

    def __init__(self, in_channels: int, out_channels: int, repeats: int, residual: bool) -> None:
        super().__init__(in_channels, out_channels, num_blocks=repeats, add_identity=residual, **CONV_OPTIONS)


@MODELS.register_module()
class C3(CSPLayer):
    """YOLOv5's block: a sequence of bottlenecks in parallel with a 1 x 1 shortcut."""

    def __init__(self, in_channels: int, out_channels: int, repeats: int, residual: bool) -> None:
        super().__init__(in_channels, out_channels, num_blocks=repeats, add_identity=residual, **CONV_OPTIONS)


@MODELS.register_module()
class Bottlenecks(nn.Sequential):
    """YOLOv3u's block: bottlenecks of two 3 x 3 convolutions, the first at half the width."""

    def __init__(self, in_channels: int, out_channels: int, repeats: int, residual: bool) -> None:
        options = dict(kernel_size=(3, 3), padding=(1, 1), add_identity=residual, **CONV_OPTIONS)
        widths = [in_channels] + [out_channels] * (repeats - 1)
        super().__init__(*(DarknetBottleneck(width, out_channels, **options) for width in widths))


class SPPF(SPPFBottleneck):
    """Three chained 5 x 5 max pools, concatenated with their input. Keeps the shape.

    Args:
        activation: Whether SiLU follows the first convolution.
        residual: Whether the input is added to the output.
    """

    def __init__(self, in_channels: int, activation: bool = True, residual: bool = False) -> None:
        super().__init__(in_channels, in_channels, **CONV_OPTIONS)
        self.conv1.with_activation = activation
        self.residual = residual

    def forward(self, x: Tensor) -> Tensor:
        output = super().forward(x)
        return x + output if self.residual else output

"""Drone-YOLO's downsampler."""

from mmyolo.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from uav_yolo.models.layers.conv import Conv


@MODELS.register_module()
class RepVGG(nn.Module):
    """A 3 x 3 and a 1 x 1 convolution of stride 2 in parallel, which inference folds into one."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.dense = Conv(in_channels, out_channels, 3, stride=2, activation=None)
        self.pointwise: Conv | None = Conv(in_channels, out_channels, 1, stride=2, activation=None)
        self.activation = nn.SiLU()

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.dense(x) if self.pointwise is None else self.dense(x) + self.pointwise(x))

    def fold_branches(self) -> None:
        """Replace both branches by one convolution. The module must be in eval mode."""
        if self.pointwise is None:
            return
        dense, pointwise = (fuse_conv_bn_eval(branch.conv, branch.norm) for branch in (self.dense, self.pointwise))
        dense.weight.data += functional.pad(pointwise.weight.data, (1, 1, 1, 1))
        dense.bias.data += pointwise.bias.data
        self.dense, self.pointwise = dense, None

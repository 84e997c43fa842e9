"""The blocks of YOLO11 and YOLO26."""

import torch
from mmyolo.models.layers import CSPLayerWithTwoConv, DarknetBottleneck
from mmyolo.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional

from uav_yolo.core.errors import UserError
from uav_yolo.models.layers.blocks import C3
from uav_yolo.models.layers.conv import CONV_OPTIONS, Conv
from uav_yolo.models.scaling import Scale

CHANNELS_PER_HEAD = 64


def select_unit(scale: Scale) -> str:
    """The unit of the C3k2 blocks in which sizes m, l and x differ from n and s."""
    return "c3k" if scale.width >= 1 else "bottleneck"


@MODELS.register_module()
class C3k2(CSPLayerWithTwoConv):
    """C2f with other units, which have a shortcut whatever `residual` is.

    Args:
        unit: "bottleneck"; "c3k", a C3 of two bottlenecks; or "attention", a bottleneck and then a `PSABlock`.
        expansion: The width of the units as a fraction of `out_channels`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        repeats: int,
        residual: bool,
        unit: str = "bottleneck",
        expansion: float = 0.5,
    ) -> None:
        super().__init__(in_channels, out_channels, expansion, num_blocks=repeats, **CONV_OPTIONS)
        self.blocks = nn.ModuleList(_build_unit(unit, self.mid_channels) for _ in range(repeats))


class C2PSA(nn.Module):
    """Passes half of the channels through `repeats` `PSABlock`s. Keeps the shape."""

    def __init__(self, channels: int, repeats: int) -> None:
        super().__init__()
        self.main_conv = Conv(channels, channels)
        self.blocks = nn.Sequential(*(PSABlock(channels // 2) for _ in range(repeats)))
        self.final_conv = Conv(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        bypassed, attended = self.main_conv(x).chunk(2, 1)
        return self.final_conv(torch.cat([bypassed, self.blocks(attended)], 1))


class PSABlock(nn.Module):
    """Position-sensitive attention: self-attention over all pixels and then an MLP, each with a shortcut."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.head_count = max(channels // CHANNELS_PER_HEAD, 1)
        value_channels = channels // self.head_count
        self.split_sizes = [value_channels // 2, value_channels // 2, value_channels]
        self.qkv = Conv(channels, self.head_count * sum(self.split_sizes), activation=None)
        self.position = Conv(channels, channels, 3, groups=channels, activation=None)
        self.projection = Conv(channels, channels, activation=None)
        self.mlp = nn.Sequential(Conv(channels, 2 * channels), Conv(2 * channels, channels, activation=None))

    def forward(self, x: Tensor) -> Tensor:
        # (batch, heads, pixels, channels)
        tokens = self.qkv(x).flatten(2).unflatten(1, (self.head_count, sum(self.split_sizes))).transpose(2, 3)
        queries, keys, values = tokens.contiguous().split(self.split_sizes, 3)
        attended = functional.scaled_dot_product_attention(queries, keys, values)
        attended, values = (part.transpose(2, 3).reshape(x.shape) for part in (attended, values))
        x = x + self.projection(attended + self.position(values))
        return x + self.mlp(x)


def _build_unit(unit: str, channels: int) -> nn.Module:
    match unit:
        case "bottleneck":
            return _build_bottleneck(channels, expansion=0.5)
        case "attention":
            return nn.Sequential(_build_bottleneck(channels, expansion=0.5), PSABlock(channels))
        case "c3k":
            block = C3(channels, channels, repeats=0, residual=True)
            block.blocks.extend(_build_bottleneck(channels // 2, expansion=1) for _ in range(2))
            return block
    raise UserError(f"`unit` of C3k2 is {unit!r}. Choose from bottleneck, c3k, attention.")


def _build_bottleneck(channels: int, expansion: float) -> nn.Module:
    return DarknetBottleneck(channels, channels, expansion, kernel_size=(3, 3), padding=(1, 1), **CONV_OPTIONS)

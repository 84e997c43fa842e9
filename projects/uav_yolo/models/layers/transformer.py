"""TPH-YOLOv5's transformer block, and the multi-head attention that it shares with BiFormer."""

from mmyolo.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional

from uav_yolo.models.layers.blocks import C3

HEAD_COUNT = 4
MLP_EXPANSION = 4
DROPOUT_PROBABILITY = 0.1


def compute_attention(
    queries: Tensor, keys: Tensor, values: Tensor, head_count: int, scale: float | None = None
) -> Tensor:
    """Multi-head attention of (batch, tokens, channels) tensors. The default `scale` is that of one head's width."""
    queries, keys, values = (each.unflatten(2, (head_count, -1)).transpose(1, 2) for each in (queries, keys, values))
    return functional.scaled_dot_product_attention(queries, keys, values, scale=scale).transpose(1, 2).flatten(2)


@MODELS.register_module()
class C3TR(C3):
    """C3 whose bottlenecks are replaced by a transformer over all pixels, with `repeats` layers."""

    def __init__(self, in_channels: int, out_channels: int, repeats: int, residual: bool) -> None:
        super().__init__(in_channels, out_channels, repeats=0, residual=residual)
        self.blocks.append(PixelTransformer(out_channels // 2, repeats))


class PixelTransformer(nn.Module):
    def __init__(self, channels: int, layer_count: int) -> None:
        super().__init__()
        self.embedding = nn.Linear(channels, channels)
        self.layers = nn.Sequential(*(TransformerLayer(channels) for _ in range(layer_count)))

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.flatten(2).transpose(1, 2)
        return self.layers(tokens + self.embedding(tokens)).transpose(1, 2).reshape(x.shape)


class TransformerLayer(nn.Module):
    """The authors project queries, keys and values, and `nn.MultiheadAttention` then projects each again.

    Both projections are `nn.Linear` here, so that the optimiser treats all of them as kernels.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channels)
        self.qkv = nn.ModuleList(
            nn.Sequential(nn.Linear(channels, channels, bias=False), nn.Linear(channels, channels)) for _ in range(3)
        )
        self.projection = nn.Sequential(nn.Linear(channels, channels), nn.Dropout(DROPOUT_PROBABILITY))
        self.mlp = nn.Sequential(
            nn.LayerNorm(channels),
            nn.Linear(channels, MLP_EXPANSION * channels, bias=False),
            nn.ReLU(),
            nn.Dropout(DROPOUT_PROBABILITY),
            nn.Linear(MLP_EXPANSION * channels, channels, bias=False),
            nn.Dropout(DROPOUT_PROBABILITY),
        )

    def forward(self, tokens: Tensor) -> Tensor:
        normalised = self.norm(tokens)
        queries, keys, values = (projection(normalised) for projection in self.qkv)
        tokens = tokens + self.projection(compute_attention(queries, keys, values, HEAD_COUNT))
        return tokens + self.mlp(tokens)

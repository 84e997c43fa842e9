"""The BiFormer block in UAV-YOLOv8's backbone."""

import torch
from mmyolo.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional

from uav_yolo.models.layers.conv import build_projection
from uav_yolo.models.layers.transformer import compute_attention

REGIONS_PER_SIDE = 7
ROUTED_REGION_COUNT = 4
HEAD_COUNT = 8
MLP_EXPANSION = 4
LAYER_NORM_EPSILON = 1e-6


@MODELS.register_module()
class BiFormer(nn.Sequential):
    """A block of `repeats` BiFormer layers, which have shortcuts whatever `residual` is."""

    def __init__(self, in_channels: int, out_channels: int, repeats: int, residual: bool) -> None:
        layers = (BiFormerLayer(out_channels) for _ in range(repeats))
        super().__init__(build_projection(in_channels, out_channels), *layers)


class BiFormerLayer(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.position = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)
        self.attention = nn.Sequential(nn.LayerNorm(channels, LAYER_NORM_EPSILON), RoutingAttention(channels))
        self.mlp = nn.Sequential(
            nn.LayerNorm(channels, LAYER_NORM_EPSILON),
            nn.Linear(channels, MLP_EXPANSION * channels),
            nn.GELU(),
            nn.Linear(MLP_EXPANSION * channels, channels),
        )

    def forward(self, x: Tensor) -> Tensor:
        x = (x + self.position(x)).permute(0, 2, 3, 1)
        x = x + self.attention(x)
        return (x + self.mlp(x)).permute(0, 3, 1, 2)


class RoutingAttention(nn.Module):
    """Bi-level routing attention of a (batch, height, width, channels) map.

    The map is divided into 7 x 7 regions. A region's pixels attend to those of the 4 regions most related to it.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.scale = channels**-0.5
        self.qkv = nn.Linear(channels, 3 * channels)
        self.local_context = nn.Conv2d(channels, channels, 5, padding=2, groups=channels)
        self.projection = nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        batch_size, height, width, channels = x.shape
        region_height, region_width = ((side + REGIONS_PER_SIDE - 1) // REGIONS_PER_SIDE for side in (height, width))
        padding = 0, 0, 0, REGIONS_PER_SIDE * region_width - width, 0, REGIONS_PER_SIDE * region_height - height
        qkv = self.qkv(functional.pad(x, padding))
        value_map = qkv[..., 2 * channels :]

        grid = qkv.reshape(batch_size, REGIONS_PER_SIDE, region_height, REGIONS_PER_SIDE, region_width, 3 * channels)
        regions = grid.transpose(2, 3).flatten(3, 4).flatten(1, 2)
        attended = self._attend_within_routes(*regions.chunk(3, dim=3))
        grid = attended.reshape(batch_size, REGIONS_PER_SIDE, REGIONS_PER_SIDE, region_height, region_width, channels)
        attended = grid.transpose(2, 3).reshape(value_map.shape)

        context = self.local_context(value_map.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return self.projection((attended + context).narrow(1, 0, height).narrow(2, 0, width))

    def _attend_within_routes(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """From (batch, regions, pixels, channels) tensors to (batch x regions, pixels, channels)."""
        affinities = queries.detach().mean(dim=2) @ keys.detach().mean(dim=2).mT
        routes = affinities.topk(ROUTED_REGION_COUNT, dim=2).indices
        first_regions = torch.arange(routes.shape[0], device=routes.device) * REGIONS_PER_SIDE**2
        flat_routes = (routes + first_regions[:, None, None]).flatten()
        keys, values = (
            tokens.flatten(0, 1).index_select(0, flat_routes).unflatten(0, (-1, ROUTED_REGION_COUNT)).flatten(1, 2)
            for tokens in (keys, values)
        )
        return compute_attention(queries.flatten(0, 1), keys, values, HEAD_COUNT, self.scale)

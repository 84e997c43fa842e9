"""The attention in Aero-YOLO's neck."""

import torch
from mmyolo.registry import MODELS
from torch import Tensor, nn

from uav_yolo.core.errors import UserError

NORM_EPSILON = 1e-5


class Affine(nn.Module):
    """Scales and shifts the last axis. MMYOLO's optimisers only find parameters named `weight` or `bias`."""

    def __init__(self, channels: int, weight: float, bias: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.full((channels,), weight))
        self.bias = nn.Parameter(torch.full((channels,), bias))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.weight.to(x.dtype) + self.bias.to(x.dtype)


@MODELS.register_module()
class ShuffleAttention(nn.Module):
    """Gates half of each channel group by channel and the other half by pixel, then shuffles.

    Keeps the shape. All groups share their parameters. `in_channels` must be a multiple of 2 x `groups`.
    """

    def __init__(self, in_channels: int, groups: int = 8) -> None:
        super().__init__()
        branch_channels, remainder = divmod(in_channels, 2 * groups)
        if remainder:
            raise UserError(
                f"ShuffleAttention cannot split {in_channels} channels into {groups} groups of two halves. "
                "Change its `groups` or the model's width."
            )
        self.group_shape = (groups, 2, branch_channels)
        self.channel_scores = Affine(branch_channels, weight=0.0, bias=1.0)
        self.norm = Affine(branch_channels, weight=1.0, bias=0.0)
        self.pixel_scores = Affine(branch_channels, weight=0.0, bias=1.0)

    def forward(self, x: Tensor) -> Tensor:
        # With channels on the last axis, regrouping a channels-last tensor copies nothing.
        batch_size, _, height, width = x.shape
        grouped = x.permute(0, 2, 3, 1).reshape(batch_size, height, width, *self.group_shape)
        channel_branch, spatial_branch = grouped.unbind(4)
        channel_gates = self.channel_scores(channel_branch.mean((1, 2), keepdim=True)).sigmoid()

        variance, mean = torch.var_mean(spatial_branch, (1, 2), correction=0, keepdim=True)
        standardised = (spatial_branch - mean) * (variance + NORM_EPSILON).rsqrt().to(x.dtype)
        spatial_gates = self.pixel_scores(self.norm(standardised)).sigmoid()

        gated = torch.stack([channel_branch * channel_gates, spatial_branch * spatial_gates], 4).flatten(3)
        shuffled = torch.stack(gated.chunk(2, 3), 4).flatten(3)
        return shuffled.permute(0, 3, 1, 2)

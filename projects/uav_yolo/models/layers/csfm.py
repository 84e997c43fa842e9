"""IF-YOLO's fusion of three pyramid levels."""

from collections.abc import Sequence

import torch
from mmyolo.registry import MODELS
from torch import Tensor, nn

from uav_yolo.models.layers.conv import Conv, DepthwiseStridedConv
from uav_yolo.models.layers.upsampling import upsample

SUMMARY_CHANNELS = 8


@MODELS.register_module()
class CSFM(nn.Module):
    """Conflict information suppression feature fusion.

    Takes three adjacent levels, finest first, and returns all their channels at the middle one's resolution.
    Each value is multiplied by the sum of two weights: its channel's, and its level's at that pixel.
    """

    def __init__(self, in_channels: Sequence[int]) -> None:
        super().__init__()
        self.in_channels = list(in_channels)
        self.out_channels = total_channels = sum(in_channels)
        self.downsample = DepthwiseStridedConv(in_channels[0], in_channels[0])
        self.channel_scores = nn.Sequential(
            nn.Conv2d(total_channels, total_channels // 4, 1, bias=False),
            nn.ReLU(),
            nn.Conv2d(total_channels // 4, total_channels, 1, bias=False),
        )
        self.summaries = nn.ModuleList(Conv(width, SUMMARY_CHANNELS, 3) for width in in_channels)
        self.level_scores = nn.Conv2d(3 * SUMMARY_CHANNELS, 3, 1)

    def forward(self, fine: Tensor, middle: Tensor, coarse: Tensor) -> Tensor:
        # The levels are pooled and weighted separately, so that their concatenation is allocated only once.
        levels = [self.downsample(fine), middle, upsample(coarse, "bilinear")]

        maxima = torch.cat([level.amax((2, 3), keepdim=True) for level in levels], 1)
        # Bilinear upsampling preserves the mean, so it is computed on `coarse`, which has a quarter of the pixels.
        means = torch.cat([level.mean((2, 3), keepdim=True) for level in (*levels[:2], coarse)], 1)
        channel_scores = self.channel_scores(maxima) + self.channel_scores(means)
        # Split first: torch.compile's backward pass overwrites a sigmoid's output while views of it are still needed.
        channel_weights = [scores.sigmoid() for scores in channel_scores.split(self.in_channels, 1)]

        summary = torch.cat([summarise(x) for summarise, x in zip(self.summaries, levels, strict=True)], 1)
        # Under CUDA autocast softmax returns float32, which would promote the whole output.
        level_weights = self.level_scores(summary).softmax(1).to(summary.dtype)

        weighted_levels = [
            level * (channel_weight + level_weight)
            for level, channel_weight, level_weight in zip(
                levels, channel_weights, level_weights.split(1, 1), strict=True
            )
        ]
        return torch.cat(weighted_levels, 1)

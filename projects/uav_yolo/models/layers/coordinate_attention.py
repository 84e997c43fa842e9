"""The attention in Aero-YOLO's backbone."""

import torch
from mmyolo.registry import MODELS
from torch import Tensor, nn

from uav_yolo.models.layers.conv import BATCH_NORM_OPTIONS


@MODELS.register_module()
class CoordAtt(nn.Module):
    """Coordinate attention: gates each channel by row and by column. Keeps the shape."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        hidden_channels = max(8, in_channels // 32)
        self.squeeze = nn.Sequential(
            nn.Conv2d(in_channels, hidden_channels, 1),
            nn.BatchNorm2d(hidden_channels, **BATCH_NORM_OPTIONS),
            nn.Hardswish(),
        )
        self.row_scores = nn.Conv2d(hidden_channels, in_channels, 1)
        self.column_scores = nn.Conv2d(hidden_channels, in_channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        height = x.shape[2]
        # Row and column means are concatenated, so that BatchNorm computes one set of statistics for both.
        pooled = torch.cat([x.mean(3), x.mean(2)], 2).unsqueeze(3)
        squeezed = self.squeeze(pooled)
        row_gates = self.row_scores(squeezed[:, :, :height]).sigmoid()
        column_gates = self.column_scores(squeezed[:, :, height:]).sigmoid().transpose(2, 3)
        return x * row_gates * column_gates

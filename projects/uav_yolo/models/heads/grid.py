"""The anchor points of a feature pyramid: level after level, and row after row within a level."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Level(NamedTuple):
    stride: int
    height: int
    width: int


def get_levels(features: Sequence[Tensor], strides: Sequence[int]) -> list[Level]:
    return [Level(stride, *feature.shape[2:]) for feature, stride in zip(features, strides, strict=True)]


def make_square_levels(side: int, strides: Sequence[int]) -> list[Level]:
    return [Level(stride, side // stride, side // stride) for stride in strides]


def flatten_levels(maps: Sequence[Tensor], channels: int) -> Tensor:
    """Join (batch, k x channels, height, width) maps into (batch, anchors, channels), k anchors a cell."""
    return torch.cat([m.permute(0, 2, 3, 1).reshape(m.shape[0], -1, channels) for m in maps], dim=1)


def make_anchor_points(levels: Sequence[Level], device: torch.device) -> Tensor:
    """(anchors, 3): x, y and stride. Always float32, since half precision cannot hold pixel coordinates."""
    points = []
    for stride, height, width in levels:
        rows = torch.arange(height, device=device, dtype=torch.float32)
        columns = torch.arange(width, device=device, dtype=torch.float32)
        y, x = torch.meshgrid(rows + 0.5, columns + 0.5, indexing="ij")
        points.append(torch.stack([x, y, torch.ones_like(x)], dim=-1).reshape(-1, 3) * stride)
    return torch.cat(points)


def compute_coverage_mask(boxes: Tensor, images: Tensor, batch_size: int, levels: Sequence[Level]) -> Tensor:
    """(batch, anchors) bool: whether an anchor lies inside one of its image's boxes."""
    owned = images == torch.arange(batch_size, device=images.device)[:, None]
    masks = []
    for stride, height, width in levels:
        centres = (torch.arange(max(height, width), device=boxes.device) + 0.5) * stride
        inside = (centres > boxes[:, :2, None]) & (centres < boxes[:, 2:, None])
        in_rows = (owned[:, None] & inside[:, 1, :height].T).float()
        masks.append((in_rows @ inside[:, 0, :width].float()).flatten(1) > 0)
    return torch.cat(masks, dim=1)


class CellBlocks(NamedTuple):
    """For each box and level, the rectangle of anchors strictly inside the box. All are (boxes, levels)."""

    first_anchor: Tensor
    columns: Tensor
    cells: Tensor
    row_step: Tensor


def find_cells_inside(boxes: Tensor, levels: Sequence[Level]) -> CellBlocks:
    blocks = []
    level_start = 0
    for stride, height, width in levels:
        in_cells = boxes / stride - 0.5
        left, top = (in_cells[:, :2].floor().long() + 1).clamp(min=0).unbind(1)
        right, bottom = in_cells[:, 2:].ceil().long().unbind(1)
        columns = (right.clamp(max=width) - left).clamp(min=0)
        rows = (bottom.clamp(max=height) - top).clamp(min=0)
        first_anchor = level_start + top * width + left
        blocks.append(torch.stack([first_anchor, columns, columns * rows, torch.full_like(left, width)]))
        level_start += height * width
    return CellBlocks(*torch.stack(blocks, dim=-1))

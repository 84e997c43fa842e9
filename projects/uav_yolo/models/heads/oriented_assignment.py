"""Assigning oriented boxes to anchors, for RetinaNet, TS4Net and CFC-Net.

The exact IoU is computed only for the (box, anchor) pairs that can overlap.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from mmyolo.models.losses import bbox_overlaps
from torch import Tensor

from uav_yolo.core.oriented import compute_oriented_iou
from uav_yolo.models.heads.targets import Targets

# Bounds the temporary memory of the exact IoU.
PAIRS_PER_CHUNK = 1 << 18
# All anchors of one shape that contain a small box have the same IoU with it. This relative penalty for each anchor
# width of distance exceeds their rounding errors, so that the nearest one is the best.
DISTANCE_PENALTY = 1e-3
ATSS_CANDIDATES_PER_LEVEL = 9


class Pairs(NamedTuple):
    """Indices into the targets, and into the batch's flattened anchors."""

    box: Tensor
    anchor: Tensor

    def select(self, mask: Tensor) -> Pairs:
        return Pairs(self.box[mask], self.anchor[mask])


class Assignment(NamedTuple):
    """The positives, and which of the batch's flattened anchors are negatives. The others have no loss.

    Attributes:
        quality_gap: For each positive, how far its quality is below that of its box's best anchor.
    """

    positives: Pairs
    quality_gap: Tensor
    is_negative: Tensor


def list_candidate_pairs(targets: Targets, *anchor_sets: Tensor) -> Pairs:
    """The pairs in which the box can overlap the anchor, as any of the (batch, anchors, 5) `anchor_sets` has it."""
    stacked = torch.stack(anchor_sets)
    radii = stacked[..., 2:4].norm(dim=-1, keepdim=True) / 2
    lower, upper = (stacked[..., :2] - radii).amin(dim=0), (stacked[..., :2] + radii).amax(dim=0)
    batch_size, anchors_per_image, _ = lower.shape
    images, enclosing_boxes = targets.images, targets.boxes
    box_indices, anchor_indices = [], []
    for image in range(batch_size):
        rows = ((images == image) & targets.is_object).nonzero()[:, 0]
        left, top, right, bottom = enclosing_boxes[rows].T[..., None]
        overlaps_in_x = (left < upper[image, :, 0]) & (right > lower[image, :, 0])
        overlaps_in_y = (top < upper[image, :, 1]) & (bottom > lower[image, :, 1])
        row, anchor = (overlaps_in_x & overlaps_in_y).nonzero(as_tuple=True)
        box_indices.append(rows[row])
        anchor_indices.append(anchor + image * anchors_per_image)
    return Pairs(torch.cat(box_indices), torch.cat(anchor_indices))


def compute_pair_ious(pairs: Pairs, targets: Targets, anchors: Tensor) -> Tensor:
    """The exact IoU of each pair, given (batch, anchors, 5) `anchors`."""
    boxes, anchors = targets.oriented_boxes, anchors.flatten(0, 1)
    chunks = zip(pairs.box.split(PAIRS_PER_CHUNK), pairs.anchor.split(PAIRS_PER_CHUNK), strict=True)
    return torch.cat([compute_oriented_iou(boxes[box], anchors[anchor], torch) for box, anchor in chunks])


def assign_by_quality(
    pairs: Pairs, quality: Tensor, targets: Targets, anchors: Tensor, thresholds: Sequence[float]
) -> Assignment:
    """Give each box its best anchor, and each other anchor its best box.

    Args:
        quality: For each pair, a value in [0, 1] such as the IoU.
        thresholds: An anchor is negative below the first quality, and positive from the second.
    """
    negative_threshold, positive_threshold = thresholds
    anchors = anchors.flatten(0, 1)
    paired_anchors = anchors[pairs.anchor]
    offsets = paired_anchors[:, :2] - targets.oriented_boxes[pairs.box, :2]
    distances = offsets.norm(dim=1) / paired_anchors[:, 2:4].amax(dim=1)
    box_count = len(targets.rows)
    is_best_anchor = _select_maxima(pairs.box, quality / (1 + DISTANCE_PENALTY * distances), box_count) & (quality > 0)
    is_best_box = _select_maxima(pairs.anchor, quality + is_best_anchor, len(anchors))
    is_positive = is_best_box & (is_best_anchor | (quality >= positive_threshold))

    is_negative = torch.ones(len(anchors), dtype=torch.bool, device=anchors.device)
    is_negative[pairs.anchor[is_positive | (quality >= negative_threshold)]] = False
    quality_gap = _compute_group_maxima(pairs.box, quality, box_count)[pairs.box] - quality
    return Assignment(pairs.select(is_positive), quality_gap[is_positive], is_negative)


def assign_by_iou(targets: Targets, anchors: Tensor, thresholds: Sequence[float]) -> Assignment:
    """`assign_by_quality` on the exact IoU."""
    pairs = list_candidate_pairs(targets, anchors)
    return assign_by_quality(pairs, compute_pair_ious(pairs, targets, anchors), targets, anchors, thresholds)


def assign_by_matching_degree(
    targets: Targets,
    anchors: Tensor,
    regressed: Tensor,
    input_weight: float,
    exponent: float,
    thresholds: Sequence[float],
) -> Assignment:
    """CFC-Net's `assign_by_quality`: a weighted mean of the IoU before and after regression, less their difference."""
    pairs = list_candidate_pairs(targets, anchors, regressed)
    input_iou, output_iou = (compute_pair_ious(pairs, targets, boxes) for boxes in (anchors, regressed))
    degree = torch.lerp(output_iou, input_iou, input_weight) - (input_iou - output_iou).abs() ** exponent
    return assign_by_quality(pairs, degree.abs(), targets, anchors, thresholds)


def assign_by_atss(targets: Targets, anchors: Tensor, level_sizes: Sequence[int]) -> Pairs:
    """The positives of adaptive training sample selection, against the enclosing boxes.

    Args:
        anchors: (batch, anchors, 5), upright and the same for every image.
        level_sizes: The number of anchors in each level.
    """
    batch_size, anchors_per_image, _ = anchors.shape
    centres, sizes = anchors[0, :, :2], anchors[0, :, 2:4]
    boxes = targets.boxes
    distances = torch.cdist(targets.oriented_boxes[:, :2], centres, compute_mode="donot_use_mm_for_euclid_dist")
    indices = torch.arange(anchors_per_image, device=anchors.device)
    nearest = [
        level_indices[level.topk(min(ATSS_CANDIDATES_PER_LEVEL, len(level_indices)), largest=False).indices]
        for level, level_indices in zip(distances.split(level_sizes, dim=1), indices.split(level_sizes), strict=True)
    ]
    candidates = torch.cat(nearest, dim=1)
    corners = torch.cat([centres - sizes / 2, centres + sizes / 2], dim=1)
    ious = bbox_overlaps(boxes[:, None], corners[candidates], iou_mode="iou", bbox_format="xyxy")
    threshold = ious.mean(dim=1, keepdim=True) + ious.std(dim=1, keepdim=True) if len(boxes) else 0
    is_inside = ((centres[candidates] > boxes[:, None, :2]) & (centres[candidates] < boxes[:, None, 2:])).all(dim=2)

    box, rank = ((ious >= threshold) & is_inside).nonzero(as_tuple=True)
    pairs = Pairs(box, candidates[box, rank] + targets.images[box] * anchors_per_image)
    return pairs.select(_select_maxima(pairs.anchor, ious[box, rank], batch_size * anchors_per_image))


def _compute_group_maxima(groups: Tensor, values: Tensor, group_count: int) -> Tensor:
    return values.new_zeros(group_count).scatter_reduce(0, groups, values, "amax")


def _select_maxima(groups: Tensor, values: Tensor, group_count: int) -> Tensor:
    """A mask of one entry in each group, which has the group's highest value. `values` must not be negative."""
    is_maximum = values == _compute_group_maxima(groups, values, group_count)[groups]
    # int32, since MPS on older macOS has no maximum of int64.
    entries = torch.arange(1, len(values) + 1, device=values.device, dtype=torch.int32)
    return entries == _compute_group_maxima(groups, entries * is_maximum, group_count)[groups]

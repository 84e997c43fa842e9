"""Task-aligned assignment over the (box, anchor) pairs that can match, not over all of them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from mmyolo.models.losses import bbox_overlaps
from mmyolo.registry import TASK_UTILS
from torch import Tensor

from uav_yolo.models.heads.gaussian_boxes import compute_probiou, contains_points, encode_gaussian_boxes
from uav_yolo.models.heads.grid import Level, find_cells_inside, make_anchor_points
from uav_yolo.models.heads.targets import Capacity, Targets

EPSILON = 1e-9
# Bounds the memory that resolving anchors with several matches takes, however crowded the images are.
COMPARISONS_PER_CHUNK = 1 << 20


class Positives(NamedTuple):
    """Parallel tensors with one entry for each positive anchor, and padding entries of weight 0.

    Attributes:
        anchor: Index into the batch's flattened anchors: image x anchors per image + anchor.
        box: Index into the targets.
        weight: The target score of that box's class, which also weights the box losses.
    """

    anchor: Tensor
    box: Tensor
    weight: Tensor


def compute_ciou(predicted: Tensor, true: Tensor) -> Tensor:
    return bbox_overlaps(predicted, true, iou_mode="ciou", bbox_format="xyxy")


@TASK_UTILS.register_module()
class SparseTaskAlignedAssigner:
    """Gives the targets of mmyolo's `BatchTaskAlignedAssigner(use_ciou=True)` without its dense tensors.

    Each box matches the `topk` anchors inside it with the highest score^alpha x CIoU^beta. An anchor that is
    matched twice goes to the box of its image that its prediction overlaps most. Oriented boxes are compared by
    ProbIoU, and their sides count as at least two cells of the finest level.

    Args:
        min_side: A box looks for anchors as if its sides were at least this many pixels. Above the finest
            stride, no box is too small to have one.
        one_to_one: Each box keeps only its best anchor, as a head without NMS needs.
    """

    def __init__(
        self, topk: int = 10, alpha: float = 0.5, beta: float = 6.0, min_side: float = 0, one_to_one: bool = False
    ) -> None:
        self.one_to_one = one_to_one
        self.topk = topk
        self.alpha = alpha
        self.beta = beta
        self.min_side = min_side

    def compute_capacity(self, rows: Tensor, levels: Sequence[Level]) -> Capacity:
        """The smallest capacity that holds these unpadded target rows."""
        targets = Targets(rows)
        pairs = int(find_cells_inside(self._expand_small_boxes(targets.boxes), levels).cells.sum())
        return Capacity(max(pairs, 1), int(targets.images.bincount(minlength=1).max()))

    def _expand_small_boxes(self, boxes: Tensor) -> Tensor:
        sides = boxes[:, 2:] - boxes[:, :2]
        margin = (self.min_side - sides).clamp(min=0) / 2 * (sides > 0)
        return boxes + torch.cat([-margin, margin], dim=1)

    @torch.no_grad()
    def __call__(self, boxes: Tensor, logits: Tensor, levels: Sequence[Level], targets: Targets) -> Positives:
        """Assign, given class `logits` (batch, anchors, classes) and predicted `boxes`.

        `boxes` are upright (batch, anchors, 4), or Gaussian boxes (batch, anchors, 5) if the targets are oriented.
        """
        if len(targets.rows) == 0:
            return Positives(targets.images, targets.images, targets.rows[:, 0])
        batch_size, anchors_per_image, box_length = boxes.shape
        is_oriented = box_length == 5
        boxes, logits = boxes.flatten(0, 1), logits.flatten(0, 1)
        images, labels = targets.images, targets.labels
        gt_boxes = encode_gaussian_boxes(targets.oriented_boxes) if is_oriented else targets.boxes
        compute_overlap = compute_probiou if is_oriented else compute_ciou
        capacity = targets.capacity or self.compute_capacity(targets.rows, levels)

        def compute_alignment(anchor: Tensor, box: Tensor) -> tuple[Tensor, Tensor]:
            overlap = compute_overlap(boxes[anchor], gt_boxes[box]).clamp(min=0)
            score = logits[anchor, labels[box]].float().sigmoid()
            return score.pow(self.alpha) * overlap.pow(self.beta), overlap

        anchor, box, pairs_per_box = _list_pairs(self._expand_small_boxes(targets.boxes), levels, capacity.pairs)
        anchor = (anchor + images[box] * anchors_per_image).clamp(max=len(boxes) - 1)
        metric = compute_alignment(anchor, box)[0]
        if is_oriented:
            # The pairs cover the enclosing boxes.
            points = make_anchor_points(levels, boxes.device)[anchor % anchors_per_image, :2]
            metric = metric * contains_points(targets.oriented_boxes[box], points, 2 * levels[0].stride)
        best, is_matched = _select_top_pairs(box, metric, pairs_per_box, self.topk)
        anchor, box = anchor[best], box[best]

        match_counts, kept = _deduplicate_matches(anchor, is_matched, len(boxes))
        multi_matched = _find_true_indices(
            kept & (match_counts > 1), bound=len(anchor) // 2 if targets.capacity else None
        )
        first_box = torch.searchsorted(images, torch.arange(batch_size + 1, device=images.device))
        for chunk in multi_matched.split(max(COMPARISONS_PER_CHUNK // capacity.boxes_per_image, 1)):
            image = anchor[chunk] // anchors_per_image
            candidates = first_box[image, None] + torch.arange(capacity.boxes_per_image, device=image.device)
            candidates = candidates.minimum(first_box[image + 1, None] - 1).clamp(min=0)
            overlaps = compute_overlap(boxes[anchor[chunk], None], gt_boxes[candidates])
            best_box = candidates.gather(1, overlaps.argmax(dim=1, keepdim=True))[:, 0]
            box[chunk] = torch.where(match_counts[chunk] > 1, best_box, box[chunk])

        metric, overlap = (values.where(kept, 0) for values in compute_alignment(anchor, box))

        def compute_box_maxima(values: Tensor) -> Tensor:
            return values.new_zeros(len(labels)).scatter_reduce(0, box, values, "amax")[box]

        top_metric = compute_box_maxima(metric)
        if self.one_to_one:
            is_best = _deduplicate_matches(box, kept & (metric == top_metric), len(labels))[1]
            metric, overlap = metric * is_best, overlap * is_best
        return Positives(anchor, box, metric * compute_box_maxima(overlap) / (top_metric + EPSILON))


def _list_pairs(boxes: Tensor, levels: Sequence[Level], length: int) -> tuple[Tensor, Tensor, Tensor]:
    """The anchor and box of each pair, in order of box, and each box's number of pairs.

    Entries past the last pair are padding that names the last box.
    """
    blocks = find_cells_inside(boxes, levels)
    first_anchor, columns, count, row_step = (field.flatten() for field in blocks)
    ends = count.cumsum(0)
    position = torch.arange(length, device=boxes.device)
    block = torch.searchsorted(ends, position, right=True).clamp(max=len(ends) - 1)
    cell = position - (ends - count)[block]
    width = columns[block].clamp(min=1)
    anchor = first_anchor[block] + cell // width * row_step[block] + cell % width
    return anchor, block // len(levels), blocks.cells.sum(dim=1)


def _select_top_pairs(box: Tensor, metric: Tensor, pairs_per_box: Tensor, topk: int) -> tuple[Tensor, Tensor]:
    """`topk` pair indices for each box, and which of them are real matches."""
    ends = pairs_per_box.cumsum(0)
    metric = metric.where(torch.arange(len(box), device=box.device) < ends[-1], 0)
    # Non-negative floats order as their bits do, so one integer key sorts by box and then by falling metric.
    order = ((box << 32) - metric.view(torch.int32)).argsort(stable=True)
    rank = torch.arange(topk, device=box.device)
    best = order[((ends - pairs_per_box)[:, None] + rank).clamp(max=len(box) - 1)]
    is_matched = (rank < pairs_per_box[:, None]) & (metric[best] > 0)
    return best.flatten(), is_matched.flatten()


def _deduplicate_matches(anchor: Tensor, is_matched: Tensor, anchors: int) -> tuple[Tensor, Tensor]:
    """How often each entry's anchor is matched, and a mask that keeps one match of each anchor."""
    match_counts = anchor.new_zeros(anchors).scatter_add(0, anchor, is_matched.long())
    # int32, since MPS on older macOS has no maximum of int64.
    entry = torch.arange(1, len(anchor) + 1, device=anchor.device, dtype=torch.int32)
    last_match = entry.new_zeros(anchors).scatter_reduce(0, anchor, entry * is_matched, "amax")
    return match_counts[anchor], last_match[anchor] == entry


def _find_true_indices(mask: Tensor, bound: int | None) -> Tensor:
    """Indices where `mask` holds. With a bound, others follow them up to that fixed length."""
    return mask.nonzero()[:, 0] if bound is None else mask.byte().argsort(descending=True)[:bound]

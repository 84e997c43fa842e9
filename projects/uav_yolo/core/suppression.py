"""Post-processing: a score threshold, then non-maximum suppression (NMS) within each class."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from uav_yolo.core.detections import Detections
from uav_yolo.core.geometry import compute_areas, compute_intersection_areas, convert_xyxy_to_xywh
from uav_yolo.core.oriented import compute_oriented_areas, compute_oriented_intersection_areas, compute_oriented_iou

SAME_OBJECT_IOU = 0.7
# Two boxes are nested if this fraction of the smaller lies in the larger. A far smaller one is another object.
NESTED_FRACTION, MIN_NESTED_AREA_RATIO = 0.8, 0.25
# Any two boxes with a higher IoU count as nested, so a higher IoU threshold for NMS would have no effect.
NESTED_IOU = NESTED_FRACTION / (2 - NESTED_FRACTION)
_CANDIDATE_GROWTH_FACTOR = 3
# Oriented NMS compares all pairs within a block of this many boxes, and only its survivors with later blocks.
_NMS_BLOCK_SIZE = 256


@dataclass(frozen=True)
class Suppression:
    """Selects an image's detections from its anchors. An anchor may yield a detection for several classes.

    Attributes:
        score_thr: Scores up to this are discarded.
        iou_threshold: A box is discarded if its IoU with a higher-scoring one of its class exceeds this.
        nms_pre: The maximum number of candidates that enter NMS, by descending score.
        max_per_img: The maximum number of detections returned.
        across_classes: Whether a box also suppresses those of other classes.
    """

    score_thr: float = 0.001
    iou_threshold: float = 0.7
    nms_pre: int = 30_000
    max_per_img: int = 1000
    across_classes: bool = False

    def replace_score_threshold(self, score_threshold: float) -> Self:
        """A copy with that `score_thr`. Above the floor for scoring it has no cap, which would undercount a crowd."""
        is_scoring = score_threshold <= self.score_thr
        max_per_img = self.max_per_img if is_scoring else max(self.max_per_img, self.nms_pre)
        return replace(self, score_thr=score_threshold, max_per_img=max_per_img)

    def __call__(self, boxes: np.ndarray, scores: np.ndarray) -> Detections:
        """From `boxes` (anchors, 4 or 5) and `scores` (anchors, classes) to detections in descending score."""
        flat_scores = scores.ravel()
        candidates = np.flatnonzero(flat_scores > self.score_thr)
        max_count = min(len(candidates), self.nms_pre)
        # NMS of a box depends only on higher scores, so the top candidates often reach `max_per_img` alone.
        count = self.max_per_img
        while True:
            count = min(_CANDIDATE_GROWTH_FACTOR * count, max_count)
            top_candidates = candidates[_find_top_indices(flat_scores[candidates], count)]
            anchors, labels = np.divmod(top_candidates, scores.shape[1])
            detections = Detections.from_boxes(boxes[anchors], flat_scores[top_candidates], labels)
            kept = apply_nms(detections, self.iou_threshold, across_classes=self.across_classes)
            if len(kept) >= self.max_per_img or count == max_count:
                return kept[: self.max_per_img]


def compute_uncapped_threshold(score_floor: float) -> float:
    """The lowest score threshold at which `Suppression.replace_score_threshold` removes the cap."""
    return math.nextafter(score_floor, 1)


def apply_nms(detections: Detections, iou_threshold: float, *, across_classes: bool = False) -> Detections:
    """Greedy NMS on exact IoU, by default within each class. The order is preserved. Scores must be positive."""
    if iou_threshold >= 1:
        return detections
    groups = np.zeros_like(detections.labels) if across_classes else detections.labels
    find_survivors = _find_upright_survivors if detections.oriented_boxes is None else _find_oriented_survivors
    keep = np.zeros(len(detections), bool)
    for rows in find_survivors(detections, groups, iou_threshold):
        keep[rows] = True
    return detections[keep]


def remove_duplicates(detections: Detections, *, keep_nested: bool = False) -> Detections:
    """One box for each object: discard each box that duplicates a higher-scoring one that is kept.

    Boxes of different classes are duplicates if their IoU exceeds `SAME_OBJECT_IOU`. Boxes of one class are if they
    are nested and of comparable area, as a car and its front half are, unless `keep_nested` is set.
    `detections` must be in descending score.
    """
    first, second = find_overlapping_pairs(detections.boxes)
    if detections.oriented_boxes is None:
        boxes, areas = detections.boxes, compute_areas(detections.boxes)
        intersections = compute_intersection_areas(boxes[first], boxes[second])
    else:
        boxes, areas = detections.oriented_boxes, compute_oriented_areas(detections.oriented_boxes)
        intersections = compute_oriented_intersection_areas(boxes[first], boxes[second])
    smaller, larger = np.minimum(areas[first], areas[second]), np.maximum(areas[first], areas[second])
    is_coincident = intersections > SAME_OBJECT_IOU * (smaller + larger - intersections)
    is_nested = (intersections > NESTED_FRACTION * smaller) & (smaller > MIN_NESTED_AREA_RATIO * larger)
    is_same_class = detections.labels[first] == detections.labels[second]
    is_same_object = np.where(is_same_class, is_nested & (not keep_nested), is_coincident)
    return detections[_select_greedily(first[is_same_object], second[is_same_object], len(detections))]


def find_overlapping_pairs(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lower and the higher row index of each pair of overlapping (n, 4) `boxes`."""
    pairs = np.concatenate([np.zeros((2, 0), int), *_sweep_boxes(boxes)], axis=1)
    return pairs.min(axis=0), pairs.max(axis=0)


def _sweep_boxes(boxes: np.ndarray) -> Iterator[np.ndarray]:
    """Yield (2, pairs) row indices. A sweep along x takes nearly linear time, even for a mosaic's boxes."""
    order = np.argsort(boxes[:, 0], kind="stable")
    left, top, right, bottom = boxes[order].T
    sweep_ends = left.searchsorted(right)
    first, distance = np.arange(len(boxes)), 1
    while len(first := first[first + distance < sweep_ends[first]]):
        second = first + distance
        overlapping = first[(top[first] < bottom[second]) & (top[second] < bottom[first])]
        yield order[[overlapping, overlapping + distance]]
        distance += 1


def _select_greedily(suppressors: np.ndarray, suppressed: np.ndarray, count: int) -> np.ndarray:
    """The mask of the rows that no kept row suppresses, given pairs of row indices with `suppressors < suppressed`."""
    keep = np.ones(count, bool)
    while len(suppressors):
        # A suppressor that no remaining pair threatens is certain to be kept.
        is_threatened = np.zeros(count, bool)
        is_threatened[suppressed] = True
        keep[suppressed[~is_threatened[suppressors]]] = False
        is_undecided = keep[suppressors] & keep[suppressed]
        suppressors, suppressed = suppressors[is_undecided], suppressed[is_undecided]
    return keep


def _find_upright_survivors(detections: Detections, groups: np.ndarray, iou_threshold: float) -> Iterator[np.ndarray]:
    """Yield the indices of the kept rows, group by group."""
    xywh_boxes = convert_xyxy_to_xywh(detections.boxes).astype(np.float64)
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        kept_indices = cv2.dnn.NMSBoxes(xywh_boxes[rows].tolist(), detections.scores[rows].tolist(), 0, iou_threshold)
        yield rows[np.asarray(kept_indices, int)]


def _find_oriented_survivors(detections: Detections, groups: np.ndarray, iou_threshold: float) -> Iterator[np.ndarray]:
    """Yield the indices of the kept rows, block by block. All groups share each pass, whose overhead is fixed."""
    assert detections.oriented_boxes is not None
    boxes, oriented_boxes = detections.boxes, detections.oriented_boxes
    areas = compute_oriented_areas(oriented_boxes)

    def find_conflicts(rows: np.ndarray, other_rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Indices into `rows` and `other_rows` of the pairs above the threshold. Within one block, each pair once."""
        (left, top, right, bottom), others = boxes[rows].T[..., None], boxes[other_rows].T.copy()
        overlaps = (left < others[2]) & (others[0] < right) & (top < others[3]) & (others[1] < bottom)
        overlaps &= groups[rows, None] == groups[other_rows]
        first, second = np.nonzero(np.triu(overlaps, 1) if rows is other_rows else overlaps)
        # The enclosing boxes and the areas bound the intersection, which spares most pairs the exact IoU.
        first_areas, second_areas = areas[rows[first]], areas[other_rows[second]]
        bounds = compute_intersection_areas(boxes[rows[first]], boxes[other_rows[second]])
        bounds = np.minimum(bounds, np.minimum(first_areas, second_areas))
        is_possible = bounds > iou_threshold * (first_areas + second_areas - bounds)
        first, second = first[is_possible], second[is_possible]
        ious = compute_oriented_iou(oriented_boxes[rows[first]], oriented_boxes[other_rows[second]])
        return first[ious > iou_threshold], second[ious > iou_threshold]

    remaining = np.argsort(-detections.scores, kind="stable")
    while len(remaining):
        block, remaining = remaining[:_NMS_BLOCK_SIZE], remaining[_NMS_BLOCK_SIZE:]
        survivors = block[_select_greedily(*find_conflicts(block, block), len(block))]
        yield survivors
        if len(remaining):
            remaining = np.delete(remaining, find_conflicts(survivors, remaining)[1])


def _find_top_indices(values: np.ndarray, count: int) -> np.ndarray:
    """The indices of the `count` largest values, in descending value. The order of equal values is preserved."""
    threshold = np.partition(values, -count)[-count] if count < len(values) else -np.inf
    indices = np.flatnonzero(values >= threshold)
    return indices[np.argsort(-values[indices], kind="stable")[:count]]

"""Finds the pairs of a detection and an annotation with an IoU of at least 0.5, without testing every pair."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from uav_yolo.core.geometry import compute_centers, compute_iou
from uav_yolo.core.oriented import compute_oriented_iou
from uav_yolo.evaluation.boxes import FlatBoxes, take_rows
from uav_yolo.evaluation.sorting import argsort_by_two_keys, mark_group_starts

MIN_IOU = 0.5
CANDIDATE_BATCH_SIZE = 1 << 16
# Rounding makes an oriented IoU that equals a threshold independent of the form in which a rectangle is given.
ORIENTED_IOU_DECIMALS = 9
# An IoU of exactly 0.5 can put a center on the other box's edge.
_EDGE_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Pairs:
    """Candidate matches in the order that they are tried.

    That is by detection, then by descending IoU. Of two equal IoUs the later annotation comes first, as in
    pycocotools and the VisDrone toolkit.
    """

    detection_rows: np.ndarray
    annotation_rows: np.ndarray
    ious: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> Pairs:
        return Pairs(self.detection_rows[rows], self.annotation_rows[rows], self.ious[rows])

    def select_best_per_detection(self) -> Pairs:
        return self[np.flatnonzero(mark_group_starts(self.detection_rows))]


def find_pairs(detections: FlatBoxes, annotations: FlatBoxes, is_crowd: np.ndarray) -> Pairs:
    """All pairs of one image and one label whose IoU is at least `MIN_IOU`.

    For an annotation in the mask `is_crowd`, the intersection is divided by the detection's area.
    """

    def filter_by_iou(detection_rows: np.ndarray, annotation_rows: np.ndarray, crowd: bool) -> Pairs:
        if detections.oriented_boxes is not None and annotations.oriented_boxes is not None:
            ious = compute_oriented_iou(
                take_rows(detections.oriented_boxes, detection_rows),
                take_rows(annotations.oriented_boxes, annotation_rows),
                crowd=crowd,
            ).round(ORIENTED_IOU_DECIMALS)
        else:
            ious = compute_iou(
                take_rows(detections.boxes, detection_rows),
                take_rows(annotations.boxes, annotation_rows),
                crowd=crowd,
                areas=(detections.areas[detection_rows], annotations.areas[annotation_rows]),
            )
        return Pairs(detection_rows, annotation_rows, ious)[np.flatnonzero(ious >= MIN_IOU)]

    all_rows = np.arange(len(detections))
    batches = [Pairs(all_rows[:0], all_rows[:0], np.zeros(0))]
    # At an IoU of 0.5, the detection contains the object's center. That holds for rectangles at any angle.
    object_rows = np.flatnonzero(~is_crowd)
    for detection_rows, annotation_rows in _find_contained_centers(detections, all_rows, annotations, object_rows):
        batches.append(filter_by_iou(detection_rows, annotation_rows, crowd=False))
    # A crowd that covers half of a detection contains the detection's center.
    if len(crowd_rows := np.flatnonzero(is_crowd)):
        for annotation_rows, detection_rows in _find_contained_centers(annotations, crowd_rows, detections, all_rows):
            batches.append(filter_by_iou(detection_rows, annotation_rows, crowd=True))

    pairs = Pairs(
        np.concatenate([batch.detection_rows for batch in batches]),
        np.concatenate([batch.annotation_rows for batch in batches]),
        np.concatenate([batch.ious for batch in batches]),
    )
    later_annotations_first = np.argsort(pairs.detection_rows * len(annotations) - pairs.annotation_rows, kind="stable")
    pairs = pairs[later_annotations_first]
    return pairs[argsort_by_two_keys(pairs.detection_rows, -pairs.ious)]


def _find_contained_centers(
    outer: FlatBoxes, outer_rows: np.ndarray, inner: FlatBoxes, inner_rows: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of (outer, inner) rows of one image and label in which the outer box contains the inner's center."""
    min_label = min(outer.labels.min(initial=0), inner.labels.min(initial=0))
    max_label = max(outer.labels.max(initial=0), inner.labels.max(initial=0))
    label_count = max_label - min_label + 1
    outer_groups = (outer.image_indices * label_count + outer.labels)[outer_rows]
    inner_groups = (inner.image_indices * label_count + inner.labels)[inner_rows]
    center_x, center_y = compute_centers(inner.boxes).T
    x_scale = 2 * np.abs(center_x).max(initial=1)

    def compute_sort_keys(groups: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Group and x as one number. Rounding may merge close values, which only adds candidates."""
        return 4 * groups + (x / x_scale).clip(-1, 1)

    keys = compute_sort_keys(inner_groups, center_x[inner_rows])
    order = keys.argsort()
    keys, inner_rows = keys[order], inner_rows[order]
    center_y = center_y[inner_rows]

    # A binary search gives each outer box the range of centers within its x interval. Then y is tested.
    left, top, right, bottom = take_rows(outer.boxes, outer_rows).T
    starts = keys.searchsorted(compute_sort_keys(outer_groups, left - _EDGE_TOLERANCE))
    stops = keys.searchsorted(compute_sort_keys(outer_groups, right + _EDGE_TOLERANCE), side="right")
    for outer_indices, inner_indices in _expand_ranges(starts, stops):
        y = center_y[inner_indices]
        is_inside = (y >= top[outer_indices] - _EDGE_TOLERANCE) & (y <= bottom[outer_indices] + _EDGE_TOLERANCE)
        selected = np.flatnonzero(is_inside)
        yield outer_rows[outer_indices[selected]], inner_rows[inner_indices[selected]]


def _expand_ranges(starts: np.ndarray, stops: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Every (i, j) with `starts[i] <= j < stops[i]`, in batches of about `CANDIDATE_BATCH_SIZE`."""
    lengths = np.maximum(stops - starts, 0)
    flat_stops = lengths.cumsum()
    flat_starts = flat_stops - lengths
    offsets = starts - flat_starts
    batch_starts = flat_stops.searchsorted(np.arange(0, lengths.sum(), CANDIDATE_BATCH_SIZE), side="right")
    for start, stop in pairwise([*np.unique(batch_starts), len(lengths)]):
        range_indices = np.repeat(np.arange(start, stop), lengths[start:stop])
        yield range_indices, np.arange(flat_starts[start], flat_stops[stop - 1]) + offsets[range_indices]

"""The intermediate results that the protocols share, each computed once and lazily."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uav_yolo.core.detections import Detections
from uav_yolo.datasets.table import BoxTable
from uav_yolo.evaluation.boxes import FlatBoxes, FlatDetections
from uav_yolo.evaluation.curves import PRCurve, compute_confidence_curves
from uav_yolo.evaluation.matching import Matching, extract_size_range, is_bit_set
from uav_yolo.evaluation.overlaps import Pairs, find_pairs
from uav_yolo.evaluation.regions import find_ignored_boxes
from uav_yolo.evaluation.sorting import compute_ranks_in_groups

UNRANKED = np.iinfo(np.int64).max
"""The rank of a detection that is excluded, and so is beyond every detection cap."""


@dataclass(frozen=True)
class ClassMatches:
    """The detections of one class, in descending score, with their bitsets from a `Matching`."""

    label: int
    object_count: int
    scores: np.ndarray
    true_positives: np.ndarray
    evaluated: np.ndarray

    def compute_pr_curve(self, threshold_index: int) -> PRCurve:
        is_true_positive = is_bit_set(self.true_positives, threshold_index)
        is_evaluated = is_bit_set(self.evaluated, threshold_index)
        if not is_evaluated.all():
            is_true_positive = is_true_positive[is_evaluated]
        return PRCurve.from_matches(is_true_positive, self.object_count)

    def compute_confidence_curves(self, threshold_index: int) -> np.ndarray:
        """Rows of precision, recall and F1 at `curves.CONFIDENCES`."""
        is_true_positive = is_bit_set(self.true_positives, threshold_index)
        is_evaluated = is_bit_set(self.evaluated, threshold_index)
        return compute_confidence_curves(self.scores[is_evaluated], is_true_positive[is_evaluated], self.object_count)


class Comparison:
    """One set of detections on one table. `detections[i]` belongs to `table.images[i]`.

    Oriented detections are compared with the oriented annotations by exact IoU, and upright ones with the boxes
    that enclose the annotations.
    """

    def __init__(self, table: BoxTable, detections: Sequence[Detections], file_order: bool = False) -> None:
        self.table = table
        self.detections = FlatDetections.concatenate(table, detections)
        self.is_oriented = self.detections.oriented_boxes is not None
        self.annotations = FlatBoxes.from_table(table, oriented=self.is_oriented)
        self.has_class = (self.detections.labels >= 0) & (self.detections.labels < len(table.classes))
        self.has_unsorted_files = file_order and bool((np.diff(self.detections.input_indices) < 0).any())

    @cached_property
    def pairs(self) -> Pairs:
        return find_pairs(self.detections, self.annotations, self.table.crowd)

    @cached_property
    def clipped_pairs(self) -> Pairs:
        """The pairs after all boxes are clipped to their images."""
        detections = self.detections.clip_to_images(self.table.sizes)
        annotations = self.annotations.clip_to_images(self.table.sizes)
        if detections is self.detections and annotations is self.annotations:
            return self.pairs
        return find_pairs(detections, annotations, self.table.crowd)

    @cached_property
    def ignored_masks(self) -> tuple[np.ndarray, np.ndarray]:
        """The annotations, and the detections, that are in ignored regions."""
        return find_ignored_boxes(self.annotations, self.detections, self.table.sizes)

    @cached_property
    def ranks_outside_regions(self) -> np.ndarray:
        """Each detection's rank among those of its image, of any label, that are outside ignored regions."""
        _, is_ignored = self.ignored_masks
        rows = np.flatnonzero(~is_ignored)
        if self.has_unsorted_files:
            rows = rows[self.detections.input_indices[rows].argsort()]
        return self._compute_ranks(rows, self.detections.image_indices[rows])

    @cached_property
    def ranks_in_image(self) -> np.ndarray:
        """Each detection's rank by score among those of its image that have a class."""
        rows = np.flatnonzero(self.has_class)
        return self._compute_ranks(rows, self.detections.image_indices[rows])

    @cached_property
    def ranks_in_class(self) -> np.ndarray:
        """Each detection's rank by score among those of its image and class."""
        rows = self._sort_by_class(np.flatnonzero(self.has_class))
        groups = self.detections.labels[rows] * len(self.table) + self.detections.image_indices[rows]
        return self._compute_ranks(rows, groups)

    def count_by_class(self, annotation_mask: np.ndarray) -> np.ndarray:
        return np.bincount(self.table.labels[annotation_mask], minlength=len(self.table.classes))

    def split_by_class(self, matching: Matching, range_index: int = 0) -> Iterator[ClassMatches]:
        """The matches of each class that has objects in one size range, whose bits become bits 0 to 9."""
        object_counts = self.count_by_class(extract_size_range(matching.targets, range_index) != 0)
        true_positives = extract_size_range(matching.true_positives, range_index)
        evaluated = extract_size_range(matching.evaluated, range_index)
        for label in np.flatnonzero(object_counts).tolist():
            rows = self._rows_by_class[label]
            rows = rows.compress(evaluated[rows] != 0)
            scores = self.detections.scores[rows]
            yield ClassMatches(label, int(object_counts[label]), scores, true_positives[rows], evaluated[rows])

    @cached_property
    def _rows_by_class(self) -> list[np.ndarray]:
        """Each class's detections of all images in descending score. Ties are ordered by image, then by row."""
        detections, rows = self.detections, np.flatnonzero(self.has_class)
        if self.table.image_ids:
            # pycocotools visits images in the order of their ids.
            image_ranks = np.argsort(self.table.image_ids).argsort()
            rows = rows[image_ranks[detections.image_indices[rows]].argsort(kind="stable")]
        rows = self._sort_by_class(rows)
        class_starts = detections.labels[rows].searchsorted(np.arange(1, len(self.table.classes)))
        return [
            class_rows[np.argsort(-detections.scores[class_rows], kind="stable")]
            for class_rows in np.split(rows, class_starts)
        ]

    def _sort_by_class(self, rows: np.ndarray) -> np.ndarray:
        # NumPy sorts short integers by radix, in linear time.
        labels = self.detections.labels[rows].astype(np.min_scalar_type(len(self.table.classes)))
        return rows[labels.argsort(kind="stable")]

    def _compute_ranks(self, rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
        ranks = np.full(len(self.detections), UNRANKED)
        ranks[rows] = compute_ranks_in_groups(groups)
        return ranks

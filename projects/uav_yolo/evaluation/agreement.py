"""Whether a results file is for the data's images, pixels and class order, judged by where its detections lie."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from uav_yolo.core.detections import Detections
from uav_yolo.core.errors import UserError
from uav_yolo.datasets.table import BoxTable
from uav_yolo.evaluation.boxes import FlatBoxes, FlatDetections
from uav_yolo.evaluation.overlaps import find_pairs

_MIN_EVIDENCE_COUNT = 20
_MIN_MATCHED_FRACTION = 0.05
_MIN_REASSIGNMENT_RATIO = 4
_MAX_NAMED_CLASS_COUNT = 3


@dataclass(frozen=True)
class Agreement:
    """The objects that the highest-scoring detections overlap at an IoU of 0.5, whatever their classes.

    Attributes:
        candidate_count: The detections that were considered: for each image, at most as many as it has objects.
        detected_labels: For each overlapped object, the label of the highest-scoring detection on it.
        true_labels: The labels of those objects.
    """

    candidate_count: int
    detected_labels: np.ndarray
    true_labels: np.ndarray

    @classmethod
    def measure(cls, table: BoxTable, detections: Sequence[Detections]) -> Agreement:
        objects, flat = table.select_rows(table.is_object), FlatDetections.concatenate(table, detections)
        ranks = np.arange(len(flat)) - flat.offsets[flat.image_indices]
        has_class = (flat.labels >= 0) & (flat.labels < len(table.classes))
        rows = np.flatnonzero(has_class & (ranks < np.diff(objects.offsets)[flat.image_indices]))
        pairs = find_pairs(
            FlatBoxes(flat.boxes[rows], flat.image_indices[rows], np.zeros_like(rows)),
            FlatBoxes(objects.boxes, objects.image_indices, np.zeros_like(objects.labels)),
            objects.crowd,
        ).select_best_per_detection()
        object_rows, first_pairs = np.unique(pairs.annotation_rows, return_index=True)
        return cls(len(rows), flat.labels[rows[pairs.detection_rows[first_pairs]]], objects.labels[object_rows])

    @property
    def match_count(self) -> int:
        return len(self.true_labels)

    @property
    def has_few_matches(self) -> bool:
        has_evidence = self.candidate_count >= _MIN_EVIDENCE_COUNT
        return has_evidence and self.match_count < _MIN_MATCHED_FRACTION * self.candidate_count

    @property
    def has_mostly_wrong_labels(self) -> bool:
        return 2 * int((self.detected_labels == self.true_labels).sum()) < self.match_count

    def find_label_permutation(self) -> dict[int, int]:
        """The true label for each detected one that evidently means another class, most frequent first.

        A detector's own errors do not qualify: one that confuses vans with cars still detects cars as cars.
        """
        from scipy.optimize import linear_sum_assignment

        labels, indices = np.unique([self.detected_labels, self.true_labels], return_inverse=True)
        counts = np.zeros((len(labels), len(labels)), np.int64)
        np.add.at(counts, tuple(indices), 1)
        rows, columns = linear_sum_assignment(counts, maximize=True)
        rows, columns = rows[rows != columns], columns[rows != columns]
        permuted_counts = counts[rows, columns]
        if permuted_counts.sum() < _MIN_REASSIGNMENT_RATIO * counts[rows, rows].sum() + _MIN_EVIDENCE_COUNT:
            return {}
        order = np.argsort(-permuted_counts, kind="stable")[: np.count_nonzero(permuted_counts)]
        return dict(zip(labels[rows[order]].tolist(), labels[columns[order]].tolist(), strict=True))


def check_agreement(
    path: Path, table: BoxTable, detections: Sequence[Detections], agreement: Agreement
) -> Iterator[tuple[str, str]]:
    """Yield a qualifier and a note for each reason why the scores may not be those of the detector.

    Raises:
        UserError: The class order of the results at `path` differs from the data's for most objects.
    """
    if permutation := agreement.find_label_permutation():
        examples = [f"{table.classes[true]} as {table.classes[detected]}" for detected, true in permutation.items()]
        note = (
            f"The classes of {path} seem to be numbered differently from the data's: "
            f"it detects {', '.join(examples[:_MAX_NAMED_CLASS_COUNT])}."
        )
        if agreement.has_mostly_wrong_labels:
            raise UserError(f"{note} Renumber them. The data's order is {', '.join(table.classes)}.")
        yield "class order in doubt", note
    if agreement.has_few_matches:
        note = (
            f"Only {agreement.match_count:,} of the {agreement.candidate_count:,} highest-scoring detections are on an "
            "object of any class. Check the image ids, and that the boxes are in the original images' pixels."
        )
        yield "images or pixels in doubt", note
    labelled_indices = np.unique(table.image_indices[table.is_object])
    if empty_count := sum(not len(detections[index]) for index in labelled_indices):
        fraction = f"{empty_count:,} of {len(labelled_indices):,} images"
        yield f"no detections in {fraction}", f"There are no detections in {fraction} that have objects."

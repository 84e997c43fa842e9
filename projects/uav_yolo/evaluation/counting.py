"""Precision, recall and counting error at a score threshold, and the threshold that counts best.

Detections are scored as given, so pass those of `detect`, which have one class for each box. A match needs the same
class and an IoU of 0.5. Boxes in ignored regions, and detections on crowds, count for neither side.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from uav_yolo.core.detections import Detections
from uav_yolo.datasets.table import IGNORED_REGION, BoxTable
from uav_yolo.evaluation.comparison import Comparison
from uav_yolo.evaluation.matching import IOU_50, create_bitsets, is_bit_set, match_detections

# The candidates are evenly spaced in logits, from a score of 0.002 to one of 0.95.
CANDIDATE_LOGITS = np.linspace(-6.2, 3, 185)
SMOOTHING_SIGMA = 0.25
COUNTING_ERROR_WEIGHT = 0.25


@dataclass(frozen=True)
class CountingScores:
    """The scores of the detections above `threshold`, over all classes together. An undefined ratio is 0.

    Attributes:
        counting_error: The absolute difference between each image's detection and object counts, summed over the
            images and divided by `object_count`, or by 1 if there is no object.
    """

    threshold: float
    precision: float
    recall: float
    f1: float
    counting_error: float
    detection_count: int
    object_count: int

    def describe(self) -> str:
        return (
            f"At a score threshold of {self.threshold:.3g}: precision {self.precision:.1%}, recall {self.recall:.1%}, "
            f"F1 {self.f1:.1%}, counting error {self.counting_error:.1%} "
            f"({self.detection_count:,} detections for {self.object_count:,} objects)"
        )


def score_counts(table: BoxTable, detections: Sequence[Detections], threshold: float) -> CountingScores:
    """Score the detections above `threshold`. `detections[i]` belongs to `table.images[i]`."""
    return _score_thresholds(table, detections, [threshold])[0]


def find_best_threshold(table: BoxTable, detections: Sequence[Detections]) -> CountingScores | None:
    """The scores at the threshold with the best trade-off of F1 and counting error; None if nothing matches.

    The objective is smoothed over neighbouring thresholds. On a small split that selects the middle of the range
    of good thresholds, and not the score of one detection.
    """
    thresholds = [float(f"{score:.3g}") for score in 1 / (1 + np.exp(-CANDIDATE_LOGITS))]
    candidates = _score_thresholds(table, detections, thresholds)
    f1_scores = np.array([candidate.f1 for candidate in candidates])
    if not f1_scores.any():
        return None
    counting_errors = np.minimum([candidate.counting_error for candidate in candidates], 1)
    objective = f1_scores - COUNTING_ERROR_WEIGHT * counting_errors
    distances = (CANDIDATE_LOGITS[:, None] - CANDIDATE_LOGITS) / SMOOTHING_SIGMA
    kernel = np.exp(-(distances**2) / 2)
    smoothed = np.where(f1_scores > 0, kernel @ objective / kernel.sum(axis=1), -np.inf)
    # If objects and background are far apart in score, a range of thresholds ties. Its middle score is selected.
    tied_indices = np.flatnonzero(smoothed >= smoothed.max() - 1e-3)
    tied_thresholds = np.take(thresholds, tied_indices)
    middle = (tied_thresholds[0] + tied_thresholds[-1]) / 2
    return candidates[tied_indices[np.abs(tied_thresholds - middle).argmin()]]


def _score_thresholds(
    table: BoxTable, detections: Sequence[Detections], thresholds: Sequence[float]
) -> list[CountingScores]:
    """One matching serves every threshold, since a detection's match depends only on those with higher scores."""
    comparison = Comparison(table, detections)
    is_ignored_annotation, is_ignored_detection = comparison.ignored_masks
    is_annotated = (table.labels != IGNORED_REGION) & ~is_ignored_annotation
    is_object = is_annotated & ~table.crowd
    matching = match_detections(
        comparison.pairs,
        active=create_bitsets(comparison.has_class & ~is_ignored_detection),
        targets=create_bitsets(is_object),
        is_crowd=table.crowd,
        ignored=create_bitsets(is_annotated & table.crowd),
    )
    is_evaluated = is_bit_set(matching.evaluated, IOU_50)
    scores = comparison.detections.scores[is_evaluated]
    image_indices = comparison.detections.image_indices[is_evaluated]
    is_true_positive = is_bit_set(matching.true_positives, IOU_50)[is_evaluated]
    object_counts = np.bincount(table.image_indices[is_object], minlength=len(table))
    object_count = int(object_counts.sum())

    def score_threshold(threshold: float) -> CountingScores:
        is_kept = scores > threshold
        detection_counts = np.bincount(image_indices[is_kept], minlength=len(table))
        detection_count, match_count = int(is_kept.sum()), int(is_true_positive[is_kept].sum())
        return CountingScores(
            threshold=threshold,
            precision=match_count / max(detection_count, 1),
            recall=match_count / max(object_count, 1),
            f1=2 * match_count / max(detection_count + object_count, 1),
            counting_error=int(np.abs(detection_counts - object_counts).sum()) / max(object_count, 1),
            detection_count=detection_count,
            object_count=object_count,
        )

    return [score_threshold(threshold) for threshold in thresholds]

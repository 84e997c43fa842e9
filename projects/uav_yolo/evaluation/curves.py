"""One class's precision and recall, and each protocol's definition of average precision (AP)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

CONFIDENCES = np.linspace(0, 1, 1000)
_SAMPLED_RECALLS = np.linspace(0, 1, 101)
# As in the DOTA kit, the steps at 0.3, 0.6 and 0.7 are one rounding error above those recalls.
_VOC07_RECALLS = np.arange(11) * 0.1
_SMOOTHING_WIDTH = 101


@dataclass(frozen=True)
class PRCurve:
    """A precision-recall curve. The envelope changes only at true positives, so only they are stored.

    Attributes:
        recall: The recall at each true positive, in descending score.
        envelope: The maximum precision from each true positive on, then a 0 for the unreached recall.
        final_precision: The precision over all detections.
    """

    recall: np.ndarray
    envelope: np.ndarray
    final_precision: float

    @classmethod
    def from_matches(cls, is_true_positive: np.ndarray, object_count: int) -> PRCurve:
        """`is_true_positive` has one entry for each detection, in descending score."""
        ranks = is_true_positive.nonzero()[0]
        cumulative_counts = np.arange(1.0, len(ranks) + 1)
        precision = cumulative_counts / (ranks + 1)
        envelope = np.zeros(len(ranks) + 1)
        np.maximum.accumulate(precision[::-1], out=envelope[-2::-1])
        return cls(cumulative_counts / object_count, envelope, len(ranks) / max(len(is_true_positive), 1))

    def sample_precision(self, recalls: np.ndarray) -> np.ndarray:
        """The envelope at the first true positive that reaches each of `recalls`."""
        return self.envelope[self.recall.searchsorted(recalls)]

    def compute_exact_ap(self) -> float:
        """The all-point AP of Pascal VOC."""
        return float(self.envelope.sum() * self.recall[0]) if len(self.recall) else 0.0

    def compute_sampled_ap(self) -> float:
        """The 101-point AP of COCO."""
        return float(self.sample_precision(_SAMPLED_RECALLS).sum() / len(_SAMPLED_RECALLS))

    def compute_voc07_ap(self) -> float:
        """The 11-point AP of Pascal VOC 2007."""
        return float(self.sample_precision(_VOC07_RECALLS).mean())

    def compute_trapezoid_ap(self) -> float:
        """The AP of Ultralytics, whose curve drops to 0 at the final recall."""
        return _integrate_trapezoid(self.envelope[self.recall.searchsorted(_SAMPLED_RECALLS, side="right")])

    def compute_extrapolated_ap(self) -> float:
        """The AP of Ultralytics 8.1, whose curve continues linearly to precision 0 at recall 1."""
        if not len(self.recall) or self.recall[-1] == 1:
            return self.compute_trapezoid_ap()
        final_recall = self.recall[-1]
        extrapolation = self.final_precision * (1 - _SAMPLED_RECALLS) / (1 - final_recall)
        return self.compute_trapezoid_ap() + _integrate_trapezoid(extrapolation * (final_recall <= _SAMPLED_RECALLS))


def compute_confidence_curves(scores: np.ndarray, is_true_positive: np.ndarray, object_count: int) -> np.ndarray:
    """Rows of precision, recall and F1 at `CONFIDENCES`, for one class's detections in descending score."""
    if not len(scores):
        return np.zeros((3, len(CONFIDENCES)))
    cumulative_counts = is_true_positive.cumsum()
    precision = np.interp(-CONFIDENCES, -scores, cumulative_counts / np.arange(1, len(scores) + 1), left=1)
    recall = np.interp(-CONFIDENCES, -scores, cumulative_counts / object_count, left=0)
    f1 = 2 * precision * recall / (precision + recall + 1e-16)
    return np.stack([precision, recall, f1])


def find_best_confidence_index(f1_curves: Sequence[np.ndarray]) -> int:
    """The index into `CONFIDENCES` of the first maximum of the classes' smoothed mean F1."""
    padded = np.pad(np.mean(f1_curves, axis=0), _SMOOTHING_WIDTH // 2, mode="edge")
    smoothed = np.convolve(padded, np.ones(_SMOOTHING_WIDTH) / _SMOOTHING_WIDTH, mode="valid")
    return int(smoothed.argmax())


def _integrate_trapezoid(samples: np.ndarray) -> float:
    """Over the interval from 0 to 1."""
    return float((samples.sum() - (samples[0] + samples[-1]) / 2) / (len(samples) - 1))

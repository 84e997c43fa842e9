"""The greedy matching that every protocol uses.

One call computes many matchings, each in one bit of a uint64 bitset. Bit t is the matching at `IOU_THRESHOLDS[t]`,
and each further ten bits repeat the thresholds for another range of object sizes.
"""

from dataclasses import dataclass

import numpy as np

from uav_yolo.evaluation.overlaps import MIN_IOU, Pairs
from uav_yolo.evaluation.sorting import mark_group_starts

IOU_THRESHOLDS = np.linspace(MIN_IOU, 0.95, 10)
IOU_50, IOU_75 = 0, 5
"""Indices into `IOU_THRESHOLDS`, and so into the bits of a size range."""
_BITS_PER_RANGE = len(IOU_THRESHOLDS)
_RANGE_MASK = np.uint64((1 << _BITS_PER_RANGE) - 1)
_FIRST_BIT_OF_EACH_RANGE = np.uint64(sum(1 << bit for bit in range(0, 60, _BITS_PER_RANGE)))


@dataclass(frozen=True)
class Matching:
    """The outcome for each pair, detection and annotation, as bitsets.

    Attributes:
        pairs: The candidate matches.
        matched: For each pair, where it is a match.
        true_positives: For each detection, where it matches an object.
        evaluated: For each detection, where it is a true or a false positive, not ignored.
        targets: For each annotation, where it counts in the denominator of the recall.
    """

    pairs: Pairs
    matched: np.ndarray
    true_positives: np.ndarray
    evaluated: np.ndarray
    targets: np.ndarray


def create_bitsets(*range_masks: np.ndarray) -> np.ndarray:
    """For each box, set all bits of each size range whose boolean mask is true."""
    bitsets = np.zeros(len(range_masks[0]), np.uint64)
    for range_index, mask in enumerate(range_masks):
        bitsets |= mask * (_RANGE_MASK << range_index * _BITS_PER_RANGE)
    return bitsets


def extract_size_range(bitsets: np.ndarray, range_index: int) -> np.ndarray:
    """The ten bits of one size range, shifted to bits 0 to 9."""
    return ((bitsets >> range_index * _BITS_PER_RANGE) & _RANGE_MASK).astype(np.uint16)


def is_bit_set(bitsets: np.ndarray, bit: int) -> np.ndarray:
    return (bitsets & (1 << bit)) != 0


def match_detections(
    pairs: Pairs,
    *,
    active: np.ndarray,
    targets: np.ndarray,
    is_crowd: np.ndarray,
    ignored: np.ndarray | None = None,
    penalized: np.ndarray | None = None,
) -> Matching:
    """In descending score, assign each detection the unmatched target with the highest IoU.

    Args:
        pairs: The candidate matches. Within an image, detection rows must be in descending score.
        active: For each detection, the bits in which it is matched at all.
        targets: For each annotation, the bits in which it has to be detected.
        is_crowd: The mask of the annotations that give no true positive and match any number of detections.
        ignored: For each annotation, the bits in which a detection that matches only it is not evaluated.
        penalized: For each detection, the bits in which it is a false positive if unmatched; by default all.
    """
    detection_rows, annotation_rows = pairs.detection_rows, pairs.annotation_rows
    passed_threshold_counts = IOU_THRESHOLDS.searchsorted(pairs.ious, side="right").astype(np.uint64)
    passed_thresholds = ((1 << passed_threshold_counts) - 1) * _FIRST_BIT_OF_EACH_RANGE
    eligible = passed_thresholds & active[detection_rows]

    target_candidates = eligible & (targets * ~is_crowd)[annotation_rows]
    matched, true_positives = _assign_greedily(pairs, target_candidates, len(active), is_crowd)
    evaluated = active if penalized is None else (active & penalized) | true_positives
    if ignored is not None:
        ignored_candidates = eligible & ignored[annotation_rows] & ~true_positives[detection_rows]
        _, ignored_detections = _assign_greedily(pairs, ignored_candidates, len(active), is_crowd)
        evaluated = evaluated & ~ignored_detections
    return Matching(pairs, matched, true_positives, evaluated, targets)


def _assign_greedily(
    pairs: Pairs, candidates: np.ndarray, detection_count: int, is_crowd: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The bits of `candidates` in which each pair is matched, and their union for each detection.

    A pair is decided once no pending pair precedes it for its detection or for its annotation. Each iteration
    decides all such pairs, in every image, so a few iterations replace a loop over the detections.
    """
    matched = np.zeros_like(candidates)
    matched_detections = np.zeros(detection_count, np.uint64)
    matched_annotations = np.zeros(len(is_crowd), np.uint64)
    first_pair_of_annotation = np.empty(len(is_crowd), np.intp)
    rows = np.flatnonzero(candidates)
    detection_rows, annotation_rows, pending = pairs.detection_rows[rows], pairs.annotation_rows[rows], candidates[rows]
    while len(rows):
        first_pair_of_annotation[annotation_rows] = len(matched)
        np.minimum.at(first_pair_of_annotation, annotation_rows, rows)
        is_reusable = is_crowd[annotation_rows]
        is_annotation_available = (first_pair_of_annotation[annotation_rows] == rows) | is_reusable
        decided = np.flatnonzero(mark_group_starts(detection_rows) & is_annotation_available)
        new_matches = pending[decided]
        matched[rows[decided]] = new_matches
        matched_detections[detection_rows[decided]] |= new_matches
        matched_annotations[annotation_rows[decided]] |= new_matches * ~is_reusable[decided]

        pending &= ~(matched_detections[detection_rows] | matched_annotations[annotation_rows])
        remaining = np.flatnonzero(pending)
        rows, pending = rows[remaining], pending[remaining]
        detection_rows, annotation_rows = detection_rows[remaining], annotation_rows[remaining]
    return matched, matched_detections

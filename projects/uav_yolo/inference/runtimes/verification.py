"""Comparing the outputs of an accelerated network with those of the eager float32 one."""

from collections.abc import Sequence

import numpy as np

from uav_yolo.core.geometry import compute_sizes
from uav_yolo.core.oriented import align_oriented_boxes

# The largest absolute error of a score, and the largest median error of a box relative to its size.
FLOAT32_TOLERANCE = 0.001
HALF_PRECISION_TOLERANCE = 0.1
COMPARED_BOX_COUNT = 100


def verify_outputs(actual: Sequence[np.ndarray], expected: Sequence[np.ndarray], tolerance: float) -> None:
    """Compare two pairs of `boxes` (..., anchors, 4 or 5) and `scores` (..., anchors, classes).

    Only the boxes of the best anchors are compared, since the box branch is not trained on the background.

    Raises:
        ValueError: `actual` has other shapes, is not finite, or differs from `expected` by more than `tolerance`.
    """
    (boxes, scores), (expected_boxes, expected_scores) = actual, expected
    if (boxes.shape, scores.shape) != (expected_boxes.shape, expected_scores.shape):
        raise ValueError(f"its scores have shape {scores.shape}, expected {expected_scores.shape}")
    if not (np.isfinite(boxes).all() and np.isfinite(scores).all()):
        raise ValueError("its outputs are not finite")
    if (score_error := np.abs(scores - expected_scores).max()) > tolerance:
        raise ValueError(f"its scores differ by {score_error:.3g}")
    best_anchors = expected_scores.max(axis=-1).ravel().argsort()[-COMPARED_BOX_COUNT:]
    boxes, expected_boxes = (each.reshape(-1, each.shape[-1])[best_anchors] for each in (boxes, expected_boxes))
    if (box_error := np.median(_compute_box_errors(boxes, expected_boxes))) > tolerance:
        raise ValueError(f"its boxes differ by {box_error:.1%} of their size")


def _compute_box_errors(boxes: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Each box's largest error relative to its long side. The error of an angle counts in radians."""
    if boxes.shape[1] == 4:
        return np.abs(boxes - expected).max(axis=1) / compute_sizes(expected).max(axis=1).clip(min=1)
    errors = np.abs(align_oriented_boxes(boxes, expected[:, 4]) - expected)
    return np.maximum(errors[:, :4].max(axis=1) / expected[:, 2:4].max(axis=1).clip(min=1), errors[:, 4])

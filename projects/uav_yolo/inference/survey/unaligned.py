"""The cost of matching a detection with an object from views that no tie points connect to its own."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree
from scipy.special import ndtr

from uav_yolo.inference.survey.views import GroundView

# In metres. Pairs support each other if they are within the first, and their residuals within the second.
SUPPORT_RADIUS, RESIDUAL_TOLERANCE = 25, 1.5
# For a pair with no support, where another pair of its detection has much.
INCONSISTENCY_COST = 6
MISS_PROBABILITY = 0.02


def count_supporting_pairs(points: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """For each pair of a detection and an object, the pairs near its point with the same residual, itself included.

    An error in a view's pose displaces neighbouring detections equally. That identifies each car of a row, although
    the error exceeds their spacing.
    """
    keys = np.hstack([points / SUPPORT_RADIUS, residuals / RESIDUAL_TOLERANCE])
    return KDTree(keys).query_ball_point(keys, 1, return_length=True)


def compute_inconsistency_costs(rows: np.ndarray, support_counts: np.ndarray) -> np.ndarray:
    """0 for the pair with the most support among those of the same detection in `rows`."""
    best_counts = np.zeros(rows.max() + 1)
    np.maximum.at(best_counts, rows, support_counts)
    return INCONSISTENCY_COST * (1 - support_counts / best_counts[rows])


def compute_separation_costs(
    view: GroundView,
    points: np.ndarray,
    other_views: Sequence[GroundView],
    other_points: np.ndarray,
    errors: np.ndarray,
) -> np.ndarray:
    """The cost of each pair being two objects, each outside the other's image or missed in it.

    Args:
        points: (p, 2), of detections in `view`.
        other_points: (p, 2), of objects, each first detected in the corresponding one of `other_views`.
        errors: (p,), the standard deviation of their difference along each axis.
    """
    outside_distances = np.array(
        [
            view.compute_outside_distances(other_points),
            [other.compute_outside_distances(point[None])[0] for other, point in zip(other_views, points, strict=True)],
        ]
    )
    undetected_probabilities = np.maximum(ndtr(outside_distances / errors), MISS_PROBABILITY)
    coincidence_probabilities = np.minimum(2 * np.pi * errors**2 * len(view.points) / view.footprint_area, 1)
    return -2 * np.log(coincidence_probabilities * undetected_probabilities.prod(axis=0))

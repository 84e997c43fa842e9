"""Assigning the detections of all views to distinct objects."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import KDTree

from uav_yolo.inference.survey.unaligned import (
    compute_inconsistency_costs,
    compute_separation_costs,
    count_supporting_pairs,
)
from uav_yolo.inference.survey.views import GroundView

CANDIDATE_COUNT = 16
# Costs are twice the negative log-likelihood of a match.
MAX_COST = 13
COST_STEPS = 1000
LABEL_COST = 2
DEGREES_OF_FREEDOM = 4
GAUSSIAN_COST_FACTOR = 0.75
# In standard deviations.
MAX_UNALIGNED_DISTANCE = 5
# The standard deviation of the logarithm of the ratio of two boxes' lengths, for one object.
LENGTH_ERROR = 0.3
# The standard deviation of the centre of a truncated box, as a fraction of the object's length.
TRUNCATION_ERROR = 0.25
NO_GROUP = -1


class Assignment(NamedTuple):
    """The distinct objects of a site.

    Attributes:
        object_indices: For each view, the object of each detection; -1 for one that has no position.
        positions: (m, 3), triangulated from the sightings.
        variances: (m,), of the horizontal position along each axis, including the error of the objects' group.
    """

    object_indices: list[np.ndarray]
    positions: np.ndarray
    variances: np.ndarray


def merge_sightings(views: Sequence[GroundView]) -> Assignment:
    """An object has at most one detection in each view.

    Each object is a Kalman filter of a position and a height, so that the parallax of a roof or a hill does not
    duplicate it. Truncated boxes come last, since their centres are biased.
    """
    objects = _Objects(sum(len(view.points) for view in views))
    object_indices = [np.full(len(view.points), -1) for view in views]
    group_sizes: Counter[int | None] = Counter(view.group for view in views if view.group is not None)
    order = sorted(range(len(views)), key=lambda index: -group_sizes[views[index].group])
    for is_truncated in (False, True):
        for index in order:
            view, assigned = views[index], object_indices[index]
            rows = np.flatnonzero((view.is_truncated == is_truncated) & np.isfinite(view.points[:, 0]))
            if rows.size:
                assigned[rows] = objects.add_sightings(view, rows, assigned[assigned >= 0])
    covariances = objects.covariances[: objects.count]
    variances = (covariances[:, 0, 0] + covariances[:, 1, 1]) / 2 + objects.group_variances[: objects.count]
    return Assignment(object_indices, objects.positions[: objects.count], variances)


class _Objects:
    """Preallocated arrays, of which the first `count` rows are in use."""

    def __init__(self, capacity: int) -> None:
        self.count = 0
        self.positions = np.zeros((capacity, 3))
        self.covariances = np.zeros((capacity, 3, 3))
        self.lengths = np.zeros(capacity)
        self.labels = np.zeros(capacity, int)
        self.groups = np.zeros(capacity, int)
        self.group_variances = np.zeros(capacity)
        self.is_truncated = np.zeros(capacity, bool)
        self.first_views = np.empty(capacity, object)

    def add_sightings(self, view: GroundView, rows: np.ndarray, excluded_objects: np.ndarray) -> np.ndarray:
        """Update or create the object of each of the view's detections `rows`, and return its index."""
        indices = np.full(len(rows), -1)
        candidates = np.setdiff1d(self._find_nearby_objects(view, rows), excluded_objects)
        if candidates.size:
            matched_rows, matched_objects = self._match_objects(view, rows, candidates)
            self._update_objects(view, rows[matched_rows], matched_objects)
            indices[matched_rows] = matched_objects
        indices[indices < 0] = self._create_objects(view, rows[indices < 0])
        return indices

    def _find_nearby_objects(self, view: GroundView, rows: np.ndarray) -> np.ndarray:
        points = view.points[rows]
        margin = 10 + 2 * view.lengths[rows].max() + 6 * np.sqrt((view.variances + view.group_variances)[rows].max())
        (west, south), (east, north) = points.min(axis=0) - margin, points.max(axis=0) + margin
        x, y, _ = self.positions[: self.count].T
        nearby = np.flatnonzero((x > west) & (x < east) & (y > south) & (y < north))
        if view.camera is None and not view.is_truncated[rows[0]]:
            # Adjacent mosaics share only the objects on their border.
            return nearby[view.compute_outside_distances(self.positions[nearby, :2]) < 0]
        return nearby

    def _match_objects(self, view: GroundView, rows: np.ndarray, candidates: np.ndarray) -> tuple[np.ndarray, ...]:
        """The one-to-one assignment of least cost: indices into `rows`, and their objects."""
        # Candidates are found in the image, where an object's height needs no correction.
        points, expected_points = view.points[rows], self.positions[candidates, :2]
        if view.camera is not None:
            points = view.camera.project_to_image(points, view.heights[rows])
            expected_points = view.camera.project_to_image(expected_points, self.positions[candidates, 2])
        _, neighbours = KDTree(expected_points).query(points, range(1, min(CANDIDATE_COUNT, len(candidates)) + 1))
        pair_rows, pair_objects = np.repeat(np.arange(len(rows)), neighbours.shape[1]), candidates[neighbours.ravel()]
        costs = self._compute_costs(view, rows[pair_rows], pair_objects)

        is_feasible = costs < MAX_COST
        # Each row also has a column of its own, for a new object. The solver needs positive integers.
        own_rows = np.arange(len(rows))
        entries = np.concatenate([costs[is_feasible], np.full(len(rows), MAX_COST)])
        matrix_rows = np.concatenate([pair_rows[is_feasible], own_rows])
        matrix_columns = np.concatenate([neighbours.ravel()[is_feasible], len(candidates) + own_rows])
        matrix = sparse.csr_array((np.round(COST_STEPS * entries) + 1, (matrix_rows, matrix_columns)))
        best_rows, best_columns = min_weight_full_bipartite_matching(matrix)
        is_matched = best_columns < len(candidates)
        return best_rows[is_matched], candidates[best_columns[is_matched]]

    def _compute_costs(self, view: GroundView, rows: np.ndarray, objects: np.ndarray) -> np.ndarray:
        residuals, covariances, _ = self._compute_innovations(view, rows, objects)
        distances = np.vecdot(residuals, np.linalg.solve(covariances, residuals[..., None])[..., 0])
        length_ratios = np.log(view.lengths[rows] / self.lengths[objects])
        # A truncated box may be any amount shorter than its object.
        length_ratios[view.is_truncated[rows] & (length_ratios < 0)] = 0
        length_ratios[self.is_truncated[objects] & (length_ratios > 0)] = 0
        label_costs = LABEL_COST * (view.result.labels[rows] != self.labels[objects])
        costs = _compute_robust_costs(distances)
        is_unaligned = (self.groups[objects] != _get_group(view)) | (view.group is None)
        costs[is_unaligned] = MAX_COST
        if (pairs := np.flatnonzero(is_unaligned & (distances < MAX_UNALIGNED_DISTANCE**2))).size:
            errors = np.sqrt(np.linalg.trace(covariances[pairs]) / 2)
            costs[pairs] = self._compute_unaligned_costs(
                view, rows[pairs], objects[pairs], residuals[pairs], distances[pairs], errors
            )
        return costs + (length_ratios / LENGTH_ERROR) ** 2 + label_costs

    def _compute_unaligned_costs(
        self,
        view: GroundView,
        rows: np.ndarray,
        objects: np.ndarray,
        residuals: np.ndarray,
        squared_distances: np.ndarray,
        errors: np.ndarray,
    ) -> np.ndarray:
        """Between views that are not aligned, GPS errors dominate. They are Gaussian, and shared by nearby pairs."""
        support_counts = count_supporting_pairs(view.points[rows], residuals)
        separation_costs = compute_separation_costs(
            view, view.points[rows], self.first_views[objects].tolist(), self.positions[objects, :2], errors
        )
        return (
            GAUSSIAN_COST_FACTOR * squared_distances / support_counts
            + compute_inconsistency_costs(rows, support_counts)
            # A new object costs `MAX_COST` in the assignment, so any discount on it is added to the match.
            + np.maximum(MAX_COST - separation_costs, 0)
        )

    def _compute_innovations(self, view: GroundView, rows: np.ndarray, objects: np.ndarray) -> tuple[np.ndarray, ...]:
        """For pairs of a detection and an object: the residuals, their covariances, and the observation matrices."""
        observations = np.concatenate([np.tile(np.eye(2), (len(rows), 1, 1)), view.slopes[rows, :, None]], axis=2)
        positions = np.column_stack([view.points[rows], view.heights[rows]])
        residuals = np.matvec(observations, positions - self.positions[objects])
        is_other_group = self.groups[objects] != _get_group(view)
        group_variances = is_other_group * (view.group_variances[rows] + self.group_variances[objects])
        covariances = _compute_covariances(view, rows, np.maximum(self.lengths[objects], view.lengths[rows]))
        covariances += observations @ self.covariances[objects] @ observations.mT
        covariances += group_variances[:, None, None] * np.eye(2)
        return residuals, covariances, observations

    def _update_objects(self, view: GroundView, rows: np.ndarray, objects: np.ndarray) -> None:
        residuals, covariances, observations = self._compute_innovations(view, rows, objects)
        gains = self.covariances[objects] @ observations.mT @ np.linalg.inv(covariances)
        self.positions[objects] += np.matvec(gains, residuals)
        self.covariances[objects] -= gains @ observations @ self.covariances[objects]
        lengths, previous_lengths = view.lengths[rows], self.lengths[objects]
        self.lengths[objects] = np.where(
            view.is_truncated[rows], np.maximum(lengths, previous_lengths), np.sqrt(lengths * previous_lengths)
        )

    def _create_objects(self, view: GroundView, rows: np.ndarray) -> np.ndarray:
        objects = np.arange(self.count, self.count + len(rows))
        self.count += len(rows)
        lengths = view.lengths[rows]
        # The object lies anywhere along its ray.
        rays = np.column_stack([-view.slopes[rows], np.ones(len(rows))])
        self.covariances[objects] = view.height_variances[rows, None, None] * rays[:, :, None] * rays[:, None, :]
        self.covariances[objects, :2, :2] += _compute_covariances(view, rows, lengths)
        self.positions[objects] = np.column_stack([view.points[rows], view.heights[rows]])
        self.lengths[objects] = lengths
        self.labels[objects] = view.result.labels[rows]
        self.groups[objects] = _get_group(view)
        self.group_variances[objects] = view.group_variances[rows]
        self.is_truncated[objects] = view.is_truncated[rows]
        self.first_views[objects] = view
        return objects


def _compute_robust_costs(squared_distances: np.ndarray) -> np.ndarray:
    """Student's t distribution: a partly hidden object still matches, but one exact match outweighs two poor ones."""
    return (DEGREES_OF_FREEDOM + 2) * np.log1p(squared_distances / DEGREES_OF_FREEDOM)


def _get_group(view: GroundView) -> int:
    return NO_GROUP if view.group is None else view.group


def _compute_covariances(view: GroundView, rows: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Of the detections' points, for objects of `lengths`. An oblique view stretches errors along its direction."""
    variances = view.variances[rows] + view.is_truncated[rows] * (TRUNCATION_ERROR * lengths) ** 2
    slopes = view.slopes[rows]
    return variances[:, None, None] * (np.eye(2) + slopes[:, :, None] * slopes[:, None, :])

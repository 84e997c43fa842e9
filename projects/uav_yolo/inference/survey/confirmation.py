"""Weighing each object's sightings against the clear views in which it was not detected."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from uav_yolo.inference.survey.merging import Assignment
from uav_yolo.inference.survey.pose import Pose
from uav_yolo.inference.survey.projection import Cameras
from uav_yolo.inference.survey.views import GroundView, compute_resolutions

# A clear view shows the whole object, at a resolution at most this many times coarser than a sighting's.
MAX_RESOLUTION_RATIO = 1.5
# In seconds. An object that an earlier or later flight lacks may have moved.
MAX_TIME_DIFFERENCE = 600
# Relative. A second lens, such as a thermal camera's, need not show what the first shows.
MAX_FOCAL_LENGTH_DIFFERENCE = 0.02
# A sighting counts fully from this score, and proportionally below it.
FULL_SUPPORT_SCORE = 0.5
MISSES_PER_SIGHTING = 3
# Photos share a viewpoint within this fraction of their height, and this many radians between their axes.
VIEWPOINT_TOLERANCE = 0.05


class _AlignedPhoto(NamedTuple):
    view: GroundView
    pose: Pose
    camera: Cameras
    objects: np.ndarray
    scores: np.ndarray
    weight: float


def confirm_objects(
    views: Sequence[GroundView], assignment: Assignment, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The number of clear views that miss each object, and a mask of the objects that count nevertheless.

    One full sighting outweighs one miss, two outweigh four, and three seven. A mosaic's objects are always kept.
    """
    photos, is_in_mosaic = [], np.zeros(len(lengths), bool)
    supports, weighted_supports, weighted_misses = np.zeros((3, len(lengths)))
    viewpoint_weights = _compute_viewpoint_weights(views)
    for view, indices, weight in zip(views, assignment.object_indices, viewpoint_weights, strict=True):
        objects, scores = indices[indices >= 0], view.result.scores[indices >= 0]
        is_in_mosaic[objects] |= view.camera is None
        support = np.minimum(scores / FULL_SUPPORT_SCORE, 1)
        supports[objects] += support
        weighted_supports[objects] += weight * support
        # Only aligned photos are known to show the same spot.
        if view.pose is not None and view.camera is not None and view.group is not None:
            photos.append(_AlignedPhoto(view, view.pose, view.camera, objects, scores, weight))

    miss_counts = np.zeros(len(lengths), int)
    for photo, objects in zip(photos, _iter_missed_objects(photos, assignment.positions, lengths), strict=True):
        miss_counts[objects] += 1
        weighted_misses[objects] += photo.weight
    outweighs_misses = weighted_misses.round(6) < (MISSES_PER_SIGHTING * weighted_supports - 1).round(6)
    # With one viewpoint, the weights add up to at most 1, and the majority of its photos decides.
    has_one_viewpoint = (weighted_supports + weighted_misses).round() <= 1
    return miss_counts, outweighs_misses | (has_one_viewpoint & (supports >= miss_counts)) | is_in_mosaic


def _compute_viewpoint_weights(views: Sequence[GroundView]) -> np.ndarray:
    """The photos of a hover, and copies of one file, repeat each other's errors. Their weights add up to 1."""
    weights = np.ones(len(views))
    cameras = {index: view.camera for index, view in enumerate(views) if view.camera is not None}
    if cameras:
        positions = np.array([camera.positions for camera in cameras.values()])
        axes = np.array([camera.rotations[:, 2] for camera in cameras.values()])
        focal_lengths = np.array([camera.focal_lengths / camera.sizes.max() for camera in cameras.values()])
        keys = np.column_stack([positions / np.median(positions[:, 2]), axes, np.log(focal_lengths)])
        weights[list(cameras)] /= KDTree(keys).query_ball_point(keys, VIEWPOINT_TOLERANCE, return_length=True)
    return weights


def _iter_missed_objects(
    photos: Sequence[_AlignedPhoto], positions: np.ndarray, lengths: np.ndarray
) -> Iterator[np.ndarray]:
    """For each photo, the objects of which it has a clear view but no detection."""
    points, heights = positions[:, :2], positions[:, 2]
    # Of each object's sighting with the best score.
    groups, best_scores = np.full(len(points), -1), np.zeros(len(points))
    capture_times, focal_lengths, coarsest_resolutions = np.zeros((3, len(points)))
    for view, pose, camera, objects, scores, _ in photos:
        resolutions = compute_resolutions(camera, points[objects])
        coarsest_resolutions[objects] = np.maximum(coarsest_resolutions[objects], resolutions)
        improved = objects[scores > best_scores[objects]]
        best_scores[objects] = np.maximum(best_scores[objects], scores)
        groups[improved], capture_times[improved] = view.group, pose.capture_time
        focal_lengths[improved] = pose.focal_length

    tree = KDTree(points)
    for view, pose, camera, objects, *_ in photos:
        centre = view.footprint.mean(axis=0)
        nearby = tree.query_ball_point(centre, np.linalg.norm(view.footprint - centre, axis=1).max())
        unseen = np.setdiff1d(nearby, objects).astype(int)
        resolutions = compute_resolutions(camera, points[unseen])
        pixels = camera.project_to_image(points[unseen], heights[unseen])
        is_whole = np.minimum(pixels, camera.sizes - pixels).min(axis=1) * resolutions > lengths[unseen]
        is_resolved = resolutions < MAX_RESOLUTION_RATIO * coarsest_resolutions[unseen]
        is_same_lens = np.isclose(focal_lengths[unseen], pose.focal_length, rtol=MAX_FOCAL_LENGTH_DIFFERENCE)
        is_other_flight = abs(capture_times[unseen] - pose.capture_time) > MAX_TIME_DIFFERENCE
        yield unseen[(groups[unseen] == view.group) & is_whole & is_resolved & is_same_lens & ~is_other_flight]

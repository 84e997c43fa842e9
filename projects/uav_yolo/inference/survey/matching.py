"""Finding the pairs of photos that overlap, and the tie points of each pair."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import Delaunay, KDTree

from uav_yolo.core.geometry import compute_centers
from uav_yolo.core.prefetch import prefetch
from uav_yolo.inference.survey.features import MAX_MATCHED_SLOPE, match_features
from uav_yolo.inference.survey.projection import Cameras, convert_to_complex, is_locatable
from uav_yolo.inference.survey.sources import Photo, find_truncated_boxes

NEIGHBOUR_COUNT = 16
MAX_RETRY_COUNT = 6
# Of the sum of two footprints' radii.
MAX_CENTRE_DISTANCE = 0.8
# In metres. A height is recorded above the take-off point, and the ground may lie this far below that.
MAX_GROUND_DEPTH = 60
MIN_FEATURE_INLIERS = 10
MIN_DETECTION_INLIERS = 3
# Of the extent of a photo's keypoints. It allows for lens distortion, errors in pitch and low relief.
INLIER_TOLERANCE = 0.012
MAX_SCALE_RATIO = 1.6
YAW_ERROR = np.radians(5)

HYPOTHESIS_COUNT = 2000
CANDIDATES_PER_DETECTION = 8
MAX_DETECTION_COUNT = 100
MIN_MATCHED_FRACTION = 0.6
MAX_DETECTION_SCALE_ERROR = 0.08


class PhotoPair(NamedTuple):
    """Two overlapping photos, by index, and the (m, 2) pixels of the same points in each.

    As complex numbers, the slopes of the points' rays satisfy `second = factor * first + offset`.
    """

    first: int
    second: int
    first_pixels: np.ndarray
    second_pixels: np.ndarray
    factor: complex
    offset: complex


def match_photos(photos: Sequence[Photo], cameras: Cameras) -> list[PhotoPair]:
    """Each photo is compared with a bounded number of others, so the time is linear in their count.

    Args:
        cameras: The recorded poses. An unknown height is NaN.
    """
    if len(photos) < 2:
        return []
    matcher = _PairMatcher(photos, cameras)
    adjacent_pairs, nearby_pairs = _list_candidate_pairs(cameras)
    futures = prefetch(lambda indices: matcher.match_keypoints(*indices), adjacent_pairs)
    pairs = [pair for future in futures if (pair := future.result())]
    groups = DisjointSet(range(len(photos)))
    for pair in pairs:
        groups.merge(pair.first, pair.second)

    def connect_groups(match: Callable[[int, int], PhotoPair | None], candidates: list[tuple[int, int]]) -> None:
        # Pairs that close a loop are kept too, since a chain of single pairs accumulates errors.
        initial_groups = [groups[index] for index in range(len(photos))]
        attempt_counts: Counter[int] = Counter()
        for first, second in candidates:
            has_attempts = max(attempt_counts[first], attempt_counts[second]) < MAX_RETRY_COUNT
            if initial_groups[first] != initial_groups[second] and has_attempts:
                attempt_counts.update((first, second))
                if pair := match(first, second):
                    pairs.append(pair)
                    groups.merge(first, second)

    connect_groups(matcher.match_keypoints, nearby_pairs)
    connect_groups(matcher.match_detections, adjacent_pairs + nearby_pairs)
    return pairs


def _list_candidate_pairs(cameras: Cameras) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
    """The pairs that may overlap, nearest first: the edges of a triangulation, and the other near neighbours.

    A triangulation connects adjacent strips however closely the photos of one strip follow each other.
    """
    footprints = cameras.compute_footprints(MAX_MATCHED_SLOPE)
    has_height = np.isfinite(cameras.positions[:, 2])
    centres = np.where(has_height[:, None], footprints.mean(axis=1), cameras.positions[:, :2])
    radii = np.where(has_height, np.linalg.norm(footprints - centres[:, None], axis=2).max(axis=1), np.inf)
    radii[has_height] *= 1 + MAX_GROUND_DEPTH / cameras.positions[has_height, 2]

    def filter_pairs(pairs: set[tuple[int, int]]) -> list[tuple[int, int]]:
        distances = {(first, second): np.hypot(*centres[first] - centres[second]) for first, second in sorted(pairs)}
        limits = {(first, second): MAX_CENTRE_DISTANCE * (radii[first] + radii[second]) for first, second in pairs}
        return sorted((pair for pair in distances if distances[pair] < limits[pair]), key=distances.__getitem__)

    # "QJ" perturbs the input, so that collinear and coincident points are triangulated too.
    triangles = Delaunay(centres, qhull_options="QJ").simplices.tolist() if len(centres) > 3 else [range(len(centres))]
    adjacent_pairs = {pair for triangle in triangles for pair in itertools.combinations(sorted(triangle), 2)}
    _, neighbours = KDTree(centres).query(centres, min(NEIGHBOUR_COUNT + 1, len(centres)))
    nearby_pairs = {
        (min(index, other), max(index, other))
        for index, others in enumerate(neighbours.tolist())
        for other in others
        if other != index
    }
    return filter_pairs(adjacent_pairs), filter_pairs(nearby_pairs - adjacent_pairs)


class _PairMatcher:
    def __init__(self, photos: Sequence[Photo], cameras: Cameras) -> None:
        self.photos = photos
        self.cameras = cameras

    def match_keypoints(self, first: int, second: int) -> PhotoPair | None:
        """Independent of the recorded yaws, which may be wrong by any angle."""
        first_pixels, second_pixels = match_features(self.photos[first].features, self.photos[second].features)
        if len(first_pixels) < MIN_FEATURE_INLIERS:
            return None
        first_slopes = self.cameras[first].compute_slopes(first_pixels)
        second_slopes = self.cameras[second].compute_slopes(second_pixels)
        keypoint_slopes = self.cameras[second].compute_slopes(self.photos[second].features.pixels)
        tolerance = INLIER_TOLERANCE * np.hypot(*np.ptp(np.percentile(keypoint_slopes, (5, 95), axis=0), axis=0))
        matrix, mask = cv2.estimateAffinePartial2D(first_slopes, second_slopes, ransacReprojThreshold=tolerance)
        if matrix is None:
            return None
        is_inlier = mask.ravel().astype(bool)
        # ORB finds one corner at several pyramid levels, which is no independent evidence.
        if len(np.unique(second_slopes[is_inlier] // tolerance, axis=0)) < MIN_FEATURE_INLIERS:
            return None
        factor, offset = complex(*matrix[:, 0]), complex(*matrix[:, 2])
        pair = PhotoPair(first, second, first_pixels[is_inlier], second_pixels[is_inlier], factor, offset)
        return pair if self._is_plausible(pair) else None

    def match_detections(self, first: int, second: int) -> PhotoPair | None:
        """For ground without texture, such as water or snow: the arrangement of the objects themselves."""
        if any(self.photos[index].pose.list_missing_fields() for index in (first, second)):
            return None
        first_pixels, first_slopes = self._list_detection_centres(first)
        second_pixels, second_slopes = self._list_detection_centres(second)
        if min(len(first_pixels), len(second_pixels)) < MIN_DETECTION_INLIERS:
            return None
        (*_, first_height), (*_, second_height) = positions = self.cameras.positions[[first, second]]
        expected_factor = first_height / second_height
        expected_offset = convert_to_complex(positions[0] - positions[1]) / second_height
        gps_error = self._compute_gps_error(first, second) / second_height

        expected_slopes = expected_factor * first_slopes + expected_offset
        distances = abs(expected_slopes[:, None] - second_slopes)
        errors = np.hypot(gps_error, YAW_ERROR * np.hypot(abs(first_slopes)[:, None], abs(second_slopes)))
        is_near = distances.argsort(axis=1).argsort(axis=1) < CANDIDATES_PER_DETECTION
        rows, columns = np.nonzero(is_near & (distances < 4 * errors))
        if len(rows) < MIN_DETECTION_INLIERS:
            return None
        camera = self.cameras[second]
        tolerance = INLIER_TOLERANCE * camera.sizes.max() / camera.focal_lengths
        similarity = _fit_similarity(first_slopes[rows], second_slopes[columns], expected_factor, tolerance)
        if not similarity:
            return None

        factor, offset = similarity
        residuals = abs((factor * first_slopes + offset)[:, None] - second_slopes)
        columns = residuals.argmin(axis=1)
        is_mutual = residuals.argmin(axis=0)[columns] == np.arange(len(columns))
        rows = np.flatnonzero(is_mutual & (residuals.min(axis=1) < tolerance))
        visible_count = max(
            self._count_visible(second, factor * first_slopes + offset),
            self._count_visible(first, (second_slopes - offset) / factor),
        )
        # Any two points fit a similarity.
        if len(rows) < MIN_DETECTION_INLIERS or len(rows) - 2 < MIN_MATCHED_FRACTION * (visible_count - 2):
            return None
        pair = PhotoPair(first, second, first_pixels[rows], second_pixels[columns[rows]], factor, offset)
        return pair if self._is_plausible(pair) else None

    def _list_detection_centres(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """The pixels and complex slopes of a photo's best whole detections."""
        result = self.photos[index].result
        pixels = compute_centers(result.boxes[~find_truncated_boxes(result)][:MAX_DETECTION_COUNT])
        slopes = self.cameras[index].compute_slopes(pixels)
        return pixels[is_locatable(slopes)], convert_to_complex(slopes[is_locatable(slopes)])

    def _count_visible(self, index: int, slopes: np.ndarray) -> int:
        camera = self.cameras[index]
        points = camera.positions[:2] + camera.positions[2] * np.column_stack([slopes.real, slopes.imag])
        return int((abs(camera.project_to_image(points) / camera.sizes - 0.5) < 0.45).all(axis=1).sum())

    def _compute_gps_error(self, first: int, second: int) -> float:
        return float(np.hypot(self.photos[first].pose.gps_error, self.photos[second].pose.gps_error))

    def _is_plausible(self, pair: PhotoPair) -> bool:
        """Repetitive ground, such as a car park, also matches at offsets that GPS rules out."""
        first_position, second_position = self.cameras.positions[[pair.first, pair.second]]
        height_ratio = np.nan_to_num(first_position[2] / second_position[2], nan=1)
        if not 1 / MAX_SCALE_RATIO < abs(pair.factor) / height_ratio < MAX_SCALE_RATIO:
            return False
        gps_distance, height = np.hypot(*(first_position - second_position)[:2]), second_position[2]
        nearest, furthest = abs(pair.offset) * height, abs(pair.offset) * (height + MAX_GROUND_DEPTH)
        distances = gps_distance, np.clip(gps_distance, nearest, furthest)
        # The ground may lie well above or below the take-off point. An RTK fix may have been lost.
        tolerance = max(4 * self._compute_gps_error(pair.first, pair.second), 10) + max(distances) / 2
        return not abs(distances[0] - distances[1]) > tolerance


def _fit_similarity(
    sources: np.ndarray, targets: np.ndarray, expected_factor: float, tolerance: float
) -> tuple[complex, complex] | None:
    """RANSAC on complex points, among the factors near `expected_factor`. OpenCV's takes no such constraint.

    Returns:
        The factor and the offset, or None if a fit with other inliers has as many, as in an evenly spaced row.
    """
    first, second = np.random.default_rng(0).integers(len(sources), size=(2, HYPOTHESIS_COUNT))
    with np.errstate(divide="ignore", invalid="ignore"):
        factors = (targets[first] - targets[second]) / (sources[first] - sources[second])
        deviations = np.log(factors / expected_factor)
    is_valid = (abs(deviations.real) < MAX_DETECTION_SCALE_ERROR) & (abs(deviations.imag) < 5 * YAW_ERROR)
    if not is_valid.any():
        return None
    factors, first = factors[is_valid], first[is_valid]
    offsets = targets[first] - factors * sources[first]
    residuals = abs(factors[:, None] * sources + offsets[:, None] - targets)
    best = np.minimum(residuals, tolerance).sum(axis=1).argmin()
    is_inlier = residuals < tolerance
    if is_inlier[:, ~is_inlier[best]].sum(axis=1).max() >= is_inlier[best].sum():
        return None
    return complex(factors[best]), complex(offsets[best])

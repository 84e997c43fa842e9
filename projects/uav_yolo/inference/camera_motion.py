"""Estimating the motion of the ground in a video, as homographies between frames."""

from typing import NamedTuple

import cv2
import numpy as np

ANALYSIS_SIDE = 480
MAX_CORNER_COUNT = 150
MIN_CORNER_DISTANCE = 14
MAX_REPROJECTION_ERROR = 1.0
MIN_INLIER_COUNT = 8
# With fewer points a homography overfits, so the transform is a similarity.
MIN_HOMOGRAPHY_POINT_COUNT = 40
# Below this fraction of its corners, the keyframe is replaced. Below half of it, the match is verified by ORB.
MIN_KEYFRAME_INLIER_FRACTION = 0.6
MAX_SCALE_CHANGE = 2


class _Match(NamedTuple):
    """The transform from the keyframe to the current frame, and the keyframe's points that agree with it."""

    transform: np.ndarray
    inliers: np.ndarray


def transform_points(transform: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply a (3, 3) homography to (n, 2) points. Points behind the camera become NaN."""
    projected = points @ transform[:, :2].T + transform[:, 2]
    return projected[:, :2] / np.where(projected[:, 2:] > 0, projected[:, 2:], np.nan)


class MotionEstimator:
    """Frames are registered to a keyframe, not to their predecessor, so a hovering camera accumulates no error.

    Attributes:
        from_first_frame: The (3, 3) homography from the first frame's pixels to those of the latest.
        failure_count: The number of frames that could not be registered. The camera counts as still in those.
    """

    def __init__(self) -> None:
        self.from_first_frame = np.eye(3)
        self.failure_count = 0
        self._keyframe = np.zeros((0, 0), np.uint8)
        self._corners: np.ndarray = np.zeros((0, 2), np.float32)
        # The sides of the first and the latest frame, divided by those of the reduced frames.
        self._first_factors = self._latest_factors = np.ones(2)
        # These two are in the pixels of the reduced frames.
        self._first_to_keyframe = self._keyframe_to_latest = np.eye(3)

    def update(self, pixels: np.ndarray) -> np.ndarray | None:
        """The (2, 3) affine motion from the previous frame's pixels to those of `pixels`. None for the first frame."""
        gray = _reduce_frame(pixels)
        if self._keyframe.size and gray.shape != self._keyframe.shape:
            # A stream may change its resolution, as when it reconnects.
            gray = cv2.resize(gray, self._keyframe.shape[::-1], interpolation=cv2.INTER_AREA)
        previous_factors, factors = self._latest_factors, np.divide(pixels.shape[1::-1], gray.shape[::-1])
        self._latest_factors = factors
        if not self._keyframe.size:
            self._first_factors = factors
            self._set_keyframe(gray)
            return None
        match = self._match_keyframe(gray)
        motion = np.eye(2, 3) * (factors / previous_factors)[:, None]
        if match is None:
            self.failure_count += 1
        else:
            before = transform_points(self._keyframe_to_latest, match.inliers) * previous_factors
            after = transform_points(match.transform, match.inliers) * factors
            if np.isfinite([before, after]).all():
                motion = np.linalg.lstsq(np.c_[before, np.ones(len(before))], after)[0].T
            self._keyframe_to_latest = match.transform
        first_to_latest = self._keyframe_to_latest @ self._first_to_keyframe
        self.from_first_frame = np.diag([*factors, 1]) @ first_to_latest @ np.diag([*1 / self._first_factors, 1])
        if match is None or len(match.inliers) < MIN_KEYFRAME_INLIER_FRACTION * len(self._corners):
            self._set_keyframe(gray)
        return motion

    def _set_keyframe(self, gray: np.ndarray) -> None:
        corners = cv2.goodFeaturesToTrack(gray, MAX_CORNER_COUNT, 0.005, MIN_CORNER_DISTANCE)
        if corners is None and self._keyframe.size:
            return  # After blank frames, as in a signal loss, the old keyframe can match again.
        self._keyframe = gray
        self._corners = np.zeros((0, 2), np.float32) if corners is None else corners.reshape(-1, 2)
        transform = self._keyframe_to_latest @ self._first_to_keyframe
        # Normalising keeps the entries finite over any number of keyframes.
        self._first_to_keyframe, self._keyframe_to_latest = transform / np.abs(transform).max(), np.eye(3)

    def _match_keyframe(self, gray: np.ndarray) -> _Match | None:
        if len(self._corners) < MIN_INLIER_COUNT:
            return None
        match = self._track_corners(gray, self._keyframe_to_latest)
        if match and len(match.inliers) >= MIN_KEYFRAME_INLIER_FRACTION / 2 * len(self._corners):
            return match
        # Optical flow cannot follow a large jump, as after dropped frames.
        coarse_match = self._match_descriptors(gray)
        refined_match = coarse_match and self._track_corners(gray, coarse_match.transform)
        return max(filter(None, (match, refined_match)), key=lambda match: len(match.inliers), default=None)

    def _track_corners(self, gray: np.ndarray, estimate: np.ndarray) -> _Match | None:
        # Warping to the keyframe's view removes rotation and zoom, which would bias the optical flow.
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        aligned = cv2.warpPerspective(gray, estimate, gray.shape[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)
        tracked, status, _ = cv2.calcOpticalFlowPyrLK(
            self._keyframe, aligned, self._corners, None, winSize=(15, 15), maxLevel=3
        )
        targets = transform_points(estimate, tracked.reshape(-1, 2))
        is_visible = (status.ravel() == 1) & ((targets >= 0) & (targets < gray.shape[::-1])).all(axis=1)
        return _fit_transform(self._corners[is_visible], targets[is_visible], MAX_REPROJECTION_ERROR)

    def _match_descriptors(self, gray: np.ndarray) -> _Match | None:
        orb = cv2.ORB.create(nlevels=3, edgeThreshold=15, fastThreshold=10)
        old_points, old_descriptors = orb.detectAndCompute(self._keyframe, None)
        new_points, new_descriptors = orb.detectAndCompute(gray, None)
        if old_descriptors is None or new_descriptors is None:
            return None
        pairs = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(old_descriptors, new_descriptors)
        sources = np.array([old_points[pair.queryIdx].pt for pair in pairs])
        targets = np.array([new_points[pair.trainIdx].pt for pair in pairs])
        return _fit_transform(sources, targets, 3 * MAX_REPROJECTION_ERROR)


def _reduce_frame(pixels: np.ndarray) -> np.ndarray:
    gray = cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)
    # An integer factor takes OpenCV's fast path.
    factor = max(min(round(max(gray.shape) / ANALYSIS_SIDE), *gray.shape), 1)
    return cv2.resize(gray, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)


def _fit_transform(sources: np.ndarray, targets: np.ndarray, max_error: float) -> _Match | None:
    if len(sources) < MIN_INLIER_COUNT:
        return None
    transform, is_inlier = cv2.findHomography(sources, targets, cv2.RANSAC, max_error, maxIters=200)
    if transform is None or is_inlier.sum() < MIN_HOMOGRAPHY_POINT_COUNT:
        similarity, is_inlier = cv2.estimateAffinePartial2D(sources, targets, ransacReprojThreshold=max_error)
        if similarity is None or is_inlier.sum() < MIN_INLIER_COUNT:
            return None
        transform = np.vstack([similarity, (0, 0, 1)])
    if not MAX_SCALE_CHANGE**-2 < np.linalg.det(transform[:2, :2]) < MAX_SCALE_CHANGE**2:
        return None
    return _Match(transform, sources[is_inlier.ravel() == 1])

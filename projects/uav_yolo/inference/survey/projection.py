"""Pinhole cameras above the ground. World coordinates are metres east, north and up from the mean ground level."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from uav_yolo.inference.survey.pose import Pose

# Nearer to the horizon, one degree of pitch moves a point by more than the camera's height.
MIN_DEPRESSION_DEGREES = 7
MAX_SLOPE = 1 / np.tan(np.radians(MIN_DEPRESSION_DEGREES))
UNDISTORTION_ITERATIONS = 4

_NED_TO_WORLD = np.array([[0, 1, 0], [1, 0, 0], [0, 0, -1]])
_CAMERA_TO_BODY = np.array([[0, 0, 1], [1, 0, 0], [0, 1, 0]])
_UNIT_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
_MIN_DIVISOR = 1e-6


@dataclass(frozen=True)
class Cameras:
    """One camera, or n of them along a leading axis. The methods map (m, 2) or (n, m, 2) points respectively.

    Attributes:
        positions: (n, 3).
        rotations: (n, 3, 3), from the camera's right, down and forward axes to the world's.
        focal_lengths: (n,), in pixels.
        distortions: (n,), the fraction by which removing radial distortion moves the image's corners outwards.
        sizes: (n, 2), the image's width and height.
    """

    positions: np.ndarray
    rotations: np.ndarray
    focal_lengths: np.ndarray
    distortions: np.ndarray
    sizes: np.ndarray

    @classmethod
    def from_poses(cls, poses: Sequence[Pose], sizes: np.ndarray, positions: np.ndarray) -> Cameras:
        """Missing angles are those of a vertical, north-up view. `positions` replaces those of `poses`."""
        angles = np.array([(pose.yaw, pose.pitch, pose.roll) for pose in poses])
        angles = np.where(np.isnan(angles), (0, -90, 0), angles)
        rotations = _NED_TO_WORLD @ Rotation.from_euler("ZYX", angles, degrees=True).as_matrix() @ _CAMERA_TO_BODY
        focal_lengths = np.array([pose.focal_length for pose in poses]) * sizes.max(axis=1)
        return cls(positions, rotations, focal_lengths, np.zeros(len(poses)), sizes)

    @classmethod
    def from_pose(cls, pose: Pose, size: tuple[int, int], height: float = 1) -> Cameras:
        """One camera at `height` above the origin."""
        return cls.from_poses([pose], np.array([size]), np.array([[0.0, 0, height]]))[0]

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: Any) -> Cameras:
        return Cameras(*(values[rows] for values in vars(self).values()))

    def compute_slopes(self, pixels: np.ndarray) -> np.ndarray:
        """The horizontal metres that each pixel's ray travels per metre of descent; huge above the horizon."""
        offsets = pixels - self.sizes[..., None, :] / 2
        offsets = offsets * self._compute_magnifications(offsets) / self.focal_lengths[..., None, None]
        rays = offsets @ self.rotations[..., :2].mT + self.rotations[..., None, :, 2]
        return rays[..., :2] / np.maximum(-rays[..., 2:], _MIN_DIVISOR)

    def project_to_ground(self, pixels: np.ndarray, heights: Any = 0.0, max_slope: float = MAX_SLOPE) -> np.ndarray:
        """Where the rays reach `heights`. A ray that is flatter than `max_slope` is lowered to it."""
        slopes = self.compute_slopes(pixels)
        slopes = slopes * max_slope / np.maximum(np.linalg.norm(slopes, axis=-1, keepdims=True), max_slope)
        return self.positions[..., None, :2] + slopes * (self.positions[..., 2:] - heights)[..., None]

    def project_to_image(self, points: np.ndarray, heights: Any = 0.0) -> np.ndarray:
        """The pixels of `points` at `heights`. Those of points behind the camera are far outside the image."""
        horizontal = (points - self.positions[..., None, :2]) @ self.rotations[..., :2, :]
        rays = horizontal + (heights - self.positions[..., 2:])[..., None] * self.rotations[..., None, 2, :]
        undistorted = rays[..., :2] * (self.focal_lengths[..., None, None] / np.maximum(rays[..., 2:], _MIN_DIVISOR))
        offsets = undistorted
        for _ in range(UNDISTORTION_ITERATIONS):
            offsets = undistorted / self._compute_magnifications(offsets)
        return offsets + self.sizes[..., None, :] / 2

    def compute_footprints(
        self, max_slope: float = MAX_SLOPE, points_per_side: int = 1, height: float = 0
    ) -> np.ndarray:
        """The outline of each image on level ground at `height`, from its top left corner."""
        fractions = np.arange(points_per_side)[:, None] / points_per_side
        sides = np.roll(_UNIT_SQUARE, -1, axis=0) - _UNIT_SQUARE
        outline = (_UNIT_SQUARE[:, None] + fractions * sides[:, None]).reshape(-1, 2)
        return self.project_to_ground(outline * self.sizes[..., None, :], height, max_slope)

    def _compute_magnifications(self, offsets: np.ndarray) -> np.ndarray:
        squared_radii = offsets[..., :1] ** 2 + offsets[..., 1:] ** 2
        squared_corner_radii = (self.sizes**2).sum(axis=-1)[..., None, None] / 4
        return 1 + self.distortions[..., None, None] * np.minimum(squared_radii / squared_corner_radii, 1)


def is_locatable(slopes: np.ndarray) -> np.ndarray:
    """Whether rays are far enough below the horizon."""
    return np.linalg.norm(slopes, axis=-1) < MAX_SLOPE


def convert_to_complex(points: np.ndarray) -> np.ndarray:
    """As complex numbers, a rotation with scaling of (..., 2) `points` is one multiplication."""
    return points[..., 0] + 1j * points[..., 1]

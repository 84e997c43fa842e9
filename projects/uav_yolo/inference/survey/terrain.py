"""A smooth model of the ground's height, with nodes only where photos have tie points."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from uav_yolo.inference.survey.projection import Cameras

NEIGHBOUR_COUNT = 6
# The standard deviation of the Gaussian kernel, in cells.
KERNEL_WIDTH = 0.55
# The height returns to 0 where all kernels are below this, at about three cells from the nearest node.
BACKGROUND_WEIGHT = 1e-6
# Standard deviations, in cells: of a node's height, and of the difference between adjacent nodes.
HEIGHT_ERROR, SLOPE_ERROR = 1.0, 0.12
# A ray is not followed to ground that is nearer to the camera's height than this fraction.
MAX_RELATIVE_HEIGHT = 0.8
INTERSECTION_ITERATIONS = 3


@dataclass(frozen=True)
class Terrain:
    """The (k,) `heights` of (k, 2) `nodes` of a square grid, in metres."""

    nodes: np.ndarray
    heights: np.ndarray
    cell_size: float

    @classmethod
    def from_points(cls, points: np.ndarray, cell_size: float) -> Terrain:
        """Level ground with a node near each of `points`."""
        nodes = np.unique((points.reshape(-1, 2) / cell_size).round(), axis=0) * cell_size
        return cls(nodes, np.zeros(len(nodes)), cell_size)

    def compute_weights(self, points: np.ndarray) -> sparse.csr_array:
        """The matrix from `heights` to the heights at the flattened `points`."""
        points = points.reshape(-1, 2)
        count = min(NEIGHBOUR_COUNT, len(self.nodes))
        if not count:
            return sparse.csr_array((len(points), 0))
        distances, indices = self._tree.query(points, range(1, count + 1))
        weights = np.exp(-((distances / (KERNEL_WIDTH * self.cell_size)) ** 2) / 2)
        weights /= weights.sum(axis=1, keepdims=True) + BACKGROUND_WEIGHT
        row_starts = count * np.arange(len(points) + 1)
        return sparse.csr_array((weights.ravel(), indices.ravel(), row_starts), (len(points), len(self.nodes)))

    def build_prior_precision(self) -> sparse.csr_array:
        """The inverse covariance of `heights`: gentle slopes about a height of 0."""
        edges = self._tree.query_pairs(1.1 * self.cell_size, output_type="ndarray")
        identity = sparse.eye_array(len(self.nodes), format="csr")
        differences = identity[edges[:, 0]] - identity[edges[:, 1]]
        return (differences.T @ differences / SLOPE_ERROR**2 + identity / HEIGHT_ERROR**2) / self.cell_size**2

    def intersect_rays(self, camera: Cameras, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The ground's height at each of one camera's (m, 2) `pixels`, and the variance of the nodes around it."""
        heights = np.zeros(len(pixels))
        for _ in range(INTERSECTION_ITERATIONS):
            weights = self.compute_weights(camera.project_to_ground(pixels, heights))
            heights = limit_heights(weights @ self.heights, camera)
        return heights, np.maximum(weights @ self.heights**2 - (weights @ self.heights) ** 2, 0)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.nodes)


def limit_heights(heights: np.ndarray, cameras: Cameras) -> np.ndarray:
    return np.minimum(heights, MAX_RELATIVE_HEIGHT * cameras.positions[..., 2:])

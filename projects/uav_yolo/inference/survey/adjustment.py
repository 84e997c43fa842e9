"""Least-squares adjustment of cameras and terrain to tie points, with the recorded poses as priors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.spatial.transform import Rotation

from uav_yolo.inference.survey.matching import PhotoPair
from uav_yolo.inference.survey.projection import Cameras
from uav_yolo.inference.survey.terrain import Terrain, limit_heights

# The columns of a camera's corrections. HEIGHT and FOCAL_LENGTH are logarithms of factors, and angles are radians.
EAST, NORTH, HEIGHT, TILT_EAST, TILT_NORTH, YAW, FOCAL_LENGTH, DISTORTION = range(8)
CORRECTION_COUNT = 8
# The standard deviations of errors that all photos of a group share: the take-off point's height, the compass's
# offset, and the lens.
SHARED_ERRORS = {HEIGHT: 0.1, YAW: np.radians(4), FOCAL_LENGTH: 0.03, DISTORTION: 0.03}
MAX_DISTORTION = 0.25

# As a fraction of a photo's long side on the ground.
TERRAIN_CELL_SIZE = 0.18
POINTS_PER_PAIR = 24
# As a fraction of the image's long side.
TIE_POINT_ERROR = 0.002
# A point above the ground is displaced along its epipolar line, so that direction has less weight.
EPIPOLAR_WEIGHT = 0.5
# The scale of the Cauchy loss in each iteration, in standard deviations. It starts as wide as the GPS errors.
LOSS_SCALES = (100, 40, 15, 6, 3, 2, 2, 2)
PRIOR_LOSS_SCALE = 4
MAX_STEP = 0.3
DIFFERENCE_STEP = 1e-5
# For a positive definite matrix. SuperLU's default relaxed supernodes would double the size of its factors.
SOLVER_OPTIONS = {
    "permc_spec": "MMD_AT_PLUS_A",
    "diag_pivot_thresh": 0,
    "relax": 1,
    "panel_size": 8,
    "options": {"SymmetricMode": True},
}


class Priors(NamedTuple):
    """What is known of n cameras before the adjustment.

    Attributes:
        errors: (n, 6), the standard deviations of the corrections from EAST to YAW.
        initial_yaws: (n,), the YAW corrections to start from.
        groups: (n,) consecutive integers, equal for the cameras that have the same `SHARED_ERRORS`.
    """

    cameras: Cameras
    errors: np.ndarray
    initial_yaws: np.ndarray
    groups: np.ndarray


def adjust_cameras(priors: Priors, pairs: Sequence[PhotoPair]) -> tuple[Cameras, Terrain, np.ndarray]:
    """Gauss-Newton iterations on the error of transferring tie points between photos through the terrain.

    Returns:
        The cameras, the terrain, and each pair's median residual as a fraction of the image's long side.
    """
    if not pairs:
        return priors.cameras, Terrain.from_points(np.zeros((0, 2)), 1), np.zeros(0)
    tie_points = _TiePoints(pairs)
    basis, parameter_errors = _build_parameter_basis(priors)
    parameters, step_limits = np.zeros(len(parameter_errors)), np.full(len(parameter_errors), MAX_STEP)
    parameters[: priors.errors.size].reshape(priors.errors.shape)[:, YAW] = priors.initial_yaws
    step_limits[: priors.errors.size].reshape(priors.errors.shape)[:, [EAST, NORTH]] = np.inf
    corrections = (basis @ parameters).reshape(-1, CORRECTION_COUNT)
    terrain = tie_points.create_terrain(_apply_corrections(priors.cameras, corrections))
    terrain_precision = terrain.build_prior_precision()
    full_basis = sparse.block_diag([basis, sparse.eye_array(len(terrain.nodes))], format="csr")

    for loss_scale in LOSS_SCALES:
        jacobian, residuals = tie_points.linearize_residuals(priors.cameras, corrections, terrain, loss_scale)
        prior_weights = _compute_cauchy_weights(parameters / parameter_errors, PRIOR_LOSS_SCALE) / parameter_errors**2
        precision = sparse.block_diag([sparse.diags_array(prior_weights), terrain_precision])
        hessian = full_basis.T @ (jacobian.T @ jacobian) @ full_basis + precision
        gradient = full_basis.T @ (jacobian.T @ residuals) + precision @ np.concatenate([parameters, terrain.heights])
        solver = splu(hessian.tocsc(), **SOLVER_OPTIONS)
        step, terrain_step = np.split(solver.solve(gradient), [len(parameters)])
        parameters -= np.clip(step, -step_limits, step_limits)
        corrections = (basis @ parameters).reshape(-1, CORRECTION_COUNT)
        terrain = replace(terrain, heights=terrain.heights - terrain_step)

    cameras = _apply_corrections(priors.cameras, corrections)
    return cameras, terrain, tie_points.compute_median_residuals(cameras, terrain)


def _build_parameter_basis(priors: Priors) -> tuple[sparse.csr_array, np.ndarray]:
    """The matrix from the parameters (each camera's own, then each group's) to corrections, and their errors."""
    camera_count, own_count = priors.errors.shape
    selector = np.eye(CORRECTION_COUNT)
    membership = sparse.coo_array((np.ones(camera_count), (np.arange(camera_count), priors.groups)))
    own_basis = sparse.kron(sparse.eye_array(camera_count), sparse.coo_array(selector[:, :own_count]))
    shared_basis = sparse.kron(membership, sparse.coo_array(selector[:, list(SHARED_ERRORS)]))
    errors = np.concatenate([priors.errors.ravel(), np.tile(list(SHARED_ERRORS.values()), membership.shape[1])])
    return sparse.csr_array(sparse.hstack([own_basis, shared_basis])), errors


def _apply_corrections(cameras: Cameras, corrections: np.ndarray) -> Cameras:
    horizontal = cameras.positions[:, :2] + corrections[:, [EAST, NORTH]]
    heights = cameras.positions[:, 2] * np.exp(corrections[:, HEIGHT])
    rotations = Rotation.from_euler("xyz", corrections[:, [TILT_EAST, TILT_NORTH, YAW]]).as_matrix()
    return replace(
        cameras,
        positions=np.column_stack([horizontal, heights]),
        rotations=rotations @ cameras.rotations,
        focal_lengths=cameras.focal_lengths * np.exp(corrections[:, FOCAL_LENGTH]),
        distortions=np.clip(corrections[:, DISTORTION], -MAX_DISTORTION, MAX_DISTORTION),
    )


def _compute_cauchy_weights(residuals: np.ndarray, scale: float) -> np.ndarray:
    return 1 / (1 + (residuals / scale) ** 2)


class _TiePoints:
    """The tie points of p pairs as (p, POINTS_PER_PAIR, 2) arrays. A pair with fewer repeats them at less weight."""

    def __init__(self, pairs: Sequence[PhotoPair]) -> None:
        self.first, self.second = np.array([(pair.first, pair.second) for pair in pairs]).T
        counts = np.array([len(pair.first_pixels) for pair in pairs])
        self.weights = np.minimum(counts / POINTS_PER_PAIR, 1)[:, None, None]
        samples = np.arange(POINTS_PER_PAIR) * counts[:, None] // POINTS_PER_PAIR
        rows = samples + (np.cumsum(counts) - counts)[:, None]
        self.first_pixels = np.concatenate([pair.first_pixels for pair in pairs], dtype=float)[rows]
        self.second_pixels = np.concatenate([pair.second_pixels for pair in pairs], dtype=float)[rows]
        self.heights = np.zeros(rows.shape)

    def create_terrain(self, cameras: Cameras) -> Terrain:
        widths = cameras.positions[:, 2] * cameras.sizes.max(axis=1) / cameras.focal_lengths
        points = cameras[self.first].project_to_ground(self.first_pixels)
        return Terrain.from_points(points, TERRAIN_CELL_SIZE * float(np.median(widths[self.first])))

    def compute_median_residuals(self, cameras: Cameras, terrain: Terrain) -> np.ndarray:
        self._update_heights(cameras, terrain)
        errors = np.linalg.norm(self._transfer_points(cameras, self.heights) - self.second_pixels, axis=2)
        return np.median(errors, axis=1) / cameras.sizes[self.second].max(axis=1)

    def linearize_residuals(
        self, prior_cameras: Cameras, corrections: np.ndarray, terrain: Terrain, loss_scale: float
    ) -> tuple[sparse.csr_array, np.ndarray]:
        """The weighted residuals' Jacobian, by the flattened `corrections` and the terrain's heights, and values."""
        cameras = _apply_corrections(prior_cameras, corrections)
        terrain_weights = self._update_heights(cameras, terrain)
        points = cameras[self.first].project_to_ground(self.first_pixels, self.heights)
        second_cameras = cameras[self.second]
        pixels = second_cameras.project_to_image(points, self.heights)

        moved_pixels = np.empty((*pixels.shape, 2 * CORRECTION_COUNT + 1))
        for column, step in enumerate(np.eye(CORRECTION_COUNT) * DIFFERENCE_STEP):
            moved_cameras = _apply_corrections(prior_cameras, corrections + step)
            moved_points = moved_cameras[self.first].project_to_ground(self.first_pixels, self.heights)
            moved_pixels[..., column] = second_cameras.project_to_image(moved_points, self.heights)
            moved_pixels[..., CORRECTION_COUNT + column] = moved_cameras[self.second].project_to_image(
                points, self.heights
            )
        moved_pixels[..., -1] = self._transfer_points(cameras, self.heights + DIFFERENCE_STEP)
        derivatives = (moved_pixels - pixels[..., None]) / DIFFERENCE_STEP

        whitening = _compute_whitening(derivatives[..., -1], second_cameras.sizes)
        residuals = np.matvec(whitening, pixels - self.second_pixels)
        root_weights = np.sqrt(self.weights * _compute_cauchy_weights(residuals, loss_scale))
        derivatives = root_weights[..., None] * whitening @ derivatives
        point_indices = np.arange(residuals.size) // 2
        terrain_jacobian = sparse.diags_array(derivatives[..., -1].ravel()) @ terrain_weights[point_indices]
        camera_jacobian = self._assemble_jacobian(derivatives[..., :-1], corrections.size)
        return sparse.hstack([camera_jacobian, terrain_jacobian], format="csr"), (root_weights * residuals).ravel()

    def _assemble_jacobian(self, derivatives: np.ndarray, column_count: int) -> sparse.csr_array:
        """From each residual's `derivatives` by the corrections of its pair's two cameras."""
        camera_indices = np.column_stack([self.first, self.second])
        pair_columns = CORRECTION_COUNT * camera_indices[..., None] + np.arange(CORRECTION_COUNT)
        columns = np.broadcast_to(pair_columns.reshape(len(derivatives), 1, 1, -1), derivatives.shape)
        row_starts = np.arange(0, derivatives.size + 1, derivatives.shape[-1])
        return sparse.csr_array((derivatives.ravel(), columns.ravel(), row_starts), (len(row_starts) - 1, column_count))

    def _update_heights(self, cameras: Cameras, terrain: Terrain) -> sparse.csr_array:
        """One step of intersecting the first photos' rays with `terrain`. Returns the nodes' weights."""
        first_cameras = cameras[self.first]
        weights = terrain.compute_weights(first_cameras.project_to_ground(self.first_pixels, self.heights))
        self.heights = limit_heights((weights @ terrain.heights).reshape(self.heights.shape), first_cameras)
        return weights

    def _transfer_points(self, cameras: Cameras, heights: np.ndarray) -> np.ndarray:
        points = cameras[self.first].project_to_ground(self.first_pixels, heights)
        return cameras[self.second].project_to_image(points, heights)


def _compute_whitening(parallaxes: np.ndarray, image_sizes: np.ndarray) -> np.ndarray:
    """(p, m, 2, 2) matrices from pixels to standard deviations along and across the direction of `parallaxes`."""
    angles = np.arctan2(parallaxes[..., 1], parallaxes[..., 0])
    cos, sin = np.cos(angles), np.sin(angles)
    matrices = np.stack([EPIPOLAR_WEIGHT * cos, EPIPOLAR_WEIGHT * sin, -sin, cos], axis=-1)
    return matrices.reshape(*parallaxes.shape, 2) / (TIE_POINT_ERROR * image_sizes.max(axis=1))[:, None, None, None]

"""Checking and refining the recorded poses of photos against each other's pixels."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, connected_components, minimum_spanning_tree
from scipy.spatial.transform import Rotation

from uav_yolo.inference.survey.adjustment import SHARED_ERRORS, YAW, Priors, adjust_cameras
from uav_yolo.inference.survey.geodesy import LocalFrame
from uav_yolo.inference.survey.matching import YAW_ERROR, PhotoPair, match_photos
from uav_yolo.inference.survey.pose import DEFAULT_GPS_ERROR
from uav_yolo.inference.survey.projection import Cameras, convert_to_complex
from uav_yolo.inference.survey.sources import Photo
from uav_yolo.inference.survey.terrain import Terrain

# Standard deviations. The height's is relative.
HEIGHT_ERROR = 0.03
TILT_ERROR = np.radians(2)
UNKNOWN_VALUE_ERROR = 0.7
# A recorded yaw that is further from the matched one is ignored.
MAX_YAW_ERROR = 4 * YAW_ERROR
# As a fraction of the image's long side. A pair that fits worse after the adjustment is a false match.
MAX_RESIDUAL = 0.02
MAX_ADJUSTMENT_COUNT = 3
# GPS gives a group's rotation and scale if the root of its summed squared radii exceeds this many GPS errors.
MIN_GPS_EXTENT = 6
# A group's recorded heights are ignored if the scale that GPS gives differs by a larger factor, and the median
# distance between its matched photos exceeds `MIN_BASELINE` GPS errors.
MAX_HEIGHT_RATIO, MIN_BASELINE = 1.5, 4


@dataclass(frozen=True)
class Registration:
    """The refined poses of n photos.

    Attributes:
        groups: (n,) integers, equal for the photos that tie points connect.
        is_located: (n,), False if a value is missing that the group does not determine.
        has_wrong_yaw, has_wrong_height: (n,), True if the recorded value contradicted the pixels.
        residuals: (n,), each photo's misalignment within its group, as a fraction of its long side.
    """

    cameras: Cameras
    terrain: Terrain
    groups: np.ndarray
    is_located: np.ndarray
    has_wrong_yaw: np.ndarray
    has_wrong_height: np.ndarray
    residuals: np.ndarray
    gps_errors: np.ndarray

    def compute_pose_variances(self, index: int, points: np.ndarray) -> np.ndarray:
        """The variance along each axis of ground `points` of a photo, from the error of its whole group's pose."""
        is_member = self.groups == self.groups[index]
        positions, member_count = self.cameras.positions[is_member], is_member.sum()
        gps_variance = np.mean(self.gps_errors[is_member] ** 2)
        centre = positions[:, :2].mean(axis=0)
        gps_information = ((positions[:, :2] - centre) ** 2).sum() / gps_variance
        # A rotation and a scale error displace a point in perpendicular directions, by similar amounts.
        rotation_variance = 1 / (gps_information + 1 / (SHARED_ERRORS[YAW] ** 2 + YAW_ERROR**2 / member_count))
        squared_slopes = ((points - self.cameras.positions[index, :2]) ** 2).sum(axis=-1) / positions[:, 2].mean() ** 2
        tilt_variances = (TILT_ERROR * positions[:, 2].mean() * (1 + squared_slopes / 2)) ** 2
        return (gps_variance + tilt_variances) / member_count + rotation_variance * ((points - centre) ** 2).sum(
            axis=-1
        )


def register_photos(photos: Sequence[Photo], frame: LocalFrame) -> Registration:
    """Each of `photos` has a position and a focal length."""
    poses = [photo.pose for photo in photos]
    horizontal = frame.convert_to_metres(np.array([(pose.longitude, pose.latitude) for pose in poses]))
    positions = np.column_stack([horizontal, [pose.height for pose in poses]])
    sizes = np.array([(photo.result.width, photo.result.height) for photo in photos])
    recorded_cameras = Cameras.from_poses(poses, sizes, positions)

    pairs = match_photos(photos, recorded_cameras)
    for _ in range(MAX_ADJUSTMENT_COUNT):
        estimate = _InitialEstimate(photos, recorded_cameras, pairs)
        cameras, terrain, pair_residuals = adjust_cameras(estimate.build_priors(), pairs)
        residuals = _compute_photo_residuals(len(photos), pairs, pair_residuals)
        if (pair_residuals < MAX_RESIDUAL).all():
            break
        pairs = [pair for pair, residual in zip(pairs, pair_residuals, strict=True) if residual < MAX_RESIDUAL]
    is_located = estimate.is_located & ((residuals < MAX_RESIDUAL) | estimate.is_complete)
    return Registration(
        cameras,
        terrain,
        estimate.groups,
        is_located,
        estimate.has_wrong_yaw,
        estimate.has_wrong_height,
        residuals,
        estimate.gps_errors,
    )


def _compute_photo_residuals(photo_count: int, pairs: Sequence[PhotoPair], residuals: np.ndarray) -> np.ndarray:
    indices = np.array([(pair.first, pair.second) for pair in pairs], int).ravel()
    totals = np.bincount(indices, np.repeat(residuals, 2), photo_count)
    return totals / np.maximum(np.bincount(indices, minlength=photo_count), 1)


class _InitialEstimate:
    """Yaws and heights from the pairs' similarities, near enough for the adjustment to converge.

    A photo's transform is the complex factor from the slopes of its recorded rays to metres on the ground: its
    magnitude is the height, and its angle the correction of the yaw.
    """

    def __init__(self, photos: Sequence[Photo], cameras: Cameras, pairs: Sequence[PhotoPair]) -> None:
        self.cameras = cameras
        self.gps_errors = np.array([photo.pose.gps_error for photo in photos])
        values = [(photo.pose.height, photo.pose.yaw, photo.pose.pitch) for photo in photos]
        self.has_height, self.has_yaw, self.has_pitch = np.isfinite(values).T
        self.is_complete = self.has_height & self.has_yaw & self.has_pitch
        self.is_located = self.is_complete.copy()
        self.has_wrong_height = np.zeros(len(photos), bool)
        self.groups, self.transforms = _chain_transforms(len(photos), pairs)
        pairs_by_group = defaultdict(list)
        for pair in pairs:
            pairs_by_group[self.groups[pair.first]].append(pair)
        for group, group_pairs in pairs_by_group.items():
            self._align_group(np.flatnonzero(self.groups == group), group_pairs)
        self.has_wrong_yaw = self.has_yaw & (abs(np.angle(self.transforms)) > MAX_YAW_ERROR)

    def build_priors(self) -> Priors:
        yaws, trusts_yaw = np.angle(self.transforms), self.has_yaw & ~self.has_wrong_yaw
        rotations = Rotation.from_rotvec(np.outer(np.where(trusts_yaw, 0, yaws), (0, 0, 1))).as_matrix()
        trusts_height = self.has_height & ~self.has_wrong_height
        heights = np.where(trusts_height, self.cameras.positions[:, 2], abs(self.transforms))
        positions = np.column_stack([self.cameras.positions[:, :2], heights])
        cameras = replace(self.cameras, positions=positions, rotations=rotations @ self.cameras.rotations)

        is_known = np.column_stack([trusts_height, self.has_pitch, self.has_pitch, trusts_yaw])
        errors = np.where(is_known, (HEIGHT_ERROR, TILT_ERROR, TILT_ERROR, YAW_ERROR), UNKNOWN_VALUE_ERROR)
        errors = np.column_stack([self.gps_errors, self.gps_errors, errors])
        lens_keys = np.column_stack([self.groups, cameras.focal_lengths.round(), cameras.sizes.max(axis=1)])
        _, lens_groups = np.unique(lens_keys, axis=0, return_inverse=True)
        return Priors(cameras, errors, np.where(trusts_yaw, yaws, 0), lens_groups)

    def _align_group(self, members: np.ndarray, pairs: Sequence[PhotoPair]) -> None:
        """Scale and rotate a group's transforms together, to agree with GPS and with most recorded values."""
        positions = convert_to_complex(self.cameras.positions)
        gps_baselines = np.array([positions[pair.first] - positions[pair.second] for pair in pairs])
        baselines = np.array([self.transforms[pair.second] * pair.offset for pair in pairs])
        gps_error = np.sqrt(np.mean(self.gps_errors[members] ** 2))
        baseline_norm = max(np.linalg.norm(baselines), 1e-3)
        scale = max(np.linalg.norm(gps_baselines), 1) / baseline_norm
        # Photos from one point, as in a panorama, have no parallax from which to compute a height or a pitch.
        has_parallax = np.median([abs(pair.offset) for pair in pairs]) > 0.03
        if (with_height := members[self.has_height[members]]).size:
            recorded_scale = np.median(self.cameras.positions[with_height, 2] / abs(self.transforms[with_height]))
            has_long_baselines = np.median(abs(gps_baselines)) > MIN_BASELINE * max(gps_error, DEFAULT_GPS_ERROR)
            is_contradicted = not 1 / MAX_HEIGHT_RATIO < scale / recorded_scale < MAX_HEIGHT_RATIO
            if is_contradicted and has_long_baselines and has_parallax and self.has_pitch[members].all():
                self.has_wrong_height[with_height] = True
            else:
                scale = recorded_scale

        # The negative log-likelihood of each rotation. A wrong yaw has a bounded cost, so GPS can outvote all of them.
        rotations = np.exp(1j * np.radians(np.arange(360)))
        costs = -(rotations * scale * np.vdot(gps_baselines, baselines)).real / gps_error**2
        yaw_errors = np.angle(rotations[:, None] * self.transforms[members[self.has_yaw[members]]])
        costs += np.minimum((yaw_errors / YAW_ERROR) ** 2, 9).sum(axis=1) / 2
        self.transforms[members] *= scale * rotations[costs.argmin()]

        has_gps_extent = np.linalg.norm(positions[members] - positions[members].mean()) > MIN_GPS_EXTENT * gps_error
        self.is_located[members] = self.is_complete[members].any() or (has_gps_extent and has_parallax)


def _chain_transforms(photo_count: int, pairs: Sequence[PhotoPair]) -> tuple[np.ndarray, np.ndarray]:
    """Each photo's group, and its transform relative to the group's first photo along the strongest pairs."""
    factors = {(pair.first, pair.second): pair.factor for pair in pairs}
    factors |= {(second, first): 1 / factor for (first, second), factor in factors.items()}
    indices = np.array([(pair.first, pair.second) for pair in pairs], np.int32).reshape(-1, 2)
    costs = np.array([1 / len(pair.first_pixels) for pair in pairs])
    tree = minimum_spanning_tree(sparse.csr_array((costs, tuple(indices.T)), shape=(photo_count, photo_count)))
    _, groups = connected_components(tree, directed=False)
    transforms = np.ones(photo_count, complex)
    _, roots, member_counts = np.unique(groups, return_index=True, return_counts=True)
    for root in roots[member_counts > 1]:
        order, parents = breadth_first_order(tree, root, directed=False)
        for index in order[1:]:
            transforms[index] = transforms[parents[index]] * factors[index, parents[index]]
    return groups, transforms

"""The detections of each photo or mosaic, on the ground."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from uav_yolo.inference.result import Result
from uav_yolo.inference.survey.geodesy import LocalFrame
from uav_yolo.inference.survey.pose import Pose
from uav_yolo.inference.survey.projection import Cameras, is_locatable
from uav_yolo.inference.survey.registration import Registration
from uav_yolo.inference.survey.sources import Mosaic, Photo, compute_polygons, find_truncated_boxes

# Standard deviations of a box's centre: as a fraction of the object's length, and at least of the image's long side.
CENTRE_ERROR = 0.05
MIN_ALIGNMENT_ERROR = 0.002
# Of an object's height above the fitted ground: in metres, plus a fraction of the camera's height for small relief.
OBJECT_HEIGHT_ERROR, RELIEF_ERROR = 0.7, 0.02
# The fraction of a GPS error that persists throughout a flight, which averaging does not remove.
GPS_BIAS_FRACTION = 0.5
# In metres. A GeoTIFF does not record its accuracy; this is typical without ground control points.
MOSAIC_ERROR = 1.5
MOSAIC_HEIGHT_ERROR = 5
# So that a box without area has a logarithm.
MIN_LENGTH = 0.01


@dataclass(frozen=True)
class GroundView:
    """A located photo or mosaic with n detections, in the metres of a `LocalFrame`.

    Attributes:
        pose, camera: As recorded and as refined. None for a mosaic.
        group: Equal for the photos that are aligned with each other, and None for any other view.
        footprint: (k, 2), the outline of the image at `ground_height`, which is the terrain's at its centre.
        points: (n, 2) centres; NaN near or above the horizon.
        heights: (n,), of the terrain at `points`.
        polygons: (n, 4, 2).
        lengths: (n,), of the boxes' longer sides, at the objects' distance.
        slopes: (n, 2), the displacement of `points` per metre of an object's height.
        variances: (n,), of `points` across the line of sight, relative to the other views of `group`.
        group_variances: (n,), of the error that all views of `group` share, relative to other views.
        bias_variance: Of the error that no view of the same flight reveals.
        height_variances: (n,), of the objects' heights about `heights`.
    """

    result: Result
    pose: Pose | None
    camera: Cameras | None
    group: int | None
    footprint: np.ndarray
    ground_height: float
    points: np.ndarray
    heights: np.ndarray
    polygons: np.ndarray
    lengths: np.ndarray
    slopes: np.ndarray
    is_truncated: np.ndarray
    variances: np.ndarray
    group_variances: np.ndarray
    bias_variance: float
    height_variances: np.ndarray

    @classmethod
    def from_photo(cls, photo: Photo, registration: Registration, index: int) -> GroundView:
        camera, pixel_polygons = registration.cameras[index], compute_polygons(photo.result)
        slopes = camera.compute_slopes(pixel_polygons.mean(axis=1))
        slopes[~is_locatable(slopes)] = np.nan
        heights, terrain_variances = registration.terrain.intersect_rays(camera, pixel_polygons.mean(axis=1))
        points = camera.positions[:2] + (camera.positions[2] - heights)[:, None] * slopes
        polygons = camera.project_to_ground(pixel_polygons.reshape(-1, 2), heights.repeat(4)).reshape(-1, 4, 2)
        (ground_height,), _ = registration.terrain.intersect_rays(camera, camera.sizes[None] / 2)

        alignment_error = max(registration.residuals[index], MIN_ALIGNMENT_ERROR) * camera.sizes.max()
        # Unlike its outline on the ground, an object's apparent length is not stretched by its height.
        pixel_sizes = _compute_depths(camera, points, heights) / camera.focal_lengths
        lengths = compute_side_lengths(pixel_polygons)[:, 0] * pixel_sizes
        variances = (alignment_error * pixel_sizes) ** 2 + (CENTRE_ERROR * lengths) ** 2
        pose_variances = registration.compute_pose_variances(index, points)
        is_aligned = (registration.groups == registration.groups[index]).sum() > 1
        return cls(
            photo.result,
            photo.pose,
            camera,
            group=int(registration.groups[index]) if is_aligned else None,
            footprint=camera.compute_footprints(points_per_side=4, height=ground_height),
            ground_height=ground_height,
            points=points,
            heights=heights,
            polygons=polygons,
            lengths=np.maximum(lengths, MIN_LENGTH),
            slopes=slopes,
            is_truncated=find_truncated_boxes(photo.result),
            variances=variances if is_aligned else variances + pose_variances,
            group_variances=pose_variances if is_aligned else np.zeros(len(points)),
            bias_variance=(GPS_BIAS_FRACTION * photo.pose.gps_error) ** 2,
            height_variances=(OBJECT_HEIGHT_ERROR + RELIEF_ERROR * camera.positions[2]) ** 2 + terrain_variances,
        )

    @classmethod
    def from_mosaic(cls, mosaic: Mosaic, frame: LocalFrame) -> GroundView:
        polygons = frame.convert_to_metres(mosaic.polygons)
        lengths = compute_side_lengths(polygons)[:, 0]
        return cls(
            mosaic.result,
            pose=None,
            camera=None,
            group=None,
            footprint=frame.convert_to_metres(mosaic.outline),
            ground_height=0,
            points=polygons.mean(axis=1),
            heights=np.zeros(len(polygons)),
            polygons=polygons,
            lengths=np.maximum(lengths, MIN_LENGTH),
            slopes=np.zeros((len(polygons), 2)),
            is_truncated=find_truncated_boxes(mosaic.result),
            variances=MOSAIC_ERROR**2 / 2 + (CENTRE_ERROR * lengths) ** 2,
            group_variances=np.zeros(len(polygons)),
            bias_variance=MOSAIC_ERROR**2 / 2,
            height_variances=np.full(len(polygons), MOSAIC_HEIGHT_ERROR**2),
        )

    def compute_outside_distances(self, points: np.ndarray) -> np.ndarray:
        """Metres from the footprint to each of `points`; negative inside it."""
        offsets = (points - self.footprint[0]).tolist()
        return -np.array([cv2.pointPolygonTest(self._contour, offset, True) for offset in offsets])

    @property
    def footprint_area(self) -> float:
        return max(cv2.contourArea(self._contour), MIN_LENGTH**2)

    @cached_property
    def _contour(self) -> np.ndarray:
        """The footprint relative to its first point, since OpenCV takes single precision."""
        return (self.footprint - self.footprint[0]).astype(np.float32)


def compute_side_lengths(polygons: np.ndarray) -> np.ndarray:
    """The (n, 2) length and width of quadrilaterals: the means of opposite sides, the longer first."""
    sides = np.linalg.norm(polygons - np.roll(polygons, 1, axis=1), axis=2)
    return np.sort(sides[:, :2] + sides[:, 2:], axis=1)[:, ::-1] / 2


def compute_resolutions(camera: Cameras, points: np.ndarray) -> np.ndarray:
    """The side in metres of a square with the ground area of one pixel, at each of `points`."""
    return np.sqrt(_compute_depths(camera, points, 0) ** 3 / camera.positions[2]) / camera.focal_lengths


def _compute_depths(camera: Cameras, points: np.ndarray, heights: np.ndarray | float) -> np.ndarray:
    """Distances along the optical axis."""
    axis = camera.rotations[:, 2]
    return abs((points - camera.positions[:2]) @ axis[:2] + (heights - camera.positions[2]) * axis[2])

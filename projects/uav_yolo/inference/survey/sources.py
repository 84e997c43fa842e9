"""What a survey keeps of each photo and mosaic."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from uav_yolo.core.geometry import compute_corners
from uav_yolo.inference.result import Result
from uav_yolo.inference.sources.geotiff import GeoTIFF
from uav_yolo.inference.survey.features import Features
from uav_yolo.inference.survey.pose import Pose

# A box that ends nearer to the image's border, as a fraction of its own longer side, may be part of an object.
TRUNCATION_MARGIN = 0.05


@dataclass(frozen=True)
class Photo:
    result: Result
    pose: Pose
    features: Features


@dataclass(frozen=True)
class Mosaic:
    """`outline` (4, 2) and the detections' `polygons` (n, 4, 2) are longitudes and latitudes."""

    result: Result
    outline: np.ndarray
    polygons: np.ndarray

    @classmethod
    def from_result(cls, result: Result) -> Mosaic:
        outline = compute_corners(np.array([[0.0, 0, result.width, result.height]]))
        pixels = np.concatenate([outline, compute_polygons(result)])
        polygons = GeoTIFF(Path(str(result.source))).convert_to_degrees(pixels.reshape(-1, 2)).reshape(-1, 4, 2)
        return cls(result, polygons[0], polygons[1:])


def compute_polygons(result: Result) -> np.ndarray:
    """The (n, 4, 2) corners of each detection, oriented or not."""
    polygons = result.polygons
    return (compute_corners(result.boxes) if polygons is None else polygons).astype(float)


def find_truncated_boxes(result: Result) -> np.ndarray:
    """A mask of the detections that touch the image's border."""
    near_corners, far_corners = result.boxes[:, :2], result.boxes[:, 2:]
    border_distances = np.minimum(near_corners, (result.width, result.height) - far_corners).min(axis=1)
    return border_distances < np.maximum(TRUNCATION_MARGIN * (far_corners - near_corners).max(axis=1), 1)

"""The pictures of a survey's page: a crop of each object, and an overview of the ground."""

import base64
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

from uav_yolo.core.drawing import get_class_colour
from uav_yolo.core.errors import UserError
from uav_yolo.core.geometry import compute_corners
from uav_yolo.core.letterbox import MIN_BILINEAR_FACTOR
from uav_yolo.core.prefetch import prefetch
from uav_yolo.inference.sources.base import ImageSource, View
from uav_yolo.inference.sources.images import open_image
from uav_yolo.inference.survey.objects import Sighting
from uav_yolo.inference.survey.sources import compute_polygons
from uav_yolo.inference.survey.views import GroundView

OVERVIEW_SIDE = 1200
OVERVIEW_BACKGROUND = (38, 32, 29)
# A crop shrinks from the first side to the second as the number of objects grows, which bounds the page's size.
MAX_CROP_SIDE, MIN_CROP_SIDE = 160, 64
TOTAL_CROP_PIXELS = 1000 * MAX_CROP_SIDE**2
CROP_CONTEXT = 1.8
MIN_WINDOW_SIDE = 48
JPEG_QUALITY = 80
MAX_OVERVIEW_SLOPE = 4


def render_pictures(
    views: Sequence[GroundView], sightings: Sequence[Sighting], bounds: np.ndarray
) -> tuple[str, list[str | None]]:
    """Each source is decoded once. One that is no longer readable is left out.

    Args:
        bounds: The overview's west, south, east and north edges.

    Returns:
        Data URLs of the overview, and of the crop of each of `sightings`.
    """
    crop_side = int(np.clip(np.sqrt(TOTAL_CROP_PIXELS / max(len(sightings), 1)), MIN_CROP_SIDE, MAX_CROP_SIDE))
    indices_by_source = defaultdict(list)
    for index, sighting in enumerate(sightings):
        indices_by_source[sighting.view.result.source].append(index)
    overview = _Overview(bounds)
    crops: list[str | None] = [None] * len(sightings)

    def render_view(view: GroundView) -> tuple[GroundView, np.ndarray | None]:
        image = open_image(Path(str(view.result.source)))
        if (image.width, image.height) != (view.result.width, view.result.height):
            return view, None
        polygons = compute_polygons(view.result)
        for index in indices_by_source.get(view.result.source, ()):
            row = sightings[index].row
            crops[index] = _render_crop(image, polygons[row], int(view.result.labels[row]), crop_side)
        return view, overview.read_thumbnail(image, view)

    for future in prefetch(render_view, views):
        with suppress(UserError):
            view, thumbnail = future.result()
            if thumbnail is not None:
                overview.draw_thumbnail(view, thumbnail)
    return _encode_data_url(overview.pixels), crops


def _render_crop(image: ImageSource, polygon: np.ndarray, label: int, crop_side: int) -> str | None:
    """A square around `polygon`, with its outline."""
    image_size = np.array([image.width, image.height])
    side = int(min(max(CROP_CONTEXT * np.ptp(polygon, axis=0).max(), MIN_WINDOW_SIDE), *image_size))
    left, top = np.clip(polygon.mean(axis=0) - side / 2, 0, image_size - side).astype(int).tolist()
    pixels = image.read_view(View((left, top, left + side, top + side), (crop_side, crop_side), MIN_BILINEAR_FACTOR))
    if pixels is None:
        return None
    outline = ((polygon - (left, top)) * crop_side / side).round().astype(np.int32)
    return _encode_data_url(cv2.polylines(pixels.copy(), [outline], True, get_class_colour(label), 1, cv2.LINE_AA))


def _encode_data_url(pixels: np.ndarray) -> str:
    _, data = cv2.imencode(".jpg", pixels, (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY))
    return f"data:image/jpeg;base64,{base64.b64encode(data.tobytes()).decode()}"


class _Overview:
    """A north-up picture of the ground, in which each pixel is from the view whose centre is nearest."""

    def __init__(self, bounds: np.ndarray) -> None:
        west, south, east, north = bounds
        self.resolution = max(east - west, north - south) / OVERVIEW_SIDE
        self.origin = np.array([west, north])
        self.size = np.maximum(self._convert_to_pixels(np.array([east, south])).round().astype(int), 1)
        self.pixels = np.full((*self.size[::-1], 3), OVERVIEW_BACKGROUND, np.uint8)
        self.distances = np.full(self.size[::-1], np.inf, np.float32)

    def read_thumbnail(self, image: ImageSource, view: GroundView) -> np.ndarray | None:
        extent = np.ptp(view.footprint, axis=0).max() / self.resolution
        factor = min(np.clip(extent, 16, OVERVIEW_SIDE) / max(image.width, image.height), 1)
        size = max(round(image.width * factor), 1), max(round(image.height * factor), 1)
        return image.read_view(View((0, 0, image.width, image.height), size, MIN_BILINEAR_FACTOR))

    def draw_thumbnail(self, view: GroundView, thumbnail: np.ndarray) -> None:
        footprint = self._convert_to_pixels(view.footprint)
        left, top = np.clip(footprint.min(axis=0), 0, self.size).astype(int)
        right, bottom = np.clip(footprint.max(axis=0) + 1, 0, self.size).astype(int)
        if left == right or top == bottom:
            return
        grid = np.stack(np.meshgrid(np.arange(left, right), np.arange(top, bottom)), axis=-1) + 0.5
        points = self.origin + grid.reshape(-1, 2) * (self.resolution, -self.resolution)
        if view.camera is None:
            unit_square = compute_corners(np.array([0, 0, 1, 1], np.float32))
            homography = cv2.getPerspectiveTransform(footprint.astype(np.float32), unit_square)
            fractions = cv2.perspectiveTransform(grid, homography)
            distances = np.linalg.norm(points - view.footprint.mean(axis=0), axis=1).reshape(grid.shape[:2])
        else:
            fractions = (view.camera.project_to_image(points, view.ground_height) / view.camera.sizes).reshape(
                grid.shape
            )
            distances = np.linalg.norm(points - view.camera.positions[:2], axis=1).reshape(grid.shape[:2])
            distances[distances > MAX_OVERVIEW_SLOPE * view.camera.positions[2]] = np.inf

        coordinates = (fractions.clip(-1, 2) * thumbnail.shape[1::-1] - 0.5).astype(np.float32)
        warped = cv2.remap(thumbnail, coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        window = np.s_[top:bottom, left:right]
        is_nearest = (abs(fractions - 0.5) <= 0.5).all(axis=2) & (distances < self.distances[window])
        self.pixels[window][is_nearest] = warped[is_nearest]
        self.distances[window][is_nearest] = distances[is_nearest]

    def _convert_to_pixels(self, points: np.ndarray) -> np.ndarray:
        return (points - self.origin) / (self.resolution, -self.resolution)

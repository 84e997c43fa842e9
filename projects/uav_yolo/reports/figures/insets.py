"""Which part of an image an inset enlarges, and which corner it covers."""

import itertools
from collections.abc import Sequence

import cv2
import numpy as np

from uav_yolo.core import geometry
from uav_yolo.reports.figures.image_grid import Inset

# Fractions of the image's width and height. Some corner always has room for the inset beside the zoom box.
_ZOOM_BOX_SIDE, _INSET_SIDE, _INSET_MARGIN, _MAX_SMALL_OBJECT_SIDE = 1 / 7, 0.41, 0.01, 0.05
_MIN_PREFERRED_ZOOM = 2
_MAX_CANDIDATE_COUNT = 256


def create_inset(image: np.ndarray, object_boxes: np.ndarray, zoom_box: Sequence[int] | None) -> Inset | None:
    """None if `zoom_box` is None and no object is small enough to be enlarged.

    Args:
        image: BGR, at full resolution.
        object_boxes: (n, 4) annotations in its pixels. No model's results are used.
    """
    image_size = np.array(image.shape[1::-1])
    pixel_box = _find_densest_box(object_boxes, image_size) if zoom_box is None else np.array(zoom_box)
    if pixel_box is None:
        return None
    left, top, right, bottom = pixel_box
    source_box = geometry.normalize_boxes(pixel_box, image_size)
    target_box = _select_corner(source_box, geometry.normalize_boxes(object_boxes, image_size))
    return Inset(cv2.cvtColor(image[top:bottom, left:right], cv2.COLOR_BGR2RGB), source_box, target_box)


def _find_densest_box(object_boxes: np.ndarray, image_size: np.ndarray) -> np.ndarray | None:
    """Of the windows centered on an object, the one that contains the most small objects."""
    is_small = (geometry.compute_sizes(object_boxes) <= _MAX_SMALL_OBJECT_SIDE * image_size).all(axis=1)
    object_boxes = object_boxes[is_small]
    size = np.ceil(image_size * _ZOOM_BOX_SIDE).astype(int)
    centers = geometry.compute_centers(object_boxes)[:: len(object_boxes) // _MAX_CANDIDATE_COUNT + 1]
    corners = (centers - size / 2).astype(int).clip(0, image_size - size)
    windows = np.hstack([corners, corners + size])
    intersections = geometry.compute_intersection_areas(windows[:, None], object_boxes)
    counts = (intersections > 0.95 * geometry.compute_areas(object_boxes)).sum(axis=1)
    return windows[counts.argmax()] if counts.any() else None


def _select_corner(source_box: np.ndarray, object_boxes: np.ndarray) -> np.ndarray:
    """The box in the corner that covers the least of `source_box`, and then the fewest objects."""
    source_size = geometry.compute_sizes(source_box)
    # An elongated box would otherwise be reduced, so its inset may span the image in one direction.
    preferred_zoom = max(_INSET_SIDE / source_size.max(), _MIN_PREFERRED_ZOOM)
    max_zoom = min(_INSET_SIDE / source_size.min(), (1 - 2 * _INSET_MARGIN) / source_size.max())
    size = source_size * min(preferred_zoom, max_zoom)
    corners = itertools.product(*((_INSET_MARGIN, 1 - _INSET_MARGIN - side) for side in size))

    def measure_occlusion(box: np.ndarray) -> tuple[float, int]:
        covered_count = np.count_nonzero(geometry.compute_intersection_areas(box, object_boxes))
        return float(geometry.compute_intersection_areas(box, source_box)), int(covered_count)

    return min((np.concatenate([corner, corner + size]) for corner in corners), key=measure_occlusion)

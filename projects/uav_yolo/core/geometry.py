"""Box geometry in NumPy.

Coordinates are on the last axis, and leading axes broadcast: `f(a, b)` compares row i with row i, and
`f(a[:, None], b)` gives the (n, m) matrix of all pairs.

- `boxes` are (..., 4) axis-aligned `x1, y1, x2, y2`.
- `oriented_boxes` are (..., 5) `center x, center y, width, height, angle`, the angle in clockwise radians.
- `polygons` are (..., vertices, 2) `x, y`.
"""

import numpy as np
from numpy.typing import ArrayLike

_CORNER_INDICES = np.array([(0, 1), (2, 1), (2, 3), (0, 3)])
_CORNER_SIGNS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])


def compute_sizes(boxes: np.ndarray) -> np.ndarray:
    """(..., 2) widths and heights, negative for an inverted box."""
    return boxes[..., 2:] - boxes[..., :2]


def compute_centers(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def compute_areas(boxes: np.ndarray) -> np.ndarray:
    """Areas, which are 0 for inverted boxes."""
    sizes = np.maximum(compute_sizes(boxes), 0)
    return sizes[..., 0] * sizes[..., 1]


def has_area(boxes: np.ndarray) -> np.ndarray:
    """The mask of the boxes whose width and height are both positive."""
    return (boxes[..., 2:] > boxes[..., :2]).all(axis=-1)


def compute_intersection_areas(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    top_left = np.maximum(boxes[..., :2], others[..., :2])
    bottom_right = np.minimum(boxes[..., 2:], others[..., 2:])
    sizes = np.maximum(bottom_right - top_left, 0)
    return sizes[..., 0] * sizes[..., 1]


def compute_iou(
    boxes: np.ndarray, others: np.ndarray, *, crowd: bool = False, areas: tuple[np.ndarray, np.ndarray] | None = None
) -> np.ndarray:
    """Intersection over union, which is 0 where the denominator is.

    Args:
        crowd: Divide by the area of `boxes` instead of the union, as COCO does when `others` are crowd regions.
        areas: The areas of `boxes` and of `others`, if the caller has already computed them.
    """
    box_areas, other_areas = areas or (compute_areas(boxes), compute_areas(others))
    intersections = compute_intersection_areas(boxes, others)
    denominators = box_areas if crowd else box_areas + other_areas - intersections
    return intersections / np.where(denominators > 0, denominators, np.inf)


def translate_boxes(boxes: np.ndarray, offsets: ArrayLike) -> np.ndarray:
    """Add (..., 2) `x, y` offsets."""
    return boxes + np.tile(offsets, 2)


def scale_boxes(boxes: np.ndarray, factors: ArrayLike) -> np.ndarray:
    """Multiply by (..., 2) `x, y` factors."""
    return boxes * np.tile(factors, 2)


def normalize_boxes(boxes: np.ndarray, divisors: ArrayLike) -> np.ndarray:
    """Divide by (..., 2) `x, y` divisors: an image's width and height, or the factors of `scale_boxes`."""
    return boxes / np.tile(divisors, 2)


def clip_boxes(boxes: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Clip to the (..., 4) boxes `bounds`. A box outside its bounds gets an area of 0."""
    return boxes.clip(bounds[..., [0, 1, 0, 1]], bounds[..., [2, 3, 2, 3]])


def clip_boxes_to_image(boxes: np.ndarray, image_sizes: ArrayLike) -> np.ndarray:
    """Clip to images of (..., 2) `width, height`."""
    return boxes.clip(0, np.tile(image_sizes, 2))


def convert_xyxy_to_xywh(boxes: np.ndarray) -> np.ndarray:
    return np.concatenate([boxes[..., :2], compute_sizes(boxes)], axis=-1)


def convert_xywh_to_xyxy(boxes: np.ndarray) -> np.ndarray:
    return np.concatenate([boxes[..., :2], boxes[..., :2] + boxes[..., 2:]], axis=-1)


def convert_xyxy_to_cxcywh(boxes: np.ndarray) -> np.ndarray:
    return np.concatenate([compute_centers(boxes), compute_sizes(boxes)], axis=-1)


def convert_cxcywh_to_xyxy(boxes: np.ndarray) -> np.ndarray:
    centers, half_sizes = boxes[..., :2], boxes[..., 2:] / 2
    return np.concatenate([centers - half_sizes, centers + half_sizes], axis=-1)


def compute_corners(boxes: np.ndarray) -> np.ndarray:
    """(..., 4, 2) polygons, clockwise from the top left corner."""
    return boxes[..., _CORNER_INDICES]


def compute_oriented_corners(oriented_boxes: np.ndarray) -> np.ndarray:
    """(..., 4, 2) polygons, clockwise from the corner that is top left at an angle of 0."""
    centers, sizes, angles = np.split(oriented_boxes[..., None, :], [2, 4], axis=-1)
    x, y = np.split(_CORNER_SIGNS * sizes / 2, 2, axis=-1)
    cos, sin = np.cos(angles), np.sin(angles)
    return centers + np.concatenate([x * cos - y * sin, x * sin + y * cos], axis=-1)


def enclose_polygons(polygons: np.ndarray) -> np.ndarray:
    """The smallest axis-aligned box around each polygon."""
    return np.concatenate([polygons.min(axis=-2), polygons.max(axis=-2)], axis=-1)


def enclose_oriented_boxes(oriented_boxes: np.ndarray) -> np.ndarray:
    """The smallest axis-aligned box around each oriented box. One without area becomes its center point."""
    centers, sizes, angles = np.split(oriented_boxes, [2, 4], axis=-1)
    enclosing_sizes = sizes * np.abs(np.cos(angles)) + sizes[..., ::-1] * np.abs(np.sin(angles))
    enclosing_sizes = np.where((sizes > 0).all(axis=-1, keepdims=True), enclosing_sizes, 0)
    return convert_cxcywh_to_xyxy(np.concatenate([centers, enclosing_sizes], axis=-1))


def enclose_rotated_boxes(boxes: np.ndarray, angles: ArrayLike) -> np.ndarray:
    """Rotate `boxes` about their centers by (...) `angles` and enclose them. An angle of 0 leaves a box exact."""
    angle_column = np.asarray(angles)[..., None]
    oriented_boxes = np.concatenate([convert_xyxy_to_cxcywh(boxes), angle_column], axis=-1)
    return np.where(angle_column == 0, boxes, enclose_oriented_boxes(oriented_boxes))

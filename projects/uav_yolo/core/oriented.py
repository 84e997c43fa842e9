"""Oriented boxes: their canonical form, transforms and exact IoU.

Shapes and broadcasting are those of `core.geometry`. The angle is in radians, clockwise on screen, and the width lies
along (cos, sin). A function with the parameter `xp` also takes tensors, given `xp=torch`; it is then differentiable
and never synchronises with the host.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike

from uav_yolo.core.geometry import convert_xyxy_to_cxcywh

# A NumPy array or a tensor.
type Array = Any

# A divisor of smaller magnitude counts as 0.
_MIN_DIVISOR = 1e-12
_PIXEL_TOLERANCE = 0.01


def convert_xyxy_to_oriented(boxes: np.ndarray) -> np.ndarray:
    """Axis-aligned boxes as oriented boxes with an angle of 0."""
    return np.concatenate([convert_xyxy_to_cxcywh(boxes), np.zeros_like(boxes[..., :1])], axis=-1)


def wrap_angles(angles: Array, period: float = np.pi) -> Array:
    """The equivalent angles in [-period / 2, period / 2)."""
    # The remainder of a tiny negative number rounds to `period` itself, hence the second one.
    return (angles + period / 2) % period % period - period / 2


def canonicalize_oriented_boxes(oriented_boxes: Array, xp: ModuleType = np) -> Array:
    """The same rectangles with width >= height and an angle in [-pi/2, pi/2)."""
    x, y, width, height, angle = _split_columns(oriented_boxes)
    angle = wrap_angles(xp.where(width < height, angle + np.pi / 2, angle))
    return xp.stack([x, y, xp.maximum(width, height), xp.minimum(width, height), angle], -1)


def align_oriented_boxes(oriented_boxes: Array, reference_angles: Array, xp: ModuleType = np) -> Array:
    """The same rectangles with an angle within pi/4 of `reference_angles`, so that their values can be compared."""
    x, y, width, height, angle = _split_columns(oriented_boxes)
    quarter_turns = xp.round((angle - reference_angles) / (np.pi / 2))
    is_swapped = quarter_turns % 2 == 1
    sides = xp.where(is_swapped, height, width), xp.where(is_swapped, width, height)
    return xp.stack([x, y, *sides, angle - quarter_turns * (np.pi / 2)], -1)


def rotate_vectors(x: Array, y: Array, angles: Array, xp: ModuleType = np) -> tuple[Array, Array]:
    """Rotate clockwise on screen. A box's negated angle gives coordinates along its width and height."""
    cos, sin = xp.cos(angles), xp.sin(angles)
    return x * cos - y * sin, x * sin + y * cos


def fit_oriented_boxes(polygons: np.ndarray) -> np.ndarray:
    """The canonical (n, 5) float64 rectangles of minimum area around (n, vertices, 2) `polygons`."""
    # OpenCV computes in float32, so each polygon is centered first.
    origins = polygons.mean(axis=1, dtype=np.float64)
    rectangles = map(cv2.minAreaRect, (polygons - origins[:, None]).astype(np.float32))
    boxes = np.array([(*center, *size, np.radians(degrees)) for center, size, degrees in rectangles]).reshape(-1, 5)
    boxes[:, :2] += origins
    return canonicalize_oriented_boxes(boxes)


def translate_oriented_boxes(oriented_boxes: np.ndarray, offsets: ArrayLike) -> np.ndarray:
    """Add (..., 2) `x, y` offsets."""
    return np.concatenate([oriented_boxes[..., :2] + offsets, oriented_boxes[..., 2:]], axis=-1)


def scale_oriented_boxes(oriented_boxes: np.ndarray, factors: ArrayLike) -> np.ndarray:
    """Multiply by (..., 2) `x, y` factors. A negative factor is a flip.

    Factors of unequal magnitude give a parallelogram. The result has its center, its area and its first side.
    """
    x, y, width, height, angle = _split_columns(oriented_boxes)
    x_factor, y_factor = np.moveaxis(np.asarray(factors), -1, 0)
    axis_x, axis_y = np.cos(angle) * x_factor, np.sin(angle) * y_factor
    width_factor = np.hypot(axis_x, axis_y)
    sides = width * width_factor, height * np.abs(x_factor * y_factor) / width_factor
    return np.stack([x * x_factor, y * y_factor, *sides, wrap_angles(np.arctan2(axis_y, axis_x))], axis=-1)


def clip_oriented_boxes(oriented_boxes: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """The smallest boxes with the same angles around the parts inside `windows`. A box outside gets no area."""
    x, y, width, height, angle = _split_columns(oriented_boxes)
    window_x, window_y, *window_size = np.moveaxis(convert_xyxy_to_cxcywh(windows), -1, 0)
    offsets = window_x - x, window_y - y
    left, right = _compute_visible_interval(offsets, window_size, width, height, angle)
    top, bottom = _compute_visible_interval(offsets, window_size, height, width, angle + np.pi / 2)
    shift_x, shift_y = rotate_vectors((left + right) / 2, (top + bottom) / 2, angle)
    return np.stack([x + shift_x, y + shift_y, right - left, bottom - top, angle], axis=-1)


def clip_oriented_corners(polygons: np.ndarray, image_size: tuple[int, int]) -> np.ndarray:
    """The (n, 4, 2) corners of canonical boxes, moved inside an image.

    Clamping would change the angle, so a corner moves along its long side if that enters the image, and else along its
    short side. It is clamped only if neither does.
    """
    clamped = clipped = polygons.clip(0, image_size)
    short_sides, long_sides = polygons[:, [3, 2, 1, 0]] - polygons, polygons[:, [1, 0, 3, 2]] - polygons
    for sides in short_sides, long_sides:
        fractions = _divide(clamped - polygons, sides, 0, np).max(axis=-1, keepdims=True).clip(0, 1)
        moved = polygons + fractions * sides
        is_inside = np.isclose(moved, moved.clip(0, image_size), rtol=0, atol=_PIXEL_TOLERANCE).all(-1, keepdims=True)
        clipped = np.where(is_inside, moved.clip(0, image_size), clipped)
    return clipped


def compute_oriented_areas(oriented_boxes: Array) -> Array:
    return oriented_boxes[..., 2] * oriented_boxes[..., 3]


def compute_oriented_intersection_areas(oriented_boxes: Array, others: Array, xp: ModuleType = np) -> Array:
    """Exact areas of intersection. Each pair takes about 60 temporary floats, so pass only pairs that can overlap.

    In the frame of the other box, which is |x| <= X, |y| <= Y, Green's theorem gives the area as the integral of
    clip(x, -X, X) dy along the parts of this box's edges where |y| <= Y.
    """
    x, y, width, height, angle = _split_columns(oriented_boxes)
    other_x, other_y, other_width, other_height, other_angle = _split_columns(others)
    max_x, max_y = other_width / 2, other_height / 2
    center_x, center_y = rotate_vectors(x - other_x, y - other_y, -other_angle, xp)
    cos, sin = xp.cos(angle - other_angle), xp.sin(angle - other_angle)
    start_x = center_x + _stack_corner_offsets(width * cos, -height * sin, xp)
    start_y = center_y + _stack_corner_offsets(width * sin, height * cos, xp)
    end_x, end_y = xp.roll(start_x, -1, 0), xp.roll(start_y, -1, 0)

    first_y, last_y = xp.clip(start_y, -max_y, max_y), xp.clip(end_y, -max_y, max_y)
    slope = _divide(end_x - start_x, end_y - start_y, 0, xp)
    first_x, last_x = start_x + (first_y - start_y) * slope, end_x + (last_y - end_y) * slope
    areas = ((last_y - first_y) * _compute_clipped_means(first_x, last_x, max_x, xp)).sum(0)
    # Rounding may leave the valid range.
    max_areas = xp.minimum(compute_oriented_areas(oriented_boxes), compute_oriented_areas(others))
    return xp.minimum(areas, max_areas).clip(min=0)


def compute_oriented_iou(oriented_boxes: Array, others: Array, xp: ModuleType = np, *, crowd: bool = False) -> Array:
    """Exact intersection over union, which is 0 where the denominator is.

    Args:
        crowd: Divide by the area of `oriented_boxes` instead of the union.
    """
    intersections = compute_oriented_intersection_areas(oriented_boxes, others, xp)
    areas = compute_oriented_areas(oriented_boxes)
    return _divide(intersections, areas if crowd else areas + compute_oriented_areas(others) - intersections, 0, xp)


def _split_columns(oriented_boxes: Array) -> list[Array]:
    return [oriented_boxes[..., column] for column in range(5)]


def _compute_visible_interval(
    window_offsets: Sequence[Array], window_size: Sequence[Array], length: Array, breadth: Array, angle: Array
) -> tuple[Array, Array]:
    """The positions along a box's axis at `angle`, from its center, at which its cross section meets a window.

    A segment meets a rectangle if their projections overlap on x, on y and on the segment's normal.
    """
    (offset_x, offset_y), (window_width, window_height) = window_offsets, window_size
    cos, sin = np.cos(angle), np.sin(angle)
    # Each is the `slope, offset, extent` of a constraint |slope * position - offset| <= extent / 2.
    constraints = (
        (cos, offset_x, window_width + breadth * abs(sin)),
        (sin, offset_y, window_height + breadth * abs(cos)),
        (np.ones_like(angle), offset_x * cos + offset_y * sin, window_width * abs(cos) + window_height * abs(sin)),
    )
    start, end = -length / 2, length / 2
    for slope, offset, extent in constraints:
        middle, radius = _divide(offset, slope, 0, np), _divide(extent / 2, abs(slope), np.inf, np)
        start, end = np.clip(middle - radius, start, end), np.clip(middle + radius, start, end)
    return start, end


def _stack_corner_offsets(along_width: Array, along_height: Array, xp: ModuleType) -> Array:
    """(4, ...) offsets of the corners from the center, clockwise, from one coordinate of the two side vectors."""
    diagonal, antidiagonal = (along_width + along_height) / 2, (along_width - along_height) / 2
    return xp.stack([-diagonal, antidiagonal, diagonal, -antidiagonal])


def _compute_clipped_means(first: Array, last: Array, limit: Array, xp: ModuleType) -> Array:
    """The mean of clip(x, -limit, limit) as x runs from `first` to `last`."""
    first_clipped, last_clipped = xp.clip(first, -limit, limit), xp.clip(last, -limit, limit)
    inner_mean = (first_clipped + last_clipped) / 2
    length_above = xp.maximum(last, limit) - xp.maximum(first, limit)
    length_below = xp.minimum(last, -limit) - xp.minimum(first, -limit)
    integral = (last_clipped - first_clipped) * inner_mean + (length_above - length_below) * limit
    return _divide(integral, last - first, inner_mean, xp)


def _divide(dividends: Array, divisors: Array, default: Array, xp: ModuleType) -> Array:
    """Quotients, and `default` where the divisor is 0. The guard precedes the division, so gradients stay finite."""
    is_valid = abs(divisors) > _MIN_DIVISOR
    return xp.where(is_valid, dividends / xp.where(is_valid, divisors, 1), default)

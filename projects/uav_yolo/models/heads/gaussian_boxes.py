"""Oriented boxes as an anchor-free head predicts them, in a form that is continuous at every angle.

A rectangle is a Gaussian with the variances w^2 / 12 and h^2 / 12 along its axes. A *Gaussian box* is (..., 5)
`x1, y1, x2, y2, correlation`: the upright box with the same variances along x and y, and the correlation of the two.
It is an upright box if the correlation is 0, so upright weights are a valid start. Unlike an angle, it has one value
for each rectangle, and so no jump for a network to learn.

A square's Gaussian has no direction. The *square direction* (..., 2) supplies it: `cos 4a, sin 4a`, which is
continuous too, fading as the rectangle gets longer.
"""

import torch
from torch import Tensor

from uav_yolo.core.oriented import rotate_vectors

# Added to each variance, so that thin and empty boxes have a finite loss.
VARIANCE_FLOOR = 0.01
# The square direction outweighs the Gaussian's own below an aspect ratio of about 1.5.
SQUARE_DIRECTION_WEIGHT = 0.25
EPSILON = 1e-7


def encode_gaussian_boxes(oriented_boxes: Tensor) -> Tensor:
    center, (width, height, angle) = oriented_boxes[..., :2], oriented_boxes[..., 2:].unbind(-1)
    cos, sin = angle.cos(), angle.sin()
    extent_x, extent_y = torch.hypot(width * cos, height * sin), torch.hypot(width * sin, height * cos)
    correlation = (width.square() - height.square()) * cos * sin / (extent_x * extent_y + EPSILON)
    half_extents = torch.stack([extent_x, extent_y], dim=-1) / 2
    return torch.cat([center - half_extents, center + half_extents, correlation[..., None]], dim=-1)


def encode_square_directions(oriented_boxes: Tensor) -> Tensor:
    width, height, angle = oriented_boxes[..., 2:].unbind(-1)
    squareness = (2 * width * height / (width.square() + height.square() + EPSILON)) ** 4
    return squareness[..., None] * torch.stack([(4 * angle).cos(), (4 * angle).sin()], dim=-1)


def decode_oriented_boxes(gaussian_boxes: Tensor, square_directions: Tensor) -> Tensor:
    """The (..., 5) oriented boxes, with angles in [-pi/4, pi/4]."""
    x1, y1, x2, y2, correlation = gaussian_boxes.unbind(-1)
    extent_x, extent_y = x2 - x1, y2 - y1
    squared_diagonal = extent_x.square() + extent_y.square() + EPSILON
    # As a complex number, the anisotropy is exp(2ia) (w^2 - h^2) / (w^2 + h^2).
    real = (extent_x.square() - extent_y.square()) / squared_diagonal
    imaginary = correlation * extent_x * extent_y * 2 / squared_diagonal
    square_cos, square_sin = (square_directions * SQUARE_DIRECTION_WEIGHT).unbind(-1)
    angle = torch.atan2(real * imaginary * 2 + square_sin, real.square() - imaginary.square() + square_cos) / 4
    half_difference = (real * (angle * 2).cos() + imaginary * (angle * 2).sin()) * squared_diagonal / 2
    width, height = ((squared_diagonal / 2 + half_difference * sign).relu().sqrt() for sign in (1, -1))
    return torch.stack([(x1 + x2) / 2, (y1 + y2) / 2, width, height, angle], dim=-1)


def compute_probiou(gaussian_boxes: Tensor, others: Tensor) -> Tensor:
    """ProbIoU (Llerena et al., 2021): one minus the Hellinger distance of the Gaussians. Leading axes broadcast."""
    first, second = _compute_moments(gaussian_boxes), _compute_moments(others)
    offset_x, offset_y = first[0] - second[0], first[1] - second[1]
    variance_x, variance_y, covariance = ((first[index] + second[index]) / 2 for index in (2, 3, 4))
    determinant = _compute_determinants(variance_x, variance_y, covariance)
    own_determinants = _compute_determinants(*first[2:]) * _compute_determinants(*second[2:])
    quadratic_form = variance_y * offset_x**2 + variance_x * offset_y**2 - 2 * covariance * offset_x * offset_y
    bhattacharyya = quadratic_form / determinant / 8 + (determinant / own_determinants.sqrt()).log() / 2
    return 1 - (-torch.expm1(-bhattacharyya.clamp(EPSILON, 100))).sqrt()


def contains_points(oriented_boxes: Tensor, points: Tensor, min_side: float) -> Tensor:
    """Whether each (..., 2) point lies in its box, whose sides count as at least `min_side`."""
    x, y = (points - oriented_boxes[..., :2]).unbind(-1)
    offsets = torch.stack(rotate_vectors(x, y, -oriented_boxes[..., 4], torch), dim=-1)
    return (2 * offsets.abs() < oriented_boxes[..., 2:4].clamp(min=min_side)).all(dim=-1)


def _compute_moments(gaussian_boxes: Tensor) -> tuple[Tensor, ...]:
    """The means of x and y, their variances, and their covariance."""
    x1, y1, x2, y2, correlation = gaussian_boxes.unbind(-1)
    extent_x, extent_y = x2 - x1, y2 - y1
    variances = (extent.square() / 12 + VARIANCE_FLOOR for extent in (extent_x, extent_y))
    return (x1 + x2) / 2, (y1 + y2) / 2, *variances, correlation * extent_x * extent_y / 12


def _compute_determinants(variance_x: Tensor, variance_y: Tensor, covariance: Tensor) -> Tensor:
    return (variance_x * variance_y - covariance.square()).clamp(min=VARIANCE_FLOOR**2)

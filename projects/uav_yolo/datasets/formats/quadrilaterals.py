"""Validating labelled quadrilaterals, and fitting oriented boxes to them."""

from collections.abc import Callable

import numpy as np

from uav_yolo.core.errors import UserError
from uav_yolo.core.geometry import enclose_polygons
from uav_yolo.core.oriented import fit_oriented_boxes
from uav_yolo.datasets.findings import FLAT_POLYGON, Finding

# Rounded coordinates leave collinear corners this many pixels off their line.
_MIN_THICKNESS = 0.02


def convert_quadrilaterals(
    quadrilaterals: np.ndarray, get_location: Callable[[int], str]
) -> tuple[np.ndarray, np.ndarray, list[Finding]]:
    """Return the enclosing boxes and oriented boxes of (n, 4, 2) corners, and a warning for each flat one.

    Published data sets contain flat polygons, so these become empty boxes, which are not trained on.

    Args:
        get_location: Returns the file and row of the quadrilateral at an index.

    Raises:
        UserError: Two edges of a quadrilateral cross, which suggests another column order.
    """
    boxes, oriented_boxes = enclose_polygons(quadrilaterals), fit_oriented_boxes(quadrilaterals)
    is_flat = oriented_boxes[:, 3] < _MIN_THICKNESS
    if (is_crossed := _find_crossed(quadrilaterals) & ~is_flat).any():
        raise UserError(
            f"{get_location(int(is_crossed.argmax()))}: a crossed polygon. List its corners in order along its outline."
        )
    oriented_boxes[is_flat, 3] = 0
    boxes[is_flat] = np.tile(oriented_boxes[is_flat, :2], 2)
    return boxes, oriented_boxes, [Finding(FLAT_POLYGON, get_location(row)) for row in np.flatnonzero(is_flat).tolist()]


def _find_crossed(quadrilaterals: np.ndarray) -> np.ndarray:
    """A simple quadrilateral turns the same way at three or four corners; a crossed one, each way at two."""
    edges = np.roll(quadrilaterals, -1, axis=1) - quadrilaterals
    next_edges = np.roll(edges, -1, axis=1)
    turns = edges[..., 0] * next_edges[..., 1] - edges[..., 1] * next_edges[..., 0]
    return ((turns > 0).sum(axis=1) == 2) & ((turns < 0).sum(axis=1) == 2)

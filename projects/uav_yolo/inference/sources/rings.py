"""Rings of longitudes and latitudes as RFC 7946 geometries."""

import itertools

import numpy as np

DEGREE_DECIMALS = 9
ANTIMERIDIAN = 180


def wrap_longitudes[Degrees: (np.ndarray, np.floating)](longitudes: Degrees) -> Degrees:
    """The equivalent values from -180 to 180."""
    return longitudes - 360 * np.round(longitudes / 360)


def create_polygon_geometry(corners: np.ndarray) -> dict:
    """A `Polygon` of the (n, 2) convex `corners`, or a `MultiPolygon` of its two parts if it spans the antimeridian."""
    # Offsets from the first corner are continuous across the antimeridian.
    offsets = np.column_stack([wrap_longitudes(corners[:, 0] - corners[0, 0]), corners[:, 1] - corners[0, 1]])
    x, y = offsets.T
    is_clockwise = x[:-1] @ y[1:] < x[1:] @ y[:-1]
    ring = np.vstack([offsets, offsets[:1]])[:: -1 if is_clockwise else 1] + corners[0]
    ring[:, 0] -= 360 * np.floor((ring[:, 0].min() + ANTIMERIDIAN) / 360)
    if ring[:, 0].max() <= ANTIMERIDIAN:
        return {"type": "Polygon", "coordinates": [ring.round(DEGREE_DECIMALS).tolist()]}
    parts = _clip_ring(ring, side=-1), _clip_ring(ring, side=1) - (360, 0)
    return {"type": "MultiPolygon", "coordinates": [[part.round(DEGREE_DECIMALS).tolist()] for part in parts]}


def _clip_ring(ring: np.ndarray, side: int) -> np.ndarray:
    """The closed part of a closed ring that is west (`side` -1) or east (1) of longitude 180."""
    points = []
    for start, end in itertools.pairwise(ring):
        start_distance, end_distance = side * (start[0] - ANTIMERIDIAN), side * (end[0] - ANTIMERIDIAN)
        if start_distance >= 0:
            points.append(start)
        if start_distance * end_distance < 0:
            points.append(start + (end - start) * start_distance / (start_distance - end_distance))
    return np.array([*points, points[0]])

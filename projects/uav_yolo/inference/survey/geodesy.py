"""Conversions between WGS 84 and metres east and north of a local origin."""

from dataclasses import dataclass

import numpy as np
from pyproj import Geod

from uav_yolo.inference.sources.rings import DEGREE_DECIMALS

_ELLIPSOID = Geod(ellps="WGS84")


@dataclass(frozen=True)
class LocalFrame:
    """The azimuthal equidistant projection about a point. It has no zone borders, and holds at the antimeridian."""

    longitude: float
    latitude: float

    def convert_to_metres(self, coordinates: np.ndarray) -> np.ndarray:
        """From (..., 2) longitude, latitude to east, north."""
        azimuths, _, distances = _ELLIPSOID.inv(*self._repeat_origin(coordinates), *coordinates.reshape(-1, 2).T)
        angles = np.radians(azimuths)
        return np.column_stack([distances * np.sin(angles), distances * np.cos(angles)]).reshape(coordinates.shape)

    def convert_to_degrees(self, points: np.ndarray) -> np.ndarray:
        """From (..., 2) east, north to longitude, latitude. NaN stays NaN."""
        east, north = points.reshape(-1, 2).T
        azimuths, distances = np.degrees(np.arctan2(east, north)), np.hypot(east, north)
        longitudes, latitudes, _ = _ELLIPSOID.fwd(*self._repeat_origin(points), azimuths, distances)
        return np.column_stack([longitudes, latitudes]).reshape(points.shape).round(DEGREE_DECIMALS)

    def _repeat_origin(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        count = points.size // 2
        return np.full(count, self.longitude), np.full(count, self.latitude)

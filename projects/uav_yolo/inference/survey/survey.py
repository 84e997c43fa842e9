"""The result of a survey, and its GeoJSON features."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uav_yolo.inference.sources.rings import create_polygon_geometry
from uav_yolo.inference.survey.geodesy import LocalFrame
from uav_yolo.inference.survey.objects import SurveyObject
from uav_yolo.inference.survey.views import GroundView


@dataclass(frozen=True)
class Site:
    """The views that are near enough to each other to share a `frame`, and their objects."""

    frame: LocalFrame
    views: list[GroundView]
    objects: list[SurveyObject]
    unconfirmed_objects: list[SurveyObject]


@dataclass(frozen=True)
class Survey:
    """The distinct objects of a set of photos and mosaics.

    Attributes:
        unlocated: For each source that is not on the map, the reason, as a clause.
        notes: Sentences on what was corrected or left out.
    """

    classes: Sequence[str]
    sites: list[Site]
    unlocated: dict[str, str]
    notes: list[str]

    def count_objects(self) -> Counter[str]:
        return Counter(self.classes[item.label] for site in self.sites for item in site.objects)

    def get_coordinates(self, source: str) -> np.ndarray | None:
        """The (n, 2) longitude and latitude of a source's detections, NaN near the horizon; None if it is unlocated."""
        if source not in self._views_by_source:
            return None
        frame, view = self._views_by_source[source]
        return frame.convert_to_degrees(view.points)

    def iter_features(self) -> Iterator[dict]:
        """An RFC 7946 feature for each confirmed object. IDs start at 1."""
        objects = ((site.frame, item) for site in self.sites for item in site.objects)
        for feature_id, (frame, item) in enumerate(objects, start=1):
            geometry = create_polygon_geometry(frame.convert_to_degrees(item.polygon))
            properties = self.describe_object(frame, item)
            yield {"type": "Feature", "id": feature_id, "geometry": geometry, "properties": properties}

    def describe_object(self, frame: LocalFrame, item: SurveyObject) -> dict:
        longitude, latitude = frame.convert_to_degrees(item.position).tolist()
        return {
            "label": self.classes[item.label],
            "score": round(item.score, 5),
            "sightings": len(item.sightings),
            "misses": item.miss_count,
            "longitude": longitude,
            "latitude": latitude,
            "length_m": round(item.length, 2),
            "width_m": round(item.width, 2),
            "position_error_m": round(item.position_error, 2),
            "sources": [sighting.view.result.source for sighting in item.sightings],
        }

    @cached_property
    def _views_by_source(self) -> dict[str | None, tuple[LocalFrame, GroundView]]:
        return {view.result.source: (site.frame, view) for site in self.sites for view in site.views}

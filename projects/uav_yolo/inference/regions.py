"""Counting tracked objects at lines and in zones, which stay on the ground when the camera moves."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from uav_yolo.core.errors import UserError
from uav_yolo.core.extras import import_optional
from uav_yolo.inference.result import Result
from uav_yolo.inference.track_positions import MAX_ABSENT_FRAMES, PositionFilter

OUTSIDE_POSITION = -1e9

type RegionEvents = dict[str, list[int]]
"""The rows of a frame's result that moved `in` and `out` and, for a zone, that are `inside`."""


@dataclass(frozen=True)
class Region:
    """A line (two vertices) or a zone (three or more), in the pixels of the first frame."""

    name: str
    vertices: Sequence[tuple[float, float]]

    @property
    def is_line(self) -> bool:
        return len(self.vertices) == 2


class EventDetector:
    """Tests the position of each track against supervision's lines and zones. `conf` is the detector's."""

    def __init__(self, regions: Sequence[Region], conf: float) -> None:
        self.regions = regions
        self._supervision = import_optional("supervision")
        self._triggers = [self._create_trigger(region) for region in regions]
        self._position_filter = PositionFilter(conf)
        # Whether a track was last inside a zone, by the track's ID and the zone's index.
        self._zone_flags: dict[tuple[int, int], bool] = {}
        self._is_first_frame = True

    def update(self, result: Result, from_first_frame: np.ndarray) -> list[RegionEvents]:
        """The events of each region in the frame of `result`."""
        assert result.tracks is not None
        if self._is_first_frame:
            self._check_regions(result)
            self._is_first_frame = False
        rows = np.flatnonzero(result.tracks >= 0)
        tracks = result.tracks[rows]
        positions = np.nan_to_num(self._position_filter.update(result, rows, from_first_frame), nan=OUTSIDE_POSITION)
        active_tracks = self._position_filter.states
        self._zone_flags = {key: flag for key, flag in self._zone_flags.items() if key[0] in active_tracks}
        points = self._supervision.Detections(np.tile(positions, 2), tracker_id=tracks)
        events = []
        for index, (region, trigger) in enumerate(zip(self.regions, self._triggers, strict=True)):
            if region.is_line:
                masks = dict(zip(("in", "out"), trigger.trigger(points), strict=True))
            else:
                masks = self._compare_zone_flags(index, tracks.tolist(), trigger.trigger(points))
            events.append({name: rows[mask].tolist() for name, mask in masks.items()})
        return events

    def _create_trigger(self, region: Region) -> Any:
        sv = self._supervision
        anchors = [sv.Position.CENTER]
        if region.is_line:
            start, end = (sv.Point(*vertex) for vertex in region.vertices)
            return sv.LineZone(start, end, anchors, max_absent_frames=MAX_ABSENT_FRAMES)
        return sv.PolygonZone(np.round(region.vertices).astype(int), anchors)

    def _check_regions(self, result: Result) -> None:
        for region in self.regions:
            if (np.min(region.vertices, axis=0) >= (result.width, result.height)).any():
                raise UserError(
                    f"{region.name} is outside the {result.width} x {result.height} frame of {result.source}. "
                    "Give its vertices in the pixels of the first frame."
                )

    def _compare_zone_flags(self, index: int, tracks: list[int], is_inside: np.ndarray) -> dict[str, np.ndarray]:
        """An object that is first seen inside a zone has not entered it."""
        was_inside = is_inside.copy()
        for row, track in enumerate(tracks):
            was_inside[row] = self._zone_flags.get((track, index), is_inside[row])
            self._zone_flags[track, index] = is_inside[row]
        return {"in": is_inside & ~was_inside, "out": was_inside & ~is_inside, "inside": is_inside}


class RegionTally:
    """The counts of one region by class name.

    Attributes:
        counts: `in` and `out` are totals so far. `inside`, for a zone, is the occupancy in the latest frame.
        peak_occupancy: For a zone, the largest number of objects that were inside at once.
    """

    def __init__(self, region: Region, classes: Collection[str]) -> None:
        self.region, self.classes = region, classes
        self.counts: dict[str, Counter[str]] = {"in": Counter(), "out": Counter()}
        self.peak_occupancy = 0

    def update(self, events: RegionEvents, names: Sequence[str]) -> None:
        """`names` are the class names of the rows that `events` lists. Those not in `classes` are ignored."""
        for event, rows in events.items():
            counts = Counter(names[row] for row in rows if names[row] in self.classes)
            if event == "inside":
                self.counts[event] = counts
                self.peak_occupancy = max(self.peak_occupancy, counts.total())
            else:
                self.counts[event] += counts

    def to_dict(self) -> dict:
        return {"name": self.region.name} | {event: dict(counts) for event, counts in self.counts.items()}

    def format_totals(self) -> str:
        totals = (f"{counts.total():,} {event}" for event, counts in self.counts.items())
        return f"{self.region.name}: {', '.join(totals)}"

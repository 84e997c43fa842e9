"""The ground positions of a job's detections: from the survey of its still images, and from videos' flight logs."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from uav_yolo.core.errors import UserError
from uav_yolo.core.prefetch import prefetch
from uav_yolo.core.terminal import error_console
from uav_yolo.inference.outputs.plan import SourceType, Task
from uav_yolo.inference.outputs.records import COORDINATE_DECIMALS, Entry
from uav_yolo.inference.outputs.totals import FinalResults
from uav_yolo.inference.result import Result
from uav_yolo.inference.sources.rings import wrap_longitudes
from uav_yolo.inference.survey.builder import SurveyBuilder
from uav_yolo.inference.survey.page import write_survey_page
from uav_yolo.inference.survey.subtitles import FlightLog, read_flight_log
from uav_yolo.inference.survey.survey import Survey


class MapBuilder:
    """Takes photos while their pixels are in memory. Those of an earlier, interrupted run are read again."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._survey_builder = SurveyBuilder(classes)
        self._added_sources: set[str | None] = set()

    def add_photo(self, result: Result, pixels: np.ndarray | None = None) -> None:
        self._survey_builder.add_photo(result, pixels)
        self._added_sources.add(result.source)

    def build(self, results: FinalResults) -> ObjectMap:
        def add_entry(entry: Entry) -> None:
            if entry.task.source_type is SourceType.GEOTIFF:
                self._survey_builder.add_mosaic(entry.result)
            elif entry.result.source not in self._added_sources:
                self.add_photo(entry.result)

        for future in prefetch(add_entry, results.iter_still_entries()):
            future.result()
        return ObjectMap(self._survey_builder.build(), results)


class ObjectMap:
    """The positions of all detections, and the distinct objects.

    Attributes:
        unlocated: For each source that has no position, the reason.
    """

    def __init__(self, survey: Survey, results: FinalResults) -> None:
        self.survey, self._results = survey, results
        self.unlocated = dict(survey.unlocated)
        self._flight_logs: dict[str, FlightLog] = {}
        for task in results.tasks:
            if task.is_video:
                self._read_flight_log(task)

    @property
    def has_positions(self) -> bool:
        return bool(self._flight_logs or self.survey.sites)

    def locate_detections(self, entry: Entry) -> np.ndarray | None:
        if entry.task.is_still:
            return self.survey.get_coordinates(entry.task.name)
        log = self._flight_logs.get(entry.task.name)
        return log.locate_detections(entry.result) if log else None

    def iter_features(self) -> Iterator[dict]:
        yield from self.survey.iter_features()
        yield from self._track_features

    def count_objects(self) -> Counter[str]:
        return self.survey.count_objects() + Counter(feature["properties"]["label"] for feature in self._track_features)

    def save_page(self, path: Path) -> None:
        write_survey_page(path, self.survey)

    def _read_flight_log(self, task: Task) -> None:
        try:
            log = read_flight_log(task.input_paths[0]) if task.source_type is SourceType.VIDEO else None
        except UserError as error:
            error_console.print(f"warning: {error}")
            log = None
        if log is None:
            self.unlocated[task.name] = "it has no .SRT file with GPS positions"
        elif all(log.locate_detections(entry.result) is None for entry in self._results.iter_task_entries(task)):
            self.unlocated[task.name] = "its .SRT file lacks the height, the gimbal angles or the focal length"
        else:
            self._flight_logs[task.name] = log

    @cached_property
    def _track_features(self) -> list[dict]:
        tasks = [task for task in self._results.tasks if task.name in self._flight_logs]
        return [feature for task in tasks for feature in self._iter_track_features(task)]

    def _iter_track_features(self, task: Task) -> Iterator[dict]:
        """A point for each track, at the median of its positions."""
        sightings: defaultdict[tuple[int, str], array[float]] = defaultdict(lambda: array("d"))
        for entry in self._results.iter_task_entries(task):
            result = entry.result
            if result.tracks is None or (coordinates := self.locate_detections(entry)) is None:
                continue
            names = result.names
            for row in np.flatnonzero((result.tracks >= 0) & np.isfinite(coordinates).all(axis=1)):
                sightings[int(result.tracks[row]), names[row]].extend([*coordinates[row], result.scores[row]])
        for (track, label), values in sightings.items():
            longitudes, latitudes, scores = np.reshape(values, (-1, 3)).T
            position = wrap_longitudes(np.median(np.unwrap(longitudes, period=360))), np.median(latitudes)
            geometry = {"type": "Point", "coordinates": np.round(position, COORDINATE_DECIMALS).tolist()}
            properties = {"label": label, "score": round(float(scores.max()), 5), "sightings": len(scores)}
            properties |= {"track": track, "sources": [task.name]}
            yield {"type": "Feature", "geometry": geometry, "properties": properties}

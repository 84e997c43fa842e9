"""The final form of a job's results, read from its journal, and their totals."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from uav_yolo.inference.journal import Journal
from uav_yolo.inference.outputs.plan import Task
from uav_yolo.inference.outputs.records import Entry
from uav_yolo.inference.regions import Region, RegionTally
from uav_yolo.inference.result import Result, Scale


@dataclass
class Totals:
    """The totals of a job.

    Attributes:
        image_detections: The number of detections of each class name.
        video_detections: The same, summed over all frames or, with tracking, for distinct objects.
        image_scales, video_scales: The scale of each source.
        region_tallies: The counts of the lines and zones, by the name of the video.
    """

    image_count: int = 0
    frame_count: int = 0
    image_detections: Counter[str] = field(default_factory=Counter)
    video_detections: Counter[str] = field(default_factory=Counter)
    image_scales: list[Scale] = field(default_factory=list)
    video_scales: list[Scale] = field(default_factory=list)
    region_tallies: dict[str, list[RegionTally]] = field(default_factory=dict)


def select_classes(result: Result, names: Collection[str]) -> Result:
    is_selected = np.array([name in names for name in result.names], bool)
    tracks = None if result.tracks is None else result.tracks[is_selected]
    return replace(result, detections=result.detections[is_selected], tracks=tracks)


class FinalResults:
    """Gives each track its final class in all frames, and only then selects `classes` and counts by class."""

    def __init__(
        self, journal: Journal, tasks: Sequence[Task], classes: Collection[str], regions: Sequence[Region]
    ) -> None:
        self.journal, self.tasks, self.classes, self.regions = journal, tasks, classes, regions
        self._track_labels = {task.name: self._read_track_labels(task) for task in tasks if task.is_video}

    def iter_entries(self) -> Iterator[Entry]:
        for task in self.tasks:
            yield from self.iter_task_entries(task)

    def iter_still_entries(self) -> Iterator[Entry]:
        for task in self.tasks:
            if task.is_still:
                yield from self.iter_task_entries(task)

    def iter_task_entries(self, task: Task, tallies: Sequence[RegionTally] | None = None) -> Iterator[Entry]:
        """`tallies` are updated with the events of each frame."""
        tallies = self._create_tallies(task) if tallies is None else tallies
        for record in self.journal.iter_records(task.name):
            result = self._apply_track_labels(task, record.result)
            fields: dict[str, list[dict]] = {}
            for tally, events in zip(tallies, record.events, strict=True):
                tally.update(events, result.names)
                fields.setdefault("lines" if tally.region.is_line else "zones", []).append(tally.to_dict())
            yield Entry(task, select_classes(result, self.classes), fields)

    def compute_totals(self) -> Totals:
        totals = Totals()
        for result in (entry.result for entry in self.iter_still_entries()):
            totals.image_count += 1
            totals.image_detections += result.counts()
            totals.image_scales += filter(None, [result.scale])
        for task in self.tasks:
            if task.is_video:
                self._add_video_totals(task, totals)
        return totals

    def _add_video_totals(self, task: Task, totals: Totals) -> None:
        tallies = self._create_tallies(task)
        for position, entry in enumerate(self.iter_task_entries(task, tallies)):
            totals.frame_count += 1
            if position == 0:
                totals.video_scales += filter(None, [entry.result.scale])
                totals.region_tallies[task.name] = tallies
            if entry.result.tracks is None:
                totals.video_detections += entry.result.counts()
        track_names = (self.journal.classes[label] for label in self._track_labels[task.name].values())
        totals.video_detections.update(name for name in track_names if name in self.classes)

    def _create_tallies(self, task: Task) -> list[RegionTally]:
        return [RegionTally(region, self.classes) for region in self.regions if task.is_video]

    def _read_track_labels(self, task: Task) -> dict[int, int]:
        """The tracker labels each row with its track's best class so far, so the last row has the final class."""
        labels: dict[int, int] = {}
        for record in self.journal.iter_records(task.name):
            if record.result.tracks is None:
                break
            rows = zip(record.result.tracks.tolist(), record.result.labels.tolist(), strict=True)
            labels.update((track, label) for track, label in rows if track >= 0)
        return labels

    def _apply_track_labels(self, task: Task, result: Result) -> Result:
        if result.tracks is None:
            return result
        rows = zip(result.tracks.tolist(), result.labels.tolist(), strict=True)
        labels = np.array([self._track_labels[task.name].get(track, label) for track, label in rows], np.int64)
        return replace(result, detections=replace(result.detections, labels=labels))

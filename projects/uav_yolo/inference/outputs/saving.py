"""Writing every requested result file from a job's journal."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from uav_yolo.core.files import write_text
from uav_yolo.inference.outputs import records
from uav_yolo.inference.outputs.plan import YOLO_CLASSES_FILE, OutputOptions
from uav_yolo.inference.outputs.totals import FinalResults

if TYPE_CHECKING:
    from uav_yolo.inference.outputs.maps import MapBuilder, ObjectMap


@dataclass
class SavedResults:
    """`error` is the first one. A full disk does not prevent the files that are on another."""

    paths: list[Path] = field(default_factory=list)
    object_map: ObjectMap | None = None
    error: OSError | None = None

    def save_file(self, path: Path | None, write: Callable[[Path], None]) -> None:
        try:
            if path:
                write(path)
                self.paths.append(path)
        except OSError as error:
            self.error = self.error or error


def save_results(
    results: FinalResults, outputs: OutputOptions, map_builder: MapBuilder | None, is_oriented: bool
) -> SavedResults:
    """The files that need the map come last, since a stopped job may be killed before it is built."""
    saved = SavedResults()
    saved.save_file(outputs.json, lambda path: records.write_json_results(path, results.iter_entries()))
    saved.save_file(outputs.mot, partial(_save_mot, results))
    saved.save_file(outputs.coco, partial(_save_coco, results))
    saved.save_file(outputs.yolo, partial(_save_yolo, results))
    with suppress(OSError):  # On a full disk, only the list of the label files is lost.
        results.journal.commit()
    if map_builder:
        saved.object_map = object_map = map_builder.build(results)
        locate = object_map.locate_detections if object_map.has_positions else None
        entries = results.iter_entries()
        saved.save_file(outputs.csv, lambda path: records.write_csv_results(path, entries, is_oriented, locate))
        saved.save_file(outputs.geojson, lambda path: records.write_geojson(path, object_map.iter_features()))
        saved.save_file(outputs.html, object_map.save_page)
    return saved


def _save_mot(results: FinalResults, path: Path) -> None:
    records.write_mot_results(path, results.iter_entries())
    results.journal.add_written_file(path)


def _save_coco(results: FinalResults, path: Path) -> None:
    records.write_coco_labels(path, results.iter_still_entries(), results.journal.classes)
    results.journal.add_written_file(path)


def _save_yolo(results: FinalResults, directory: Path) -> None:
    def save_label_file(path: Path, text: str) -> None:
        # The user may have corrected the labels of an interrupted job.
        if not path.exists() or results.journal.owns_file(path):
            write_text(path, text)
            results.journal.add_written_file(path)

    save_label_file(directory / YOLO_CLASSES_FILE, records.format_yolo_classes(results.journal.classes))
    for entry in results.iter_still_entries():
        assert entry.task.label_path
        save_label_file(entry.task.label_path, records.format_yolo_labels(entry.result))

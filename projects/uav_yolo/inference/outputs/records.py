"""The formats of result files. Each writer iterates over its input once, so memory does not grow with a video."""

import csv
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

import numpy as np

from uav_yolo.core.files import atomic_write, escape_csv_cell
from uav_yolo.core.geometry import convert_xyxy_to_cxcywh, convert_xyxy_to_xywh, normalize_boxes
from uav_yolo.core.oriented import clip_oriented_corners
from uav_yolo.inference.outputs.plan import Task
from uav_yolo.inference.result import Result

CSV_COLUMNS = ("source", "frame", "time", "track", "label", "score", "x1", "y1", "x2", "y2")
ORIENTED_COLUMNS = ("angle", *(f"polygon_{axis}{corner}" for corner in range(1, 5) for axis in "xy"))
COORDINATE_COLUMNS = ("longitude", "latitude")
COORDINATE_DECIMALS = 7


@dataclass(frozen=True)
class Entry:
    """The final result of one image or frame of `task`. `fields` are added to its JSON."""

    task: Task
    result: Result
    fields: dict = field(default_factory=dict)


type Locator = Callable[[Entry], np.ndarray | None]
"""Returns the (n, 2) longitudes and latitudes of an entry's detections, NaN or None where they are unknown."""


def write_json_results(path: Path, entries: Iterable[Entry]) -> None:
    with _open_text_file(path) as file, _open_json_list(file, "[", "]") as append:
        for entry in entries:
            append(entry.result.to_dict() | entry.fields)


def write_geojson(path: Path, features: Iterable[dict]) -> None:
    with (
        _open_text_file(path) as file,
        _open_json_list(file, '{"type": "FeatureCollection", "features": [', "]}") as append,
    ):
        for feature in features:
            append(feature)


def write_csv_results(path: Path, entries: Iterable[Entry], is_oriented: bool, locate: Locator | None) -> None:
    """One row for each detection. `angle` is in clockwise degrees."""
    with _open_text_file(path) as file:
        writer = csv.writer(file)
        writer.writerow(CSV_COLUMNS + ORIENTED_COLUMNS * is_oriented + COORDINATE_COLUMNS * bool(locate))
        for entry in entries:
            result = entry.result
            source_cells = escape_csv_cell(result.source or ""), result.frame, result.time
            coordinates = locate(entry) if locate else None
            for index, row in enumerate(result.to_dict()["detections"]):
                cells = [*source_cells, row.get("track"), escape_csv_cell(row["label"]), row["score"], *row["box"]]
                if result.oriented_boxes is not None:
                    cells += [np.degrees(result.oriented_boxes[index, 4]).round(2), *itertools.chain(*row["polygon"])]
                if coordinates is not None and np.isfinite(coordinates[index]).all():
                    cells += [f"{degrees:.{COORDINATE_DECIMALS}f}" for degrees in coordinates[index]]
                elif locate:
                    cells += [None] * len(COORDINATE_COLUMNS)
                writer.writerow(cells)


def write_mot_results(path: Path, entries: Iterable[Entry]) -> None:
    """MOTChallenge rows of the confirmed tracks. Its frames and IDs start at 1."""
    with _open_text_file(path) as file:
        for result in (entry.result for entry in entries):
            if result.frame is None or result.tracks is None:
                continue
            boxes = convert_xyxy_to_xywh(result.boxes)
            for track, box, score in zip(result.tracks, boxes, result.scores, strict=True):
                if track >= 0:
                    box_cells = ",".join(f"{value:.2f}" for value in box)
                    file.write(f"{result.frame + 1},{track + 1},{box_cells},{score:.5f},-1,-1,-1\n")


def write_coco_labels(path: Path, entries: Iterable[Entry], classes: Sequence[str]) -> None:
    """A COCO data set whose IDs start at 1. An oriented box is the `segmentation`, which `bbox` encloses."""
    images = []
    annotation_ids = itertools.count(1)
    with _open_text_file(path) as file:
        with _open_json_list(file, '{"annotations": [', "],") as append:
            for image_id, entry in enumerate(entries, start=1):
                result, file_name = entry.result, entry.task.relative_path.as_posix()
                images.append({"id": image_id, "file_name": file_name, "width": result.width, "height": result.height})
                for annotation in _iter_coco_annotations(result):
                    append({"id": next(annotation_ids), "image_id": image_id, **annotation})
        categories = [{"id": category_id, "name": name} for category_id, name in enumerate(classes, start=1)]
        file.write(f'"images": {_encode_json(images)},\n"categories": {_encode_json(categories)}}}\n')


def format_yolo_labels(result: Result) -> str:
    """YOLO rows or, for oriented boxes, YOLO-OBB rows. Other readers reject corners outside the image."""
    size = result.width, result.height
    if result.polygons is None:
        rows = convert_xyxy_to_cxcywh(normalize_boxes(result.boxes.astype(float), size))
    else:
        rows = (clip_oriented_corners(result.polygons, size) / size).reshape(-1, 8)
    lines = (" ".join(f"{value:.7f}" for value in row) for row in rows)
    return "".join(f"{label} {line}\n" for label, line in zip(result.labels, lines, strict=True))


def format_yolo_classes(classes: Sequence[str]) -> str:
    return "".join(f"{' '.join(name.splitlines())}\n" for name in classes)


def _iter_coco_annotations(result: Result) -> Iterator[dict]:
    for index, row in enumerate(result.to_dict()["detections"]):
        box = convert_xyxy_to_xywh(np.array(row["box"])).round(2).tolist()
        annotation = {"category_id": int(result.labels[index]) + 1, "bbox": box, "area": round(box[2] * box[3], 2)}
        if result.oriented_boxes is not None:
            annotation["area"] = round(float(result.oriented_boxes[index, 2:4].prod()), 2)
            annotation["segmentation"] = [list(itertools.chain(*row["polygon"]))]
        yield annotation | {"iscrowd": 0, "score": row["score"]}


@contextmanager
def _open_text_file(path: Path) -> Iterator[TextIO]:
    # File names need not be valid Unicode.
    with (
        atomic_write(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        yield file


@contextmanager
def _open_json_list(file: TextIO, prefix: str, suffix: str) -> Iterator[Callable[[object], None]]:
    separator = "\n"

    def append(item: object) -> None:
        nonlocal separator
        file.write(separator + _encode_json(item))
        separator = ",\n"

    file.write(prefix)
    yield append
    file.write(f"\n{suffix}\n")


def _encode_json(item: object) -> str:
    return json.dumps(item, ensure_ascii=False, allow_nan=False)

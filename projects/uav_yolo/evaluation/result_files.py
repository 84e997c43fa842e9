"""Reads any detector's results for a data set: COCO JSON, VisDrone's files or DOTA's Task 1 files."""

import io
import json
import sys
from array import array
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uav_yolo.core.detections import Detections
from uav_yolo.core.errors import UserError
from uav_yolo.core.geometry import convert_xywh_to_xyxy
from uav_yolo.core.images import list_images
from uav_yolo.core.oriented import fit_oriented_boxes
from uav_yolo.datasets.formats import visdrone
from uav_yolo.datasets.formats.coco_json import parse_id
from uav_yolo.datasets.formats.json_limits import read_json_text
from uav_yolo.datasets.formats.source import MAX_COORDINATE
from uav_yolo.datasets.formats.text import MEGABYTE, parse_number, read_text
from uav_yolo.datasets.reading import DataSet
from uav_yolo.datasets.table import BoxTable
from uav_yolo.evaluation import results, submission
from uav_yolo.evaluation.agreement import Agreement
from uav_yolo.evaluation.submission import Submission

MAX_DOTA_DETECTIONS = 5_000_000
MAX_DOTA_FILE_BYTES = 256 * MEGABYTE
# A result is an object and the array of its box.
MAX_JSON_CONTAINERS = 10_000_000


class _ParsedResults(NamedTuple):
    """`pair_with_images` gives each way in which `image_ids` can name a table's images, or raises `UserError`."""

    image_ids: Collection[str]
    pair_with_images: Callable[[str, BoxTable], list[Submission]]


def read_results(
    path: Path, dataset: DataSet, split: str | None = None, *, allow_missing: bool = False
) -> tuple[str, Submission]:
    """The split and its detections.

    Where the image ids fit both splits, or both a COCO file's ids and its numeric file names, the pairing is the one
    in which more objects are detected.

    Args:
        path: A `.json` file, or a directory or `.zip` file of text files.
        split: Default: that of "val" and "test" which has more of the results' images.
        allow_missing: Count a missing text file as an empty one.

    Raises:
        UserError: The results are malformed, or are for other images or classes than the data's.
    """
    if path.suffix.lower() == ".json":
        return _select_pairing(path, _parse_coco_results(path), dataset, split)
    with submission.open_results_directory(path) as directory:
        files = list_images(directory, recursive=True, suffixes={".txt"}) if directory.is_dir() else []
        if not files:
            raise UserError(f"{path} is not a .json file, or a directory or .zip file with .txt files. Check the path.")
        if dota_files := [file for file in files if file.name.startswith(results.DOTA_FILE_PREFIX)]:
            parsed = _parse_dota_results(directory, dota_files, dataset, allow_missing)
        else:
            files_by_name = {file.relative_to(directory).with_suffix("").as_posix(): file for file in files}
            parsed = _ParsedResults(files_by_name, partial(_pair_visdrone, directory, files_by_name, allow_missing))
        return _select_pairing(path, parsed, dataset, split)


def _select_pairing(
    path: Path, parsed: _ParsedResults, dataset: DataSet, requested_split: str | None
) -> tuple[str, Submission]:
    """The earlier pairing wins a tie."""
    pairings, errors = [], []
    for split in [requested_split] if requested_split else _list_likely_splits(dataset, parsed.image_ids):
        table = dataset.read(split)
        try:
            candidates = parsed.pair_with_images(split, table)
        except UserError as error:
            errors.append(error)
            continue
        pairings += [(Agreement.measure(table, candidate.detections), split, candidate) for candidate in candidates]
    if not pairings:
        raise errors[0]
    agreement, split, selected = max(pairings, key=lambda pairing: pairing[0].match_count)
    return split, selected.with_agreement_notes(path, agreement)


def _pair_visdrone(
    directory: Path, files_by_name: Mapping[str, Path], allow_missing: bool, split: str, table: BoxTable
) -> list[Submission]:
    names = results.list_image_names(table)
    notes = list(submission.check_pairing(names, files_by_name.keys(), directory, allow_missing))
    detections = submission.read_result_files(names, files_by_name)
    notes += submission.check_rows(names, detections)
    categories = results.get_visdrone_categories(table.classes)
    used_categories = np.concatenate([rows.labels for rows in detections]) + 1
    if len(unknown_categories := np.setdiff1d(used_categories, categories)):
        expected = ", ".join(f"{number} ({name})" for number, name in zip(categories[1:], table.classes, strict=False))
        raise UserError(f"{directory} has the category {unknown_categories[0]}, but the data's are {expected}.")
    labels_by_category = np.zeros(visdrone.OTHERS + 1, np.int64)
    labels_by_category[categories] = np.arange(-1, len(table.classes) + 1)
    detections = [replace(rows, labels=labels_by_category[rows.labels + 1]) for rows in detections]
    return [Submission(table, detections, notes)]


def _parse_dota_results(
    directory: Path, files: Sequence[Path], dataset: DataSet, allow_missing: bool
) -> _ParsedResults:
    expected_names = results.list_dota_file_names(dataset.classes)
    labels_by_name = {name.casefold(): label for label, name in enumerate(expected_names)}
    image_ids, numbers, labels, read_labels = [], array("d"), [], set()
    for file in files:
        label = labels_by_name.get(file.name.casefold())
        if label is None or label in read_labels:
            raise UserError(f"{file} is unexpected. The classes need one each of {', '.join(expected_names)}.")
        read_labels.add(label)
        for image_name, row in _iter_dota_rows(file):
            image_ids.append(sys.intern(image_name))
            numbers.extend(row)
            labels.append(label)
            if len(labels) > MAX_DOTA_DETECTIONS:
                raise submission.create_detection_limit_error(directory, MAX_DOTA_DETECTIONS)
    missing_names = ", ".join(name for label, name in enumerate(expected_names) if label not in read_labels)
    if missing_names and not allow_missing:
        raise UserError(f"{directory} has no {missing_names}. Add an empty file for a class without detections.")

    values = np.array(numbers).reshape(-1, 9)
    oriented_boxes = fit_oriented_boxes(values[:, 1:].reshape(-1, 4, 2))
    detections = Detections.from_boxes(oriented_boxes, values[:, 0], np.array(labels, np.int64))
    return _ParsedResults(set(image_ids), partial(_group_by_image, directory, image_ids, detections))


def _iter_dota_rows(path: Path) -> Iterator[tuple[str, list[float]]]:
    """Each row's image name, which may contain spaces, and its score and corners."""
    for line_number, line in enumerate(io.StringIO(read_text(path, MAX_DOTA_FILE_BYTES)), start=1):
        if not (fields := line.strip().rsplit(maxsplit=9)):
            continue
        try:
            if len(fields) != 10:
                raise ValueError(f"it has {len(fields)} fields")
            row = [parse_number(field) for field in fields[1:]]
        except ValueError as error:
            raise UserError(f"{path}, line {line_number}: {error}. Expected image score x1 y1 ... x4 y4.") from None
        yield fields[0], row


def _parse_coco_results(path: Path) -> _ParsedResults:
    format_hint = "Expected a list of objects with image_id, category_id, score, and bbox or polygon."
    try:
        records = json.loads(read_json_text(path, MAX_JSON_CONTAINERS))
        if not isinstance(records, list):
            raise TypeError("it is not a list")
        image_ids, category_ids = (
            [str(parse_id(record[key])) for record in records] for key in ("image_id", "category_id")
        )
        scores = _convert_to_array([[record["score"]] for record in records], 1, "score")[:, 0]
        boxes = _read_coco_boxes(records)
    except KeyError as error:
        raise UserError(f"{path} has a result without {error}. {format_hint}") from None
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise UserError(f"{path} is not COCO results JSON: {error}. {format_hint}") from None

    def pair_with_images(split: str, table: BoxTable) -> list[Submission]:
        detections = Detections.from_boxes(boxes, scores, _convert_category_ids(path, category_ids, table))
        return _group_by_image(path, image_ids, detections, split, table)

    return _ParsedResults(set(image_ids), pair_with_images)


def _convert_category_ids(path: Path, category_ids: Sequence[str], table: BoxTable) -> np.ndarray:
    labels_by_id = {str(key): label for label, key in enumerate(results.list_category_ids(table)) if key is not None}
    if unknown_ids := sorted(set(category_ids) - labels_by_id.keys()):
        categories = ", ".join(f"{key} ({table.classes[label]})" for key, label in labels_by_id.items())
        raise UserError(f"{path} has the category_id {unknown_ids[0]}, but the data's categories are {categories}.")
    return np.array([labels_by_id[category_id] for category_id in category_ids], np.int64)


def _read_coco_boxes(records: Sequence[dict]) -> np.ndarray:
    """(n, 5) oriented boxes if the results have corners, and otherwise (n, 4) upright ones."""
    # Ultralytics writes an oriented detection's corners as `poly`.
    for key in ("polygon", "poly"):
        if any(key in record for record in records):
            corners = _convert_to_array([record[key] for record in records], 8, key)
            return fit_oriented_boxes(corners.reshape(-1, 4, 2))
    xywh_boxes = _convert_to_array([record["bbox"] for record in records], 4, "bbox")
    if (xywh_boxes[:, 2:] < 0).any():
        raise ValueError("a bbox, which is left, top, width and height, has a negative size")
    return convert_xywh_to_xyxy(xywh_boxes)


def _convert_to_array(values: Sequence, column_count: int, key: str) -> np.ndarray:
    numbers = np.array(values, np.float64)
    if numbers.size != len(values) * column_count or not (np.abs(numbers) <= MAX_COORDINATE).all():
        raise ValueError(f"each {key} must have {column_count} finite number{'s' if column_count > 1 else ''}")
    return numbers.reshape(-1, column_count)


def _list_likely_splits(dataset: DataSet, image_ids: Collection[str]) -> list[str]:
    """Those of the validation and test splits that have the most of `image_ids`."""
    splits = dict.fromkeys([dataset.validation_split, *{"test"}.intersection(dataset.splits)])
    counts = {
        split: max(len(index.keys() & image_ids) for index in _list_image_indices(dataset.read(split)))
        for split in splits
    }
    return [split for split, count in counts.items() if count == max(counts.values())]


def _list_image_indices(table: BoxTable) -> list[Mapping[str, int]]:
    """Each image's index by its COCO id, if it has one, and by its name, which may be a number without leading zeros.

    The two are never mixed: the image with the id 1 may be `0.jpg`.
    """
    names = results.list_image_names(table)
    indices_by_number = {str(int(name)): index for index, name in enumerate(names) if name.isdecimal()}
    indices_by_name = indices_by_number | {name: index for index, name in enumerate(names)}
    if not table.image_ids:
        return [indices_by_name]
    return [{str(image_id): index for index, image_id in enumerate(table.image_ids)}, indices_by_name]


def _group_by_image(
    path: Path, image_ids: Sequence[str], detections: Detections, split: str, table: BoxTable
) -> list[Submission]:
    """One submission for each index that has all of `image_ids`, which has one entry for each row of `detections`."""
    submissions, unknown_id_sets = [], []
    for indices_by_id in _list_image_indices(table):
        if unknown_ids := set(image_ids) - indices_by_id.keys():
            unknown_id_sets.append(unknown_ids)
            continue
        image_indices = np.array([indices_by_id[image_id] for image_id in image_ids], np.int64)
        order = np.lexsort((-detections.scores, image_indices))
        offsets = image_indices[order].searchsorted(np.arange(len(table) + 1))
        submissions.append(Submission(table, [detections[order[start:stop]] for start, stop in pairwise(offsets)], []))
    if not submissions:
        unknown_ids = min(unknown_id_sets, key=len)
        example_id = (table.image_ids or results.list_image_names(table))[0]
        raise UserError(
            f"{path} has results for the image {min(unknown_ids)!r:.80}, which the {split} split does not have. "
            f"Its images have ids such as {example_id!r}. Specify the data that the results are for."
        )
    return submissions

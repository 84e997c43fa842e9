"""Writes detections in the formats that other evaluators read."""

import json
import os
import pickle
import re
import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from uav_yolo.core.detections import Detections
from uav_yolo.core.errors import UserError
from uav_yolo.core.files import atomic_write, write_text
from uav_yolo.core.geometry import compute_corners, compute_oriented_corners
from uav_yolo.datasets.formats import visdrone
from uav_yolo.datasets.table import BoxTable
from uav_yolo.evaluation.boxes import COORDINATE_DECIMALS, FlatDetections

DOTA_FILE_PREFIX = "Task1_"
_ROW_END = ",-1,-1"


def write_visdrone(output_path: Path, table: BoxTable, detections: Sequence[Detections]) -> None:
    """Write a submission: one file for each image, in descending score, and empty if nothing was detected.

    `output_path` is a directory or a `.zip` file. The format has no angle, so an oriented box is enclosed.

    Classes that all have VisDrone's names get its categories; any others are numbered from 1. A label outside
    the classes becomes category 0 if negative, otherwise 11.

    Raises:
        UserError: There are more than ten classes, or a file that is not a result file would be overwritten.
    """
    flat = FlatDetections.concatenate(table, detections)
    category_indices = flat.labels.clip(-1, len(table.classes)) + 1
    categories = get_visdrone_categories(table.classes)[category_indices]
    columns = *_convert_to_xywh(flat).T.tolist(), flat.scores.tolist(), categories.tolist()
    lines = [",".join(map(str, row)) + f"{_ROW_END}\n" for row in zip(*columns, strict=True)]
    texts = {
        f"{name}.txt": "".join(lines[start:stop])
        for name, (start, stop) in zip(list_image_names(table), pairwise(flat.offsets), strict=True)
    }
    for file_name in texts:
        _check_is_result_file(output_path / file_name)
    _write_text_files(output_path, texts)


def write_dota(output_path: Path, table: BoxTable, detections: Sequence[Detections]) -> None:
    """Write DOTA's Task 1 files, one for each class, into a directory or a `.zip` file.

    A row is the image's name, the score and the four corners.
    """
    flat = FlatDetections.concatenate(table, detections)
    image_names = list_image_names(table)
    rows = np.column_stack([flat.scores, _compute_polygons(flat).reshape(-1, 8)])
    texts = {}
    for label, file_name in enumerate(list_dota_file_names(table.classes)):
        is_of_class = flat.labels == label
        class_rows = zip(flat.image_indices[is_of_class].tolist(), rows[is_of_class].tolist(), strict=True)
        texts[file_name] = "".join(f"{image_names[index]} {' '.join(map(str, row))}\n" for index, row in class_rows)
    _write_text_files(output_path, texts)


def write_coco(path: Path, table: BoxTable, detections: Sequence[Detections]) -> None:
    """Write COCO results JSON, omitting detections that have no category.

    Where the table has no ids, an image's id is its file's stem and categories count from 1. An oriented detection
    has its corners as `polygon` and as `segmentation`, and `bbox` encloses them.
    """
    flat = FlatDetections.concatenate(table, detections)
    image_ids = table.image_ids or list_image_names(table)
    category_ids = dict(enumerate(list_category_ids(table)))
    columns = flat.image_indices, flat.labels, _convert_to_xywh(flat), flat.scores
    results = [
        {"image_id": image_ids[image_index], "category_id": category_ids.get(label), "bbox": box, "score": score}
        for image_index, label, box, score in zip(*(column.tolist() for column in columns), strict=True)
    ]
    if flat.oriented_boxes is not None:
        for result, polygon in zip(results, _compute_polygons(flat), strict=True):
            result |= {"polygon": polygon.tolist(), "segmentation": [polygon.ravel().tolist()]}
    results = [result for result in results if result["category_id"] is not None]
    write_text(path, json.dumps(results, ensure_ascii=False, separators=(",", ":")) + "\n")


def write_mmdetection_pickle(path: Path, table: BoxTable, detections: Sequence[Detections]) -> None:
    """Write the list that MMDetection's `tools/test.py --out` does, with one dict of tensors for each image."""
    from uav_yolo.models.postprocessing import convert_to_instances

    samples = [
        {
            "img_id": table.image_ids[index] if table.image_ids else index,
            "img_path": str(table.images[index]),
            "ori_shape": tuple(table.sizes[index, ::-1].tolist()),
            "pred_instances": convert_to_instances(image_detections).to_dict(),
        }
        for index, image_detections in enumerate(detections)
    ]
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(pickle.dumps(samples))


def list_category_ids(table: BoxTable) -> Sequence[int | str | None]:
    """The COCO category of each label."""
    return table.category_ids or range(1, len(table.classes) + 1)


def list_dota_file_names(classes: Sequence[str]) -> list[str]:
    """A character that a file name cannot have becomes a hyphen."""
    names = [re.sub(r'[\\/:*?"<>|\x00-\x1f]', "-", name) for name in classes]
    if name := _find_duplicate(names):
        raise UserError(f"two classes would share the file {DOTA_FILE_PREFIX}{name}.txt. Rename one.")
    return [f"{DOTA_FILE_PREFIX}{name}.txt" for name in names]


def is_zip_path(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def _write_text_files(output_path: Path, texts: Mapping[str, str]) -> None:
    if is_zip_path(output_path):
        _check_is_result_archive(output_path)
        with atomic_write(output_path) as path, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for file_name, text in texts.items():
                archive.writestr(file_name, text)
        return
    # An interrupted run then leaves missing files, which `score` reports, not a mix of two models' results.
    for file_name in texts:
        (output_path / file_name).unlink(missing_ok=True)
    for file_name, text in texts.items():
        write_text(output_path / file_name, text)


def _compute_polygons(flat: FlatDetections) -> np.ndarray:
    oriented_boxes = flat.oriented_boxes
    polygons = compute_corners(flat.boxes) if oriented_boxes is None else compute_oriented_corners(oriented_boxes)
    return polygons.round(COORDINATE_DECIMALS)


def _convert_to_xywh(flat: FlatDetections) -> np.ndarray:
    """(n, 4) left, top, width and height, with enough digits that no match changes."""
    return np.hstack([flat.boxes[:, :2].round(COORDINATE_DECIMALS), flat.sizes])


def get_visdrone_categories(classes: Sequence[str]) -> np.ndarray:
    """The category of each label from -1 to `len(classes)`."""
    if len(classes) > len(visdrone.CLASSES):
        raise UserError(
            f"VisDrone result files support ten classes, but there are {len(classes)}. Write COCO JSON instead."
        )
    names = visdrone.CLASSES if set(classes) <= set(visdrone.CLASSES) else classes
    return np.array([0, *(names.index(name) + 1 for name in classes), visdrone.OTHERS])


def list_image_names(table: BoxTable) -> list[str]:
    """The images' stems or, if those are not unique, their paths relative to their common directory."""
    names = [image.stem for image in table.images]
    if _find_duplicate(names):
        root = os.path.commonpath([image.parent for image in table.images])
        names = [image.relative_to(root).with_suffix("").as_posix() for image in table.images]
    if name := _find_duplicate(names):
        raise UserError(f"two images are named {name!r}, so their results would be mixed. Rename one.")
    return names


def _find_duplicate(names: Sequence[str]) -> str | None:
    counts = Counter(name.casefold() for name in names)
    return next((name for name in names if counts[name.casefold()] > 1), None)


def _check_is_result_archive(path: Path) -> None:
    """A data set's archive must never be replaced by results."""
    if not path.is_file():
        return
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            if all(
                member.filename.startswith(DOTA_FILE_PREFIX)
                or (member.filename.endswith(".txt") and _is_result_content(archive.read(member)))
                for member in members
            ):
                return
    raise UserError(f"{path} is not an archive of results and would be overwritten. Choose another name.")


def _is_result_content(content: bytes) -> bool:
    return not content.strip() or content.rstrip().endswith(_ROW_END.encode())


def _check_is_result_file(file: Path) -> None:
    """Annotations have the same file names as results, and must never be replaced by them."""
    if file.is_file() and not _is_result_content(file.read_bytes()):
        raise UserError(f"{file} is not a result file and would be overwritten. Choose another directory.")

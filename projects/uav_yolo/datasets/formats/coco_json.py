"""Parsing one COCO annotation file. Ids are compared as strings, since tools mix `1` and `"1"`."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from uav_yolo.core.errors import UserError
from uav_yolo.core.names import normalise_name
from uav_yolo.datasets.findings import INVALID_LABELS, MISSING_IMAGE
from uav_yolo.datasets.formats.classes import normalise_declared_names
from uav_yolo.datasets.formats.crowd_flags import has_crowd_flag
from uav_yolo.datasets.formats.json_limits import read_json_text
from uav_yolo.datasets.formats.shapes import ImageShapes, ShapeKind
from uav_yolo.datasets.formats.single_file_source import AnnotationFile, ImageRecord, RecordId
from uav_yolo.datasets.formats.text import parse_number

MAX_IMAGES = 1_000_000


def read_coco_file(path: Path) -> AnnotationFile:
    content = _load_json(path)
    categories = _parse_categories(content, path)
    name_by_id = {str(category_id): name for category_id, name in categories}
    category_ids: dict[str, RecordId] = {}
    for category_id, name in categories:
        category_ids.setdefault(name, category_id)
    images = _parse_images(content, path)
    file = AnnotationFile(path, category_ids, list(images.values()))
    for index, record in enumerate(content["annotations"]):
        try:
            image_id, category_id = str(parse_id(record["image_id"])), str(parse_id(record["category_id"]))
            if category_id not in name_by_id:
                raise ValueError(f"unknown class; no category has the id {category_id:.40}")
            box, is_crowd = _parse_box(record), _parse_crowd_flags(record)
        except (KeyError, ValueError) as error:
            file.findings.add_error(INVALID_LABELS, _format_error(path, "annotations", index, error))
            continue
        if image := images.get(image_id):
            image.shapes.add_shape(name_by_id[category_id], ShapeKind.BOX, box, index, is_crowd=is_crowd)
        else:
            file.findings.add_warning(MISSING_IMAGE, f"{path}: no image has the id {image_id:.40}")
    return file


def _parse_categories(content: dict, path: Path) -> list[tuple[RecordId, str]]:
    """Return each category's id and normalised name, in the order of the ids."""
    used_ids = {str(record.get("category_id")) for record in content["annotations"]}
    supercategories = {normalise_name(str(record.get("supercategory"))) for record in content["categories"]}
    categories: dict[str, tuple[RecordId, str]] = {}
    for index, record in enumerate(content["categories"]):
        with _locate_error(path, "categories", index):
            category_id, name = parse_id(record["id"]), str(record["name"])
            if record["name"] is None or not normalise_name(name):
                raise ValueError("the name is empty")
            if str(category_id) in categories:
                raise ValueError(f"the id {category_id!r} is used twice")
        # Roboflow lists an unused supercategory of all classes first.
        is_root_category = record.get("supercategory") == "none" and normalise_name(name) in supercategories
        if not is_root_category or str(category_id) in used_ids:
            categories[str(category_id)] = category_id, name
    # Integer ids sort before string ids.
    sorted_categories = sorted(categories.values(), key=lambda pair: (isinstance(pair[0], str), pair[0]))
    names = normalise_declared_names([name for _, name in sorted_categories], path)
    return [(category_id, name) for (category_id, _), name in zip(sorted_categories, names, strict=True)]


def _parse_images(content: dict, path: Path) -> dict[str, ImageRecord]:
    def format_location(annotation_index: int) -> str:
        return f"{path}, annotations[{annotation_index}]"

    if len(content["images"]) > MAX_IMAGES:
        raise UserError(f"{path} lists more than {MAX_IMAGES:,} images. Use fewer.")
    images: dict[str, ImageRecord] = {}
    for index, record in enumerate(content["images"]):
        with _locate_error(path, "images", index):
            image_id = parse_id(record["id"])
            if str(image_id) in images:
                raise ValueError(f"the id {image_id!r} is used twice")
            size = parse_number(record.get("width") or 0), parse_number(record.get("height") or 0)
            file_name = str(record["file_name"]).strip()
            images[str(image_id)] = ImageRecord(image_id, file_name, ImageShapes(format_location, size))
    return images


def _parse_box(record: dict) -> tuple[float, ...]:
    """Return `x1, y1, x2, y2`, and CVAT's `rotation` attribute in radians."""
    if not isinstance(record["bbox"], list) or len(record["bbox"]) != 4:
        raise ValueError("`bbox` must be [left, top, width, height]")
    left, top, width, height = map(parse_number, record["bbox"])
    attributes = record.get("attributes")
    degrees = attributes.get("rotation") if isinstance(attributes, dict) else None
    return left, top, left + width, top + height, math.radians(parse_number(degrees)) if degrees else 0


def _parse_crowd_flags(record: dict) -> bool:
    """CVAT writes flags among the `attributes`. TinyPerson's `logo` is a boolean; in other data sets it is a name."""
    attributes = record.get("attributes")
    mappings = (record, attributes) if isinstance(attributes, dict) else (record,)
    return str(record.get("logo")).strip().lower() in ("true", "1", "1.0") or has_crowd_flag(*mappings)


@contextmanager
def _locate_error(path: Path, section: str, index: int) -> Iterator[None]:
    """Convert an error in the block to a `UserError` that names the record."""
    try:
        yield
    except (KeyError, ValueError) as error:
        raise UserError(_format_error(path, section, index, error)) from None


def _format_error(path: Path, section: str, index: int, error: Exception) -> str:
    cause = f"{error} is missing" if isinstance(error, KeyError) else error
    return f"{path}, {section}[{index}]: {cause}. Correct that entry."


def parse_id(value: object) -> RecordId:
    """Ids that have passed through a tensor or a data frame are floats."""
    if isinstance(value, int | str):
        return value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    raise ValueError(f"{value!r:.40} is not an id")


def _load_json(path: Path) -> dict:
    if not (text := read_json_text(path)) or text.isspace():
        raise UserError(f"{path} is empty. Export or download it again.")
    try:
        content = json.loads(text, object_hook=_drop_segmentation)
    except json.JSONDecodeError as error:
        location = f"line {error.lineno}, column {error.colno}"
        raise UserError(f"{path}, {location}: not valid JSON ({error.msg}). Correct it.") from None
    except ValueError, RecursionError:
        raise UserError(
            f"{path} is nested too deeply or has an integer with too many digits. Export it again."
        ) from None
    for section in ("images", "annotations", "categories"):
        records = content.get(section) if isinstance(content, dict) else None
        if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
            raise UserError(f"{path} is not a COCO annotation file: `{section}` must be a list of objects.")
    return content


def _drop_segmentation(record: dict) -> dict:
    """Masks make up most of a COCO file, so dropping them during parsing saves most of the memory."""
    record.pop("segmentation", None)
    return record

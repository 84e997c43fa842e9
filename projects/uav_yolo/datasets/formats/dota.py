"""DOTA: one text file for each image, with a quadrilateral, a class name and a difficulty on each line."""

import re
from pathlib import Path

from uav_yolo.core.names import normalise_name
from uav_yolo.datasets.formats.layouts import LABEL_DIRECTORY_NAMES, Layout, find_layout, find_split_layouts
from uav_yolo.datasets.formats.per_image_source import PerImageSource
from uav_yolo.datasets.formats.shapes import ImageShapes, ShapeKind
from uav_yolo.datasets.formats.splits import infer_root_split, infer_split
from uav_yolo.datasets.formats.text import TextLines, parse_number

_DOTA_DIRECTORY_NAMES = (
    "labeltxt",
    "annfiles",
    "labeltxt-v1.0/labeltxt",
    "labeltxt-v1.0",
    "labeltxt-v1.5/dota-v1.5_train",
    "labeltxt-v1.5/dota-v1.5_val",
    "labeltxt-v1.5",
)
_HEADER_PATTERN = re.compile(r"(imagesource|gsd|acquisition dates?)\s*:", re.IGNORECASE)
_ROW_PATTERN = re.compile(r"([-+.\d]+[\s,;]+){8}[^\W\d]")
_NUMBER_PATTERN = re.compile(r"[-+]?[.\d]+")
# 2 marks an object that tiling has cut.
_DIFFICULTIES = (0, 1, 2)


def recognise(root: Path) -> PerImageSource | None:
    """Find labels in one of DOTA's own directories, such as `labelTxt`."""
    return _find_source(root, _DOTA_DIRECTORY_NAMES)


def recognise_by_content(root: Path) -> PerImageSource | None:
    """Find DOTA's rows in `labels` or `annotations`, where YOLO and VisDrone have theirs."""
    return _find_source(root, LABEL_DIRECTORY_NAMES)


def _find_source(root: Path, names: tuple[str, ...]) -> PerImageSource | None:
    layouts = find_split_layouts(root, ".txt", names, _is_dota)
    if not layouts and (layout := find_layout(root, ".txt", names)) and _is_dota(layout):
        layouts = {infer_root_split(root) or "train": layout}
    return PerImageSource("DOTA", ".txt", read_dota_file, layouts) if layouts else None


def read_dota_file(path: Path) -> ImageShapes:
    file = TextLines(path)
    shapes = ImageShapes(lambda number: f"{path}, line {number}")
    for line_index, fields in file.iter_rows():
        if _HEADER_PATTERN.match(" ".join(fields[:3])):
            continue
        try:
            name, corners, is_difficult = _parse_row(fields)
        except ValueError as error:
            raise file.create_line_error(line_index, str(error)) from None
        shapes.add_shape(name, ShapeKind.QUADRILATERAL, corners, line_index + 1, is_crowd=is_difficult)
    return shapes


def _parse_row(fields: list[str]) -> tuple[str, list[float], bool]:
    name_words, difficulty = fields[8:], 0.0
    if name_words and _NUMBER_PATTERN.fullmatch(name_words[-1]):
        difficulty = parse_number(name_words.pop())
    name = normalise_name(" ".join(name_words))
    has_extra_numbers = len(name_words) > 1 and any(map(_NUMBER_PATTERN.fullmatch, name_words))
    if not name or has_extra_numbers or difficulty not in _DIFFICULTIES:
        raise ValueError("expected `x1 y1 x2 y2 x3 y3 x4 y4 class`, and optionally a difficulty of 0, 1 or 2")
    return name, [parse_number(field) for field in fields[:8]], difficulty > 0


def _is_dota(layout: Layout) -> bool:
    line = layout.read_first_line()
    if layout.label_directory.name.lower() in _DOTA_DIRECTORY_NAMES:
        # Tiling tools write empty label files for the unlabelled test split.
        return bool(line) or infer_split(layout.label_directory.parent.name) != "test"
    return bool(_HEADER_PATTERN.match(line) or _ROW_PATTERN.match(line))

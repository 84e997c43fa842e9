"""CVAT's own XML, in its variants for images and for video."""

import math
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from uav_yolo.core.errors import UserError
from uav_yolo.core.geometry import enclose_polygons
from uav_yolo.core.names import normalise_name
from uav_yolo.datasets.findings import INVALID_LABELS, MISSING_IMAGE
from uav_yolo.datasets.formats.crowd_flags import has_crowd_flag
from uav_yolo.datasets.formats.directories import find_subdirectory, index_frames, list_subdirectories
from uav_yolo.datasets.formats.layouts import IMAGE_DIRECTORY_NAMES, find_split_files
from uav_yolo.datasets.formats.shapes import ImageShapes, ShapeKind
from uav_yolo.datasets.formats.single_file_source import AnnotationFile, ImageRecord, SingleFileSource
from uav_yolo.datasets.formats.splits import SPLITS, infer_split
from uav_yolo.datasets.formats.text import MEGABYTE, parse_number, read_head
from uav_yolo.datasets.formats.xml_files import create_xml_error, read_xml

MAX_FILE_BYTES = 128 * MEGABYTE

_ROOT_PATTERN = re.compile(r"<annotations>\s*<(version|meta|image|track)\b")
_FRAME_NAME_PATTERN = re.compile(r"frame_([0-9]{6,9})")
_SHAPE_TAGS = ("box", "polygon", "ellipse", "mask")
_LABEL_TYPES = ("any", "rectangle", "polygon", "ellipse", "mask")
_SKIPPED_SHAPE = "shapes without an area, such as points and polylines (skipped)"


class Cvat(SingleFileSource):
    """Its files are parsed at once, since a project's export names each image's split."""

    format = "CVAT"

    def __init__(self, root: Path, annotation_paths: dict[str, Path]) -> None:
        super().__init__(root)
        self._annotation_paths = annotation_paths
        self.splits = tuple(split for split in SPLITS if split in self._files)

    def _read_files(self) -> dict[str, AnnotationFile]:
        files = {}
        for file_split, path in self._annotation_paths.items():
            root = read_xml(path, MAX_FILE_BYTES)
            if root.tag != "annotations":
                raise create_xml_error(path, f"expected CVAT's <annotations>, not <{root.tag:.40}>")
            category_ids = {name: index for index, name in enumerate(_list_class_names(root))}
            locator = _ImageLocator(path)
            elements_by_split: dict[str, list[Element]] = {}
            for element in root.findall("image"):
                subset = infer_split(element.get("subset", "")) if len(self._annotation_paths) == 1 else None
                elements_by_split.setdefault(subset or file_split, []).append(element)
            for split, elements in (elements_by_split or {file_split: []}).items():
                files[split] = file = AnnotationFile(path, dict(category_ids))
                file.images += [_parse_image(element, file, locator) for element in elements]
            if tracks := root.findall("track"):
                if len(elements_by_split) > 1 or len(root.findall("meta/project/tasks/task")) > 1:
                    raise create_xml_error(path, "tracks of several tasks are not supported; use `CVAT for images`")
                _add_tracks(tracks, file, locator)
        return files


class _ImageLocator:
    """Finds the images of one export: a task's are in `images`, and a project's in `images/SUBSET`."""

    def __init__(self, annotation_path: Path) -> None:
        self._root = find_subdirectory(annotation_path.parent, IMAGE_DIRECTORY_NAMES) or annotation_path.parent
        self._subset_directories = {directory.name: directory for directory in list_subdirectories(self._root)}
        self._index_frames = cache(index_frames)

    def get_directory(self, element: Element) -> Path:
        return self._subset_directories.get(element.get("subset", ""), self._root)

    def find_file_name(self, element: Element, name: str) -> str:
        """Return the path of an `<image>` below `images`. The `name` of a video's frame has no suffix."""
        directory = self.get_directory(element)
        match = _FRAME_NAME_PATTERN.fullmatch(name)
        if match and (image := self._index_frames(directory).get(int(match[1]))):
            name = image.name
        return name if directory == self._root else f"{directory.name}/{name}"


def recognise(root: Path) -> Cvat | None:
    paths = find_split_files(root, ".xml", _may_be_annotation_file)
    return Cvat(root, paths) if paths else None


def _may_be_annotation_file(path: Path) -> bool:
    """A corrupt file of the standard name counts, or its split would be dropped silently."""
    return path.name.lower() == "annotations.xml" or bool(_ROOT_PATTERN.search(read_head(path)))


def _list_class_names(root: Element) -> list[str]:
    """The declared labels whose shapes may have an area, then any others in use."""
    elements = [element for element in root.iterfind("image/*") if element.tag in _SHAPE_TAGS]
    elements += [track for track in root.iterfind("track") if any(element.tag in _SHAPE_TAGS for element in track)]
    used_names = [element.get("label", "") for element in elements]
    declared_names = [
        label.findtext("name", "")
        for label in root.iterfind("meta//labels/label")
        if label.findtext("type", "any") in _LABEL_TYPES
    ]
    return [name for name in dict.fromkeys(map(normalise_name, declared_names + used_names)) if name]


def _parse_image(element: Element, file: AnnotationFile, locator: _ImageLocator) -> ImageRecord:
    name = element.get("name", "").strip()
    try:
        if not name:
            raise ValueError("<image> has no `name`")
        size = parse_number(element.get("width") or 0), parse_number(element.get("height") or 0)
    except ValueError as error:
        raise create_xml_error(f"{file.path}, image {name or element.get('id')}", error) from None
    shapes = ImageShapes(lambda number: f"{file.path}, image {name}, object {number}", size)
    for number, child in enumerate(element, start=1):
        _add_shape(child, child.get("label", ""), number, shapes, file)
    return ImageRecord(name, locator.find_file_name(element, name), shapes)


def _add_tracks(tracks: list[Element], file: AnnotationFile, locator: _ImageLocator) -> None:
    """The export has a shape for every frame of a track, including the interpolated ones."""
    image_directory = locator.get_directory(tracks[0])
    images = index_frames(image_directory)
    _check_frame_numbers(images, tracks, file.path)
    records = {
        frame: _create_frame_record(frame, locator.find_file_name(tracks[0], image.name), file)
        for frame, image in images.items()
    }
    file.images += records.values()
    for number, track, element in _iter_visible_shapes(tracks):
        frame = element.get("frame", "")
        if frame.isdecimal() and len(frame) < 10 and (record := records.get(int(frame))):
            _add_shape(element, track.get("label", ""), number, record.shapes, file)
        else:
            file.findings.add_warning(MISSING_IMAGE, f"{file.path}: frame {frame:.40} is not in {image_directory}")


def _check_frame_numbers(images: dict[int, Path], tracks: list[Element], annotation_path: Path) -> None:
    """Tracks name no files, so the number in an image's name must be its frame index, which starts at 0."""
    has_frame_names = all(_FRAME_NAME_PATTERN.fullmatch(image.stem) for image in images.values())
    starts_at_zero = any(element.get("frame") == "0" for track in tracks for element in track)
    is_shifted = starts_at_zero and 0 not in images
    if images and (is_shifted or not (has_frame_names or list(images) == list(range(len(images))))):
        raise UserError(
            f"{annotation_path} counts frames from 0, and the images from {next(iter(images.values()))} on do not "
            "match that. Export it as `CVAT for images` with its images, or name them frame_000000 and so on."
        )


def _create_frame_record(frame: int, file_name: str, file: AnnotationFile) -> ImageRecord:
    return ImageRecord(frame, file_name, ImageShapes(lambda number: f"{file.path}, track {number}, frame {frame}"))


def _iter_visible_shapes(tracks: list[Element]) -> Iterator[tuple[int, Element, Element]]:
    for number, track in enumerate(tracks, start=1):
        yield from ((number, track, element) for element in track if element.get("outside") != "1")


def _add_shape(element: Element, label: str, number: int, shapes: ImageShapes, file: AnnotationFile) -> None:
    if element.tag not in _SHAPE_TAGS:
        if element.tag != "tag":
            file.findings.add_warning(_SKIPPED_SHAPE, f"{shapes.format_location(number)}: <{element.tag:.40}>")
        return
    try:
        if not (name := normalise_name(label)):
            raise ValueError(f"<{element.tag}> has no `label`")
        attributes = {attribute.get("name"): attribute.text for attribute in element.findall("attribute")}
        shapes.add_shape(name, *_parse_shape(element), number, is_crowd=has_crowd_flag(attributes))
    except ValueError as error:
        file.findings.add_error(INVALID_LABELS, create_xml_error(shapes.format_location(number), error))


def _parse_shape(element: Element) -> tuple[ShapeKind, list[float]]:
    angle = math.radians(parse_number(element.get("rotation", 0)))
    match element.tag:
        case "box":
            return ShapeKind.BOX, [*_parse_attributes(element, "xtl", "ytl", "xbr", "ybr"), angle]
        case "ellipse":
            x, y, x_radius, y_radius = _parse_attributes(element, "cx", "cy", "rx", "ry")
            return ShapeKind.ORIENTED_BOX, [x, y, 2 * x_radius, 2 * y_radius, angle]
        case "mask":
            left, top, width, height = _parse_attributes(element, "left", "top", "width", "height")
            return ShapeKind.BOX, [left, top, left + width, top + height]
        case _:
            return _parse_polygon(element)


def _parse_polygon(element: Element) -> tuple[ShapeKind, list[float]]:
    points = [point.split(",") for point in _get_attribute(element, "points").split(";")]
    if len(points) < 3 or any(len(point) != 2 for point in points):
        raise ValueError("`points` must be at least three pairs, as in `x,y;x,y;x,y`")
    coordinates = [parse_number(value) for point in points for value in point]
    if len(points) == 4:
        return ShapeKind.QUADRILATERAL, coordinates
    return ShapeKind.BOX, enclose_polygons(np.reshape(coordinates, (-1, 2))).tolist()


def _parse_attributes(element: Element, *keys: str) -> list[float]:
    return [parse_number(_get_attribute(element, key)) for key in keys]


def _get_attribute(element: Element, key: str) -> str:
    if (value := element.get(key)) is None:
        raise ValueError(f"<{element.tag}> has no `{key}`")
    return value

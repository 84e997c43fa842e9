"""Collecting one image's labelled shapes, for the formats that name each object's class."""

from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from uav_yolo.core.errors import UserError
from uav_yolo.core.geometry import convert_xyxy_to_cxcywh, enclose_oriented_boxes, enclose_rotated_boxes
from uav_yolo.datasets.findings import FLAT_POLYGON, Finding
from uav_yolo.datasets.formats.classes import ClassIndex
from uav_yolo.datasets.formats.quadrilaterals import convert_quadrilaterals
from uav_yolo.datasets.formats.source import MAX_BOXES, Annotation

_MAX_VALUE_COUNT = 8


class ShapeKind(IntEnum):
    BOX = 0
    """`x1, y1, x2, y2`, and optionally the clockwise radians by which it is rotated about its centre."""
    ORIENTED_BOX = 1
    """`cx, cy, w, h, angle`."""
    QUADRILATERAL = 2
    """`x1, y1, ..., x4, y4`."""


@dataclass
class ImageShapes:
    """The shapes of one image. Typed arrays keep millions of them small.

    Attributes:
        format_location: Returns the file and row for a shape's `row_number`.
        declared_size: The width and height that the label file states; 0 where it does not.
        names: Each shape's normalised class name.
    """

    format_location: Callable[[int], str]
    declared_size: tuple[float, float] = (0, 0)
    names: list[str] = field(default_factory=list)
    _values: array[float] = field(default_factory=lambda: array("d"))
    _attributes: array[int] = field(default_factory=lambda: array("i"))

    def add_shape(
        self, name: str, kind: ShapeKind, values: Sequence[float], row_number: int, *, is_crowd: bool = False
    ) -> None:
        if len(self.names) == MAX_BOXES:
            location = self.format_location(row_number)
            raise UserError(f"{location}: an image has more than {MAX_BOXES:,} boxes. Split it into tiles.")
        self.names.append(name)
        self._values.extend((*values, *[0] * (_MAX_VALUE_COUNT - len(values))))
        self._attributes.extend((kind, row_number, is_crowd))

    def build_annotation(self, class_index: ClassIndex) -> Annotation:
        values = np.array(self._values).reshape(-1, _MAX_VALUE_COUNT)
        kinds, row_numbers, crowd = np.array(self._attributes).reshape(-1, 3).T
        labels = class_index.get_labels(self.names)
        boxes, angles = values[:, :4], values[:, 4]
        if not kinds.any() and not angles.any():
            return Annotation.from_arrays(boxes, labels, crowd)

        oriented_boxes = np.column_stack([convert_xyxy_to_cxcywh(boxes), angles])
        is_oriented = kinds == ShapeKind.ORIENTED_BOX
        oriented_boxes[is_oriented] = values[is_oriented, :5]
        boxes = np.where(
            is_oriented[:, None], enclose_oriented_boxes(oriented_boxes), enclose_rotated_boxes(boxes, angles)
        )
        is_flat = is_oriented & (oriented_boxes[:, 2:4] <= 0).any(axis=1)
        warnings = [Finding(FLAT_POLYGON, self.format_location(number)) for number in row_numbers[is_flat]]
        if len(rows := np.flatnonzero(kinds == ShapeKind.QUADRILATERAL)):
            boxes[rows], oriented_boxes[rows], polygon_warnings = convert_quadrilaterals(
                values[rows].reshape(-1, 4, 2), lambda index: self.format_location(row_numbers[rows[index]])
            )
            warnings += polygon_warnings
        return Annotation.from_arrays(boxes, labels, crowd, oriented_boxes, warnings)

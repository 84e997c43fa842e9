"""Parsing one YOLO label file."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from uav_yolo.core.geometry import convert_cxcywh_to_xyxy, enclose_polygons, scale_boxes
from uav_yolo.core.oriented import convert_xyxy_to_oriented
from uav_yolo.datasets.formats.quadrilaterals import convert_quadrilaterals
from uav_yolo.datasets.formats.source import Annotation, ImageSize
from uav_yolo.datasets.formats.text import NumberRows
from uav_yolo.datasets.formats.yolo_extra_columns import MAX_NORMALISED_COORDINATE, find_extra_columns

_BOX_LENGTH, _QUADRILATERAL_LENGTH = 5, 9
_PIXELS_CAUSE = "coordinates must be fractions of the image's size, not pixels"
_FORMAT_CAUSE = "expected `class cx cy width height`, or a class and a polygon's vertices"
_EXTRA_COLUMNS_CAUSE = (
    f"{_FORMAT_CAUSE}, without extra columns such as a confidence, a track id, an angle or undeclared keypoints"
)
_AMBIGUOUS_POLYGON_CAUSE = f"{_EXTRA_COLUMNS_CAUSE} (if this row is a polygon, repeat its first vertex at the end)"


def read_annotation(
    path: Path,
    size: ImageSize,
    label_by_index: np.ndarray,
    has_segment_labels: Callable[[], bool],
    *,
    has_keypoints: bool = False,
) -> Annotation:
    """Read rows of `class cx cy w h`, or of a class and a polygon's vertices, all as fractions of `size`.

    Args:
        label_by_index: The table's label for each class index of the file.
        has_segment_labels: Whether the data set has segments, which decides rows that are ambiguous on their own.
    """
    file = NumberRows(path)
    is_box = (file.lengths >= _BOX_LENGTH) if has_keypoints else (file.lengths == _BOX_LENGTH)
    file.reject_rows(file.lengths < _BOX_LENGTH, _FORMAT_CAUSE)
    file.reject_rows(~is_box & (file.lengths % 2 == 0), _EXTRA_COLUMNS_CAUSE)
    rows = file.get_columns(_BOX_LENGTH)
    class_indices, coordinates = rows[:, 0], rows[:, 1:]
    is_unknown_class = (class_indices < 0) | (class_indices >= len(label_by_index)) | (class_indices % 1 != 0)
    file.reject_rows(is_unknown_class, f"unknown class; the data set names the classes 0 to {len(label_by_index) - 1}")
    file.reject_rows(coordinates.max(axis=1) > MAX_NORMALISED_COORDINATE, _PIXELS_CAUSE)

    labels = label_by_index[class_indices.astype(np.int64)]
    boxes = scale_boxes(convert_cxcywh_to_xyxy(coordinates), size)
    if is_box.all():
        return Annotation.from_arrays(boxes, labels)

    polygon_rows = np.flatnonzero(~is_box)
    polygons = [file.get_row(row)[1:].reshape(-1, 2) for row in polygon_rows.tolist()]
    has_extra_columns = ~is_box
    has_extra_columns[polygon_rows] = find_extra_columns(polygons, has_segment_labels)
    file.reject_rows(has_extra_columns, _AMBIGUOUS_POLYGON_CAUSE)
    if (file.lengths[polygon_rows] != _QUADRILATERAL_LENGTH).any():  # Segments, which have no orientation.
        boxes[polygon_rows] = [enclose_polygons(polygon * size) for polygon in polygons]
        return Annotation.from_arrays(boxes, labels)

    oriented_boxes = convert_xyxy_to_oriented(boxes)
    boxes[polygon_rows], oriented_boxes[polygon_rows], warnings = convert_quadrilaterals(
        np.array(polygons) * size, lambda index: file.format_row_location(polygon_rows[index])
    )
    return Annotation.from_arrays(boxes, labels, oriented_boxes=oriented_boxes, warnings=warnings)

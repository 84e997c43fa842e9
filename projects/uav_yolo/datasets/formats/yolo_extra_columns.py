"""Distinguishing a YOLO polygon from a box or a rectangle that is followed by extra columns."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from uav_yolo.core.errors import UserError
from uav_yolo.datasets.formats.text import NumberRows

MAX_NORMALISED_COORDINATE = 2  # Above 1, since a box may extend beyond the image.

_TRIANGLE_LENGTH = 7
_MAX_BOX_OVERHANG = 0.1  # As a fraction of the image's side.
_PARALLELOGRAM_TOLERANCE = 0.05  # As a fraction of the longer side of the enclosing box.
# Of triangles at random positions, about half cannot be read as a box.
_MIN_SEGMENT_FRACTION = 0.2


def find_extra_columns(polygons: Sequence[np.ndarray], has_segment_labels: Callable[[], bool]) -> np.ndarray:
    """Mark those of one file's (n, 2) `polygons` that end in extra columns, such as a confidence and a track id.

    Args:
        has_segment_labels: Whether the data set is labelled with segments. Called only if the file is ambiguous.
    """
    # A keypoint's visibility flag is the limit itself.
    is_out_of_range = np.array([np.abs(polygon).max() >= MAX_NORMALISED_COORDINATE for polygon in polygons])
    # Small ids are also valid coordinates, but not every segment of a file ends on the image's border.
    has_id_column = all(_has_box_prefix(polygon) and (polygon[-1] % 1 == 0).any() for polygon in polygons)
    return is_out_of_range | (has_id_column or (all(map(_is_ambiguous, polygons)) and not has_segment_labels()))


def detect_segment_labels(label_paths: Iterable[Path]) -> bool:
    """Whether a substantial fraction of the polygons in `label_paths` can only be segments."""
    segment_count = polygon_count = 0
    for path in label_paths:
        with suppress(UserError):  # It is reported when the file's split is read.
            file = NumberRows(path)
            for row in np.flatnonzero((file.lengths >= _TRIANGLE_LENGTH) & (file.lengths % 2 == 1)).tolist():
                polygon = file.get_row(row)[1:].reshape(-1, 2)
                if not _is_parallelogram(polygon):  # An oriented box is no evidence of segments.
                    polygon_count += 1
                    segment_count += not _is_ambiguous(polygon)
    return segment_count > _MIN_SEGMENT_FRACTION * polygon_count


def _is_ambiguous(polygon: np.ndarray) -> bool:
    """Whether `polygon` is equally valid as a label with two extra columns, or as a box with keypoints."""
    if _is_parallelogram(polygon):
        return False
    center, size = polygon[:2]
    if not _has_box_prefix(polygon):
        # Keypoints are inside their box, or 0 if unlabelled. A size that is read as a vertex is seldom inside it.
        is_inside = (np.abs(polygon - center) <= size / 2).all(axis=1)
        return not is_inside[1] and not _is_closed(polygon) and bool((is_inside | ~polygon.any(axis=1))[2:].all())
    overhang = np.abs(center - 0.5) + size / 2 - 0.5
    return len(polygon) > 3 or bool(overhang.max() <= _MAX_BOX_OVERHANG)


def _has_box_prefix(polygon: np.ndarray) -> bool:
    """Whether the vertices before the last could be a box's centre and size, or a rectangle's corners."""
    if _is_closed(polygon):
        return False
    return bool((polygon[1] > 0).all()) if len(polygon) == 3 else _is_parallelogram(polygon[:-1])


def _is_closed(polygon: np.ndarray) -> bool:
    return bool((polygon[0] == polygon[-1]).all())


def _is_parallelogram(polygon: np.ndarray) -> bool:
    """In fractions of the image's size, a rotated rectangle is a parallelogram."""
    if len(polygon) != 4:
        return False
    midpoint_offset = polygon[0] + polygon[2] - polygon[1] - polygon[3]
    return bool(np.abs(midpoint_offset).max() <= _PARALLELOGRAM_TOLERANCE * np.ptp(polygon, axis=0).max())

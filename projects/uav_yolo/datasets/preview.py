"""Drawing a sample of a data set's labels on its images."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from uav_yolo.core.detections import Detections
from uav_yolo.core.drawing import draw_detections, save_jpeg
from uav_yolo.core.errors import UserError
from uav_yolo.core.images import read_image
from uav_yolo.datasets.table import IGNORED_REGION, BoxTable

IMAGES_PER_SPLIT = 12

_MAX_COORDINATE = 2**20  # OpenCV draws in 32-bit fixed point.


def save_previews(tables: dict[str, BoxTable], output_directory: Path) -> list[Path]:
    """Write evenly spaced images of each split that have labels, and return the paths."""
    for directory in {image.parent for table in tables.values() for image in table.images}:
        if output_directory.resolve().is_relative_to(directory.resolve()):
            raise UserError(f"Pictures in {output_directory} would become part of the data set. Choose another --out.")
    paths = []
    for split, table in tables.items():
        labelled_indices = np.flatnonzero(np.diff(table.offsets))
        positions = np.linspace(0, len(labelled_indices) - 1, min(len(labelled_indices), IMAGES_PER_SPLIT))
        for number, index in enumerate(labelled_indices[positions.round().astype(int)], start=1):
            path = output_directory / f"{split}_{number:02}_{table.images[index].stem:.60}.jpg"
            with suppress(UserError):  # A corrupt image is already among the findings.
                save_jpeg(path, draw_labels(table.select_images([index])))
                paths.append(path)
    return paths


def draw_labels(table: BoxTable) -> np.ndarray:
    """Draw the only image of `table`. Crowd boxes and ignored regions have their own colours."""
    class_count = len(table.classes)
    labels = np.select([table.labels == IGNORED_REGION, table.crowd], [class_count, class_count + 1], table.labels)
    boxes, oriented_boxes = (
        array.clip(-_MAX_COORDINATE, _MAX_COORDINATE) for array in (table.boxes, table.oriented_boxes)
    )
    detections = Detections(boxes, np.ones(len(labels)), labels, oriented_boxes if table.has_oriented_labels else None)
    legend_names = (*table.classes, "ignored regions", "crowd or difficult")
    return draw_detections(read_image(table.images[0]), detections, legend_names)

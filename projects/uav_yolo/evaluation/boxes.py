"""The boxes of all images as flat arrays, so that scoring never loops over images."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from uav_yolo.core.detections import Detections
from uav_yolo.core.geometry import clip_boxes_to_image, compute_sizes, enclose_oriented_boxes
from uav_yolo.core.oriented import compute_oriented_areas
from uav_yolo.datasets.table import BoxTable
from uav_yolo.evaluation.sorting import argsort_by_two_keys

COORDINATE_DECIMALS = 9


@dataclass(frozen=True)
class FlatBoxes:
    """Parallel arrays with one entry for each box.

    Attributes:
        boxes: (n, 4) float64 `x1, y1, x2, y2`. Column-major, in which arithmetic on coordinates is faster.
        image_indices: (n,) integers, ascending.
        labels: (n,) integers.
        oriented_boxes: (n, 5) float64, which `boxes` enclose. If present, they determine areas and overlaps.
    """

    boxes: np.ndarray
    image_indices: np.ndarray
    labels: np.ndarray
    oriented_boxes: np.ndarray | None = field(default=None, kw_only=True)

    @classmethod
    def from_table(cls, table: BoxTable, *, oriented: bool = False) -> FlatBoxes:
        # The box around an annotated quadrilateral need not enclose the rectangle that was fitted to it.
        boxes = enclose_oriented_boxes(table.oriented_boxes) if oriented else table.boxes
        oriented_boxes = table.oriented_boxes if oriented else None
        return cls(
            np.asfortranarray(boxes, np.float64), table.image_indices, table.labels, oriented_boxes=oriented_boxes
        )

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def sizes(self) -> np.ndarray:
        """(n, 2) widths and heights."""
        # In floating point, (left + 10.5) - left may be less than 10.5, which would then round down.
        return np.maximum(compute_sizes(self.boxes), 0).round(COORDINATE_DECIMALS)

    @cached_property
    def areas(self) -> np.ndarray:
        if self.oriented_boxes is not None:
            return compute_oriented_areas(self.oriented_boxes)
        return self.sizes[:, 0] * self.sizes[:, 1]

    def clip_to_images(self, image_sizes: np.ndarray) -> FlatBoxes:
        """Returns `self` if every box is already inside its image."""
        size_of_row = take_rows(image_sizes, self.image_indices)
        if (self.boxes[:, :2] >= 0).all() and (self.boxes[:, 2:] <= size_of_row).all():
            return self
        boxes = np.asfortranarray(clip_boxes_to_image(self.boxes, size_of_row))
        return FlatBoxes(boxes, self.image_indices, self.labels)


@dataclass(frozen=True)
class FlatDetections(FlatBoxes):
    """Detections, sorted by image and then by descending score. Equal scores keep their input order.

    Attributes:
        scores: (n,) float64.
        input_indices: (n,) the index of each entry in the concatenated input.
        offsets: (images + 1,) image i has the entries `offsets[i]:offsets[i + 1]`, in either order.
    """

    scores: np.ndarray
    input_indices: np.ndarray
    offsets: np.ndarray

    @classmethod
    def concatenate(cls, table: BoxTable, detections: Sequence[Detections]) -> FlatDetections:
        """A non-finite box, as a diverged model returns, becomes an empty one, and a non-finite score 0."""
        if len(detections) != len(table):
            raise ValueError(f"got detections for {len(detections)} images, but the table has {len(table)}")
        merged = Detections.concatenate(detections)
        is_oriented = merged.oriented_boxes is not None
        boxes = np.array(merged.oriented_boxes if is_oriented else merged.boxes, np.float64)
        scores = merged.scores.astype(np.float64)
        if not np.isfinite(boxes).all():
            boxes[~np.isfinite(boxes).all(axis=1)] = 0
        scores[~np.isfinite(scores)] = 0

        offsets = np.cumsum([0, *map(len, detections)])
        image_indices = np.repeat(np.arange(len(table)), np.diff(offsets))
        order = argsort_by_two_keys(image_indices, -scores)
        boxes = boxes.take(order, axis=0)
        return cls(
            np.asfortranarray(enclose_oriented_boxes(boxes) if is_oriented else boxes),
            image_indices,
            merged.labels[order],
            scores[order],
            order,
            offsets,
            oriented_boxes=boxes if is_oriented else None,
        )


def has_oriented_boxes(detections: Sequence[Detections]) -> bool:
    return any(image_detections.oriented_boxes is not None for image_detections in detections)


def take_rows(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`array[rows]` in column-major order."""
    return array.T.take(rows, axis=1).T

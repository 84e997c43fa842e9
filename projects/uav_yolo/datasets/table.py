"""The table of boxes that every data set format is read into."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from uav_yolo.core.geometry import clip_boxes_to_image, has_area
from uav_yolo.core.oriented import wrap_angles

IGNORED_REGION = -1
"""The label of an unlabelled region. It affects scoring and is never a class."""

_ANGLE_TOLERANCE = 1e-4


@dataclass(frozen=True)
class BoxTable:
    """The images of one split, and all their boxes as flat arrays.

    Attributes:
        classes: Class names; a label is an index into them.
        images: The n image files.
        sizes: (n, 2) integers, width and height.
        offsets: (n + 1,) integers; image i owns the rows `offsets[i]:offsets[i + 1]` of the arrays below.
        boxes: (m, 4) float64, axis-aligned `x1, y1, x2, y2` in the image's pixels, as annotated.
        labels: (m,) int64, a class index or `IGNORED_REGION`.
        crowd: (m,) bool, boxes that the data set excludes from training and on which detections are ignored.
        oriented_boxes: (m, 5) float64 `cx, cy, w, h, angle` as annotated, so not canonical and never clipped. An
            axis-aligned label has an angle of 0. For an oriented label, `boxes` is its enclosing box.
        image_ids: A COCO file's own id for each image; None for other formats.
        category_ids: A COCO file's own id for each class (None for a class that only other splits name).
    """

    classes: tuple[str, ...]
    images: tuple[Path, ...]
    sizes: np.ndarray
    offsets: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray
    crowd: np.ndarray
    oriented_boxes: np.ndarray
    image_ids: tuple[int | str, ...] | None = None
    category_ids: tuple[int | str | None, ...] | None = None

    def __len__(self) -> int:
        return len(self.images)

    def rows(self, image: int) -> slice:
        """The rows that belong to one image."""
        return slice(int(self.offsets[image]), int(self.offsets[image + 1]))

    @property
    def image_indices(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    @property
    def is_object(self) -> np.ndarray:
        """Which rows are ground-truth objects, as opposed to ignored regions and crowds."""
        return (self.labels != IGNORED_REGION) & ~self.crowd

    @property
    def has_oriented_labels(self) -> bool:
        """Whether the sides of any box are not parallel to the image's."""
        return bool((np.abs(wrap_angles(self.oriented_boxes[:, 4], np.pi / 2)) > _ANGLE_TOLERANCE).any())

    def count_objects(self) -> np.ndarray:
        """The number of ground-truth objects in each image."""
        return np.bincount(self.image_indices[self.is_object], minlength=len(self))

    def list_used_classes(self) -> list[str]:
        """The names of the classes that have objects."""
        return [self.classes[label] for label in np.unique(self.labels[self.is_object])]

    def find_first_image(self, class_name: str) -> Path:
        """The first image that has a box of a used class."""
        return self.images[self.image_indices[np.argmax(self.labels == self.classes.index(class_name))]]

    def select_rows(self, keep: np.ndarray) -> BoxTable:
        """The same images with only the rows where the (m,) mask `keep` is true."""
        kept_row_counts = np.concatenate([[0], np.cumsum(keep)])
        return self._take_rows(keep, kept_row_counts[self.offsets])

    def select_images(self, indices: Sequence[int] | np.ndarray) -> BoxTable:
        """The images at `indices`, in that order, with their rows."""
        image_indices = np.asarray(indices, np.int64)
        row_counts = np.diff(self.offsets)[image_indices]
        offsets = np.concatenate([[0], np.cumsum(row_counts)])
        row_shifts = self.offsets[image_indices] - offsets[:-1]
        rows = np.arange(offsets[-1]) + np.repeat(row_shifts, row_counts)
        return replace(
            self._take_rows(rows, offsets),
            images=tuple(self.images[index] for index in image_indices),
            sizes=self.sizes[image_indices],
            image_ids=self.image_ids and tuple(self.image_ids[index] for index in image_indices),
        )

    def _take_rows(self, rows: np.ndarray, offsets: np.ndarray) -> BoxTable:
        return replace(
            self,
            offsets=offsets,
            boxes=self.boxes[rows],
            labels=self.labels[rows],
            crowd=self.crowd[rows],
            oriented_boxes=self.oriented_boxes[rows],
        )


def clip_table_boxes(table: BoxTable) -> np.ndarray:
    """Return `table.boxes`, each clipped to its image."""
    return clip_boxes_to_image(table.boxes, table.sizes[table.image_indices])


def find_invalid_objects(table: BoxTable) -> dict[str, np.ndarray]:
    """Return an (m,) mask for each reason that excludes an object from training. The masks are disjoint."""
    clipped = clip_table_boxes(table)
    is_empty = ~has_area(table.boxes)
    is_visible = has_area(clipped)

    candidate_rows = np.flatnonzero(table.is_object & is_visible)
    # Mirror images have the same enclosing box, but slopes of opposite sign.
    slopes = np.sin(2 * table.oriented_boxes[:, 4]).round(3)
    # Adding zero turns -0.0 into 0.0, so that equal rows are equal byte for byte.
    keys = (np.column_stack([table.image_indices, table.labels, clipped, slopes]) + 0.0)[candidate_rows]
    keys_as_bytes = keys.view(f"V{keys.itemsize * keys.shape[1]}")  # Faster than np.unique(axis=0).
    _, first_indices = np.unique(keys_as_bytes, return_index=True)
    is_duplicate = np.zeros(len(clipped), bool)
    is_duplicate[np.delete(candidate_rows, first_indices)] = True
    return {
        "empty": table.is_object & is_empty,
        "outside the image": table.is_object & ~is_empty & ~is_visible,
        "duplicate": is_duplicate,
    }


def trainable(table: BoxTable, keep_ignored_regions: bool = False) -> tuple[BoxTable, dict[str, int]]:
    """Return the objects to train on, clipped to their images, and the number of boxes excluded for each reason.

    No image is removed. Ignored regions are never counted, since they are not objects.
    """
    masks_by_reason = {**find_invalid_objects(table), "marked crowd or difficult": table.crowd}
    keep = table.is_object & ~np.any(list(masks_by_reason.values()), axis=0)
    if keep_ignored_regions:
        keep |= table.labels == IGNORED_REGION
    excluded_counts = {reason: int(rows.sum()) for reason, rows in masks_by_reason.items() if rows.any()}
    return replace(table, boxes=clip_table_boxes(table)).select_rows(keep), excluded_counts

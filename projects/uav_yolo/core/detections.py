"""The detections of one image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from uav_yolo.core.geometry import compute_oriented_corners, enclose_oriented_boxes, translate_boxes
from uav_yolo.core.oriented import canonicalize_oriented_boxes, translate_oriented_boxes


@dataclass(frozen=True)
class Detections:
    """Parallel arrays with one row for each detection.

    Attributes:
        boxes: (n, 4) floats, `x1, y1, x2, y2` in pixels. They enclose `oriented_boxes`, if there are any.
        scores: (n,) floats.
        labels: (n,) integers, indices into the class names.
        oriented_boxes: (n, 5) floats, `center x, center y, width, height, angle`; None from an upright model.
    """

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    oriented_boxes: np.ndarray | None = None

    def __post_init__(self) -> None:
        count = len(self.scores)
        shapes = self.boxes.shape, self.scores.shape, self.labels.shape
        if shapes != ((count, 4), (count,), (count,)):
            raise ValueError(f"boxes, scores and labels must have shapes (n, 4), (n,) and (n,), not {shapes}")
        if self.oriented_boxes is not None and self.oriented_boxes.shape != (count, 5):
            raise ValueError(f"oriented_boxes must have shape ({count}, 5), not {self.oriented_boxes.shape}")

    @classmethod
    def from_boxes(cls, boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> Detections:
        """From (n, 4) upright `boxes`, or from (n, 5) oriented ones, which are made canonical and enclosed."""
        if boxes.shape[1] == 4:
            return cls(boxes, scores, labels)
        oriented_boxes = canonicalize_oriented_boxes(boxes)
        return cls(enclose_oriented_boxes(oriented_boxes), scores, labels, oriented_boxes)

    @classmethod
    def empty(cls, *, oriented: bool = False) -> Detections:
        boxes = np.zeros((0, 5 if oriented else 4), np.float32)
        return cls.from_boxes(boxes, np.zeros(0, np.float32), np.zeros(0, np.int64))

    @classmethod
    def concatenate(cls, parts: Sequence[Detections]) -> Detections:
        """The parts that have rows must be all upright or all oriented."""
        empty = cls.empty(oriented=any(part.oriented_boxes is not None for part in parts))
        columns = zip(*(part._columns for part in (empty, *filter(len, parts))), strict=True)
        return cls(*map(np.concatenate, columns))

    @property
    def polygons(self) -> np.ndarray | None:
        """The (n, 4, 2) corners of `oriented_boxes`, clockwise on screen."""
        return None if self.oriented_boxes is None else compute_oriented_corners(self.oriented_boxes)

    def translate(self, offset: ArrayLike) -> Detections:
        """A copy that is moved by an `x, y` offset. The dtype is preserved."""
        offset = np.asarray(offset, self.boxes.dtype)
        oriented_boxes = None if self.oriented_boxes is None else translate_oriented_boxes(self.oriented_boxes, offset)
        return replace(self, boxes=translate_boxes(self.boxes, offset), oriented_boxes=oriented_boxes)

    def sort_by_score(self) -> Detections:
        """A copy in descending score. Equal scores keep their order."""
        return self[np.argsort(-self.scores, kind="stable")]

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: np.ndarray | slice) -> Detections:
        return Detections(*(column[rows] for column in self._columns))

    @property
    def _columns(self) -> list[np.ndarray]:
        return [column for column in (self.boxes, self.scores, self.labels, self.oriented_boxes) if column is not None]

"""The interface of a format's reader, and the assembly of per-image annotations into one table."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from uav_yolo.core.errors import UserError
from uav_yolo.core.images import read_image_size
from uav_yolo.core.oriented import convert_xyxy_to_oriented
from uav_yolo.datasets.findings import CORRUPT_IMAGE, INVALID_LABELS, Finding, Findings
from uav_yolo.datasets.table import BoxTable

MAX_BOXES = 100_000
"""The limit for one image."""
MAX_COORDINATE = 1e9

type ImageSize = tuple[int, int]


class Source(ABC):
    """A data set on disk, in one format."""

    format: str
    """The format's name, as shown to the user."""
    splits: tuple[str, ...]
    """Some of "train", "val" and "test". A data set without splits has only "train"."""
    splits_may_overlap = True
    """Whether one image file can belong to two splits, as it can where files list the images."""
    allows_holdout = True
    """Whether validation images may be held out of the training split if it is the only one."""

    @property
    @abstractmethod
    def classes(self) -> tuple[str, ...]: ...

    @abstractmethod
    def find_images(self, split: str, findings: Findings) -> Collection[Path]:
        """Find the image files of `split` without opening them."""

    @abstractmethod
    def read(self, split: str, findings: Findings) -> BoxTable:
        """Read the valid images of `split`, and add every error and warning to `findings`."""


@dataclass(frozen=True)
class Annotation:
    """One image's rows of a `BoxTable`. `oriented_boxes` is None if all of them are axis-aligned."""

    boxes: np.ndarray
    labels: np.ndarray
    crowd: np.ndarray
    oriented_boxes: np.ndarray | None
    warnings: Sequence[Finding]

    @classmethod
    def from_arrays(
        cls,
        boxes: Sequence | np.ndarray,
        labels: Sequence[int] | np.ndarray,
        crowd: Sequence[bool] | np.ndarray | None = None,
        oriented_boxes: np.ndarray | None = None,
        warnings: Sequence[Finding] = (),
    ) -> Annotation:
        return cls(
            np.asarray(boxes, np.float64).reshape(-1, 4),
            np.asarray(labels, np.int64),
            np.zeros(len(labels), bool) if crowd is None else np.asarray(crowd, bool),
            oriented_boxes,
            warnings,
        )


EMPTY_ANNOTATION = Annotation.from_arrays([], [])


def stack_annotations(
    classes: tuple[str, ...],
    images: Sequence[Path],
    sizes: Sequence[Sequence[int]] | np.ndarray,
    annotations: Sequence[Annotation],
) -> BoxTable:
    # The empty annotation supplies the leading 0 of `offsets`, and the dtypes if there are no images.
    parts = [EMPTY_ANNOTATION, *annotations]
    offsets = np.cumsum([len(part.labels) for part in parts])
    boxes = np.concatenate([part.boxes for part in parts])
    oriented_boxes = convert_xyxy_to_oriented(boxes)
    for part, end in zip(parts, offsets.tolist(), strict=True):
        if part.oriented_boxes is not None:
            oriented_boxes[end - len(part.labels) : end] = part.oriented_boxes
    return BoxTable(
        classes=classes,
        images=tuple(images),
        sizes=np.array(sizes, np.int64).reshape(-1, 2),
        offsets=offsets,
        boxes=boxes,
        labels=np.concatenate([part.labels for part in parts]),
        crowd=np.concatenate([part.crowd for part in parts]),
        oriented_boxes=oriented_boxes,
    )


def build_table(
    classes: tuple[str, ...],
    images: Iterable[Path],
    get_annotation: Callable[[Path, ImageSize], Annotation],
    findings: Findings,
) -> BoxTable:
    """Read each image's size and annotation. If either fails, the image is skipped and the error recorded."""
    valid_images, sizes, annotations = [], [], []
    for image in images:
        size = None
        with findings.catch_error(CORRUPT_IMAGE):
            size = read_image_size(image)
        if size:
            with findings.catch_error(INVALID_LABELS):
                annotations.append(get_annotation(image, size))
                findings += annotations[-1].warnings
                valid_images.append(image)
                sizes.append(size)
    return stack_annotations(classes, valid_images, sizes, annotations)


def check_declared_size(label_file: Path, declared_size: tuple[float, float], image: Path, size: ImageSize) -> None:
    """Reject pixel coordinates that refer to another image size. A 0 in `declared_size` means undeclared."""
    if 0 in declared_size or declared_size == size:
        return
    hint = (
        "Width and height are swapped: if the labelling tool ignored its EXIF orientation, remove that tag"
        if declared_size == size[::-1]
        else "If it was resized after labelling, restore it or scale the labels"
    )
    raise UserError(
        f"{label_file} declares {image.name} as {declared_size[0]:g} x {declared_size[1]:g} pixels, but it is "
        f"{size[0]} x {size[1]}. {hint}; if the boxes are right, correct the declared size."
    )

"""How large objects were to the network during training."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from uav_yolo.core.geometry import compute_sizes, has_area
from uav_yolo.core.names import normalise_name
from uav_yolo.datasets.table import BoxTable, clip_table_boxes

PERCENTILES = (10, 50, 90)
# The `PERCENTILES` of the box size and of the long side at imgsz 1000, over 107,232 objects of the training split.
_VISDRONE_IMGSZ = 1000
_VISDRONE_IMAGE_SIZE = (1400, 1050)
_VISDRONE_OBJECTS = (107_232, (7.0, 18.7, 54.7), (9.0, 24.3, 70.0))
_VISDRONE_OBJECTS_BY_CLASS = {
    "pedestrian": (24_387, (5.8, 12.9, 28.5), (8.5, 18.6, 40.6)),
    "people": (7_795, (5.1, 11.2, 22.5), (6.6, 14.0, 28.5)),
    "bicycle": (3_023, (6.7, 15.3, 33.0), (9.0, 19.9, 40.7)),
    "car": (48_067, (8.3, 24.1, 66.7), (9.6, 30.7, 85.0)),
    "van": (7_310, (10.4, 27.1, 71.7), (12.1, 33.6, 89.3)),
    "truck": (3_798, (11.9, 32.5, 86.6), (14.3, 42.1, 111.5)),
    "tricycle": (1_264, (9.6, 23.5, 51.5), (11.5, 30.0, 64.0)),
    "awning-tricycle": (950, (9.9, 24.9, 53.6), (12.0, 30.1, 65.7)),
    "bus": (1_573, (12.9, 35.7, 93.5), (15.7, 45.7, 119.3)),
    "motor": (9_065, (6.8, 15.9, 31.0), (8.6, 20.0, 39.0)),
}


@dataclass(frozen=True)
class Percentiles:
    """The 10th, 50th and 90th percentiles of a length, in input pixels."""

    p10: float
    median: float
    p90: float

    def __post_init__(self) -> None:
        if not 0 < self.p10 <= self.median <= self.p90 < math.inf:
            raise ValueError("percentiles must be positive, finite and in ascending order")

    def multiply(self, factor: float) -> Percentiles:
        return Percentiles(self.p10 * factor, self.median * factor, self.p90 * factor)


@dataclass(frozen=True)
class ObjectSizes:
    """The sizes of `count` boxes. `size` is the square root of a box's area."""

    count: int
    size: Percentiles
    long_side: Percentiles

    def __post_init__(self) -> None:
        if not isinstance(self.count, int) or self.count < 1:
            raise ValueError("count must be a positive integer")

    @classmethod
    def from_fields(cls, fields: Mapping) -> Self:
        return cls(fields["count"], Percentiles(**fields["size"]), Percentiles(**fields["long_side"]))

    def multiply(self, factor: float) -> ObjectSizes:
        return ObjectSizes(self.count, self.size.multiply(factor), self.long_side.multiply(factor))


@dataclass(frozen=True)
class TrainingScale:
    """The training objects' sizes after each image was resized to the long side `imgsz`, before augmentation.

    Attributes:
        objects: Over all classes.
        objects_by_class: By class name. A class without training boxes is absent.
        image_size: The original width and height of the training image with the median long side.
        resize_factor: Input pixels per original pixel of that image.
        pixels_per_metre: The median input resolution of the training images, if their metadata gives one.
    """

    objects: ObjectSizes
    objects_by_class: dict[str, ObjectSizes]
    image_size: tuple[int, int]
    resize_factor: float
    pixels_per_metre: float | None = None

    def __post_init__(self) -> None:
        width, height = self.image_size
        if not all(0 < value < math.inf for value in (width, height, self.resize_factor)):
            raise ValueError("image_size and resize_factor must be positive and finite")
        if self.pixels_per_metre is not None and not 0 < self.pixels_per_metre < math.inf:
            raise ValueError("pixels_per_metre must be positive and finite")

    @classmethod
    def from_fields(cls, fields: Mapping) -> Self:
        """The inverse of `dataclasses.asdict`."""
        objects_by_class = {
            normalise_name(name): ObjectSizes.from_fields(sizes) for name, sizes in fields["objects_by_class"].items()
        }
        objects = ObjectSizes.from_fields(fields["objects"])
        image_size = tuple(fields["image_size"])
        return cls(objects, objects_by_class, image_size, fields["resize_factor"], fields.get("pixels_per_metre"))

    def multiply(self, factor: float) -> TrainingScale:
        """The scale of the same data at `factor` times the `imgsz`."""
        objects_by_class = {name: sizes.multiply(factor) for name, sizes in self.objects_by_class.items()}
        pixels_per_metre = self.pixels_per_metre and self.pixels_per_metre * factor
        return TrainingScale(
            self.objects.multiply(factor),
            objects_by_class,
            self.image_size,
            self.resize_factor * factor,
            pixels_per_metre,
        )


def measure_scale(table: BoxTable, imgsz: int) -> TrainingScale | None:
    """The scale of the objects of `table` at `imgsz`; None if it has no objects."""
    boxes = clip_table_boxes(table)
    is_measurable = table.is_object & has_area(boxes)
    if not is_measurable.any():
        return None
    long_sides = table.sizes.max(axis=1)
    resize_factors = imgsz / long_sides
    box_sizes = (compute_sizes(boxes) * resize_factors[table.image_indices, None])[is_measurable]
    labels = table.labels[is_measurable]
    objects_by_class = {table.classes[label]: _measure_boxes(box_sizes[labels == label]) for label in np.unique(labels)}
    median_index = np.argsort(long_sides, kind="stable")[len(table) // 2]
    width, height = table.sizes[median_index].tolist()
    return TrainingScale(
        _measure_boxes(box_sizes), objects_by_class, (width, height), float(resize_factors[median_index])
    )


def infer_scale(classes: Sequence[str], imgsz: int) -> TrainingScale | None:
    """The scale of weights that record none: VisDrone's at `imgsz` if they have its classes, or else None."""
    if {name.casefold() for name in classes} != _VISDRONE_OBJECTS_BY_CLASS.keys():
        return None

    def create_sizes(count: int, size: Sequence[float], long_side: Sequence[float]) -> ObjectSizes:
        return ObjectSizes(count, Percentiles(*size), Percentiles(*long_side))

    objects_by_class = {name: create_sizes(*_VISDRONE_OBJECTS_BY_CLASS[name.casefold()]) for name in classes}
    resize_factor = _VISDRONE_IMGSZ / max(_VISDRONE_IMAGE_SIZE)
    scale = TrainingScale(create_sizes(*_VISDRONE_OBJECTS), objects_by_class, _VISDRONE_IMAGE_SIZE, resize_factor)
    return scale.multiply(imgsz / _VISDRONE_IMGSZ)


def _measure_boxes(box_sizes: np.ndarray) -> ObjectSizes:
    """`box_sizes` are (n, 2) widths and heights."""
    size = Percentiles(*np.percentile(np.sqrt(box_sizes.prod(axis=1)), PERCENTILES).tolist())
    long_side = Percentiles(*np.percentile(box_sizes.max(axis=1), PERCENTILES).tolist())
    return ObjectSizes(len(box_sizes), size, long_side)

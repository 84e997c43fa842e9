"""The real sizes of common classes, and the resolution at which weights saw them in training."""

import math
import re
from collections.abc import Sequence

import numpy as np

from uav_yolo.core.detections import Detections
from uav_yolo.core.geometry import compute_sizes
from uav_yolo.weights.training_scale import TrainingScale

# The typical long side of a box in an aerial image, in metres. A person's is between their width and their height.
_NAMES_BY_LENGTH = {
    1.2: ("person", "people", "pedestrian", "human", "swimmer", "sheep", "goat"),
    1.8: ("bicycle", "bike", "cyclist", "motor", "motorbike", "motorcycle", "scooter"),
    2.2: ("cow", "cattle", "horse"),
    2.8: ("tricycle", "awningtricycle"),
    4.5: ("car", "vehicle", "smallvehicle", "automobile", "suv", "taxi", "tractor"),
    5.2: ("van", "pickup", "pickuptruck"),
    8.0: ("truck", "lorry"),
    11.0: ("bus", "largevehicle"),
}
REAL_LENGTHS = {name: length for length, names in _NAMES_BY_LENGTH.items() for name in names}
MIN_KNOWN_FRACTION = 0.5
MIN_LENGTH_FRACTION = 1 / 3


def find_real_length(class_name: str) -> float | None:
    """The long side in metres, whatever the name's case, separators and grammatical number."""
    name = re.sub(r"[\W_]", "", class_name.casefold())
    spellings = name, name.removesuffix("s"), name.removesuffix("es"), re.sub("ies$", "y", name)
    return next((REAL_LENGTHS[spelling] for spelling in spellings if spelling in REAL_LENGTHS), None)


def drop_undersized_boxes(
    detections: Detections, classes: Sequence[str], ground_resolution: tuple[float, float]
) -> Detections:
    """Discard boxes that are far too small for their class, such as a rock that is detected as a car."""
    min_lengths = MIN_LENGTH_FRACTION * np.array([find_real_length(name) or 0 for name in classes])
    lengths = (compute_sizes(detections.boxes) * ground_resolution).max(axis=1)
    return detections[lengths >= min_lengths[detections.labels]]


def compute_pixels_per_metre(scale: TrainingScale) -> float | None:
    """The input resolution that shows objects at their median training size; None if most have no known real size."""
    if scale.pixels_per_metre:
        return scale.pixels_per_metre
    resolutions, counts = [], []
    for name, sizes in scale.objects_by_class.items():
        if real_length := find_real_length(name):
            resolutions.append(sizes.long_side.median / real_length)
            counts.append(sizes.count)
    if sum(counts) < MIN_KNOWN_FRACTION * scale.objects.count:
        return None
    return math.exp(np.average(np.log(resolutions), weights=counts))

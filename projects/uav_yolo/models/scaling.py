"""Model sizes: the mapping from a letter to channel widths and repeat counts."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from uav_yolo.core.errors import UserError

type ModelSize = str | Mapping[str, float]


@dataclass(frozen=True)
class Scale:
    """Multipliers for repeats and widths. `cap` bounds a width before it is multiplied."""

    depth: float
    width: float
    cap: float

    def compute_channels(self, level: int) -> int:
        """The width of pyramid level 1 to 5, whose stride is 2 ** level, rounded up to a multiple of 8."""
        base_channels = min(32 * 2**level, self.cap)
        return math.ceil(base_channels * self.width / 8) * 8

    def compute_repeats(self, base_count: int) -> int:
        return max(round(base_count * self.depth), 1)


YOLOV8_SIZES = {
    "n": Scale(0.33, 0.25, 1024),
    "s": Scale(0.33, 0.50, 1024),
    "m": Scale(0.67, 0.75, 768),
    "l": Scale(1.00, 1.00, 512),
    "x": Scale(1.00, 1.25, 512),
    # Aero-YOLO's extreme, ultra and omega.
    "e": Scale(1.33, 1.25, 256),
    "u": Scale(1.33, 1.25, 512),
    "o": Scale(1.66, 1.50, 256),
}
YOLOV5_SIZES = {
    "n": Scale(0.33, 0.25, 1024),
    "s": Scale(0.33, 0.50, 1024),
    "m": Scale(0.67, 0.75, 1024),
    "l": Scale(1.00, 1.00, 1024),
    "x": Scale(1.33, 1.25, 1024),
}
# YOLO26 has the same sizes.
YOLO11_SIZES = {
    "n": Scale(0.50, 0.25, 1024),
    "s": Scale(0.50, 0.50, 1024),
    "m": Scale(0.50, 1.00, 512),
    "l": Scale(1.00, 1.00, 512),
    "x": Scale(1.00, 1.50, 512),
}


def resolve_scale(size: ModelSize, sizes: Mapping[str, Scale] = YOLOV8_SIZES) -> Scale:
    """Resolve a config's `size`: a letter of `sizes`, or `dict(depth=, width=, cap=)`."""
    if isinstance(size, str) and size in sizes:
        return sizes[size]
    if (
        isinstance(size, Mapping)
        and set(size) == {"depth", "width", "cap"}
        and all(isinstance(value, int | float) and value > 0 for value in size.values())
    ):
        return Scale(**size)
    raise UserError(
        f"The model's size is {size!r}. Use one of {', '.join(sizes)}, "
        "or dict(depth=..., width=..., cap=...) with numbers above 0."
    )

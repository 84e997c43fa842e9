"""Image files as the frames of a video."""

import re
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path

from uav_yolo.core.errors import UserError
from uav_yolo.core.images import read_image
from uav_yolo.core.prefetch import prefetch
from uav_yolo.inference.sources.video import DEFAULT_FRAME_RATE, TIME_DECIMALS, Frame


class ImageSequence:
    """A `FrameSource` of each `every`-th file, in natural order: `2.jpg` precedes `10.jpg`."""

    is_live = False

    def __init__(self, paths: Iterable[Path], frame_rate: Fraction = DEFAULT_FRAME_RATE, every: int = 1) -> None:
        self.paths = sorted(paths, key=_compute_natural_key)[::every]
        self.every = every
        self.frame_rate = frame_rate / every
        self.frame_count: int | None = len(self.paths)

    def __iter__(self) -> Iterator[Frame]:
        errors = []
        for position, future in enumerate(prefetch(read_image, self.paths)):
            try:
                pixels = future.result()
            except UserError as error:
                errors.append(error)
                continue
            time = round(float(position / self.frame_rate), TIME_DECIMALS)
            yield Frame(pixels, time, position * self.every, str(self.paths[position]))
        if errors:
            raise UserError(f"{len(errors):,} of {len(self.paths):,} frames were skipped. The first: {errors[0]}")


def _compute_natural_key(path: Path) -> list[str | int]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path.stem))]

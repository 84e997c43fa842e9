"""The images that a report shows side by side."""

import re
from typing import NamedTuple

from uav_yolo.core.errors import UserError
from uav_yolo.datasets.table import BoxTable
from uav_yolo.evaluation.results import list_image_names


class Scene(NamedTuple):
    """`zoom_box` is the pixels `x1, y1, x2, y2` to enlarge; None selects them by the annotations."""

    image_index: int
    zoom_box: tuple[int, ...] | None = None


def parse_scene(text: str, table: BoxTable) -> Scene:
    """`text` is an image's name, with or without its suffix, and optionally `:x1,y1,x2,y2`."""
    match = re.fullmatch(r"(.+):(\d{1,9}(?:,\d{1,9}){3})", text)
    name = match[1] if match else text
    names = list_image_names(table)
    indices = [index for index, path in enumerate(table.images) if name in (names[index], names[index] + path.suffix)]
    if not indices:
        raise UserError(f"--scenes {text} is not a validation image. Write NAME or NAME:x1,y1,x2,y2, as in {names[0]}.")
    if not match:
        return Scene(indices[0])
    zoom_box = left, top, right, bottom = tuple(map(int, match[2].split(",")))
    width, height = table.sizes[indices[0]]
    if not (left < right <= width and top < bottom <= height):
        raise UserError(f"--scenes {text} needs x1 < x2 <= {width} and y1 < y2 <= {height}, the image's size.")
    return Scene(indices[0], zoom_box)

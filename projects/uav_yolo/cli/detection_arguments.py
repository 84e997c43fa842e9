"""The argument types of `detect`."""

import argparse
import re
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple

MAX_COORDINATE = 16_384


class Shape(NamedTuple):
    name: str
    vertices: list[tuple[float, float]]


def _parse_shape(text: str) -> Shape:
    name, _, numbers = text.rpartition("=")
    try:
        values = [float(value) for value in re.split(r"[\s,;]+", numbers.strip())]
        vertices = list(zip(values[::2], values[1::2], strict=True))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected pairs of x,y separated by commas, got {text!r}") from None
    if not all(0 <= value <= MAX_COORDINATE for value in values) or max(values) <= 1:
        raise argparse.ArgumentTypeError(f"expected pixels from 0 to {MAX_COORDINATE}, not fractions, got {text!r}")
    return Shape(name, vertices)


def parse_line(text: str) -> Shape:
    shape = _parse_shape(text)
    if len(shape.vertices) != 2 or len(set(shape.vertices)) != 2:
        raise argparse.ArgumentTypeError(f"expected two different points, such as 0,500,1920,500, got {text!r}")
    return shape


def parse_zone(text: str) -> Shape:
    import cv2
    import numpy as np

    shape = _parse_shape(text)
    if not cv2.contourArea(np.array(shape.vertices, np.float32)):
        raise argparse.ArgumentTypeError(f"expected three or more vertices in order around an area, got {text!r}")
    return shape


def parse_frame_rate(text: str) -> Fraction:
    with suppress(ValueError, ZeroDivisionError):
        if 0.01 <= Fraction(text) <= 1000:
            return Fraction(text).limit_denominator(1001)
    raise argparse.ArgumentTypeError(f"expected a number from 0.01 to 1000, got {text!r}")


def parse_seconds(text: str) -> float:
    with suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a positive number of seconds, got {text!r}")


def parse_fraction(text: str) -> float:
    try:
        if 0 <= float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number from 0 to 1, such as 0.25, got {text!r}")

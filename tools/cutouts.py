"""Cutting things out of uniform ground, and pasting them onto other ground."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from scipy.signal.windows import tukey

from uav_yolo.core.geometry import (
    clip_boxes_to_image,
    compute_centers,
    compute_sizes,
    convert_xywh_to_xyxy,
    translate_boxes,
)

# A cutout's side over its object's longer side. The object then lies inside the part that does not fade.
CUTOUT_SIDE_RATIO = 1.6
FADE_FRACTION = 0.3
CUTOUT_SIDE_RANGE = 12, 160
# An object can be separated from its ground only if that is uniform: this is the largest standard deviation.
MAX_OBJECT_GROUND_DEVIATION, MAX_BLOB_GROUND_DEVIATION = 9, 16
# A pixel is transparent up to the first multiple of that from the ground's colour, and opaque from the second.
OPACITY_DISTANCES = np.array([0.9, 2.7])
MIN_OPAQUE_FRACTION = 0.45
# A blob is a connected set of pixels at this distance from the median of a square of this side around each.
BLOB_DISTANCE, BLOB_KERNEL_SIDE = 40, 91
MIN_BLOB_SIDE = 20


class Cutout(NamedTuple):
    """A square of BGR pixels with their opacity, the object's `box` in it, and the BGR colour of its ground."""

    pixels: np.ndarray
    opacity: np.ndarray
    box: np.ndarray
    ground_colour: np.ndarray


def compute_cutout_regions(boxes: np.ndarray) -> np.ndarray:
    sides = np.ceil(CUTOUT_SIDE_RATIO * compute_sizes(boxes).max(axis=-1, keepdims=True))
    corners = (compute_centers(boxes) - sides / 2).round()
    return np.concatenate([corners, corners + sides], axis=-1).astype(int)


def create_cutout(pixels: np.ndarray, box: np.ndarray, max_ground_deviation: float) -> Cutout | None:
    """None unless the square lies in the image, has a side in `CUTOUT_SIDE_RANGE`, and separates from its ground."""
    left, top, right, bottom = region = compute_cutout_regions(box)
    is_inside = (clip_boxes_to_image(region, pixels.shape[1::-1]) == region).all()
    if not (is_inside and CUTOUT_SIDE_RANGE[0] <= right - left <= CUTOUT_SIDE_RANGE[1]):
        return None
    window, box = pixels[top:bottom, left:right], translate_boxes(box, (-left, -top))
    border = np.concatenate([window[0], window[-1], window[:, 0], window[:, -1]])
    if border.std(axis=0).max() > max_ground_deviation:
        return None
    ground_colour = np.median(border, axis=0)
    distances = np.abs(window - ground_colour).max(axis=2)
    opacity = np.interp(distances / max_ground_deviation, OPACITY_DISTANCES, (0, 1))
    left, top, right, bottom = box.round().astype(int)
    if opacity[top:bottom, left:right].mean() < MIN_OPAQUE_FRACTION:
        return None
    fade = tukey(len(window), FADE_FRACTION)
    return Cutout(window.copy(), (opacity * np.outer(fade, fade))[..., None], box, ground_colour)


def iter_blob_cutouts(pixels: np.ndarray) -> Iterator[Cutout]:
    """Whatever stands alone on uniform ground: rocks, bushes, seaweed and animals, with their shadows."""
    distances = cv2.absdiff(pixels, cv2.medianBlur(pixels, BLOB_KERNEL_SIDE)).max(axis=2)
    # Closing joins a blob's lit side to its shadow.
    mask = cv2.morphologyEx((distances > BLOB_DISTANCE).astype(np.uint8), cv2.MORPH_CLOSE, np.ones((3, 3)))
    statistics = cv2.connectedComponentsWithStats(mask)[2][1:]
    boxes = convert_xywh_to_xyxy(statistics[:, :4].astype(np.float32))
    for box in boxes[compute_sizes(boxes).max(axis=1) >= MIN_BLOB_SIDE]:
        if cutout := create_cutout(pixels, box, MAX_BLOB_GROUND_DEVIATION):
            yield cutout


def blend_cutout(cutout: Cutout, ground: np.ndarray) -> np.ndarray:
    """The square of BGR pixels `ground` with the cutout on it, resized to fit."""
    size = ground.shape[1::-1]
    opacity = cv2.resize(cutout.opacity, size, interpolation=cv2.INTER_AREA)[..., None]
    pixels = cv2.resize(cutout.pixels, size, interpolation=cv2.INTER_AREA)
    return (ground * (1 - opacity) + pixels * opacity).round().clip(0, 255).astype(np.uint8)

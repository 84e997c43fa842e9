"""Drawing detections so that hundreds of tiny ones stay legible: thin boxes, and class names in a legend."""

import colorsys
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from uav_yolo.core.detections import Detections
from uav_yolo.core.files import atomic_write
from uav_yolo.core.letterbox import resize_long_side

GOLDEN_RATIO = 0.618
LEGEND_BACKGROUND = (24, 24, 24)
MAX_JPEG_SIDE = 65_500
JPEG_QUALITY = 90
SUBPIXEL_BITS = 4

_load_font = lru_cache(8)(ImageFont.load_default)


def get_class_colour(label: int) -> tuple[int, int, int]:
    """BGR. Consecutive labels get distant hues."""
    hue = (0.14 + label * GOLDEN_RATIO) % 1
    saturation = 0.55 if label // 5 % 2 else 0.95
    red, green, blue = colorsys.hsv_to_rgb(hue, saturation, 255)
    return round(blue), round(green), round(red)


def draw_detections(
    image: np.ndarray,
    detections: Detections,
    classes: Sequence[str],
    *,
    tracks: np.ndarray | None = None,
    legend_rows: int | None = None,
) -> np.ndarray:
    """A copy of a BGR image with the boxes, and a legend below it with the count of each class.

    Args:
        tracks: An ID to write above each box; negative for none.
        legend_rows: Fixes the legend's height, as the frames of a video require.
    """
    annotated = np.vstack([image, _draw_legend(detections.labels, classes, image.shape[1], legend_rows)])
    canvas = annotated[: len(image)]
    thickness = _compute_line_thickness(image)
    boxes, labels = detections.boxes.round().astype(int).tolist(), detections.labels.tolist()
    polygons = detections.polygons
    # The best box is drawn last, so its colour is visible where an object has two classes.
    for row in np.argsort(detections.scores).tolist():
        left, top, right, bottom = boxes[row]
        colour = get_class_colour(labels[row])
        if polygons is None:
            cv2.rectangle(canvas, (left, top), (right, bottom), colour, thickness)
        else:
            draw_polygon(canvas, polygons[row], colour, thickness)
        if tracks is not None and tracks[row] >= 0:
            origin = left, top - 2 * thickness
            cv2.putText(canvas, str(tracks[row]), origin, cv2.FONT_HERSHEY_SIMPLEX, 0.4 * thickness, colour, thickness)
    return annotated


def draw_polygon(canvas: np.ndarray, polygon: np.ndarray, colour: Sequence[int], thickness: int) -> None:
    """Outline (vertices, 2) `polygon` in place. Rounding to whole pixels would visibly skew a small one."""
    vertices = (polygon * 2**SUBPIXEL_BITS).round().astype(np.int32)
    cv2.polylines(canvas, [vertices], True, colour, thickness, cv2.LINE_AA, SUBPIXEL_BITS)


def _compute_line_thickness(image: np.ndarray) -> int:
    return max(round(max(image.shape[:2]) / 1600), 1)


def _draw_legend(labels: np.ndarray, classes: Sequence[str], width: int, row_count: int | None) -> np.ndarray:
    font_size = max(width // 70, 12)
    font, line_height = _load_font(font_size), font_size * 3 // 2
    left_margin, top_margin = font_size // 2, font_size // 3
    x, row = left_margin, 0
    entries: list[tuple[tuple[int, int], str, tuple[int, int, int]]] = []
    for label, count in zip(*np.unique(labels, return_counts=True), strict=True):
        text = f"{classes[label]} {count}"
        text_width = font.getlength(text)
        if x + text_width > width and entries:
            x, row = left_margin, row + 1
        entries.append(((x, top_margin + row * line_height), text, get_class_colour(label)))
        x += round(text_width) + font_size
    legend = Image.new("RGB", (width, top_margin + (row_count or row + 1) * line_height), LEGEND_BACKGROUND)
    for position, text, colour in entries:
        ImageDraw.Draw(legend).text(position, text, colour, font)
    return np.asarray(legend)


def save_jpeg(path: Path, image: np.ndarray, metadata_segments: bytes = b"") -> None:
    """`metadata_segments` are complete JPEG segments, such as EXIF, which follow the start-of-image marker."""
    if max(image.shape) > MAX_JPEG_SIDE:
        image = resize_long_side(image, MAX_JPEG_SIDE)
    # Chroma subsampling is faster, but turns lines of one pixel grey.
    has_thin_lines = _compute_line_thickness(image) == 1
    sampling = cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444 if has_thin_lines else cv2.IMWRITE_JPEG_SAMPLING_FACTOR_420
    parameters = cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, sampling
    encoded = cv2.imencode(".jpg", image, parameters)[1].data
    with atomic_write(path) as temporary_path, temporary_path.open("wb") as file:
        file.writelines([encoded[:2], metadata_segments, encoded[2:]])

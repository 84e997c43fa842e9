"""Preprocessing: resize the long side, keep the aspect ratio, and pad at the right and the bottom."""

from collections.abc import Sequence

import cv2
import numpy as np

from uav_yolo.core.detections import Detections
from uav_yolo.core.geometry import clip_boxes_to_image, has_area, normalize_boxes
from uav_yolo.core.oriented import scale_oriented_boxes

STRIDE = 32
PAD_VALUE = 114
# Bilinear interpolation skips pixels, and so aliases, below this factor.
MIN_BILINEAR_FACTOR = 0.5


def compute_resized_size(width: int, height: int, imgsz: int) -> tuple[int, int]:
    """The width and height at which the long side is `imgsz`."""
    scale = imgsz / max(width, height)
    return max(round(width * scale), 1), max(round(height * scale), 1)


def round_up_to_stride(side: int) -> int:
    return -(-side // STRIDE) * STRIDE


def resize_long_side(image: np.ndarray, imgsz: int) -> np.ndarray:
    height, width = image.shape[:2]
    return cv2.resize(image, compute_resized_size(width, height, imgsz), interpolation=cv2.INTER_LINEAR)


def list_halved_sizes(size: tuple[int, int], target: tuple[int, int], min_factor: float) -> list[tuple[int, int]]:
    """The sizes through which `size` is halved, until the factor that remains to `target` is at least `min_factor`."""
    sizes = []
    # The extra pixel allows for the rounding of `target`.
    while all(side * min_factor > target_side + 1 for side, target_side in zip(size, target, strict=True)):
        size = -(-size[0] // 2), -(-size[1] // 2)
        sizes.append(size)
    return sizes


def resize_image(image: np.ndarray, size: tuple[int, int], min_bilinear_factor: float) -> np.ndarray:
    """Resize bilinearly, as training does. Below `min_bilinear_factor`, halving the image first prevents aliasing."""
    height, width = image.shape[:2]
    for next_size in [*list_halved_sizes((width, height), size, min_bilinear_factor), size]:
        image = cv2.resize(image, next_size, interpolation=cv2.INTER_LINEAR)
    return image


def pad_to_stride(image: np.ndarray) -> np.ndarray:
    """Pad to multiples of the coarsest stride. The result never depends on other images in a batch."""
    height, width = image.shape[:2]
    bottom, right = round_up_to_stride(height) - height, round_up_to_stride(width) - width
    return cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=(PAD_VALUE,) * 3)


def scale_to_original(detections: Detections, scale: Sequence[float], original_shape: Sequence[int]) -> Detections:
    """Undo an (x, y) `scale` and clip to the original (height, width). Boxes entirely outside it are dropped.

    Oriented boxes are not clipped, since that would change their angle.
    """
    height, width = original_shape[:2]
    if detections.oriented_boxes is not None:
        oriented_boxes = scale_oriented_boxes(detections.oriented_boxes, np.divide(1, scale)).astype(np.float32)
        detections = Detections.from_boxes(oriented_boxes, detections.scores, detections.labels)
        return detections[has_area(clip_boxes_to_image(detections.boxes, (width, height)))]
    boxes = clip_boxes_to_image(normalize_boxes(detections.boxes, scale), (width, height)).astype(np.float32)
    return Detections(boxes, detections.scores, detections.labels)[has_area(boxes)]

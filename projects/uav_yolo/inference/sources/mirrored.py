"""Flipping an image, and its detections, horizontally."""

import cv2
import numpy as np

from uav_yolo.core.detections import Detections
from uav_yolo.core.oriented import scale_oriented_boxes
from uav_yolo.inference.sources.base import ImageSource, View


class MirroredImage:
    """An `ImageSource` that is another one, flipped horizontally."""

    def __init__(self, image: ImageSource) -> None:
        self.image = image
        self.width, self.height, self.source = image.width, image.height, image.source
        self.is_georeferenced, self.ground_resolution = image.is_georeferenced, image.ground_resolution

    def read_view(self, view: View) -> np.ndarray | None:
        left, top, right, bottom = view.window
        pixels = self.image.read_view(view._replace(window=(self.width - right, top, self.width - left, bottom)))
        return None if pixels is None else cv2.flip(pixels, 1)


def mirror_detections(detections: Detections, image_width: int) -> Detections:
    if detections.oriented_boxes is None:
        flipped_boxes = detections.boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1)
    else:
        flipped_boxes = scale_oriented_boxes(detections.oriented_boxes, (-1, 1))
    return Detections.from_boxes(flipped_boxes, detections.scores, detections.labels).translate((image_width, 0))

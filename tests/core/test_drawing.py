import numpy as np

from uav_yolo.core.detections import Detections
from uav_yolo.core.drawing import draw_detections, get_class_colour

CLASSES = [f"class number {label}" for label in range(10)]


def test_500_tiny_boxes_cover_none_of_their_objects():
    corners = np.mgrid[0:500:20, 0:400:20].reshape(2, -1).T
    detections = Detections(np.hstack([corners, corners + 8.0]), np.ones(500), np.arange(500) % 10)
    image = np.zeros((400, 500, 3), np.uint8)
    annotated = draw_detections(image, detections, CLASSES)
    for (x, y), label in zip(corners, detections.labels, strict=True):
        assert tuple(annotated[y, x]) == get_class_colour(label) and not annotated[y + 1 : y + 8, x + 1 : x + 8].any()
    assert not image.any()


def test_legend_rows_fixes_the_frame_size():
    ten_classes = Detections(np.tile([5.0, 20, 9, 30], (10, 1)), np.ones(10), np.arange(10))
    image = np.zeros((40, 200, 3), np.uint8)
    assert (
        len(
            {
                draw_detections(image, detections, CLASSES, legend_rows=2).shape
                for detections in (ten_classes, ten_classes[:0])
            }
        )
        == 1
    )

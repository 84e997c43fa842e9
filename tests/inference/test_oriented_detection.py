"""The angle survives tiles, each runtime and export."""

import cv2
import numpy as np
import pytest

from uav_yolo import Detector
from uav_yolo.core.detections import Detections
from uav_yolo.core.drawing import draw_detections
from uav_yolo.core.geometry import compute_oriented_corners
from uav_yolo.core.oriented import compute_oriented_iou, fit_oriented_boxes
from uav_yolo.inference import detector
from uav_yolo.inference.export.onnx_export import export_onnx
from uav_yolo.inference.runtimes.converted import ConvertedRuntime
from uav_yolo.inference.sources.base import View
from uav_yolo.inference.tiling import ViewDetections, compute_tile_views, merge_detections
from uav_yolo.weights.card import ModelCard


class ContourRuntime:
    """Detects each bright connected component as an oriented box."""

    card = ModelCard("contours", {}, ["bar"], 128, oriented=True)
    precision, batch_pixels, worker_count = "float32", 0, 1

    def __call__(self, images, conf, concurrent=False):
        return [self.detect_contours(image) for image in images]

    def detect_contours(self, image):
        contours, _ = cv2.findContours((image[..., 0] > 127).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
        boxes = np.array([fit_oriented_boxes(contour.reshape(1, -1, 2) + 0.5) for contour in contours], np.float32)
        return Detections.from_boxes(boxes.reshape(-1, 5), np.full(len(boxes), 0.9), np.zeros(len(boxes), int))


def create_detections(*boxes):
    return Detections.from_boxes(np.array(boxes, np.float32), np.full(len(boxes), 0.9), np.zeros(len(boxes), int))


def draw_boxes(width, height, boxes):
    image = np.zeros((height, width, 3), np.uint8)
    cv2.fillPoly(image, ((compute_oriented_corners(boxes) - 0.5) * 16).astype(np.int32), (255,) * 3, shift=4)
    return image


def test_tiles_give_each_of_a_row_of_diagonal_neighbours_one_box(monkeypatch):
    monkeypatch.setattr(detector, "open_runtime", lambda *_: ContourRuntime())
    boxes = np.array([[x, 60, 70, 12, np.pi / 4] for x in range(50, 460, 24)])
    image = draw_boxes(512, 120, boxes)
    tiled_detector = Detector(tile=True, imgsz=192)
    result = tiled_detector(image)
    assert result.scale.tile_count > 2 and len(result) == len(boxes)
    assert compute_oriented_iou(boxes[:, None], result.oriented_boxes).max(axis=1).min() > 0.8
    entry = result.to_dict()["detections"][0]
    assert entry["box"] == pytest.approx([*np.min(entry["polygon"], 0), *np.max(entry["polygon"], 0)], abs=0.011)
    assert tiled_detector(np.zeros_like(image)).polygons.shape == (0, 4, 2)


@pytest.mark.parametrize("length", [180, 420])
@pytest.mark.parametrize("degrees", range(-90, 90, 15))
def test_tiles_merge_the_parts_of_long_parallel_objects(degrees, length):
    angle = np.radians(degrees)
    normal = np.array([-np.sin(angle), np.cos(angle)])
    boxes = np.array([[*((250, 270) + offset * normal), length, 16, angle] for offset in (-24, 0, 24)])
    image = draw_boxes(512, 512, boxes)
    outputs = []
    for view in compute_tile_views((0, 0, 512, 512), (1, 1), 224, 64, 0.5):
        left, top, right, bottom = view.window
        outputs.append(ViewDetections(view, ContourRuntime().detect_contours(image[top:bottom, left:right])))
    merged = merge_detections(outputs, 512, 512)
    assert len(merged) == len(boxes)
    assert compute_oriented_iou(boxes[:, None], merged.oriented_boxes).max(axis=1).min() > 0.8


def test_merging_averages_boxes_across_the_wrap_of_the_angle():
    views = View((0, 0, 200, 100), (200, 100), 0.5), View((100, 0, 300, 100), (200, 100), 0.5)
    parts = create_detections([150, 50, 40, 10, 1.55]), create_detections([50, 50, 40, 10, -1.55])
    merged = merge_detections(list(map(ViewDetections, views, parts, strict=True)), 300, 100)
    assert compute_oriented_iou(merged.oriented_boxes, np.array([150, 50, 40, 10, np.pi / 2])) == pytest.approx(
        [1], abs=1e-3
    )


def test_drawing_outlines_the_polygon_and_not_the_enclosing_box():
    drawn = draw_detections(np.zeros((100, 100, 3), np.uint8), create_detections([50, 50, 40, 40, np.pi / 4]), ["a"])
    assert drawn[36, 36].any() and not drawn[22, 30].any()


@pytest.fixture(scope="module")
def oriented_weights(write_random_weights):
    overrides = {"size": {"_delete_": True, "depth": 0.1, "width": 0.0625, "cap": 512}, "bbox_head.oriented": True}
    return write_random_weights("yolov8_n_visdrone", calibrate=True, **overrides)


@pytest.mark.parametrize("runtime", ["converted", pytest.param("onnx", marks=pytest.mark.slow)])
def test_each_runtime_reproduces_the_eager_oriented_boxes(runtime, oriented_weights, draw_cars, float32_cpu, tmp_path):
    weights, image = oriented_weights, draw_cars(160, 96)
    options = {"conf": 0.5, "iou": 1, "imgsz": 160, "device": "cpu", "multi_label": True}
    if runtime == "onnx":
        weights = tmp_path / "model.onnx"
        export_onnx(oriented_weights, weights)
    fast_detector = Detector(weights, **options)
    assert isinstance(fast_detector.runtime, ConvertedRuntime) == (runtime == "converted")
    actual, expected = fast_detector(image), Detector(oriented_weights, fast=False, **options)(image)
    assert len(actual) == pytest.approx(len(expected), abs=1) and np.ptp(expected.oriented_boxes[:, 4]) > 1
    assert compute_oriented_iou(expected.oriented_boxes[:, None], actual.oriented_boxes).max(axis=1).min() > 0.99

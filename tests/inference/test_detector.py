import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from uav_yolo import Detector
from uav_yolo.core.detections import Detections
from uav_yolo.core.errors import UserError
from uav_yolo.core.geometry import has_area
from uav_yolo.core.images import list_images
from uav_yolo.core.letterbox import resize_long_side
from uav_yolo.datasets.dataset import pack_image
from uav_yolo.weights.files import read_weights
from uav_yolo.weights.loading import load_model
from uav_yolo.weights.paths import DEFAULT_WEIGHTS


@pytest.fixture(scope="module")
def detector():
    return Detector(imgsz=256, conf=0.02, device="cpu", multi_label=True, fast=False)


def predict_with_test_step(path, image, imgsz, conf):
    item = pack_image(resize_long_side(image, imgsz), image.shape[:2])
    with torch.no_grad():
        (sample,) = load_model(read_weights(path)).test_step({key: [value] for key, value in item.items()})
    actual = sample.pred_instances.numpy()
    return Detections(actual.bboxes, actual.scores, actual.labels)[has_area(actual.bboxes) & (actual.scores > conf)]


def test_import_does_not_load_torch():
    script = "import sys; from uav_yolo import Detector; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("size", [(333, 170), (150, 301)])
def test_detections_match_test_step(size, detector, draw_cars, assert_detections_close):
    image = draw_cars(*size)
    assert_detections_close(detector(image), predict_with_test_step(DEFAULT_WEIGHTS, image, 256, 0.02))


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("ssdlite_mobilenetv2", {}),
        ("faster_rcnn_r50_fpn", {"test_cfg.rpn.max_per_img": 20}),
        pytest.param("cascade_rcnn_r50_fpn", {"test_cfg.rpn.max_per_img": 20}, marks=pytest.mark.slow),
    ],
)
def test_stock_models_match_test_step(name, overrides, write_random_weights, draw_blocks):
    path, image = write_random_weights(name, **overrides), draw_blocks(192, 120)
    actual, expected = (
        Detector(path, conf=0.001, device="cpu", multi_label=True)(image),
        predict_with_test_step(path, image, 96, 0.001),
    )
    # Random weights give near ties, so only the best detections are certain to be the same.
    np.testing.assert_allclose(actual.scores[:5], expected.scores[:5], atol=1e-3)
    assert np.abs(actual.boxes - expected.boxes[0]).max(axis=1).min() < 1


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("ssdlite_mobilenetv2", {"test_cfg.max_per_img": 3, "test_cfg.nms_pre": 1}),
        ("faster_rcnn_r50_fpn", {"test_cfg.rcnn.max_per_img": 3, "test_cfg.rpn.max_per_img": 20}),
    ],
)
def test_stock_models_have_a_cap_only_at_their_score_floor(name, overrides, write_random_weights, draw_blocks):
    detector = Detector(write_random_weights(name, **overrides), conf=0.002, device="cpu", multi_label=True)
    assert len(detector(draw_blocks(192, 120)).detections) > 10
    detector.conf = 0.001
    assert len(detector(draw_blocks(192, 120)).detections) <= 3


def test_all_input_types_give_the_same_result(detector, draw_cars, assert_detections_close, tmp_path):
    image = draw_cars(300, 200)
    cv2.imwrite(str(path := tmp_path / "scene.png"), image)
    rotated = Image.fromarray(image[..., ::-1]).rotate(90, expand=True)
    rotated.getexif()[274] = 6
    inputs = [path, str(path), Image.open(path), rotated, image.astype(np.uint16) * 257, np.asfortranarray(image)]
    results = detector([*inputs, cv2.cvtColor(image, cv2.COLOR_BGR2BGRA)])
    for result in results:
        assert_detections_close(result, detector(image))
    assert [result.source for result in results[:3]] == [str(path), str(path), None]
    assert (results[3].width, results[3].height) == (300, 200)
    assert detector([]) == []


@pytest.mark.parametrize(
    "image", [np.zeros((8, 8, 3)), np.zeros((3, 8, 8), np.uint8), np.zeros((0, 8, 3), np.uint8), None, "missing.jpg"]
)
def test_invalid_image_is_rejected(image, detector):
    with pytest.raises(UserError):
        detector(image)


@pytest.mark.parametrize(
    "options",
    [{"conf": 25}, {"imgsz": 0}, {"device": "gpu"}, {"runtime": "openvino"}, {"threads": 0}],
)
def test_invalid_option_is_named(options):
    with pytest.raises(UserError, match=next(iter(options))):
        Detector(**options)


def test_result_converts_to_supervision_and_mmdet(detector, draw_cars):
    result = detector(draw_cars(300, 200))
    converted, sample = result.to_supervision(), result.to_mmdet()
    assert (converted.xyxy == result.boxes).all() and (converted.class_id == result.labels).all()
    assert list(converted["class_name"]) == result.names and result.counts().total() == len(result) > 0
    assert (sample.pred_instances.scores.numpy() == result.scores).all() and sample.ori_shape == (200, 300)
    assert sample.pred_instances.labels.dtype == torch.int64


def test_default_weights_detect_cars_and_state_their_licence(visdrone_sample):
    detector = Detector(device="cpu")
    photo = list_images(visdrone_sample / "VisDrone2019-DET-val" / "images")[0]
    assert detector(photo).counts()["car"] > 0
    assert "non-commercial" in detector.card.data["licence"] and detector.imgsz == 1280
    assert (
        f"{100 * detector.card.scores['visdrone']['mAP50']:.1f}" in DEFAULT_WEIGHTS.with_name("README.md").read_text()
    )


def test_from_model_leaves_the_model_unchanged(detector, draw_cars, assert_detections_close):
    weights, image = read_weights(DEFAULT_WEIGHTS), draw_cars(300, 200)
    model = load_model(weights)
    model.train()
    model_detector = Detector.from_model(model, weights.card, imgsz=256, conf=0.02, multi_label=True, fast=False)
    assert_detections_close(model_detector(image), detector(image))
    assert model.training and model.state_dict().keys() == weights.tensors.keys()


def test_detector_changes_no_global_state():
    script = """
import os, sys, warnings
import cv2, numpy, torch
from PIL import Image
import uav_yolo.openmmlab, mmyolo.models

def get_state():
    blocked_modules = {name for name, module in sys.modules.items() if module is None}
    return dict(os.environ), list(warnings.filters), blocked_modules, Image.MAX_IMAGE_PIXELS, torch.get_num_threads()

before = get_state()
from uav_yolo import Detector
for fast in (None, False):
    Detector(imgsz=64, device="cpu", threads=before[-1] + 1, fast=fast)([numpy.zeros((64, 64, 3), numpy.uint8)] * 2)
for expected, actual in zip(before, get_state()):
    assert actual == expected, (actual, expected)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_transparent_pixels_of_a_pil_image_are_masked(fake_runtime, draw_rectangles):
    image = Image.fromarray(draw_rectangles(128, 64, red=[(8, 8, 24, 24), (80, 8, 96, 24)])).convert("RGBA")
    image.paste((255, 0, 0, 0), (64, 0, 128, 64))
    assert Detector()(image).boxes.tolist() == [[8, 8, 24, 24]]


def test_stream_batches_one_shape_and_keeps_the_order(fake_runtime, draw_rectangles):
    heights = [64] * 5 + [96] * 2
    images = [draw_rectangles(128, height, red=[(index, 0, 40, 20)]) for index, height in enumerate(heights)]
    assert [result.boxes[0, 0] for result in Detector().stream(images)] == list(range(7))
    assert sorted(fake_runtime.batch_sizes) == [1, 2, 4]


def test_stream_yields_the_results_before_an_unreadable_image(fake_runtime, draw_rectangles):
    results = Detector().stream([draw_rectangles(128, 64)] * 2 + ["missing.jpg"])
    assert [next(results).width for _ in range(2)] == [128, 128]
    with pytest.raises(UserError, match=r"missing\.jpg"):
        next(results)

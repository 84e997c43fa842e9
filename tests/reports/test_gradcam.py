import numpy as np
import pytest
import torch

from uav_yolo.models.building import build_model
from uav_yolo.openmmlab.configs import load_config
from uav_yolo.reports.gradcam import compute_grad_cam


def test_heat_map_covers_the_pixels_that_increase_the_scores(monkeypatch):
    # The features are the image's RGB channels, and the score is red minus green.
    model = build_model(load_config("yolov8_n").model).eval()
    monkeypatch.setattr(model, "extract_feat", lambda images: [images])
    monkeypatch.setattr(model.bbox_head, "decode", lambda levels: (None, (levels[0][:, 0] - levels[0][:, 1]).sigmoid()))
    image = np.zeros((80, 128, 3), np.uint8)
    image[8:24, 96:112, 2] = image[40:56, 16:32, 1] = 255
    expected = np.zeros((40, 64))
    expected[4:12, 48:56] = 1
    np.testing.assert_allclose(compute_grad_cam(model, image, 64), expected)


def test_unsupported_head_has_no_heat_map():
    model = build_model(load_config("ssdlite_mobilenetv2").model).eval()
    model.bbox_head = torch.nn.Identity()
    assert compute_grad_cam(model, np.zeros((64, 64, 3), np.uint8), 64) is None


@pytest.mark.parametrize("name", ["yolov5_n", "ssdlite_mobilenetv2", "faster_rcnn_r50_fpn", "cascade_rcnn_r50_fpn"])
def test_every_detector_family_has_a_heat_map(name):
    config = load_config(name).model
    if "rcnn" in name:
        config.test_cfg.rpn.max_per_img = 4
    torch.manual_seed(0)
    model = build_model(config)
    model.eval()
    heat_map = compute_grad_cam(model, np.random.default_rng(0).integers(256, size=(100, 128, 3), dtype=np.uint8), 64)
    assert (heat_map.shape, heat_map.max()) == ((50, 64), 1)
    assert heat_map.min() >= 0

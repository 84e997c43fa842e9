import pytest

from uav_yolo import Detector
from uav_yolo.core.errors import UserError
from uav_yolo.core.suppression import apply_nms


@pytest.mark.parametrize("kind", ["PyTorch", "OpenVINO", "ONNX", "ssdlite_mobilenetv2"])
def test_lower_iou_removes_duplicate_boxes(kind, request, write_random_weights, draw_cars):
    weights = request.getfixturevalue("onnx_path") if kind == "ONNX" else None
    if kind == "ssdlite_mobilenetv2":
        weights = write_random_weights(kind)
    image = draw_cars(256, 256)
    default, strict = (
        Detector(weights, imgsz=256, conf=0.002, iou=iou, multi_label=True, fast=kind != "PyTorch")(image).detections
        for iou in (None, 0)
    )
    assert len(apply_nms(default, 0.1)) < len(default)
    assert len(apply_nms(strict, 0.1)) == len(strict) > 0


def test_percentage_is_rejected():
    with pytest.raises(UserError, match="iou is 45"):
        Detector(iou=45)

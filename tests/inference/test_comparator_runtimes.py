"""Narrow comparators and YOLO26's one-to-one head have the same outputs in every runtime."""

import numpy as np
import pytest
import torch

from uav_yolo import Detector
from uav_yolo.inference.export.onnx_export import export_onnx
from uav_yolo.inference.runtimes.converted import ConvertedRuntime
from uav_yolo.inference.runtimes.pytorch import load_adapter
from uav_yolo.weights.onnx_files import INPUT_NAME

pytestmark = pytest.mark.usefixtures("float32_cpu")

NARROW_YOLO = {"size": dict(_delete_=True, depth=0.1, width=0.125, cap=1024)}
NARROW_RESNET = {"backbone.model_name": "test_resnet", "neck.channels": 16}
END_TO_END = {"bbox_head.end_to_end": True, "test_cfg.iou_threshold": 1}
OVERRIDES_BY_MODEL = {
    **dict.fromkeys(("uav_yolov8_s", "tph_yolov5_l", "yolov5_m_csl", "li_yolov8_s", "drone_yolo_s"), NARROW_YOLO),
    **dict.fromkeys(("cfc_net_r50", "ts4net_r50", "rotated_retinanet_r50"), NARROW_RESNET),
    "yolo26_n": END_TO_END,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", OVERRIDES_BY_MODEL)
def test_onnx_matches_pytorch_at_another_input_shape(name, write_random_weights, draw_blocks, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    path = write_random_weights(name, calibrate=True, num_classes=10, **OVERRIDES_BY_MODEL[name])
    export_onnx(path, tmp_path / "model.onnx")
    images = torch.from_numpy(draw_blocks(288, 128)).permute(2, 0, 1)[None] / 255
    with torch.no_grad():
        expected_boxes, expected_scores = load_adapter(path, "cpu")[0].model.decode(images)
    boxes, scores = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {INPUT_NAME: images.numpy()})
    np.testing.assert_allclose(scores, expected_scores, atol=1e-3)
    # Rounding may select another one of two nearly equal angle bins.
    assert np.isclose(boxes, expected_boxes, atol=0.05, rtol=1e-3).mean() > 0.999


def test_biformer_runs_in_openvino_at_any_input_shape(write_random_weights, draw_blocks):
    path = write_random_weights("uav_yolov8_s", calibrate=True, **NARROW_YOLO)
    runtime, image = Detector(path, device="cpu").runtime, draw_blocks(480, 256)
    assert isinstance(runtime, ConvertedRuntime)
    with torch.no_grad():
        expected_boxes, expected_scores = load_adapter(path, "cpu")[0].decode(torch.from_numpy(image)[None])
    boxes, scores = runtime.decode(image, -1.0)
    np.testing.assert_allclose(scores, expected_scores[0], atol=1e-3)
    np.testing.assert_allclose(boxes, expected_boxes[0], atol=0.1)


@pytest.mark.parametrize("fast", [False, True])
def test_end_to_end_detects_with_the_one_to_one_head_and_no_nms(fast, write_random_weights, draw_blocks):
    path, image = write_random_weights("yolo26_n", calibrate=True, **END_TO_END), draw_blocks(160, 96)
    adapter, _ = load_adapter(path, "cpu")
    adapter.model.bbox_head = adapter.model.bbox_head.one_to_one
    with torch.no_grad():
        _, scores = adapter.decode(torch.from_numpy(image)[None])

    runtime = Detector(path, device="cpu", fast=fast).runtime
    assert isinstance(runtime, ConvertedRuntime) == fast
    threshold = scores.flatten().topk(100).values[-2:].mean().item()
    (detections,) = runtime([image], threshold)
    np.testing.assert_allclose(detections.scores, scores.flatten().topk(99).values, atol=1e-3)

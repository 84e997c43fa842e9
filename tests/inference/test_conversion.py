"""The default CPU runtime: conversion to OpenVINO, its verification and its cache."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import torch

from uav_yolo import Detector
from uav_yolo.core.cache import get_cache_directory
from uav_yolo.inference.runtimes import conversion, graph_cache, openvino_operators, selection
from uav_yolo.inference.runtimes.converted import ConvertedRuntime
from uav_yolo.inference.runtimes.pytorch import YOLORuntime, load_adapter
from uav_yolo.models.layers.blocks import SPPF
from uav_yolo.weights.files import read_weights, write_weights
from uav_yolo.weights.paths import DEFAULT_WEIGHTS

pytestmark = pytest.mark.usefixtures("float32_cpu")


def create_detector(weights=None, **options):
    return Detector(weights, **{"imgsz": 256, "conf": 0.02, "device": "cpu"} | options)


@pytest.fixture(scope="module")
def eager_detector():
    return create_detector(fast=False)


@pytest.fixture
def cache_directory(monkeypatch, tmp_path):
    """An empty cache, which is used as in a process that has not imported OpenMMLab."""
    monkeypatch.setenv("UAV_YOLO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(selection, "_has_unmodified_registry", lambda: True)
    return tmp_path / "cache" / "graphs"


@pytest.mark.parametrize(
    "name", ["if_yolo_s", "aero_yolo_n", "yolov5_n", "yolov8_n_mobilenetv3", "yolov8_s_p2_bifpn_csfm"]
)
def test_each_family_returns_exactly_the_eager_candidates(name, write_random_weights, draw_blocks):
    path, image = write_random_weights(name, calibrate=True, size="n"), draw_blocks(96, 160)
    with torch.no_grad():
        (boxes,), (scores,) = load_adapter(path, "cpu")[0].decode(torch.from_numpy(image)[None])
    assert scores.std(dim=0).min() > 0.01, "constant outputs would hide a wrong graph"
    # A threshold in the widest gap among the best scores does not depend on rounding.
    best_scores = scores.amax(dim=1).topk(60).values[20:]
    gap_index = (-best_scores.diff()).argmax()
    threshold = best_scores[gap_index : gap_index + 2].mean().item()
    is_candidate = scores.amax(dim=1) > threshold

    actual_boxes, actual_scores = create_detector(path).runtime.decode(image, threshold)
    np.testing.assert_allclose(actual_boxes, boxes[is_candidate], atol=0.1)
    np.testing.assert_allclose(actual_scores, scores[is_candidate], atol=1e-3)


def test_default_matches_eager_from_several_threads(eager_detector, draw_cars, assert_detections_close):
    detector = create_detector(threads=2)
    assert isinstance(detector.runtime, ConvertedRuntime) and isinstance(eager_detector.runtime, YOLORuntime)
    images = [draw_cars(333, 170, seed) for seed in range(3)] + [draw_cars(150, 301)]
    with ThreadPoolExecutor(4) as pool:
        results = [*pool.map(detector, images), *detector(images)]
    for result, expected in zip(results, 2 * eager_detector(images), strict=True):
        assert_detections_close(result, expected)
    assert len(detector.runtime([images[0]], 1.0)[0]) == 0


def test_box_convolutions_are_pruned():
    graph = create_detector().runtime.model.graph
    convolution_count = sum(node.get_type_name() == "Convolution" for node in graph.get_ops())
    model = load_adapter(DEFAULT_WEIGHTS, "cpu")[0].model
    eager_counts = [
        sum(isinstance(module, torch.nn.Conv2d) for module in part.modules())
        for part in (model, model.bbox_head.reg_preds)
    ]
    assert convolution_count == eager_counts[0] - eager_counts[1]


@pytest.mark.parametrize(
    ("converter", "reason"), [(lambda x, **_: openvino_operators.ops.relu(x), "differ"), (None, "not converted")]
)
def test_wrong_or_missing_converter_falls_back_to_pytorch(converter, reason, monkeypatch, cache_directory, caplog):
    if converter:
        monkeypatch.setitem(openvino_operators.CONVERTERS, "silu", converter)
    else:
        monkeypatch.delitem(openvino_operators.CONVERTERS, "silu")
    assert isinstance(create_detector().runtime, YOLORuntime)
    (message,) = caplog.messages
    assert "without OpenVINO" in message and reason in message and not cache_directory.exists()


def test_bfloat16_is_rejected_if_it_rounds_coordinates(monkeypatch, caplog):
    decode = ConvertedRuntime.decode

    def decode_with_rounding(runtime, *arguments):
        boxes, scores = decode(runtime, *arguments)
        is_rounded = runtime.precision == "bfloat16"
        return torch.from_numpy(boxes).bfloat16().float().numpy() if is_rounded else boxes, scores

    monkeypatch.setattr(conversion, "has_native_bfloat16", lambda: True)
    assert create_detector().runtime.precision == "bfloat16"
    monkeypatch.setattr(ConvertedRuntime, "decode", decode_with_rounding)
    assert create_detector().runtime.precision == "float32"
    (message,) = caplog.messages
    assert "without bfloat16: its boxes differ" in message


def test_second_process_imports_no_torch_and_writes_the_same_result(draw_cars, tmp_path):
    cv2.imwrite(str(tmp_path / "scene.png"), draw_cars(256, 160))
    script = """
import sys
from uav_yolo.cli import main
assert main("detect scene.png --weights default --imgsz 256 --conf 0.02 --device cpu --json out.json".split()) == 0
print(sorted({"torch", "mmengine", "mmcv", "mmdet", "mmyolo", "openvino_telemetry"} & set(sys.modules)))
"""
    environment = os.environ | {"UAV_YOLO_CACHE": str(tmp_path / "cache")}
    results = []
    for _ in range(2):
        command = [sys.executable, "-c", script]
        process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)
        results.append(json.loads((tmp_path / "out.json").read_text()))
    assert process.stdout.endswith("[]\n") and process.stderr == ""
    assert results[0] == results[1] and results[0][0]["detections"]


def test_damaged_entry_is_replaced(cache_directory, draw_cars, assert_detections_close):
    image = draw_cars(256, 160)
    expected = create_detector()(image)
    (entry_path,) = cache_directory.iterdir()
    content = entry_path.read_bytes()
    middle = len(content) // 2
    for damaged in (content[:middle], content[:middle] + bytes(1000) + content[middle + 1000 :]):
        entry_path.write_bytes(damaged)
        assert graph_cache.read_entry(entry_path) is None
        assert_detections_close(create_detector()(image), expected)
        assert graph_cache.read_entry(entry_path) is not None


def test_unwritable_cache_does_not_prevent_detection(cache_directory, draw_cars):
    cache_directory.parent.write_text("a file instead of the directory")
    detector = create_detector()
    assert isinstance(detector.runtime, ConvertedRuntime) and len(detector(draw_cars(256, 160)))


def test_changed_weights_get_a_new_entry_and_old_entries_are_evicted(cache_directory, monkeypatch, draw_cars, tmp_path):
    monkeypatch.setattr(graph_cache, "MAX_CACHE_BYTES", 3 * DEFAULT_WEIGHTS.stat().st_size // 2)
    path, image = shutil.copyfile(DEFAULT_WEIGHTS, tmp_path / "best.safetensors"), draw_cars(256, 160)
    assert len(create_detector(path)(image))
    card, tensors, _ = read_weights(DEFAULT_WEIGHTS)
    # Without weights, the class branches give their prior, which is below `conf`.
    zeroed = {name: 0 * tensor for name, tensor in tensors.items() if "cls_preds" in name and "weight" in name}
    write_weights(path, card, tensors | zeroed)
    assert len(create_detector(path)(image)) == 0
    assert list(cache_directory.iterdir()) == [graph_cache.compute_entry_path(path)]


def test_editing_a_module_in_the_package_changes_the_entry(monkeypatch, tmp_path):
    monkeypatch.setattr(graph_cache, "PACKAGE_DIRECTORY", tmp_path)
    entry_paths = set()
    for source in ("scale = 1", "scale = 2"):
        (tmp_path / "layer.py").write_text(source)
        entry_paths.add(graph_cache.compute_entry_path(DEFAULT_WEIGHTS))
    assert len(entry_paths) == 2


def test_model_with_an_external_module_is_not_cached(cache_directory, monkeypatch):
    monkeypatch.setattr(SPPF, "__module__", "user_package.layers")
    assert isinstance(create_detector().runtime, ConvertedRuntime) and not cache_directory.exists()


def test_process_that_patched_a_module_neither_reads_nor_writes_the_cache(cache_directory, draw_cars, monkeypatch):
    image = draw_cars(256, 160)
    original = create_detector()(image)
    (entry_path,) = cache_directory.iterdir()
    content = entry_path.read_bytes()
    monkeypatch.undo()
    monkeypatch.setenv("UAV_YOLO_CACHE", str(cache_directory.parent))
    monkeypatch.setattr(SPPF, "forward", lambda self, x: x)
    assert create_detector()(image).scores[0] != pytest.approx(original.scores[0], abs=1e-3)
    assert list((get_cache_directory() / "graphs").iterdir()) == [entry_path] and entry_path.read_bytes() == content

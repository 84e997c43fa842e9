import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import onnx
import pytest
import torch

from uav_yolo import Detector
from uav_yolo.cli import main
from uav_yolo.core.errors import UserError
from uav_yolo.core.extras import import_optional, is_installed
from uav_yolo.inference.export.onnx_export import export_onnx
from uav_yolo.weights.files import read_weights
from uav_yolo.weights.loading import load_model

INSTALLED_RUNTIMES = list(filter(is_installed, ["onnxruntime", "openvino"]))
needs_onnxruntime = pytest.mark.skipif(not is_installed("onnxruntime"), reason="needs onnxruntime")
RUNTIMES = [pytest.param("onnxruntime", marks=needs_onnxruntime), "openvino"]
VERSION_1 = Path(__file__).with_name("version_1")


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_wide_and_tall_images_match_pytorch(runtime, onnx_path, draw_cars, assert_detections_close):
    eager_detector, onnx_detector = (
        Detector(imgsz=256, conf=0.02, device="cpu", fast=False),
        Detector(onnx_path, conf=0.02, runtime=runtime),
    )
    for image in (draw_cars(333, 170), draw_cars(150, 301)):
        assert_detections_close(onnx_detector(image), eager_detector(image), box_tolerance=0.1, score_tolerance=0.001)


@pytest.mark.parametrize(
    "name",
    [
        "if_yolo_s",
        "aero_yolo_n",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("yolov5_n", "yolov3u", "yolov5u_s", "yolov8_n_mobilenetv3", "yolov8_s_p2_bifpn_csfm")
        ),
    ],
)
def test_each_yolo_family_exports_for_any_shape(name, write_random_weights, draw_blocks, tmp_path):
    path = write_random_weights(name, calibrate=True, size="n")
    export_onnx(path, tmp_path / "model.onnx")
    images = (
        torch.from_numpy(np.stack([draw_blocks(64, 160, seed)[:, :32] for seed in range(3)]))
        .permute(0, 3, 1, 2)
        .contiguous()
        / 255
    )
    with torch.no_grad():
        boxes, scores = load_model(read_weights(path)).decode(images)
    assert scores.std(dim=0).mean() > 0.01, "constant outputs would hide a wrong graph"
    assert onnx.load(tmp_path / "model.onnx").opset_import[0].version == 17
    for runtime in INSTALLED_RUNTIMES:
        actual = Detector(tmp_path / "model.onnx", runtime=runtime).runtime.session(images.numpy())
        np.testing.assert_allclose(actual[0], boxes, atol=0.01, rtol=1e-4)
        np.testing.assert_allclose(actual[1], scores, atol=1e-4)


def test_file_has_metadata(onnx_path):
    model = onnx.load(onnx_path)
    onnx.checker.check_model(model)
    metadata = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    assert metadata["classes"][3] == "car" and metadata["preprocessing"]["long_side"] == 256
    assert b"uav_yolo/models" not in onnx_path.read_bytes(), "the exporter records local source paths"
    assert "non-commercial" in metadata["uav_yolo"]["data"]["licence"]
    assert metadata["uav_yolo"]["scores"] == {}, "they were measured at another size"


@needs_onnxruntime
def test_int8_is_smaller_and_close(onnx_path, draw_cars, tmp_path, capfd):
    for seed in range(2):
        cv2.imwrite(str(tmp_path / f"{seed}.png"), draw_cars(256, 160, seed))
    path = tmp_path / "int8.onnx"
    assert main(["export", "--out", str(path), "--imgsz", "256", "--int8", str(tmp_path)]) == 0
    assert capfd.readouterr().err == ""
    assert path.stat().st_size < onnx_path.stat().st_size / 3
    expected = Detector(onnx_path, conf=0.01)(tmp_path / "0.png")
    for runtime in INSTALLED_RUNTIMES:
        actual = Detector(path, conf=0.01, runtime=runtime)(tmp_path / "0.png")
        assert np.abs(actual.boxes - expected.boxes[0]).max(axis=1).min() < 2
        assert actual.scores[0] == pytest.approx(expected.scores[0], abs=0.1)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_detect_imports_no_torch_and_starts_no_telemetry(runtime, onnx_path, draw_cars, tmp_path):
    cv2.imwrite(str(tmp_path / "scene.png"), draw_cars(256, 160))
    script = """
import os, sys
from uav_yolo.cli import main
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo", "os.fork") and os._exit(3))
assert main(sys.argv[1:]) == 0
loaded = {name.partition(".")[0] for name, module in sys.modules.items() if module}
assert not loaded & {"torch", "mmengine", "mmcv", "mmdet", "mmyolo", "openvino_telemetry"}, loaded
assert "ORT_DISABLE_TELEMETRY" not in os.environ and "openvino_telemetry" not in sys.modules
"""
    (home := tmp_path / "home").mkdir()
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("ORT_", "XDG_"))} | {"HOME": str(home)}
    arguments = [
        "detect",
        "scene.png",
        "--weights",
        onnx_path,
        "--runtime",
        runtime,
        "--conf",
        ".02",
        "--json",
        "a.json",
    ]
    subprocess.run([sys.executable, "-c", script, *arguments], cwd=tmp_path, env=environment, check=True)
    assert json.loads((tmp_path / "a.json").read_text())[0]["detections"]
    assert not list(home.iterdir()), "both libraries store an identifier before they report"


def set_external_data(tensor):
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="secret.bin")


def add_attribute(model):
    return model.graph.node.add(op_type="Constant").attribute.add()


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda model: set_external_data(model.graph.initializer[0]), "other files"),
        (lambda model: set_external_data(add_attribute(model).t), "other files"),
        (lambda model: set_external_data(add_attribute(model).sparse_tensor.values), "other files"),
        (lambda model: set_external_data(model.graph.sparse_initializer.add().indices), "other files"),
        (lambda model: set_external_data(add_attribute(model).g.initializer.add()), "loops"),
        (lambda model: model.functions.add(), "custom operators"),
        (lambda model: model.graph.node.add(op_type="EPContext", domain="com.microsoft"), "custom operators"),
        (lambda model: model.ClearField("metadata_props"), "not written by uav_yolo"),
        (lambda model: model.graph.ClearField("initializer"), "cannot be run"),
    ],
)
def test_file_with_external_data_or_custom_operators_is_rejected(modify, message, onnx_path, tmp_path):
    model = onnx.load(onnx_path)
    modify(model)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(UserError, match=message):
        Detector(tmp_path / "model.onnx")(np.zeros((32, 32, 3), np.uint8))


def test_truncated_file_is_rejected(onnx_path, tmp_path):
    (tmp_path / "model.onnx").write_bytes(onnx_path.read_bytes()[:100_000])
    with pytest.raises(UserError, match="truncated or is not an ONNX file"):
        Detector(tmp_path / "model.onnx")


def test_missing_runtime_error_has_the_install_command(onnx_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    with pytest.raises(UserError, match=r'pip install "uav_yolo\[openvino\]"'):
        Detector(onnx_path, runtime="openvino")


def test_only_yolo_models_export(write_random_weights, tmp_path):
    with pytest.raises(UserError, match="only the YOLO models"):
        export_onnx(write_random_weights("ssdlite_mobilenetv2"), tmp_path / "model.onnx")


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_version_1_file_gives_its_recorded_outputs(runtime, repository):
    """Version 0.1.0 exported model.onnx from the weights in tests/formats/version_1. Never regenerate it."""
    detector = Detector(VERSION_1 / "model.onnx", runtime=runtime)
    assert (detector.classes, detector.imgsz) == (["car", "truck", "person"], 96)
    images = torch.arange(3 * 64 * 64).sin().view(1, 3, 64, 64) * 30
    (boxes,), (scores,) = detector.runtime.session(images.numpy())
    expected = json.loads((repository / "tests/formats/version_1/outputs.json").read_text())
    np.testing.assert_allclose(boxes, expected["boxes"], atol=1e-3)
    np.testing.assert_allclose(scores, expected["scores"], rtol=1e-4)


def test_without_onnxruntime_files_run_in_openvino_and_int8_export_is_refused(onnx_path, monkeypatch, draw_cars):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert len(Detector(onnx_path, conf=0.02)(draw_cars(256, 160)))
    with pytest.raises(UserError, match=r"^INT8 exports .* need onnxruntime"):
        export_onnx(onnx_path, onnx_path, calibration=[onnx_path])


@needs_onnxruntime
def test_tensorrt_gets_cuda_libraries_a_shape_profile_and_an_engine_cache(onnx_path, monkeypatch):
    onnxruntime, library = import_optional("onnxruntime"), mock.Mock()
    providers = ["TensorrtExecutionProvider", "CUDAExecutionProvider"]
    library.get_available_providers.return_value = providers
    library.InferenceSession.return_value.get_providers.return_value = providers
    for name in ("get_available_providers", "preload_dlls", "InferenceSession"):
        monkeypatch.setattr(onnxruntime, name, getattr(library, name))
    Detector(onnx_path, device="tensorrt:1", imgsz=500)
    call_names = [call[0] for call in library.mock_calls]
    assert call_names.index("preload_dlls") < call_names.index("InferenceSession")
    (_, tensorrt_options), cuda_provider = library.InferenceSession.call_args.kwargs["providers"]
    assert cuda_provider == (providers[1], {"device_id": "1"})
    assert tensorrt_options["trt_profile_max_shapes"] == "images:1x3x512x512"
    assert Path(tensorrt_options["trt_engine_cache_path"]).is_dir()

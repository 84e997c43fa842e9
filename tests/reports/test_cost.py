from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from filelock import FileLock

from uav_yolo.models.building import build_model
from uav_yolo.openmmlab.configs import load_config
from uav_yolo.reports import cost
from uav_yolo.weights.card import ModelCard
from uav_yolo.weights.files import to_json_data, write_weights
from uav_yolo.weights.paths import DEFAULT_WEIGHTS

CPU = torch.device("cpu")


def test_cpu_is_busy_while_a_sibling_run_trains(tmp_path):
    other_work_dir, weights = tmp_path / "runs" / "other_work_dir", tmp_path / "runs" / "mine" / "best.safetensors"
    other_work_dir.mkdir(parents=True)
    (other_work_dir / "run.json").touch()
    with FileLock(other_work_dir / ".lock"):
        assert cost.is_device_busy(CPU, weights)
    assert not cost.is_device_busy(CPU, weights)


@pytest.mark.parametrize(("process_list", "expected"), [("17\n", False), ("17\n23\n", True)])
def test_gpu_is_busy_if_it_has_a_second_process(monkeypatch, process_list, expected):
    monkeypatch.setattr("torch.cuda.get_device_properties", lambda _: SimpleNamespace(uuid="ab"))
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr("subprocess.run", lambda *_, **__: SimpleNamespace(returncode=0, stdout=process_list))
    assert cost.is_device_busy(torch.device("cuda:1"), Path("best.safetensors")) == expected


def test_a_two_stage_model_is_counted_and_timed(monkeypatch):
    monkeypatch.setattr(cost, "_MIN_SECONDS", 0)
    config = load_config("faster_rcnn_r50_fpn").model
    config.backbone.depth, config.neck.in_channels, config.test_cfg.rpn.max_per_img = 18, [64, 128, 256, 512], 4
    model, weights = build_model(config), Path("rcnn.safetensors")
    write_weights(weights, ModelCard("rcnn", to_json_data(config), list("abcdefghij"), 64), model.state_dict())
    cv2.imwrite("grey.png", np.full((64, 64, 3), 90, np.uint8))
    measured = cost.measure_cost(weights, [Path("grey.png")], CPU)
    assert measured.params == sum(parameter.numel() for parameter in model.parameters())
    assert measured.ms > 0


def test_latency_is_that_of_the_eager_float32_network(monkeypatch):
    monkeypatch.setattr(cost, "_MIN_SECONDS", 0)
    cv2.imwrite("grey.png", np.full((8, 64, 3), 90, np.uint8))
    output_dtypes = set()

    def record_dtype(module, inputs, output):
        if isinstance(module, torch.nn.Conv2d):
            output_dtypes.add(output.dtype)

    def measure_with_hook(detect, images):
        detect(images[0])  # An export would run the PyTorch network too, but only once.
        with torch.nn.modules.module.register_module_forward_hook(record_dtype):
            return measure_median_seconds(detect, images)

    measure_median_seconds = cost._measure_median_seconds
    monkeypatch.setattr(cost, "_measure_median_seconds", measure_with_hook)
    assert cost.measure_cost(DEFAULT_WEIGHTS, [Path("grey.png")], CPU).ms > 0
    assert output_dtypes == {torch.float32}


def test_busy_device_is_not_timed(monkeypatch):
    monkeypatch.setattr(cost, "is_device_busy", lambda device, weights: True)
    measured = cost.measure_cost(DEFAULT_WEIGHTS, [], CPU)
    assert (measured.ms, measured.device) == (None, None)
    assert measured.params > 0

"""A user's layers get contiguous tensors, and the zoo's get channels-last ones."""

import numpy as np
import pytest
import torch
from mmyolo.registry import MODELS
from torch import nn

import uav_yolo
from uav_yolo.cli import main
from uav_yolo.core.configs import CONFIG_ROOT, DEMO_CONFIG
from uav_yolo.datasets.scenes import write_scenes
from uav_yolo.models.building import build_model
from uav_yolo.models.heads import SparseYOLOv8Head
from uav_yolo.models.layers.conv import Conv
from uav_yolo.models.memory_format import supports_channels_last
from uav_yolo.openmmlab.configs import load_config


@MODELS.register_module(force=True)
class ViewingAttention(nn.Module):
    """Calls `.view` on its input and on the output of a shipped layer, and has a 5-dimensional kernel."""

    def __init__(self, in_channels):
        super().__init__()
        self.conv = Conv(in_channels, in_channels, 3)
        self.conv3d = nn.Conv3d(1, 1, 1)

    def forward(self, features):
        gate = self.conv(features).view(features.shape[0], -1).sigmoid()
        gated = (features.view(features.shape[0], -1) * gate).view(features.shape)
        return self.conv3d(gated[:, None])[:, 0]


@MODELS.register_module(force=True)
class ViewingHead(SparseYOLOv8Head):
    def forward(self, features):
        return super().forward([level.view(len(level), -1).view(level.shape) for level in features])


@pytest.mark.parametrize("capture", [False, True])
def test_a_layer_that_calls_view_trains_detects_and_exports(capture, tmp_path):
    write_scenes(tmp_path / "data", {"train": 2, "val": 1})
    options = dict(epochs=1, imgsz=64, batch_size=2, device="cpu", capture=capture, verbose=False)
    overrides = {"model.backbone.nodes.A3": "ViewingAttention"}
    run = uav_yolo.train(DEMO_CONFIG, tmp_path / "data", work_dir=tmp_path / "run", cfg_options=overrides, **options)
    detector = uav_yolo.Detector(run.weights, device="cpu", conf=1e-6, imgsz=64, fast=capture)
    assert len(detector(np.zeros((64, 64, 3), np.uint8)).detections)
    if not capture:
        assert main(["export", str(run.weights), "--out", str(tmp_path / "model.onnx")]) == 0


def test_a_head_may_call_view_and_the_layers_after_a_users_stay_channels_last():
    config = load_config(DEMO_CONFIG)
    config.merge_from_dict({"model.bbox_head.type": "ViewingHead", "model.backbone.nodes.A3": "ViewingAttention"})
    model, formats = build_model(config.model), []
    model.backbone.D4.register_forward_pre_hook(
        lambda _, inputs: formats.append(inputs[0].is_contiguous(memory_format=torch.channels_last))
    )
    model.decode(torch.rand(2, 3, 64, 64).contiguous(memory_format=torch.channels_last))
    assert formats == [True]


def test_no_shipped_network_converts_formats():
    for path in sorted((CONFIG_ROOT / "_base_" / "models").glob("*.py")):
        if (config := load_config(path).get("model", {})).get("type") == "ScaledYOLO":
            with torch.device("meta"):
                model = build_model(config)
            assert [type(module) for module in model.modules() if not supports_channels_last(module)] == [], path

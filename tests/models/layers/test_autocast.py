"""Backbones and necks keep their activations in the autocast dtype."""

import pytest
import torch
from torch._subclasses import FakeTensorMode

from uav_yolo.models.building import build_model
from uav_yolo.models.layers.upsampling import upsample
from uav_yolo.openmmlab.configs import load_config


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("if_yolo_s", {}),
        ("aero_yolo_n", {}),
        ("yolov3u", {}),
        ("yolov5_n", {}),
        ("yolov8_n_mobilenetv3", {}),
        ("yolov8_s_p2_bifpn", {"backbone": {"type": "PretrainedResNet18"}}),
    ],
)
def test_no_module_returns_float32_under_cpu_autocast(name, overrides):
    size = dict(depth=0.33, width=0.125, cap=1024)
    model = build_model({**load_config(name).model, "size": size, **overrides})
    dtype_by_module = {}

    def record_dtype(module, inputs, output):
        if isinstance(output, torch.Tensor):
            dtype_by_module[module] = output.dtype

    for module in model.modules():
        module.register_forward_hook(record_dtype)
    with torch.autocast("cpu", torch.bfloat16):
        features = model.extract_feat(torch.rand(2, 3, 64, 64))
    assert set(dtype_by_module.values()) == {torch.bfloat16}

    sum(level.float().square().mean() for level in features).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.backbone.parameters())


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
@pytest.mark.parametrize("device_type", ["cpu", "cuda", "xpu"])
@pytest.mark.filterwarnings("ignore:.*Disabling autocast")
def test_upsample_keeps_the_dtype_under_any_devices_autocast(device_type, mode):
    # `torch.autocast` disables itself for a device that the machine lacks, so the flag is set directly.
    torch.set_autocast_enabled(device_type, True)
    try:
        with FakeTensorMode():
            output = upsample(torch.empty(1, 2, 3, 4, dtype=torch.bfloat16, device=f"{device_type}:0"), mode)
        assert torch.is_autocast_enabled(device_type)
    finally:
        torch.set_autocast_enabled(device_type, False)
    assert (output.shape, output.dtype) == ((1, 2, 6, 8), torch.bfloat16)

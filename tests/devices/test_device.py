import pytest
import torch

from uav_yolo import device
from uav_yolo.core.errors import UserError

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("instruction", "expected"),
    [
        ("avx2", torch.float32),
        ("avx512_f", torch.float32),
        ("avx512_bf16", torch.bfloat16),
        ("amx_bf16", torch.bfloat16),
    ],
)
def test_a_cpu_gets_bfloat16_only_with_the_instructions(instruction, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {instruction: True})
    assert device.select_training_dtype(CPU) == device.select_inference_dtype(CPU) == expected


@pytest.mark.parametrize(
    ("visible", "usable", "expected"),
    [
        ({"cuda", "mps"}, {"cuda", "mps"}, "cuda"),
        ({"mps"}, {"mps"}, "mps"),
        ({"cuda"}, set(), "cpu"),
        (set(), set(), "cpu"),
    ],
)
def test_the_default_is_the_first_device_that_runs_a_kernel(visible, usable, expected, monkeypatch):
    def open_device(name):
        if name not in usable:
            raise UserError("no kernel image is available")
        return torch.device(name)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: "cuda" in visible)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: "mps" in visible)
    monkeypatch.setattr(device, "_open_device", open_device)
    assert device.select_device().type == expected


@pytest.mark.parametrize("name", ["gpu", "cuda:99", "meta", ""])
def test_an_unusable_device_is_named(name):
    with pytest.raises(UserError, match=f"device {name!r}"):
        device.select_device(name)

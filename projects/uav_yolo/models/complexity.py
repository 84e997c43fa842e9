"""Counting a model's parameters and operations, where possible without allocating its weights."""

from typing import NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode

from uav_yolo.models.adapters import create_adapter
from uav_yolo.models.building import build_model


class Complexity(NamedTuple):
    """`flops` is twice the multiply-adds of convolutions and matrix products, with this many `proposals`."""

    params: int
    flops: int
    proposals: int | None


def measure_complexity(model_config: dict, imgsz: int) -> Complexity:
    """The cost of one `imgsz` x `imgsz` image. An R-CNN is counted with its maximum number of proposals."""
    with torch.device("meta"):
        model = build_model(model_config).eval()
    device = "meta"
    if not create_adapter(model).supports_meta_device:
        with torch.random.fork_rng(devices=[]):
            device, model = "cpu", build_model(model_config).eval()
    # With a gradient, attention runs the operators that are counted, and not one fused operator.
    with torch.set_grad_enabled(device == "cpu"), FlopCounterMode(display=False) as counter:
        features = model.extract_feat(torch.zeros(1, 3, imgsz, imgsz, device=device))
        proposals = create_adapter(model).run_heads(features, imgsz)
    params = sum(parameter.numel() for parameter in model.parameters())
    return Complexity(params, counter.get_total_flops(), proposals)

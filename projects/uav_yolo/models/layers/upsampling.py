"""Doubling a feature map's resolution."""

from collections.abc import Sequence
from contextlib import nullcontext

import torch
from torch import Tensor
from torch.nn import functional


def upsample(x: Tensor, mode: str = "nearest", size: Sequence[int] | None = None) -> Tensor:
    """Double the height and width, or resize them to `size`, and keep the dtype."""
    # Some devices' autocast interpolates in float32, which would promote every concatenation with the result.
    device_type = x.device.type
    is_autocast = torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type)
    with torch.autocast(device_type, enabled=False) if is_autocast else nullcontext():
        return functional.interpolate(x, size=size, scale_factor=None if size else 2.0, mode=mode)

"""Comparing a captured or compiled function with the eager one, without side effects."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from mmengine.logging import MMLogger
from torch import Tensor

from uav_yolo.device import is_cuda


class MismatchError(RuntimeError):
    """An accelerated function's result differs from the eager one's by more than rounding explains."""


@contextmanager
def preserve_state(tensors: Sequence[Tensor]) -> Iterator[None]:
    """Restore the values of `tensors`, and the random generators of their device, when the block ends."""
    device = tensors[0].device
    saved = [tensor.detach().clone() for tensor in tensors]
    try:
        with torch.random.fork_rng([device] if is_cuda(device) else []):
            yield
    finally:
        with torch.no_grad():
            for tensor, value in zip(tensors, saved, strict=True):
                tensor.copy_(value)


def compute_relative_error(actual: Tensor, expected: Tensor) -> float:
    """The L2 norm of the difference, relative to that of `expected`."""
    difference = (actual.float() - expected.float()).norm()
    return float(difference / expected.float().norm().clamp(min=1e-12))


def check_close(name: str, actual: Tensor, expected: Tensor, tolerance: float) -> None:
    """Raises `MismatchError` if the relative error is above `tolerance`, or is NaN."""
    error = compute_relative_error(actual, expected)
    message = f"relative error of the {name} against eager: {error:.2g}, tolerance {tolerance:.2g}"
    if not error <= tolerance:
        raise MismatchError(message)
    MMLogger.get_current_instance().debug(message)

"""Checks of a state dict before it is loaded."""

from collections.abc import Mapping

from torch import Tensor, nn


def find_mismatched_keys(model: nn.Module, tensors: Mapping[str, Tensor]) -> list[str]:
    """List the keys that are missing from `tensors`, unexpected in it, or of a different shape."""
    expected_shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
    actual_shapes = {name: tensor.shape for name, tensor in tensors.items()}
    return [name for name in expected_shapes | actual_shapes if expected_shapes.get(name) != actual_shapes.get(name)]


def find_non_finite_keys(tensors: Mapping[str, Tensor]) -> list[str]:
    return [name for name, tensor in tensors.items() if not tensor.isfinite().all()]

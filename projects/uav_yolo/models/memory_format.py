"""Channels-last tensors for the shipped layers, and contiguous ones for a user's, whose `.view` may need them."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

# A user may save a file in models/layers, so the shipped ones are listed.
SHIPPED_LAYER_FILES = (
    *("biformer", "blocks", "c3k2", "conv", "coordinate_attention", "csfm", "ffnb", "ghost", "graph", "gsconv"),
    *("ipfa", "repvgg", "sandwich", "shuffle_attention", "transformer", "upsampling"),
)
# The packages and modules whose classes accept channels-last tensors.
CHANNELS_LAST_PACKAGES = (
    *("torch", "torchvision", "timm", "mmengine", "mmcv.cnn.bricks.conv_module", "mmcv.cnn.bricks.wrappers"),
    *("mmdet.models.layers.csp_layer", "mmdet.models.necks.fpn", "mmyolo.models"),
    *(f"uav_yolo.models.{name}" for name in ("backbones", "detector", "heads", "necks", "preprocessor")),
    *(f"uav_yolo.models.layers.{name}" for name in SHIPPED_LAYER_FILES),
)


def supports_channels_last(module: nn.Module) -> bool:
    return is_zoo_class(type(module))


def is_zoo_class(module_class: type) -> bool:
    """Whether the class is from one of the packages that the zoo's YOLO models are built from."""
    return any(f"{module_class.__module__}.".startswith(f"{package}.") for package in CHANNELS_LAST_PACKAGES)


def convert_to_channels_last(model: nn.Module) -> None:
    """Convert the kernels in place, except those inside a user's module: a kernel decides its output's format."""
    for module in filter(supports_channels_last, _iter_outer_modules(model)):
        for parameter in module.parameters(recurse=False):
            if parameter.ndim == 4:
                parameter.data = parameter.data.to(memory_format=torch.channels_last)


def register_format_conversions(model: nn.Module) -> None:
    """Give each of the user's modules contiguous inputs, and convert its outputs back to channels-last."""
    for module in _iter_outer_modules(model):
        if not supports_channels_last(module):
            module.register_forward_pre_hook(_convert_inputs)
            module.register_forward_hook(_convert_outputs)


def convert_feature_maps[T](values: T, memory_format: torch.memory_format) -> T:
    """Convert each 4-dimensional tensor in `values`, which may be nested in tuples, lists and dicts."""
    return tree_map_only(
        Tensor, lambda tensor: tensor.contiguous(memory_format=memory_format) if tensor.ndim == 4 else tensor, values
    )


def _iter_outer_modules(module: nn.Module) -> Iterator[nn.Module]:
    """`module` and its descendants, except those inside a user's module."""
    yield module
    if supports_channels_last(module):
        for child in module.children():
            yield from _iter_outer_modules(child)


def _convert_inputs(_module: nn.Module, inputs: tuple) -> tuple:
    return convert_feature_maps(inputs, torch.contiguous_format)


def _convert_outputs(_module: nn.Module, _inputs: tuple, outputs: object) -> object:
    return convert_feature_maps(outputs, torch.channels_last)

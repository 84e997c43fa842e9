"""Faster equivalents of the eager training step."""

from collections.abc import Mapping

from torch import nn

from uav_yolo.core.errors import UserError
from uav_yolo.device import is_cuda
from uav_yolo.models.adapters import create_adapter


def uses_static_step(model: nn.Module, train_cfg: Mapping, has_pipeline: bool) -> bool:
    """Whether training runs `StaticStep`, which averages gradients itself and so needs no distributed wrapper.

    The model must be on its device. With `capture` and `compile` at None, that is the case on CUDA wherever the
    model and the data allow it.
    """
    capture, compile_requested = train_cfg.get("capture"), train_cfg.get("compile")
    if capture is False and compile_requested:
        raise UserError("train_cfg.compile=True does not work with --no-capture. Leave out one of them.")
    is_supported = create_adapter(model).supports_capture and not has_pipeline
    if capture or compile_requested:
        if not is_supported:
            raise UserError(
                "--capture and train_cfg.compile need a model with SparseYOLOv8Head and a config without a "
                "pipeline. Train this one without them."
            )
        return True
    return capture is None and is_supported and is_cuda(next(model.parameters()).device)

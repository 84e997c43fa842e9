"""Gradient accumulation and mixed precision."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from mmengine.optim import OptimWrapper
from mmyolo.registry import OPTIM_WRAPPERS
from torch import Tensor, nn

from uav_yolo.device import autocast, get_rounding_error, select_training_dtype

# These keys of a parameter group depend on the device, so a checkpoint's values are not restored.
IMPLEMENTATION_KEYS = ("fused", "foreach", "capturable")


@OPTIM_WRAPPERS.register_module()
class SummingOptimWrapper(OptimWrapper):
    """Sums gradients, where the stock wrapper averages them, and steps when the loop sets `step_due`.

    Args:
        images_per_step: How many images, over all ranks, the loop accumulates for a step. None steps on every batch.
        max_grad_norm: The summed gradient is clipped to this norm.
        precision: A dtype's name, or "auto" for the device's fastest; see `select_training_dtype`.
    """

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        images_per_step: int | None = None,
        max_grad_norm: float | None = None,
        precision: str = "auto",
    ) -> None:
        super().__init__(optimizer)
        self.base_param_settings = None
        self.images_per_step = images_per_step
        self.max_grad_norm = max_grad_norm
        self.step_due = True
        self.parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        self.device = self.parameters[0].device
        self.set_precision(precision)
        _initialise_fused_momentum(optimizer)

    def set_precision(self, precision: str) -> None:
        self.precision = precision
        self.dtype = select_training_dtype(self.device, precision)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.dtype == torch.float16)

    @property
    def rounding_error(self) -> float:
        return get_rounding_error(self.device, self.dtype)

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        with super().optim_context(model), self.autocast():
            yield

    def autocast(self) -> torch.autocast:
        return autocast(self.device, self.dtype)

    def should_update(self) -> bool:
        return self.step_due

    def should_sync(self) -> bool:
        return self.step_due

    def scale_loss(self, loss: Tensor) -> Tensor:
        return self.scaler.scale(loss)

    def step(self) -> None:
        self.scaler.unscale_(self.optimizer)
        if self.max_grad_norm:
            nn.utils.clip_grad_norm_(self.parameters, self.max_grad_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()

    def get_state_tensors(self) -> list[Tensor]:
        """The tensors that `step` changes, beside the parameters and their gradients."""
        values = [value for state in self.optimizer.state.values() for value in state.values()]
        if self.scaler.is_enabled():
            values += self.scaler._scale, self.scaler._growth_tracker
        return [value for value in values if isinstance(value, Tensor)]

    def state_dict(self) -> dict:
        return {"optimizer": self.optimizer.state_dict(), "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state_dict: dict) -> None:
        saved = state_dict["optimizer"]
        current = self.optimizer.param_groups[0]
        implementation = {key: current[key] for key in IMPLEMENTATION_KEYS if key in current}
        groups = [group | implementation for group in saved["param_groups"]]
        self.optimizer.load_state_dict(saved | {"param_groups": groups})
        if state_dict["scaler"]:
            self.scaler.load_state_dict(state_dict["scaler"])


def _initialise_fused_momentum(optimizer: torch.optim.Optimizer) -> None:
    """Fused SGD leaves its momentum uninitialised if the loss scaler skips the first step, as it usually does."""
    for group in optimizer.param_groups:
        if group.get("fused") and group.get("momentum"):
            for parameter in group["params"]:
                optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)

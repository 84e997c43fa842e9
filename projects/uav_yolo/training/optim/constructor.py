"""The optimiser's parameter groups."""

import inspect
from typing import Any

from mmengine.optim import DefaultOptimWrapperConstructor, OptimWrapper
from mmyolo.registry import OPTIM_WRAPPER_CONSTRUCTORS, OPTIM_WRAPPERS, OPTIMIZERS
from torch import nn

from uav_yolo.core.errors import UserError
from uav_yolo.device import is_cuda

ROLES = ("kernel", "bias", "other")


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class RecipeOptimConstructor(DefaultOptimWrapperConstructor):
    """Groups the trainable parameters by role: kernels, which alone decay, biases, and the rest.

    `paramwise_cfg` has MMEngine's meaning, and splits those groups further.
    """

    def __call__(self, model: nn.Module) -> OptimWrapper:
        if self.optim_wrapper_cfg.get("type") != "SummingOptimWrapper":
            raise UserError("optim_wrapper.type must be SummingOptimWrapper. It uses mixed precision already.")
        optimizer_config = {**self.optimizer_cfg, "params": self._build_groups(model)}
        if is_cuda(next(model.parameters()).device) and self._can_be_fused():
            optimizer_config.setdefault("fused", True)
        return OPTIM_WRAPPERS.build({**self.optim_wrapper_cfg, "optimizer": OPTIMIZERS.build(optimizer_config)})

    def add_params(self, params: list[dict], module: nn.Module, *args: Any, **kwargs: Any) -> None:
        """Skip frozen modules and the repeats of shared ones, for each parameter of which MMEngine warns."""
        grouped_ids = {id(parameter) for group in params for parameter in group["params"]}
        if any(parameter.requires_grad and id(parameter) not in grouped_ids for parameter in module.parameters()):
            super().add_params(params, module, *args, **kwargs)

    def _build_groups(self, model: nn.Module) -> list[dict]:
        kernel_ids = {id(module.weight) for module in model.modules() if isinstance(module, nn.Conv2d | nn.Linear)}
        overrides = self._find_overrides(model)
        groups: dict[str, dict] = {}
        for name, parameter in model.named_parameters():
            if parameter.requires_grad:
                role = "kernel" if id(parameter) in kernel_ids else "bias" if name.endswith("bias") else "other"
                settings = _merge_settings(role, overrides.get(id(parameter), {}))
                groups.setdefault(repr(settings), {**settings, "params": []})["params"].append(parameter)
        return sorted(groups.values(), key=lambda group: ROLES.index(group["role"]))

    def _find_overrides(self, model: nn.Module) -> dict[int, dict]:
        """What `paramwise_cfg` sets for each parameter, by the parameter's id."""
        stock_groups: list[dict] = []
        if self.paramwise_cfg:
            self.add_params(stock_groups, model)
        return {id(group.pop("params")[0]): group for group in stock_groups}

    def _can_be_fused(self) -> bool:
        optimizer_type = self.optimizer_cfg["type"]
        optimizer_class = OPTIMIZERS.get(optimizer_type) if isinstance(optimizer_type, str) else optimizer_type
        has_fused_kernel = optimizer_class is not None and "fused" in inspect.signature(optimizer_class).parameters
        return has_fused_kernel and not self.optimizer_cfg.get("foreach")


def _merge_settings(role: str, overrides: dict) -> dict:
    settings = {"role": role, **overrides}
    # For a custom key MMEngine sets the base decay, even if the key only changes the learning rate.
    has_explicit_decay = "weight_decay" in overrides and ("decay_mult" in overrides or "lr_mult" not in overrides)
    if role != "kernel" and not has_explicit_decay:
        settings["weight_decay"] = 0.0
    return settings

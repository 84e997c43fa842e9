"""Gradient clipping, the optimiser step and the EMA update as one CUDA graph."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from mmengine.logging import MMLogger
from torch import Tensor

from uav_yolo.core.fallback import log_fallback
from uav_yolo.inference.runtimes.cuda_graphs import CapturedGraph
from uav_yolo.training.acceleration.self_check import check_close, preserve_state
from uav_yolo.training.acceleration.static_step import StaticStep
from uav_yolo.training.optim.ema import ModelEMA
from uav_yolo.training.optim.wrapper import SummingOptimWrapper

# Of the change in the weights. The kernels are the same, but the learning rate is rounded to float32.
UPDATE_TOLERANCE = 0.01


class CapturedUpdate:
    """Applies the gradients that a `StaticStep` has summed, and zeroes them.

    A graph reads the learning rates and the EMA weight from tensors, but holds other hyperparameters as constants.
    So the update is eager while those change, as momentum does in warm-up, and is recorded once they repeat.
    """

    def __init__(self, step: StaticStep, optim_wrapper: SummingOptimWrapper, ema: ModelEMA) -> None:
        self._step, self._optim_wrapper, self._ema = step, optim_wrapper, ema
        self._groups = optim_wrapper.optimizer.param_groups
        self._learning_rates = [torch.zeros((), device=optim_wrapper.device) for _ in self._groups]
        # Only fused optimisers keep their step counts and the loss scaler's decision on the device.
        self._can_capture = step.is_captured and all(group.get("fused") for group in self._groups)
        self._constants: list[dict] = []
        self._graph: CapturedGraph[None] | None = None

    @property
    def is_captured(self) -> bool:
        return self._graph is not None

    def __call__(self) -> None:
        self._step.average_gradients()
        self._ema.advance()
        if self._can_capture:
            self._prepare_graph()
        (self._graph or self._update)()

    def _update(self) -> None:
        self._step.assign_gradients()
        self._optim_wrapper.step()
        self._step.gradient_sum.zero_()
        self._ema.apply()

    def _prepare_graph(self) -> None:
        for tensor, group in zip(self._learning_rates, self._groups, strict=True):
            tensor.fill_(group["lr"])
        constants = [{key: group[key] for key in group.keys() - {"params", "lr"}} for group in self._groups]
        constants.append({"trainable_indices": self._step.trainable_indices})
        if constants != self._constants:
            self._constants, self._graph = constants, None
        elif self._graph is None:
            try:
                self._graph = self._capture()
            except Exception as error:  # Drivers and optimisers raise every kind of exception.
                self._can_capture = False
                log_fallback(
                    "The optimiser continues eagerly, without a CUDA graph", error, MMLogger.get_current_instance()
                )

    def _capture(self) -> CapturedGraph[None]:
        weights = [*self._optim_wrapper.parameters, *self._ema.averaged_tensors]
        state = [*weights, self._step.gradient_sum, *self._optim_wrapper.get_state_tensors()]
        before = _flatten(weights)
        with preserve_state(state):
            self._update()
            expected = _flatten(weights) - before
        with self._use_tensor_learning_rates():
            graph = CapturedGraph(self._update, self._optim_wrapper.device)
        with preserve_state(state):
            graph()
            check_close("weight update", _flatten(weights) - before, expected, UPDATE_TOLERANCE)
        return graph

    @contextmanager
    def _use_tensor_learning_rates(self) -> Iterator[None]:
        """Outside this block the groups hold floats, which schedulers, logs and checkpoints expect."""
        originals = [dict(group) for group in self._groups]
        for group, tensor in zip(self._groups, self._learning_rates, strict=True):
            group.update(lr=tensor, capturable=True)
        try:
            yield
        finally:
            for group, original in zip(self._groups, originals, strict=True):
                del group["capturable"]
                group.update(original)


def _flatten(tensors: list[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().flatten() for tensor in tensors])

"""Copies the losses from the device at intervals, and stops the run when one is not finite."""

import math

import torch
from mmengine.hooks import RuntimeInfoHook
from mmengine.runner import Runner
from mmyolo.registry import HOOKS

from uav_yolo.core.errors import UserError


def create_divergence_error(runner: Runner, quantity: str) -> UserError:
    is_float32 = runner.optim_wrapper.dtype == torch.float32
    precision_advice = "" if is_float32 else "use full precision with --no-amp, or "
    epoch = runner.message_hub.get_info("epoch") + 1
    return UserError(
        f"{quantity} became NaN or infinite in epoch {epoch}. Nothing from that epoch "
        f"was saved, so {runner.work_dir} keeps the last good checkpoint, if there was one. To avoid this, "
        f"{precision_advice}lower the learning rate with --cfg-options optim_wrapper.optimizer.lr=VALUE."
    )


@HOOKS.register_module()
class LossReadbackHook(RuntimeInfoHook):
    """Replaces the stock hook, which synchronises the host with the device after every batch.

    It keeps the mean losses of the epoch so far as the message hub's `epoch_losses`.
    """

    def __init__(self, interval: int = 10) -> None:
        self.interval = interval
        self._pending_losses: list[torch.Tensor] = []
        self._loss_sums: dict[str, float] = {}

    def before_train_epoch(self, runner: Runner) -> None:
        super().before_train_epoch(runner)
        self._loss_sums = {}
        self._batch_count = 0

    def after_train_epoch(self, runner: Runner) -> None:
        self._read_pending_losses(runner)  # A time limit ends an epoch before its last batch.

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: object = None, outputs: dict | None = None
    ) -> None:
        if not outputs:
            return
        self._loss_names = list(outputs)
        self._batch_count = batch_idx + 1
        self._pending_losses.append(torch.stack([value.detach().float() for value in outputs.values()]))
        is_due = len(self._pending_losses) >= self.interval or self.end_of_epoch(runner.train_dataloader, batch_idx)
        if is_due or self._pending_losses[0].is_cpu:
            self._read_pending_losses(runner)

    def _read_pending_losses(self, runner: Runner) -> None:
        if not self._pending_losses:
            return
        for values in torch.stack(self._pending_losses).tolist():
            self._record_losses(runner, dict(zip(self._loss_names, values, strict=True)))
        self._pending_losses.clear()
        means = {name: total / self._batch_count for name, total in self._loss_sums.items()}
        runner.message_hub.update_info("epoch_losses", means)

    def _record_losses(self, runner: Runner, losses: dict[str, float]) -> None:
        if non_finite_names := [name for name, value in losses.items() if not math.isfinite(value)]:
            components = " and ".join(name for name in non_finite_names if name != "loss")
            raise create_divergence_error(runner, components or "The loss")
        for name, value in losses.items():
            runner.message_hub.update_scalar(f"train/{name}", value)
            self._loss_sums[name] = self._loss_sums.get(name, 0) + value

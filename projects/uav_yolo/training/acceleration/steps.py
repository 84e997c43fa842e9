"""The two ways to train on a batch, behind one interface."""

from typing import Protocol

import torch
from mmengine.model import BaseModel
from torch import Tensor
from torch.utils.data import DataLoader

from uav_yolo.datasets.augmentation.batches import AugmentedBatches
from uav_yolo.device import can_compile, is_cuda, upload
from uav_yolo.models.adapters import DetectorAdapter
from uav_yolo.models.detector import ScaledYOLO
from uav_yolo.models.heads.grid import make_square_levels
from uav_yolo.training.acceleration.captured_render import CapturedRender
from uav_yolo.training.acceleration.captured_update import CapturedUpdate
from uav_yolo.training.acceleration.cpu_gradients import select_gradient_mode
from uav_yolo.training.acceleration.static_step import StaticStep
from uav_yolo.training.distillation import Teacher
from uav_yolo.training.optim.ema import ModelEMA
from uav_yolo.training.optim.wrapper import SummingOptimWrapper

# Compiling takes minutes, and saves a fraction of a millisecond for each image.
MIN_PIXELS_TO_COMPILE = 400_000 * 640**2


class TrainStep(Protocol):
    def __call__(self, batch: dict) -> dict[str, Tensor]:
        """Add the batch's gradient, update the weights and their EMA if `step_due`, and return the losses."""


class EagerStep:
    """MMEngine's `train_step`, for any model. `runner_model` may be a distributed wrapper."""

    def __init__(
        self,
        runner_model: BaseModel,
        adapter: DetectorAdapter,
        optim_wrapper: SummingOptimWrapper,
        ema: ModelEMA,
        batches: AugmentedBatches | DataLoader,
        teacher: Teacher | None,
    ) -> None:
        self._train_step = runner_model.train_step
        self._model, self._optim_wrapper, self._ema, self._teacher = adapter.model, optim_wrapper, ema, teacher
        self._format_batch = adapter.format_training_batch
        self._levels = None
        if optim_wrapper.device.type != "cpu" and adapter.supports_capture and isinstance(batches, AugmentedBatches):
            self._levels = make_square_levels(batches.side, adapter.model.bbox_head.featmap_strides)

    def __call__(self, batch: dict) -> dict[str, Tensor]:
        if self._levels:
            # Measured on the host, the assigner's sizes need not be read back from the device.
            rows = batch["data_samples"]["bboxes_labels"]
            capacity = self._model.bbox_head.assigner.compute_capacity(rows, self._levels)
            uploaded = upload(rows.numpy(), self._optim_wrapper.device)
            batch["data_samples"] = {"bboxes_labels": uploaded, "capacity": capacity}
        if self._teacher:
            with self._optim_wrapper.autocast():
                batch["data_samples"]["teacher"] = self._teacher(batch["inputs"])
        with select_gradient_mode(self._optim_wrapper.device):
            losses = self._train_step(self._format_batch(batch), optim_wrapper=self._optim_wrapper)
        if self._optim_wrapper.step_due:
            self._ema.update()
        return losses


class AcceleratedStep:
    """On CUDA, three graphs: augmentation, the passes and the update. Each checks itself against eager code."""

    def __init__(
        self,
        model: ScaledYOLO,
        optim_wrapper: SummingOptimWrapper,
        ema: ModelEMA,
        batches: AugmentedBatches,
        teacher: Teacher | None,
        compiled: bool,
    ) -> None:
        self._optim_wrapper = optim_wrapper
        self.passes = StaticStep(model, optim_wrapper, batches.batch_size, batches.side, compiled, teacher)
        self.update = CapturedUpdate(self.passes, optim_wrapper, ema)
        if is_cuda(optim_wrapper.device):
            batches.render = CapturedRender(batches.render, compiled)

    def __call__(self, batch: dict) -> dict[str, Tensor]:
        losses = self.passes(batch)
        if self._optim_wrapper.step_due:
            self.update()
        return losses


def should_compile(device: torch.device, batches: AugmentedBatches, remaining_batch_count: int) -> bool:
    """Whether the rest of the run is long enough to amortise `torch.compile`."""
    pixel_count = remaining_batch_count * batches.batch_size * batches.side**2
    return is_cuda(device) and pixel_count >= MIN_PIXELS_TO_COMPILE and can_compile(device)

"""The one training loop."""

import itertools
import random
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from mmdet.models.detectors import BaseDetector
from mmengine.model import is_model_wrapper
from mmengine.runner import EpochBasedTrainLoop, Runner
from mmyolo.registry import DATASETS, LOOPS
from torch import nn
from torch.utils.data import DataLoader

from uav_yolo.core.errors import UserError
from uav_yolo.datasets.augmentation.batches import AugmentedBatches
from uav_yolo.datasets.augmentation.layout import ORIENTED_DEFAULTS, Augmentation
from uav_yolo.datasets.unlabelled import list_unlabelled_images
from uav_yolo.models.adapters import create_adapter
from uav_yolo.training.acceleration import uses_static_step
from uav_yolo.training.acceleration.cpu_memory import retain_freed_memory
from uav_yolo.training.acceleration.steps import AcceleratedStep, EagerStep, TrainStep, should_compile
from uav_yolo.training.batch_norm import count_recalibration_batches, recalibrate_batch_norm
from uav_yolo.training.distillation import Teacher
from uav_yolo.training.optim.ema import ModelEMA, sync_batch_norm_statistics
from uav_yolo.training.optim.schedule import Schedule
from uav_yolo.training.optim.wrapper import SummingOptimWrapper
from uav_yolo.training.time_budget import TimeBudget
from uav_yolo.weights.paths import resolve_weights_path

# These apply to runs with `minutes`.
MAX_WARMUP_FRACTION = 0.2
MIN_MINUTES_TO_COMPILE = 30
FORWARD_PASS_FRACTION = 0.4  # Of the time of a training step.


@LOOPS.register_module()
class RecipeTrainLoop(EpochBasedTrainLoop):
    """Trains by epochs, and validates the EMA of the weights.

    Every epoch ends on an optimiser step, and then calls the hooks' `after_epoch(runner, metrics)` with the
    validation metrics or None. At that point the run's state is consistent, and can be saved.

    Args:
        schedule: The fields of `Schedule`. A stock `param_scheduler` in the config replaces it.
        averaging: The arguments of `ModelEMA`.
        augmentation: The fields of `Augmentation`. A `pipeline` on the data set replaces it.
        teacher: A weights file whose outputs are targets beside the labels.
        unlabelled: A directory of further images, on which the teacher's outputs are the only targets.
        capture: Whether to replay each step from CUDA graphs. None does so wherever that is possible.
        compile: Whether to compile the network and the augmentation too. None compiles a run on CUDA that is
            long enough to amortise it.
        minutes: A time limit. The schedule follows the clock or the epochs, whichever is further along, and
            `max_epochs` becomes the number of the epoch in which the time ends.

    Attributes:
        time_budget: None without `minutes`.
    """

    _max_epochs: int

    def __init__(
        self,
        runner: Runner,
        dataloader: dict,
        max_epochs: int,
        schedule: dict,
        averaging: dict,
        augmentation: dict,
        val_begin: int = 1,
        val_interval: int = 1,
        teacher: str | None = None,
        unlabelled: str | None = None,
        capture: bool | None = None,
        compile: bool | None = None,
        minutes: float | None = None,
    ) -> None:
        if min(max_epochs, val_interval, dataloader["batch_size"]) < 1:
            raise ValueError("max_epochs, val_interval and batch_size must be at least 1")
        has_pipeline = bool(dataloader["dataset"].get("pipeline"))
        if teacher and has_pipeline:
            raise UserError("train_cfg.teacher does not work with a config that has a pipeline.")
        if unlabelled and not teacher:
            raise UserError("train_cfg.unlabelled needs train_cfg.teacher, whose outputs replace the labels.")
        self.model: BaseDetector = runner.model.module if is_model_wrapper(runner.model) else runner.model
        self._adapter = create_adapter(self.model)
        if self._adapter.is_oriented and has_pipeline:
            raise UserError("An oriented model cannot train with a pipeline, whose transforms take upright boxes only.")
        self._device = next(self.model.parameters()).device
        is_static = uses_static_step(self.model, {"capture": capture, "compile": compile}, has_pipeline)
        self._is_static = is_static and not is_model_wrapper(runner.model)
        self._compile = compile
        self._averaging = averaging
        self._accumulated_batch_count = 0
        self.images_per_batch = dataloader["batch_size"] * runner.world_size
        self.time_budget = TimeBudget(minutes) if minutes else None
        if minutes:
            schedule = {"max_warmup_fraction": MAX_WARMUP_FRACTION, **schedule, "every_batch": True}
        self.schedule = Schedule(**schedule)

        dataset = DATASETS.build(dataloader["dataset"])
        self._teacher = None
        if teacher:
            self._teacher = Teacher(resolve_weights_path(teacher), self._adapter, dataset.table.classes)
        batches: DataLoader | AugmentedBatches
        if has_pipeline:
            batches = _build_stock_dataloader(runner, {**dataloader, "dataset": dataset})
        else:
            is_oriented = self._adapter.is_oriented
            defaults: dict = ORIENTED_DEFAULTS if is_oriented and dataset.table.has_oriented_labels else {}
            settings = Augmentation(**defaults | augmentation)
            extra_images = list_unlabelled_images(Path(unlabelled), dataset.source) if unlabelled else []
            batches = AugmentedBatches(
                dataset,
                dataloader["batch_size"],
                settings,
                max_epochs,
                runner.seed,
                self._device,
                extra_images,
                is_oriented,
            )
        super().__init__(runner, batches, max_epochs, val_begin, val_interval)

    @cached_property
    def ema(self) -> ModelEMA:
        """Created on first use, by when the weights have been initialised or loaded."""
        return ModelEMA(self.model, **self._averaging)

    def set_start_epoch(self, epoch: int, time_progress: float | None = None) -> None:
        """`time_progress` is the `progress` of the checkpoint's time budget, if it had one."""
        self._epoch = epoch
        self._iter = epoch * len(self.dataloader)
        if self.time_budget:
            self.time_budget.progress = max(time_progress or 0, epoch / self._max_epochs)
        if self._is_out_of_time:
            self._max_epochs = epoch

    def run(self) -> nn.Module:
        optim_wrapper: SummingOptimWrapper = self.runner.optim_wrapper
        if optim_wrapper.precision == "auto" and not self._adapter.supports_mixed_precision:
            optim_wrapper.set_precision("float32")
        self._scale_weight_decay()
        with retain_freed_memory(self._device):
            if self.time_budget and self._epoch < self._max_epochs:
                self._start_time_budget(self.time_budget)
            self.runner.call_hook("before_train")
            self.train_step = self._build_train_step()
            while self._epoch < self._max_epochs and not self.stop_training:
                self._run_and_validate_epoch()
        self.runner.call_hook("after_train")
        return self.runner.model

    def run_epoch(self) -> None:
        self.runner.call_hook("before_train_epoch")
        self.runner.model.train()
        for batch_index, data_batch in enumerate(self.dataloader):
            if self.time_budget:
                self.time_budget.start_batch(FORWARD_PASS_FRACTION * self._count_recalibration_batches())
            self.run_iter(batch_index, data_batch)
            if self._is_out_of_time:
                self._max_epochs = self._epoch + 1
                break
        self.runner.call_hook("after_train_epoch")
        self._epoch += 1

    def run_iter(self, idx: int, data_batch: dict) -> None:
        optim_wrapper: SummingOptimWrapper = self.runner.optim_wrapper
        batches_per_epoch = len(self.dataloader)
        decay_progress = self.schedule.compute_decay_progress(self._iter, batches_per_epoch, self._max_epochs)
        if self.time_budget:
            decay_progress = max(decay_progress, self.time_budget.progress)
        self._adapter.set_training_progress(decay_progress)
        warmup_progress = self.schedule.compute_warmup_progress(self._iter, batches_per_epoch, decay_progress)
        if not self.runner.param_schedulers:
            self.schedule.apply(optim_wrapper.optimizer, warmup_progress, decay_progress)

        self._accumulated_batch_count += 1
        required_batch_count = round(1 + (self._batches_per_step - 1) * warmup_progress)
        is_last_batch = idx + 1 == batches_per_epoch or self._is_out_of_time
        optim_wrapper.step_due = self._accumulated_batch_count >= required_batch_count or is_last_batch
        self.runner.call_hook("before_train_iter", batch_idx=idx, data_batch=data_batch)
        losses = self.train_step(data_batch)
        if optim_wrapper.step_due:
            self._accumulated_batch_count = 0
        self.runner.call_hook("after_train_iter", batch_idx=idx, data_batch=data_batch, outputs=losses)
        self._iter += 1

    def _build_train_step(self) -> TrainStep:
        optim_wrapper, batches = self.runner.optim_wrapper, self.dataloader
        if not self._is_static:
            return EagerStep(self.runner.model, self._adapter, optim_wrapper, self.ema, batches, self._teacher)
        compiled = self._compile
        if compiled is None:
            has_time = not self.time_budget or self.time_budget.minutes >= MIN_MINUTES_TO_COMPILE
            compiled = has_time and should_compile(self._device, batches, self._max_iters - self._iter)
        return AcceleratedStep(self.model, optim_wrapper, self.ema, batches, self._teacher, compiled)

    def _run_and_validate_epoch(self) -> None:
        self._seed_epoch()
        self.run_epoch()
        sync_batch_norm_statistics(self.model)
        sync_batch_norm_statistics(self.ema.model)
        is_validation_due = self._epoch >= self.val_begin and self._epoch % self.val_interval == 0
        metrics = None
        if self._epoch == self._max_epochs or (is_validation_due and not self.time_budget):
            metrics = self._validate()
        elif is_validation_due and self.time_budget:
            metrics = self.time_budget.validate_if_affordable(self._validate)
        self.runner.call_hook("after_epoch", metrics=metrics)

    def _start_time_budget(self, time_budget: TimeBudget) -> None:
        if self.runner.val_loop is not None:
            image_count = len(self.runner.val_dataloader.dataset)
            with self._use_averaged_model():
                affordable_count = time_budget.plan_validation(self.runner.validate_without_hooks, image_count)
            if affordable_count < image_count:
                self.runner.limit_validation(affordable_count)
        time_budget.start_training()

    @property
    def _is_out_of_time(self) -> bool:
        return self.time_budget is not None and self.time_budget.progress >= 1

    @property
    def _batches_per_step(self) -> int:
        return max(round((self.runner.optim_wrapper.images_per_step or 0) / self.images_per_batch), 1)

    def _scale_weight_decay(self) -> None:
        """A summed gradient grows with the images in a step, so the decay has to as well."""
        if nominal_image_count := self.runner.optim_wrapper.images_per_step:
            for group in self.runner.optim_wrapper.param_groups:
                decay = group.setdefault("initial_weight_decay", group.get("weight_decay", 0))
                group["weight_decay"] = decay * self._batches_per_step * self.images_per_batch / nominal_image_count

    def _estimate_epoch_count(self) -> int:
        """Under a time limit, the total that the epochs so far extrapolate to."""
        if not (self.time_budget and self.time_budget.progress):
            return self._max_epochs
        return min(max(round(self._epoch / self.time_budget.progress), self._epoch + 1), self._max_epochs)

    def _seed_epoch(self) -> None:
        if isinstance(self.dataloader, AugmentedBatches):
            self.dataloader.epoch, self.dataloader.epoch_count = self._epoch, self._estimate_epoch_count()
        # Stock transforms and samplers draw from the global generators.
        seed = int(np.random.SeedSequence([self.runner.seed, self._epoch, self.runner.rank]).generate_state(1)[0])
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        torch.manual_seed(seed)

    def _validate(self) -> dict | None:
        if batch_count := self._count_recalibration_batches():
            recalibrate_batch_norm(self.ema.model, itertools.islice(self.dataloader, batch_count))
            sync_batch_norm_statistics(self.ema.model)
        if self.runner.val_loop is None:
            return None
        with self._use_averaged_model():
            return self.runner.val_loop.run()

    def _count_recalibration_batches(self) -> int:
        """0 if the whole network starts from trained weights, whose statistics are accurate from the first step."""
        provenance = self.runner.message_hub.get_info("start_weights")
        if provenance and not provenance.get("new"):
            return 0
        return count_recalibration_batches(self._iter, self.dataloader.batch_size)

    @contextmanager
    def _use_averaged_model(self) -> Iterator[None]:
        training_model, self.runner.model = self.runner.model, self.ema.model
        try:
            yield
        finally:
            self.runner.model = training_model


def _build_stock_dataloader(runner: Runner, loader: dict) -> DataLoader:
    batch_size = loader["batch_size"]
    images_per_rank = -(-len(loader["dataset"]) // runner.world_size)
    overrides = {
        "sampler": {"seed": runner.seed, **loader["sampler"]},
        # BatchNorm cannot train on a single image once its feature map is one cell, as SSD's last one is.
        "drop_last": images_per_rank > batch_size and images_per_rank % batch_size == 1,
    }
    # Given no seed of MMEngine's, workers take theirs from torch and so differ from epoch to epoch.
    return runner.build_dataloader(loader | overrides)

"""The runner that the configs name."""

import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.runner.base_loop import BaseLoop
from mmyolo.registry import RUNNERS
from torch import nn

from uav_yolo.core.work_dir import WorkDir
from uav_yolo.datasets.reading import open_dataset
from uav_yolo.openmmlab.pretraining import list_pretrained_checkpoints
from uav_yolo.openmmlab.runner import PortableRunner
from uav_yolo.training.acceleration import uses_static_step
from uav_yolo.training.calibration import calibrate_validation
from uav_yolo.training.checkpoint import load_checkpoint
from uav_yolo.training.errors import translate_download_errors
from uav_yolo.training.fine_tuning import load_pretrained
from uav_yolo.training.hooks.timer import TimeLimitTimerHook
from uav_yolo.training.run_config import RunConfig, RunOptions, resolve_run_config
from uav_yolo.training.validation import DetectorTestLoop, DetectorValLoop
from uav_yolo.weights.files import load_weights_strict, read_weights
from uav_yolo.weights.paths import resolve_weights_path
from uav_yolo.weights.state_dicts import find_mismatched_keys


@RUNNERS.register_module()
class DetectionRunner(PortableRunner):
    """Takes the classes from the data, and loads weights and checkpoints without running code from them."""

    _hooks: list[Hook]

    @classmethod
    def from_cfg(cls, cfg: Config) -> Self:
        """The entry point of `RUNNERS.build`, which OpenMMLab's own tools call."""
        return cls.from_run_config(resolve_run_config(cfg, RunOptions(launcher=cfg.get("launcher", "none"))))

    @classmethod
    def from_run_config(cls, run_config: RunConfig, overrides: Mapping[str, object] | None = None) -> Self:
        """`overrides` are dotted config keys that concern one invocation only, such as `work_dir`."""
        config = run_config.create_config(len(open_dataset(run_config.data_root).classes))
        config.merge_from_dict(dict(overrides or {}))
        # MMEngine shares its logger and visualiser between runners of one name.
        config.setdefault("experiment_name", f"{run_config.name}_{uuid.uuid4().hex[:6]}")
        return super().from_cfg(config)

    def register_default_hooks(self, hooks: dict | None = None) -> None:
        super().register_default_hooks({"timer": TimeLimitTimerHook(), **(hooks or {})})

    def needs_wrapper(self, model: nn.Module) -> bool:
        # The static step averages gradients itself, and the wrapper's hooks cannot be captured.
        has_pipeline = self._has_pipeline("train_dataloader")
        return self.distributed and not uses_static_step(model, self.cfg.train_cfg, has_pipeline)

    def build_val_loop(self, loop: BaseLoop | dict) -> BaseLoop:
        if self._is_replaceable(loop, "ValLoop", "val_dataloader"):
            loop = {**loop, "type": DetectorValLoop}
        return super().build_val_loop(loop)

    def build_test_loop(self, loop: BaseLoop | dict) -> BaseLoop:
        if self._is_replaceable(loop, "TestLoop", "test_dataloader"):
            loop = {**loop, "type": DetectorTestLoop}
        return super().build_test_loop(loop)

    def limit_validation(self, image_count: int) -> None:
        """From now on, validate on `image_count` evenly spaced images of the split."""
        dataset_config = {**self.cfg.val_dataloader.dataset, "max_images": image_count}
        self._val_dataloader = {**self.cfg.val_dataloader, "dataset": dataset_config}
        self._val_loop = self.build_val_loop(self.cfg.val_cfg)

    def validate_without_hooks(self, image_count: int) -> None:
        """Validate and calibrate once on `image_count` images, so that the caller can time it."""
        original_state = self._val_dataloader, self._val_loop, self._hooks
        self._hooks = []
        try:
            self.limit_validation(image_count)
            self._val_loop.run()
            calibrate_validation(self._val_loop.evaluator)
        finally:
            self._val_dataloader, self._val_loop, self._hooks = original_state

    def dump_config(self) -> None:
        """Deferred to `load_or_resume`, so that a rejected resume does not overwrite the run's dumped config."""

    def _init_model_weights(self) -> None:
        if self._has_trained_backbone():
            backbone: Any = self.unwrapped_model.backbone
            backbone.is_init = True  # A pretrained backbone is then not downloaded.
        with translate_download_errors(list_pretrained_checkpoints(self.cfg.model)):
            super()._init_model_weights()

    def _has_trained_backbone(self) -> bool:
        """Whether `load_or_resume` will replace every tensor of the backbone."""
        if not (self._load_from and hasattr(self.unwrapped_model, "backbone")):
            return False
        tensors = read_weights(resolve_weights_path(self._load_from)).tensors
        return not any(key.startswith("backbone.") for key in find_mismatched_keys(self.unwrapped_model, tensors))

    def load_or_resume(self) -> None:
        source = resolve_weights_path(self._load_from) if self._load_from else None
        last_checkpoint = WorkDir(Path(self.work_dir)).last
        is_training = isinstance(self._train_loop, BaseLoop)
        if not is_training:
            self._load_test_weights(source or last_checkpoint)
        elif self._resume and (source or last_checkpoint.exists()):
            load_checkpoint(self, source or last_checkpoint)
        elif source:
            self._load_initial_weights(source)
        super().dump_config()

    def _load_test_weights(self, path: Path) -> None:
        weights = read_weights(path)
        weights.card.check_classes(path, self.test_dataloader.dataset.table.classes, self.cfg.data_root)
        load_weights_strict(self.unwrapped_model, weights)

    def _load_initial_weights(self, path: Path) -> None:
        weights = read_weights(path)
        dataset = self.train_dataloader.dataset
        transfer = load_pretrained(self.unwrapped_model, self.cfg.model, dataset.table, dataset.imgsz, weights)
        # The training data of the initial weights decides the licence of the new ones, so it is recorded.
        provenance = {"file": path.name, "name": weights.card.name, "data": weights.card.data, **transfer}
        self.message_hub.update_info("start_weights", provenance)

    def _has_pipeline(self, loader_key: str) -> bool:
        return bool(self.cfg[loader_key].dataset.get("pipeline"))

    def _is_replaceable(self, loop: BaseLoop | dict, stock_type: str, loader_key: str) -> bool:
        """A custom loop is kept, and so is the stock one under a pipeline, which does its own preprocessing."""
        is_stock_loop = isinstance(loop, dict) and loop.get("type", stock_type) == stock_type
        return is_stock_loop and not self._has_pipeline(loader_key)

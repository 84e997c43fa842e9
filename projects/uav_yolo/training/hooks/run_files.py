"""Writes the files of the work dir."""

import dataclasses
import time
from pathlib import Path

import torch
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmyolo.registry import HOOKS

from uav_yolo.core.errors import UserError
from uav_yolo.core.files import write_json
from uav_yolo.core.work_dir import WorkDir
from uav_yolo.evaluation.metric import group_by_protocol
from uav_yolo.evaluation.protocols import ALL_PROTOCOLS
from uav_yolo.training.calibration import calibrate_validation
from uav_yolo.training.checkpoint import save_checkpoint
from uav_yolo.training.hooks.loss_readback import create_divergence_error
from uav_yolo.training.module_sources import record_module_sources
from uav_yolo.training.run_card import create_run_card
from uav_yolo.weights.card import read_card
from uav_yolo.weights.files import write_weights


@HOOKS.register_module()
class RunFilesHook(Hook):
    """After every epoch, writes the files that `WorkDir` names, and appends to the message hub's `history`.

    Args:
        best: The `protocol/metric` by which the best weights are chosen.
    """

    priority = "VERY_LOW"

    def __init__(self, best: str = "coco/mAP50_95") -> None:
        self.protocol, _, self.metric = best.partition("/")
        if self.protocol not in ALL_PROTOCOLS or self.metric not in ("mAP50", "mAP75", "mAP50_95"):
            raise ValueError(f"best is {best!r}, not a protocol and one of mAP50, mAP75 and mAP50_95")

    @master_only
    def before_train(self, runner: Runner) -> None:
        self._work_dir = WorkDir(Path(runner.work_dir))
        self._card = create_run_card(runner)
        self._history = runner.message_hub.get_info("history", [])
        runner.message_hub.update_info("history", self._history)
        if not self._history:
            record_module_sources(runner.train_loop.model, self._work_dir.path)
        self._best_score = float("-inf")
        # Read from the weights file: the process may have been killed between writing it and the other files.
        if self._history and self._work_dir.best.exists():
            best_card = read_card(self._work_dir.best)
            self._record_best_scores(best_card.scores)
            # A time limit may have scored a sample, which cannot be compared with a score on other images.
            if best_card.data.get("scored_images") != self._card.data.get("scored_images"):
                self._best_score = float("-inf")
        self._write_record(runner)

    def before_train_epoch(self, runner: Runner) -> None:
        self._epoch_start_time = time.perf_counter()
        self._epoch_start_iter = runner.iter

    def after_train_epoch(self, runner: Runner) -> None:
        self._training_seconds = time.perf_counter() - self._epoch_start_time
        tensors = runner.train_loop.ema.model.state_dict().values()
        if not torch.stack([tensor.isfinite().all() for tensor in tensors]).all():
            raise create_divergence_error(runner, "The weights")

    @master_only
    def after_epoch(self, runner: Runner, metrics: dict | None) -> None:
        loop = runner.train_loop
        scores = group_by_protocol(metrics or {})
        counting = calibrate_validation(runner.val_evaluator) if scores else None
        image_count = (runner.iter - self._epoch_start_iter) * loop.images_per_batch
        self._history.append(
            {
                "epoch": runner.epoch,
                "lr": float(runner.message_hub.get_scalar("train/lr").current()),
                "losses": runner.message_hub.get_info("epoch_losses"),
                "seconds": time.perf_counter() - self._epoch_start_time,
                "images_per_second": image_count / self._training_seconds,
                "scores": {
                    protocol: {name: value for name, value in values.items() if not isinstance(value, dict)}
                    for protocol, values in scores.items()
                },
                "counting": counting and dataclasses.asdict(counting),
            }
        )
        recipe = {**self._card.recipe, "epochs": runner.max_epochs, "epoch": runner.epoch}
        score_threshold = counting.threshold if counting else None
        card = dataclasses.replace(self._card, recipe=recipe, scores=scores, score_threshold=score_threshold)
        is_best = metrics is not None and self._get_selection_score(scores) >= self._best_score
        if is_best or runner.val_loop is None:
            write_weights(self._work_dir.best, card, loop.ema.model.state_dict())
            self._record_best_scores(scores)
        save_checkpoint(runner, self._work_dir.last, card)
        self._write_record(runner)

    def _get_selection_score(self, scores: dict[str, dict]) -> float:
        if self.metric not in scores.get(self.protocol, {}):
            raise UserError(f"Validation gives no {self.protocol}/{self.metric}. Change default_hooks.checkpoint.best.")
        return scores[self.protocol][self.metric]

    def _record_best_scores(self, scores: dict[str, dict]) -> None:
        if scores:
            self._best_score = self._get_selection_score(scores)
        write_json(self._work_dir.metrics, scores)

    def _write_record(self, runner: Runner) -> None:
        data_root = runner.train_dataloader.dataset.source.root.resolve()
        record = {"name": self._card.name, "data_root": str(data_root), "epochs": runner.max_epochs}
        write_json(self._work_dir.record, {**record, "history": self._history})

"""The terminal output of a runner."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner

from uav_yolo.core.terminal import console, create_progress_bar
from uav_yolo.core.work_dir import WorkDir
from uav_yolo.core.zoo import get_reconstruction_note
from uav_yolo.device import get_device_name
from uav_yolo.evaluation.counting import CountingScores
from uav_yolo.evaluation.metric import group_by_protocol
from uav_yolo.evaluation.printing import print_scores
from uav_yolo.training.run_config import UNLIMITED_EPOCHS
from uav_yolo.weights.card import read_card


class ProgressHook(Hook):
    """Shows a progress bar, a line for each epoch and a per-class table for each validation.

    Use it as a context manager, so that an exception does not leave the bar on the screen.

    Args:
        explanations: Lines to print before training starts.
    """

    priority = "LOWEST"

    def __init__(self, explanations: Sequence[str] = ()) -> None:
        self._explanations = explanations
        self._bar = create_progress_bar()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self._stop_bar()

    @master_only
    def before_train(self, runner: Runner) -> None:
        _print_setup(runner)
        if note := get_reconstruction_note(runner.cfg.get("name", "")):
            console.print(note)
        for explanation in self._explanations:
            console.print(explanation)
        _print_initial_state(runner)
        _print_time_limit(runner)
        total = round(60 * budget.minutes) if (budget := runner.train_loop.time_budget) else runner.max_iters
        self._training_task = self._bar.add_task("", total=total, completed=_count_completed_units(runner))

    @master_only
    def before_train_epoch(self, runner: Runner) -> None:
        self._bar.update(self._training_task, description=_format_epoch(runner, runner.epoch + 1))
        self._bar.start()

    @master_only
    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: object = None, outputs: object = None
    ) -> None:
        self._bar.update(self._training_task, completed=_count_completed_units(runner, running_batch_count=1))

    @master_only
    def before_val_epoch(self, runner: Runner) -> None:
        self._scoring_task = self._bar.add_task("Validating", total=len(runner.val_dataloader))

    @master_only
    def before_test_epoch(self, runner: Runner) -> None:
        self._scoring_task = self._bar.add_task("Testing", total=len(runner.test_dataloader))
        self._bar.start()

    @master_only
    def _after_iter(self, runner: Runner, batch_idx: int, data_batch: object, outputs: object, mode: str) -> None:
        """MMEngine calls this after each validation or test batch."""
        self._bar.advance(self._scoring_task)

    @master_only
    def after_val(self, runner: Runner) -> None:
        self._bar.remove_task(self._scoring_task)

    @master_only
    def after_epoch(self, runner: Runner, metrics: dict | None) -> None:
        self._stop_bar()
        record = runner.message_hub.get_info("history")[-1]
        losses = "  ".join(f"{name} {value:.3g}" for name, value in record["losses"].items() if name != "loss")
        console.print(f"{_format_epoch(runner, runner.epoch)}  {losses}  {record['images_per_second']:.1f} images/s")
        if scores := group_by_protocol(metrics or {}):
            print_scores({"coco": scores["coco"]} if "coco" in scores else scores)

    @master_only
    def after_train(self, runner: Runner) -> None:
        best_weights = WorkDir(Path(runner.work_dir)).best
        if runner.val_loop is None or not best_weights.exists():
            return
        card = read_card(best_weights)
        counting_by_epoch = {
            record["epoch"]: record.get("counting") for record in runner.message_hub.get_info("history")
        }
        if counting := counting_by_epoch.get(card.recipe["epoch"]):
            sample = f"{card.data['scored_images']:,} of " if "scored_images" in card.data else ""
            images = f"{sample}the {card.data['val_images']:,} {card.data['val_split']} images"
            console.print(f"For `detect`, the best weights record the threshold that counts best on {images}.")
            console.print(CountingScores(**counting).describe())

    def _stop_bar(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()


def _format_epoch(runner: Runner, epoch: int) -> str:
    return f"Epoch {epoch}" if runner.max_epochs == UNLIMITED_EPOCHS else f"Epoch {epoch}/{runner.max_epochs}"


def _count_completed_units(runner: Runner, running_batch_count: int = 0) -> int:
    """The bar counts batches or, under a time limit, seconds of the schedule."""
    batch_count = runner.iter + running_batch_count
    if budget := runner.train_loop.time_budget:
        return round(60 * budget.minutes * max(budget.progress, batch_count / runner.max_iters))
    return batch_count


def _print_time_limit(runner: Runner) -> None:
    if not (budget := runner.train_loop.time_budget):
        return
    console.print(f"The schedule is fitted into {budget.minutes:g} minute{'' if budget.minutes == 1 else 's'}.")
    if runner.val_loop is not None:
        dataset = runner.val_dataloader.dataset
        if len(dataset) < (image_count := len(dataset.source.read(dataset.split))):
            console.print(f"  Validation has time for {len(dataset):,} of its {image_count:,} images.")


def _print_setup(runner: Runner) -> None:
    parameter_count = sum(parameter.numel() for parameter in runner.optim_wrapper.parameters)
    process_count = f"{runner.world_size} x " if runner.world_size > 1 else ""
    device = f"{process_count}{str(runner.device).upper()} ({get_device_name(runner.device)})"
    precision = str(runner.optim_wrapper.dtype).removeprefix("torch.")
    console.print(f"Training {runner.cfg.name} ({parameter_count:,} parameters) on {device} in {precision}")
    dataset = runner.train_dataloader.dataset
    console.print(
        f"{dataset.source.format} data at {dataset.imgsz} pixels: {len(dataset):,} images, "
        f"{len(dataset.table.boxes):,} boxes, {len(dataset.table.classes)} classes"
    )
    for reason, box_count in dataset.left_out.items():
        console.print(f"  excluded from training: {box_count:,} ({reason})")


def _print_initial_state(runner: Runner) -> None:
    if runner.epoch:
        total = "" if runner.max_epochs == UNLIMITED_EPOCHS else f" of {runner.max_epochs}"
        console.print(f"Resuming after epoch {runner.epoch}{total}")
    elif provenance := runner.message_hub.get_info("start_weights"):
        reset_layers = ", ".join(provenance["reset"])
        suffix = f"; reset for the new classes: {reset_layers}" if reset_layers else ""
        console.print(f"Starting from {provenance['file']}{suffix}")
        if loaded_fraction := provenance.get("loaded_fraction"):
            console.print(f"  The network differs: {loaded_fraction:.1%} of its values are loaded.")
        for key, title in ("new", "newly initialised"), ("unused", "unused in the file"):
            if module_names := provenance.get(key):
                console.print(f"  {title}: {', '.join(module_names)}")
        for class_name, origin in provenance["classes"].items():
            console.print(f"  {class_name} starts from {origin}")

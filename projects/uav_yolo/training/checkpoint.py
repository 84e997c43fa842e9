"""Saves the complete state of a run, and restores it."""

import io
import json
from collections.abc import Iterator
from pathlib import Path

import torch
from mmengine.runner import Runner

from uav_yolo.core.errors import UserError
from uav_yolo.core.files import atomic_write
from uav_yolo.training.run_card import create_run_card
from uav_yolo.weights.card import METADATA_KEY, ModelCard
from uav_yolo.weights.files import Weights, load_weights_strict, read_checkpoint

# Settings that may change when a run is resumed: its length, and those that depend on the machine.
CHANGEABLE_SETTINGS = {
    *("name", "start", "epoch", "epochs", "minutes", "device", "batch_size", "optim_wrapper.precision"),
    *(f"train_cfg.{key}" for key in ("max_epochs", "val_interval", "val_begin", "capture", "compile", "minutes")),
}


def save_checkpoint(runner: Runner, path: Path, card: ModelCard) -> None:
    """Write tensors and plain data only, so that the file opens under `weights_only=True`."""
    loop = runner.train_loop
    checkpoint = {
        METADATA_KEY: card.to_json(),
        "state_dict": dict(loop.model.state_dict()),
        "averaged": dict(loop.ema.model.state_dict()),
        "average_updates": loop.ema.updates,
        "optimizer": runner.optim_wrapper.state_dict(),
        "param_schedulers": [scheduler.state_dict() for scheduler in runner.param_schedulers or []],
        "history": runner.message_hub.get_info("history"),
        "time_progress": loop.time_budget and loop.time_budget.progress,
        "options": json.loads(runner.cfg.get("options", "{}")),
    }
    # Serialised in memory, since `torch.save` reports a full disk as an internal error.
    content = io.BytesIO()
    torch.save(checkpoint, content)
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(content.getbuffer())


def load_checkpoint(runner: Runner, path: Path) -> None:
    card, checkpoint = read_checkpoint(path)
    saved_settings, current_settings = _get_settings(card), _get_settings(create_run_card(runner))
    for name, saved, current in _iter_differences("", saved_settings, current_settings):
        raise UserError(
            f"{path} was trained with {name} = {saved}, and this run has {current}. Resume with the same config and "
            "--cfg-options, or start a new run from it with --weights."
        )
    loop, completed_epochs = runner.train_loop, len(checkpoint["history"])
    if completed_epochs > loop.max_epochs:
        raise UserError(f"{path} has completed {completed_epochs} epochs. Give --epochs {completed_epochs} or more.")
    load_weights_strict(loop.model, Weights(card, checkpoint["state_dict"], path))
    load_weights_strict(loop.ema.model, Weights(card, checkpoint["averaged"], path))
    loop.ema.updates = checkpoint["average_updates"]
    runner.optim_wrapper.load_state_dict(checkpoint["optimizer"])
    for scheduler, state in zip(runner.param_schedulers or [], checkpoint["param_schedulers"], strict=True):
        scheduler.load_state_dict(state)
    loop.set_start_epoch(completed_epochs, checkpoint.get("time_progress"))
    runner.message_hub.update_info("history", checkpoint["history"])
    runner.message_hub.update_info("start_weights", card.recipe["start"])


def _get_settings(card: ModelCard) -> dict:
    image_counts = {key: card.data.get(key) for key in ("train_images", "val_images")}
    return {"classes": card.classes, "imgsz": card.imgsz, "model": card.model, **image_counts, **card.recipe}


def _iter_differences(name: str, saved: object, current: object) -> Iterator[tuple[str, object, object]]:
    """The dotted name and both values of each setting that differs and must not."""
    if name in CHANGEABLE_SETTINGS:
        return
    if isinstance(saved, dict) and isinstance(current, dict):
        for key in saved | current:
            yield from _iter_differences(f"{name}.{key}".lstrip("."), saved.get(key), current.get(key))
    elif saved != current:
        yield name, saved, current

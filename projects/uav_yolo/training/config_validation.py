"""Rejects settings that would have no effect, or would fail only after training has started."""

import inspect
import math
from collections.abc import Iterable, Iterator
from difflib import get_close_matches

from mmengine.config import Config
from mmengine.runner import Runner
from torch.utils.data import DataLoader

from uav_yolo.core.errors import UserError
from uav_yolo.core.letterbox import STRIDE
from uav_yolo.openmmlab.detector_configs import is_class_count_key

LOADER_KEYS = ("train_dataloader", "val_dataloader", "test_dataloader")
REQUIRED_KEYS = ("model", "data_root", "imgsz", "train_dataloader", "train_cfg", "optim_wrapper")
# Config keys that only a command-line option may set.
OPTIONS_BY_RESERVED_KEY = {
    **{f"{loader}.dataset.data_root": "--data" for loader in LOADER_KEYS},
    **{f"{loader}.dataset.imgsz": "--imgsz" for loader in LOADER_KEYS},
    "test_dataloader.dataset.split": "--split",
    "device": "--device",
    "launcher": "--launcher",
    "resume": "--resume",
}
# What the runner reads from a config in addition to its constructor's arguments.
EXTRA_RUNNER_KEYS = (
    "activation_checkpointing",
    "compile",
    "find_unused_parameters",
    "model_wrapper_cfg",
    "name",
    "sync_bn",
)
# The values that data sets inherit from configs/_base_/datasets, and that the top-level setting replaces.
INHERITED_DATASET_VALUES = {"data_root": ("data/visdrone", "data/uav_rod"), "imgsz": (640,)}


def get_dataset_configs(config: Config) -> dict[str, dict]:
    """The `dataset` of each loader that the config has, by the loader's key."""
    return {loader: config[loader]["dataset"] for loader in LOADER_KEYS if config.get(loader)}


def validate_completeness(config: Config) -> None:
    if config.get("runner_type") != "DetectionRunner" or any(config.get(key) is None for key in REQUIRED_KEYS):
        raise UserError(
            f"{config.filename} is not a complete uav_yolo config. It must inherit a model, a data set, a recipe and "
            "runtime.py from configs/_base_, as those that `uav-yolo models` lists do."
        )


def validate_override_keys(config: Config, keys: Iterable[str]) -> None:
    """Validate the keys of `--cfg-options` against the config that they are about to change."""
    top_level_keys = {*config, *inspect.signature(Runner.__init__).parameters, *EXTRA_RUNNER_KEYS}
    for key in keys:
        if key in OPTIONS_BY_RESERVED_KEY:
            raise UserError(f"--cfg-options cannot set {key}. Use {OPTIONS_BY_RESERVED_KEY[key]}.")
        if is_class_count_key(key):
            raise UserError(f"--cfg-options cannot set {key}. The classes come from the data.")
        if key.partition(".")[0] not in top_level_keys:
            raise UserError(f"--cfg-options: {key} is not a setting.{_suggest_key(key, _iter_dotted_keys(config))}")


def validate_settings(config: Config) -> None:
    validate_completeness(config)
    if not isinstance(config.imgsz, int) or config.imgsz <= 0 or config.imgsz % STRIDE:
        raise UserError(f"imgsz is {config.imgsz!r}. It must be a positive multiple of {STRIDE}.")
    for section, key in ("train_cfg", "max_epochs"), ("train_dataloader", "batch_size"):
        if not isinstance(value := config[section].get(key), int) or value < 1:
            raise UserError(f"{section}.{key} is {value!r}. It must be an integer of at least 1.")
    if (minutes := config.train_cfg.get("minutes")) is not None:
        if not isinstance(minutes, int | float) or not 0 < minutes < math.inf:
            raise UserError(f"--minutes is {minutes!r}. It must be a positive number.")
        if config.get("param_scheduler"):
            raise UserError("--minutes cannot fit a param_scheduler into the time. Remove it, or use --epochs.")
    loader_parameters = inspect.signature(DataLoader.__init__).parameters
    for key in config.train_dataloader:
        if key not in loader_parameters:
            raise UserError(f"train_dataloader.{key} is not a setting.{_suggest_key(key, loader_parameters)}")


def validate_dataset_setting(config: Config, key: str) -> None:
    """Reject a data set's own value of `key`, which the top-level value would silently replace."""
    for loader, dataset in get_dataset_configs(config).items():
        if key in dataset and dataset[key] not in (config[key], *INHERITED_DATASET_VALUES[key]):
            raise UserError(f"{loader}.dataset.{key} is {dataset[key]!r}. Set {key} once, at the config's top level.")


def _iter_dotted_keys(node: Config | dict, prefix: str = "") -> Iterator[str]:
    for key, value in node.items():
        if isinstance(value, dict):
            yield from _iter_dotted_keys(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}"


def _suggest_key(key: str, known_keys: Iterable[str]) -> str:
    known_keys = list(known_keys)
    suffix_matches = [name for separator in "._" for name in known_keys if name.endswith(separator + key)]
    matches = suffix_matches or get_close_matches(key, known_keys)
    return f" Did you mean {matches[0]}?" if matches else ""

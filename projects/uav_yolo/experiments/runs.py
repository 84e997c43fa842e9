"""One training run of a table: its files, its state, and the commands that complete it."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from uav_yolo.core.detection_limits import list_standard_overrides
from uav_yolo.core.errors import UserError
from uav_yolo.core.work_dir import WorkDir
from uav_yolo.experiments.fingerprints import FingerprintedDataset
from uav_yolo.weights.card import read_card

if TYPE_CHECKING:
    from mmengine.config import Config

    from uav_yolo.training.run_config import RunConfig

PROGRAM = (sys.executable, "-m", "uav_yolo")


@dataclass(frozen=True)
class Run:
    """One seed of one row.

    Attributes:
        cfg_options: The unparsed `KEY=VALUE` arguments that `config` was resolved with.
        modules: Those of `--import`.
        needs_tiny_objects: Whether the table shows the scores of `test --tiny-objects`.
    """

    work_dir: WorkDir
    config_path: Path
    config: RunConfig
    data: FingerprintedDataset
    cfg_options: Sequence[str]
    modules: Sequence[str] = ()
    needs_tiny_objects: bool = False
    is_oriented: bool = False

    @cached_property
    def mmengine_config(self) -> Config:
        return self.config.create_config()

    @cached_property
    def limit_overrides(self) -> dict[str, object]:
        """The keys of `model` that give it the score floor and cap of every row, unless `--cfg-options` sets them."""
        overrides = list_standard_overrides(self.mmengine_config.model)
        return {key: value for key, value in overrides.items() if f"model.{key}" not in self.config.options.cfg_options}

    @property
    def name(self) -> str:
        return self.work_dir.path.name

    @property
    def log_path(self) -> Path:
        return self.work_dir.path / "table.log"

    def is_trained(self) -> bool:
        """Raises `UserError` if the work dir is corrupt or contains a run with other settings."""
        work_dir = self.work_dir
        try:
            is_finished = work_dir.is_finished
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{work_dir.record} is corrupt. Delete it to resume the run.") from error
        if work_dir.last.exists():
            self._check_module_sources()
        if is_finished and not work_dir.best.exists():
            raise UserError(f"{work_dir.best} is missing. Delete its directory to train the model again.")
        if not (is_finished and work_dir.metrics.exists()):
            return False
        self._check_stored_settings()
        return True

    def find_scores_path(self, split: str, has_standard_limits: bool = True) -> Path:
        """The file to read. Unless `has_standard_limits` is set, it is the one with the limits of the config."""
        own_path, rescored_path = self._get_own_scores_path(split), self._get_rescored_path(split)
        is_preferred = has_standard_limits and (self._needs_rescoring or not own_path.exists())
        return rescored_path if is_preferred and rescored_path.exists() else own_path

    def has_current_scores(self, split: str) -> bool:
        has_own_scores = not self._needs_rescoring and self._get_own_scores_path(split).exists()
        return has_own_scores or self._get_rescored_path(split).exists()

    def build_pending_commands(self, splits: Sequence[str], device_name: str | None) -> list[list[str]]:
        """The commands, in order, that produce the missing scores for `splits`."""
        is_trained = self.is_trained()
        commands = [] if is_trained else [self._build_train_arguments()]
        for split in splits:
            is_scored_by_training = split == self.data.dataset.validation_split and not self._needs_rescoring
            if not (is_scored_by_training or (is_trained and self.has_current_scores(split))):
                commands.append(self._build_test_arguments(split))

        common_options = [f"--data={self.data.path}", *(f"--cfg-options={option}" for option in self.cfg_options)]
        common_options += [f"--import={module}" for module in self.modules]
        if device_name:
            common_options.append(f"--device={device_name}")
        return [[*PROGRAM, *arguments, *common_options] for arguments in commands]

    @property
    def _needs_rescoring(self) -> bool:
        return bool(self.limit_overrides) or self.needs_tiny_objects

    def _get_own_scores_path(self, split: str) -> Path:
        if split == self.data.dataset.validation_split:
            return self.work_dir.metrics
        return self.work_dir.path / f"{split}-{self.data.compute_digest(split, self.is_oriented)}.json"

    def _get_rescored_path(self, split: str) -> Path:
        """The scores with `limit_overrides`, and with the ranges of tiny objects."""
        return self.work_dir.path / f"{split}-{self.data.compute_digest(split, self.is_oriented)}-rescored.json"

    def _build_train_arguments(self) -> list[str]:
        options: dict[str, object] = {
            "epochs": self.config.epochs,
            "imgsz": self.config.imgsz,
            "batch-size": self.config.batch_size,
            "seed": self.config.seed,
            "work-dir": self.work_dir.path,
        }
        if self.config.options.recipe:
            options["recipe"] = self.config.options.recipe
        flags = ["--resume", "--oriented"] if self.config.options.oriented else ["--resume"]
        if self.config.options.pretrained is False:
            flags.append("--no-pretrained")
        return ["train", str(self.config_path), *(f"--{name}={value}" for name, value in options.items()), *flags]

    def _build_test_arguments(self, split: str) -> list[str]:
        path = self._get_rescored_path(split) if self._needs_rescoring else self._get_own_scores_path(split)
        options = [f"--split={split}", f"--imgsz={self.config.imgsz}", f"--json={path}"]
        if self._needs_rescoring:
            options += [f"--cfg-options=model.{key}={value}" for key, value in self.limit_overrides.items()]
            options.append("--tiny-objects")
        return ["test", str(self.config_path), str(self.work_dir.best), *options]

    def _check_module_sources(self) -> None:
        from uav_yolo.training.module_sources import FILE_NAME, list_changed_sources

        try:
            changed_paths = list_changed_sources(self.work_dir.path)
        except (ValueError, KeyError, TypeError, SyntaxError) as error:
            raise UserError(f"{self.work_dir.path / FILE_NAME} cannot be compared with its files: {error}") from error
        if changed_paths:
            raise UserError(
                f"{self.work_dir.path} was trained with an earlier version of {changed_paths[0]}. Delete the directory "
                f"to train it again, or its {FILE_NAME} if the network computes the same."
            )

    def _check_stored_settings(self) -> None:
        card = read_card(self.work_dir.best)
        stored = {"imgsz": card.imgsz, **card.recipe}
        expected = {
            "epochs": self.config.epochs,
            "imgsz": self.config.imgsz,
            "batch_size": self.config.batch_size,
            "seed": self.config.seed,
            "name": self.config.recipe,
        }
        for key, expected_value in expected.items():
            if stored.get(key) != expected_value:
                raise UserError(
                    f"{self.work_dir.path} contains a run with {key} = {stored.get(key)}, expected {expected_value}. "
                    "Move or rename the directory."
                )

"""From a table's plan and the command's settings to its data, splits and runs.

A run's directory is named after a digest of its config, settings and data, so tables share identical runs.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from uav_yolo.core.configs import find_config
from uav_yolo.core.errors import UserError
from uav_yolo.core.work_dir import DEFAULT_ROOT, WorkDir
from uav_yolo.experiments.file_rows import WEIGHTS_SUFFIXES, ResultsRow, WeightsRow
from uav_yolo.experiments.fingerprints import FingerprintedDataset, compute_run_digest
from uav_yolo.experiments.runs import Run
from uav_yolo.reports.tables.plans import Row, TablePlan

if TYPE_CHECKING:
    from mmengine.config import Config

DEFAULT_RUNS_DIRECTORY = DEFAULT_ROOT / "tables"


@dataclass(frozen=True)
class Settings:
    """The settings of every run of a table. None keeps the value of the config or the recipe.

    Attributes:
        cfg_options: Unparsed `KEY=VALUE` arguments.
        overrides: `cfg_options`, parsed.
        modules: Those of `--import`.
        needs_tiny_objects: Whether the table shows the scores of `test --tiny-objects`.
    """

    runs_directory: Path = DEFAULT_RUNS_DIRECTORY
    data: Path | None = None
    seed_count: int = 1
    epochs: int | None = None
    imgsz: int | None = None
    batch_size: int | None = None
    cfg_options: Sequence[str] = ()
    overrides: Mapping[str, object] = field(default_factory=dict)
    oriented: bool | None = None
    pretrained: bool | None = None
    modules: Sequence[str] = ()
    needs_tiny_objects: bool = False


class Experiment:
    def __init__(self, plan: TablePlan, settings: Settings) -> None:
        self.plan = plan
        self.settings = settings
        self._get_run = cache(self._create_run)
        self.get_file_row = cache(self._create_file_row)

    @cached_property
    def data_path(self) -> Path:
        # As in training, --cfg-options overrides --data.
        if requested_path := self.settings.overrides.get("data_root") or self.settings.data:
            return Path(str(requested_path))
        if self.plan.benchmark:
            return Path("data", self.plan.benchmark.stem)
        roots = sorted({config["data_root"] for config in self._configs.values()})
        if not roots:
            raise UserError("A table of weights and results needs their data set. Specify it with --data.")
        if len(roots) > 1:
            raise UserError(f"The configs name different data, {roots[0]} and {roots[1]}. Choose one with --data.")
        return Path(roots[0])

    @cached_property
    def data(self) -> FingerprintedDataset:
        return FingerprintedDataset(self.data_path)

    @property
    def has_data(self) -> bool:
        """False only if the default path does not exist. A missing `--data` path is an error when it is opened."""
        return bool(self.settings.data) or self.data_path.exists()

    @cached_property
    def splits(self) -> tuple[str, ...]:
        """The paper's splits and the validation split or, for a custom table, every evaluation split."""
        splits = {split for row in self.plan.rows for split, _ in row.quoted}
        if self.has_data:
            dataset = self.data.dataset
            splits |= {dataset.validation_split} if self.plan.paper else set(dataset.splits)
        return tuple(split for split in ("val", "test") if split in splits) or ("val",)

    @property
    def available_splits(self) -> list[str]:
        """Those of `splits` that the data has."""
        return [split for split in self.splits if split in self.data.dataset.splits]

    @property
    def classes(self) -> Sequence[str]:
        return self.data.dataset.classes if self.has_data else ()

    def list_weights_rows(self) -> list[WeightsRow]:
        """This opens every row's file, so it raises `UserError` for invalid results."""
        file_rows = [self.get_file_row(row.file) for row in self.plan.rows if row.file]
        return [file_row for file_row in file_rows if isinstance(file_row, WeightsRow)]

    def list_row_runs(self, row: Row) -> list[Run]:
        """One run for each seed; none for a file."""
        if not row.config:
            return []
        return [self._get_run(row.config, row.recipe, seed) for seed in range(self.settings.seed_count)]

    def list_runs(self) -> list[Run]:
        """Every distinct run, sorted by seed, so that each row gets its first result as early as possible."""
        runs_by_name = {run.name: run for row in self.plan.rows for run in self.list_row_runs(row)}
        return sorted(runs_by_name.values(), key=lambda run: run.config.seed or 0)

    @cached_property
    def _configs(self) -> dict[str, Config]:
        """The rows' configs. Their `custom_imports` are not needed to identify a run."""
        from uav_yolo.openmmlab.configs import load_config
        from uav_yolo.training.config_validation import validate_completeness

        names = [row.config for row in self.plan.rows if row.config]
        configs = {name: load_config(name, import_custom_modules=False) for name in names}
        for config in configs.values():
            validate_completeness(config)
        return configs

    def _create_file_row(self, path: Path) -> ResultsRow | WeightsRow:
        if path.suffix.lower() in WEIGHTS_SUFFIXES:
            return WeightsRow(path, self.data, self.settings.runs_directory, self.settings.imgsz)
        return ResultsRow(path, self.data)

    def _create_run(self, config_name: str, recipe_name: str | None, seed: int) -> Run:
        from uav_yolo.models.adapters import is_config_oriented
        from uav_yolo.openmmlab.pretraining import uses_pretrained_weights
        from uav_yolo.training.run_config import RunOptions, resolve_run_config

        settings, config = self.settings, self._configs[config_name]
        options = RunOptions(
            data=self.data.path,
            imgsz=settings.imgsz,
            epochs=settings.epochs,
            batch_size=settings.batch_size,
            seed=seed,
            recipe=None if recipe_name == config.get("recipe") else recipe_name,
            cfg_options=settings.overrides,
            oriented=settings.oriented,
            # A config without pretraining keeps its digest, and so its stored runs.
            pretrained=settings.pretrained if uses_pretrained_weights(config.model) else None,
        )
        run_config = resolve_run_config(config, options)
        if run_config.seed != seed:
            raise UserError(f"--cfg-options sets the seed to {run_config.seed}. A table's seeds are set by --seeds.")
        config_path = find_config(config_name).absolute()
        stem = re.sub(r"\W+", "_", config_path.stem)
        is_oriented = is_config_oriented(run_config.create_config().model)
        name = f"{stem}-{compute_run_digest(config, run_config, self.data, is_oriented)}-seed{seed}"
        work_dir = WorkDir(settings.runs_directory.absolute() / name)
        return Run(
            work_dir,
            config_path,
            run_config,
            self.data,
            settings.cfg_options,
            settings.modules,
            settings.needs_tiny_objects,
            is_oriented,
        )

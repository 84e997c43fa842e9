"""Reading what has been measured for each row of a table."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from uav_yolo.core.errors import UserError
from uav_yolo.experiments.costs import read_cost
from uav_yolo.experiments.differences import list_settings
from uav_yolo.experiments.experiment import Experiment
from uav_yolo.experiments.file_rows import ResultsRow, WeightsRow
from uav_yolo.experiments.runs import Run
from uav_yolo.reports.cost import Cost
from uav_yolo.reports.tables.plans import Row

type SplitScores = Mapping[str, Mapping[str, dict]]
"""`{split: {protocol: {metric: fraction}}}`."""


@dataclass(frozen=True)
class Measurements:
    """One row's.

    Attributes:
        samples: The scores of each finished seed, or of a file.
        runs: The trained runs; none for a file.
        settings: Those behind the scores, by display name.
        model_name: The stem of the config.
        is_pending: Whether `--run` would add or replace scores without training.
        errors: A message for each unusable work dir.
    """

    samples: Sequence[SplitScores] = ()
    runs: Sequence[Run] = ()
    cost: Cost | None = None
    settings: Mapping[str, object] = field(default_factory=dict)
    model_name: str = ""
    is_pending: bool = False
    notes: Sequence[str] = ()
    errors: Sequence[str] = ()

    @property
    def is_oriented(self) -> bool:
        return any("dota" in scores for sample in self.samples for scores in sample.values())


def read_measurements(experiment: Experiment, row: Row) -> Measurements:
    if row.file:
        return _read_file_measurements(experiment, experiment.get_file_row(row.file))
    model_name = Path(row.config or "").stem
    runs, errors = [], []
    for run in experiment.list_row_runs(row) if experiment.has_data else []:
        try:
            if run.is_trained():
                runs.append(run)
        except UserError as error:
            errors.append(str(error))
    if not runs:
        return Measurements(model_name=model_name, errors=errors)

    splits = experiment.available_splits
    is_pending = not all(run.has_current_scores(split) for run in runs for split in splits)
    # Until every seed is rescored, all keep the limits of their config, so that a mean never mixes two settings.
    has_standard_limits = not (is_pending and runs[0].limit_overrides)
    samples = [
        {split: _read_scores(run.find_scores_path(split, has_standard_limits)) for split in splits} for run in runs
    ]
    cost = next(filter(None, (read_cost(run.work_dir.path) for run in runs)), None)
    settings = list_settings(runs[0], has_standard_limits)
    return Measurements(samples, runs, cost, settings, model_name, is_pending, errors=errors)


def _read_file_measurements(experiment: Experiment, file_row: ResultsRow | WeightsRow) -> Measurements:
    splits = experiment.available_splits
    scores_by_split = {split: scores for split in splits if (scores := file_row.read_scores(split))}
    if not scores_by_split:
        return Measurements(is_pending=True)
    first = next(iter(scores_by_split.values()))
    return Measurements(
        samples=[{split: file_scores.scores for split, file_scores in scores_by_split.items()}],
        cost=read_cost(file_row.directory) if isinstance(file_row, WeightsRow) else None,
        settings=first.settings,
        model_name=first.model_name,
        is_pending=isinstance(file_row, WeightsRow) and len(scores_by_split) < len(splits),
        notes=first.notes,
    )


def _read_scores(path: Path) -> dict:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise UserError(f"{path} is corrupt. Delete it, and --run recreates it.") from error

"""The data and settings that a table's runs were trained with, and how they differ from the paper's."""

from collections.abc import Mapping, Sequence

from uav_yolo.core.zoo import get_reconstruction_note
from uav_yolo.datasets.table import IGNORED_REGION, BoxTable
from uav_yolo.experiments.differences import format_settings
from uav_yolo.experiments.experiment import Experiment
from uav_yolo.experiments.measurements import Measurements
from uav_yolo.experiments.runs import Run
from uav_yolo.reports.tables.plans import Row
from uav_yolo.weights.card import read_card


def list_differences_from_paper(experiment: Experiment, row: Row, runs: Sequence[Run]) -> list[str]:
    """Empty if the row's trained `runs` are comparable with the paper's result."""
    paper, benchmark = experiment.plan.paper, experiment.plan.benchmark
    if not (paper and benchmark and runs):
        return []
    config = runs[0].config
    comparisons = [
        ("epochs", config.epochs, paper.epochs),
        ("image size", config.imgsz, paper.imgsz),
        ("batch size", config.batch_size, paper.batch_size),
        ("recipe", config.recipe, row.recipe),
    ]
    for split, table in _read_used_splits(experiment).items():
        comparisons.append((f"{split} images", len(table), benchmark.image_counts.get(split, 0)))
        if split in benchmark.object_counts:
            object_count = int((table.labels != IGNORED_REGION).sum())
            comparisons.append((f"{split} objects", object_count, benchmark.object_counts[split]))
    differences = [
        f"{name} {actual} (paper: {expected})" for name, actual, expected in comparisons if actual != expected
    ]
    if sorted(name.lower() for name in experiment.data.dataset.classes) != sorted(benchmark.classes):
        differences.append(f"other classes than those of {benchmark.name}")
    if config.options.cfg_options:
        differences.append("changed by --cfg-options")
    if any(read_card(run.work_dir.best).recipe.get("start") for run in runs):
        differences.append("not trained from scratch")
    return differences


def describe_runs(
    experiment: Experiment, measurements_by_row: Sequence[Measurements], common_settings: Mapping[str, object]
) -> list[str]:
    """The notes on the models, the settings and the missing runs."""
    reconstructions = (get_reconstruction_note(measurements.model_name) for measurements in measurements_by_row)
    notes = list(dict.fromkeys(filter(None, reconstructions)))
    if not experiment.has_data:
        data_path = experiment.data_path
        return [f"Nothing is measured: there is no data in {data_path}. Specify the data set with --data.", *notes]
    if common_settings:
        settings = ", ".join([*format_settings(common_settings), *experiment.settings.cfg_options])
        notes.append(
            f"Trained and scored with {settings}, unless stated beside a model. "
            f"A run's weights are those of the epoch that scored best on {experiment.data.dataset.validation_split}."
        )
    notes += [note for measurements in measurements_by_row for note in measurements.notes]
    rows = experiment.plan.rows
    if labels := [row.label for row, measured in zip(rows, measurements_by_row, strict=True) if measured.is_pending]:
        notes.append(f"--run completes the scores of {', '.join(labels)}, with the table's test settings.")
    missing_splits = [split for split in experiment.splits if split not in experiment.data.dataset.splits]
    notes += [f"The data has no {split} split." for split in missing_splits]
    expected_count = experiment.settings.seed_count * sum(bool(row.config) for row in rows)
    if missing_count := expected_count - sum(len(measurements.runs) for measurements in measurements_by_row):
        notes.append(
            f"{missing_count} of {expected_count} runs with this data and these settings are missing; "
            "--run trains them."
        )
    return notes


def _read_used_splits(experiment: Experiment) -> dict[str, BoxTable]:
    dataset = experiment.data.dataset
    has_runs = any(row.config for row in experiment.plan.rows)
    splits = ["train", *experiment.available_splits] if has_runs else experiment.available_splits
    return {split: dataset.read(split) for split in splits}


def describe_data(experiment: Experiment) -> str:
    dataset = experiment.data.dataset
    image_counts = ", ".join(f"{len(table):,} {split}" for split, table in _read_used_splits(experiment).items())
    return f"Measured on {dataset.root.resolve().name} ({image_counts} images)."

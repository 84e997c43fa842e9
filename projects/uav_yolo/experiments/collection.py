"""From the measurements of a table's rows to its lines and cells."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from uav_yolo.core.zoo import get_reconstruction_note, read_zoo
from uav_yolo.evaluation.protocols import ORIENTED_PROTOCOLS, PER_CLASS
from uav_yolo.experiments.differences import STANDARD_LIMITS, find_common_settings, format_settings, list_recipe_changes
from uav_yolo.experiments.experiment import Experiment
from uav_yolo.experiments.measurements import Measurements, read_measurements
from uav_yolo.experiments.provenance import describe_data, describe_runs, list_differences_from_paper
from uav_yolo.reports.cost import Cost
from uav_yolo.reports.tables.columns import CLASS_PREFIX, SIZE_KEYS, list_column_keys
from uav_yolo.reports.tables.comparisons import add_gains, mark_best_cells
from uav_yolo.reports.tables.plans import PAPERS_PROTOCOL, Column, Row
from uav_yolo.reports.tables.results import Cell, Line, Results

CUSTOM_TABLE_PROTOCOL = "ultralytics"
ORIENTED_TABLE_PROTOCOL = "coco"


def collect_results(
    experiment: Experiment,
    protocol: str | None = None,
    column_names: Sequence[str] = ("default",),
    baseline: Row | None = None,
) -> Results:
    """Read the finished runs. A paper's scores are omitted under any protocol but its own.

    Args:
        column_names: Results of `parse_column_name`.
        baseline: The row that the gains are relative to.
    """
    plan = experiment.plan
    measurements_by_row = [read_measurements(experiment, row) for row in plan.rows]
    protocol = protocol or _select_protocol(experiment, measurements_by_row)
    device_name = _find_most_common_device([measurements.cost for measurements in measurements_by_row])
    trained = [measurements for measurements in measurements_by_row if measurements.runs]
    common_settings = find_common_settings([measurements.settings for measurements in trained])

    rows = []
    for row, measurements in zip(plan.rows, measurements_by_row, strict=True):
        is_oriented = measurements.is_oriented or row.is_oriented
        line_protocol = ORIENTED_TABLE_PROTOCOL if is_oriented and protocol not in ORIENTED_PROTOCOLS else protocol
        cells = _aggregate_scores(measurements, line_protocol)
        cells |= _create_cost_cells(measurements.cost, device_name) if measurements.cost else _create_zoo_cells(row)
        qualifiers = [
            *(["reconstruction"] if get_reconstruction_note(measurements.model_name) else []),
            *(["oriented"] if is_oriented else []),
            *(experiment.get_file_row(row.file).qualifiers if row.file else []),
            *format_settings(measurements.settings, STANDARD_LIMITS | common_settings),
            *(
                list_recipe_changes(measurements.runs[0], [other.runs[0] for other in trained])
                if measurements.runs
                else []
            ),
        ]
        differences = list_differences_from_paper(experiment, row, measurements.runs)
        if is_oriented and plan.paper and measurements.runs:
            differences.append("exact IoU for oriented models (paper: not stated)")
        lines = [Line(row.label, cells, line_protocol, is_oriented, len(measurements.samples), differences, qualifiers)]
        if quoted_cells := _create_quoted_cells(row, protocol):
            lines.append(Line(row.label, quoted_cells, protocol, is_oriented))
        rows.append(lines)

    measured_lines = [lines[0] for lines in rows]
    baseline_line = measured_lines[plan.rows.index(baseline)] if baseline else None
    mark_best_cells(measured_lines)
    if baseline_line:
        add_gains(measured_lines, baseline_line)
    return Results(
        title=plan.title,
        protocol=protocol,
        splits=experiment.splits,
        column_keys=list_column_keys(column_names, experiment.classes, baseline is not None),
        seed_count=experiment.settings.seed_count,
        has_paper=plan.paper is not None,
        rows=rows,
        baseline_label=baseline.label if baseline else None,
        device_name=device_name,
        data_note=describe_data(experiment) if any(line.run_count for line in measured_lines) else None,
        run_notes=describe_runs(experiment, measurements_by_row, common_settings),
        caveats=plan.caveats,
        errors=[error for measurements in measurements_by_row for error in measurements.errors],
    )


def _select_protocol(experiment: Experiment, measurements_by_row: Sequence[Measurements]) -> str:
    if experiment.plan.paper:
        return PAPERS_PROTOCOL
    has_oriented_rows = any(measurements.is_oriented for measurements in measurements_by_row)
    return ORIENTED_TABLE_PROTOCOL if has_oriented_rows else CUSTOM_TABLE_PROTOCOL


def _find_most_common_device(costs: Sequence[Cost | None]) -> str | None:
    counts = Counter(cost.device for cost in costs if cost and cost.device)
    return counts.most_common(1)[0][0] if counts else None


def _aggregate_scores(measurements: Measurements, protocol: str) -> dict[Column, Cell]:
    """A column gets a cell only if every run has its score, so all cells of a line average the same seeds."""
    percentages = defaultdict(list)
    for sample in measurements.samples:
        for split, scores in sample.items():
            for key, value in _select_metrics(scores, protocol).items():
                percentages[split, key].append(100 * value)
    return {
        column: Cell(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)
        for column, values in percentages.items()
        if len(values) == len(measurements.samples)
    }


def _select_metrics(scores: Mapping[str, dict], protocol: str) -> dict[str, float]:
    """One split's fractions, by column key."""
    metrics = dict(scores.get(protocol, {}))
    class_metrics = {CLASS_PREFIX + name: value for name, value in metrics.pop(PER_CLASS, {}).items()}
    size_metrics = {key: value for key, value in scores.get("coco", {}).items() if key in SIZE_KEYS}
    return metrics | class_metrics | size_metrics


def _create_cost_cells(cost: Cost, device_name: str | None) -> dict[Column, Cell]:
    values = {"params_m": cost.params / 1e6, "gflops": cost.gflops}
    if cost.ms and cost.device == device_name:
        values |= {"ms": cost.ms, "fps": 1000 / cost.ms}
    return {(None, key): Cell(value) for key, value in values.items()}


def _create_zoo_cells(row: Row) -> dict[Column, Cell]:
    # An existing file is the user's config, even if it is named like one of the zoo.
    if not row.config or Path(row.config).is_file():
        return {}
    if (entry := read_zoo().get(row.config.removesuffix("_visdrone"))) is None:
        return {}
    values = {"params_m": entry.params / 1e6, "gflops": entry.gflops}
    return {(None, key): Cell(value, is_from_zoo=True) for key, value in values.items()}


def _create_quoted_cells(row: Row, protocol: str) -> dict[Column, Cell]:
    return {
        (split, key): Cell(value)
        for (split, key), value in row.quoted.items()
        if split is None or protocol == PAPERS_PROTOCOL
    }

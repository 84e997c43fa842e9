"""Comparisons between a table's measured lines. An upright line is never compared with an oriented one."""

import math
from collections import defaultdict
from collections.abc import Sequence

from uav_yolo.reports.tables.columns import GAIN_PREFIX, LOWER_IS_BETTER_KEYS, get_decimals
from uav_yolo.reports.tables.results import Cell, Line


def mark_best_cells(lines: Sequence[Line]) -> None:
    """Set `is_best`, in place, on each column's best values as displayed, unless all of its values are equal."""
    lines_by_group = defaultdict(list)
    for line in lines:
        for column in line.cells if line.run_count else ():
            lines_by_group[column, line.is_oriented].append(line)
    for (column, _), group in lines_by_group.items():
        _, key = column
        values = [round(float(line.cells[column].value), get_decimals(key)) for line in group]
        best_value = min(values) if key in LOWER_IS_BETTER_KEYS else max(values)
        for line, value in zip(group, values, strict=True):
            if value == best_value and len(set(values)) > 1:
                line.cells[column] = line.cells[column]._replace(is_best=True)


def add_gains(lines: Sequence[Line], baseline: Line) -> None:
    """Add, in place, each score's difference from that of `baseline`, with the standard error of the difference."""
    for line in lines:
        if line is baseline or line.is_oriented != baseline.is_oriented:
            continue
        for split, key in line.cells.keys() & baseline.cells.keys():
            if split:
                line.cells[split, GAIN_PREFIX + key] = _compute_gain(line, baseline, split, key)


def _compute_gain(line: Line, baseline: Line, split: str, key: str) -> Cell:
    """The seeds of two networks share no initial weights, so the samples are independent, as in Welch's test."""
    cell, baseline_cell = line.cells[split, key], baseline.cells[split, key]
    gain = float(cell.value) - float(baseline_cell.value)
    if cell.std is None or baseline_cell.std is None or not (line.run_count and baseline.run_count):
        return Cell(gain)
    return Cell(gain, math.sqrt(cell.std**2 / line.run_count + baseline_cell.std**2 / baseline.run_count))

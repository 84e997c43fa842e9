"""A table's headings and cells as text, for the terminal, Markdown and LaTeX."""

from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from uav_yolo.reports.tables.columns import GAIN_PREFIX, get_decimals, get_heading
from uav_yolo.reports.tables.plans import Column
from uav_yolo.reports.tables.results import NOT_COMPARABLE_MARKER, ZOO_MARKER, Cell, Line, Results


class CellText(NamedTuple):
    text: str
    is_bold: bool = False


def list_score_columns(results: Results, splits: Sequence[str]) -> list[Column]:
    return [(split, key) for split in splits for key in results.score_keys]


def list_cost_columns(results: Results) -> list[Column]:
    return [(None, key) for key in results.cost_keys]


def list_all_columns(results: Results) -> list[Column]:
    return [*list_score_columns(results, results.splits), *list_cost_columns(results)]


def format_headings(results: Results, columns: Sequence[Column]) -> list[str]:
    """The headings of the label columns, then those of `columns` without their splits."""
    headings = ["Model"]
    if results.has_paper:
        headings.append("Source")
    if results.seed_count > 1:
        headings.append("n")
    return headings + [get_heading(key) for _, key in columns]


def format_rows(results: Results, columns: Sequence[Column]) -> list[list[list[CellText]]]:
    """The texts by model, line and heading. Only a model's first line has its label."""

    def format_line(line: Line, is_first: bool) -> list[CellText]:
        labels = [line.qualified_label if is_first else ""]
        if results.has_paper:
            labels.append(_format_source(line))
        if results.seed_count > 1:
            labels.append(str(line.run_count or ""))
        return [*map(CellText, labels), *(_format_cell(line.cells.get((split, key)), key) for split, key in columns)]

    return [[format_line(line, index == 0) for index, line in enumerate(row)] for row in results.rows]


def _format_source(line: Line) -> str:
    if line.is_quoted:
        return "paper"
    return f"ours{NOT_COMPARABLE_MARKER}" if line.differences else "ours"


def _format_cell(cell: Cell | None, key: str) -> CellText:
    if cell is None:
        return CellText("")
    if isinstance(cell.value, Decimal):
        return CellText(f"{cell.value:f}")
    prefix = ZOO_MARKER if cell.is_from_zoo else ""
    suffix = "" if cell.std is None else f"±{cell.std:.1f}"
    sign = "+" if key.startswith(GAIN_PREFIX) else ""
    return CellText(f"{prefix}{cell.value:{sign}z.{get_decimals(key)}f}{suffix}", cell.is_best)

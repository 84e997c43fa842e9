"""A table as a chart of each score against each cost, with a line through the sizes of each family of models."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from uav_yolo.core.errors import UserError
from uav_yolo.reports.figures import style
from uav_yolo.reports.tables.columns import CLASS_PREFIX, GAIN_PREFIX, get_heading
from uav_yolo.reports.tables.plans import Column
from uav_yolo.reports.tables.results import Line, Results

_SIZED_LABEL = re.compile(r"(?P<family>.+?)[-_](?P<size>[nsmlxeuo])(?P<variant>$|[ _].*)")
# A mean precision or recall at a threshold that differs by model does not rank models.
_UNCHARTED_KEYS = ("P", "R", "fps")
_MIN_LOG_AXIS_RATIO = 12
_PANEL_HEIGHT = 1.9
_NOTE_WIDTH_CHARACTERS, _NOTE_LINE_INCHES = 160, 0.105


class _Member(NamedTuple):
    """`size` is the letter of the line's size within its family, or empty."""

    line: Line
    size: str


def plot_table_chart(results: Results) -> Figure:
    """The scores are those of the first split that has any."""
    split, score_keys, cost_keys = _select_columns(results)
    families = _group_by_family(results, [(split, key) for key in score_keys], [(None, key) for key in cost_keys])
    figure = style.create_figure(_PANEL_HEIGHT * len(score_keys) + 0.5)
    panels = figure.subplots(len(score_keys), len(cost_keys), sharex="col", sharey="row", squeeze=False)
    for row_panels, score_key in zip(panels, score_keys, strict=True):
        row_panels[0].set_ylabel(f"{get_heading(score_key)} (%), {split}")
        for axes, cost_key in zip(row_panels, cost_keys, strict=True):
            for index, members in enumerate(families.values()):
                _draw_family(axes, members, (None, cost_key), (split, score_key), index)
    for axes, cost_key in zip(panels[-1], cost_keys, strict=True):
        axes.set_xlabel(get_heading(cost_key))
        min_cost, max_cost = axes.xaxis.get_data_interval()
        if 0 < _MIN_LOG_AXIS_RATIO * min_cost < max_cost:
            axes.set_xscale("log")
            style.set_decimal_log_ticks(axes.xaxis)

    handles = [Line2D([], [], **_get_family_style(index)) for index in range(len(families))]
    labels = [style.truncate_name(name, 110) for name in families]
    if any(member.line.is_quoted for members in families.values() for member in members):
        handles.append(
            Line2D(
                [], [], color="#555", marker="o", markerfacecolor="white", markersize=3.5, linewidth=0.9, linestyle="--"
            )
        )
        labels.append("hollow: quoted from the paper")
    style.add_legend_below(figure, handles, labels)
    _add_notes(figure, [f"{results.title}.", *_describe_omitted_rows(results, families), *results.chart_notes])
    return figure


def _describe_omitted_rows(results: Results, families: Mapping[str, Sequence[_Member]]) -> list[str]:
    """A results file has no size, so the most accurate row may be missing from the chart."""
    drawn_lines = [member.line for members in families.values() for member in members]
    labels = [line.label for line in results.lines if line.run_count and line not in drawn_lines]
    return [f"Not shown, for lack of a size or a score on this split: {', '.join(labels)}."] if labels else []


def _select_columns(results: Results) -> tuple[str, list[str], list[str]]:
    """The split, score keys and cost keys that have values."""
    keys = [key for key in results.column_keys if key not in _UNCHARTED_KEYS]
    for split in results.splits:
        score_keys = [
            key
            for key in keys
            if not key.startswith((GAIN_PREFIX, CLASS_PREFIX))
            and any((split, key) in line.cells for line in results.lines)
        ]
        scored_lines = [line for line in results.lines if any((split, key) in line.cells for key in score_keys)]
        if cost_keys := [key for key in keys if any((None, key) in line.cells for line in scored_lines)]:
            return split, score_keys, cost_keys
    raise UserError("A chart needs a row with both an mAP and a size or latency. Add --run, or other --columns.")


def _group_by_family(
    results: Results, score_columns: Sequence[Column], cost_columns: Sequence[Column]
) -> dict[str, list[_Member]]:
    """Models are of one family if their labels differ only in the size, and their qualifiers not at all."""
    families = defaultdict(list)
    for lines in results.rows:
        label, qualified_label = lines[0].label, lines[0].qualified_label
        match = _SIZED_LABEL.fullmatch(label)
        name = match["family"] + match["variant"] + qualified_label.removeprefix(label) if match else qualified_label
        for line in lines:
            if line.cells.keys() & score_columns and line.cells.keys() & cost_columns:
                families[name].append(_Member(line, match["size"] if match else ""))
    return families


def _draw_family(axes: Axes, members: Sequence[_Member], cost: Column, score: Column, index: int) -> None:
    for is_quoted in (True, False):
        points = sorted(
            (float(line.cells[cost].value), float(line.cells[score].value), line.cells[score].std or 0, size)
            for line, size in members
            if line.is_quoted == is_quoted and {cost, score} <= line.cells.keys()
        )
        if not points:
            continue
        costs, scores, deviations, sizes = zip(*points, strict=True)
        quoted_style = {"markerfacecolor": "white", "linestyle": "--"} if is_quoted else {}
        line_style: dict[str, Any] = _get_family_style(index) | quoted_style
        axes.errorbar(costs, scores, deviations if any(deviations) else None, elinewidth=0.7, **line_style)
        # Neighbouring families have their letters on opposite sides.
        offset, alignment = ((-2, 3), "bottom") if index % 2 == 0 else ((2, -3), "top")
        for *position, size in zip(costs, scores, sizes, strict=True):
            options: dict[str, Any] = {"ha": "center", "va": alignment, "size": 6, "color": line_style["color"]}
            axes.annotate(size, tuple(position), offset, textcoords="offset points", **options)
    axes.margins(0.06, 0.1)


def _get_family_style(index: int) -> dict:
    return {"color": style.get_colour(index), "marker": style.get_marker(index), "markersize": 3.5, "linewidth": 0.9}


def _add_notes(figure: Figure, notes: Sequence[str]) -> None:
    text_lines = textwrap.wrap(" ".join(notes), _NOTE_WIDTH_CHARACTERS)
    figure.set_figheight(figure.get_figheight() + _NOTE_LINE_INCHES * len(text_lines))
    figure.suptitle("\n".join(text_lines), x=0.01, ha="left", size=6, color="#444")

"""Prints a comparison table, one split below another so that it fits in 100 columns."""

import textwrap
from collections.abc import Iterator, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from uav_yolo.core.terminal import console
from uav_yolo.reports.tables.layout import CellText, format_headings, format_rows, list_cost_columns, list_score_columns
from uav_yolo.reports.tables.plans import Column
from uav_yolo.reports.tables.results import Results

TABLE_WIDTH = 100
_MAX_VALUE_COLUMNS_WIDTH = 76


def print_results(results: Results) -> None:
    # On a narrower console rich would truncate the numbers; a terminal that wraps the lines loses nothing.
    wide_console = Console(width=max(console.width, TABLE_WIDTH), highlight=False)
    console.print(results.title, style="bold")
    for index, split in enumerate(results.splits):
        columns = list_score_columns(results, [split]) + (list_cost_columns(results) if index == 0 else [])
        for column_group in _group_by_width(results, columns):
            console.print()
            wide_console.print(_build_table(results, split, column_group))
    console.print()
    note_width = min(console.width, TABLE_WIDTH)
    for note in results.notes:
        console.print(textwrap.fill(note, note_width, subsequent_indent="  ", break_long_words=False))


def _group_by_width(results: Results, columns: Sequence[Column]) -> Iterator[list[Column]]:
    """Consecutive columns that fit beside the labels."""
    group: list[Column] = []
    group_width = 0
    for column in columns:
        texts = [line[-1].text for row in format_rows(results, [column]) for line in row]
        width = 1 + max(map(cell_len, [*texts, *format_headings(results, [column])[-1].split()]))
        if group and group_width + width > _MAX_VALUE_COLUMNS_WIDTH:
            yield group
            group, group_width = [], 0
        group.append(column)
        group_width += width
    if group:
        yield group


def _build_table(results: Results, split: str, columns: Sequence[Column]) -> Table:
    # Standard deviations take up the width of the padding.
    left_padding = 1 if results.seed_count == 1 else 0
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, left_padding))
    model_heading, *headings = format_headings(results, columns)
    table.add_column(f"{model_heading} ({split} split)", overflow="fold", min_width=10)
    for heading in headings:
        justify: JustifyMethod = "left" if heading == "Source" else "right"
        table.add_column(Text("\n".join(heading.split())), justify=justify, no_wrap=True)
    for lines in format_rows(results, columns):
        # A model's lines share one row, so that a long label wraps beside them.
        table.add_row(*map(_join_cells, zip(*lines, strict=True)))
    return table


def _join_cells(cells: Sequence[CellText]) -> Text:
    text = Text("\n").join(Text.assemble((cell.text, "bold" if cell.is_bold else "")) for cell in cells)
    text.rstrip()
    return text

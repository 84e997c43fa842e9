"""Prints scores: the protocols side by side, then by class and by object size."""

from collections.abc import Mapping

from rich import box
from rich.table import Table
from rich.text import Text

from uav_yolo.core.terminal import console
from uav_yolo.evaluation.comparison import UNRANKED
from uav_yolo.evaluation.protocols import PER_CLASS, SIZE_RANGES, TINY_SIZE_RANGES, get_protocol

SIZE_NAMES = {
    **dict(zip(TINY_SIZE_RANGES, ("to 8x8", "8x8 to 16x16", "16x16 to 32x32"), strict=True)),
    **dict(zip(SIZE_RANGES, ("small, to 32x32", "medium, to 96x96", "large"), strict=True)),
}


def print_scores(scores: Mapping[str, Mapping], cap: int | None = None) -> None:
    """Print what `evaluation.protocols.score` returned, in percent. `cap` is the one it was given."""
    class_scores = {name: metrics[PER_CLASS] for name, metrics in scores.items()}
    if not any(class_scores.values()):
        console.print("There are no scores: the annotations hold no object.")
        return

    overall = {name: _select_summary_metrics(metrics, PER_CLASS, *SIZE_NAMES) for name, metrics in scores.items()}
    summary = _create_table("Score (%)", overall)
    summary.add_section()
    caps = [cap or get_protocol(name).cap for name in scores]
    summary.add_row(
        "Detection cap", *("none" if protocol_cap == UNRANKED else str(protocol_cap) for protocol_cap in caps)
    )
    summary.add_row("  for each", *(get_protocol(name).cap_scope for name in scores))

    size_scores = {
        name: {row: metrics[key] for key, row in SIZE_NAMES.items() if key in metrics}
        for name, metrics in scores.items()
        if SIZE_NAMES.keys() & metrics.keys()
    }
    for table in (
        summary,
        _create_table("mAP50 by class", class_scores),
        _create_table("mAP50-95 by size", size_scores),
    ):
        if table.row_count:
            console.print()
            console.print(table, soft_wrap=False)


def _select_summary_metrics(metrics: Mapping[str, float], *excluded_keys: str) -> dict[str, float]:
    """The metrics other than `excluded_keys`, mAP first, under their display names."""
    summary_keys = sorted(
        (key for key in metrics if key not in excluded_keys), key=lambda key: not key.startswith("mAP")
    )
    return {key.replace("_", "-"): metrics[key] for key in summary_keys}


def _create_table(heading: str, columns: Mapping[str, Mapping[str, float]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column(heading, overflow="fold", min_width=16)
    for name in columns:
        table.add_column(name, justify="right", no_wrap=True)
    for row in dict.fromkeys(row for values in columns.values() for row in values):
        cells = (f"{100 * values[row]:.2f}" if row in values else "-" for values in columns.values())
        table.add_row(Text(row), *cells)
    return table

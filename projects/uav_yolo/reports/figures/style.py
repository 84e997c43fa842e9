"""The style and axis helpers that all figures share. Users' names are drawn literally, never as mathtext."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

from uav_yolo.core.files import atomic_write

PAGE_WIDTH = 7.2
"""Inches: the text width of a two-column paper."""
DPI = 300
MAX_CLASSES = 20
"""A figure with a line, bar or row for each class shows only this many, the most frequent."""

# A palette that colour-blind readers can distinguish.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#882255", "#999933", "#332288", "#888")
_LINE_STYLES = ("-", "--", ":", "-.")
_MARKERS = "os^Dv"
_CJK_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "Microsoft YaHei", "PingFang SC", "WenQuanYi Zen Hei")
_CHARACTERS_PER_INCH = 17
_LEGEND_HANDLE_CHARACTERS = 7
_LEGEND_ROW_INCHES = 0.18


@contextmanager
def use_paper_style() -> Iterator[None]:
    installed_fonts = set(font_manager.get_font_names())
    settings = {
        "text.parse_math": False,
        "font.family": ["DejaVu Sans", *(font for font in _CJK_FONTS if font in installed_fonts)],
        "font.size": 8,
        "axes.titlesize": 8.5,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "axes.axisbelow": True,
        "grid.color": "#e8e8e8",
        "grid.linewidth": 0.6,
        "lines.linewidth": 1.3,
        "legend.frameon": False,
        "pdf.fonttype": 42,  # Publishers reject Type 3 fonts.
    }
    with matplotlib.style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def create_figure(height: float, width: float = PAGE_WIDTH) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def encode_figure(figure: Figure, file_format: str) -> bytes:
    # An enabled layout engine would draw the figure a second time for each format.
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)
    # Chroma subsampling would blur the colours of thin boxes.
    options: dict[str, Any] = {"pil_kwargs": {"quality": 85, "subsampling": 0}} if file_format == "jpg" else {}
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format, dpi=DPI, **options)
    return buffer.getvalue()


def save_figure(figure: Figure, path: Path) -> None:
    """The suffix of `path` selects the format."""
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(encode_figure(figure, path.suffix[1:].lower()))


def get_colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def get_line_style(index: int) -> dict[str, Any]:
    palette_cycle = index // len(_COLOURS)
    return {"color": get_colour(index), "linestyle": _LINE_STYLES[palette_cycle % len(_LINE_STYLES)]}


def get_marker(index: int) -> str:
    palette_cycle = index // len(_COLOURS)
    return _MARKERS[(index + palette_cycle) % len(_MARKERS)]


def truncate_name(name: str, max_length: int = 32) -> str:
    """Remove the middle of a long name, since names often differ only at one end."""
    name = " ".join(name.split())
    return name if len(name) <= max_length else f"{name[: max_length // 2 - 1]}…{name[-max_length // 2 :]}"


def select_frequent_classes(counts: np.ndarray) -> list[int]:
    """The ascending indices of the `MAX_CLASSES` largest `counts`."""
    return sorted(np.argsort(-counts, kind="stable")[:MAX_CLASSES].tolist())


def start_y_axis_at_zero(axes: Axes) -> None:
    axes.set_ylim(0, max(1.1 * axes.dataLim.y1, 1) if axes.lines else 1)


def set_decimal_log_ticks(axis: Axis) -> None:
    """The default labels of a logarithmic axis are mathtext, which the style disables."""
    axis.set_major_locator(LogLocator(subs=(1, 3), numticks=12))
    axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axis.set_minor_locator(NullLocator())


def add_legend(figure: Figure, handles: Sequence[Artist], labels: Sequence[str], **options: Any) -> None:
    # Matplotlib omits a label that starts with an underscore, so the texts are set afterwards.
    legend = figure.legend(handles, ["-"] * len(labels), **options)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)


def add_legend_below(figure: Figure, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    """Add a legend below the axes, and increase the figure's height by the legend's."""
    column_characters = max(map(len, labels)) + _LEGEND_HANDLE_CHARACTERS
    max_column_count = int(figure.get_figwidth() * _CHARACTERS_PER_INCH / column_characters)
    column_count = max(min(len(labels), max_column_count), 1)
    row_count = math.ceil(len(labels) / column_count)
    figure.set_figheight(figure.get_figheight() + _LEGEND_ROW_INCHES * row_count)
    add_legend(figure, handles, labels, loc="outside lower center", ncols=column_count)

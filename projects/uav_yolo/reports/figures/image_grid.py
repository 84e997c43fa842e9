"""Images with boxes in a grid of two columns, above a legend. All lengths are in inches."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from uav_yolo.core.geometry import compute_sizes
from uav_yolo.reports.figures.style import DPI, PAGE_WIDTH, add_legend

_COLUMN_COUNT = 2
_LEGEND_COLUMN_COUNT = 5
_TITLE_HEIGHT, _LEGEND_ROW_HEIGHT, _GAP = 0.22, 0.19, 0.05
_PANEL_WIDTH = (PAGE_WIDTH - _GAP * (_COLUMN_COUNT - 1)) / _COLUMN_COUNT
_BRIGHTNESS_UNDER_BOXES = 0.8
MAX_PANEL_PIXELS = round(PAGE_WIDTH / _COLUMN_COUNT * DPI)


class Inset(NamedTuple):
    """An enlarged part of a panel. The boxes are normalised by the width and height of the panel's image.

    Attributes:
        image: The RGB pixels of `source_box`.
        target_box: Where it is drawn.
    """

    image: np.ndarray
    source_box: np.ndarray
    target_box: np.ndarray


class Panel(NamedTuple):
    """`image` is RGB. `polygons_by_colour` holds (n, 4, 2) corners, normalised by the image's width and height."""

    title: str
    image: np.ndarray
    polygons_by_colour: Mapping[str, np.ndarray] = {}
    inset: Inset | None = None

    @property
    def aspect_ratio(self) -> float:
        """Height over width."""
        return self.image.shape[0] / self.image.shape[1]


def plot_image_grid(panels: Sequence[Panel], legend: Sequence[tuple[str, str]] = ()) -> Figure:
    """`legend` holds pairs of a name and a colour."""
    rows = list(itertools.batched(panels, _COLUMN_COUNT, strict=False))
    row_heights = [_PANEL_WIDTH * min(max(panel.aspect_ratio for panel in row), 1) for row in rows]
    legend_height = _LEGEND_ROW_HEIGHT * math.ceil(len(legend) / _LEGEND_COLUMN_COUNT) + _GAP
    figure_height = sum(row_heights) + _TITLE_HEIGHT * len(rows) + legend_height
    figure = Figure(figsize=(PAGE_WIDTH, figure_height), dpi=DPI)

    bottom = figure_height
    for row, height in zip(rows, row_heights, strict=True):
        bottom -= _TITLE_HEIGHT + height
        centering_offset = (_COLUMN_COUNT - len(row)) / 2
        for column_index, panel in enumerate(row):
            left = (column_index + centering_offset) * (_PANEL_WIDTH + _GAP)
            bounds = left / PAGE_WIDTH, bottom / figure_height, _PANEL_WIDTH / PAGE_WIDTH, height / figure_height
            _draw_panel(figure.add_axes(bounds), panel, brightness=_BRIGHTNESS_UNDER_BOXES if legend else 1)
    if legend:
        handles = [Patch(facecolor=colour) for _, colour in legend]
        names = [name for name, _ in legend]
        add_legend(
            figure, handles, names, loc="lower center", ncols=_LEGEND_COLUMN_COUNT, borderaxespad=0, fontsize=7.5
        )
    return figure


def _draw_panel(axes: Axes, panel: Panel, brightness: float) -> None:
    image = cv2.convertScaleAbs(panel.image, alpha=brightness)
    axes.imshow(image, extent=(0, 1, 1, 0), aspect=panel.aspect_ratio, interpolation="nearest")
    _draw_polygons(axes, panel, line_width=0.5)
    axes.set_title(panel.title, size=7.5, pad=3, y=1)
    axes.set_axis_off()
    if panel.inset:
        _draw_inset(axes, panel, panel.inset)


def _draw_inset(axes: Axes, panel: Panel, inset: Inset) -> None:
    left, top, right, bottom = inset.source_box.tolist()
    axes.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, edgecolor="white", linewidth=0.9))
    bounds = *inset.target_box[:2].tolist(), *compute_sizes(inset.target_box).tolist()
    inset_axes = axes.inset_axes(bounds, transform=axes.transData, xticks=[], yticks=[])
    inset_axes.imshow(inset.image, extent=(left, right, bottom, top), aspect="auto", interpolation="lanczos")
    _draw_polygons(inset_axes, panel, line_width=0.7)
    inset_axes.spines[:].set(visible=True, color="white", linewidth=1.2)


def _draw_polygons(axes: Axes, panel: Panel, line_width: float) -> None:
    for colour, polygons in panel.polygons_by_colour.items():
        outlines = PolyCollection(list(polygons), facecolor="none", edgecolor=colour, linewidth=line_width)
        axes.add_collection(outlines, autolim=False)

"""The distributions of a split's objects: by class, by image, by size and by position."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from uav_yolo.core.geometry import compute_areas, compute_centers, compute_sizes
from uav_yolo.core.oriented import canonicalize_oriented_boxes, compute_oriented_areas
from uav_yolo.datasets.table import BoxTable, trainable
from uav_yolo.evaluation.protocols import SIZE_RANGES
from uav_yolo.reports.figures import style

_MAX_HISTOGRAM_BINS = 30


def plot_dataset_statistics(table: BoxTable) -> Figure:
    table, _ = trainable(table)
    shown_class_count = min(len(table.classes), style.MAX_CLASSES)
    is_oriented = table.has_oriented_labels
    figure = style.create_figure(max(4.8, 2.8 + 0.16 * shown_class_count) + 1.4 * is_oriented)
    layout, height_ratios = ("ci;sp;aa", [1, 1, 0.5]) if is_oriented else ("ci;sp", [1, 1])
    panels = figure.subplot_mosaic(layout, height_ratios=height_ratios)
    _draw_class_counts(panels["c"], table)
    _draw_objects_per_image(panels["i"], table)
    _draw_box_sizes(panels["s"], table)
    _draw_box_centers(panels["p"], table)
    if is_oriented:
        _draw_angles(panels["a"], table)
    return figure


def compute_small_object_fraction(table: BoxTable) -> float:
    """The fraction of the objects that are in COCO's range of small areas."""
    table, _ = trainable(table)
    areas = compute_oriented_areas(table.oriented_boxes) if table.has_oriented_labels else compute_areas(table.boxes)
    _, max_small_area = SIZE_RANGES["mAP_s"]
    return float((areas <= max_small_area).sum() / max(len(areas), 1))


def _draw_class_counts(axes: Axes, table: BoxTable) -> None:
    counts = np.bincount(table.labels, minlength=len(table.classes))
    labels = sorted(style.select_frequent_classes(counts), key=lambda label: -counts[label])
    bars = axes.barh(range(len(labels)), counts[labels], color=style.get_colour(0))
    axes.bar_label(bars, fmt="{:,.0f}", padding=2, size=7)
    axes.set_yticks(range(len(labels)), [style.truncate_name(table.classes[label], 22) for label in labels])
    axes.set(title="Objects by class", xlabel="Objects", xlim=(0, 1.2 * int(counts.max(initial=1))))
    axes.invert_yaxis()
    axes.grid(False, axis="y")
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))


def _draw_objects_per_image(axes: Axes, table: BoxTable) -> None:
    counts = np.diff(table.offsets)
    bin_width = counts.max() // _MAX_HISTOGRAM_BINS + 1
    edges = np.arange(0, counts.max() + bin_width + 1, bin_width) - 0.5
    axes.hist(counts, edges.tolist(), color=style.get_colour(0), rwidth=0.9)
    axes.set(title="Objects in an image", xlabel="Objects", ylabel="Images")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, integer=True))


def _draw_box_sizes(axes: Axes, table: BoxTable) -> None:
    if table.has_oriented_labels:
        sizes, side_names = canonicalize_oriented_boxes(table.oriented_boxes)[:, 2:4], ("Long side", "Short side")
    else:
        sizes, side_names = compute_sizes(table.boxes), ("Width", "Height")
    sizes = sizes.clip(1)
    edges = np.geomspace(sizes.min(initial=8) / 1.2, sizes.max(initial=128) * 1.2, 41)
    _draw_density(axes, sizes, edges)
    axes.set(title="Box sizes", xscale="log", yscale="log")
    axes.set(xlabel=f"{side_names[0]} (pixels)", ylabel=f"{side_names[1]} (pixels)")
    style.set_decimal_log_ticks(axes.xaxis)
    style.set_decimal_log_ticks(axes.yaxis)


def _draw_box_centers(axes: Axes, table: BoxTable) -> None:
    normalized_centers = compute_centers(table.boxes) / table.sizes[table.image_indices]
    _draw_density(axes, normalized_centers, np.linspace(0, 1, 33))
    axes.set(title="Box centres", xlabel="Fraction of the width", ylabel="Fraction of the height", ylim=(1, 0))


def _draw_angles(axes: Axes, table: BoxTable) -> None:
    degrees = np.degrees(canonicalize_oriented_boxes(table.oriented_boxes)[:, 4])
    axes.hist(degrees, np.arange(-92.5, 93, 5).tolist(), color=style.get_colour(0), rwidth=0.9)
    axes.set(title="Angles", xlabel="Clockwise angle of the long side (degrees)", ylabel="Objects")
    axes.set_xticks(range(-90, 91, 30))


def _draw_density(axes: Axes, points: np.ndarray, edges: np.ndarray) -> None:
    counts = np.histogram2d(points[:, 1], points[:, 0], [edges, edges])[0]
    norm = LogNorm(1, max(counts.max(), 10))
    mesh = axes.pcolormesh(edges, edges, np.ma.masked_equal(counts, 0), norm=norm, cmap="viridis_r", rasterized=True)
    style.set_decimal_log_ticks(axes.figure.colorbar(mesh, label="Objects").ax.yaxis)
    axes.grid(False)

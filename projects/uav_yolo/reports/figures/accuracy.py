"""The confusion matrix, and accuracy against cost."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from uav_yolo.reports.figures import style
from uav_yolo.reports.study import ModelResult


def plot_confusion_matrix(counts: np.ndarray, classes: Sequence[str]) -> Figure:
    """`counts` is indexed by true class, then detected class, with the background last."""
    percentages = 100 * counts / counts.sum(axis=1, keepdims=True).clip(1)
    labels = style.select_frequent_classes(counts[:-1].sum(axis=1))
    names = [style.truncate_name(classes[label], 22) for label in labels]
    indices = [*labels, len(classes)]
    counts, percentages = counts[np.ix_(indices, indices)], percentages[np.ix_(indices, indices)]

    side_inches = min(2.4 + 0.27 * len(indices), style.PAGE_WIDTH)
    figure = style.create_figure(side_inches - 0.4, side_inches + 0.4)
    axes = figure.subplots()
    edges = np.arange(len(indices) + 1) - 0.5
    mesh = axes.pcolormesh(edges, edges, percentages, cmap="Blues", vmin=0, vmax=100, edgecolors="white", linewidth=1)
    for row, column in np.argwhere(counts):
        colour = "white" if percentages[row, column] > 55 else "#222"
        axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, size=6.5, in_layout=False)
    axes.set_xticks(range(len(indices)), [*names, "(missed)"], rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(indices)), [*names, "(background)"])
    axes.set(xlabel="Detected as", ylabel="True class", ylim=(edges[-1], edges[0]))
    axes.grid(False)
    axes.spines[:].set_visible(False)
    figure.colorbar(mesh, label="Percentage of the row", shrink=0.7, aspect=25)
    return figure


def plot_accuracy_against_cost(models: Sequence[ModelResult], protocol: str) -> Figure:
    costs = {
        "Parameters (millions)": [model.cost.params / 1e6 for model in models],
        "GFLOPs": [model.cost.gflops for model in models],
    }
    if any(model.cost.ms for model in models):
        costs["Latency (ms)"] = [model.cost.ms or np.nan for model in models]
    scores = [100 * model.scores[protocol].get("mAP50", np.nan) for model in models]

    figure = style.create_figure(2.3)
    panels = figure.subplots(1, len(costs), sharey=True)
    for axes, (name, values) in zip(panels, costs.items(), strict=True):
        for index, (value, score) in enumerate(zip(values, scores, strict=True)):
            axes.plot(value, score, style.get_marker(index), color=style.get_colour(index), clip_on=False)
        axes.set(xlabel=name, xlim=(0, 1.15 * np.nanmax(values)))
    panels[0].set_ylabel("mAP50 (%)")
    style.start_y_axis_at_zero(panels[0])
    style.add_legend_below(figure, panels[0].lines, [style.truncate_name(model.label, 60) for model in models])
    return figure

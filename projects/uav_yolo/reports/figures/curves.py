"""Training curves, and precision-recall and F1 curves."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from uav_yolo.evaluation.curves import CONFIDENCES
from uav_yolo.evaluation.diagnosis import RECALLS, ClassCurves
from uav_yolo.reports.figures import style
from uav_yolo.reports.study import ModelResult

_TRAINING_TITLES = {"loss": "Training loss", "mAP50": "Validation mAP50 (%)", "mAP50_95": "Validation mAP50-95 (%)"}
_MAX_MARKED_POINTS = 30


def plot_training_curves(models: Sequence[ModelResult], protocol: str) -> Figure:
    figure = style.create_figure(2.3)
    handles = {}
    for axes, (key, title) in zip(figure.subplots(1, 3), _TRAINING_TITLES.items(), strict=True):
        for index, model in enumerate(models):
            if points := _extract_points(model.source.history, key, protocol):
                marker = "." if len(points) <= _MAX_MARKED_POINTS else ""
                (handles[model.label],) = axes.plot(*np.transpose(points), marker=marker, **style.get_line_style(index))
        axes.set(title=title, xlabel="Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        # On a linear axis, a very large loss in the first epoch would flatten the rest of the curve.
        if key == "loss" and 0 < 10 * axes.dataLim.y0 < axes.dataLim.y1:
            axes.set_yscale("log")
            style.set_decimal_log_ticks(axes.yaxis)
        else:
            style.start_y_axis_at_zero(axes)
    style.add_legend_below(figure, list(handles.values()), [style.truncate_name(label, 60) for label in handles])
    return figure


def plot_model_curves(models: Sequence[ModelResult]) -> Figure:
    """Each model's PR and F1 curves, averaged over the classes."""
    figure, panels = _create_curve_panels()
    handles = [
        _draw_mean_curves(panels, list(model.diagnosis.curves.values()), style.get_line_style(index))
        for index, model in enumerate(models)
    ]
    style.add_legend_below(figure, handles, [style.truncate_name(model.label, 60) for model in models])
    return figure


def plot_class_curves(model: ModelResult) -> Figure:
    """One model's PR and F1 curves for each class, and their mean."""
    names, curves = list(model.diagnosis.curves), list(model.diagnosis.curves.values())
    class_indices = style.select_frequent_classes(np.array([class_curves.objects for class_curves in curves]))
    figure, panels = _create_curve_panels()
    handles = [
        _draw_mean_curves(panels, [curves[class_index]], {**style.get_line_style(line_index), "linewidth": 1})
        for line_index, class_index in enumerate(class_indices)
    ]
    handles.append(_draw_mean_curves(panels, curves, {"color": "black", "linewidth": 2}))
    panels[1].axvline(model.diagnosis.best_confidence, color="black", linewidth=0.6, linestyle=":")
    labels = [style.truncate_name(names[index]) for index in class_indices]
    style.add_legend_below(figure, handles, [*labels, "mean of all classes"])
    return figure


def _extract_points(history: Sequence[dict], key: str, protocol: str) -> list[tuple[int, float]]:
    """The epoch and the loss, or the score in percent, for each epoch that has `key`."""
    if key == "loss":
        return [(record["epoch"], record["losses"]["loss"]) for record in history]
    scored_records = [record for record in history if key in record["scores"].get(protocol, {})]
    return [(record["epoch"], 100 * record["scores"][protocol][key]) for record in scored_records]


def _create_curve_panels() -> tuple[Figure, Sequence[Axes]]:
    figure = style.create_figure(2.9)
    pr_axes, f1_axes = figure.subplots(1, 2)
    pr_axes.set(title="Precision against recall", xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02))
    f1_axes.set(title="F1 against confidence", xlabel="Confidence", ylabel="F1", xlim=(0, 1), ylim=(0, 1.02))
    return figure, (pr_axes, f1_axes)


def _draw_mean_curves(panels: Sequence[Axes], curves: Sequence[ClassCurves], line_style: dict) -> Line2D:
    pr_axes, f1_axes = panels
    mean_precision = np.mean([class_curves.precision_at_recall for class_curves in curves], axis=0)
    mean_f1 = np.mean([class_curves.f1 for class_curves in curves], axis=0)
    pr_axes.plot(RECALLS, mean_precision, **line_style)
    return f1_axes.plot(CONFIDENCES, mean_f1, **line_style)[0]

"""The figures that show a split's images: detections, errors and heat maps."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from uav_yolo.core.detections import Detections
from uav_yolo.core.drawing import get_class_colour
from uav_yolo.core.geometry import compute_corners, compute_oriented_corners
from uav_yolo.core.images import read_image
from uav_yolo.core.letterbox import compute_resized_size
from uav_yolo.datasets.table import BoxTable
from uav_yolo.inference.detector import get_default_conf, select_detect_output
from uav_yolo.reports.figures.image_grid import MAX_PANEL_PIXELS, Panel, plot_image_grid
from uav_yolo.reports.figures.insets import create_inset
from uav_yolo.reports.figures.style import select_frequent_classes, truncate_name
from uav_yolo.reports.study import ModelResult

_OUTCOME_COLOURS = {
    "true positive": "#36c5ff",
    "false negative": "#ff2d55",
    "false positive": "#ffd60a",
    "not scored": "#d0d0d0",
}


def select_representative_images(table: BoxTable, count: int) -> list[int]:
    """The indices of images at evenly spaced quantiles of the object count. No model's results are used."""
    object_counts = table.count_objects()
    ranking = np.argsort(-object_counts, kind="stable")[: np.count_nonzero(object_counts)]
    quantiles = (np.arange(count) + 0.5) / count
    image_indices = ranking[(quantiles * len(ranking)).astype(int)]
    return list(dict.fromkeys(image_indices.tolist()))


def plot_side_by_side(
    table: BoxTable, image_index: int, models: Sequence[ModelResult], zoom_box: Sequence[int] | None = None
) -> Figure:
    """One image's annotations, then what `detect` outputs for each model, each with an enlarged inset.

    Args:
        zoom_box: The pixels `x1, y1, x2, y2` to enlarge. Default: where the annotations are densest.
    """
    rows = table.rows(image_index)
    is_object = table.is_object[rows]
    annotated_polygons = _get_annotated_polygons(table, image_index, table.has_oriented_labels)[is_object]
    contents = [
        (f"Annotations: {_format_count(is_object.sum(), 'object')}", annotated_polygons, table.labels[rows][is_object])
    ]
    for model in models:
        detections = select_detect_output(model.detections[image_index], get_default_conf(model.source.card))
        title = f"{truncate_name(model.label, 44)}: {_format_count(len(detections), 'detection')}"
        contents.append((title, _get_detected_polygons(detections), detections.labels))

    full_image = read_image(table.images[image_index])
    image, inset = _create_thumbnail(full_image), create_inset(full_image, table.boxes[rows][is_object], zoom_box)
    panels = []
    for title, polygons, labels in contents:
        polygons = polygons / table.sizes[image_index]
        polygons_by_colour = {_get_hex_colour(label): polygons[labels == label] for label in np.unique(labels)}
        panels.append(Panel(title, image, polygons_by_colour, inset))
    class_counts = np.bincount(np.concatenate([labels for _, _, labels in contents]))
    drawn_labels = [label for label in select_frequent_classes(class_counts) if class_counts[label]]
    legend = [(truncate_name(table.classes[label], 16), _get_hex_colour(label)) for label in drawn_labels]
    return plot_image_grid(panels, legend)


def plot_heat_maps(table: BoxTable, image_index: int, heat_maps: Mapping[str, np.ndarray]) -> Figure:
    """One image, then each of `heat_maps` (by model label, with values from 0 to 1) overlaid on it."""
    image = _create_thumbnail(read_image(table.images[image_index]))
    height, width = image.shape[:2]
    grayscale = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None]
    panels = [Panel(truncate_name(table.images[image_index].name, 50), image)]
    for label, heat_map in heat_maps.items():
        colours = colormaps["inferno"](cv2.resize(heat_map, (width, height)), bytes=True)[..., :3]
        overlay = (0.4 * grayscale + 0.75 * colours).clip(0, 255).astype(np.uint8)
        panels.append(Panel(truncate_name(label, 50), overlay))
    return plot_image_grid(panels)


def plot_worst_images(table: BoxTable, model: ModelResult, count: int) -> Figure:
    """The images with the most false negatives and false positives, at the model's best confidence."""
    outcomes = model.diagnosis.outcomes(model.diagnosis.best_confidence)
    error_counts = np.array([outcome.missed.sum() + outcome.false_alarms.sum() for outcome in outcomes])
    panels = []
    for image_index in np.argsort(-error_counts, kind="stable")[:count].tolist():
        outcome, detections = outcomes[image_index], model.detections[image_index]
        annotated_polygons = _get_annotated_polygons(table, image_index, detections.oriented_boxes is not None)
        polygons_by_outcome = {
            "not scored": annotated_polygons[~outcome.found & ~outcome.missed],
            "true positive": annotated_polygons[outcome.found],
            "false positive": _get_detected_polygons(detections)[outcome.false_alarms],
            "false negative": annotated_polygons[outcome.missed],
        }
        polygons_by_colour = {
            _OUTCOME_COLOURS[name]: polygons / table.sizes[image_index]
            for name, polygons in polygons_by_outcome.items()
        }
        name = truncate_name(table.images[image_index].stem, 24)
        title = f"{name}: {outcome.missed.sum()} FN, {outcome.false_alarms.sum()} FP"
        panels.append(Panel(title, _create_thumbnail(read_image(table.images[image_index])), polygons_by_colour))
    return plot_image_grid(panels, list(_OUTCOME_COLOURS.items()))


def _get_annotated_polygons(table: BoxTable, image_index: int, oriented: bool) -> np.ndarray:
    rows = table.rows(image_index)
    return compute_oriented_corners(table.oriented_boxes[rows]) if oriented else compute_corners(table.boxes[rows])


def _get_detected_polygons(detections: Detections) -> np.ndarray:
    polygons = detections.polygons
    return compute_corners(detections.boxes) if polygons is None else polygons


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def _get_hex_colour(label: int) -> str:
    blue, green, red = get_class_colour(int(label))
    return f"#{red:02x}{green:02x}{blue:02x}"


def _create_thumbnail(image: np.ndarray) -> np.ndarray:
    """The BGR `image` in RGB, downscaled to the resolution of a panel."""
    height, width = image.shape[:2]
    size = compute_resized_size(width, height, min(MAX_PANEL_PIXELS, max(width, height)))
    return cv2.cvtColor(cv2.resize(image, size, interpolation=cv2.INTER_AREA), cv2.COLOR_BGR2RGB)

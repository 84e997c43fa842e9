"""The figures that a report contains, with their sections, file names and captions."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from uav_yolo.core.images import read_image
from uav_yolo.inference.detector import get_default_conf
from uav_yolo.reports.cost import LATENCY_METHOD
from uav_yolo.reports.figures import accuracy, curves, dataset_statistics, photos
from uav_yolo.reports.figures.style import MAX_CLASSES
from uav_yolo.reports.scenes import Scene
from uav_yolo.reports.study import ModelResult, Study

COMPARED_IMAGE_COUNT = 2
WORST_IMAGE_COUNT = 4


class CaptionedFigure(NamedTuple):
    section: str
    file_stem: str
    figure: Figure
    caption: str
    is_photo: bool = False
    heading: str = ""


def create_figures(study: Study) -> Iterator[CaptionedFigure]:
    """Create the figures lazily, so that only one is in memory at a time."""
    yield from _create_comparison_figures(study)
    for model_number, model in enumerate(study.models, start=1):
        yield from _create_model_figures(study, model, model_number)
    scenes = study.scenes or list(map(Scene, photos.select_representative_images(study.table, COMPARED_IMAGE_COUNT)))
    yield from _create_detection_figures(study, scenes)
    yield from _create_grad_cam_figures(study, list(dict.fromkeys(scene.image_index for scene in scenes)))
    yield _create_dataset_figure(study)


def describe_cost_method(study: Study) -> str:
    sentences = ["GFLOPs are twice the multiply-adds for one square image of the model's input size."]
    if device_name := next((model.cost.device for model in study.models if model.cost.device), None):
        sentences.append(f"Latency is {LATENCY_METHOD}, on {device_name}.")
    if not all(model.cost.ms for model in study.models):
        sentences.append("Latency is omitted where another run was using the device.")
    return " ".join(sentences)


def _describe_scoring(study: Study) -> str:
    description = f"Measured on {study.describe_images()}, under the {study.protocol} protocol at IoU 0.5."
    return " ".join([description, *study.describe_box_types()])


def _describe_class_limit(classes: Sequence[str]) -> str:
    return f" Only the {MAX_CLASSES} most frequent classes are shown." if len(classes) > MAX_CLASSES else ""


def _describe_image(study: Study, image_index: int) -> str:
    return f"{study.table.images[image_index].name}, one of {study.describe_images()}"


def _create_comparison_figures(study: Study) -> Iterator[CaptionedFigure]:
    models, protocol = study.models, study.protocol
    if any(model.source.history for model in models):
        caption = (
            "Each epoch's mean loss and validation scores, as recorded in each run's run.json, on that run's own data "
            f"and under the {protocol} protocol. The losses of different types of head are not comparable."
        )
        yield CaptionedFigure("Training", "training-curves", curves.plot_training_curves(models, protocol), caption)
    caption = f"Accuracy against size and latency. {_describe_scoring(study)} {describe_cost_method(study)}"
    figure = accuracy.plot_accuracy_against_cost(models, protocol)
    yield CaptionedFigure("Accuracy", "accuracy-against-cost", figure, caption)
    if len(models) > 1:
        caption = f"PR and F1 curves, each the unweighted mean over the classes. {_describe_scoring(study)}"
        yield CaptionedFigure("Accuracy", "curves", curves.plot_model_curves(models), caption)


def _create_model_figures(study: Study, model: ModelResult, model_number: int) -> Iterator[CaptionedFigure]:
    table, label, confidence = study.table, model.label, model.diagnosis.best_confidence
    slug = re.sub(r"[^A-Za-z0-9_]+", "-", label)[-60:].strip("-")
    suffix = f"{model_number}-{slug}"
    threshold = f"at confidence {confidence:.3f}, where its mean F1 peaks"
    scoring, class_limit = _describe_scoring(study), _describe_class_limit(table.classes)

    caption = f"PR and F1 curves of {label} by class. The dotted line is {threshold}.{class_limit} {scoring}"
    yield CaptionedFigure("Accuracy", f"curves-{suffix}", curves.plot_class_curves(model), caption, heading=label)

    caption = f"Confusion matrix of {label} {threshold}. Numbers are counts of boxes.{class_limit} {scoring}"
    figure = accuracy.plot_confusion_matrix(model.diagnosis.confusion(confidence), table.classes)
    yield CaptionedFigure("Errors", f"confusion-{suffix}", figure, caption, heading=label)

    caption = (
        f"The images on which {label} has the most false negatives (FN) and false positives (FP), {threshold}. "
        f"An object detected with the wrong class counts as both. {scoring}"
    )
    figure = photos.plot_worst_images(table, model, WORST_IMAGE_COUNT)
    yield CaptionedFigure("Errors", f"worst-{suffix}", figure, caption, is_photo=True)


def _create_detection_figures(study: Study, scenes: Sequence[Scene]) -> Iterator[CaptionedFigure]:
    confidences = ", ".join(f"{get_default_conf(model.source.card):.3f} for {model.label}" for model in study.models)
    selection = "selected by name" if study.scenes else "selected only by its number of objects"
    for figure_number, (image_index, zoom_box) in enumerate(scenes, start=1):
        caption = (
            f"{_describe_image(study, image_index)}, {selection}. "
            f"The boxes are those of the detect command, at the weights' score threshold: {confidences}."
        )
        figure = photos.plot_side_by_side(study.table, image_index, study.models, zoom_box)
        yield CaptionedFigure("Detections", f"side-by-side-{figure_number}", figure, caption, is_photo=True)


def _create_grad_cam_figures(study: Study, image_indices: Sequence[int]) -> Iterator[CaptionedFigure]:
    from uav_yolo.reports.gradcam import TARGET_SCORE_COUNT, compute_grad_cam
    from uav_yolo.weights.files import read_weights
    from uav_yolo.weights.loading import load_model

    images = {index: read_image(study.table.images[index]) for index in image_indices}
    heat_maps: dict[int, dict[str, np.ndarray]] = {index: {} for index in image_indices}
    for model in study.models:
        network = load_model(read_weights(model.source.weights)).to(study.device)
        for index, image in images.items():
            if (heat_map := compute_grad_cam(network, image, model.source.card.imgsz)) is not None:
                heat_maps[index][model.label] = heat_map

    for figure_number, index in enumerate(image_indices, start=1):
        caption = (
            f"Grad-CAM on {_describe_image(study, index)}, for each model's {TARGET_SCORE_COUNT} highest class scores, "
            "summed over the levels that its head reads. Brighter is higher; each map is normalised by its maximum."
        )
        if unsupported_labels := [model.label for model in study.models if model.label not in heat_maps[index]]:
            caption += f" Grad-CAM does not support the head of {', '.join(unsupported_labels)}."
        figure = photos.plot_heat_maps(study.table, index, heat_maps[index])
        yield CaptionedFigure("Grad-CAM", f"grad-cam-{figure_number}", figure, caption, is_photo=True)


def _create_dataset_figure(study: Study) -> CaptionedFigure:
    split = "train" if "train" in study.dataset.splits else study.split
    table = study.dataset.read(split)
    small_fraction = dataset_statistics.compute_small_object_fraction(table)
    caption = (
        f"Counted from the annotations of the {len(table):,} {split} images of {study.data_name}, in the original "
        f"images' pixels. {small_fraction:.0%} of the objects cover at most 32 x 32 pixels."
        f"{_describe_class_limit(table.classes)}"
    )
    return CaptionedFigure("Data set", "data-statistics", dataset_statistics.plot_dataset_statistics(table), caption)

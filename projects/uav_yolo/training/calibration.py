"""The scale and the score threshold that weights record."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
from mmengine.evaluator import Evaluator

from uav_yolo.core.detections import Detections
from uav_yolo.core.suppression import remove_duplicates
from uav_yolo.datasets.dataset import DroneDataset
from uav_yolo.datasets.reading import DataSet
from uav_yolo.datasets.table import BoxTable, trainable
from uav_yolo.evaluation.counting import CountingScores, find_best_threshold
from uav_yolo.evaluation.metric import ProtocolMetric
from uav_yolo.evaluation.scoring import evaluate_weights
from uav_yolo.inference.sources.camera import read_camera
from uav_yolo.weights.files import read_weights, write_weights
from uav_yolo.weights.training_scale import TrainingScale, measure_scale

MAX_METADATA_SAMPLE_COUNT = 64

_scales_by_dataset: WeakKeyDictionary[DroneDataset, TrainingScale | None] = WeakKeyDictionary()


def measure_training_scale(table: BoxTable, imgsz: int) -> TrainingScale | None:
    """The objects' sizes at `imgsz`, with the input resolution if most photos' metadata gives it.

    That resolution is more reliable than one from typical object lengths, which depend on the viewing angle.
    """
    scale = measure_scale(table, imgsz)
    sample_indices = range(0, len(table), len(table) // MAX_METADATA_SAMPLE_COUNT + 1)
    resolutions = []
    for index in sample_indices:
        long_side = int(table.sizes[index].max())
        if ground_resolution := read_camera(table.images[index]).compute_ground_resolution(long_side):
            resolutions.append(imgsz / long_side / ground_resolution[0])
    if scale and 2 * len(resolutions) > len(sample_indices):
        return replace(scale, pixels_per_metre=float(np.median(resolutions)))
    return scale


def get_dataset_scale(dataset: DroneDataset) -> TrainingScale | None:
    """`measure_training_scale`, once for each data set, since it reads photo headers."""
    if dataset not in _scales_by_dataset:
        _scales_by_dataset[dataset] = measure_training_scale(dataset.table, dataset.imgsz)
    return _scales_by_dataset[dataset]


def calibrate_threshold(table: BoxTable, detections: Sequence[Detections]) -> CountingScores | None:
    """The best threshold for `detect`, from validation's detections, which have several classes for one box."""
    sorted_detections = (candidates[np.argsort(-candidates.scores, kind="stable")] for candidates in detections)
    return find_best_threshold(table, [remove_duplicates(candidates) for candidates in sorted_detections])


def calibrate_validation(evaluator: Evaluator) -> CountingScores | None:
    """The best threshold in the validation that has just ended. Only the main process has its detections."""
    for metric in evaluator.metrics:
        if isinstance(metric, ProtocolMetric) and metric.detections:
            return calibrate_threshold(metric.dataset_meta["table"], metric.detections)
    return None


def calibrate_weights(path: Path, dataset: DataSet, output_path: Path) -> CountingScores | None:
    """Copy weights to `output_path`, adding the training split's scale and the validation split's best threshold."""
    weights = read_weights(path)
    card = replace(weights.card, scale=measure_training_scale(trainable(dataset.read("train"))[0], weights.card.imgsz))
    write_weights(output_path, card, weights.tensors)  # Detection follows the scale, so that is recorded first.
    evaluation = evaluate_weights(output_path, dataset, description="Calibrating")
    if counting := calibrate_threshold(evaluation.table, evaluation.detections):
        write_weights(output_path, replace(card, score_threshold=counting.threshold), weights.tensors)
    return counting

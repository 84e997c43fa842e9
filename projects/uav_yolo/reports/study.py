"""The measurements behind a report: several models, evaluated on the same images."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from uav_yolo.core.detections import Detections
from uav_yolo.core.errors import UserError
from uav_yolo.core.names import normalise_name
from uav_yolo.core.zoo import get_reconstruction_note
from uav_yolo.datasets.reading import DataSet, open_dataset
from uav_yolo.datasets.table import BoxTable
from uav_yolo.evaluation.diagnosis import Diagnosis
from uav_yolo.evaluation.scoring import check_scored_classes, evaluate_weights
from uav_yolo.reports.cost import Cost, measure_cost
from uav_yolo.reports.model_sources import ModelSource, create_unique_labels, find_common_data_root, read_model_sources
from uav_yolo.reports.scenes import Scene, parse_scene
from uav_yolo.weights.card import ModelCard

if TYPE_CHECKING:
    import torch

GENERATED_DATA_NAME = "generated_scenes"


@dataclass(frozen=True)
class ModelResult:
    """One model's measurements. `label` is unique within a study."""

    label: str
    source: ModelSource
    detections: list[Detections]
    scores: dict[str, dict]
    diagnosis: Diagnosis
    cost: Cost


@dataclass(frozen=True)
class Study:
    """`table` is the split that was scored, and `protocol` the one that every figure uses.

    `scenes` are those that the user selected, if any.
    """

    dataset: DataSet
    split: str
    table: BoxTable
    protocol: str
    device: torch.device
    models: list[ModelResult]
    scenes: Sequence[Scene] = ()

    @property
    def data_name(self) -> str:
        return self.dataset.root.resolve().name

    @property
    def is_generated(self) -> bool:
        return self.data_name == GENERATED_DATA_NAME

    def describe_images(self) -> str:
        return f"the {len(self.table):,} {self.split} images of {self.data_name}"

    def list_warnings(self) -> list[str]:
        """The conditions that limit what the scores mean or how they can be compared."""
        reconstructions = (get_reconstruction_note(model.source.card.name) for model in self.models)
        return [
            *self._check_generated_data(),
            *self._check_training_data(),
            *self._check_unfinished_runs(),
            *dict.fromkeys(filter(None, reconstructions)),
            *self.describe_box_types(),
        ]

    def describe_box_types(self) -> list[str]:
        oriented_count = sum(model.source.card.oriented for model in self.models)
        sentences = ["Oriented models are matched with the oriented labels by exact IoU."] if oriented_count else []
        if oriented_count < len(self.models) and self.table.has_oriented_labels:
            sentences.append("Upright models are matched with the boxes that enclose the oriented labels.")
        if 0 < oriented_count < len(self.models):
            sentences.append("Do not compare upright and oriented scores.")
        return [" ".join(sentences)] if sentences else []

    def _check_generated_data(self) -> list[str]:
        if self.is_generated:
            return ["These scenes are generated, not photographed. The scores do not apply to real imagery."]
        labels = [model.label for model in self.models if model.source.card.data.get("name") == GENERATED_DATA_NAME]
        return [f"Trained on scenes that are generated, not photographed: {', '.join(labels)}."] if labels else []

    def _check_training_data(self) -> list[str]:
        labels_by_data = defaultdict(list)
        for model in self.models:
            labels_by_data[model.source.data_root, _describe_training_data(model.source.card)].append(model.label)
        if len(labels_by_data) == 1:
            return []
        groups = "; ".join(f"{', '.join(labels)}: {text}" for (_, text), labels in labels_by_data.items())
        return [
            f"These models may not have been trained on the same data ({groups}). "
            "All are scored here on the same images, but each training curve is on its own run's data."
        ]

    def _check_unfinished_runs(self) -> list[str]:
        return [
            f"{model.label} is unfinished: {len(model.source.history)} of {model.source.planned_epochs} epochs."
            for model in self.models
            if len(model.source.history) < model.source.planned_epochs
        ]


def run_study(
    paths: Sequence[Path],
    data_root: Path | None,
    device_name: str | None = None,
    labels: Sequence[str] = (),
    scene_names: Sequence[str] = (),
) -> Study:
    """Evaluate each work dir or weights file on the validation split of `data_root`, by default the runs' own."""
    from uav_yolo.device import select_device

    device = select_device(device_name)
    sources = read_model_sources(paths)
    dataset = open_dataset(data_root or find_common_data_root(sources))
    # Fail before the first model is evaluated, which may take minutes.
    for source in sources:
        check_scored_classes(source.card, source.path, dataset)

    if labels and not len(set(labels)) == len(labels) == len(sources):
        raise UserError(f"--labels needs {len(sources)} different labels, one for each model.")
    split = dataset.validation_split
    scenes = [parse_scene(name, dataset.read(split)) for name in scene_names]

    has_oriented_models = any(source.card.oriented for source in sources)
    protocol = "visdrone" if dataset.format == "VisDrone" and not has_oriented_models else "coco"
    models = [
        _measure_model(_qualify_label(label, source.card), source, dataset, protocol, device, len(sources) > 1)
        for label, source in zip(labels or create_unique_labels(sources), sources, strict=True)
    ]
    return Study(dataset, split, dataset.read(split), protocol, device, models, scenes)


def _qualify_label(label: str, card: ModelCard) -> str:
    qualifiers = ["reconstruction"] * bool(get_reconstruction_note(card.name)) + ["oriented"] * card.oriented
    return f"{label} ({', '.join(qualifiers)})" if qualifiers else label


def _measure_model(
    label: str, source: ModelSource, dataset: DataSet, protocol: str, device: torch.device, standard_limits: bool
) -> ModelResult:
    evaluation = evaluate_weights(
        source.weights, dataset, device=str(device), standard_limits=standard_limits, description=label
    )
    diagnosis = Diagnosis(evaluation.table, evaluation.detections, protocol)
    cost = measure_cost(source.weights, evaluation.table.images, device)
    return ModelResult(label, source, evaluation.detections, evaluation.scores, diagnosis, cost)


def _describe_training_data(card: ModelCard) -> str:
    image_count = f"{card.data['train_images']} images of " if "train_images" in card.data else ""
    return normalise_name(f"{image_count}{card.data.get('name', 'unknown data')}")

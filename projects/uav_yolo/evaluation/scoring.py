"""From weights and a split to scores. Validation, `test`, reports and tables all detect through this module."""

import copy
import os
from collections import defaultdict
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from uav_yolo.core.detection_limits import (
    apply_overrides,
    get_nms_threshold,
    get_score_floor,
    list_cap_overrides,
    list_standard_overrides,
)
from uav_yolo.core.detections import Detections
from uav_yolo.core.errors import UserError
from uav_yolo.core.letterbox import list_halved_sizes
from uav_yolo.core.prefetch import prefetch
from uav_yolo.core.suppression import Suppression, compute_uncapped_threshold
from uav_yolo.core.terminal import track_progress
from uav_yolo.datasets.formats.classes import ClassIndex
from uav_yolo.datasets.reading import DataSet
from uav_yolo.datasets.store import ImageStore
from uav_yolo.datasets.table import IGNORED_REGION, BoxTable
from uav_yolo.evaluation.counting import CountingScores, score_counts
from uav_yolo.evaluation.mirroring import merge_mirrored_detections
from uav_yolo.evaluation.protocols import score
from uav_yolo.inference.detector import Detector, get_default_conf, select_detect_output
from uav_yolo.inference.result import Result, Scale
from uav_yolo.inference.sources.base import ImageSource, View
from uav_yolo.inference.sources.camera import read_camera
from uav_yolo.inference.sources.geotiff import is_geotiff
from uav_yolo.inference.sources.images import DecodedImage, open_image
from uav_yolo.inference.sources.mirrored import MirroredImage
from uav_yolo.weights.card import ModelCard

if TYPE_CHECKING:
    from torch import nn

    from uav_yolo.inference.runtimes.onnx_sessions import ONNXFileRuntime

# With more objects than this, the cap may discard detections that `detect` outputs, since one box has several classes.
MAX_CAPPED_OBJECT_COUNT = Suppression.max_per_img // 2


@dataclass(frozen=True)
class Evaluation:
    """The result of scoring weights on one split.

    Attributes:
        imgsz: The long side that images like the training ones were scaled to.
        table: The split's images and annotations.
        detections: One entry for each image of `table`. Under a launcher, only rank 0 has any.
        scores: `{protocol: {metric: fraction}}`.
        conf: The score threshold that `detect` uses for the weights.
        scales: The scale of each image. Empty if a config's test pipeline resized them.
        card: That of the weights.
    """

    split: str
    imgsz: int
    table: BoxTable = field(repr=False)
    detections: list[Detections] = field(repr=False)
    scores: dict[str, dict]
    conf: float
    scales: list[Scale] = field(repr=False)
    card: ModelCard = field(repr=False)

    @cached_property
    def counting(self) -> CountingScores:
        """Precision, recall, F1 and counting error of the detections that `detect` outputs."""
        outputs = [select_detect_output(detections, self.conf) for detections in self.detections]
        return score_counts(self.table, outputs, self.conf)


class StoredImage:
    """An `ImageSource` for a data set's photo. Its file is decoded only for a view that the store does not hold."""

    is_georeferenced = False

    def __init__(self, path: Path, size: Sequence[int], stored_pixels: np.ndarray) -> None:
        self.path = path
        self.source: str | None = str(path)
        self.width, self.height = size
        self.stored_pixels = stored_pixels
        self.ground_resolution = read_camera(path).compute_ground_resolution(max(size))

    def read_view(self, view: View) -> np.ndarray:
        is_stored = (
            view.window_size == (self.width, self.height)
            and view.size == self.stored_pixels.shape[1::-1]
            and not list_halved_sizes(view.window_size, view.size, view.min_bilinear_factor)
        )
        return self.stored_pixels if is_stored else self._original.read_view(view)

    @cached_property
    def _original(self) -> DecodedImage:
        return DecodedImage.from_file(self.path)


def evaluate_weights(
    weights: Path,
    dataset: DataSet,
    split: str = "val",
    *,
    imgsz: int | None = None,
    tile: bool | None = None,
    cap: int | None = None,
    device: str | None = None,
    fast: bool | None = None,
    tta: bool = False,
    standard_limits: bool = False,
    description: str = "Testing",
    config: str | os.PathLike[str] | None = None,
) -> Evaluation:
    """Score a weights file, a checkpoint or an ONNX file. `description` labels the progress bar.

    Args:
        cap: Replaces every protocol's limit on detections, and raises the model's own limit to it.
        tta: Merge each image's detections with those of its mirror image.
        standard_limits: Replace the model's score floor and limit on detections with those of a table.
        config: That of an OpenMMLab checkpoint, as `Detector` takes it.
    """
    split = dataset.validation_split if split == "val" else split
    table = dataset.read(split)
    if not table.is_object.any():
        raise UserError(f"The {split} split of {dataset.root} has no boxes. See: uav-yolo data check {dataset.root}")
    detector = open_scoring_detector(
        weights,
        imgsz=imgsz,
        tile=tile,
        cap=cap,
        device=device,
        fast=fast,
        standard_limits=standard_limits,
        config=config,
    )
    check_scored_classes(detector.card, weights, dataset)
    detections, scales = detect_table(detector, table, description, tta)
    scores = score(table, detections, cap=cap)
    return Evaluation(
        split, detector.imgsz, table, detections, scores, get_default_conf(detector.card), scales, detector.card
    )


def check_scored_classes(card: ModelCard, source: Path, dataset: DataSet) -> None:
    """The order may differ, and weights may have a class such as `DontCare`: `detect_table` maps classes by name."""
    if set(dataset.classes) != set(ClassIndex(card.classes).classes):
        card.check_classes(source, dataset.classes, dataset.root)


def detect_table(
    detector: Detector, table: BoxTable, description: str, tta: bool = False
) -> tuple[list[Detections], list[Scale]]:
    """Each image's detections and scale, in the table's order. `description` labels the progress bar."""
    image_indices = range(len(table))
    results = dict(track_progress(detect_images(detector, table, image_indices), description, len(table)))
    detections = [results[index].detections for index in image_indices]
    if tta:
        nms_threshold = get_nms_threshold(detector.card.model)
        mirrored_results = detect_images(detector, table, image_indices, mirrored=True)
        for index, result in track_progress(mirrored_results, f"{description} mirror images", len(table)):
            detections[index] = merge_mirrored_detections(
                detections[index], result.detections, result.width, nms_threshold
            )
    if tuple(detector.classes) != table.classes:
        label_map = np.array(ClassIndex([*table.classes, *detector.classes]).get_labels(detector.classes))
        relabelled = (replace(rows, labels=label_map[rows.labels]) for rows in detections)
        detections = [rows[rows.labels != IGNORED_REGION] for rows in relabelled]
    return detections, [scale for index in image_indices if (scale := results[index].scale)]


def create_scoring_detector(
    model: nn.Module, card: ModelCard, *, imgsz: int | None = None, tile: bool | None = None, fast: bool | None = None
) -> Detector:
    """A detector on the model's device that keeps low scores and several classes for one box, as mAP requires."""
    conf = get_score_floor(card.model)
    return Detector.from_model(model, card, imgsz=imgsz, conf=conf, tile=tile, multi_label=True, fast=fast)


def detect_images(
    detector: Detector,
    table: BoxTable,
    image_indices: Iterable[int],
    store: ImageStore | None = None,
    mirrored: bool = False,
) -> Generator[tuple[int, Result]]:
    """Yield each index with its image's result. Images of one size are consecutive, so that they share batches.

    An image with more than `MAX_CAPPED_OBJECT_COUNT` objects has no cap on its detections.

    Args:
        store: The decoded images of `table`, if the caller has them. The results are the same without it.
        mirrored: Flip the images horizontally.
    """

    def open_source(index: int) -> ImageSource:
        path = table.images[index]
        if store is None or is_geotiff(path):
            return open_image(path)
        return StoredImage(path, table.sizes[index].tolist(), store[index])

    uncapped_detector = copy.copy(detector)
    uncapped_detector.conf = compute_uncapped_threshold(detector.conf)
    object_counts = table.count_objects()
    image_indices = _group_by_size(table, image_indices)
    for group_detector, is_crowded in (detector, False), (uncapped_detector, True):
        group = [index for index in image_indices if (object_counts[index] > MAX_CAPPED_OBJECT_COUNT) == is_crowded]
        sources = (future.result() for future in prefetch(open_source, group))
        results = group_detector.detect_images(map(MirroredImage, sources) if mirrored else sources)
        yield from zip(group, results, strict=True)


def open_scoring_detector(
    path: Path,
    *,
    imgsz: int | None = None,
    tile: bool | None = None,
    cap: int | None = None,
    device: str | None = None,
    fast: bool | None = None,
    standard_limits: bool = False,
    config: str | os.PathLike[str] | None = None,
) -> Detector:
    """The arguments are those of `evaluate_weights`."""
    if path.suffix.lower() == ".onnx":
        conf = Suppression.score_thr
        detector = Detector(path, imgsz=imgsz, conf=conf, tile=tile, multi_label=True, device=device, fast=fast)
        runtime = cast("ONNXFileRuntime", detector.runtime)
        own_cap = Suppression.max_per_img if standard_limits else runtime.suppression.max_per_img
        runtime.suppression = replace(runtime.suppression, score_thr=conf, max_per_img=max(own_cap, cap or 0))
        return detector
    from uav_yolo.device import select_device
    from uav_yolo.weights.files import read_weights
    from uav_yolo.weights.loading import load_model

    # `Detector(path)` may choose another runtime than validation has, and with it slightly different scores.
    weights = read_weights(path, config)
    model_config = weights.card.model
    if standard_limits:
        model_config = apply_overrides(model_config, list_standard_overrides(model_config))
    model_config = apply_overrides(model_config, list_cap_overrides(model_config, cap))
    weights = weights._replace(card=replace(weights.card, model=model_config))
    model = load_model(weights).to(select_device(device))
    return create_scoring_detector(model, weights.card, imgsz=imgsz, tile=tile, fast=fast)


def _group_by_size(table: BoxTable, image_indices: Iterable[int]) -> list[int]:
    indices_by_size = defaultdict(list)
    for index in image_indices:
        indices_by_size[tuple(table.sizes[index].tolist())].append(index)
    return [index for indices in indices_by_size.values() for index in indices]

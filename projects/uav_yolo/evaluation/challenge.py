"""Detections for a challenge's submission, on images without labels."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from uav_yolo.core.detections import Detections
from uav_yolo.core.errors import UserError
from uav_yolo.core.images import list_images, read_image_size
from uav_yolo.datasets.formats.classes import ClassIndex
from uav_yolo.datasets.formats.source import EMPTY_ANNOTATION, stack_annotations
from uav_yolo.datasets.formats.splits import CHALLENGE_SPLIT
from uav_yolo.datasets.reading import open_dataset
from uav_yolo.datasets.table import BoxTable
from uav_yolo.evaluation.scoring import check_scored_classes, detect_table, open_scoring_detector
from uav_yolo.inference.detector import get_default_conf


def detect_challenge_images(
    weights: Path, data: Path, tta: bool = False, **options: Any
) -> tuple[BoxTable, list[Detections], float]:
    """A table without rows, its images' detections down to the score floor, and the score threshold of `detect`.

    Args:
        data: A directory of images, or a data set with unlabelled test images.
        options: Those of `open_scoring_detector`.
    """
    if image_paths := _list_loose_images(data):
        sizes = [read_image_size(path) for path in image_paths]
        detector = open_scoring_detector(weights, **options)
        table = stack_annotations(
            ClassIndex(detector.classes).classes, image_paths, sizes, [EMPTY_ANNOTATION] * len(sizes)
        )
    else:
        dataset = open_dataset(data)
        table = dataset.read(CHALLENGE_SPLIT)
        detector = open_scoring_detector(weights, **options)
        check_scored_classes(detector.card, weights, dataset)
    detections, _ = detect_table(detector, table, "Detecting", tta)
    return table, detections, get_default_conf(detector.card)


def _list_loose_images(data: Path) -> list[Path]:
    """Empty for a data set with unlabelled test images, whose root may also hold a preview image."""
    with suppress(UserError):
        if open_dataset(data).challenge_directory:
            return []
    return list_images(data) if data.is_dir() else []

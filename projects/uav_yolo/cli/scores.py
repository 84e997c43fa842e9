"""The options and output lines that `test` and `score` share."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from uav_yolo.core.detections import Detections
    from uav_yolo.datasets.table import BoxTable


def add_tiny_objects_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tiny-objects", action="store_true", help="add coco's mAP for objects of up to 8, 16 and 32 pixels"
    )


def compute_extra_scores(
    args: argparse.Namespace, scores: dict[str, dict], table: BoxTable, detections: Sequence[Detections]
) -> dict[str, dict]:
    """`scores` with the metrics that the options request."""
    from uav_yolo.evaluation.protocols import PER_CLASS, score_tiny_objects

    if not args.tiny_objects:
        return scores
    return scores | {"coco": scores.get("coco", {PER_CLASS: {}}) | score_tiny_objects(table, detections, args.cap)}


def describe_box_type(table: BoxTable, detections: Sequence[Detections]) -> list[str]:
    """Empty if both the labels and the detections are upright."""
    from uav_yolo.evaluation.boxes import has_oriented_boxes

    match has_oriented_boxes(detections), table.has_oriented_labels:
        case True, True:
            return ["The boxes are oriented, and are matched by exact IoU."]
        case True, False:
            return ["The detections are oriented, and are matched by exact IoU with labels that are all upright."]
        case False, True:
            return ["The detections are upright, and are matched with the boxes that enclose the oriented labels."]
    return []

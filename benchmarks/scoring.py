"""Time scoring beside pycocotools, hotcoco and Ultralytics, on real annotations and seeded detections.

Every evaluator starts from its own representation of the data, already in memory. Peers that are not installed are
skipped. Each peer's mAP50-95 is printed beside ours under the same protocol. With --oriented, only ours is timed.
"""

import argparse
import contextlib
import importlib.util
import io
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from uav_yolo.core import geometry
from uav_yolo.core.detections import Detections
from uav_yolo.core.oriented import translate_oriented_boxes
from uav_yolo.datasets.reading import open_dataset
from uav_yolo.datasets.table import BoxTable, clip_table_boxes
from uav_yolo.evaluation.protocols import score

Evaluator = Callable[[], float]


def generate_detections(table: BoxTable, detection_count: int) -> list[Detections]:
    """Noisy and duplicate boxes on the objects: 20% with a random class, and 40% misplaced with lower scores."""
    rng = np.random.default_rng(0)
    rows = np.sort(rng.choice(np.flatnonzero(table.is_object), detection_count))
    images, boxes = table.image_indices[rows], table.boxes[rows]
    image_sizes, box_sizes = table.sizes[images], geometry.compute_sizes(boxes)
    is_misplaced = rng.random(detection_count) < 0.4
    corners = np.where(is_misplaced[:, None], rng.random((detection_count, 2)) * image_sizes, boxes[:, :2])
    corners = corners + rng.normal(0, 0.08, (detection_count, 2)) * box_sizes
    boxes = geometry.convert_xywh_to_xyxy(np.hstack([corners, box_sizes * rng.lognormal(0, 0.1, (detection_count, 2))]))
    labels = np.where(
        rng.random(detection_count) < 0.2, rng.choice(table.labels[rows], detection_count), table.labels[rows]
    )
    detections = Detections(
        geometry.clip_boxes_to_image(boxes, image_sizes).astype(np.float32),
        (rng.random(detection_count) ** np.where(is_misplaced, 4, 1)).astype(np.float32),
        labels,
    )
    detections = detections[np.lexsort((-detections.scores, images))]
    offsets = images.searchsorted(np.arange(len(table) + 1))
    return [detections[offsets[image] : offsets[image + 1]] for image in range(len(table))]


def generate_oriented_detections(table: BoxTable, detection_count: int) -> list[Detections]:
    """Noisy and duplicate oriented boxes, all on objects of their class, so that each needs an exact IoU."""
    rng = np.random.default_rng(0)
    rows = np.sort(rng.choice(np.flatnonzero(table.is_object), detection_count))
    boxes = table.oriented_boxes[rows]
    boxes[:, :2] += rng.normal(0, 0.08, (detection_count, 2)) * boxes[:, 2:4]
    boxes[:, 2:4] *= rng.lognormal(0, 0.1, (detection_count, 2))
    boxes[:, 4] += rng.normal(0, 0.1, detection_count)
    detections = Detections.from_boxes(
        boxes.astype(np.float32), rng.random(detection_count, np.float32), table.labels[rows]
    )
    offsets = table.image_indices[rows].searchsorted(np.arange(len(table) + 1))
    return [detections[offsets[image] : offsets[image + 1]] for image in range(len(table))]


def merge_into_one_image(table: BoxTable) -> BoxTable:
    """The images laid out as a single mosaic, twelve to a row."""
    cell_size = table.sizes.max(axis=0)
    translations = np.column_stack(np.divmod(table.image_indices, 12)[::-1]) * cell_size
    return replace(
        table.select_images([0]),
        sizes=(translations.max(axis=0) + cell_size)[None],
        offsets=table.offsets[[0, -1]],
        boxes=geometry.translate_boxes(clip_table_boxes(table), translations),
        labels=table.labels,
        crowd=table.crowd,
        oriented_boxes=translate_oriented_boxes(table.oriented_boxes, translations),
    )


def create_coco_evaluator(library: str, table: BoxTable, detections: list[Detections]) -> Evaluator:
    """Only `evaluate` and `accumulate` are timed, not the indexing of the boxes."""
    if library == "hotcoco":
        from hotcoco import COCO, COCOeval
    else:
        from pycocotools.coco import COCO
        from pycocotools.cocoeval import COCOeval

    def create_record(image: int, box: list[float], label: int) -> dict:
        width, height = box[2] - box[0], box[3] - box[1]
        return dict(image_id=image, category_id=label, bbox=[*box[:2], width, height], area=width * height)

    annotation_columns = (column.tolist() for column in (table.image_indices, table.boxes, table.labels, table.crowd))
    content = dict(
        images=[dict(id=i, width=width, height=height) for i, (width, height) in enumerate(table.sizes.tolist())],
        categories=[dict(id=label, name=name) for label, name in enumerate(table.classes)],
        annotations=[
            create_record(image, box, label) | dict(id=annotation_id, iscrowd=int(crowd))
            for annotation_id, (image, box, label, crowd) in enumerate(zip(*annotation_columns, strict=True), start=1)
            if label >= 0
        ],
    )
    ground_truth = COCO()
    ground_truth.dataset = content
    ground_truth.createIndex()
    results = ground_truth.loadRes(
        [
            create_record(image, box, label) | dict(score=value)
            for image, rows_of_image in enumerate(detections)
            for box, label, value in zip(
                rows_of_image.boxes.tolist(), rows_of_image.labels.tolist(), rows_of_image.scores.tolist(), strict=True
            )
        ]
    )

    def evaluate() -> float:
        evaluation = COCOeval(ground_truth, results, "bbox")
        evaluation.params.maxDets = [1, 10, 100, 500]
        evaluation.evaluate()
        evaluation.accumulate()
        precision = np.asarray(evaluation.eval["precision"])[..., 0, -1]
        return float(precision[precision >= 0].mean())

    return evaluate


def create_ultralytics_evaluator(table: BoxTable, detections: list[Detections]) -> Evaluator:
    """The validator's matching and AP, without its confusion matrix and its per-image metrics."""
    import torch
    from ultralytics.engine.validator import BaseValidator
    from ultralytics.utils.metrics import ap_per_class, box_iou

    validator = SimpleNamespace(iouv=torch.linspace(0.5, 0.95, 10))
    objects = table.select_rows(table.is_object)
    capped = [rows_of_image[:300] for rows_of_image in detections]
    images = [
        (
            torch.tensor(objects.boxes[objects.rows(image)], dtype=torch.float32),
            *map(torch.tensor, (objects.labels[objects.rows(image)], rows_of_image.boxes, rows_of_image.labels)),
        )
        for image, rows_of_image in enumerate(capped)
    ]

    def evaluate() -> float:
        true_positives = [
            BaseValidator.match_predictions(validator, labels, true_labels, box_iou(true_boxes, boxes)).numpy()
            for true_boxes, true_labels, boxes, labels in images
        ]
        scores = np.concatenate([rows_of_image.scores for rows_of_image in capped])
        labels = np.concatenate([rows_of_image.labels for rows_of_image in capped])
        return float(ap_per_class(np.concatenate(true_positives), scores, labels, objects.labels)[5].mean())

    return evaluate


def measure_time(evaluate: Evaluator, repeats: int) -> tuple[float, float, float]:
    """The minimum wall time, the minimum CPU time of all threads, and the result."""
    wall_times, cpu_times = [], []
    for _ in range(repeats):
        wall, cpu = time.perf_counter(), time.process_time()
        value = evaluate()
        wall_times.append(time.perf_counter() - wall)
        cpu_times.append(time.process_time() - cpu)
    return min(wall_times), min(cpu_times), value


def main() -> None:
    peers = ["hotcoco", "ultralytics", "pycocotools"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a data set's root")
    parser.add_argument("--split", default="train")
    parser.add_argument("--images", type=int, default=548, help="images repeat if the split has fewer")
    parser.add_argument("--detections", type=int, default=100_000)
    parser.add_argument("--one-image", action="store_true", help="lay all images out as a single mosaic")
    parser.add_argument("--oriented", action="store_true", help="score oriented detections by exact IoU")
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers)
    parser.add_argument("--repeats", type=int, default=5, help="pycocotools always runs once")
    args = parser.parse_args()

    table = open_dataset(args.data).read(args.split)
    table = table.select_images(np.resize(np.random.default_rng(0).permutation(len(table)), args.images))
    table = replace(merge_into_one_image(table) if args.one_image else table, image_ids=None)
    detections = (generate_oriented_detections if args.oriented else generate_detections)(table, args.detections)
    print(f"{len(table):,} images, {table.is_object.sum():,} objects, {args.detections:,} detections")
    print(f"{'':24}{'wall s':>9}{'CPU s':>9}{'mAP50-95':>10}")

    def print_timing(name: str, evaluate: Evaluator, repeats: int = args.repeats) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            wall, cpu, value = measure_time(evaluate, repeats)
        print(f"{name:24}{wall:9.3f}{cpu:9.3f}{value:10.5f}", flush=True)

    print_timing("uav_yolo, all protocols", lambda: score(table, detections)["coco"]["mAP50_95"])
    for name in ("coco", "dota" if args.oriented else "ultralytics"):
        print_timing(f"uav_yolo, {name}", lambda name=name: score(table, detections, [name])[name]["mAP50_95"])
    for peer in filter(importlib.util.find_spec, [] if args.oriented else args.peers):
        with contextlib.redirect_stdout(io.StringIO()):
            if peer == "ultralytics":
                evaluate = create_ultralytics_evaluator(table, detections)
            else:
                evaluate = create_coco_evaluator(peer, table, detections)
        print_timing(peer, evaluate, 1 if peer == "pycocotools" else args.repeats)

    tracemalloc.start()
    score(table, detections)
    print(f"uav_yolo, all protocols: peak of {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB above its input")


if __name__ == "__main__":
    main()

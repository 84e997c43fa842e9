"""Scores of oriented boxes, against direct implementations of the rules on Shapely's IoU."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from shapely import Polygon

from uav_yolo.core.detections import Detections
from uav_yolo.core.errors import UserError
from uav_yolo.core.geometry import compute_oriented_corners, enclose_oriented_boxes
from uav_yolo.core.oriented import convert_xyxy_to_oriented
from uav_yolo.datasets.formats.source import Annotation, stack_annotations
from uav_yolo.evaluation.counting import score_counts
from uav_yolo.evaluation.diagnosis import Diagnosis
from uav_yolo.evaluation.protocols import PER_CLASS, score
from uav_yolo.evaluation.results import write_coco

CLASSES = ("car", "bus")
CAR = (100, 100, 40, 10, np.pi / 4)


def create_oriented_table(*images):
    """Each image has rows of an oriented box, a label and the difficult flag."""
    arrays = [np.array(image, float).reshape(-1, 7) for image in images]
    annotations = [
        Annotation.from_arrays(enclose_oriented_boxes(rows[:, :5]), rows[:, 5], rows[:, 6], rows[:, :5])
        for rows in arrays
    ]
    paths = [Path(f"{index}.jpg") for index in range(len(images))]
    return stack_annotations(CLASSES, paths, [(200, 200)] * len(images), annotations)


def create_oriented_detections(*images):
    """Each image has rows of an oriented box, a label and a score."""
    arrays = [np.array(image, float).reshape(-1, 7) for image in images]
    return [Detections.from_boxes(rows[:, :5], rows[:, 6], rows[:, 5].astype(np.int64)) for rows in arrays]


def create_dense_scene(seed, difficult_fraction):
    rng = np.random.default_rng(seed)
    annotation_rows, detection_rows = [], []
    for _ in range(2):
        boxes = rng.uniform((50, 50, 25, 12, -0.5), (70, 70, 40, 25, 0.5), (8, 5))
        boxes[:, 4] += rng.uniform(-4, 4)
        is_difficult = (rng.random(8) < difficult_fraction) & (np.arange(8) > 1)
        annotation_rows.append(np.column_stack([boxes, np.arange(8) % 2, is_difficult]))
        rows = rng.integers(0, 8, 14)
        jittered_boxes = boxes[rows] + rng.normal(0, (1.5, 1.5, 2, 2, 0.1), (14, 5))
        detection_rows.append(np.column_stack([jittered_boxes, rows % 2, rng.random(14)]))
    return create_oriented_table(*annotation_rows), create_oriented_detections(*detection_rows)


def list_ious_by_descending_score(table, detections, label):
    """For each detection of the class, its IoU with each annotation of its image and class, by table row."""
    annotations = [Polygon(corners) for corners in compute_oriented_corners(table.oriented_boxes)]
    entries = []
    for image_index, image_detections in enumerate(detections):
        rows = np.flatnonzero((table.image_indices == image_index) & (table.labels == label))
        class_detections = image_detections[image_detections.labels == label]
        for polygon, value in zip(map(Polygon, class_detections.polygons), class_detections.scores, strict=True):
            ious = {row: (polygon & annotations[row]).area / (polygon | annotations[row]).area for row in rows}
            entries.append((value, ious))
    return [ious for _, ious in sorted(entries, key=lambda entry: -entry[0])]


def compute_sampled_ap(is_true_positive, object_count, recall_steps):
    counts = np.cumsum(is_true_positive)
    precision, recall = counts / np.arange(1, len(counts) + 1), counts / object_count
    return np.mean([precision[recall >= step].max(initial=0) for step in recall_steps])


@given(seed=st.integers(0, 10**6))
def test_dota_follows_the_rules_of_the_kit(seed):
    table, detections = create_dense_scene(seed, difficult_fraction=0.3)
    expected = {}
    for label, name in enumerate(CLASSES):
        matched_rows, is_true_positive = set(), []
        for ious in list_ious_by_descending_score(table, detections, label):
            best_row = max(ious, key=ious.get)
            if ious[best_row] <= 0.5:
                is_true_positive.append(False)
            elif not table.crowd[best_row]:
                is_true_positive.append(best_row not in matched_rows)
                matched_rows.add(best_row)
        object_count = (table.is_object & (table.labels == label)).sum()
        expected[name] = compute_sampled_ap(is_true_positive, object_count, np.arange(0, 1.1, 0.1))
    scores = score(table, detections)
    assert list(scores) == ["coco", "dota"]
    assert scores["dota"][PER_CLASS] == pytest.approx(expected)
    assert scores["dota"]["mAP50"] == pytest.approx(np.mean(list(expected.values())))


@given(seed=st.integers(0, 10**6))
def test_coco_matches_by_exact_iou(seed):
    table, detections = create_dense_scene(seed, difficult_fraction=0)
    aps = []
    for label in range(len(CLASSES)):
        ious_by_detection = list_ious_by_descending_score(table, detections, label)
        for threshold in np.linspace(0.5, 0.95, 10):
            matched_rows, is_true_positive = set(), []
            for ious in ious_by_detection:
                candidates = [row for row, iou in ious.items() if iou >= threshold and row not in matched_rows]
                is_true_positive.append(bool(candidates))
                matched_rows.add(max(candidates, key=ious.get, default=None))
            aps.append(compute_sampled_ap(is_true_positive, (table.labels == label).sum(), np.linspace(0, 1, 101)))
    assert score(table, detections)["coco"]["mAP50_95"] == pytest.approx(np.mean(aps))


@given(seed=st.integers(0, 10**6))
def test_coco_is_unchanged_at_an_angle_of_zero(create_scene, seed):
    table, detections = create_scene(seed)
    oriented = [replace(rows, oriented_boxes=convert_xyxy_to_oriented(rows.boxes)) for rows in detections]
    assert score(table, oriented)["coco"] == score(table, detections)["coco"]


def test_a_crossing_box_with_the_same_enclosing_box_is_a_false_positive():
    table = create_oriented_table([(*CAR, 0, 0)])
    detections = create_oriented_detections([(*CAR[:4], -np.pi / 4, 0, 0.9)])
    assert [metrics["mAP50"] for metrics in score(table, detections).values()] == [0, 0]
    assert score_counts(table, detections, 0.5).recall == 0
    assert Diagnosis(table, detections, "coco").confusion(0.5).tolist() == [[0, 0, 1], [0, 0, 0], [1, 0, 0]]
    assert score(table, [replace(detections[0], oriented_boxes=None)])["coco"]["mAP50_95"] == 1


def test_an_iou_of_exactly_one_half_matches_under_coco_only():
    scores = score(
        create_oriented_table([(*CAR, 0, 0)]), create_oriented_detections([(100, 100, 20, 10, CAR[4], 0, 1)])
    )
    assert (scores["coco"]["mAP50"], scores["dota"]["mAP50"]) == (1, 0)


def test_dota_gives_the_11_point_ap_and_the_area():
    table = create_oriented_table([(*CAR, 0, 0)], [(*CAR, 0, 0)])
    scores = score(table, create_oriented_detections([(*CAR, 0, 0.9)], []))["dota"]
    assert (scores["mAP50"], scores["mAP50_area"]) == pytest.approx((6 / 11, 0.5))


def test_size_ranges_use_the_oriented_area():
    scores = score(create_oriented_table([(*CAR, 0, 0)]), create_oriented_detections([(*CAR, 0, 0.9)]))["coco"]
    assert scores["mAP_s"] == 1 and "mAP_m" not in scores


def test_upright_protocols_reject_oriented_detections():
    with pytest.raises(UserError, match="no rules for oriented boxes"):
        score(create_oriented_table([]), create_oriented_detections([]), ["ultralytics"])


def test_coco_results_have_the_corners(tmp_path):
    detections = create_oriented_detections([(*CAR, 0, 0.9)])
    write_coco(tmp_path / "results.json", create_oriented_table([]), detections)
    (record,) = json.loads((tmp_path / "results.json").read_text())
    np.testing.assert_allclose(record["polygon"], detections[0].polygons[0])
    assert record["segmentation"] == [np.ravel(record["polygon"]).tolist()]

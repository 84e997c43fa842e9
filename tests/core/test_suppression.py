import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision import ops

from uav_yolo.core.detections import Detections
from uav_yolo.core.letterbox import pad_to_stride, resize_long_side, scale_to_original
from uav_yolo.core.suppression import Suppression, apply_nms, remove_duplicates


def sample_overlapping_boxes(rng, count):
    start = rng.uniform(0, 12, (count, 2))
    return np.hstack([start, start + rng.uniform(15, 25, (count, 2))]).astype(np.float32)


@given(st.integers(0, 1000), st.integers(0, 200), st.sampled_from([1, 5, 1000]))
def test_suppression_matches_torchvision(seed, anchor_count, cap):
    rng = np.random.default_rng(seed)
    boxes, scores = sample_overlapping_boxes(rng, anchor_count), rng.random((anchor_count, 3), np.float32)
    rows, labels = np.nonzero(scores > 0.2)
    candidates = [torch.from_numpy(array) for array in (boxes[rows], scores[rows, labels], labels)]
    expected = ops.batched_nms(*candidates, 0.7)[:cap].numpy()
    detections = Suppression(score_thr=0.2, max_per_img=cap)(boxes, scores)
    assert np.array_equal(detections.boxes, boxes[rows[expected]])
    assert np.array_equal(detections.labels, labels[expected])


@given(st.integers(0, 1000), st.integers(0, 40))
def test_object_keeps_only_its_best_class(seed, count):
    rng = np.random.default_rng(seed)
    detections = Detections(
        sample_overlapping_boxes(rng, count), np.linspace(0.9, 0.3, count), rng.integers(3, size=count)
    )
    boxes = torch.from_numpy(detections.boxes)
    ious, areas = ops.box_iou(boxes, boxes).numpy(), ops.box_area(boxes).numpy()
    smaller, larger = np.minimum.outer(areas, areas), np.maximum.outer(areas, areas)
    is_nested = (ious * (smaller + larger) / (1 + ious) > 0.8 * smaller) & (smaller > 0.25 * larger)
    is_duplicate = np.where(detections.labels[:, None] == detections.labels, is_nested, ious > 0.7)
    expected_rows = []
    for row in range(count):
        if not is_duplicate[row, expected_rows].any():
            expected_rows.append(row)
    assert np.array_equal(remove_duplicates(detections).scores, detections.scores[expected_rows])


def test_part_of_an_object_is_dropped_but_a_rider_and_a_far_smaller_object_are_kept():
    boxes = np.float32([[0, 0, 100, 40], [55, 0, 100, 40], [10, 0, 50, 40], [10, 10, 20, 20]])
    detections = Detections(boxes, np.float32([0.9, 0.8, 0.7, 0.6]), np.array([0, 0, 1, 0]))
    assert remove_duplicates(detections).boxes.tolist() == boxes[[0, 2, 3]].tolist()


def test_letterboxing_keeps_the_aspect_ratio_and_is_invertible():
    assert pad_to_stride(resize_long_side(np.zeros((1080, 1920, 3), np.uint8), 640)).shape == (384, 640, 3)
    inside_and_in_the_padding = np.float32([[10, 350, 20, 370], [10, 365, 20, 380]])
    detections = scale_to_original(
        Detections(inside_and_in_the_padding, np.ones(2), np.zeros(2, int)), (1 / 3, 1 / 3), (1080, 1920)
    )
    assert detections.boxes.tolist() == [[30, 1050, 60, 1080]]


def test_nms_pre_limits_the_candidates():
    boxes = np.float32([[0, 0, 10, 10], [0, 0, 10, 10], [50, 50, 60, 60]])
    scores = np.float32([[0.75], [0.5], [0.25]])
    assert Suppression(nms_pre=3)(boxes, scores).scores.tolist() == [0.75, 0.25]
    assert Suppression(nms_pre=2)(boxes, scores).scores.tolist() == [0.75]


def test_nms_is_class_agnostic_only_on_request():
    detections = Detections(np.float32([[0, 0, 10, 10]] * 2), np.float32([0.5, 0.75]), np.arange(2))
    assert apply_nms(detections, 0.5).labels.tolist() == [0, 1]
    assert apply_nms(detections, 0.5, across_classes=True).labels.tolist() == [1]


@pytest.mark.parametrize(
    ("score_floor", "score_threshold", "expected_count"),
    [(0.001, 0.25, 1600), (0.001, 0.001, 1000), (0.001, 0.0, 1000), (0.05, 0.05, 1000)],
)
def test_the_cap_applies_only_at_thresholds_for_scoring(score_floor, score_threshold, expected_count):
    corners = 10 * np.indices((40, 40), np.float32).reshape(2, -1).T
    boxes, scores = np.hstack([corners, corners + 8]), np.full((1600, 1), 0.9, np.float32)
    suppression = Suppression(score_thr=score_floor).replace_score_threshold(score_threshold)
    assert len(suppression(boxes, scores)) == expected_count

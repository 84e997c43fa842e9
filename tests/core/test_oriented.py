"""Oriented geometry and suppression, against Shapely."""

import numpy as np
import pytest
import shapely
import torch

from uav_yolo.core.detections import Detections
from uav_yolo.core.geometry import compute_oriented_corners
from uav_yolo.core.letterbox import scale_to_original
from uav_yolo.core.oriented import (
    align_oriented_boxes,
    canonicalize_oriented_boxes,
    clip_oriented_boxes,
    clip_oriented_corners,
    compute_oriented_iou,
    fit_oriented_boxes,
    rotate_vectors,
    scale_oriented_boxes,
)
from uav_yolo.core.suppression import Suppression, apply_nms, remove_duplicates


def generate_boxes(count, seed=0, extent=40):
    return np.random.default_rng(seed).uniform((0, 0, 1, 1, -7), (extent, extent, 40, 40, 7), (count, 5))


def generate_grid_boxes(count, seed):
    """Boxes that often coincide, touch, nest or have parallel edges."""
    return np.random.default_rng(seed).integers((0, 0, 1, 1, -4), (4, 4, 4, 4, 5), (count, 5)) * (1, 1, 2, 2, np.pi / 4)


def compute_reference_iou(boxes, others):
    first, second = (shapely.polygons(compute_oriented_corners(rows)) for rows in (boxes, others))
    # Without a precision grid, GEOS may misjudge edges that nearly coincide.
    intersections = shapely.area(shapely.intersection(first, second, grid_size=1e-9))
    return intersections / (shapely.area(first) + shapely.area(second) - intersections)


PAIRS = {
    "random": (generate_boxes(1000, 1), generate_boxes(1000, 2)),
    "grid": (generate_grid_boxes(1000, 1), generate_grid_boxes(1000, 2)),
    "equal": (generate_boxes(300), generate_boxes(300)),
    "jittered": (generate_boxes(300), generate_boxes(300) + np.random.default_rng(0).normal(0, 1e-4, (300, 5))),
    "distant origin": [generate_boxes(300, seed) + np.array([3e4, 3e4, 0, 0, 0]) for seed in (1, 2)],
}


@pytest.mark.parametrize("boxes", [generate_boxes(300), generate_grid_boxes(300, 1) * (8, 8, 5, 5, 1)])
def test_a_clipped_box_tightly_encloses_its_part_in_the_window(boxes):
    window = np.array([9, 12, 31, 21])
    parts = shapely.intersection(shapely.polygons(compute_oriented_corners(boxes)), shapely.box(*window))
    is_overlapping = shapely.area(parts) > 1e-6
    assert is_overlapping.sum() > 100
    assert (clip_oriented_boxes(boxes[~is_overlapping], window)[:, 2:4].prod(axis=1) < 1e-6).all()
    clipped_boxes = clip_oriented_boxes(boxes[is_overlapping], window)
    assert np.array_equal(clipped_boxes[:, 4], boxes[is_overlapping, 4])
    for box, part in zip(clipped_boxes, parts[is_overlapping], strict=True):
        offsets = np.array(rotate_vectors(*(shapely.get_coordinates(part) - box[:2]).T, -box[4]))
        assert offsets.max(axis=1) == pytest.approx(box[2:4] / 2)
        assert offsets.min(axis=1) == pytest.approx(-box[2:4] / 2)


@pytest.mark.parametrize("center", [(0, 50), (10, 50), (50, 95), (50, 50)])
def test_corners_that_move_inside_an_image_keep_the_angle(center):
    angles = np.radians(np.arange(-90, 90, 5))
    boxes = np.array([[*center, 60, 25, angle] for angle in angles], np.float32)
    polygons = clip_oriented_corners(compute_oriented_corners(boxes), (100, 100))
    assert 0 <= polygons.min() <= polygons.max() <= 100
    fitted = align_oriented_boxes(fit_oriented_boxes(polygons), angles)
    assert np.degrees(fitted[:, 4] - angles) == pytest.approx(0, abs=1)


@pytest.mark.parametrize("case", PAIRS)
def test_iou_equals_shapely_in_numpy_and_torch(case):
    boxes, others = (rows.astype(np.float32) for rows in PAIRS[case])
    expected = compute_reference_iou(boxes.astype(float), others.astype(float))
    assert compute_oriented_iou(boxes.astype(float), others.astype(float)) == pytest.approx(expected, abs=1e-7)
    assert compute_oriented_iou(others, boxes) == pytest.approx(expected, abs=5e-5)

    tensor = torch.tensor(boxes, requires_grad=True)
    ious = compute_oriented_iou(tensor, torch.tensor(others), torch)
    ious.sum().backward()
    assert ious.detach().numpy() == pytest.approx(expected, abs=5e-5)
    assert tensor.grad.isfinite().all()


def test_iou_broadcasts_and_is_zero_without_area():
    boxes, others = generate_boxes(4), np.vstack([generate_boxes(2, 1), np.zeros(5)])
    ious = compute_oriented_iou(boxes[:, None], others)
    assert ious[:, :2] == pytest.approx(compute_reference_iou(boxes[:, None], others[:2]))
    assert not ious[:, 2].any()
    assert compute_oriented_iou(others[2], others[2]) == 0


def test_equivalent_forms_are_the_same_rectangle():
    boxes, reference_angles = generate_boxes(200), generate_boxes(200, 1)[:, 4]
    canonical, aligned = canonicalize_oriented_boxes(boxes), align_oriented_boxes(boxes, reference_angles)
    for equivalent in canonical, aligned, fit_oriented_boxes(compute_oriented_corners(boxes)):
        assert compute_reference_iou(boxes, equivalent) == pytest.approx(1, abs=1e-4)
    assert (canonical[:, 2] >= canonical[:, 3]).all()
    assert ((-np.pi / 2 <= canonical[:, 4]) & (canonical[:, 4] < np.pi / 2)).all()
    assert (np.abs(aligned[:, 4] - reference_angles) <= np.pi / 4).all()


@pytest.mark.parametrize("factors", [(2, 2), (-1, 1), (1, -1), (-0.5, -0.5)])
def test_scaling_and_flips_move_the_corners(factors):
    boxes = generate_boxes(50)
    expected = fit_oriented_boxes(compute_oriented_corners(boxes) * factors)
    assert compute_reference_iou(scale_oriented_boxes(boxes, factors), expected) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(("iou_threshold", "count", "seed"), [(0.1, 900, 0), (0.5, 900, 1), (0.7, 100, 2)])
def test_nms_equals_a_greedy_loop_on_shapelys_iou(iou_threshold, count, seed):
    boxes, rng = generate_boxes(count, seed, extent=5 * count**0.5), np.random.default_rng(seed)
    scores, labels = rng.uniform(0.1, 1, count), rng.integers(2, size=count)
    polygons = shapely.polygons(compute_oriented_corners(boxes))
    first, second = shapely.STRtree(polygons).query(polygons, predicate="intersects")
    ious = np.zeros((count, count))
    ious[first, second] = compute_reference_iou(boxes[first], boxes[second]) * (labels[first] == labels[second])
    expected = []
    for row in np.argsort(-scores):
        if (ious[row, expected] <= iou_threshold).all():
            expected.append(row)
    kept = apply_nms(Detections.from_boxes(boxes, scores, labels), iou_threshold)
    assert kept.scores.tolist() == scores[sorted(expected)].tolist()


def test_diagonal_neighbours_survive_although_their_enclosing_boxes_overlap():
    boxes = np.array([[50, 50, 100, 4, np.pi / 4], [53, 47, 100, 4, np.pi / 4], [50, 50, 4, 98, -np.pi / 4]])
    detections = remove_duplicates(Suppression()(boxes, np.array([[0.9], [0.8], [0.7]])))
    assert detections.scores.tolist() == [0.9, 0.8]


def test_a_discarded_duplicate_discards_no_other_box():
    boxes = np.array([[0, 0, 10, 10], [0, 0, 20, 10], [10, 0, 20, 10]], np.float32)
    detections = Detections(boxes, np.array([0.9, 0.8, 0.7]), np.zeros(3, int))
    assert remove_duplicates(detections).scores.tolist() == [0.9, 0.7]


def test_oriented_detections_are_scaled_but_not_clipped():
    boxes = np.array([[2, 20, 40, 10, 0.5], [-90, 20, 40, 10, 0.5]], np.float32)
    detections = scale_to_original(Detections.from_boxes(boxes, np.ones(2), np.zeros(2, int)), (2, 2), (50, 50))
    detections = Detections.concatenate([Detections.empty(), detections.translate((0, 5))])
    assert detections.oriented_boxes == pytest.approx(np.array([[1, 15, 20, 5, 0.5]]))
    assert detections.boxes[0] == pytest.approx([*detections.polygons[0].min(0), *detections.polygons[0].max(0)])

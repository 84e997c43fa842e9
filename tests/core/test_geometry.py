import cv2
import numpy as np
import pytest
from pycocotools import mask as coco_mask

from uav_yolo.core import geometry


def create_boxes(count, seed=0):
    rng = np.random.default_rng(seed)
    top_left = rng.uniform(-10, 40, (count, 2))
    return np.hstack([top_left, top_left + rng.uniform(1, 30, (count, 2))])


@pytest.mark.parametrize("crowd", [False, True])
def test_pairwise_and_paired_iou_match_pycocotools(crowd):
    boxes, others = create_boxes(30), create_boxes(30, seed=1)
    expected = coco_mask.iou(geometry.convert_xyxy_to_xywh(boxes), geometry.convert_xyxy_to_xywh(others), [crowd] * 30)
    assert 0 < np.count_nonzero(expected) < expected.size
    np.testing.assert_allclose(geometry.compute_iou(boxes[:, None], others, crowd=crowd), expected)
    np.testing.assert_allclose(geometry.compute_iou(boxes, others, crowd=crowd), expected.diagonal())


def test_empty_and_inverted_boxes_have_zero_area_and_iou():
    boxes = np.float32([[5, 5, 5, 9], [9, 9, 2, 2], [0, 0, 2, 3]])
    assert geometry.compute_areas(boxes).tolist() == [0, 0, 6]
    assert geometry.has_area(boxes).tolist() == [False, False, True]
    assert geometry.compute_iou(boxes, boxes).tolist() == [0, 0, 1]
    assert geometry.compute_iou(boxes[:0, None], boxes).shape == (0, 3)


def test_conversions_and_transforms():
    box = np.array([10.0, 20, 40, 80])
    assert geometry.convert_xywh_to_xyxy(np.array([10, 20, 30, 60])).tolist() == box.tolist()
    assert geometry.convert_xyxy_to_cxcywh(box).tolist() == [25, 50, 30, 60]
    assert geometry.convert_cxcywh_to_xyxy(np.array([25, 50, 30, 60])).tolist() == box.tolist()
    assert geometry.translate_boxes(box, (1, 2)).tolist() == [11, 22, 41, 82]
    assert geometry.scale_boxes(box, (2, 3)).tolist() == [20, 60, 80, 240]
    assert geometry.normalize_boxes(box, (10, 20)).tolist() == [1, 1, 4, 4]
    assert geometry.clip_boxes(box, np.array([15, 0, 100, 50])).tolist() == [15, 20, 40, 50]
    assert geometry.clip_boxes_to_image(box - 15, (20, 50)).tolist() == [0, 5, 20, 50]
    assert geometry.compute_corners(box).tolist() == [[10, 20], [40, 20], [40, 80], [10, 80]]


def test_oriented_corners_and_enclosing_boxes_match_opencv():
    boxes, angles = create_boxes(20), np.linspace(-4, 4, 20)
    oriented_boxes = np.column_stack([geometry.convert_xyxy_to_cxcywh(boxes), angles])
    # OpenCV starts at the bottom left corner.
    opencv_corners = [cv2.boxPoints((box[:2], box[2:4], np.degrees(box[4]))) for box in oriented_boxes]
    expected = np.roll(opencv_corners, -1, axis=1)
    np.testing.assert_allclose(geometry.compute_oriented_corners(oriented_boxes), expected, atol=1e-4)
    enclosing_boxes = geometry.enclose_rotated_boxes(boxes, angles)
    np.testing.assert_allclose(enclosing_boxes, geometry.enclose_polygons(expected), atol=1e-4)


def test_rotation_keeps_an_empty_box_empty_and_angle_zero_is_exact():
    assert geometry.enclose_oriented_boxes(np.array([3, 4, 0, 10, 0.5])).tolist() == [3, 4, 3, 4]
    boxes = create_boxes(20)
    assert np.array_equal(geometry.enclose_rotated_boxes(boxes, np.zeros(20)), boxes)

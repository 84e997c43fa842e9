"""The heads, box encodings and assigners of the four oriented comparators."""

import math

import numpy as np
import pytest
import torch

from uav_yolo.core.geometry import enclose_oriented_boxes
from uav_yolo.core.oriented import compute_oriented_iou
from uav_yolo.models.building import build_model
from uav_yolo.models.heads import CFCNetHead, RotatedRetinaHead, TS4NetHead, retina
from uav_yolo.models.heads.anchor_based import decode_angles, encode_angles
from uav_yolo.models.heads.oriented_assignment import assign_by_atss, assign_by_iou, assign_by_matching_degree
from uav_yolo.models.heads.targets import Targets
from uav_yolo.openmmlab.configs import load_config

STRIDES = [8, 16]
FEATURES = [torch.zeros(2, 8, 96 // stride, 128 // stride) for stride in STRIDES]


def create_targets(*rows):
    """From rows of `image, label, cx, cy, w, h, angle`."""
    rows = np.array(rows, np.float32).reshape(-1, 7)
    return Targets(torch.from_numpy(np.hstack([rows[:, :2], enclose_oriented_boxes(rows[:, 2:]), rows[:, 2:]])))


def create_random_boxes(count, seed):
    values = torch.rand(count, 5, generator=torch.Generator().manual_seed(seed))
    return values * torch.tensor([128, 96, 50, 50, 4 * math.pi]) + torch.tensor([0, 0, 8, 8, -2 * math.pi])


@pytest.mark.parametrize("name", ["rotated_retinanet_r50", "ts4net_r50", "cfc_net_r50", "yolov5_m_csl"])
def test_a_model_trains_every_parameter_and_decodes_oriented_boxes(name):
    torch.manual_seed(0)
    config = load_config(name).model
    config.update(num_classes=2, size=dict(depth=0.33, width=0.125, cap=1024))
    if config.backbone.type == "TimmBackbone":
        config.backbone.model_name, config.neck.channels = "test_resnet", 16
    model = build_model(config)
    model.init_weights()
    images = torch.rand(2, 3, 64, 96)
    with_objects = create_targets((0, 1, 20, 30, 24, 10, 0.5), (0, -1, 70, 30, 30, 30, 0), (0, 0, 95.9, 63.9, 1, 2, 2))
    for targets in (with_objects, create_targets()):
        model.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            losses = model.loss(images, {"bboxes_labels": targets.rows})
        assert {loss.dtype for loss in losses.values()} == {torch.float32}
        assert (losses["loss_bbox"] > 0) == (targets is with_objects)
        sum(losses.values()).backward()
        assert [key for key, p in model.named_parameters() if p.grad is None or not p.grad.isfinite().all()] == []
    boxes, scores = model.eval().decode(images)
    assert (boxes.shape[2], scores.shape[2], boxes.dtype) == (5, 2, torch.float32)


@pytest.mark.parametrize("coder", [retina, CFCNetHead([8], [8], 1)], ids=["retina", "cfc_net"])
def test_decoding_inverts_encoding(coder):
    boxes, anchors = create_random_boxes(200, seed=0), create_random_boxes(200, seed=1)
    anchors[:, 4] /= 8
    decoded = coder.decode_deltas(coder.encode_deltas(boxes, anchors), anchors)
    assert compute_oriented_iou(decoded, boxes, torch).min() > 0.999


def test_retina_deltas_follow_the_anchors_axes_and_the_nearer_form():
    anchor, box = torch.tensor([0, 0, 10, 20, math.pi / 2]), torch.tensor([0, 5, 40, 10, 0.1])
    torch.testing.assert_close(retina.encode_deltas(box, anchor), torch.tensor([0.5, 0, 0, math.log(2), 0.1]))


def test_circular_smooth_labels_wrap_around():
    angles = torch.tensor([-90.0, 0, 30, 89.8]).deg2rad()
    labels = encode_angles(angles)
    torch.testing.assert_close(decode_angles(labels)[:, 0].rad2deg(), torch.tensor([-90.0, 0, 30, -90]))
    torch.testing.assert_close(labels[0, [178, 0, 2]], torch.tensor([math.exp(-0.5), 1, math.exp(-0.5)]))


def test_iou_assignment_equals_a_dense_computation():
    anchors = RotatedRetinaHead([8, 8], STRIDES, 1).make_anchors(FEATURES)
    boxes = create_random_boxes(8, seed=2)
    targets = create_targets(*([1, 0, *box] for box in boxes.tolist()))
    positives, _, is_negative = assign_by_iou(targets, anchors, (0.4, 0.5))

    ious = compute_oriented_iou(boxes[:, None], anchors[1][None], torch)
    first_anchor = anchors.shape[1]
    is_positive = torch.zeros(first_anchor, dtype=torch.bool).index_fill(0, positives.anchor - first_anchor, True)
    positive_ious = ious[positives.box, positives.anchor - first_anchor]
    is_best_anchor = positive_ious > 0.999 * ious.amax(dim=1)[positives.box]
    assert positives.box[is_best_anchor].unique().tolist() == list(range(8))
    assert (is_best_anchor | (positive_ious >= 0.5)).all() and is_positive[ious.amax(dim=0) >= 0.5].all()
    assert len(positives.anchor) == is_positive.sum() > 8
    assert is_negative[:first_anchor].all()
    assert torch.equal(is_negative[first_anchor:], (ious.amax(dim=0) < 0.4) & ~is_positive)


def test_a_tiny_box_gets_the_nearest_of_its_equally_good_anchors():
    anchors = TS4NetHead([8, 8], STRIDES, 1).make_anchors(FEATURES)
    positives = assign_by_iou(create_targets((0, 0, 61, 43, 4, 3, 0.7)), anchors, (0.5, 0.6)).positives
    assert anchors[0, positives.anchor].tolist() == [[60, 44, 32, 32, 0]]


def test_atss_selects_the_best_candidates_inside_each_box():
    anchors = TS4NetHead([8, 8], STRIDES, 1).make_anchors(FEATURES)
    targets = create_targets((0, -1, 60, 44, 32, 32, 0), (1, 0, 64, 44, 32, 32, 0))
    positives = assign_by_atss(targets, anchors, [12 * 16, 6 * 8])
    # The two nearest anchors have an IoU of 0.78 and the next ones 0.49. The threshold is 0.56.
    assert positives.box.tolist() == [1, 1] and (positives.anchor >= anchors.shape[1]).all()
    centres = anchors.flatten(0, 1)[positives.anchor, :2].tolist()
    assert sorted(centres) == [[60, 44], [68, 44]]


@pytest.mark.parametrize(("input_weight", "expected"), [(1.0, [0]), (0.3, [0, 1])])
def test_matching_degree_rewards_good_regression(input_weight, expected):
    targets = create_targets((0, 0, 50, 50, 20, 10, 0))
    anchors = torch.tensor([[[50, 50, 20, 10, 0], [50, 50, 20, 20, 0], [50, 50, 20, 50, 0.0]]])
    regressed = targets.oriented_boxes.expand(1, 3, 5)
    assignment = assign_by_matching_degree(targets, anchors, regressed, input_weight, 5, (0.5, 0.6))
    assert assignment.positives.anchor.tolist() == expected
    assert assignment.quality_gap.tolist() == pytest.approx([0, 1 - (0.3 * 0.5 + 0.7 - 0.5**5)][: len(expected)])


def test_cfc_net_polarises_only_in_training_between_30_and_50_percent():
    torch.manual_seed(0)
    head, features = CFCNetHead([8, 8], STRIDES, 1), [torch.randn_like(feature) for feature in FEATURES]

    def is_polarised(progress, training):
        outputs = []
        for value in (0, progress):
            head.train(training).set_training_progress(value)
            outputs.append(head(features))
        return [not torch.equal(first, second) for first, second in zip(*outputs, strict=True)]

    assert all(is_polarised(0.4, training=True))
    assert not any(is_polarised(0.4, training=False) + is_polarised(0.2, True) + is_polarised(0.6, True))


def test_negatives_in_an_ignored_region_have_no_loss():
    head = RotatedRetinaHead([8, 8], STRIDES, 1)
    losses = head.loss(FEATURES, create_targets(*((image, -1, 64, 48, 128, 96, 0) for image in range(2))))
    assert losses["loss_cls"] == 0

"""The anchor-free head's oriented boxes: their encoding, assignment and loss."""

import numpy as np
import pytest
import torch

from uav_yolo.core.geometry import enclose_oriented_boxes
from uav_yolo.core.oriented import compute_oriented_iou
from uav_yolo.models.heads import SparseTaskAlignedAssigner, SparseYOLOv8Head, gaussian_boxes
from uav_yolo.models.heads.grid import make_anchor_points, make_square_levels
from uav_yolo.models.heads.targets import Capacity, Targets

LEVELS = make_square_levels(96, [8, 16])
POINTS = make_anchor_points(LEVELS, torch.device("cpu"))


def create_targets(boxes):
    boxes = np.array(boxes, np.float32).reshape(-1, 5)
    return Targets(torch.tensor(np.hstack([np.zeros((len(boxes), 2)), enclose_oriented_boxes(boxes), boxes])).float())


def encode_boxes(boxes):
    return gaussian_boxes.encode_gaussian_boxes(boxes), gaussian_boxes.encode_square_directions(boxes)


@pytest.mark.parametrize("aspect_ratio", [1, 1.05, 2, 12])
def test_the_encoding_is_continuous_and_invertible_at_every_angle(aspect_ratio):
    boxes = torch.tensor([[300, 200, 10 * aspect_ratio, 10, angle] for angle in np.linspace(-np.pi, np.pi, 1441)])
    encoded = encode_boxes(boxes.float())
    assert all(values.diff(dim=0).abs().max() < 0.3 for values in encoded)
    assert compute_oriented_iou(gaussian_boxes.decode_oriented_boxes(*encoded), boxes.float(), torch).min() > 0.999


def test_probiou_equals_the_hellinger_integral():
    boxes = np.array([[0, 0, 30, 10, 0.4], [3, -2, 24, 14, -0.3]])
    grid = np.stack(np.meshgrid(*[np.arange(-60, 60, 0.5)] * 2), axis=-1)
    densities = []
    for x, y, width, height, angle in boxes:
        offsets = (grid - (x, y)) @ [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
        density = np.exp(-6 * ((offsets / (width, height)) ** 2).sum(axis=-1))
        densities.append(density / density.sum())
    expected = 1 - np.sqrt(1 - np.sqrt(densities[0] * densities[1]).sum())
    assert gaussian_boxes.compute_probiou(*encode_boxes(torch.tensor(boxes))[0]) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("one_to_one", [False, True])
def test_only_anchors_inside_the_rotated_box_are_positive(one_to_one):
    targets = create_targets([48, 48, 100, 10, np.pi / 4])
    predicted = encode_boxes(targets.oriented_boxes)[0].expand(1, len(POINTS), 5)
    assigner = SparseTaskAlignedAssigner(topk=100, one_to_one=one_to_one)
    anchor, _, weight = assigner(predicted, torch.zeros(1, len(POINTS), 1), LEVELS, targets)
    x, y, _ = POINTS[anchor[weight > 0]].T
    assert len(x) == 1 if one_to_one else len(x) > 20
    assert (x - y).abs().max() <= 8


def compute_losses(targets):
    torch.manual_seed(0)
    head = SparseYOLOv8Head([8, 8], [8, 16], 1, oriented=True)
    losses = head.loss([torch.randn(1, 8, level.height, level.width) for level in LEVELS], targets)
    sum(losses.values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in head.parameters())
    return {name: loss.item() for name, loss in losses.items()}


def test_the_loss_depends_on_neither_the_form_of_a_box_nor_padding():
    expected = compute_losses(create_targets([[40, 40, 50, 30, 0.3], [50, 44, 40, 40, 1]]))
    assert min(expected.values()) > 0
    targets = create_targets([[40, 40, 30, 50, 0.3 - np.pi / 2], [50, 44, 40, 40, 1 + np.pi]])
    padding = torch.zeros(6, 11).index_fill(1, torch.tensor(0), 1)
    padded = Targets(torch.cat([targets.rows, padding]), Capacity(pairs=512, boxes_per_image=8))
    assert compute_losses(targets) == pytest.approx(expected, rel=1e-4)
    assert compute_losses(padded) == pytest.approx(expected, rel=1e-4)


def test_a_batch_without_boxes_has_only_a_class_loss():
    assert [name for name, loss in compute_losses(create_targets([])).items() if loss] == ["loss_cls"]

"""The replacements of the operators that MMDetection calls on CUDA equal the code that it runs on a CPU."""

import uav_yolo.openmmlab  # noqa: F401

# isort: split
import torch
from mmcv.ops.multi_scale_deform_attn import MultiScaleDeformableAttnFunction, multi_scale_deformable_attn_pytorch
from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss, sigmoid_focal_loss


def assert_outputs_and_gradients_close(actual, expected, inputs):
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(output.square().sum(), inputs) for output in (actual, expected)))


def test_focal_loss():
    torch.manual_seed(0)
    logits, labels = torch.randn(5, 3, requires_grad=True), torch.tensor([0, 3, 2, 1, 3])
    actual = sigmoid_focal_loss(logits, labels, reduction="none")
    expected = py_sigmoid_focal_loss(logits, torch.eye(4)[labels, :3], reduction="none")
    assert_outputs_and_gradients_close(actual, expected, [logits])


def test_deformable_attention():
    torch.manual_seed(0)
    shapes, start_indices = torch.tensor([[4, 4], [2, 2]]), torch.tensor([0, 16])
    sizes = (1, 20, 2, 4), (1, 3, 2, 2, 4, 2), (1, 3, 2, 2, 4)
    values, locations, weights = (torch.rand(size, requires_grad=True) for size in sizes)
    actual = MultiScaleDeformableAttnFunction.apply(values, shapes, start_indices, locations, weights, 64)
    expected = multi_scale_deformable_attn_pytorch(values, shapes, locations, weights)
    assert_outputs_and_gradients_close(actual, expected, [values, locations, weights])

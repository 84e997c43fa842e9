"""The comparators' layers and Wise-IoU, against their formulas."""

import itertools
import math

import pytest
import torch
from torch import nn
from torch.nn import functional

from uav_yolo.models.heads import WiseIoULoss
from uav_yolo.models.layers.biformer import RoutingAttention
from uav_yolo.models.layers.ghost import GhostV2
from uav_yolo.models.layers.repvgg import RepVGG
from uav_yolo.models.layers.transformer import TransformerLayer
from uav_yolo.weights.loading import fold_batch_norm


@pytest.fixture(autouse=True)
def seed_generator():
    torch.manual_seed(0)


def test_wise_iou_has_its_value_gradient_and_running_mean():
    loss = WiseIoULoss(half_life=1)
    predicted = torch.tensor([[0, 0, 4, 2.0], [0, 0, 1, 1]], requires_grad=True)
    true = torch.tensor([[2, 0, 6, 2.0], [0, 0, 0, 0]])
    value = loss(predicted, true, torch.tensor([0.5, 0]))[0]

    # The IoU is 1/3, and the second row is padding.
    expected_mean = (1 + 2 / 3) / 2
    outlier_degree = 2 / 3 / expected_mean
    factor = outlier_degree / (3 * 1.9 ** (outlier_degree - 3)) * math.exp(4 / 40)
    assert loss.state_dict()["mean_iou_loss"].item() == pytest.approx(expected_mean)
    assert value.item() == pytest.approx(factor * 2 / 3)
    # Only the centre distance and the IoU have a gradient, here with respect to the left side.
    assert torch.autograd.grad(value, predicted)[0][0, 0].item() == pytest.approx(factor * (-2 / 40 * 2 / 3 - 1 / 18))
    loss.eval()(predicted, true, torch.ones(2))
    assert loss.mean_iou_loss.item() == pytest.approx(expected_mean)


def test_repvgg_folds_into_one_equivalent_convolution():
    block, x = RepVGG(4, 8), torch.randn(2, 4, 8, 10)
    block(x * 3 + 1)
    expected = block.eval()(x)
    fold_batch_norm(block)
    assert [type(module) for module in block.children()] == [type(block.dense), nn.SiLU]
    assert isinstance(block.dense, nn.Conv2d)
    torch.testing.assert_close(block(x), expected)


@pytest.mark.parametrize("size", [(1, 5), (3, 4)])
def test_ghost_block_takes_odd_sizes(size):
    assert GhostV2(8, 16, 1, True).eval()(torch.rand(1, 8, *size)).shape == (1, 16, *size)


def test_transformer_layer_equals_pytorchs_multihead_attention():
    layer, reference, tokens = (
        TransformerLayer(16).eval(),
        nn.MultiheadAttention(16, 4, batch_first=True),
        torch.randn(2, 5, 16),
    )
    reference.in_proj_weight.data = torch.cat([projection[1].weight for projection in layer.qkv])
    reference.in_proj_bias.data = torch.cat([projection[1].bias for projection in layer.qkv])
    reference.out_proj.load_state_dict(layer.projection[0].state_dict())
    attended = tokens + reference(*(projection[0](layer.norm(tokens)) for projection in layer.qkv))[0]
    torch.testing.assert_close(layer(tokens), attended + layer.mlp(attended))


@torch.no_grad()
def test_routing_attention_equals_a_loop_over_regions():
    attention, x = RoutingAttention(16), torch.randn(2, 13, 20, 16)
    queries, keys, values = attention.qkv(functional.pad(x, (0, 0, 0, 1, 0, 1)))[1].chunk(3, dim=2)
    regions = [(slice(2 * r, 2 * r + 2), slice(3 * c, 3 * c + 3)) for r, c in itertools.product(range(7), repeat=2)]
    mean_keys = torch.stack([keys[region].mean(dim=(0, 1)) for region in regions])
    expected = attention.local_context(values.permute(2, 0, 1)).permute(1, 2, 0)
    for region in regions:
        routes = (mean_keys @ queries[region].mean(dim=(0, 1))).topk(4).indices
        routed_keys, routed_values = (
            torch.cat([t[regions[i]].reshape(6, 8, 2) for i in routes]) for t in (keys, values)
        )
        weights = (torch.einsum("qhc,khc->hqk", queries[region].reshape(6, 8, 2), routed_keys) / 4).softmax(dim=2)
        expected[region] += torch.einsum("hqk,khc->qhc", weights, routed_values).reshape(2, 3, 16)
    torch.testing.assert_close(attention(x)[1], attention.projection(expected[:13, :20]))

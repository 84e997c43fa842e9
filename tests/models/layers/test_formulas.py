"""Each module's output and gradients against a literal reference implementation of its definition."""

import itertools

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from uav_yolo.core.errors import UserError
from uav_yolo.models.layers.coordinate_attention import CoordAtt
from uav_yolo.models.layers.csfm import CSFM
from uav_yolo.models.layers.gsconv import GSConv
from uav_yolo.models.layers.ipfa import IPFA, DepthwiseIPFA
from uav_yolo.models.layers.shuffle_attention import ShuffleAttention


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


def randomise_parameters(module):
    for parameter in module.parameters():
        nn.init.normal_(parameter, std=0.4)
    return module.double()


def create_input(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def count_parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def apply_norm(x, layer):
    return F.batch_norm(x, None, None, layer.weight, layer.bias, training=True, eps=0.001)


def apply_conv(x, layer, stride=1, depthwise=False):
    weight = layer.conv.weight
    x = F.conv2d(x, weight, None, stride, weight.shape[-1] // 2, groups=x.shape[1] if depthwise else 1)
    return F.silu(apply_norm(x, layer.bn))


def assert_same_function(module, inputs, expected):
    actual = module(*inputs)
    torch.testing.assert_close(actual, expected)
    leaves, output_gradient = [*inputs, *module.parameters()], torch.randn_like(expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual, leaves, output_gradient), torch.autograd.grad(expected, leaves, output_gradient)
    )


@pytest.mark.parametrize(
    ("module_type", "width", "parameter_count"), [(IPFA, 8, 9 * 6 * 8 + 4 * 64 + 32), (DepthwiseIPFA, 6, 4 * 36 + 78)]
)
def test_ipfa_equals_eight_slices_and_a_pointwise_convolution(module_type, width, parameter_count):
    module, x = randomise_parameters(module_type(6, width)), create_input(2, 6, 8, 12)
    y = apply_conv(x, module.extract, depthwise=module_type is DepthwiseIPFA)
    order = list(itertools.product((0, 1), repeat=3))
    slices = torch.cat([y[:, k::2, j::2, i::2] for k, j, i in order], 1)
    pointwise = torch.cat([module.aggregate.conv.weight[:, k::2, j, i] for k, j, i in order], 1)
    expected = F.silu(apply_norm(F.conv2d(slices, pointwise[..., None, None]), module.aggregate.bn))

    assert_same_function(module, [x], expected)
    assert count_parameters(module) == parameter_count


def test_csfm():
    module = randomise_parameters(CSFM([4, 8, 16]))
    fine, middle, coarse = create_input(2, 4, 12, 16), create_input(2, 8, 6, 8), create_input(2, 16, 3, 4)
    levels = [
        apply_conv(fine, module.downsample, stride=2, depthwise=True),
        middle,
        F.interpolate(coarse, size=(6, 8), mode="bilinear", align_corners=False),
    ]
    concatenated = torch.cat(levels, 1)

    def score_channels(pooled):
        return F.conv2d(F.conv2d(pooled, module.channel_scores[0].weight).relu(), module.channel_scores[2].weight)

    by_channel = (
        score_channels(F.adaptive_max_pool2d(concatenated, 1)) + score_channels(F.adaptive_avg_pool2d(concatenated, 1))
    ).sigmoid()
    summary = torch.cat([apply_conv(levels[n], module.summaries[n]) for n in range(3)], 1)
    by_pixel = F.conv2d(summary, module.level_scores.weight, module.level_scores.bias).softmax(1)
    expected = by_channel * concatenated + torch.cat([levels[n] * by_pixel[:, [n]] for n in range(3)], 1)

    assert_same_function(module, [fine, middle, coarse], expected)
    assert count_parameters(CSFM([32, 64, 128])) == 41_691


def test_gsconv_puts_even_channels_before_odd_ones():
    module, x = randomise_parameters(GSConv(3, 8)), create_input(2, 3, 8, 12)
    dense = apply_conv(x, module.dense, stride=2)
    expected = torch.cat([dense, apply_conv(dense, module.depthwise, depthwise=True)], 1)[:, [0, 2, 4, 6, 1, 3, 5, 7]]

    assert_same_function(module, [x], expected)
    assert count_parameters(module) == (9 * 3 + 29) * 4


def test_coordinate_attention():
    module, x = randomise_parameters(CoordAtt(16)), create_input(2, 16, 5, 7)
    squeeze, squeeze_norm, _ = module.squeeze
    pooled_features = torch.cat([F.adaptive_avg_pool2d(x, (5, 1)), F.adaptive_avg_pool2d(x, (1, 7)).mT], 2)
    pooled_features = apply_norm(squeeze(pooled_features), squeeze_norm)
    rows, columns = (pooled_features * F.relu6(pooled_features + 3) / 6).split([5, 7], 2)
    expected = x * module.row_scores(rows).sigmoid() * module.column_scores(columns.mT).sigmoid()

    assert_same_function(module, [x], expected)
    assert count_parameters(CoordAtt(512)) == 3 * 512 * 16 + 3 * 16 + 2 * 512


def test_shuffle_attention():
    module, x = randomise_parameters(ShuffleAttention(48)), create_input(2, 48, 5, 7)

    def compute_gate(values, layer):
        return (layer.weight.view(3, 1, 1) * values + layer.bias.view(3, 1, 1)).sigmoid()

    gated = []
    for group in x.chunk(8, 1):
        channel_branch, spatial_branch = group.chunk(2, 1)
        normed = F.group_norm(spatial_branch, 3, module.norm.weight, module.norm.bias, eps=1e-5)
        gated.append(channel_branch * compute_gate(channel_branch.mean((2, 3), keepdim=True), module.channel_scores))
        gated.append(spatial_branch * compute_gate(normed, module.pixel_scores))
    expected = torch.cat(gated, 1)[:, [channel for i in range(24) for channel in (i, 24 + i)]]

    assert_same_function(module, [x], expected)
    assert count_parameters(module) == 6 * 3


def test_shuffle_attention_starts_with_every_gate_at_sigmoid_of_one():
    x = torch.randn(1, 1, 4, 4).expand(1, 16, 4, 4)
    torch.testing.assert_close(ShuffleAttention(16)(x), x * torch.tensor(1.0).sigmoid())


def test_shuffle_attention_rejects_indivisible_channels():
    with pytest.raises(UserError, match="24 channels"):
        ShuffleAttention(24)


@pytest.mark.parametrize(
    ("module", "input_sizes"),
    [
        (IPFA(16), [8]),
        (GSConv(16, 16), [8]),
        (CoordAtt(16), [8]),
        (ShuffleAttention(16), [8]),
        (CSFM([16, 16, 16]), [8, 4, 2]),
    ],
)
def test_channels_last_and_half_precision_are_kept(module, input_sizes):
    inputs = [torch.randn(2, 16, n, n).bfloat16().to(memory_format=torch.channels_last) for n in input_sizes]
    with torch.autocast("cpu", torch.bfloat16):
        output = module.to(memory_format=torch.channels_last)(*inputs)
    assert output.dtype == torch.bfloat16
    assert output.is_contiguous(memory_format=torch.channels_last)

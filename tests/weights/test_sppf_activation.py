import pytest
import torch

from uav_yolo.models.layers.blocks import SPPF
from uav_yolo.weights.sppf_activation import infer_sppf_activation


@pytest.mark.parametrize("activation", [True, False])
@torch.no_grad()
def test_the_activation_is_inferred_from_batch_norm_statistics(activation):
    torch.manual_seed(0)
    sppf = SPPF(128, activation)
    sppf.conv1.bn.bias.uniform_(-1, 1)
    sppf.conv1.bn.momentum = sppf.conv2.bn.momentum = 1.0
    sppf(torch.randn(2, 128, 12, 12))
    assert infer_sppf_activation(sppf.state_dict()) == activation


@pytest.mark.parametrize("std", [0, 0.1, 1])
def test_statistics_that_no_input_produced_keep_the_activation(std):
    torch.manual_seed(0)
    sppf = SPPF(128)
    sppf.conv2.bn.running_mean.normal_(std=std)
    assert infer_sppf_activation(sppf.state_dict())

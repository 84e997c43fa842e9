import pytest
import torch
from torch import nn

from uav_yolo.training.acceleration import cpu_gradients


@pytest.mark.parametrize("kernel", [1, 2, 3, 6])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("patches", [2, 20, 4096])
def test_gradients_by_matrix_product_equal_pytorchs(kernel, stride, patches, monkeypatch):
    monkeypatch.setattr(cpu_gradients, "PATCHES_PER_THREAD", patches)
    monkeypatch.setattr(cpu_gradients, "WINOGRAD_CHANNELS", 1)
    torch.manual_seed(0)
    for padding, width in [(0, 7), (0, 8), (1, 7), (1, 8), (2, 6)]:
        layer = nn.Conv2d(3, 5, kernel, stride, padding, bias=width == 7).double()
        # A channel slice, as C2f's units get.
        images = torch.randn(3, 9, width, 6, dtype=torch.double).permute(0, 3, 1, 2)[:, 3:].requires_grad_()
        inputs = [images, *layer.parameters()]
        with cpu_gradients.MatrixProductGradients():
            output = layer(images)
        assert "_Convolution" in output.grad_fn.name()
        gradients = torch.autograd.grad(output.square().sum(), inputs)
        torch.testing.assert_close(gradients, torch.autograd.grad(layer(images).square().sum(), inputs))

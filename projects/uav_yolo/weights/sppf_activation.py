"""Inferring from a state dict whether SiLU follows the first convolution of SPPF.

Ultralytics 8.4.0 to 8.4.120 built YOLOv8 and YOLO11 without it, and the keys and shapes are the same. But the second
BatchNorm's running mean is a known linear function of the channel means of four branches: the first convolution's
output and its three max pools. The first BatchNorm gives each channel's distribution before the activation. So each
hypothesis predicts the running mean, up to the amounts by which pooling shifts a channel, and generalised least
squares compares the two predictions.
"""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor
from torch.nn import functional

BRANCH_COUNT = 4
# All in a channel's standard deviations before pooling, and as measured in trained networks.
MAX_POOL_SHIFT = 3.5
POOLED_STD = 0.7
# The Cholesky factor of the covariance of one channel's four means about their predictions.
BRANCH_NOISE = ((0.02, 0, 0, 0), (0, 0.15, 0, 0), (0, 0.25, 0.1, 0), (0, 0.3, 0.15, 0.05))
SHIFT_COUNT = 15
QUANTILE_COUNT = 32
# SiLU is ruled out only if the identity's squared error is below these fractions of SiLU's, and of a prediction of 0.
MAX_FRACTION_OF_SILU_ERROR = 0.9
MAX_UNEXPLAINED_FRACTION = 0.5


def infer_sppf_activation(tensors: Mapping[str, Tensor]) -> bool:
    """Whether the SPPF with this state dict has the activation. True if its statistics give no evidence."""
    mean, std = tensors["conv1.bn.bias"].double(), tensors["conv1.bn.weight"].double().abs()
    weight = tensors["conv2.conv.weight"].double().flatten(1)
    whitening = _compute_whitening(weight, std)
    running_mean = whitening @ tensors["conv2.bn.running_mean"].double()
    direct_weight, *pool_weights = (whitening @ weight).T.chunk(BRANCH_COUNT)
    quantiles = torch.special.ndtri((torch.arange(QUANTILE_COUNT) + 0.5) / QUANTILE_COUNT)[:, None]
    pooled_quantiles = torch.linspace(0, MAX_POOL_SHIFT, SHIFT_COUNT)[:, None, None] + POOLED_STD * quantiles

    def compute_least_error(activation: Callable[[Tensor], Tensor]) -> float:
        errors = running_mean - activation(mean + std * quantiles).mean(dim=0) @ direct_weight
        pooled_means = activation(mean + std * pooled_quantiles).mean(dim=1)
        for pool_weight in pool_weights:  # Each pool adds an axis of candidate shifts.
            errors = errors[..., None, :] - pooled_means @ pool_weight
        return errors.square().sum(dim=-1).min().item()

    max_error = min(
        MAX_FRACTION_OF_SILU_ERROR * compute_least_error(functional.silu),
        MAX_UNEXPLAINED_FRACTION * running_mean.square().sum().item(),
    )
    return compute_least_error(torch.clone) >= max_error


def _compute_whitening(weight: Tensor, std: Tensor) -> Tensor:
    """The matrix that gives the errors of the predicted running mean a unit covariance."""
    branch_weights = weight.unflatten(1, (BRANCH_COUNT, -1)) * std
    noise_loadings = (weight.new_tensor(BRANCH_NOISE).T @ branch_weights).flatten(1)
    variances, axes = torch.linalg.eigh(noise_loadings @ noise_loadings.T)
    return axes.T * (variances + 1e-4 * variances.mean() + 1e-12).rsqrt()[:, None]

"""Convolutions' gradients by matrix products. On large feature maps, oneDNN's AVX2 kernels take far longer."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

PATCHES_PER_THREAD = 4096
# With fewer input channels, Winograd's additions cost more than the products that they save.
WINOGRAD_CHANNELS = 64


def select_gradient_mode(device: torch.device) -> AbstractContextManager:
    """A context for the forward pass, on the kind of CPU where the gain has been measured."""
    on_avx2 = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX2"
    return MatrixProductGradients() if on_avx2 else nullcontext()


class MatrixProductGradients(TorchFunctionMode):
    """Takes over the backward pass of dense channels-last convolutions."""

    def __torch_function__(self, func: Callable, types: object, args: Sequence = (), kwargs: dict | None = None) -> Any:
        if func is torch.conv2d and len(args) == 7 and not torch.is_autocast_enabled("cpu"):
            images, weight, bias, stride, padding, dilation, groups = args
            if (groups, dilation) == (1, (1, 1)) and isinstance(padding, tuple) and images.stride(1) == 1:
                return _Convolution.apply(images, weight, bias, stride, padding)
        return func(*args, **(kwargs or {}))


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor | None, stride: tuple, padding: tuple) -> Tensor:
        ctx.save_for_backward(images, weight)
        ctx.geometry = stride, padding
        return torch.conv2d(images, weight, bias, stride, padding)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        images, weight = ctx.saved_tensors
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        needs_images, needs_weight, needs_bias = ctx.needs_input_grad[:3]
        return (
            _compute_input_gradient(gradient, images, weight, *ctx.geometry) if needs_images else None,
            _compute_weight_gradient(gradient, images, weight.shape[2:], *ctx.geometry) if needs_weight else None,
            gradient.sum(dim=(0, 2, 3)) if needs_bias else None,
            None,
            None,
        )


def _compute_input_gradient(gradient: Tensor, images: Tensor, weight: Tensor, stride: tuple, padding: tuple) -> Tensor:
    if (weight.shape[2:], stride, padding) == ((1, 1), (1, 1), (0, 0)):
        return (gradient.permute(0, 2, 3, 1) @ weight.flatten(1)).permute(0, 3, 1, 2)
    geometry = stride, padding, [1, 1], False, [0, 0], 1
    return torch.ops.aten.convolution_backward(gradient, images, weight, None, *geometry, [True, False, False])[0]


def _compute_weight_gradient(
    gradient: Tensor, images: Tensor, kernel: Sequence[int], stride: tuple, padding: tuple
) -> Tensor:
    """The sum over output pixels of gradient x input patch."""
    bands = _iter_bands(gradient, images, kernel[0], stride[0], padding)
    outputs, inputs = gradient.shape[1], images.shape[1]
    if (kernel, stride) == ((3, 3), (1, 1)) and gradient.shape[3] % 2 == 0 and inputs >= WINOGRAD_CHANNELS:
        return _sum_with_winograd(bands, gradient.new_zeros(4, outputs, 3, inputs)).permute(0, 3, 1, 2)
    total = gradient.new_zeros(outputs, *kernel, inputs)
    for pixels, band in bands:
        patches = pixels.unfold(1, kernel[0], stride[0]).unfold(2, kernel[1], stride[1])
        _add_products(total, band, patches.permute(0, 1, 2, 4, 5, 3))
    return total.permute(0, 3, 1, 2)


def _sum_with_winograd(bands: Iterator[tuple[Tensor, Tensor]], totals: Tensor) -> Tensor:
    """Winograd's F(3, 2) along the rows: two neighbouring outputs take four products, not six."""
    for pixels, band in bands:
        left, right = band[:, :, 0::2], band[:, :, 1::2]
        a, b, c, d = pixels.unfold(2, 4, 2).unbind(-1)
        factors = (left, a - c), (left + right, b + c), (left - right, c - b), (right, d - b)
        for total, (outer, inner) in zip(totals, factors, strict=True):
            _add_products(total, outer, inner.unfold(1, 3, 1).transpose(3, 4))
    first, second, third, fourth = totals
    mean = (second + third) / 2
    return torch.stack([first + mean, (second - third) / 2, mean + fourth], dim=2)


def _add_products(total: Tensor, gradient: Tensor, patches: Tensor) -> None:
    total = total.flatten(1)
    total.addmm_(gradient.reshape(-1, len(total)).T, patches.reshape(-1, total.shape[1]))


def _iter_bands(
    gradient: Tensor, images: Tensor, kernel: int, stride: int, padding: tuple
) -> Iterator[tuple[Tensor, Tensor]]:
    """Padded input rows and their outputs' gradient, channels last, few enough for their patches to stay cached."""
    height, width = gradient.shape[2:]
    rows_per_band = max(PATCHES_PER_THREAD * torch.get_num_threads() // width, 1)
    images_per_band = max(rows_per_band // height, 1)
    for sources, targets in zip(images.split(images_per_band), gradient.split(images_per_band), strict=True):
        pixels, targets = sources.permute(0, 2, 3, 1), targets.permute(0, 2, 3, 1)
        if any(padding):
            pixels = functional.pad(pixels, (0, 0, padding[1], padding[1], padding[0], padding[0]))
        for top in range(0, height, rows_per_band):
            bottom = top + rows_per_band
            yield pixels[:, top * stride : (bottom - 1) * stride + kernel], targets[:, top:bottom]

"""Replaces `mmcv._ext`, the compiled operators that `mmcv-lite` lacks and mmdet imports."""

import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import NoReturn

import torch
from torch import Tensor
from torch.nn import functional
from torchvision import ops

from uav_yolo.core.errors import UserError

MODULE_NAME = "mmcv._ext"


class _FallbackOperators(ModuleType):
    @staticmethod
    def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
        # mmcv's offset widens every box by that many pixels.
        offset_boxes = boxes.float() + boxes.new_tensor([0, 0, offset, offset])
        return ops.nms(offset_boxes, scores.float(), iou_threshold)

    # On CUDA, and only there, MMDetection calls the operators below. They return their results in their arguments.

    @staticmethod
    def sigmoid_focal_loss_forward(
        logits: Tensor, labels: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
    ) -> None:
        output.copy_(_compute_focal_loss(logits, labels, weight, gamma, alpha))

    @staticmethod
    @torch.enable_grad()
    def sigmoid_focal_loss_backward(
        logits: Tensor, labels: Tensor, weight: Tensor, gradient: Tensor, gamma: float, alpha: float
    ) -> None:
        logits = logits.detach().requires_grad_()
        loss = _compute_focal_loss(logits, labels, weight, gamma, alpha)
        gradient.copy_(torch.autograd.grad(loss.sum(), logits)[0])

    @staticmethod
    def ms_deform_attn_forward(
        values: Tensor, shapes: Tensor, _start_indices: Tensor, locations: Tensor, weights: Tensor, im2col_step: int
    ) -> Tensor:
        from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch  # It imports this module.

        return multi_scale_deformable_attn_pytorch(values, shapes, locations, weights)

    @torch.enable_grad()
    def ms_deform_attn_backward(
        self,
        values: Tensor,
        shapes: Tensor,
        start_indices: Tensor,
        locations: Tensor,
        weights: Tensor,
        output_gradient: Tensor,
        *input_gradients: Tensor,
        im2col_step: int,
    ) -> None:
        values, locations, weights = (tensor.detach().requires_grad_() for tensor in (values, locations, weights))
        output = self.ms_deform_attn_forward(values, shapes, start_indices, locations, weights, im2col_step)
        gradients = torch.autograd.grad(output, (values, locations, weights), output_gradient)
        for target, gradient in zip(input_gradients, gradients, strict=True):
            target.copy_(gradient)

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        if name.startswith("__"):
            raise AttributeError(name)

        def raise_missing_operator(*_args: object, **_kwargs: object) -> NoReturn:
            advice = "Install the full mmcv: pip uninstall mmcv-lite && pip install --no-build-isolation mmcv==2.0.1"
            if "roi_align" in name:
                advice = "Set use_torchvision=True on the RoIAlign layer."
            raise UserError(f"This config needs mmcv's compiled operator '{name}', which mmcv-lite lacks. {advice}")

        return raise_missing_operator


def _compute_focal_loss(logits: Tensor, labels: Tensor, weight: Tensor, gamma: float, alpha: float) -> Tensor:
    """The label after the last class is the background. `weight` is empty, or has a value for each label."""
    targets = functional.one_hot(labels, logits.shape[1] + 1)[:, :-1].to(logits)
    loss = ops.sigmoid_focal_loss(logits, targets, alpha, gamma)
    return loss * weight[labels, None] if weight.numel() else loss


def install_fallback_operators() -> None:
    if importlib.util.find_spec(MODULE_NAME) is None:
        module = _FallbackOperators(MODULE_NAME)
        module.__spec__ = importlib.machinery.ModuleSpec(MODULE_NAME, loader=None)
        sys.modules[MODULE_NAME] = module

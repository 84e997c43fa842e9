"""Muon (Jordan et al., 2024) for convolutional networks."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from mmyolo.registry import OPTIMIZERS
from torch import Tensor

from uav_yolo.device import has_native_bfloat16

NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.7750, 2.0315
NEWTON_SCHULZ_STEPS = 5
# From this ratio of columns to rows, iterating on the Gram matrix takes fewer multiplications.
MIN_GRAM_ASPECT_RATIO = 2
ADAM_UPDATE_RMS = 0.2


@OPTIMIZERS.register_module()
class MuonWithAdam(torch.optim.AdamW):
    """Orthogonalised momentum for kernels, and AdamW for the other parameters.

    Kernels are the parameters of groups whose `role` is "kernel" and, in groups without a role, those with two or
    more dimensions. PyTorch's own Muon takes matrices only, and needs bfloat16, which many CPUs only emulate.
    Updates are scaled to the size of Adam's, so that one learning rate serves both.
    """

    def __init__(
        self,
        params: Iterable[dict],
        lr: float,
        weight_decay: float = 0,
        kernel_momentum: float = 0.95,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, lr=lr, weight_decay=weight_decay, betas=(0.9, 0.99), fused=fused)
        self.kernel_momentum = kernel_momentum
        device = self.param_groups[0]["params"][0].device
        self._orthogonalisation_dtype = torch.bfloat16 if has_native_bfloat16(device) else None

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            kernels_by_shape = defaultdict(list)
            for parameter in group["params"]:
                is_kernel = group["role"] == "kernel" if "role" in group else parameter.ndim > 1
                if is_kernel and parameter.grad is not None:
                    kernels_by_shape[parameter.shape].append(parameter)
            for kernels in kernels_by_shape.values():
                self._step_kernels(kernels, group["lr"], group["weight_decay"])
        super().step()

    def _step_kernels(self, kernels: list[Tensor], lr: float | Tensor, weight_decay: float) -> None:
        gradients = [kernel.grad for kernel in kernels if kernel.grad is not None]
        velocities = [self._get_velocity(kernel) for kernel in kernels]
        momentum: float | Tensor = self.kernel_momentum
        # GradScaler leaves it to a fused optimiser to skip a step whose float16 gradients have overflowed.
        if (found_inf := getattr(self, "found_inf", None)) is not None:
            has_overflowed = found_inf.reshape(()) > 0
            gradients = [gradient.masked_fill(has_overflowed, 0) for gradient in gradients]
            lr, momentum = lr * ~has_overflowed, torch.where(has_overflowed, 1.0, momentum)
        torch._foreach_mul_(velocities, momentum)
        torch._foreach_add_(velocities, gradients)
        directions = torch.stack(torch._foreach_add(gradients, velocities, alpha=self.kernel_momentum))
        matrices = directions.flatten(2).to(self._orthogonalisation_dtype or directions.dtype)
        step_size = lr * (ADAM_UPDATE_RMS * max(matrices.shape[1:]) ** 0.5)
        updates = orthogonalise(matrices).to(directions.dtype) * step_size
        torch._foreach_mul_(kernels, 1 - lr * weight_decay)
        torch._foreach_sub_(kernels, updates.reshape(directions.shape).unbind())
        for kernel in kernels:
            # AdamW skips a parameter without a gradient.
            kernel.grad = None

    def _get_velocity(self, kernel: Tensor) -> Tensor:
        state = self.state[kernel]
        if "momentum" not in state:
            # Adam expects a step count in every state that it loads.
            state.update(step=torch.tensor(0.0), momentum=torch.zeros_like(kernel))
        return state["momentum"]


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of each matrix in a batch near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    # The Gram matrix squares the condition number, for which bfloat16 has too few digits.
    if matrices.dtype != torch.bfloat16 and matrices.shape[2] >= MIN_GRAM_ASPECT_RATIO * matrices.shape[1]:
        return _compute_newton_schulz_factor(matrices @ matrices.mT) @ matrices
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices


def _compute_newton_schulz_factor(gram: Tensor) -> Tensor:
    """The product of the square matrices by which the iteration multiplies a matrix with this `gram` matrix."""
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS

    def compute_step_factor(gram: Tensor) -> Tensor:
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        polynomial.diagonal(dim1=1, dim2=2).add_(linear)
        return polynomial

    product = step_factor = compute_step_factor(gram)
    for _ in range(NEWTON_SCHULZ_STEPS - 1):
        gram = step_factor @ gram @ step_factor
        step_factor = compute_step_factor(gram)
        product = step_factor @ product
    return product

"""The forward pass, loss and backward pass with fixed shapes and addresses, as a graph needs them."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial

import torch
from mmengine.dist import all_reduce
from mmengine.logging import MMLogger
from torch import Tensor

from uav_yolo.core.fallback import log_fallback
from uav_yolo.device import is_cuda, upload
from uav_yolo.inference.runtimes.cuda_graphs import CapturedGraph
from uav_yolo.models.detector import ScaledYOLO
from uav_yolo.models.heads.grid import make_square_levels
from uav_yolo.models.heads.targets import Capacity, Targets
from uav_yolo.models.preprocessor import to_network_input
from uav_yolo.training.acceleration.attribute_snapshot import AttributeSnapshot
from uav_yolo.training.acceleration.self_check import (
    MismatchError,
    check_close,
    compute_relative_error,
    preserve_state,
)
from uav_yolo.training.distillation import Teacher
from uav_yolo.training.optim.wrapper import SummingOptimWrapper

# Capacities are powers of two from these up, so that a run needs few graphs and never drops a box.
MIN_ROW_COUNT = 1024
MIN_CAPACITY = Capacity(pairs=1 << 16, boxes_per_image=256)
# Gradients may differ from eager ones by this multiple of what rounding changes, plus the minimum.
SENSITIVITY_FACTOR = 3
MIN_GRADIENT_TOLERANCE = 0.02
# A zero or doubled gradient has an error of 1.
MAX_NORM_TOLERANCE = 0.5
# Rounding can move an anchor to another box, which changes a loss by a step.
LOSS_TOLERANCE = 0.05
# An untrained network amplifies rounding most, so a compiled one is checked again after this many batches.
RECHECK_BATCH_COUNT = 300
# If hooks change the model again within this many batches, recording would cost more than it saves.
MIN_BATCHES_BETWEEN_CHANGES = 20

type Losses = dict[str, Tensor]
type HeadOutputs = tuple[Tensor, Tensor]
type Network = Callable[[Tensor], tuple[HeadOutputs, HeadOutputs | None]]


class StaticStep:
    """Adds each batch's gradient to one buffer: on CUDA by replaying a graph, elsewhere by the same code.

    The first batch's losses and gradient are compared with eager ones. So are the losses of each further graph.
    On a failure or a mismatch the step drops compilation, and then capture. If a hook changes the model's
    attributes, the graphs are recorded and checked again.

    Attributes:
        gradient_sum: All parameters' gradients since it was last zeroed, flat.
        trainable_indices: Those of the optimiser's parameters that no hook has frozen.
    """

    def __init__(
        self,
        model: ScaledYOLO,
        optim_wrapper: SummingOptimWrapper,
        batch_size: int,
        side: int,
        compiled: bool,
        teacher: Teacher | None = None,
    ) -> None:
        self._model, self._optim_wrapper, self._teacher = model, optim_wrapper, teacher
        self._levels = make_square_levels(side, model.bbox_head.featmap_strides)
        self._device = device = optim_wrapper.device
        self._images = torch.zeros(batch_size, side, side, 3, dtype=torch.uint8, device=device).permute(0, 3, 1, 2)
        sizes = [parameter.numel() for parameter in optim_wrapper.parameters]
        self.gradient_sum = torch.zeros(sum(sizes), device=device, dtype=optim_wrapper.parameters[0].dtype)
        self._gradients = [
            part.as_strided(parameter.shape, parameter.stride())
            for part, parameter in zip(self.gradient_sum.split(sizes), optim_wrapper.parameters, strict=True)
        ]
        self.is_compiled, self.is_captured = compiled, is_cuda(device)
        self._compiled_network = torch.compile(self._run_network, dynamic=False) if compiled else None
        self._static_targets: dict[tuple[int, Capacity], Targets] = {}
        self._graphs: dict[tuple[int, Capacity | None], CapturedGraph[Losses]] = {}
        self._is_gradient_checked = False
        self._attributes = AttributeSnapshot(model, model.bbox_head.assigner)
        self._batch_count, self._last_change_batch = 0, -MIN_BATCHES_BETWEEN_CHANGES
        self.trainable_indices = self._find_trainable_indices()

    def __call__(self, batch: dict) -> Losses:
        self._batch_count += 1
        if self._attributes.refresh():
            self._handle_model_change()
        if self.is_compiled and self._batch_count == RECHECK_BATCH_COUNT:
            self._discard_graphs()
        self._images.copy_(batch["inputs"])
        targets = self._upload_targets(batch["data_samples"]["bboxes_labels"])
        while self._is_check_due(targets):
            if not self._check(targets):
                return self._accumulate(targets, self._run_network)
        return {name: value.clone() for name, value in self._run_accelerated(targets).items()}

    def average_gradients(self) -> None:
        all_reduce(self.gradient_sum, "mean")

    def assign_gradients(self) -> None:
        """Make each trainable parameter's `grad` a view of `gradient_sum`."""
        for parameter, gradient in zip(self._optim_wrapper.parameters, self._gradients, strict=True):
            parameter.grad = gradient if parameter.requires_grad else None

    def _find_trainable_indices(self) -> list[int]:
        return [index for index, parameter in enumerate(self._optim_wrapper.parameters) if parameter.requires_grad]

    def _handle_model_change(self) -> None:
        self.trainable_indices = self._find_trainable_indices()
        self._discard_graphs()
        is_frequent = self._batch_count - self._last_change_batch < MIN_BATCHES_BETWEEN_CHANGES
        while is_frequent and (self.is_compiled or self.is_captured):
            self._fall_back(MismatchError("the model's attributes change every few batches"))
        # The first change may only be the loop's switch to training mode.
        if self._batch_count > 1:
            self._last_change_batch = self._batch_count

    def _discard_graphs(self) -> None:
        """Free their memory, which leaves room for the eager passes of a full check."""
        self._graphs.clear()
        self._is_gradient_checked = False

    def _upload_targets(self, rows: Tensor) -> Targets:
        required = self._model.bbox_head.assigner.compute_capacity(rows, self._levels)
        capacity = Capacity(*map(_round_up_to_power_of_two, required, MIN_CAPACITY, strict=True))
        row_count = _round_up_to_power_of_two(len(rows), MIN_ROW_COUNT)
        padded = rows.new_zeros(row_count, rows.shape[1])
        padded[: len(rows)] = rows
        padded[len(rows) :, 0] = len(self._images)
        uploaded = upload(padded.numpy(), self._device)
        targets = self._static_targets.setdefault((row_count, capacity), Targets(uploaded, capacity))
        targets.rows.copy_(uploaded)
        return targets

    def _run_network(self, images: Tensor) -> tuple[HeadOutputs, HeadOutputs | None]:
        outputs = self._model.bbox_head(self._model.extract_feat(to_network_input(images)))
        return outputs, self._teacher(images) if self._teacher else None

    def _compute_losses(self, targets: Targets, network: Network) -> Losses:
        with self._optim_wrapper.autocast():
            outputs, teacher_outputs = network(self._images)
            targets = targets._replace(teacher=teacher_outputs)
            losses = self._model.bbox_head.compute_losses(*outputs, self._levels, targets)
        return {"loss": torch.stack(list(losses.values())).sum(), **losses}

    def _accumulate(self, targets: Targets, network: Network) -> Losses:
        """What a graph replays. It neither reads from the device nor copies to it."""
        losses = self._compute_losses(targets, network)
        scaled_loss = self._optim_wrapper.scale_loss(losses["loss"])
        parameters = [self._optim_wrapper.parameters[index] for index in self.trainable_indices]
        gradients = torch.autograd.grad(scaled_loss, parameters, materialize_grads=True)
        torch._foreach_add_([self._gradients[index] for index in self.trainable_indices], gradients)
        return {name: value.detach() for name, value in losses.items()}

    def _run_accelerated(self, targets: Targets) -> Losses:
        accumulate = partial(self._accumulate, targets, self._compiled_network or self._run_network)
        if not self.is_captured:
            return accumulate()
        key = len(targets.rows), targets.capacity
        if key not in self._graphs:
            # Only before the first graph: beside a graph's memory, a pass would need as much again.
            if not self._graphs:
                with self._preserve_state():
                    accumulate()
            self._graphs[key] = CapturedGraph(accumulate, self._device, next(iter(self._graphs.values()), None))
        return self._graphs[key]()

    def _is_check_due(self, targets: Targets) -> bool:
        is_new_graph = self.is_captured and (len(targets.rows), targets.capacity) not in self._graphs
        is_due = is_new_graph or not self._is_gradient_checked
        return is_due and (self.is_compiled or self.is_captured)

    def _check(self, targets: Targets) -> bool:
        """Compare with the eager step, and fall back on a failure. False if the eager result is no reference."""
        with self._preserve_state(), torch.no_grad():
            expected_losses = _stack(self._compute_losses(targets, self._run_network))
        reference = None if self._is_gradient_checked else self._compute_reference_gradient(targets)
        # float16 overflows in the first batches, until the loss scale has settled.
        if not all(tensor.isfinite().all() for tensor in (expected_losses, *(reference or ()))):
            return False
        try:
            with self._preserve_state():
                self.gradient_sum.zero_()
                check_close("losses", _stack(self._run_accelerated(targets)), expected_losses, LOSS_TOLERANCE)
                if reference:
                    self._check_gradient(*reference)
        except Exception as error:  # Compilers and drivers raise every kind of exception.
            self._fall_back(error)
        else:
            self._is_gradient_checked = True
        return True

    def _check_gradient(self, expected: Tensor, perturbed: Tensor) -> None:
        def compute_tolerance(perturbed: Tensor, expected: Tensor) -> float:
            return SENSITIVITY_FACTOR * compute_relative_error(perturbed, expected) + MIN_GRADIENT_TOLERANCE

        check_close("gradient", self.gradient_sum, expected, compute_tolerance(perturbed, expected))
        # In bfloat16, rounding can change the gradient's direction entirely, but not each parameter's norm.
        sizes = [gradient.numel() for gradient in self._gradients]
        norms, expected_norms, perturbed_norms = (
            torch.stack(torch._foreach_norm(flat.split(sizes))) for flat in (self.gradient_sum, expected, perturbed)
        )
        tolerance = min(compute_tolerance(perturbed_norms, expected_norms), MAX_NORM_TOLERANCE)
        check_close("gradient norms", norms, expected_norms, tolerance)

    def _compute_reference_gradient(self, targets: Targets) -> tuple[Tensor, Tensor]:
        """The eager gradient, and a second one that differs from it as rounding allows.

        A graph replays the eager kernels, so only their summation order differs. Compiled kernels round
        differently, which perturbing the weights by the precision's rounding error imitates.
        """
        parameters = self._optim_wrapper.parameters

        def compute_gradient() -> Tensor:
            with self._preserve_state():
                self.gradient_sum.zero_()
                self._accumulate(targets, self._run_network)
                return self.gradient_sum.clone()

        expected = compute_gradient()
        with preserve_state(parameters):
            epsilon = self._optim_wrapper.rounding_error if self.is_compiled else 0
            with torch.no_grad():
                for parameter in parameters:
                    parameter.mul_(torch.empty_like(parameter).uniform_(1 - epsilon, 1 + epsilon))
            return expected, compute_gradient()

    def _fall_back(self, error: Exception) -> None:
        self._discard_graphs()
        if self.is_compiled:
            self.is_compiled, self._compiled_network = False, None
            log_fallback("Training continues without torch.compile", error, MMLogger.get_current_instance())
        else:
            self.is_captured = False
            log_fallback(
                "Training continues with the eager step, without a CUDA graph", error, MMLogger.get_current_instance()
            )

    def _preserve_state(self) -> AbstractContextManager[None]:
        return preserve_state([self.gradient_sum, *self._model.buffers()])


def _stack(losses: Losses) -> Tensor:
    return torch.stack(list(losses.values()))


def _round_up_to_power_of_two(value: int, minimum: int) -> int:
    return max(1 << (value - 1).bit_length(), minimum)

"""The exponential moving average (EMA) of the weights, which validation and the weights file use."""

import copy
import math

import torch
from mmengine.dist import all_reduce, get_world_size
from torch import Tensor, nn


class ModelEMA:
    """An EMA of parameters and BatchNorm statistics.

    The decay rises towards `decay` over about `ramp_steps` updates, so that the initial weights soon lose their
    share. Given a `span`, it instead averages over about that fraction of the steps so far, for any run length.
    """

    def __init__(
        self, source: nn.Module, decay: float = 0.9999, ramp_steps: int = 2000, span: float | None = None
    ) -> None:
        self.model = copy.deepcopy(source).eval().requires_grad_(False)
        self.updates = 0
        self.averaged_tensors = _get_float_tensors(self.model)
        self._source_tensors = _get_float_tensors(source)
        self._decay = decay
        self._ramp_steps = ramp_steps
        self._span = span
        # A tensor, so that a CUDA graph reads the current value.
        self._source_weight = self.averaged_tensors[0].new_zeros(())

    def update(self) -> None:
        self.advance()
        self.apply()

    def advance(self) -> None:
        """The host's part of an update: count it, and set its decay."""
        self.updates += 1
        if self._span:
            decay = 1 - 1 / (1 + self._span * self.updates)
        else:
            decay = self._decay * (1 - math.exp(-self.updates / self._ramp_steps))
        self._source_weight.fill_(1 - decay)

    def apply(self) -> None:
        """The device's part of an update."""
        differences = torch._foreach_sub(self._source_tensors, self.averaged_tensors)
        torch._foreach_mul_(differences, self._source_weight)
        torch._foreach_add_(self.averaged_tensors, differences)


def sync_batch_norm_statistics(model: nn.Module) -> None:
    """Give every rank the mean BatchNorm statistics, so that all validate the model that is saved."""
    statistics = [tensor for name, tensor in model.named_buffers() if name.endswith(("running_mean", "running_var"))]
    if get_world_size() > 1 and statistics:
        concatenated = torch.cat(statistics)
        all_reduce(concatenated, "mean")
        torch._foreach_copy_(statistics, concatenated.split([len(tensor) for tensor in statistics]))


def _get_float_tensors(model: nn.Module) -> list[Tensor]:
    """A shared tensor is listed once. Updated once for each of its names, its average would diverge."""
    tensors_by_id = {id(tensor): tensor for tensor in model.state_dict(keep_vars=True).values()}
    return [tensor.detach() for tensor in tensors_by_id.values() if tensor.is_floating_point()]

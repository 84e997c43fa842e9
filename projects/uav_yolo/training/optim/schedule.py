"""Learning rate and momentum as functions of the position in the run, so that resuming needs no state."""

import math
from dataclasses import dataclass

from torch.optim import Optimizer

from uav_yolo.core.errors import UserError

DECAYS = {"linear": lambda progress: 1 - progress, "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2}


@dataclass(frozen=True)
class Schedule:
    """The settings under `train_cfg.schedule`.

    Attributes:
        decay: How the learning rate falls towards `final_lr_ratio` of the optimiser's.
        every_batch: Lower it after each batch, not each epoch, so that even a short run ends at a low rate.
        warmup_epochs: Over these, but at least `min_warmup_batches`, the rate rises from 0, that of the biases
            moves from `warmup_bias_lr`, and momentum rises from `warmup_momentum`.
        max_warmup_fraction: The warm-up of a short run ends after this fraction of it. None sets no limit.
    """

    decay: str = "cosine"
    every_batch: bool = False
    final_lr_ratio: float = 0.01
    warmup_epochs: float = 3
    min_warmup_batches: int = 100
    warmup_momentum: float = 0.8
    warmup_bias_lr: float = 0.1
    max_warmup_fraction: float | None = None

    def __post_init__(self) -> None:
        if self.decay not in DECAYS:
            raise UserError(f"train_cfg.schedule.decay is {self.decay!r}; choose from {', '.join(DECAYS)}.")
        if self.max_warmup_fraction is not None and not 0 < self.max_warmup_fraction <= 1:
            raise UserError(f"train_cfg.schedule.max_warmup_fraction is {self.max_warmup_fraction}; expected (0, 1].")

    def compute_warmup_progress(self, batch_index: int, batches_per_epoch: int, run_progress: float = 0) -> float:
        """The completed fraction of the warm-up, given that of the run."""
        if not self.warmup_epochs:
            return 1
        warmup_batches = max(round(self.warmup_epochs * batches_per_epoch), self.min_warmup_batches)
        min_progress = run_progress / self.max_warmup_fraction if self.max_warmup_fraction else 0
        return min(max(batch_index / warmup_batches, min_progress), 1)

    def compute_decay_progress(self, batch_index: int, batches_per_epoch: int, epoch_count: int) -> float:
        """The completed fraction of the decay."""
        completed_epochs = batch_index / batches_per_epoch if self.every_batch else batch_index // batches_per_epoch
        return completed_epochs / epoch_count

    def apply(self, optimizer: Optimizer, warmup_progress: float, decay_progress: float) -> None:
        """Set every group's learning rate and momentum."""
        lr_ratio = _lerp(self.final_lr_ratio, 1, DECAYS[self.decay](decay_progress))
        for group in optimizer.param_groups:
            start_lr = self.warmup_bias_lr * group.get("lr_mult", 1) if group.get("role") == "bias" else 0
            group["lr"] = _lerp(start_lr, group.setdefault("initial_lr", group["lr"]) * lr_ratio, warmup_progress)
            if "momentum" in group:
                momentum = group.setdefault("initial_momentum", group["momentum"])
                group["momentum"] = _lerp(min(self.warmup_momentum, momentum), momentum, warmup_progress)


def _lerp(start: float, end: float, weight: float) -> float:
    return start + (end - start) * weight

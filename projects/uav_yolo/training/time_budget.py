"""Fits a run into `--minutes`: the schedule follows the clock, and the final validation has time reserved."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from mmengine.dist import get_world_size

from uav_yolo.core.errors import UserError

# For writing the files and for the interpreter's start and exit. A launcher has its own start and exit.
EXIT_SECONDS, LAUNCHER_SECONDS = 4, 5
VALIDATION_MARGIN = 1.3
MAX_FINAL_VALIDATION_FRACTION = 0.2
MAX_INTERMEDIATE_VALIDATION_FRACTION = 0.05
MIN_PROBE_SECONDS = 1
PROBE_GROWTH_FACTOR = 4


class ValidationCost(NamedTuple):
    setup_seconds: float
    seconds_per_image: float


class TimeBudget:
    """The progress of a schedule, from 0 to 1, that ends `minutes` after `start_time`.

    Every rank must call the same methods in the same order. All of them get the times of rank 0.

    Attributes:
        start_time: A value of `time.monotonic`; by default that at construction.
    """

    def __init__(self, minutes: float) -> None:
        self.progress = 0.0
        self.minutes = minutes
        self.start_time = time.monotonic()
        self._world_size = get_world_size()
        # A host-side group, since a CUDA collective would synchronise the host with the device at each step.
        self._process_group: Any = torch.distributed.new_group(backend="gloo") if self._world_size > 1 else None
        self._usable_seconds = 60 * minutes - EXIT_SECONDS - (LAUNCHER_SECONDS if self._world_size > 1 else 0)
        self._validation_seconds = 0.0
        self._total_validation_seconds = 0.0

    def plan_validation(self, validate: Callable[[int], object], image_count: int) -> int:
        """Reserve time for the final validation, and return how many of the `image_count` images it can have.

        Args:
            validate: Validates on a given number of images, without side effects.
        """
        cost = self._measure_validation_cost(validate, image_count)
        max_seconds = MAX_FINAL_VALIDATION_FRACTION * (self._usable_seconds - self._read_clock())
        affordable_count = math.floor(max_seconds / cost.seconds_per_image)
        image_count = min(max(affordable_count, self._world_size), image_count)
        self._validation_seconds = cost.setup_seconds + image_count * cost.seconds_per_image
        return image_count

    def start_training(self) -> None:
        """Raises `UserError` if no time is left."""
        now = self._read_clock()
        available_seconds = self._usable_seconds - VALIDATION_MARGIN * self._validation_seconds - now
        if available_seconds <= 0:
            required_minutes = self.minutes - available_seconds / 60
            raise UserError(
                f"--minutes {self.minutes:g} leaves no time to train: starting, validating and saving take about "
                f"{required_minutes:.2f} minutes here. Give a larger value."
            )
        # A resumed run takes no longer than the remaining fraction of its schedule.
        self._end_time = now + min(available_seconds, (1 - self.progress) * 60 * self.minutes)
        self._progress_time = now
        self._batch_start_time: float | None = None

    def start_batch(self, reserved_batch_count: float = 0) -> None:
        """Update `progress`. It becomes 1 for the last batch that leaves the time of `reserved_batch_count` more."""
        now = self._read_clock()
        batch_seconds = 0 if self._batch_start_time is None else now - self._batch_start_time
        if now + (2 + reserved_batch_count) * batch_seconds >= self._end_time:
            self.progress = 1
        else:
            elapsed_fraction = (now - self._progress_time) / (self._end_time - self._progress_time)
            self.progress += (1 - self.progress) * elapsed_fraction
        self._batch_start_time = self._progress_time = now

    @property
    def remaining_seconds(self) -> float:
        """The time from the start of the latest batch to the end of training."""
        return max(self._end_time - self._progress_time, 0)

    def validate_if_affordable[Metrics](self, validate: Callable[[], Metrics]) -> Metrics | None:
        """Run an intermediate validation, unless those would take too much of the time so far or of that left."""
        start_time = self._read_clock()
        total_seconds = self._total_validation_seconds + self._validation_seconds
        is_too_late = start_time + 2 * self._validation_seconds > self._end_time
        if is_too_late or total_seconds > MAX_INTERMEDIATE_VALIDATION_FRACTION * start_time:
            return None
        metrics = validate()
        seconds = self._read_clock() - start_time
        self._total_validation_seconds += seconds
        self._end_time -= VALIDATION_MARGIN * max(seconds - self._validation_seconds, 0)
        self._validation_seconds = max(seconds, self._validation_seconds)
        self._batch_start_time = None
        return metrics

    def _measure_validation_cost(self, validate: Callable[[int], object], image_count: int) -> ValidationCost:
        """Time growing subsets, until the time for the images is distinguishable from that of the setup."""

        def time_validation(count: int) -> float:
            start_time = self._read_clock()
            validate(count)
            return self._read_clock() - start_time

        first_count = count = min(self._world_size, image_count)
        validate(first_count)  # The first call includes imports and one-time initialisation.
        first_seconds = seconds = time_validation(first_count)
        while count < image_count and seconds - first_seconds < MIN_PROBE_SECONDS:
            count = min(PROBE_GROWTH_FACTOR * count, image_count)
            seconds = time_validation(count)
        if seconds - first_seconds < MIN_PROBE_SECONDS:
            return ValidationCost(0, seconds / count)
        seconds_per_image = (seconds - first_seconds) / (count - first_count)
        return ValidationCost(max(seconds - count * seconds_per_image, 0), seconds_per_image)

    def _read_clock(self) -> float:
        """The seconds since `start_time`."""
        seconds = torch.tensor(time.monotonic() - self.start_time, dtype=torch.float64)
        if self._process_group:
            torch.distributed.broadcast(seconds, src=0, group=self._process_group)
        return seconds.item()

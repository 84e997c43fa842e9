"""The interface between `Detector` and the library that runs a network."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

import numpy as np

from uav_yolo.core.detections import Detections
from uav_yolo.core.suppression import Suppression
from uav_yolo.weights.card import ModelCard


@dataclass(frozen=True)
class RuntimeOptions:
    """The arguments of `Detector` that configure its runtime. None selects the default."""

    library: str | None = None
    device: str | None = None
    thread_count: int | None = None
    fast: bool = True
    iou_threshold: float | None = None
    imgsz: int | None = None
    conf: float | None = None
    config: str | os.PathLike[str] | None = None

    def configure_suppression(self, default: Suppression) -> Suppression:
        return default if self.iou_threshold is None else replace(default, iou_threshold=self.iou_threshold)


class Runtime(Protocol):
    """A loaded network, which any number of threads may call.

    Attributes:
        precision: The dtype that the convolutions run in, such as "float32".
        batch_pixels: The preferred number of pixels in a batch; 0 for one image at a time.
        worker_count: The number of concurrent calls that gives the highest throughput.
    """

    card: ModelCard
    batch_pixels: int
    worker_count: int

    @property
    def precision(self) -> str: ...

    def __call__(self, images: Sequence[np.ndarray], conf: float, concurrent: bool = False) -> list[Detections]:
        """Detect in resized, unpadded BGR images of one shape. Boxes are in their pixels, and not clipped.

        Args:
            concurrent: The caller keeps `worker_count` calls in flight, so throughput matters more than latency.
        """


@runtime_checkable
class PhotoRuntime(Protocol):
    """A runtime whose weights prescribe how a whole photo is resized and padded."""

    def detect_photo(self, photo: np.ndarray, long_side: int, conf: float) -> Detections:
        """Detect in a BGR photo of any size, through an input of at most `long_side`. Boxes are in its pixels."""

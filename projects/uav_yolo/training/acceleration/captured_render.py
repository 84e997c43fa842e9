"""The batch augmentation as a CUDA graph."""

from collections.abc import Callable

import torch
from mmengine.logging import MMLogger
from torch import Tensor

from uav_yolo.core.fallback import log_fallback
from uav_yolo.datasets.augmentation.render import Tiles
from uav_yolo.inference.runtimes.cuda_graphs import GraphedFunction
from uav_yolo.training.acceleration.self_check import check_close

# Fused kernels round a few pixels to the neighbouring grey level.
PIXEL_TOLERANCE = 0.01


class CapturedRender:
    """Replaces `AugmentedBatches.render`, unless its first batch differs. Each call overwrites the last images."""

    def __init__(self, render: Callable[[Tiles], Tensor], compiled: bool) -> None:
        def render_fields(*fields: Tensor) -> Tensor:
            return render(Tiles(*fields))

        self._eager = render_fields
        self._selected = GraphedFunction(torch.compile(render_fields, dynamic=False) if compiled else render_fields)
        self._is_checked = False
        self.is_captured = True

    def __call__(self, tiles: Tiles) -> Tensor:
        if not self._is_checked:
            self._is_checked = True
            expected = self._eager(*tiles)
            try:
                check_close("augmented images", self._selected(*tiles), expected, PIXEL_TOLERANCE)
            except Exception as error:  # Compilers and drivers raise every kind of exception.
                self.is_captured = False
                log_fallback(
                    "Augmentation continues eagerly, without a CUDA graph", error, MMLogger.get_current_instance()
                )
        return self._selected(*tiles) if self.is_captured else self._eager(*tiles)

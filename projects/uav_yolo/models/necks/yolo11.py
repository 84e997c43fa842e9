"""The necks of YOLO11 and YOLO26."""

from collections.abc import Sequence
from typing import Any

from mmyolo.registry import MODELS

from uav_yolo.models.layers.c3k2 import select_unit
from uav_yolo.models.layers.graph import NodeOverrides
from uav_yolo.models.necks.pan import PANet
from uav_yolo.models.scaling import YOLO11_SIZES, ModelSize, resolve_scale


@MODELS.register_module()
class YOLO11Neck(PANet):
    """A `PANet` of C3k2 blocks, with YOLO11's sizes. It takes all of `PANet`'s options."""

    sizes = YOLO11_SIZES
    base_repeats = 2

    def __init__(
        self, size: ModelSize, in_channels: Sequence[int], nodes: NodeOverrides | None = None, **options: Any
    ) -> None:
        options.setdefault("block", dict(type="C3k2", unit=select_unit(resolve_scale(size, self.sizes))))
        nodes = {"O5": dict(type="C3k2", unit="c3k"), **(nodes or {})}
        super().__init__(size, in_channels, nodes=nodes, **options)


@MODELS.register_module()
class YOLO26Neck(YOLO11Neck):
    """`YOLO11Neck` with C3k units at every size, and one unit with attention at O5."""

    def __init__(
        self, size: ModelSize, in_channels: Sequence[int], nodes: NodeOverrides | None = None, **options: Any
    ) -> None:
        options.setdefault("block", dict(type="C3k2", unit="c3k"))
        nodes = {"O5": dict(type="C3k2", unit="attention", repeats=1), **(nodes or {})}
        super().__init__(size, in_channels, nodes, **options)

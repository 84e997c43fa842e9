"""The backbone of YOLOv5, YOLOv8, IF-YOLO and Aero-YOLO."""

from collections.abc import Sequence
from typing import Any

from mmyolo.registry import MODELS

from uav_yolo.models.backbones.base import LEVELS, Backbone
from uav_yolo.models.layers.blocks import SPPF
from uav_yolo.models.layers.graph import ModuleSpec, NodeOverrides
from uav_yolo.models.scaling import YOLOV5_SIZES, YOLOV8_SIZES, ModelSize, resolve_scale


@MODELS.register_module()
class YOLOv8Backbone(Backbone):
    """The stem P1, then for k = 2..5 a downsampler Dk, a block Bk and attention Ak, which output level Pk.

    P5 also passes SPPF.

    Args:
        size: A letter, or `dict(depth=, width=, cap=)`.
        downsample: The module at P1 and D2 to D5.
        block: The module at B2 to B5.
        attention: The module at A3, A4 and A5. A2 stays an identity.
        nodes: Overrides for single nodes, such as `dict(D2="IPFA")`.
        outputs: The nodes to return.
        sppf: The options of `SPPF`.
    """

    sizes = YOLOV8_SIZES
    base_repeats = (3, 6, 6, 3)

    def __init__(
        self,
        size: ModelSize,
        downsample: ModuleSpec = "StridedConv",
        block: ModuleSpec = "C2f",
        attention: ModuleSpec | None = None,
        nodes: NodeOverrides | None = None,
        outputs: Sequence[str] = LEVELS,
        sppf: dict | None = None,
    ) -> None:
        super().__init__(nodes)
        scale = resolve_scale(size, self.sizes)
        self.add_downsampler("P1", "image", downsample, scale.compute_channels(1))
        for level, base_count in enumerate(self.base_repeats, start=2):
            width = scale.compute_channels(level)
            self.add_downsampler(f"D{level}", f"P{level - 1}", downsample, width)
            self.add_block(f"B{level}", f"D{level}", block, width, scale.compute_repeats(base_count), residual=True)
            self.add_attention(f"A{level}", f"B{level}", attention if level > 2 else None)
            if level < 5:
                self.add_alias(f"P{level}", f"A{level}")
        self.add_node("P5", SPPF(width, **(sppf or {})), ["A5"], width, stride=32)
        self.set_outputs(outputs)


@MODELS.register_module()
class YOLOv5Backbone(YOLOv8Backbone):
    """The same graph and options, with a 6 x 6 stem, C3 blocks, a deeper B4 and YOLOv5's sizes."""

    sizes = YOLOV5_SIZES
    base_repeats = (3, 6, 9, 3)

    def __init__(
        self, size: ModelSize, block: ModuleSpec = "C3", nodes: NodeOverrides | None = None, **options: Any
    ) -> None:
        stem = dict(type="StridedConv", kernel_size=6)
        super().__init__(size, block=block, nodes={"P1": stem, **(nodes or {})}, **options)

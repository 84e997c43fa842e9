"""The backbone of YOLO11 and YOLO26."""

from collections.abc import Sequence

from mmyolo.registry import MODELS

from uav_yolo.models.backbones.base import LEVELS, Backbone
from uav_yolo.models.layers.blocks import SPPF
from uav_yolo.models.layers.c3k2 import C2PSA, select_unit
from uav_yolo.models.layers.graph import NodeOverrides
from uav_yolo.models.scaling import YOLO11_SIZES, ModelSize, resolve_scale


@MODELS.register_module()
class YOLO11Backbone(Backbone):
    """The nodes of `YOLOv8Backbone` with C3k2 blocks. B2 and B3 double the width; S5 is SPPF, and P5 is C2PSA.

    Args:
        sppf: The options of `SPPF`, which are all that YOLO26 changes.
    """

    def __init__(
        self,
        size: ModelSize,
        sppf: dict | None = None,
        nodes: NodeOverrides | None = None,
        outputs: Sequence[str] = LEVELS,
    ) -> None:
        super().__init__(nodes)
        scale = resolve_scale(size, YOLO11_SIZES)
        repeats = scale.compute_repeats(2)
        self.add_downsampler("P1", "image", "StridedConv", scale.compute_channels(1))
        for level in range(2, 6):
            self.add_downsampler(f"D{level}", f"P{level - 1}", "StridedConv", scale.compute_channels(level))
            if level < 4:
                block, width = dict(unit=select_unit(scale), expansion=0.25), scale.compute_channels(level + 1)
            else:
                block, width = dict(unit="c3k"), scale.compute_channels(level)
            self.add_block(f"B{level}", f"D{level}", dict(type="C3k2", **block), width, repeats, residual=True)
            self.add_attention(f"A{level}", f"B{level}", None)
            if level < 5:
                self.add_alias(f"P{level}", f"A{level}")
        self.add_node("S5", SPPF(width, **(sppf or {})), ["A5"], width, stride=32)
        self.add_node("P5", C2PSA(width, repeats), ["S5"], width, stride=32)
        self.set_outputs(outputs)

"""The neck of TPH-YOLOv5."""

from collections.abc import Sequence

from mmyolo.models.layers import SPPFBottleneck
from mmyolo.registry import MODELS

from uav_yolo.models.layers.conv import CONV_OPTIONS
from uav_yolo.models.layers.graph import NodeOverrides
from uav_yolo.models.necks.base import Neck
from uav_yolo.models.scaling import YOLOV5_SIZES, ModelSize, resolve_scale

POOL_SIZES_BY_LEVEL = {2: (5, 9, 13), 3: (5, 9, 13), 4: (3, 7, 11), 5: (3, 5, 7)}


@MODELS.register_module()
class TPHNeck(Neck):
    """`YOLOv5Neck` with four levels and links from the backbone.

    Each output Ok is CBAM of a block Bk, which follows spatial pyramid pooling Sk. B5 is a transformer.
    """

    def __init__(self, size: ModelSize, in_channels: Sequence[int], nodes: NodeOverrides | None = None) -> None:
        super().__init__(in_channels, finest_level=2, overrides=nodes)
        scale = resolve_scale(size, YOLOV5_SIZES)
        repeats = scale.compute_repeats(3)

        self.add_alias("T5", "P5")
        for level in (4, 3, 2):
            self.add_conv(f"R{level + 1}", f"T{level + 1}", scale.compute_channels(level))
            self.add_concat(f"J{level}", [f"R{level + 1}", f"P{level}"])
            if level > 2:
                self.add_block(f"T{level}", f"J{level}", "C3", scale.compute_channels(level), repeats)
        self._add_output(2, "J2", scale.compute_channels(2), repeats)
        for level in (3, 4, 5):
            self.add_downsampler(f"N{level}", f"O{level - 1}", "StridedConv")
            links = [f"P{level}"] if level < 5 else []
            self.add_concat(f"K{level}", [f"N{level}", f"R{level}", *links])
            self._add_output(level, f"K{level}", scale.compute_channels(level), repeats)
        self.set_outputs(["O2", "O3", "O4", "O5"])

    def _add_output(self, level: int, source: str, channels: int, repeats: int) -> None:
        pooling = SPPFBottleneck(self.nodes[source].channels, channels, POOL_SIZES_BY_LEVEL[level], **CONV_OPTIONS)
        self.add_node(f"S{level}", pooling, [source], channels, stride=2**level)
        self.add_block(f"B{level}", f"S{level}", "C3TR" if level == 5 else "C3", channels, repeats)
        self.add_attention(f"O{level}", f"B{level}", "CBAM")

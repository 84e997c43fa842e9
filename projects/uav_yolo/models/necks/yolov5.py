"""The neck of YOLOv5 and YOLOv5u."""

from collections.abc import Sequence

from mmyolo.registry import MODELS

from uav_yolo.models.layers.graph import NodeOverrides
from uav_yolo.models.necks.base import Neck
from uav_yolo.models.scaling import YOLOV5_SIZES, ModelSize, resolve_scale


@MODELS.register_module()
class YOLOv5Neck(Neck):
    """A three-level `PANet` of C3 blocks, in which Rk reduces a level's channels before both paths read it."""

    def __init__(self, size: ModelSize, in_channels: Sequence[int], nodes: NodeOverrides | None = None) -> None:
        super().__init__(in_channels, finest_level=3, overrides=nodes)
        scale = resolve_scale(size, YOLOV5_SIZES)
        repeats = scale.compute_repeats(3)

        self.add_alias("T5", "P5")
        for level in (4, 3):
            self.add_conv(f"R{level + 1}", f"T{level + 1}", scale.compute_channels(level))
            self.add_concat(f"J{level}", [f"R{level + 1}", f"P{level}"])
            self.add_block(
                "O3" if level == 3 else f"T{level}", f"J{level}", "C3", scale.compute_channels(level), repeats
            )
        for level in (4, 5):
            self.add_downsampler(f"N{level}", f"O{level - 1}", "StridedConv")
            self.add_concat(f"K{level}", [f"N{level}", f"R{level}"])
            self.add_block(f"O{level}", f"K{level}", "C3", scale.compute_channels(level), repeats)
        self.set_outputs(["O3", "O4", "O5"])

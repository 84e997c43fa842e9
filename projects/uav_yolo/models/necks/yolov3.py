"""The neck of YOLOv3u."""

from collections.abc import Sequence

from mmyolo.registry import MODELS

from uav_yolo.models.necks.base import Neck
from uav_yolo.models.scaling import YOLOV5_SIZES, ModelSize, resolve_scale


@MODELS.register_module()
class YOLOv3uNeck(Neck):
    """A top-down path only, with a branch to the head at each level. The published network is size l."""

    def __init__(self, size: ModelSize, in_channels: Sequence[int]) -> None:
        super().__init__(in_channels, finest_level=3)
        scale = resolve_scale(size, YOLOV5_SIZES)
        c2, c3, c4, c5 = (scale.compute_channels(level) for level in (2, 3, 4, 5))

        self.add_block("B5", "P5", "Bottlenecks", c5, repeats=1)
        self.add_conv("narrow5", "B5", c4)
        self.add_conv("widen5", "narrow5", c5, kernel_size=3)
        self.add_conv("T5", "widen5", c4)
        self.add_conv("O5", "T5", c5, kernel_size=3)

        self.add_conv("R5", "T5", c3)
        self.add_concat("J4", ["R5", "P4"])
        self.add_block("B4", "J4", "Bottlenecks", c4, repeats=2)
        self.add_conv("T4", "B4", c3)
        self.add_conv("O4", "T4", c4, kernel_size=3)

        self.add_conv("R4", "T4", c2)
        self.add_concat("J3", ["R4", "P3"])
        self.add_block("O3", "J3", "Bottlenecks", c3, repeats=3)
        self.set_outputs(["O3", "O4", "O5"])

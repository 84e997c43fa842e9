"""The backbone of YOLOv3u."""

from mmyolo.registry import MODELS

from uav_yolo.models.backbones.base import LEVELS, Backbone
from uav_yolo.models.scaling import YOLOV5_SIZES, ModelSize, resolve_scale


@MODELS.register_module()
class YOLOv3Backbone(Backbone):
    """Darknet-53 with both kernels of a unit 3 x 3. The published network is size l."""

    def __init__(self, size: ModelSize) -> None:
        super().__init__()
        scale = resolve_scale(size, YOLOV5_SIZES)
        self.add_conv("P0", "image", scale.compute_channels(1) // 2, kernel_size=3)
        for level, base_count in enumerate((1, 2, 8, 8, 4), start=1):
            width = scale.compute_channels(level)
            self.add_downsampler(f"D{level}", f"P{level - 1}", "StridedConv", width)
            self.add_block(
                f"P{level}", f"D{level}", "Bottlenecks", width, scale.compute_repeats(base_count), residual=True
            )
        self.set_outputs(LEVELS)

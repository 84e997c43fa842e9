"""The neck of RetinaNet, TS4Net and CFC-Net."""

from collections.abc import Sequence

from mmdet.models.necks import FPN
from mmyolo.registry import MODELS
from torch import Tensor

from uav_yolo.models.scaling import ModelSize

INPUT_LEVEL_COUNT = 3
STRIDES = (8, 16, 32, 64, 128)


@MODELS.register_module()
class RetinaFPN(FPN):
    """MMDetection's FPN of P3 to P5, with P6 and P7 convolved from the backbone's P5. It ignores `size`."""

    def __init__(
        self, size: ModelSize | None, in_channels: Sequence[int], channels: int = 256, relu_before_p7: bool = False
    ) -> None:
        super().__init__(
            list(in_channels[-INPUT_LEVEL_COUNT:]),
            channels,
            num_outs=len(STRIDES),
            add_extra_convs="on_input",
            relu_before_extra_convs=relu_before_p7,
            upsample_cfg=dict(scale_factor=2.0, mode="nearest"),
        )
        self.out_channels = [channels] * len(STRIDES)
        self.out_strides = list(STRIDES)

    def forward(self, levels: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return super().forward(levels[-INPUT_LEVEL_COUNT:])

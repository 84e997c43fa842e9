"""The heads of YOLO11 and YOLO26."""

from collections.abc import Sequence
from typing import Any

import torch
from mmyolo.registry import MODELS
from torch import Tensor, nn

from uav_yolo.core.errors import UserError
from uav_yolo.models.heads.anchor_free import SparseYOLOv8Head
from uav_yolo.models.heads.class_layout import SIGMOID_LAYOUT, ClassLayout
from uav_yolo.models.heads.grid import Level
from uav_yolo.models.heads.targets import Targets
from uav_yolo.models.layers.conv import Conv

# The class branches widen with the number of classes, up to this.
MAX_CLASS_CHANNELS = 100
INITIAL_SIDE_IN_CELLS = 2.0
ONE_TO_ONE_TOPK = 7
# The one-to-many loss's share of the total, at the start and at the end of training.
ONE_TO_MANY_SHARES = (0.8, 0.1)


@MODELS.register_module()
class YOLO11Head(SparseYOLOv8Head):
    """YOLOv8's head and loss, with depthwise separable convolutions in the class branches."""

    def _init_layers(self) -> None:
        super()._init_layers()
        width = max(self.in_channels[0], min(self.num_classes, MAX_CLASS_CHANNELS))
        self.cls_preds = nn.ModuleList(
            nn.Sequential(
                _build_separable_conv(channels, width),
                _build_separable_conv(width, width),
                nn.Conv2d(width, self.num_classes, 1),
            )
            for channels in self.in_channels
        )


class DirectRegressionHead(YOLO11Head):
    """Regresses the four distances themselves. An L1 loss takes the place and the name of the distribution loss."""

    bins = 1

    def init_weights(self) -> None:
        super().init_weights()
        for branch in self.reg_preds:
            branch[-1].bias.data[:4] = INITIAL_SIDE_IN_CELLS

    def decode_sides(self, distances: Tensor) -> Tensor:
        return distances.float()

    def compute_side_loss(
        self, distances: Tensor, true_sides: Tensor, strides: Tensor, levels: Sequence[Level]
    ) -> Tensor:
        """The mean absolute error, as a fraction of the image's width or height."""
        stride, height, width = levels[0]
        errors = (distances.float() - true_sides).abs() * strides / stride
        return (errors[:, 0::2] / width + errors[:, 1::2] / height).sum(dim=1) / 4


@MODELS.register_module()
class YOLO26Head(DirectRegressionHead):
    """A one-to-many head, and a copy that learns from detached features to give each object one box.

    Args:
        end_to_end: Detect with the one-to-one head, which needs no NMS.
    """

    one_to_many_share: Tensor

    def __init__(
        self,
        in_channels: Sequence[int],
        strides: Sequence[int],
        num_classes: int,
        assigner: str | dict | None = None,
        end_to_end: bool = False,
        **options: Any,
    ) -> None:
        assigner_config = {"type": assigner} if isinstance(assigner, str) else assigner or {}
        assigner_config = {"min_side": 2 * strides[0], **assigner_config}
        super().__init__(in_channels, strides, num_classes, assigner_config, **options)
        assigner_config = {**assigner_config, "topk": ONE_TO_ONE_TOPK, "one_to_one": True}
        self.one_to_one = DirectRegressionHead(in_channels, strides, num_classes, assigner_config, **options)
        self.end_to_end = end_to_end
        # A tensor, so that a CUDA graph reads the current value.
        self.register_buffer("one_to_many_share", torch.tensor(ONE_TO_MANY_SHARES[0]), persistent=False)

    def set_training_progress(self, progress: float) -> None:
        first, last = ONE_TO_MANY_SHARES
        self.one_to_many_share.fill_(first + (last - first) * progress)

    def get_class_layouts(self) -> dict[nn.Module, ClassLayout]:
        return {branch[-1]: SIGMOID_LAYOUT for branch in (*self.cls_preds, *self.one_to_one.cls_preds)}

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """In eval mode, the outputs of the head that detects. In training, both heads' along the batch axis."""
        if not self.training:
            return self.one_to_one(features) if self.end_to_end else super().forward(features)
        logits, box_logits = super().forward(features)
        one_logits, one_box_logits = self.one_to_one([feature.detach() for feature in features])
        return torch.cat([logits, one_logits]), torch.cat([box_logits, one_box_logits])

    def compute_losses(
        self, logits: Tensor, box_logits: Tensor, levels: Sequence[Level], targets: Targets
    ) -> dict[str, Tensor]:
        if targets.teacher:
            raise UserError("train_cfg.teacher does not work with YOLO26Head, which has no distribution of sides.")
        if not self.training:
            return super().compute_losses(logits, box_logits, levels, targets)
        many_outputs, one_outputs = zip(logits.chunk(2), box_logits.chunk(2), strict=True)
        many_losses = super().compute_losses(*many_outputs, levels, targets)
        one_losses = self.one_to_one.compute_losses(*one_outputs, levels, targets)
        return {name: one_losses[name].lerp(many_losses[name], self.one_to_many_share) for name in many_losses}


def _build_separable_conv(in_channels: int, out_channels: int) -> nn.Module:
    return nn.Sequential(Conv(in_channels, in_channels, 3, groups=in_channels), Conv(in_channels, out_channels))

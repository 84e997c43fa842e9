"""The detector behind every YOLO config."""

from collections.abc import Sequence

import torch
from mmdet.models.detectors import BaseDetector
from mmdet.structures import DetDataSample
from mmyolo.registry import MODELS
from torch import Tensor, nn

from uav_yolo.core.letterbox import scale_to_original
from uav_yolo.core.suppression import Suppression
from uav_yolo.models.heads.targets import Targets
from uav_yolo.models.memory_format import (
    convert_feature_maps,
    convert_to_channels_last,
    register_format_conversions,
    supports_channels_last,
)
from uav_yolo.models.postprocessing import convert_to_instances, suppress_batch


@MODELS.register_module()
class ScaledYOLO(BaseDetector):
    """A backbone, a neck and a head. Each gets `in_channels` from the previous one, so a size is stated once.

    Args:
        size: A row of the scaling table, such as "s", or a dict of `depth`, `width` and `cap`.
        test_cfg: Overrides for the fields of `Suppression`.
    """

    def __init__(
        self,
        size: str | dict,
        num_classes: int,
        backbone: dict,
        neck: dict,
        bbox_head: dict,
        test_cfg: dict | None = None,
        data_preprocessor: dict | None = None,
    ) -> None:
        super().__init__(data_preprocessor or {"type": "mmyolo.RGBPreprocessor"})
        self.backbone = MODELS.build(backbone, default_args={"size": size})
        self.neck = MODELS.build(neck, default_args={"size": size, "in_channels": self.backbone.out_channels})
        self.bbox_head = MODELS.build(
            bbox_head,
            default_args={
                "in_channels": self.neck.out_channels,
                "strides": self.neck.out_strides,
                "num_classes": num_classes,
            },
        )
        self.suppression = Suppression(**(test_cfg or {}))
        for part in self.backbone, self.neck, self.bbox_head:
            convert_to_channels_last(part)
            register_format_conversions(part)
        self._needs_contiguous_features = not supports_channels_last(self.bbox_head)

    def train(self, mode: bool = True) -> ScaledYOLO:
        # Under autograd an in-place SiLU first copies its input, which costs more than it saves.
        for module in self.modules():
            if isinstance(module, nn.SiLU):
                module.inplace = not mode
        return super().train(mode)

    def extract_feat(self, batch_inputs: Tensor) -> Sequence[Tensor]:
        features = self.neck(self.backbone(batch_inputs))
        # A head is entered through `loss` and `decode`, which run no hooks.
        return convert_feature_maps(features, torch.contiguous_format) if self._needs_contiguous_features else features

    def decode(self, batch_inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Every anchor's box (batch, anchors, 4, or 5 if oriented) in input pixels, and its scores for each class."""
        return self.bbox_head.decode(self.extract_feat(batch_inputs))

    def _forward(self, batch_inputs: Tensor, batch_data_samples: object = None) -> tuple[Tensor, Tensor]:
        return self.decode(batch_inputs)

    def loss(self, batch_inputs: Tensor, batch_data_samples: dict | list[DetDataSample]) -> dict[str, Tensor]:
        return self.bbox_head.loss(self.extract_feat(batch_inputs), Targets.from_data_samples(batch_data_samples))

    @torch.no_grad()
    def predict(self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample]) -> list[DetDataSample]:
        """Add `pred_instances`, on the CPU and in the original image's pixels, to each sample."""
        batch_detections = suppress_batch(*self.decode(batch_inputs), self.suppression)
        for detections, sample in zip(batch_detections, batch_data_samples, strict=True):
            # mmyolo's LetterResize pads above and to the left, too.
            top, _, left, _ = sample.get("pad_param", (0, 0, 0, 0))
            scale = sample.get("scale_factor", (1, 1))
            detections = scale_to_original(detections.translate((-left, -top)), scale, sample.ori_shape)
            sample.pred_instances = convert_to_instances(detections)
        return batch_data_samples

"""A reconstruction of TS4Net's head from the abstracts of its two papers. It may differ from the authors' model."""

from collections.abc import Sequence

import torch
from mmyolo.registry import MODELS
from torch import Tensor
from torch.nn import functional

from uav_yolo.core.oriented import compute_oriented_iou
from uav_yolo.models.heads.oriented_assignment import assign_by_atss, assign_by_iou
from uav_yolo.models.heads.retina import (
    BOX_COLUMNS,
    OrientedTowerHead,
    Tower,
    compute_l1_loss,
    compute_loss_scale,
    decode_deltas,
    select_positives,
)
from uav_yolo.models.heads.targets import Targets


@MODELS.register_module()
class TS4NetHead(OrientedTowerHead):
    """Refines one square anchor to an oriented box, and detects from that. The score includes a predicted IoU.

    Args:
        anchor_scale: The anchor's side, in strides.
        iou_thresholds: In the second stage, a box is negative below the first, and positive from the second.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        strides: Sequence[int],
        num_classes: int,
        anchor_scale: float = 4,
        iou_thresholds: Sequence[float] = (0.5, 0.6),
    ) -> None:
        super().__init__(in_channels, strides, num_classes, [(anchor_scale, anchor_scale)])
        self.refinement_tower = Tower(in_channels[0], 2, BOX_COLUMNS)
        # The IoU logit is one more column, since it reads the same features as the box.
        self.box_tower = Tower(in_channels[0], 4, BOX_COLUMNS + 1)
        self.iou_thresholds = iou_thresholds

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The first stage's deltas; then the second stage's class logits, deltas and IoU logit."""
        deltas, iou_logits = self.box_tower(features).split([BOX_COLUMNS, 1], dim=2)
        return self.refinement_tower(features), self.class_tower(features), deltas, iou_logits

    def decode(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        refinement, logits, deltas, iou_logits = self(features)
        boxes = decode_deltas(deltas, decode_deltas(refinement, self.make_anchors(features)))
        return boxes, (logits.sigmoid() * iou_logits.sigmoid()).sqrt()

    def loss(self, features: Sequence[Tensor], targets: Targets) -> dict[str, Tensor]:
        refinement, logits, deltas, iou_logits = self(features)
        anchors = self.make_anchors(features)
        first_positives = assign_by_atss(targets, anchors, [feature[0, 0].numel() for feature in features])
        refinement_loss = compute_l1_loss(refinement, anchors, first_positives, targets)

        refined = decode_deltas(refinement.detach(), anchors)
        assignment = assign_by_iou(targets, refined, self.iou_thresholds)
        positives = assignment.positives
        boxes = decode_deltas(select_positives(deltas.detach(), positives), select_positives(refined, positives))
        ious = compute_oriented_iou(boxes, targets.oriented_boxes[positives.box], torch)
        predicted_ious = select_positives(iou_logits, positives)[:, 0]
        scale = compute_loss_scale(positives, len(logits))
        return {
            "loss_cls": self.compute_focal_losses(logits, assignment, features, targets).sum() * scale,
            "loss_bbox": compute_l1_loss(deltas, refined, positives, targets) * scale,
            "loss_iou": functional.binary_cross_entropy_with_logits(predicted_ious, ious, reduction="sum") * scale,
            "loss_refine": refinement_loss * compute_loss_scale(first_positives, len(logits)),
        }

"""YOLOv8's head, with its loss computed at the positive anchors only."""

from collections.abc import Sequence

import torch
from mmengine.dist import get_world_size
from mmyolo.models.dense_heads import YOLOv8HeadModule
from mmyolo.registry import MODELS, TASK_UTILS
from torch import Tensor, nn
from torch.nn import functional

from uav_yolo.models.heads import gaussian_boxes
from uav_yolo.models.heads.assigner import SparseTaskAlignedAssigner
from uav_yolo.models.heads.box_losses import IoUBoxLoss
from uav_yolo.models.heads.grid import Level, compute_coverage_mask, flatten_levels, get_levels, make_anchor_points
from uav_yolo.models.heads.targets import Targets

BINS = 16
# After an oriented head's distance logits: the logit of the correlation, and the square direction.
ANGLE_CHANNELS = 3


@MODELS.register_module()
class SparseYOLOv8Head(YOLOv8HeadModule):
    """The layers of mmyolo's YOLOv8 head. The upright loss equals that of its `YOLOv8Head`, gradients included.

    Args:
        in_channels: The width of each level, finest first.
        strides: The stride of each level.
        assigner: Overrides for `SparseTaskAlignedAssigner`, or the name of another assigner.
        box_loss: The name or the config of the loss of upright boxes. Oriented boxes use ProbIoU.
        oriented: Predict oriented boxes, in the form that `gaussian_boxes` describes.
        direction_weight: The weight of the loss of an oriented box's square direction.
    """

    bins = BINS

    def __init__(
        self,
        in_channels: Sequence[int],
        strides: Sequence[int],
        num_classes: int,
        assigner: str | dict | None = None,
        class_weight: float = 0.5,
        box_weight: float = 7.5,
        distribution_weight: float = 1.5,
        box_loss: str | dict = IoUBoxLoss.__name__,
        oriented: bool = False,
        direction_weight: float = 1.0,
    ) -> None:
        super().__init__(num_classes, in_channels, featmap_strides=strides, reg_max=self.bins)
        self.oriented = oriented
        assigner_defaults: dict = {"type": SparseTaskAlignedAssigner.__name__}
        if oriented:
            assigner_defaults["min_side"] = strides[0] + 1
            for branch in self.reg_preds:
                branch[-1] = nn.Conv2d(branch[-1].in_channels, 4 * self.bins + ANGLE_CHANNELS, 1)
        self.assigner = TASK_UTILS.build(assigner_defaults | _to_config(assigner or {}))
        self.box_loss = MODELS.build(_to_config(box_loss))
        self.class_weight = class_weight
        self.box_weight = box_weight
        self.distribution_weight = distribution_weight
        self.direction_weight = direction_weight

    def init_weights(self) -> None:
        # mmcv's ConvModule has replaced PyTorch's initialisation, which the recipes assume.
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                module.reset_parameters()
        super().init_weights()
        # An oriented head starts with upright boxes.
        for branch in self.reg_preds:
            for parameter in branch[-1].parameters():
                parameter.data[4 * self.bins :] = 0

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Class logits (batch, anchors, classes) and box logits (batch, anchors, 4 sides x bins + angle channels)."""
        classes = [branch(feature) for branch, feature in zip(self.cls_preds, features, strict=True)]
        boxes = [branch(feature) for branch, feature in zip(self.reg_preds, features, strict=True)]
        return flatten_levels(classes, self.num_classes), flatten_levels(boxes, self.reg_preds[0][-1].out_channels)

    def decode(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        logits, box_logits = self.forward(features)
        points = make_anchor_points(get_levels(features, self.featmap_strides), logits.device)
        boxes = self._decode_boxes(box_logits, points[:, :2], points[:, 2:])
        if self.oriented:
            boxes = gaussian_boxes.decode_oriented_boxes(boxes, box_logits[..., -2:].float())
        return boxes, logits.float().sigmoid()

    def loss(self, features: Sequence[Tensor], targets: Targets) -> dict[str, Tensor]:
        logits, box_logits = self.forward(features)
        return self.compute_losses(logits, box_logits, get_levels(features, self.featmap_strides), targets)

    def compute_losses(
        self, logits: Tensor, box_logits: Tensor, levels: Sequence[Level], targets: Targets
    ) -> dict[str, Tensor]:
        """The losses, from the outputs of `forward`. In an ignored region only positive anchors have any."""
        points = make_anchor_points(levels, logits.device)
        predicted_boxes = self._decode_boxes(box_logits.detach(), points[:, :2], points[:, 2:])
        anchor, box, weight = self.assigner(predicted_boxes, logits, levels, targets)
        # index_select, because the gradient of plain indexing is summed in no fixed order on the CPU.
        positive_box_logits = box_logits.flatten(0, 1).index_select(0, anchor)
        true_logits = logits.flatten().index_select(0, anchor * self.num_classes + targets.labels[box])

        # Binary cross-entropy is softplus(logit) - target x logit, and the target is 0 away from positives.
        background = ~compute_coverage_mask(targets.ignored_regions, targets.images, len(logits), levels)
        has_class_loss = background.flatten().float().index_add(0, anchor, weight) > 0
        class_loss = (functional.softplus(logits.float()).sum(dim=2).flatten() * has_class_loss).sum()
        class_loss = class_loss - (weight * true_logits).sum()
        true_boxes = (targets.oriented_boxes if self.oriented else targets.boxes)[box]
        box_losses = self._compute_box_losses(
            positive_box_logits, true_boxes, points[anchor % len(points)], weight, levels
        )

        # Distributed training averages gradients over the ranks, and the recipe needs their sum.
        image_count = len(logits) * get_world_size()
        scale = image_count / weight.sum().clamp(min=1)
        losses = {"loss_cls": class_loss * self.class_weight * scale}
        losses |= {name: (weight * values).sum() * factor * scale for name, (values, factor) in box_losses.items()}
        if targets.teacher:
            losses["loss_teacher"] = self._compute_distillation_loss(logits, box_logits, *targets.teacher) * image_count
        return losses

    def decode_sides(self, distances: Tensor) -> Tensor:
        """From (..., 4 x bins) logits to the (..., 4) distances, in cells, of the left, top, right and bottom."""
        # A product and a sum, since autocast would run a matrix product in half precision.
        return (distances.unflatten(-1, (4, self.bins)).float().softmax(dim=-1) * self.proj).sum(dim=-1)

    def compute_side_loss(
        self, distances: Tensor, true_sides: Tensor, strides: Tensor, levels: Sequence[Level]
    ) -> Tensor:
        """Cross-entropy against the two bins around each true side (in cells), averaged over the four sides."""
        log_bins = self._compute_log_bins(distances)
        sides = true_sides.clamp(0, self.bins - 1.01)[..., None]
        below = sides.long()
        return -torch.lerp(log_bins.gather(2, below), log_bins.gather(2, below + 1), sides - below).mean(dim=(1, 2))

    def _compute_box_losses(
        self, box_logits: Tensor, true_boxes: Tensor, points: Tensor, weight: Tensor, levels: Sequence[Level]
    ) -> dict[str, tuple[Tensor, float]]:
        """By name, each positive anchor's loss and the factor of their weighted sum. Boxes are compared in cells."""
        strides = points[:, 2:]
        centres = points[:, :2] / strides
        predicted = self._decode_boxes(box_logits, centres, 1)
        true = torch.cat([true_boxes[:, :4] / strides, true_boxes[:, 4:]], dim=1)
        if self.oriented:
            direction_errors = box_logits[:, -2:].float() - gaussian_boxes.encode_square_directions(true)
            true = gaussian_boxes.encode_gaussian_boxes(true)
            losses = {
                "loss_bbox": (1 - gaussian_boxes.compute_probiou(predicted, true), self.box_weight),
                "loss_angle": (direction_errors.square().sum(dim=1), self.direction_weight),
            }
        else:
            losses = {"loss_bbox": (self.box_loss(predicted, true, weight), self.box_weight)}
        true_sides = torch.cat([centres - true[:, :2], true[:, 2:4] - centres], dim=1)
        side_losses = self.compute_side_loss(self._get_distances(box_logits), true_sides, strides, levels)
        return {**losses, "loss_dfl": (side_losses, self.distribution_weight)}

    def _compute_distillation_loss(
        self, logits: Tensor, box_logits: Tensor, teacher_logits: Tensor, teacher_box_logits: Tensor
    ) -> Tensor:
        """The class, distribution and angle losses again, with the teacher's outputs as the targets."""
        scores = teacher_logits.float().sigmoid()
        weight = scores.amax(dim=2)
        classes = functional.binary_cross_entropy_with_logits(logits.float(), scores, reduction="sum")
        log_bins, teacher_log_bins = (
            self._compute_log_bins(self._get_distances(each)) for each in (box_logits, teacher_box_logits)
        )
        sides = -(teacher_log_bins.exp() * log_bins).sum(dim=-1).mean(dim=-1)
        total = classes * self.class_weight + (weight * sides).sum() * self.distribution_weight
        if self.oriented:
            angle_errors = box_logits[..., -ANGLE_CHANNELS:].float() - teacher_box_logits[..., -ANGLE_CHANNELS:]
            total = total + (weight * angle_errors.square().sum(dim=-1)).sum() * self.direction_weight
        return total / weight.sum().clamp(min=1)

    def _decode_boxes(self, box_logits: Tensor, centres: Tensor, strides: Tensor | int) -> Tensor:
        """Upright boxes, or Gaussian boxes if the head is oriented."""
        sides = self.decode_sides(self._get_distances(box_logits)) * strides
        columns = [centres - sides[..., :2], centres + sides[..., 2:]]
        if self.oriented:
            columns.append(box_logits[..., -ANGLE_CHANNELS:-2].float().tanh())
        return torch.cat(columns, dim=-1)

    def _get_distances(self, box_logits: Tensor) -> Tensor:
        return box_logits[..., :-ANGLE_CHANNELS] if self.oriented else box_logits

    def _compute_log_bins(self, distances: Tensor) -> Tensor:
        return distances.unflatten(-1, (4, self.bins)).float().log_softmax(dim=-1)


def _to_config(name_or_config: str | dict) -> dict:
    return {"type": name_or_config} if isinstance(name_or_config, str) else dict(name_or_config)

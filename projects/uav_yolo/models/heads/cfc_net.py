"""CFC-Net's head: polarised attention, anchor refinement and dynamic anchor learning."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from mmengine.dist import get_world_size
from mmyolo.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional

from uav_yolo.core.oriented import align_oriented_boxes
from uav_yolo.models.heads.oriented_assignment import Assignment, assign_by_matching_degree
from uav_yolo.models.heads.retina import BOX_COLUMNS, OrientedTowerHead, Tower, scale_sides, select_positives
from uav_yolo.models.heads.targets import Targets

ATTENTION_CHANNELS = 16
DILATIONS = ((1, 1), (3, 1), (1, 3), (3, 3))
# Both are intervals of the training progress.
POLARISATION_INTERVAL = (0.3, 0.5)
INPUT_WEIGHT_DECAY_INTERVAL = (0.1, 0.3)
# The authors scale the two sides differently.
DELTA_SCALES = (10.0, 10.0, 10.0, 5.0, 15.0)
REGRESSION_WEIGHT = 0.5
SMOOTH_L1_BETA = 1 / 9


class Stage(NamedTuple):
    """The arguments of one stage's matching degree. The weight of the input IoU falls from 1 to its final value."""

    final_input_weight: float
    exponent: float
    thresholds: tuple[float, float]


REFINEMENT = Stage(final_input_weight=0.5, exponent=4, thresholds=(0.4, 0.4))
DETECTION = Stage(final_input_weight=0.3, exponent=5, thresholds=(0.5, 0.6))


class PolarisedAttention(nn.Module):
    """Weights a feature map by channel and by pixel. Its BatchNorm needs two or more images in a training batch."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channel_scores = nn.Sequential(
            nn.Conv2d(channels, ATTENTION_CHANNELS, 1),
            nn.BatchNorm2d(ATTENTION_CHANNELS),
            nn.ReLU(),
            nn.Conv2d(ATTENTION_CHANNELS, channels, 1),
        )
        self.dilated_convs = nn.ModuleList(
            nn.Conv2d(channels, ATTENTION_CHANNELS // len(DILATIONS), 3, padding=rate, dilation=rate, bias=False)
            for rate in DILATIONS
        )
        self.pixel_scores = nn.Sequential(
            nn.Conv2d(ATTENTION_CHANNELS, ATTENTION_CHANNELS, 3, padding=1, bias=False),
            nn.BatchNorm2d(ATTENTION_CHANNELS),
            nn.ReLU(),
            nn.Conv2d(ATTENTION_CHANNELS, 1, 1, bias=False),
        )

    def forward(self, x: Tensor, compute_weights: Callable[[Tensor], Tensor]) -> Tensor:
        context = torch.cat([conv(x) for conv in self.dilated_convs], 1)
        scores = self.channel_scores(x.mean((2, 3), keepdim=True)) * self.pixel_scores(context)
        return x + compute_weights(scores) * x + scores


@MODELS.register_module()
class CFCNetHead(OrientedTowerHead):
    """Refines one square anchor of `anchor_scale` strides, and detects from the refined box."""

    delta_scales: Tensor

    def __init__(
        self, in_channels: Sequence[int], strides: Sequence[int], num_classes: int, anchor_scale: float = 2
    ) -> None:
        super().__init__(in_channels, strides, num_classes, [(anchor_scale, anchor_scale)])
        self.class_attention = PolarisedAttention(in_channels[0])
        self.box_attention = PolarisedAttention(in_channels[0])
        self.refinement_tower = Tower(in_channels[0], 2, BOX_COLUMNS)
        self.register_buffer("delta_scales", torch.tensor(DELTA_SCALES), persistent=False)
        self.training_progress = 0.0

    def init_weights(self) -> None:
        super().init_weights()
        for tower in (self.refinement_tower, self.class_tower, self.box_tower):
            nn.init.zeros_(tower.output.weight)

    def set_training_progress(self, progress: float) -> None:
        self.training_progress = progress

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """The refinement's deltas; then the detection stage's class logits and deltas."""
        start, end = POLARISATION_INTERVAL
        is_polarised = self.training and start < self.training_progress < end
        class_features = [self.class_attention(x, _amplify_peaks if is_polarised else torch.sigmoid) for x in features]
        box_features = [self.box_attention(x, _suppress_peaks if is_polarised else torch.sigmoid) for x in features]
        return self.refinement_tower(box_features), self.class_tower(class_features), self.box_tower(box_features)

    def decode(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        refinement, logits, deltas = self(features)
        refined = self.decode_deltas(refinement, self.make_anchors(features))
        return self.decode_deltas(deltas, refined), logits.sigmoid()

    def loss(self, features: Sequence[Tensor], targets: Targets) -> dict[str, Tensor]:
        refinement, logits, deltas = self(features)
        anchors = self.make_anchors(features)
        refined = self.decode_deltas(refinement.detach(), anchors)
        first = self._assign(REFINEMENT, targets, anchors, refined)
        second = self._assign(DETECTION, targets, refined, self.decode_deltas(deltas.detach(), refined))

        class_losses = self.compute_focal_losses(logits, second, features, targets, 1 + _compute_weights(second))
        losses = {
            "loss_cls": (class_losses / _count_positives(second, targets, len(logits))).sum(),
            "loss_bbox": self._compute_regression_loss(deltas, refined, second, targets),
            "loss_refine": self._compute_regression_loss(refinement, anchors, first, targets),
        }
        return {name: loss * get_world_size() for name, loss in losses.items()}

    def encode_deltas(self, boxes: Tensor, anchors: Tensor) -> Tensor:
        """The regression targets of oriented `boxes`, along the image's axes and in the form nearest to upright."""
        boxes = align_oriented_boxes(boxes, 0, torch)
        shift = (boxes[..., :2] - anchors[..., :2]) / anchors[..., 2:4]
        growth = (boxes[..., 2:4] / anchors[..., 2:4]).log()
        return torch.cat([shift, growth, boxes[..., 4:].tan() - anchors[..., 4:].tan()], dim=-1) * self.delta_scales

    def decode_deltas(self, deltas: Tensor, anchors: Tensor) -> Tensor:
        """The inverse of `encode_deltas`."""
        shift, growth, slope_change = (deltas / self.delta_scales).split([2, 2, 1], dim=-1)
        centre, size, angle = anchors.split([2, 2, 1], dim=-1)
        return torch.cat([centre + shift * size, scale_sides(size, growth), (angle.tan() + slope_change).atan()], -1)

    def _assign(self, stage: Stage, targets: Targets, anchors: Tensor, regressed: Tensor) -> Assignment:
        start, end = INPUT_WEIGHT_DECAY_INTERVAL
        decay = min(max((self.training_progress - start) / (end - start), 0), 1)
        input_weight = 1 - decay * (1 - stage.final_input_weight)
        return assign_by_matching_degree(targets, anchors, regressed, input_weight, stage.exponent, stage.thresholds)

    def _compute_regression_loss(
        self, deltas: Tensor, anchors: Tensor, assignment: Assignment, targets: Targets
    ) -> Tensor:
        """Averaged over each image's positives, and summed over the images."""
        positives = assignment.positives
        true_deltas = self.encode_deltas(targets.oriented_boxes[positives.box], select_positives(anchors, positives))
        losses = functional.smooth_l1_loss(
            select_positives(deltas, positives), true_deltas, reduction="none", beta=SMOOTH_L1_BETA
        )
        counts = _count_positives(assignment, targets, len(deltas))[targets.images[positives.box]]
        return REGRESSION_WEIGHT * (losses.mean(dim=1) * _compute_weights(assignment) / counts).sum()


def _amplify_peaks(scores: Tensor) -> Tensor:
    """Classification needs only an object's most distinctive features."""
    return (15 * (scores - 0.5)).sigmoid()


def _suppress_peaks(scores: Tensor) -> Tensor:
    """Regression needs the weaker features along an object's outline too."""
    weights = scores.sigmoid()
    return torch.where(weights > weights.mean(), 1 - weights, weights)


def _compute_weights(assignment: Assignment) -> Tensor:
    """Each positive's matching degree, shifted so that the best one of each box is 1."""
    return 1 - assignment.quality_gap


def _count_positives(assignment: Assignment, targets: Targets, batch_size: int) -> Tensor:
    """For each image, at least 1."""
    return targets.images[assignment.positives.box].bincount(minlength=batch_size).clamp(min=1)

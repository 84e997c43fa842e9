"""The rotated RetinaNet's head, and the parts of it that TS4Net and CFC-Net share."""

import itertools
import math
from collections.abc import Sequence

import torch
from mmengine.dist import get_world_size
from mmengine.model import bias_init_with_prob, normal_init
from mmyolo.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import sigmoid_focal_loss

from uav_yolo.core.errors import UserError
from uav_yolo.core.oriented import align_oriented_boxes, rotate_vectors
from uav_yolo.models.heads.class_layout import SIGMOID_LAYOUT, ClassLayout
from uav_yolo.models.heads.grid import compute_coverage_mask, flatten_levels, get_levels, make_anchor_points
from uav_yolo.models.heads.oriented_assignment import Assignment, Pairs, assign_by_iou
from uav_yolo.models.heads.targets import Targets

BOX_COLUMNS = 5
INITIAL_WEIGHT_STD = 0.01
INITIAL_CLASS_PROBABILITY = 0.01
# A side is at most 62.5 times its anchor's, so that `exp` cannot overflow.
MAX_LOG_RATIO = math.log(1000 / 16)
OCTAVE_SCALES = (1, 2 ** (1 / 3), 2 ** (2 / 3))
ASPECT_RATIOS = (0.5, 1, 2)


class Tower(nn.Module):
    """`depth` 3 x 3 convolutions with ReLU, then one to the outputs. All levels share them."""

    def __init__(self, channels: int, depth: int, columns: int, anchors_per_cell: int = 1) -> None:
        super().__init__()
        self.columns = columns
        self.hidden = nn.Sequential()
        for _ in range(depth):
            self.hidden.extend([nn.Conv2d(channels, channels, 3, padding=1), nn.ReLU()])
        self.output = nn.Conv2d(channels, anchors_per_cell * columns, 3, padding=1)

    def init_weights(self) -> None:
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                normal_init(module, std=INITIAL_WEIGHT_STD)

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        """(batch, anchors, columns), in float32."""
        return flatten_levels([self.output(self.hidden(feature)) for feature in features], self.columns).float()


class OrientedTowerHead(nn.Module):
    """A class tower and a box tower over upright anchors.

    Args:
        anchor_sizes: The (width, height) of each of a cell's anchors, in strides.
    """

    oriented = True
    anchor_shapes: Tensor

    def __init__(
        self,
        in_channels: Sequence[int],
        strides: Sequence[int],
        num_classes: int,
        anchor_sizes: Sequence[tuple[float, float]],
    ) -> None:
        super().__init__()
        if len(set(in_channels)) > 1:
            raise UserError(f"{type(self).__name__} needs levels of one width, as RetinaFPN has, not {in_channels}.")
        self.num_classes = num_classes
        self.featmap_strides = list(strides)
        self.class_tower = Tower(in_channels[0], 4, num_classes, len(anchor_sizes))
        self.box_tower = Tower(in_channels[0], 4, BOX_COLUMNS, len(anchor_sizes))
        shapes = torch.tensor([(width, height, 0.0) for width, height in anchor_sizes])
        self.register_buffer("anchor_shapes", shapes, persistent=False)

    def init_weights(self) -> None:
        for module in self.children():
            if isinstance(module, Tower):
                module.init_weights()
        normal_init(
            self.class_tower.output, std=INITIAL_WEIGHT_STD, bias=bias_init_with_prob(INITIAL_CLASS_PROBABILITY)
        )

    def get_class_layouts(self) -> dict[nn.Module, ClassLayout]:
        return {self.class_tower.output: SIGMOID_LAYOUT}

    def make_anchors(self, features: Sequence[Tensor]) -> Tensor:
        """(batch, anchors, 5) oriented boxes."""
        points = make_anchor_points(get_levels(features, self.featmap_strides), features[0].device)[:, None]
        centres = points[..., :2].expand(-1, len(self.anchor_shapes), -1)
        anchors = torch.cat([centres, points[..., 2:] * self.anchor_shapes], dim=2).flatten(0, 1)
        return anchors[None].expand(features[0].shape[0], -1, -1)

    def compute_focal_losses(
        self,
        logits: Tensor,
        assignment: Assignment,
        features: Sequence[Tensor],
        targets: Targets,
        positive_weights: Tensor | float = 1.0,
    ) -> Tensor:
        """Each image's focal loss, summed over its anchors. A negative in an ignored region has none."""
        levels = get_levels(features, self.featmap_strides)
        is_ignored = compute_coverage_mask(targets.ignored_regions, targets.images, len(logits), levels)
        is_ignored = is_ignored.repeat_interleave(len(self.anchor_shapes), dim=1).flatten()
        weights = (assignment.is_negative & ~is_ignored).float()[:, None].repeat(1, self.num_classes)
        box, anchor = assignment.positives
        weights[anchor] = 1
        weights[anchor, targets.labels[box]] = positive_weights
        true_scores = torch.zeros_like(weights)
        true_scores[anchor, targets.labels[box]] = 1
        losses = sigmoid_focal_loss(logits.flatten(0, 1), true_scores, alpha=0.25, gamma=2) * weights
        return losses.view(len(logits), -1).sum(dim=1)


@MODELS.register_module()
class RotatedRetinaHead(OrientedTowerHead):
    """RetinaNet's head with a fifth box output, the angle, and assignment on the exact IoU.

    Args:
        anchor_scale: The side of the smallest square anchor, in strides.
        iou_thresholds: An anchor is negative below the first, and positive from the second.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        strides: Sequence[int],
        num_classes: int,
        anchor_scale: float = 4,
        iou_thresholds: Sequence[float] = (0.4, 0.5),
    ) -> None:
        anchor_sizes = [
            (anchor_scale * scale / math.sqrt(ratio), anchor_scale * scale * math.sqrt(ratio))
            for ratio, scale in itertools.product(ASPECT_RATIOS, OCTAVE_SCALES)
        ]
        super().__init__(in_channels, strides, num_classes, anchor_sizes)
        self.iou_thresholds = iou_thresholds

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        return self.class_tower(features), self.box_tower(features)

    def decode(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        logits, deltas = self(features)
        return decode_deltas(deltas, self.make_anchors(features)), logits.sigmoid()

    def loss(self, features: Sequence[Tensor], targets: Targets) -> dict[str, Tensor]:
        logits, deltas = self(features)
        anchors = self.make_anchors(features)
        assignment = assign_by_iou(targets, anchors, self.iou_thresholds)
        scale = compute_loss_scale(assignment.positives, len(logits))
        return {
            "loss_cls": self.compute_focal_losses(logits, assignment, features, targets).sum() * scale,
            "loss_bbox": compute_l1_loss(deltas, anchors, assignment.positives, targets) * scale,
        }


def encode_deltas(boxes: Tensor, anchors: Tensor) -> Tensor:
    """The regression targets of oriented `boxes`, along the axes of `anchors` and in the form nearest their angle."""
    angle = anchors[..., 4]
    boxes = align_oriented_boxes(boxes, angle, torch)
    x, y = (boxes[..., :2] - anchors[..., :2]).unbind(-1)
    offset = rotate_vectors(x, y, -angle, torch)
    shift, growth = torch.stack(offset, -1) / anchors[..., 2:4], (boxes[..., 2:4] / anchors[..., 2:4]).log()
    return torch.cat([shift, growth, boxes[..., 4:] - anchors[..., 4:]], dim=-1)


def decode_deltas(deltas: Tensor, anchors: Tensor) -> Tensor:
    """The inverse of `encode_deltas`."""
    x, y = (deltas[..., :2] * anchors[..., 2:4]).unbind(-1)
    offset = rotate_vectors(x, y, anchors[..., 4], torch)
    centre, size = anchors[..., :2] + torch.stack(offset, -1), scale_sides(anchors[..., 2:4], deltas[..., 2:4])
    return torch.cat([centre, size, anchors[..., 4:] + deltas[..., 4:]], dim=-1)


def scale_sides(sides: Tensor, log_ratios: Tensor) -> Tensor:
    return sides * log_ratios.clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO).exp()


def select_positives(values: Tensor, positives: Pairs) -> Tensor:
    """The positives' rows of (batch, anchors, columns) `values`."""
    # index_select, because the gradient of plain indexing is summed in no fixed order on the CPU.
    return values.flatten(0, 1).index_select(0, positives.anchor)


def compute_l1_loss(deltas: Tensor, anchors: Tensor, positives: Pairs, targets: Targets) -> Tensor:
    """Summed over the positives and the five columns."""
    true_deltas = encode_deltas(targets.oriented_boxes[positives.box], select_positives(anchors, positives))
    return functional.l1_loss(select_positives(deltas, positives), true_deltas, reduction="sum")


def compute_loss_scale(positives: Pairs, batch_size: int) -> float:
    """The factor from a sum over the positives to their mean, counted once for each image of every rank."""
    return batch_size * get_world_size() / max(len(positives.box), 1)

"""YOLOv5's anchor-based head, and its variant with circular smooth labels for oriented boxes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from mmengine.dist import get_world_size
from mmyolo.models.dense_heads import YOLOv5HeadModule
from mmyolo.models.losses import bbox_overlaps
from mmyolo.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional

from uav_yolo.core.errors import UserError
from uav_yolo.core.oriented import canonicalize_oriented_boxes, wrap_angles
from uav_yolo.models.heads.class_layout import YOLOV5_LAYOUT, ClassLayout
from uav_yolo.models.heads.grid import Level, flatten_levels, get_levels, make_anchor_points
from uav_yolo.models.heads.targets import Targets

STOCK_ANCHORS = (
    ((10, 13), (16, 30), (33, 23)),
    ((30, 61), (62, 45), (59, 119)),
    ((116, 90), (156, 198), (373, 326)),
)
# The stock loss weights were tuned for these, and are scaled to other values.
TUNED_CLASSES = 80
TUNED_SIZE = 640
TUNED_LEVEL_COUNT = 3
# A box's own cell, then the ones to the left, above, to the right and below.
CELL_OFFSETS = ((0, 0), (-1, 0), (0, -1), (1, 0), (0, 1))
ANGLE_BINS = 180
# The standard deviation of a circular smooth label, in bins.
ANGLE_SIGMA = 2


class Matches(NamedTuple):
    """One level's positives: each one's index into the objects, its anchor shape, and its cell's (x, y)."""

    box: Tensor
    shape: Tensor
    cell: Tensor


@MODELS.register_module()
class AnchorYOLOv5Head(nn.Module):
    """With the default arguments, the layers, loss and gradients are those of mmyolo's `YOLOv5Head`.

    Args:
        anchors: For each level, its anchors' (width, height) in pixels.
        max_ratio: An anchor matches a box if both sides differ from the box's by less than this factor.
        level_weights: Each level's weight in the objectness loss.
        objectness_positive_weight: The `pos_weight` of the objectness loss.
        class_positive_weight: The `pos_weight` of the class loss.
    """

    layout = YOLOV5_LAYOUT
    anchor_sizes: Tensor

    def __init__(
        self,
        in_channels: Sequence[int],
        strides: Sequence[int],
        num_classes: int,
        anchors: Sequence[Sequence[Sequence[float]]] = STOCK_ANCHORS,
        max_ratio: float = 4.0,
        box_weight: float = 0.05,
        objectness_weight: float = 1.0,
        class_weight: float = 0.5,
        level_weights: Sequence[float] = (4.0, 1.0, 0.4),
        objectness_positive_weight: float = 1.0,
        class_positive_weight: float = 1.0,
    ) -> None:
        super().__init__()
        if not len(strides) == len(anchors) == len(level_weights):
            raise UserError(
                f"The neck has {len(strides)} levels, but {type(self).__name__} has `anchors` for {len(anchors)} "
                f"and `level_weights` for {len(level_weights)}."
            )
        self.num_classes = num_classes
        self.featmap_strides = list(strides)
        self.head_module = YOLOv5HeadModule(
            num_classes + self.layout.trailing_rows,
            in_channels,
            num_base_priors=len(anchors[0]),
            featmap_strides=strides,
        )
        self.register_buffer("anchor_sizes", torch.tensor(anchors, dtype=torch.float32), persistent=False)
        self.max_ratio = max_ratio
        self.level_weights = level_weights
        self.objectness_positive_weight = objectness_positive_weight
        self.class_positive_weight = class_positive_weight
        self.loss_weights = {
            "loss_cls": class_weight * num_classes / TUNED_CLASSES,
            "loss_obj": objectness_weight,
            "loss_bbox": box_weight,
        }

    def init_weights(self) -> None:
        self.head_module.init_weights()

    def get_class_layouts(self) -> dict[nn.Module, ClassLayout]:
        return dict.fromkeys(self.head_module.convs_pred, self.layout)

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        """Each level's (batch, anchors, rows) outputs: four for the box, the objectness, and then the classes."""
        maps = (conv(feature) for conv, feature in zip(self.head_module.convs_pred, features, strict=True))
        return [flatten_levels([level_map], self.head_module.num_out_attrib) for level_map in maps]

    def decode(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        outputs = torch.cat(self(features), dim=1).float()
        priors = []
        for level, sizes in zip(get_levels(features, self.featmap_strides), self.anchor_sizes, strict=True):
            points = make_anchor_points([level], outputs.device)[:, None].expand(-1, len(sizes), -1)
            priors.append(torch.cat([points, sizes.expand(points.shape[0], -1, -1)], dim=-1).flatten(0, 1))
        point, stride, anchor_size = torch.cat(priors).split([2, 1, 2], dim=1)
        offset, size = _decode_offset_and_size(outputs[..., :4], anchor_size)

        scores = outputs[..., 4:5].sigmoid()
        # With one class the loss never trains the class logit.
        if self.num_classes > 1:
            scores = scores * outputs[..., 5 : 5 + self.num_classes].sigmoid()
        return self._assemble_boxes(point + offset * stride, size, outputs), scores

    def loss(self, features: Sequence[Tensor], targets: Targets) -> dict[str, Tensor]:
        targets = Targets(targets.rows[targets.is_object])
        boxes = self._convert_true_boxes(targets)
        levels = get_levels(features, self.featmap_strides)
        losses = dict.fromkeys(self.loss_weights, boxes.new_zeros(()))
        for level_index, outputs in enumerate(self(features)):
            level_losses = self._compute_level_losses(outputs.float(), levels[level_index], level_index, boxes, targets)
            losses |= {name: losses[name] + loss for name, loss in level_losses.items()}

        stride, height, width = levels[0]
        losses["loss_obj"] = losses["loss_obj"] * height * width * (stride / TUNED_SIZE) ** 2
        scale = len(features[0]) * get_world_size() * TUNED_LEVEL_COUNT / len(levels)
        return {name: loss * self.loss_weights[name] * scale for name, loss in losses.items()}

    def _compute_level_losses(
        self, outputs: Tensor, level: Level, level_index: int, boxes: Tensor, targets: Targets
    ) -> dict[str, Tensor]:
        anchor_sizes = self.anchor_sizes[level_index] / level.stride
        boxes_in_cells = boxes[:, :4] / level.stride
        box, shape, cell = _match_anchors(boxes_in_cells, anchor_sizes, level, self.max_ratio)
        flat_cell = (targets.images[box] * level.height + cell[:, 1]) * level.width + cell[:, 0]
        anchor = flat_cell * len(anchor_sizes) + shape
        outputs = outputs.flatten(0, 1)
        true_objectness = outputs.new_zeros(len(outputs))
        losses = {}
        if len(anchor):
            positives = outputs.index_select(0, anchor)
            offset, size = _decode_offset_and_size(positives[:, :4], anchor_sizes[shape])
            predicted = torch.cat([cell + 0.5 + offset, size], dim=1)
            ciou = bbox_overlaps(predicted, boxes_in_cells[box], iou_mode="ciou", bbox_format="xywh")
            true_objectness[anchor] = ciou.detach().clamp(min=0)
            losses = self._compute_attribute_losses(positives[:, 5:], boxes[box], targets.labels[box])
            losses["loss_bbox"] = (1 - ciou).mean()
        objectness_loss = _compute_cross_entropy(outputs[:, 4], true_objectness, self.objectness_positive_weight)
        return losses | {"loss_obj": objectness_loss * self.level_weights[level_index]}

    def _compute_attribute_losses(self, logits: Tensor, boxes: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """The losses of the positives' outputs after the objectness."""
        if self.num_classes == 1:
            return {}
        one_hot = functional.one_hot(labels, self.num_classes).float()
        return {"loss_cls": _compute_cross_entropy(logits[:, : self.num_classes], one_hot, self.class_positive_weight)}

    def _convert_true_boxes(self, targets: Targets) -> Tensor:
        """Rows that start with the centre and the size."""
        top_left, bottom_right = targets.boxes.split(2, dim=1)
        return torch.cat([(top_left + bottom_right) / 2, bottom_right - top_left], dim=1)

    def _assemble_boxes(self, centre: Tensor, size: Tensor, outputs: Tensor) -> Tensor:
        return torch.cat([centre - size / 2, centre + size / 2], dim=-1)


@MODELS.register_module()
class CSLYOLOv5Head(AnchorYOLOv5Head):
    """Classifies the angle of a box's long side into 180 bins. All else treats (long, short) as an upright size."""

    oriented = True
    layout = YOLOV5_LAYOUT._replace(trailing_rows=ANGLE_BINS)

    def __init__(self, angle_weight: float = 0.5, **options: Any) -> None:
        super().__init__(**options)
        self.loss_weights["loss_angle"] = angle_weight

    @torch.no_grad()
    def init_weights(self) -> None:
        super().init_weights()
        # The stock initialisation has divided the prior of the classes among the angle bins too.
        for conv in self.head_module.convs_pred:
            class_biases = conv.bias.view(-1, self.head_module.num_out_attrib)[:, 5 : 5 + self.num_classes]
            class_biases += math.log(1 + ANGLE_BINS / self.num_classes)

    def _compute_attribute_losses(self, logits: Tensor, boxes: Tensor, labels: Tensor) -> dict[str, Tensor]:
        angle_loss = functional.binary_cross_entropy_with_logits(logits[:, -ANGLE_BINS:], encode_angles(boxes[:, 4]))
        return super()._compute_attribute_losses(logits, boxes, labels) | {"loss_angle": angle_loss}

    def _convert_true_boxes(self, targets: Targets) -> Tensor:
        return canonicalize_oriented_boxes(targets.oriented_boxes, torch)

    def _assemble_boxes(self, centre: Tensor, size: Tensor, outputs: Tensor) -> Tensor:
        return torch.cat([centre, size, decode_angles(outputs[..., -ANGLE_BINS:])], dim=-1)


def encode_angles(angles: Tensor) -> Tensor:
    """The (n, 180) circular smooth labels of `angles` in radians. Bin i stands for i - 90 degrees."""
    true_bins = ((angles / math.pi + 0.5) * ANGLE_BINS).round()
    distances = wrap_angles(torch.arange(ANGLE_BINS, device=angles.device) - true_bins[:, None], period=ANGLE_BINS)
    return (-distances.square() / (2 * ANGLE_SIGMA**2)).exp()


def decode_angles(logits: Tensor) -> Tensor:
    """The (..., 1) angle of the best bin, in radians."""
    return (logits.argmax(dim=-1, keepdim=True).float() / ANGLE_BINS - 0.5) * math.pi


def _decode_offset_and_size(outputs: Tensor, anchor_sizes: Tensor) -> tuple[Tensor, Tensor]:
    """A box's offset from its cell's centre, in cells, and its size, in the unit of `anchor_sizes`."""
    shift, growth = (outputs.sigmoid() * 2).split(2, dim=-1)
    return shift - 1, growth.square() * anchor_sizes


def _match_anchors(boxes: Tensor, anchor_sizes: Tensor, level: Level, max_ratio: float) -> Matches:
    """Match each box, in cells, with the anchors of similar size in its cell and the two nearest neighbouring ones."""
    centres, sizes = boxes.split(2, dim=1)
    ratios = sizes / anchor_sizes[:, None]
    is_similar = ratios.maximum(1 / ratios).amax(dim=2) < max_ratio

    grid_size = centres.new_tensor([level.width, level.height])
    border_distances = torch.cat([centres, grid_size - centres], dim=1).T
    is_near_neighbour = (border_distances % 1 < 0.5) & (border_distances > 1)
    is_used_offset = functional.pad(is_near_neighbour, (0, 0, 1, 0), value=True)

    offset, shape, box = (is_used_offset[:, None] & is_similar).nonzero(as_tuple=True)
    cell = (centres[box] + centres.new_tensor(CELL_OFFSETS)[offset] / 2).clamp(min=0).minimum(grid_size - 1)
    return Matches(box, shape, cell.long())


def _compute_cross_entropy(logits: Tensor, true_scores: Tensor, positive_weight: float) -> Tensor:
    pos_weight = logits.new_full((), positive_weight)
    return functional.binary_cross_entropy_with_logits(logits, true_scores, pos_weight=pos_weight)

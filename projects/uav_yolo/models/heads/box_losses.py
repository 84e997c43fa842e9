"""Box losses of the anchor-free head, which a config selects with `bbox_head=dict(box_loss=...)`.

A box loss is a module that takes `predicted` and `true` (n, 4) corner boxes and each row's `weight` (n,), and
returns the unweighted loss of each row. Rows of weight 0 are padding.
"""

import torch
from mmyolo.models.losses import bbox_overlaps
from mmyolo.registry import MODELS
from torch import Tensor, nn

from uav_yolo.core.errors import UserError

EPSILON = 1e-7
IOU_MODES = ("iou", "giou", "ciou", "siou")


@MODELS.register_module()
class IoUBoxLoss(nn.Module):
    """1 - IoU, with the penalty terms that `mode` selects."""

    def __init__(self, mode: str = "ciou") -> None:
        super().__init__()
        if mode not in IOU_MODES:
            raise UserError(f"`mode` of IoUBoxLoss is {mode!r}. Choose from {', '.join(IOU_MODES)}.")
        self.mode = mode

    def forward(self, predicted: Tensor, true: Tensor, weight: Tensor) -> Tensor:
        return 1 - bbox_overlaps(predicted, true, iou_mode=self.mode, bbox_format="xyxy")


@MODELS.register_module()
class WiseIoULoss(nn.Module):
    """Wise-IoU v3 (Tong et al., arXiv 2301.10051), whose gain is highest for boxes of ordinary quality.

    Args:
        alpha: The base of the gain's exponential decay.
        delta: The outlier degree, a box's IoU loss over `mean_iou_loss`, at which the gain is 1.
        half_life: The number of training batches after which a batch's share of `mean_iou_loss` has halved.
    """

    mean_iou_loss: Tensor

    def __init__(self, alpha: float = 1.9, delta: float = 3.0, half_life: int = 7000) -> None:
        super().__init__()
        self.alpha = alpha
        self.delta = delta
        self.momentum = 1 - 0.5 ** (1 / half_life)
        self.register_buffer("mean_iou_loss", torch.ones(()))

    def forward(self, predicted: Tensor, true: Tensor, weight: Tensor) -> Tensor:
        iou_loss = 1 - bbox_overlaps(predicted, true, iou_mode="iou", bbox_format="xyxy")
        if self.training:
            self._update_mean(iou_loss.detach(), weight > 0)
        outlier_degree = iou_loss.detach() / self.mean_iou_loss
        gain = outlier_degree / (self.delta * self.alpha ** (outlier_degree - self.delta))

        centre_offset = (predicted[:, :2] + predicted[:, 2:] - true[:, :2] - true[:, 2:]) / 2
        enclosing_size = predicted[:, 2:].maximum(true[:, 2:]) - predicted[:, :2].minimum(true[:, :2])
        squared_diagonal = enclosing_size.detach().square().sum(dim=1) + EPSILON
        return gain * (centre_offset.square().sum(dim=1) / squared_diagonal).exp() * iou_loss

    def _update_mean(self, iou_loss: Tensor, is_positive: Tensor) -> None:
        """Without a branch on tensor values, so that a CUDA graph can replay it."""
        is_counted = is_positive & iou_loss.isfinite()  # One overflow in float16 must not persist in the mean.
        deviations = (iou_loss - self.mean_iou_loss).where(is_counted, 0)
        self.mean_iou_loss += self.momentum * deviations.sum() / is_counted.sum().clamp(min=1)

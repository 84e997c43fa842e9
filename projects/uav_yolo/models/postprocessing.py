"""From a batch of decoded anchors on any device to detections on the host."""

import torch
from mmengine.structures import InstanceData
from torch import Tensor
from torchvision.ops import batched_nms

from uav_yolo.core.detections import Detections
from uav_yolo.core.suppression import Suppression
from uav_yolo.device import is_cuda

# With fewer candidate anchors, the host finishes NMS sooner than the device's kernels are launched.
MIN_ANCHORS_FOR_DEVICE_NMS = 512


def suppress_batch(boxes: Tensor, scores: Tensor, suppression: Suppression) -> list[Detections]:
    """Apply `suppression` to each image's `boxes` (batch, anchors, 4 or 5) and `scores` (batch, anchors, classes)."""
    image_indices, anchor_indices = (scores.amax(dim=2) > suppression.score_thr).nonzero(as_tuple=True)
    candidates = torch.cat([boxes[image_indices, anchor_indices], scores[image_indices, anchor_indices]], dim=1)
    anchor_counts = image_indices.cpu().bincount(minlength=len(boxes)).tolist()
    box_length = boxes.shape[2]
    # torchvision's NMS takes upright boxes only.
    if box_length == 4 and is_cuda(boxes.device) and max(anchor_counts) >= MIN_ANCHORS_FOR_DEVICE_NMS:
        return [_suppress_on_device(rows[:, :4], rows[:, 4:], suppression) for rows in candidates.split(anchor_counts)]
    rows_by_image = [rows.numpy() for rows in candidates.cpu().split(anchor_counts)]
    return [suppression(rows[:, :box_length], rows[:, box_length:]) for rows in rows_by_image]


def convert_to_instances(detections: Detections) -> InstanceData:
    """MMDetection's `pred_instances`, with the additional field `oriented_boxes` if `detections` has them."""
    instances = InstanceData(bboxes=detections.boxes, scores=detections.scores, labels=detections.labels)
    if detections.oriented_boxes is not None:
        instances.oriented_boxes = detections.oriented_boxes
    return instances.to_tensor()


def _suppress_on_device(boxes: Tensor, scores: Tensor, suppression: Suppression) -> Detections:
    sorted_scores, flat_indices = scores.flatten().sort(descending=True, stable=True)
    candidate_count = min(int((sorted_scores > suppression.score_thr).sum()), suppression.nms_pre)
    sorted_scores, flat_indices = sorted_scores[:candidate_count], flat_indices[:candidate_count]
    sorted_boxes, labels = boxes[flat_indices // scores.shape[1]], flat_indices % scores.shape[1]
    groups = torch.zeros_like(labels) if suppression.across_classes else labels
    kept = batched_nms(sorted_boxes, sorted_scores, groups, suppression.iou_threshold)[: suppression.max_per_img]
    return Detections(*(column[kept].cpu().numpy() for column in (sorted_boxes, sorted_scores, labels)))

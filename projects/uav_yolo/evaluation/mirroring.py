"""Test-time augmentation (TTA): an image's detections, merged with those of its mirror image."""

from uav_yolo.core.detections import Detections
from uav_yolo.core.suppression import Suppression, apply_nms
from uav_yolo.inference.sources.mirrored import mirror_detections


def merge_mirrored_detections(
    detections: Detections, mirrored: Detections, image_width: int, nms_threshold: float | None
) -> Detections:
    """NMS over both, as in MMDetection. `nms_threshold` is the model's own; None if it has no NMS."""
    merged = Detections.concatenate([detections, mirror_detections(mirrored, image_width)]).sort_by_score()
    return apply_nms(merged, Suppression.iou_threshold if nms_threshold is None else nms_threshold)

"""Detection heads.

A head is built from `in_channels`, `strides` and `num_classes`. It has `loss(features, targets)`, summed
over the batch's images, and `decode(features)`, which gives every anchor's box and class scores. If its attribute
`oriented` is true, its targets and boxes are oriented.
"""

from uav_yolo.models.heads.anchor_based import AnchorYOLOv5Head, CSLYOLOv5Head
from uav_yolo.models.heads.anchor_free import SparseYOLOv8Head
from uav_yolo.models.heads.angle_branch import YOLO11OBBHead, YOLO26OBBHead, YOLOv8OBBHead
from uav_yolo.models.heads.assigner import SparseTaskAlignedAssigner
from uav_yolo.models.heads.box_losses import IoUBoxLoss, WiseIoULoss
from uav_yolo.models.heads.cfc_net import CFCNetHead
from uav_yolo.models.heads.retina import RotatedRetinaHead
from uav_yolo.models.heads.ts4net import TS4NetHead
from uav_yolo.models.heads.yolo11 import YOLO11Head, YOLO26Head
from uav_yolo.openmmlab.ssd_head import PredictingSSDHead

__all__ = [
    "AnchorYOLOv5Head",
    "CFCNetHead",
    "CSLYOLOv5Head",
    "IoUBoxLoss",
    "PredictingSSDHead",
    "RotatedRetinaHead",
    "SparseTaskAlignedAssigner",
    "SparseYOLOv8Head",
    "TS4NetHead",
    "WiseIoULoss",
    "YOLO11Head",
    "YOLO11OBBHead",
    "YOLO26Head",
    "YOLO26OBBHead",
    "YOLOv8OBBHead",
]

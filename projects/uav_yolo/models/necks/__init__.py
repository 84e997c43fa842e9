"""Necks take a backbone's levels and return the head's inputs, as `out_channels` and `out_strides` describe."""

from uav_yolo.models.necks.bifpn import ConcatBiFPN
from uav_yolo.models.necks.fpn import RetinaFPN
from uav_yolo.models.necks.pan import FGAFPN, PANet
from uav_yolo.models.necks.tph import TPHNeck
from uav_yolo.models.necks.yolo11 import YOLO11Neck, YOLO26Neck
from uav_yolo.models.necks.yolov3 import YOLOv3uNeck
from uav_yolo.models.necks.yolov5 import YOLOv5Neck

__all__ = [
    "FGAFPN",
    "ConcatBiFPN",
    "PANet",
    "RetinaFPN",
    "TPHNeck",
    "YOLO11Neck",
    "YOLO26Neck",
    "YOLOv3uNeck",
    "YOLOv5Neck",
]

"""Backbones take an RGB batch in 0..1 and return pyramid levels, finest first, with widths `out_channels`."""

from uav_yolo.models.backbones.csp import YOLOv5Backbone, YOLOv8Backbone
from uav_yolo.models.backbones.darknet import YOLOv3Backbone
from uav_yolo.models.backbones.imagenet import PretrainedResNet18, TimmBackbone
from uav_yolo.models.backbones.mobilenet import MobileNetV3Backbone
from uav_yolo.models.backbones.yolo11 import YOLO11Backbone

__all__ = [
    "MobileNetV3Backbone",
    "PretrainedResNet18",
    "TimmBackbone",
    "YOLO11Backbone",
    "YOLOv3Backbone",
    "YOLOv5Backbone",
    "YOLOv8Backbone",
]

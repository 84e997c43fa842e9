"""The backbone of the YOLOv8-MobileNetV3 baselines."""

from mmyolo.registry import MODELS
from torch import nn
from torchvision.models import mobilenet_v3_small

from uav_yolo.models.backbones.base import Backbone
from uav_yolo.models.layers.blocks import SPPF
from uav_yolo.models.scaling import ModelSize, resolve_scale


@MODELS.register_module()
class MobileNetV3Backbone(Backbone):
    """An untrained MobileNetV3-Small in stages M3 to M5, projected to YOLOv8's P3, P4 and P5.

    `size` sets those three widths only.
    """

    def __init__(self, size: ModelSize) -> None:
        super().__init__()
        scale = resolve_scale(size)
        layers = list(mobilenet_v3_small().features)
        stages = {"M3": layers[:4], "M4": layers[4:9], "M5": layers[9:12]}
        source = "image"
        for level, (name, stage) in enumerate(stages.items(), start=3):
            self.add_node(name, nn.Sequential(*stage), [source], stage[-1].out_channels, stride=2**level)
            source = name
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                module.reset_parameters()  # PyTorch's default initialisation, as in the other backbones.

        self.add_conv("P3", "M3", scale.compute_channels(3))
        self.add_conv("P4", "M4", scale.compute_channels(4))
        self.add_conv("R5", "M5", scale.compute_channels(5))
        self.add_node("P5", SPPF(scale.compute_channels(5)), ["R5"], scale.compute_channels(5), stride=32)
        self.set_outputs(["P3", "P4", "P5"])

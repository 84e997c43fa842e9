"""Networks, heads and the assigner. Importing this package registers them in MMYOLO's registries."""

import uav_yolo.openmmlab  # noqa: F401

# isort: split
from uav_yolo.models import backbones, detector, heads, layers, necks, preprocessor

__all__ = ["backbones", "detector", "heads", "layers", "necks", "preprocessor"]

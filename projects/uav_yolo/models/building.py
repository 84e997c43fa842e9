"""Building a network from a config's `model`."""

import copy

from mmdet.models.detectors import BaseDetector
from mmengine.config import ConfigDict
from mmengine.registry import DefaultScope
from mmyolo.registry import MODELS


def build_model(model_config: dict) -> BaseDetector:
    """Build the model in the `mmyolo` registry scope, as a runner does. `init_weights` is left to the caller."""
    with DefaultScope.overwrite_default_scope("mmyolo"):
        return MODELS.build(ConfigDict(copy.deepcopy(model_config)))  # A DETR changes its config.

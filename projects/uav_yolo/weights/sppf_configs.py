"""The config of an SPPF without its first activation, as in the weights of Ultralytics 8.4.0 to 8.4.120."""

from collections.abc import Mapping

SPPF_BACKBONES = ("YOLOv5Backbone", "YOLOv8Backbone", "YOLO11Backbone")


def lacks_sppf_activation(model_config: Mapping) -> bool:
    """Whether a config's `model` has this variant of SPPF. YOLO26's own also has `residual`."""
    return (model_config.get("backbone") or {}).get("sppf") == {"activation": False}


def remove_sppf_activation(model_config: dict) -> None:
    """Give a config's `model` this variant, in place, unless it configures SPPF itself or its backbone has none."""
    backbone = model_config.get("backbone") or {}
    if backbone.get("type") in SPPF_BACKBONES:
        backbone.setdefault("sppf", {"activation": False})

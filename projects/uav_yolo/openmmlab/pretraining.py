"""The keys of a model's config that download pretrained weights, and those that freeze them."""

import inspect
from collections.abc import Mapping

from mmyolo.registry import MODELS

from uav_yolo.openmmlab.configs import iter_nested_dicts

UNFROZEN_SETTINGS = {"frozen_stages": -1, "norm_eval": False}


def uses_pretrained_weights(model_config: Mapping) -> bool:
    nodes = iter_nested_dicts(model_config)
    return any(_is_pretrained_by_argument(node) or _has_pretrained_init(node) for node in nodes)


def list_pretrained_checkpoints(model_config: Mapping) -> list[str]:
    """The path or address in each `init_cfg` of the type `Pretrained`."""
    return [node["checkpoint"] for node in iter_nested_dicts(model_config) if node.get("type") == "Pretrained"]


def remove_pretraining(model_config: dict) -> None:
    """Change a config's `model`, in place, so that every layer starts from random weights and trains."""
    for node in iter_nested_dicts(model_config):
        if _has_pretrained_init(node):
            node["init_cfg"] = None
        if _is_pretrained_by_argument(node):
            node["pretrained"] = False if isinstance(node.get("pretrained", True), bool) else None
    backbone = model_config.get("backbone") or {}
    backbone.update({key: value for key, value in UNFROZEN_SETTINGS.items() if key in backbone})
    if "requires_grad" in (backbone.get("norm_cfg") or {}):
        backbone["norm_cfg"]["requires_grad"] = True


def _has_pretrained_init(node: Mapping) -> bool:
    return any(init.get("type") == "Pretrained" for init in iter_nested_dicts(node.get("init_cfg")))


def _is_pretrained_by_argument(node: Mapping) -> bool:
    """The argument `pretrained` may be true by default."""
    module_class = MODELS.module_dict.get(str(node.get("type")))
    parameter = inspect.signature(module_class).parameters.get("pretrained") if module_class else None
    return bool(node.get("pretrained", parameter is not None and parameter.default is True))

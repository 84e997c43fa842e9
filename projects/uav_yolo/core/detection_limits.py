"""The keys of a model's config that limit which detections are scored: the score floor and the caps.

An override is a dotted key, relative to the config's `model`, with its value.
"""

import copy
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from uav_yolo.core.suppression import Suppression


def get_score_floor(model_config: Mapping) -> float:
    return _get_settings(model_config)["score_thr"]


def get_detection_cap(model_config: Mapping) -> int:
    """The maximum number of detections for one input. An `nms_pre` below 1 means no limit in MMDetection."""
    settings = _get_settings(model_config)
    return min(limit for limit in (settings["max_per_img"], settings["nms_pre"]) if limit > 0)


def get_nms_threshold(model_config: Mapping) -> float | None:
    """None for a model without NMS."""
    settings = _get_settings(model_config)
    threshold = settings.get("nms", settings).get("iou_threshold", 1)
    return None if threshold >= 1 or "num_queries" in model_config else threshold


def list_standard_overrides(model_config: Mapping) -> dict[str, Any]:
    """The overrides that give a model the default score floor and cap. Empty if it has them."""
    changes: dict[str, Any] = _create_cap_settings(model_config, Suppression.max_per_img)
    return _list_overrides(model_config, changes | {"score_thr": Suppression.score_thr})


def list_cap_overrides(model_config: Mapping, cap: int | None) -> dict[str, Any]:
    """The overrides with which a model returns at least `cap` detections, if it has that many candidates."""
    if not cap or cap <= get_detection_cap(model_config):
        return {}
    return _list_overrides(model_config, _create_cap_settings(model_config, cap))


def relax_limits(model_config: dict) -> dict:
    """A copy with at most the default score floor and at least the default cap, since a drone image has a crowd."""
    overrides = list_floor_overrides(model_config, min(get_score_floor(model_config), Suppression.score_thr))
    return apply_overrides(model_config, overrides | list_cap_overrides(model_config, Suppression.max_per_img))


def replace_score_threshold(test_cfg: Mapping, score_threshold: float) -> dict[str, Any]:
    """What `Suppression.replace_score_threshold` does, for the `test_cfg` of a stock head."""
    model_config = {"test_cfg": test_cfg}
    if score_threshold <= get_score_floor(model_config):
        return dict(test_cfg)
    return {**test_cfg, **_create_cap_settings(model_config, Suppression.nms_pre), "score_thr": score_threshold}


def list_floor_overrides(model_config: Mapping, score_floor: float) -> dict[str, Any]:
    return _list_overrides(model_config, {"score_thr": score_floor})


def apply_overrides(model_config: dict, overrides: Mapping[str, object]) -> dict:
    """Returns a copy."""
    model_config = copy.deepcopy(model_config)
    for dotted_key, value in overrides.items():
        *parents, key = dotted_key.split(".")
        node = model_config
        for parent in parents:
            node[parent] = node.get(parent) or {}
            node = node[parent]
        node[key] = value
    return model_config


def _create_cap_settings(model_config: Mapping, cap: int) -> dict[str, int]:
    # A DETR selects `max_per_img` of its queries, and fails if it has fewer.
    settings = {"max_per_img": min(cap, model_config.get("num_queries", cap))}
    if 0 < _get_settings(model_config)["nms_pre"] < cap:
        settings["nms_pre"] = max(cap, Suppression.nms_pre)
    return settings


def _list_overrides(model_config: Mapping, changes: Mapping[str, object]) -> dict[str, Any]:
    settings = _get_settings(model_config)
    prefix = "test_cfg.rcnn" if "rcnn" in (model_config.get("test_cfg") or {}) else "test_cfg"
    return {f"{prefix}.{key}": value for key, value in changes.items() if settings[key] != value}


def _get_settings(model_config: Mapping) -> dict[str, Any]:
    """The `test_cfg` of the model's last stage, with defaults."""
    test_cfg = model_config.get("test_cfg") or {}
    return {**asdict(Suppression()), **test_cfg.get("rcnn", test_cfg)}

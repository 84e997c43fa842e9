"""Checks that a config describes the network that a weights file was trained as."""

from dataclasses import replace

import numpy as np
import torch

from uav_yolo.core.detection_limits import apply_overrides, list_floor_overrides
from uav_yolo.core.errors import UserError
from uav_yolo.models.adapters import create_adapter
from uav_yolo.models.building import build_model
from uav_yolo.openmmlab.detector_configs import replace_class_count
from uav_yolo.weights.files import Weights, load_weights_strict, to_json_data
from uav_yolo.weights.loading import load_model

# DINO selects 900 queries from the cells of its feature maps, which a smaller image lacks.
_PROBE_SIDE = 256
_NON_NETWORK_KEYS = ("test_cfg", "train_cfg", "init_cfg")


def check_weights_match_config(weights: Weights, model_config: dict) -> None:
    """Raise `UserError` unless `model_config` builds the network that the card of `weights` describes.

    Networks with other activations or wiring can have tensors of the same names and shapes, and different configs can
    build one network. So if the configs differ, both networks are run on one image.
    """
    model_config = replace_class_count(model_config, len(weights.card.classes))
    if _select_network_keys(to_json_data(model_config)) == _select_network_keys(weights.card.model):
        return
    model_config = apply_overrides(model_config, list_floor_overrides(model_config, 0))
    with torch.random.fork_rng(devices=[]):
        config_model = build_model(model_config).eval()
    load_weights_strict(config_model, weights)
    stored_config = {**weights.card.model, "test_cfg": to_json_data(model_config).get("test_cfg")}
    stored_model = load_model(weights._replace(card=replace(weights.card, model=stored_config)))

    image = np.random.default_rng(0).integers(0, 256, (_PROBE_SIDE, _PROBE_SIDE, 3), np.uint8)
    with torch.no_grad():
        actual, expected = (create_adapter(model).predict([image], 0)[0] for model in (config_model, stored_model))
    if not (np.array_equal(actual.scores, expected.scores) and np.array_equal(actual.boxes, expected.boxes)):
        raise UserError(
            f"{weights.source} was trained as {weights.card.name}. This config has tensors of the same shapes, but "
            "computes other outputs. Specify the config of the weights, or omit CONFIG."
        )


def _select_network_keys(model_config: dict) -> dict:
    return {key: value for key, value in model_config.items() if key not in _NON_NETWORK_KEYS}

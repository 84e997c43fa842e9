"""Refuses, before training, a stock model whose weights could not be used afterwards."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from uav_yolo.core.errors import UserError
from uav_yolo.models.adapters import create_adapter
from uav_yolo.models.building import build_model
from uav_yolo.training.errors import translate_config_errors
from uav_yolo.training.run_config import RunConfig
from uav_yolo.weights.card import ModelCard
from uav_yolo.weights.config_validation import validate_model_config
from uav_yolo.weights.files import Weights, to_json_data
from uav_yolo.weights.loading import load_model

MAX_PROBE_WIDTH = 384


def check_weights_will_load(run_config: RunConfig, classes: Sequence[str]) -> None:
    """Open the untrained model as `detect` opens a weights file, and detect in a blank image."""
    model_config = to_json_data(run_config.create_config(len(classes)).model)
    try:
        validated_config = validate_model_config(model_config)
    except ValueError as error:
        reason = str(error).partition(". ")[0]
        raise UserError(
            f"{run_config.name} is not trained, since its weights could not be opened: {reason}. "
            "Choose one of the detectors in docs/stock-detectors.md."
        ) from error
    card = ModelCard(run_config.name, model_config, list(classes), run_config.imgsz)
    with translate_config_errors(run_config.path), torch.random.fork_rng(devices=[]), torch.no_grad():
        # Until `init_weights`, which may download, some tensors hold uninitialised memory.
        tensors = {key: tensor.zero_() for key, tensor in build_model(validated_config).state_dict().items()}
        model = load_model(Weights(card, tensors, Path(run_config.name)))
        width = min(run_config.imgsz, MAX_PROBE_WIDTH)
        try:
            create_adapter(model).predict([np.zeros((width // 2, width, 3), np.uint8)], score_threshold=1)
        except RuntimeError as error:
            raise UserError(
                f"{run_config.name} cannot detect in an image of {width} x {width // 2} pixels: {error}. "
                "A DETR needs an --imgsz that gives it more cells than queries."
            ) from error

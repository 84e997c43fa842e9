"""Reading and writing this package's weights files and checkpoints. No code in a file is executed."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn

from uav_yolo.core.errors import UserError
from uav_yolo.core.files import atomic_write
from uav_yolo.weights.card import METADATA_KEY, ModelCard, read_card
from uav_yolo.weights.paths import CHECKPOINT_SUFFIXES
from uav_yolo.weights.pickled_models import list_pickled_packages, load_inertly
from uav_yolo.weights.state_dicts import find_mismatched_keys


class Weights(NamedTuple):
    card: ModelCard
    tensors: Mapping[str, Tensor]
    source: Path


def to_json_data(config: object) -> dict:
    """Return a config section after a JSON round trip, as a card stores it."""
    return json.loads(json.dumps(config, default=repr))


def write_weights(path: Path, card: ModelCard, tensors: Mapping[str, Tensor]) -> None:
    # safetensors refuses tensors that share memory, as those of RTMDet's and Deformable DETR's heads do.
    cpu_tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(safetensors.torch.save(cpu_tensors, {METADATA_KEY: card.to_json()}))


def read_weights(path: Path, config: str | os.PathLike[str] | None = None) -> Weights:
    """Read a weights file, the EMA weights of a checkpoint, or a model that Ultralytics or OpenMMLab saved.

    `config` is that of an OpenMMLab checkpoint, which may store none. Any other file describes its own network.
    """
    if not path.is_file():
        raise UserError(f"There is no weights file {path}. Training writes best.safetensors to its work dir.")
    if checkpoint := read_openmmlab_checkpoint(path):
        from uav_yolo.weights.openmmlab_checkpoints import convert_openmmlab_checkpoint  # Imports OpenMMLab.

        return Weights(*convert_openmmlab_checkpoint(checkpoint, path, config), path)
    if config:
        raise UserError(f"A config is for an OpenMMLab checkpoint, and {path} is not one. Omit the config.")
    if path.suffix.lower() not in CHECKPOINT_SUFFIXES:
        return Weights(read_card(path), safetensors.torch.load_file(path), path)
    if "ultralytics" in list_pickled_packages(path):
        from uav_yolo.weights.ultralytics_networks import convert_ultralytics_model  # Imports OpenMMLab.

        return Weights(*convert_ultralytics_model(path), path)
    card, checkpoint = read_checkpoint(path)
    return Weights(card, checkpoint["averaged"], path)


def has_model_card(path: Path) -> bool:
    """Whether `path` is a weights file or a checkpoint of this package."""
    try:
        _ = read_checkpoint(path) if path.suffix.lower() in CHECKPOINT_SUFFIXES else read_card(path)
    except UserError, OSError:
        return False
    return True


def is_openmmlab_checkpoint(path: Path) -> bool:
    return read_openmmlab_checkpoint(path) is not None


def read_openmmlab_checkpoint(path: Path) -> Mapping | None:
    """The content of a detector's checkpoint from MMEngine, or its bare state dict. None for any other file."""
    if path.suffix.lower() not in CHECKPOINT_SUFFIXES or "ultralytics" in list_pickled_packages(path):
        return None
    try:
        checkpoint = load_inertly(path)
    except Exception:  # The reader of the other formats reports the error.
        return None
    if not isinstance(checkpoint, Mapping) or METADATA_KEY in checkpoint:
        return None
    state_dict = checkpoint.get("state_dict", checkpoint)
    keys = map(str, state_dict) if isinstance(state_dict, Mapping) else ()
    return checkpoint if any(key.removeprefix("module.").startswith("backbone.") for key in keys) else None


def read_checkpoint(path: Path) -> tuple[ModelCard, dict]:
    hint = (
        "Use a last.pth or best.safetensors from training, a best.pt from the package `ultralytics`, or a checkpoint "
        "of MMDetection or MMYOLO. `uav-yolo import` converts a state dict."
    )
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A corrupt archive or pickle raises almost any type.
        raise UserError(f"{path} is corrupt, or contains Python objects that are unsafe to load. {hint}") from error
    if not isinstance(checkpoint, dict) or not {METADATA_KEY, "averaged"} <= checkpoint.keys():
        raise UserError(f"{path} was not written by uav_yolo. {hint}")
    return ModelCard.from_json(checkpoint[METADATA_KEY], path), checkpoint


def load_weights_strict(model: nn.Module, weights: Weights) -> None:
    """Load every tensor, or none."""
    if mismatched_keys := find_mismatched_keys(model, weights.tensors):
        raise UserError(
            f"{weights.source} does not match this model: {len(mismatched_keys)} tensors differ, "
            f"such as {mismatched_keys[0]}. It was created with the config {weights.card.name}."
        )
    model.load_state_dict(weights.tensors)

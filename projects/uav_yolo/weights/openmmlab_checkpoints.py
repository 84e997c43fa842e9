"""Reading a checkpoint of MMDetection or MMYOLO. No code in it is executed, not even the config that it stores."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import uav_yolo.models  # noqa: F401

# isort: split
import torch
from mmdet.datasets import CocoDataset
from torch import Tensor

from uav_yolo.core.configs import STOCK_PACKAGES, find_config
from uav_yolo.core.detection_limits import relax_limits
from uav_yolo.core.errors import UserError
from uav_yolo.core.names import normalise_name
from uav_yolo.openmmlab.config_text import parse_config_text
from uav_yolo.openmmlab.configs import iter_nested_dicts, read_config_file
from uav_yolo.openmmlab.detector_configs import get_class_counts, replace_class_count
from uav_yolo.openmmlab.published_checkpoints import find_published_config
from uav_yolo.weights.card import ModelCard
from uav_yolo.weights.config_validation import validate_model_config
from uav_yolo.weights.pickled_models import get_entry, is_dense_tensor
from uav_yolo.weights.pipeline_validation import get_input_side, validate_test_pipeline

CONFIG_KEYS = ("model", "data_preprocessor", "default_scope", "test_dataloader", "val_dataloader")
CONFIG_HINT = (
    "Name its config: `test CONFIG WEIGHTS`, `detect --config CONFIG`, or for any command "
    "`uav-yolo import WEIGHTS --as CONFIG --out weights.safetensors`."
)
# Outside training, these compute what their base class does.
DERIVED_PREPROCESSORS = ("YOLOv5DetDataPreprocessor", "PPYOLOEDetDataPreprocessor")
# Earlier releases saved the normalisation, and a second copy of the averaged weights.
UNUSED_PREFIXES = ("data_preprocessor.", "ema_")
# A config that imports its classes is stored with their full paths.
CLASS_PATH_PATTERN = re.compile(r"(?P<package>mmdet|mmyolo|mmcv|torch)\.[\w.]+\.(?P<name>\w+)")


def convert_openmmlab_checkpoint(
    checkpoint: Mapping,
    path: Path,
    config_name: str | os.PathLike[str] | None = None,
    classes: Sequence[str] | None = None,
) -> tuple[ModelCard, dict[str, Tensor]]:
    """`checkpoint` is the content of `path`. `config_name` and `classes` replace the config and the names in it."""
    config_path = find_config(Path(config_name)) if config_name else find_published_config(path.name)
    config = read_config_file(config_path).to_dict() if config_path else _read_stored_config(checkpoint, path)
    try:
        dataset_config = _get_test_dataset(config)
        pipeline = validate_test_pipeline(dataset_config.get("pipeline", ()))
        model_config = _convert_model_config(config)
        class_counts = get_class_counts(model_config)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise UserError(f"{config_path or f'The config in {path}'} cannot be used: {error}.") from error

    classes = classes or _read_class_names(checkpoint)
    if classes and config_name:
        # A run may have overridden the class count of the config's file with --cfg-options.
        model_config, class_counts = replace_class_count(model_config, len(classes)), {len(classes)}
    classes = [normalise_name(name) for name in classes or _get_dataset_classes(dataset_config)]
    if class_counts != {len(classes)} or len(set(classes)) < len(classes):
        raise UserError(
            f"{path} detects {next(iter(class_counts), 0)} classes, but has {len(set(classes))} unique names. "
            "Pass one for each class, in order, to `uav-yolo import` with --classes NAME NAME ..."
        )
    name = config_path.stem if config_path else _get_experiment_name(checkpoint) or path.stem
    card = ModelCard(normalise_name(name), model_config, classes, get_input_side(pipeline), test_pipeline=pipeline)
    return card, _convert_state_dict(checkpoint.get("state_dict", checkpoint))


def _read_stored_config(checkpoint: Mapping, path: Path) -> dict:
    text = get_entry(checkpoint, "meta", "cfg") or get_entry(checkpoint, "message_hub", "runtime_info", "cfg")
    if not isinstance(text, str):
        raise UserError(f"{path} is an OpenMMLab checkpoint that does not store its config. {CONFIG_HINT}")
    try:
        return parse_config_text(text, CONFIG_KEYS)
    except ValueError as error:
        raise UserError(f"The config in {path} cannot be read without running it: {error}. {CONFIG_HINT}") from error


def _get_test_dataset(config: Mapping) -> Mapping:
    """The first data set with a pipeline, which may be inside a wrapper."""
    loader_config = config.get("test_dataloader") or config.get("val_dataloader")
    return next((node for node in iter_nested_dicts(loader_config) if node.get("pipeline")), {})


def _convert_model_config(config: Mapping) -> dict:
    """The config's `model` as validated, plain data that builds without compiled operators, with our limits."""
    scope = config.get("default_scope") or "mmdet"
    model_config = {"data_preprocessor": config.get("data_preprocessor"), "_scope_": scope, **config["model"]}
    model_config = json.loads(json.dumps(model_config, default=repr))
    for node in iter_nested_dicts(model_config):
        if match := CLASS_PATH_PATTERN.fullmatch(str(node.get("type"))):
            node["type"] = (
                f"{match['package']}.{match['name']}" if match["package"] in STOCK_PACKAGES else match["name"]
            )
        if str(node.get("type")).endswith(DERIVED_PREPROCESSORS):
            node["type"] = "mmdet.DetDataPreprocessor"
        elif node.get("type") == "RoIAlign":
            node["use_torchvision"] = True
    return relax_limits(validate_model_config(model_config))


def _read_class_names(checkpoint: Mapping) -> list[str]:
    """Empty if the checkpoint has none. The key's case and position depend on the release that wrote it."""
    for keys in (("dataset_meta", "classes"), ("dataset_meta", "CLASSES"), ("CLASSES",)):
        if names := _parse_class_names(get_entry(checkpoint, "meta", *keys)):
            return names
    return []


def _get_dataset_classes(dataset_config: Mapping) -> Sequence[str]:
    is_coco = str(dataset_config.get("type")).endswith("CocoDataset")
    default_classes = CocoDataset.METAINFO["classes"] if is_coco else ()
    return _parse_class_names(get_entry(dataset_config, "metainfo", "classes")) or default_classes


def _parse_class_names(names: object) -> list[str]:
    # `classes=("car")` is a common way to write one class, and MMDetection trains with it.
    names = [names] if isinstance(names, str) else names
    return list(names) if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names) else []


def _get_experiment_name(checkpoint: Mapping) -> str:
    """The stem of the run's config, to which MMEngine appends a timestamp."""
    name = get_entry(checkpoint, "meta", "experiment_name")
    return re.sub(r"_?\d{8}_\d{6}$", "", name) if isinstance(name, str) else ""


def _convert_state_dict(state_dict: Mapping) -> dict[str, Tensor]:
    """`state_dict` has the averaged weights already: `EMAHook` saves the others as `ema_state_dict`."""
    tensors = {str(key).removeprefix("module."): value for key, value in state_dict.items() if is_dense_tensor(value)}
    # Checkpoints that were converted from other frameworks lack these counters.
    prefixes = [key.removesuffix("running_mean") for key in tensors if key.endswith(".running_mean")]
    counters = {f"{prefix}num_batches_tracked": torch.tensor(0) for prefix in prefixes}
    return {key: tensor for key, tensor in (counters | tensors).items() if not key.startswith(UNUSED_PREFIXES)}

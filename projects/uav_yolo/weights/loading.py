"""Building the model that a weights file describes, and preparing it for inference."""

import itertools
import re
import threading

import uav_yolo.openmmlab  # noqa: F401

# isort: split
import torch
from mmcv.cnn import ConvModule, fuse_conv_bn
from mmdet.models.backbones import ResNet
from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook
from torch.nn.utils import fuse_conv_bn_eval

from uav_yolo.core.errors import UserError
from uav_yolo.models.adapters import create_adapter
from uav_yolo.models.building import build_model
from uav_yolo.openmmlab.detector_configs import get_class_counts
from uav_yolo.weights.config_validation import IMPORT_HINT, validate_model_config
from uav_yolo.weights.files import Weights
from uav_yolo.weights.pipeline_validation import validate_test_pipeline
from uav_yolo.weights.state_dicts import find_mismatched_keys, find_non_finite_keys

# Backbones build some modules and then delete them.
EXTRA_MODULE_ALLOWANCE = 1000
# An OpenMMLab checkpoint without class names gets its config's class count.
CLASS_COUNT_HINT = "If its classes are not the config's, name them with `uav-yolo import --as CONFIG --classes`"
UNREGISTERED_TYPE_PATTERN = re.compile(r"(?P<name>\w+) is not in the \S+ registry")


def load_model(weights: Weights) -> nn.Module:
    """Build the model that the card describes and load its tensors, on the CPU and in eval mode.

    Nothing that the card names is imported, executed or downloaded, and no memory is allocated for a model that
    the tensors do not match.
    """
    try:
        model_config = validate_model_config(weights.card.model)
        _check_compatibility(model_config, weights)
        if weights.card.test_pipeline:
            validate_test_pipeline(weights.card.test_pipeline)
    except Exception as error:  # Constructors reject wrong arguments with every kind of exception.
        # Backbones and necks take a type's name under any key, so only building finds that it is unregistered.
        match = UNREGISTERED_TYPE_PATTERN.search(str(error))
        reason = f"it names {match['name']!r}, which is not registered. {IMPORT_HINT}" if match else error
        raise UserError(f"{weights.source} describes a model that cannot be used: {reason}.") from error
    with torch.random.fork_rng(devices=[]):  # Initialisation must not advance the caller's generator.
        model = build_model(model_config)
    model.load_state_dict(weights.tensors)
    return model.eval()


def _check_compatibility(model_config: dict, weights: Weights) -> None:
    if get_class_counts(model_config) != {len(weights.card.classes)}:
        raise ValueError(f"its {len(weights.card.classes)} class names do not match its `num_classes`")
    meta_model = _build_meta_model(model_config, max_module_count=3 * len(weights.tensors) + EXTRA_MODULE_ALLOWANCE)
    create_adapter(meta_model)  # Raises for a module that is not a detector.
    if mismatched_keys := find_mismatched_keys(meta_model, weights.tensors):
        hint = f". {CLASS_COUNT_HINT}" if weights.card.test_pipeline else ""
        raise ValueError(f"{len(mismatched_keys)} tensors do not match it, such as {mismatched_keys[0]}{hint}")
    if non_finite_keys := find_non_finite_keys(weights.tensors):
        raise ValueError(f"{non_finite_keys[0]} contains NaN or infinite values")


def _build_meta_model(model_config: dict, max_module_count: int) -> nn.Module:
    module_counter, building_thread = itertools.count(), threading.current_thread()

    def count_module(*_: object) -> None:
        if threading.current_thread() is building_thread and next(module_counter) > max_module_count:
            raise ValueError(f"it has more than {max_module_count:,} modules, too many for the tensors in the file")

    with register_module_module_registration_hook(count_module), torch.device("meta"):
        return build_model(model_config)


def fold_batch_norm(model: nn.Module) -> nn.Module:
    """Fold BatchNorm into the preceding convolution, in place, wherever the execution order is known.

    A module with parallel branches that are one convolution at inference merges them in its `fold_branches`.
    """
    for module in list(model.modules()):
        if fold_branches := getattr(module, "fold_branches", None):
            fold_branches()
    for module in list(model.modules()):
        if isinstance(module, ResNet):
            fuse_conv_bn(module)
        elif isinstance(module, ConvModule) and module.with_norm and module.order[:2] == ("conv", "norm"):
            _fold_pair(module, "conv", module.norm_name)
        elif isinstance(module, nn.Sequential) and type(module).forward is nn.Sequential.forward:
            for conv_name, norm_name in itertools.pairwise(list(module._modules)):
                _fold_pair(module, conv_name, norm_name)
    return model


def _fold_pair(parent: nn.Module, conv_name: str, norm_name: str) -> None:
    conv, norm = getattr(parent, conv_name), getattr(parent, norm_name)
    is_plain_conv = isinstance(conv, nn.Conv2d) and type(conv).forward is nn.Conv2d.forward
    if is_plain_conv and isinstance(norm, nn.BatchNorm2d) and norm.track_running_stats:
        setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
        setattr(parent, norm_name, nn.Identity())

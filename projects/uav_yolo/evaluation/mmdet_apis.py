"""Lets `mmdet.apis.init_detector` and `DetInferencer` open this package's configs and weights.

Both assume a pickled checkpoint, and a config with the right class count and a test pipeline. Here those come from the
weights. A call with another project's config and checkpoint is passed on unchanged.
"""

import copy
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import uav_yolo.models  # noqa: F401

# isort: split
from mmcv.transforms import BaseTransform
from mmdet.models.detectors import BaseDetector
from mmengine.config import Config, ConfigDict
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import init_default_scope
from mmyolo.registry import TRANSFORMS

from uav_yolo.core.errors import UserError
from uav_yolo.core.letterbox import resize_long_side
from uav_yolo.datasets.dataset import pack_image
from uav_yolo.device import select_device
from uav_yolo.evaluation.config_check import check_weights_match_config
from uav_yolo.inference.runtimes.stock_pipeline import create_pipeline_config
from uav_yolo.models.adapters import make_config_oriented
from uav_yolo.models.building import build_model
from uav_yolo.openmmlab.configs import load_config
from uav_yolo.openmmlab.detector_configs import replace_class_count
from uav_yolo.openmmlab.stock_configs import convert_stock_config, is_stock_config
from uav_yolo.weights.files import has_model_card, load_weights_strict, read_weights
from uav_yolo.weights.loading import load_model
from uav_yolo.weights.paths import resolve_weights_path
from uav_yolo.weights.sppf_configs import lacks_sppf_activation, remove_sppf_activation

type PathLike = str | os.PathLike[str]


@TRANSFORMS.register_module()
class PackResizedImage(BaseTransform):
    """Resizes the long side to `imgsz`, then pads and packs the image, as validation does."""

    def __init__(self, imgsz: int) -> None:
        self.imgsz = imgsz

    def transform(self, results: dict) -> dict:
        item = pack_image(resize_long_side(results["img"], self.imgsz), results["img"].shape[:2])
        item["data_samples"].set_metainfo({"img_path": results.get("img_path")})
        return item


def patch_mmdet_apis() -> None:
    from mmdet import apis  # Importing it calls this function.

    apis.init_detector = apis.inference.init_detector = _wrap_init_detector(apis.init_detector)
    apis.DetInferencer._init_model = _wrap_init_model(apis.DetInferencer._init_model)


def _wrap_init_detector(stock_function: Callable[..., BaseDetector]) -> Callable[..., BaseDetector]:
    @functools.wraps(stock_function)
    def init_detector(
        config: PathLike | Config,
        checkpoint: PathLike | None = None,
        palette: str = "none",
        device: str | None = None,
        cfg_options: dict | None = None,
    ) -> BaseDetector:
        if not isinstance(config, Config):
            config = Config.fromfile(config) if Path(config).is_file() else load_config(Path(config))
        if not _involves_this_package(config, checkpoint):
            return stock_function(config, checkpoint, palette, device or "cuda:0", cfg_options)
        config = _convert_config(config)
        config.merge_from_dict(cfg_options or {})
        model = _load_detector(config, checkpoint, palette, device, (cfg_options or {}).get("imgsz"))
        init_default_scope("mmyolo")  # As the stock function does, for `inference_detector` and visualisers.
        return model

    return init_detector


def _wrap_init_model(stock_method: Callable[..., BaseDetector]) -> Callable[..., BaseDetector]:
    @functools.wraps(stock_method)
    def init_model(inferencer: Any, cfg: Config, weights: PathLike | None, device: str = "cpu") -> BaseDetector:
        if not _involves_this_package(cfg, weights):
            return stock_method(inferencer, cfg, weights, device)
        model = _load_detector(_convert_config(cfg), weights, inferencer.palette, device)
        # The inferencer goes on to read its pipeline and visualiser from `cfg`.
        cfg.model, cfg.test_dataloader = model.cfg.model, model.cfg.test_dataloader
        cfg.visualizer = {"type": "mmdet.DetLocalVisualizer"}
        return model

    return init_model


def _involves_this_package(config: Config, checkpoint: PathLike | None) -> bool:
    is_own_config = config.get("runner_type") == "DetectionRunner"
    return is_own_config or bool(checkpoint and has_model_card(resolve_weights_path(checkpoint)))


def _convert_config(config: Config | ConfigDict) -> Config:
    """A copy of `config`, as `train` reads it."""
    config = copy.deepcopy(config) if isinstance(config, Config) else Config(config.to_dict())
    return convert_stock_config(config) if is_stock_config(config) else config


def _load_detector(
    config: Config, checkpoint: PathLike | None, palette: str, device: str | None, imgsz: int | None = None
) -> BaseDetector:
    """The model with the `cfg` and `dataset_meta` that MMDetection reads. `config` is modified, and may be empty."""
    if not checkpoint:
        raise UserError("This config needs weights: pass a best.safetensors, a last.pth or 'default'.")
    weights = read_weights(resolve_weights_path(checkpoint))
    card = weights.card
    if "model" in config:
        model_config = replace_class_count(config.model, len(card.classes))
        if card.oriented:
            make_config_oriented(model_config)
        if lacks_sppf_activation(card.model):
            remove_sppf_activation(model_config)
        check_weights_match_config(weights, model_config)
        model = build_model(model_config)
        load_weights_strict(model, weights)
    else:
        model_config, model = card.model, load_model(weights)

    imgsz = imgsz or card.imgsz
    own_transforms = [{"type": "mmyolo.PackResizedImage", "imgsz": imgsz}]
    transforms = create_pipeline_config(card.test_pipeline, imgsz) if card.test_pipeline else own_transforms
    config.model = model_config
    config.test_dataloader = {"dataset": {"pipeline": [{"type": "LoadImageFromFile"}, *transforms]}}
    model = revert_sync_batchnorm(model)
    model.cfg = config
    model.dataset_meta = {"classes": tuple(card.classes), "palette": "random" if palette == "none" else palette}
    return model.to(select_device(device)).eval()

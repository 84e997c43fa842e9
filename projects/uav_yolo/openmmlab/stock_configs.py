"""Converts a config of MMDetection or MMYOLO into a complete config of this package."""

import math

from mmengine.config import Config, ConfigDict

from uav_yolo.core.configs import STOCK_BASE_CONFIG, STOCK_PACKAGES
from uav_yolo.core.detection_limits import relax_limits
from uav_yolo.core.letterbox import STRIDE

NORMALISATION_KEYS = ("mean", "std", "bgr_to_rgb", "rgb_to_bgr", "pad_value")


def is_stock_config(config: Config) -> bool:
    has_training_keys = all(config.get(key) for key in ("model", "train_dataloader", "train_cfg", "optim_wrapper"))
    return has_training_keys and "runner_type" not in config and config.get("default_scope") in STOCK_PACKAGES


def convert_stock_config(stock: Config) -> Config:
    """The model, optimiser and epoch count of `stock`, with the other settings of `STOCK_BASE_CONFIG`."""
    config = Config.fromfile(str(STOCK_BASE_CONFIG))
    config.model = _convert_model(stock)
    config.train_cfg.max_epochs = stock.train_cfg.get("max_epochs") or config.train_cfg.max_epochs
    config.data_root = stock.get("data_root") or config.data_root
    # An address names a checkpoint of the authors' COCO training, which is not downloaded.
    if (load_from := stock.get("load_from")) and "://" not in load_from:
        config.load_from = load_from
    _convert_optimizer(stock, config)
    if custom_imports := stock.get("custom_imports"):
        imports = custom_imports["imports"]
        config.custom_imports.imports += [imports] if isinstance(imports, str) else imports
    return Config(config.to_dict(), filename=stock.filename)


def scale_assigner_switch(model: ConfigDict, epoch_ratio: float) -> None:
    """PP-YOLOE and YOLOv6 change their assigner at `initial_epoch`, which a shorter run would never reach."""
    if "initial_epoch" in (model.get("train_cfg") or {}):
        # Rounded up, since the second assigner finds no positives in an untrained network.
        model.train_cfg.initial_epoch = math.ceil(model.train_cfg.initial_epoch * epoch_ratio)


def _convert_model(stock: Config) -> ConfigDict:
    model = ConfigDict(stock.model, _scope_=stock.default_scope)
    # MMYOLO's preprocessors need its collate functions, and batch augmentations have sizes that ignore `imgsz`.
    normalisation = {key: value for key, value in model.data_preprocessor.items() if key in NORMALISATION_KEYS}
    model.data_preprocessor = {"type": "mmdet.DetDataPreprocessor", "pad_size_divisor": STRIDE, **normalisation}
    for node in model.get("roi_head", {}).values():
        if isinstance(node, dict) and node.get("roi_layer", {}).get("type") == "RoIAlign":
            node["roi_layer"]["use_torchvision"] = True
    return ConfigDict(relax_limits(model))


def _convert_optimizer(stock: Config, config: Config) -> None:
    """Copy the optimiser to `config`. A learning rate that states its batch size is scaled to that of `config`."""
    optimizer, batch_size = dict(stock.optim_wrapper.optimizer), config.train_dataloader.batch_size
    optimizer.pop("batch_size_per_gpu", None)  # Only MMYOLO's constructors read it.
    lr_scaling = stock.get("auto_scale_lr", {})
    optimizer["lr"] *= batch_size / lr_scaling.get("base_batch_size", batch_size)
    config.auto_scale_lr = {"enable": lr_scaling.get("enable", False), "base_batch_size": batch_size}
    config.optim_wrapper.optimizer = optimizer
    config.optim_wrapper.paramwise_cfg = stock.optim_wrapper.get("paramwise_cfg")
    config.optim_wrapper.max_grad_norm = (stock.optim_wrapper.get("clip_grad") or {}).get("max_norm")

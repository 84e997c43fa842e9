"""The model card that a run's weights and checkpoints carry."""

from pathlib import Path

from mmengine.runner import Runner

from uav_yolo.device import get_device_name
from uav_yolo.models.adapters import create_adapter
from uav_yolo.training.calibration import get_dataset_scale
from uav_yolo.weights.card import ModelCard
from uav_yolo.weights.files import to_json_data

TRAIN_CFG_PATH_KEYS = ("teacher", "unlabelled")
VISDRONE_CREDIT = {
    "credit": "VisDrone2019-DET, by the AISKYEYE team, Lab of Machine Learning and Data Mining, Tianjin University",
    "licence": "CC BY-NC-SA 3.0 (non-commercial)",
}


def create_run_card(runner: Runner) -> ModelCard:
    """Every field but the validation results. The card holds no path, since weights are shared with others."""
    config, dataset = runner.cfg, runner.train_dataloader.dataset
    return ModelCard(
        name=config.get("name", "unnamed"),
        model=to_json_data(config.model),
        classes=list(dataset.table.classes),
        imgsz=dataset.imgsz,
        recipe=to_json_data(_describe_recipe(runner)),
        data=_describe_data(runner),
        scale=get_dataset_scale(dataset),
        oriented=create_adapter(runner.train_loop.model).is_oriented,
    )


def _describe_recipe(runner: Runner) -> dict:
    config = runner.cfg
    train_cfg = dict(config.train_cfg)
    train_cfg |= {key: Path(train_cfg[key]).name for key in TRAIN_CFG_PATH_KEYS if train_cfg.get(key)}
    # What a time limit achieves depends on the processor.
    device = next(runner.model.parameters()).device
    time_limit = (
        {"minutes": minutes, "device": get_device_name(device)} if (minutes := train_cfg.get("minutes")) else {}
    )
    return {
        "name": config.get("recipe"),
        **time_limit,
        "epochs": runner.max_epochs,
        "batch_size": runner.train_loop.images_per_batch,
        "seed": runner.seed,
        "start": runner.message_hub.get_info("start_weights"),
        "train_cfg": train_cfg,
        "optim_wrapper": config.optim_wrapper,
        "param_scheduler": config.get("param_scheduler"),
        "pipeline": config.train_dataloader.dataset.get("pipeline"),
    }


def _describe_data(runner: Runner) -> dict:
    train_dataset = runner.train_dataloader.dataset
    source = train_dataset.source
    data = {"name": source.root.resolve().name, "format": source.format, "train_images": len(train_dataset)}
    if unlabelled_image_count := getattr(runner.train_dataloader, "unlabelled_image_count", 0):
        data["unlabelled_images"] = unlabelled_image_count
    if runner.val_loop is not None:
        val_dataset = runner.val_dataloader.dataset
        data |= {"val_split": val_dataset.split, "val_images": len(val_dataset.source.read(val_dataset.split))}
        if len(val_dataset) < data["val_images"]:
            data["scored_images"] = len(val_dataset)
    if source.format.lower().startswith("visdrone"):
        data |= VISDRONE_CREDIT
    return data

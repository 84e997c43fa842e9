"""Configs of MMDetection and MMYOLO, given in place of this package's."""

from urllib.error import URLError

import cv2
import numpy as np
import pytest
import torch

import uav_yolo
from uav_yolo.cli import main
from uav_yolo.core.errors import UserError
from uav_yolo.core.geometry import compute_centers, convert_xyxy_to_cxcywh
from uav_yolo.datasets.scenes import CLASSES, HEIGHT, Scene, write_scenes
from uav_yolo.models.adapters import create_adapter
from uav_yolo.models.building import build_model
from uav_yolo.openmmlab.configs import load_config
from uav_yolo.training.optim.ema import ModelEMA
from uav_yolo.training.run_config import RunOptions, resolve_run_config
from uav_yolo.weights.files import read_weights
from uav_yolo.weights.loading import load_model

CONFIGS = {
    "rtmdet": "mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py",
    "yolox": "mmdet::yolox/yolox_tiny_8xb8-300e_coco.py",
    "ppyoloe": "mmyolo::ppyoloe/ppyoloe_s_fast_8xb32-300e_coco.py",
    "retinanet": "mmdet::retinanet/retinanet_r18_fpn_1x_coco.py",
    "fcos": "mmdet::fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py",
    "atss": "mmdet::atss/atss_r50_fpn_1x_coco.py",
    "gfl": "mmdet::gfl/gfl_r50_fpn_1x_coco.py",
    "deformable_detr": "mmdet::deformable_detr/deformable-detr_r50_16xb2-50e_coco.py",
    "dino": "mmdet::dino/dino-4scale_r50_8xb2-12e_coco.py",
    "faster_rcnn": "mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py",
    "mmyolo_rtmdet": "mmyolo::rtmdet/rtmdet_tiny_syncbn_fast_8xb32-300e_coco.py",
    "mmyolo_yolox": "mmyolo::yolox/yolox_tiny_fast_8xb8-300e_coco.py",
    "yolov5": "mmyolo::yolov5/yolov5_n-v61_syncbn_fast_8xb16-300e_coco.py",
    "yolov6": "mmyolo::yolov6/yolov6_n_syncbn_fast_8xb32-400e_coco.py",
    "yolov7": "mmyolo::yolov7/yolov7_tiny_syncbn_fast_8x16b-300e_coco.py",
    "yolov8": "mmyolo::yolov8/yolov8_n_syncbn_fast_8xb16-500e_coco.py",
}


def resolve_config(family, **options):
    return resolve_run_config(load_config(CONFIGS[family]), RunOptions(**options)).create_config(class_count=3)


def test_options_apply_to_a_stock_config():
    config = resolve_config("retinanet", data="flights", imgsz=320, epochs=7)
    assert config.name == "retinanet_r18_fpn_1x_coco"
    assert (config.train_cfg.max_epochs, config.model.bbox_head.num_classes) == (7, 3)
    assert (config.train_dataloader.dataset.data_root, config.train_dataloader.dataset.imgsz) == ("flights", 320)
    assert (config.model.test_cfg.score_thr, config.model.test_cfg.max_per_img) == (0.001, 1000)


@pytest.mark.parametrize(
    ("options", "expected_epoch"),
    [
        ({}, 100),
        ({"epochs": 30}, 10),
        ({"epochs": 1}, 1),
        ({"minutes": 5}, 100),
        ({"epochs": 30, "cfg_options": {"model.train_cfg.initial_epoch": 25}}, 25),
    ],
)
def test_the_change_of_assigner_keeps_its_fraction_of_the_run(options, expected_epoch):
    assert resolve_config("ppyoloe", **options).model.train_cfg.initial_epoch == expected_epoch


@pytest.mark.parametrize("recipe", [None, "uav_yolo"])
def test_a_stock_config_gets_the_batches_of_a_yolo_and_keeps_its_optimizer(recipe):
    config = resolve_config("rtmdet", recipe=recipe)
    yolo_config = resolve_run_config(load_config("yolo11_n"), RunOptions(recipe=recipe)).create_config()
    assert config.train_cfg.augmentation == yolo_config.train_cfg.augmentation
    assert config.train_dataloader.batch_size == yolo_config.train_dataloader.batch_size
    assert config.optim_wrapper.optimizer.type == "AdamW"


def test_a_batch_is_split_into_samples_without_its_ignored_regions():
    with torch.device("meta"):
        adapter = create_adapter(build_model(resolve_config("retinanet").model))
    rows = torch.tensor([[0.0, -1, 0, 0, 9, 9], [1, 2, 1, 2, 3, 4]])
    batch = {"inputs": torch.zeros(2, 3, 32, 32), "data_samples": {"bboxes_labels": rows}}
    instances = [sample.gt_instances for sample in adapter.format_training_batch(batch)["data_samples"]]
    assert [(item.labels.tolist(), item.bboxes.tolist()) for item in instances] == [([], []), ([2], [[1, 2, 3, 4]])]


def test_a_shared_layer_is_averaged_once():
    layer = torch.nn.Linear(1, 1)
    torch.nn.init.zeros_(layer.weight)
    ema = ModelEMA(torch.nn.Sequential(layer, layer, layer), span=1)
    torch.nn.init.ones_(layer.weight)
    ema.update()
    assert ema.model[0].weight.item() == 0.5


def test_without_pretraining_nothing_is_frozen():
    with torch.device("meta"):
        model = build_model(resolve_config("fcos", pretrained=False).model).train()
    assert model.backbone.init_cfg[0]["type"] != "Pretrained"
    assert all(parameter.requires_grad for parameter in model.parameters())
    assert all(module.training for module in model.modules())


def test_a_failed_download_names_the_fix(train, tmp_path, monkeypatch, capsys):
    def fail_download(*_args, **_kwargs):
        raise URLError("Name or service not known")

    monkeypatch.setattr("mmengine.runner.checkpoint.load_url", fail_download)
    assert train(tmp_path, "--imgsz=64", config=CONFIGS["rtmdet"]) == 1
    error = capsys.readouterr().err
    assert "cspnext-tiny" in error
    assert "Name or service not known" in error
    assert "--no-pretrained" in error


def test_a_detector_whose_weights_would_be_refused_does_not_train(train, tmp_path, capsys):
    assert train(tmp_path / "run", config="mmdet::tood/tood_r50_fpn_1x_coco.py") == 1
    assert "is not trained, since its weights could not be opened: it names 'TOOD'" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_a_missing_stock_config_is_named():
    with pytest.raises(UserError, match="There is no config mmdet::rtmdet/missing"):
        load_config("mmdet::rtmdet/missing.py")


@pytest.mark.slow
@pytest.mark.parametrize("family", CONFIGS)
def test_every_command_takes_a_stock_detector(family, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data, config = tmp_path / "data", CONFIGS[family]
    write_scenes(data, {"train": 2, "val": 1})
    # DINO selects 900 queries from the cells of its feature maps.
    imgsz = 320 if family == "dino" else 96
    options = [f"--data={data}", f"--imgsz={imgsz}"]
    table_options = ["--epochs=1", "--batch-size=2", "--no-pretrained", "--run", f"--work-dir={tmp_path / 'runs'}"]
    assert main(["table", config, *options, *table_options]) == 0
    (work_dir,) = (tmp_path / "runs").iterdir()
    assert "\nwarning: " not in (work_dir / "table.log").read_text()
    weights = read_weights(work_dir / "best.safetensors")
    assert (weights.card.imgsz, weights.card.classes) == (imgsz, ["car", "truck", "person"])
    torch.testing.assert_close(load_model(weights).state_dict(), dict(read_weights(work_dir / "last.pth").tensors))
    assert main(["test", config, str(weights.source), *options]) == 0
    images = data / "images" / "val"
    assert main(["detect", str(images), f"--weights={weights.source}", f"--json={tmp_path / 'boxes.json'}"]) == 0
    assert main(["report", str(work_dir), f"--out={tmp_path / 'report'}"]) == 0


# SGD needs thousands of steps.
ADAMW = {"optim_wrapper.optimizer": {"_delete_": True, "type": "AdamW", "lr": 0.003, "weight_decay": 0.01}}


def list_small_resnet_overrides(head_overrides):
    """A narrow ResNet-18 and head, with AdamW, so that a CPU trains them from scratch in minutes."""
    backbone = {"depth": 18, "base_channels": 16, "stem_channels": 16, "style": "pytorch"}
    head = {"in_channels": 64, "feat_channels": 64, "stacked_convs": 2, **head_overrides}
    return {
        **{f"model.backbone.{key}": value for key, value in backbone.items()},
        **{f"model.bbox_head.{key}": value for key, value in head.items()},
        "model.neck.in_channels": [16, 32, 64, 128],
        "model.neck.out_channels": 64,
        **ADAMW,
    }


SMALL_ANCHORS = {"anchor_generator.octave_base_scale": 2}
SMALL_DETR = {
    **{key: value for key, value in list_small_resnet_overrides({}).items() if key.startswith("model.backbone")},
    "model.neck.in_channels": [32, 64, 128],
    "model.encoder.num_layers": 1,
    "model.decoder.num_layers": 2,
    "model.encoder.layer_cfg.ffn_cfg.feedforward_channels": 256,
    "model.decoder.layer_cfg.ffn_cfg.feedforward_channels": 256,
    "model.num_queries": 60,
    "model.test_cfg.max_per_img": 60,
    "model.with_box_refine": True,
    "model.as_two_stage": True,
    "optim_wrapper.optimizer.lr": 0.0005,
    "optim_wrapper.paramwise_cfg.custom_keys.backbone.lr_mult": 4,
}
# A loss that is weighted by IoU never learns a person of 7 pixels that no initial prediction overlaps.
LARGER_IMAGE = {"imgsz": 192}
OVERRIDES_BY_FAMILY = {
    "yolox": ADAMW | LARGER_IMAGE,
    "ppyoloe": ADAMW | LARGER_IMAGE,
    "retinanet": list_small_resnet_overrides(SMALL_ANCHORS),
    "fcos": list_small_resnet_overrides({}),
    "atss": list_small_resnet_overrides(SMALL_ANCHORS),
    "gfl": list_small_resnet_overrides(SMALL_ANCHORS) | LARGER_IMAGE,
    "deformable_detr": SMALL_DETR,
}


def write_scene_crop(root, side=128):
    """A data set whose training and validation splits are one crop of a scene. Returns the number of objects."""
    scene = Scene(np.random.default_rng(0))
    boxes, labels = np.array(scene.boxes), np.array(scene.labels)
    origin = (np.median(compute_centers(boxes), axis=0) - side / 2).astype(int).clip(0, HEIGHT - side)
    boxes -= np.tile(origin, 2)
    is_inside = ((boxes >= 0) & (boxes <= side)).all(axis=1)
    rows = np.column_stack([labels, convert_xyxy_to_cxcywh(boxes) / side])[is_inside]
    for split in ("train", "val"):
        for directory in ("images", "labels"):
            (root / directory / split).mkdir(parents=True)
        cv2.imwrite(root / "images" / split / "crop.png", scene.image[origin[1] :, origin[0] :][:side, :side])
        np.savetxt(root / "labels" / split / "crop.txt", rows, fmt="%g")
    (root / "data.yaml").write_text(f"{{names: {list(CLASSES)}, train: images/train, val: images/val}}")
    return len(rows)


@pytest.mark.slow
@pytest.mark.parametrize("family", OVERRIDES_BY_FAMILY)
def test_a_stock_detector_fits_one_image(family, tmp_path):
    """The score is high only if training and detection agree on normalisation, coordinates and labels."""
    assert write_scene_crop(tmp_path / "data") >= 5
    augmentation = dict(mosaic=False, scale=0, shift=0, flip=0, hsv=(0, 0, 0), repeats=100)
    overrides = {f"train_cfg.augmentation.{key}": value for key, value in augmentation.items()}
    overrides |= OVERRIDES_BY_FAMILY[family] | {"train_cfg.schedule.every_batch": True}
    options = dict(recipe="quick", epochs=3, batch_size=2, imgsz=128, pretrained=False, verbose=False)
    run = uav_yolo.train(
        CONFIGS[family], tmp_path / "data", work_dir=tmp_path / "run", cfg_options=overrides, **options
    )
    score = uav_yolo.evaluate(run.weights).scores["coco"]["mAP50"]
    print(f"{family}: mAP50 {score:.3f}")
    assert score > 0.7


@pytest.mark.slow
def test_rtmdet_learns_the_scenes(tmp_path):
    """On one unaugmented image, its soft labels stay 0 for each object that no initial prediction overlaps."""
    write_scenes(tmp_path / "data", {"train": 200, "val": 12})
    overrides = {"train_cfg.augmentation.crop": 128, "train_cfg.val_interval": 8}
    options = dict(recipe="quick", epochs=24, imgsz=320, pretrained=False, cfg_options=overrides, verbose=False)
    run = uav_yolo.train(CONFIGS["rtmdet"], tmp_path / "data", work_dir=tmp_path / "run", **options)
    print(f"rtmdet: mAP50 {run.scores['coco']['mAP50']:.3f}")
    assert run.scores["coco"]["mAP50"] > 0.2

"""`resolve_run_config` changes the known locations of a config, and no others."""

import dataclasses
from pathlib import Path

import pytest
import torch

from uav_yolo.openmmlab.configs import load_config
from uav_yolo.openmmlab.detector_configs import get_class_counts, replace_class_count
from uav_yolo.training.run_config import RunOptions, resolve_run_config

LOADERS = ("train_dataloader", "val_dataloader", "test_dataloader")


def resolve_pipeline(pipeline, config_imgsz=640, **options):
    config = load_config("yolov8_n")
    config.merge_from_dict({"imgsz": config_imgsz, "train_dataloader.dataset.pipeline": pipeline})
    return resolve_run_config(config, RunOptions(**options)).create_config().train_dataloader.dataset.pipeline


def test_resolving_changes_no_input_and_returns_an_immutable_result():
    config = load_config("faster_rcnn_r50_fpn")
    original_text = config.pretty_text
    options = RunOptions(data=Path("missing"), imgsz=320, epochs=7, batch_size=3, seed=5, recipe="aero_yolo")
    run_config = resolve_run_config(config, options)
    assert config.pretty_text == original_text
    assert (run_config.name, run_config.data_root) == ("faster_rcnn_r50_fpn_visdrone", Path("missing"))
    assert (run_config.imgsz, run_config.epochs, run_config.batch_size, run_config.seed) == (320, 7, 3, 5)
    assert run_config.recipe == "aero_yolo"
    with pytest.raises(dataclasses.FrozenInstanceError):
        run_config.imgsz = 64
    run_config.create_config().train_cfg.max_epochs = 1
    resolved = run_config.create_config()
    assert resolved.train_cfg.max_epochs == 7
    assert resolved.optim_wrapper.images_per_step is None
    for loader in LOADERS:
        assert (resolved[loader].dataset.data_root, resolved[loader].dataset.imgsz) == ("missing", 320)


def test_a_custom_module_keeps_keys_with_reserved_names():
    arguments = dict(imgsz=7, data_root="priors", num_classes=99, scale=(640, 640), size=(640, 640))
    config = load_config("yolov8_n")
    config.model.neck = dict(type="MyNeck", **arguments)
    config.custom_hooks = [dict(type="MyHook", **arguments)]
    config.train_dataloader.dataset.pipeline = [dict(type="Resize", scale=640), dict(type="MyResize", **arguments)]
    options = RunOptions(data="flights", imgsz=320, cfg_options={"model.neck.num_classes": 98})
    resolved = resolve_run_config(config, options).create_config(class_count=3)
    assert resolved.model.num_classes == 3
    assert resolved.model.neck == dict(type="MyNeck", **arguments | {"num_classes": 98})
    assert resolved.custom_hooks == config.custom_hooks
    assert resolved.train_dataloader.dataset.pipeline == [
        dict(type="Resize", scale=320),
        dict(type="MyResize", **arguments),
    ]


def test_imgsz_scales_every_size_of_a_stock_pipeline():
    def create_pipeline(side):
        resize = dict(type="YOLOv5KeepRatioResize", scale=(side, side))
        return [
            dict(type="Mosaic", img_scale=(side, side), pre_transform=[resize, resize]),
            dict(type="YOLOv5RandomAffine", border=(-side // 2, -side // 2), border_val=(114, 114, 114)),
            dict(type="RandomChoice", transforms=[[dict(type="mmdet.RandomResize", scale=(2 * side, 2 * side))]]),
            dict(type="RandomChoiceResize", scales=[(side // 2, side), (side, side)]),
            dict(type="mmdet.RandomCrop", crop_size=(side, side)),
            dict(type="mmdet.RandomCrop", crop_size=(0.5, 0.5), crop_type="relative"),
            dict(type="mmdet.Pad", size=(side, side)),
            dict(type="mmdet.Pad", size_divisor=32),
        ]

    assert resolve_pipeline(create_pipeline(640), imgsz=320) == create_pipeline(320)


@pytest.mark.parametrize(
    ("scale", "config_imgsz", "imgsz", "expected_scale"),
    [
        ((640, 640), 320, None, (320, 320)),
        ((320, 320), 320, 1024, (1024, 1024)),
        ((1333, 800), 640, 320, (320, 192)),
        ((1333, 800), 640, None, (1333, 800)),
        ((1333, 800), 640, 640, (1333, 800)),
    ],
)
def test_a_pipeline_with_its_own_size_keeps_it_unless_imgsz_is_overridden(scale, config_imgsz, imgsz, expected_scale):
    (resize,) = resolve_pipeline([dict(type="mmdet.Resize", scale=scale)], config_imgsz, imgsz=imgsz)
    assert resize.scale == expected_scale


def test_imgsz_reaches_validation_and_second_stage_pipelines():
    config = load_config("yolov8_n")
    pipeline = [dict(type="LetterResize", scale=(640, 640))]
    config.val_dataloader.dataset.pipeline = pipeline
    config.custom_hooks = [dict(type="mmdet.PipelineSwitchHook", switch_epoch=1, switch_pipeline=pipeline)]
    resolved = resolve_run_config(config, RunOptions(imgsz=96)).create_config()
    assert resolved.val_dataloader.dataset.pipeline[0].scale == (96, 96)
    assert resolved.custom_hooks[0].switch_pipeline[0].scale == (96, 96)


@pytest.mark.parametrize("name", ["yolov8_n", "ssdlite_mobilenetv2", "faster_rcnn_r50_fpn", "cascade_rcnn_r50_fpn"])
def test_the_class_count_reaches_every_head(name):
    model_config = resolve_run_config(load_config(name), RunOptions()).create_config(class_count=3).model
    assert get_class_counts(model_config) == {3}
    assert "'num_classes': 10" not in str(model_config)


def test_the_class_count_reaches_an_mmyolo_head_and_assigner(tmp_path):
    (tmp_path / "stock.py").write_text("_base_ = 'mmyolo::yolov8/yolov8_s_syncbn_fast_8xb16-500e_coco.py'")
    model_config = replace_class_count(load_config(tmp_path / "stock.py").model, 3)
    assert model_config.bbox_head.head_module.num_classes == model_config.train_cfg.assigner.num_classes == 3


@pytest.mark.parametrize(("capture", "expected_capture"), [(None, False), (True, True)])
def test_an_eager_only_setting_disables_automatic_capture(capture, expected_capture):
    options = RunOptions(capture=capture, cfg_options={"sync_bn": "torch"})
    assert resolve_run_config(load_config("yolov8_n"), options).create_config().train_cfg.capture is expected_capture


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("faster_rcnn_r50_fpn", {"enable": True, "base_batch_size": 8}),
        ("yolov8_n", None),  # Its recipe sums gradients over a fixed number of images.
    ],
)
def test_the_default_base_batch_size_is_that_of_the_config(name, expected):
    run_config = resolve_run_config(load_config(name), RunOptions(batch_size=32, auto_scale_lr=True))
    assert run_config.create_config().get("auto_scale_lr") == expected


def test_auto_scale_lr_scales_by_the_batch_size(train, tiny_config, tmp_path):
    config = tmp_path / "scaled.py"
    config.write_text(f"_base_ = {str(tiny_config)!r}\nauto_scale_lr = dict(base_batch_size=16)")
    assert train(tmp_path / "run", "--auto-scale-lr", "--batch-size=12", "--epochs=1", "--imgsz=64", config=config) == 0
    groups = torch.load(tmp_path / "run" / "last.pth")["optimizer"]["optimizer"]["param_groups"]
    assert groups[0]["initial_lr"] == pytest.approx(0.01 * 12 / 16)

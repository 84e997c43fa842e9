"""Each detector family reaches a minimum mAP50 in a short run. These tests take minutes each."""

import shutil

import pytest

import uav_yolo
from uav_yolo.core.configs import DEMO_CONFIG, find_config
from uav_yolo.datasets.scenes import write_scenes

pytestmark = pytest.mark.slow


def train_and_get_map50(config, data, work_dir, split, cfg_options, **options):
    cfg_options = {"train_cfg.val_interval": 10_000, **cfg_options}
    run = uav_yolo.train(config, data, work_dir=work_dir, cfg_options=cfg_options, **options)
    return uav_yolo.evaluate(run.weights, data, split=split).scores["coco"]["mAP50"]


def test_a_small_model_overfits_four_real_images(visdrone_sample, tmp_path):
    for kind in ("images", "annotations"):
        for file in sorted((visdrone_sample / "VisDrone2019-DET-train" / kind).iterdir())[:4]:
            for split in ("train", "val"):
                directory = tmp_path / "data" / f"VisDrone2019-DET-{split}" / kind
                directory.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, directory)
    augmentation = dict(crop=128, mosaic=False, rare_tiles=0.8, scale=0, flip=0, hsv=(0, 0, 0))
    cfg_options = {f"train_cfg.augmentation.{name}": value for name, value in augmentation.items()}
    cfg_options["model.test_cfg.max_per_img"] = 500
    options = dict(imgsz=640, batch_size=16, epochs=600)
    assert train_and_get_map50(DEMO_CONFIG, tmp_path / "data", tmp_path / "run", "val", cfg_options, **options) > 0.8


@pytest.fixture
def demo_scenes(tmp_path):
    write_scenes(tmp_path / "scenes", {"train": 200, "val": 2, "test": 12})
    return tmp_path / "scenes"


@pytest.mark.parametrize(("name", "epochs"), [("aero_yolo_n", 8), ("yolov5_n", 16), ("ssdlite_mobilenetv2", 8)])
def test_a_one_stage_family_learns_the_demo_scenes(name, epochs, demo_scenes, tmp_path):
    options = dict(imgsz=320, recipe="quick", epochs=epochs)
    cfg_options = {"train_cfg.augmentation.crop": 128}
    # SSD's smallest anchor is larger than any of the objects, so it scores far lower than the others.
    min_map50 = 0.2 if name.startswith("ssd") else 0.5
    assert train_and_get_map50(name, demo_scenes, tmp_path / "run", "test", cfg_options, **options) > min_map50


# The full network, on small crops and with few proposals for each, to limit the time on a CPU.
RCNN_CONFIG = """
_base_ = {config!r}
transforms = _base_.train_pipeline
crop = dict(type="mmdet.RandomCrop", crop_size=(128, 128))
pipeline = [*transforms[:2], crop, *transforms[3:]]
train_dataloader = dict(batch_size=4, num_workers=0, dataset=dict(pipeline=pipeline))
train_cfg = dict(schedule=dict(decay="linear", warmup_epochs=0.4, min_warmup_batches=0, warmup_bias_lr=0))
optim_wrapper = dict(optimizer=dict(_delete_=True, type="AdamW", lr=0.0004))
model = dict(
    rpn_head=dict(anchor_generator=dict(scales=[3])),
    train_cfg=dict(rpn_proposal=dict(nms_pre=300, max_per_img=40)),
    test_cfg=dict(rpn=dict(max_per_img=200)),
)
"""


@pytest.mark.parametrize("name", ["faster_rcnn_r50_fpn", "cascade_rcnn_r50_fpn"])
def test_an_rcnn_learns_the_demo_scenes(name, demo_scenes, tmp_path):
    (config := tmp_path / "rcnn.py").write_text(RCNN_CONFIG.format(config=str(find_config(name))))
    assert train_and_get_map50(config, demo_scenes, tmp_path / "run", "test", {}, imgsz=320, epochs=4) > 0.2

"""Each comparator trains at its full size, on the default device. `pytest -s` shows the scores."""

import shutil
from typing import NamedTuple

import pytest

import uav_yolo
from uav_yolo.datasets.scenes import write_scenes
from uav_yolo.openmmlab.configs import load_config

pytestmark = pytest.mark.slow

MIN_MAP50 = 0.7
# Training stops at this validation score. The margin covers the difference between the val and test splits.
STOPPING_MAP50 = 0.8


class Settings(NamedTuple):
    oriented: bool
    imgsz: int
    crop: int
    max_epochs: int
    lr: float
    pretrained: bool = False


# An epoch is 25 steps. Muon's cost per step does not depend on the crop, so smaller crops would save little.
ANCHOR_FREE = Settings(oriented=False, imgsz=320, crop=128, max_epochs=20, lr=0.005)
ANCHOR_BASED = Settings(oriented=False, imgsz=320, crop=192, max_epochs=26, lr=0.005)
# At 1.5 times the scenes' size, a car is about as long as the smallest anchor.
RESNET = Settings(oriented=True, imgsz=480, crop=192, max_epochs=30, lr=0.0004)
# The two-stage heads learn slowly from scratch, so these download an ImageNet backbone.
REFINING_RESNET = RESNET._replace(max_epochs=12, pretrained=True)
SETTINGS_BY_MODEL = {
    "li_yolov8_s": ANCHOR_FREE,
    "drone_yolo_s": ANCHOR_FREE,
    "uav_yolov8_s": ANCHOR_FREE,
    "tph_yolov5_l": ANCHOR_BASED,
    "rotated_retinanet_r50": RESNET,
    "ts4net_r50": REFINING_RESNET,
    "cfc_net_r50": REFINING_RESNET,
    # Each of its 180 angle bins learns from few objects, so it needs more of them.
    "yolov5_m_csl": ANCHOR_BASED._replace(oriented=True, crop=224, max_epochs=40),
}


def train_and_evaluate(name, settings, directory, cfg_options=None):
    data = directory / "scenes"
    write_scenes(data, {"train": 200, "val": 8, "test": 12}, oriented=settings.oriented)
    early_stopping = dict(
        type="EarlyStoppingHook",
        monitor="coco/mAP50",
        rule="greater",
        stopping_threshold=STOPPING_MAP50,
        patience=settings.max_epochs,
    )
    cfg_options = {
        "custom_hooks": [*load_config(name).get("custom_hooks", []), early_stopping],
        "train_cfg.val_interval": 2,
        "train_cfg.augmentation.crop": settings.crop,
        "optim_wrapper.optimizer.lr": settings.lr,
        **({"model.backbone.pretrained": True} if settings.pretrained else {}),
        **(cfg_options or {}),
    }
    options = dict(recipe="quick", imgsz=settings.imgsz, epochs=settings.max_epochs, cfg_options=cfg_options)
    run = uav_yolo.train(name, data, work_dir=directory / "run", **options)
    return uav_yolo.evaluate(run.weights, data, split="test").scores["coco"]


@pytest.mark.parametrize("name", SETTINGS_BY_MODEL)
def test_a_comparator_learns_the_scenes(name, tmp_path):
    scores = train_and_evaluate(name, SETTINGS_BY_MODEL[name], tmp_path)
    print(f"{name}: mAP50 {scores['mAP50']:.3f}, mAP50-95 {scores['mAP50_95']:.3f}")
    assert scores["mAP50"] >= MIN_MAP50


def copy_first_files(source, destination, count):
    """Copy a data set with only the first `count` files of each directory."""
    for directory, _, names in source.walk():
        output_directory = destination / directory.relative_to(source)
        output_directory.mkdir(parents=True)
        for name in sorted(names)[:count]:
            shutil.copy(directory / name, output_directory)


@pytest.mark.parametrize("name", SETTINGS_BY_MODEL)
def test_a_comparator_trains_tests_and_detects_on_real_images(name, shared, tmp_path):
    is_oriented, data = SETTINGS_BY_MODEL[name].oriented, tmp_path / "data"
    copy_first_files(shared / "data" / ("oriented-sample" if is_oriented else "visdrone-sample"), data, count=4)
    run = uav_yolo.train(name, data, work_dir=tmp_path / "run", imgsz=128, batch_size=2, epochs=1)
    assert 0 <= uav_yolo.evaluate(run.weights, data).scores["coco"]["mAP50"] <= 1
    result = uav_yolo.Detector(run.weights)(next(data.rglob("*.jpg")))
    assert (result.polygons is not None) == is_oriented

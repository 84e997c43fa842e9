"""Every kind of training pipeline handles images without boxes, and boxes of a few pixels."""

import json
import math
import shutil

import pytest
from mmengine.dataset import pseudo_collate
from mmengine.registry import DefaultScope
from mmyolo.registry import DATASETS

from uav_yolo.openmmlab.configs import load_config
from uav_yolo.training.run_config import RunOptions, resolve_run_config


@pytest.fixture(scope="module")
def sparse_data(scenes, tmp_path_factory):
    """One image with one tiny box; the other training images have none."""
    root = shutil.copytree(scenes, tmp_path_factory.mktemp("sparse_data") / "data")
    for label_file in (root / "labels/train").iterdir():
        label_file.write_text("0 0.5 0.5 0.04 0.05\n" if label_file.stem == "train_000" else "")
    return root


@pytest.mark.parametrize("name", ["faster_rcnn_r50_fpn", "cascade_rcnn_r50_fpn", "ssdlite_mobilenetv2"])
def test_a_stock_pipeline_gives_a_batch(name, sparse_data):
    config = resolve_run_config(load_config(name), RunOptions(data=sparse_data, imgsz=64)).create_config()
    with DefaultScope.overwrite_default_scope("mmyolo"):
        dataset = DATASETS.build(config.train_dataloader.dataset)
    batch = pseudo_collate([dataset[1], dataset[2]])
    assert [max(image.shape) for image in batch["inputs"]] == [64, 64]
    assert [len(sample.gt_instances) for sample in batch["data_samples"]] == [0, 0]


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_losses_stay_finite_in_every_precision(train, sparse_data, tmp_path, precision):
    options = "--epochs", 1, "--cfg-options", f"optim_wrapper.precision={precision}"
    assert train(tmp_path, *options, data=sparse_data) == 0
    losses = json.loads((tmp_path / "run.json").read_text())["history"][0]["losses"]
    assert all(map(math.isfinite, losses.values()))
    assert losses["loss_cls"] > 0

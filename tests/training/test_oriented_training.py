"""`train --oriented`, from the options to the scores."""

import numpy as np
import pytest
import torch

import uav_yolo
from uav_yolo.core.errors import UserError
from uav_yolo.core.oriented import compute_oriented_iou, convert_xyxy_to_oriented
from uav_yolo.datasets.reading import open_dataset
from uav_yolo.datasets.scenes import write_scenes
from uav_yolo.models.adapters import create_adapter
from uav_yolo.models.building import build_model
from uav_yolo.openmmlab.configs import load_config
from uav_yolo.training import calibration
from uav_yolo.training.run_config import RunOptions, resolve_run_config
from uav_yolo.weights.card import read_card
from uav_yolo.weights.files import read_weights
from uav_yolo.weights.loading import load_model


@pytest.fixture(scope="module")
def oriented_scenes(tmp_path_factory):
    root = tmp_path_factory.mktemp("oriented_scenes")
    write_scenes(root, {"train": 4, "val": 1}, oriented=True)
    return root


def test_an_oriented_run_resumes_and_is_tested_without_the_option(train, tiny_config, oriented_scenes, tmp_path):
    assert train(tmp_path, "--oriented", "--epochs", 1, data=oriented_scenes) == 0
    assert train(tmp_path, "--resume", "--epochs", 2, data=oriented_scenes) == 0
    weights = tmp_path / "best.safetensors"
    assert read_card(weights).oriented
    evaluation = uav_yolo.evaluate(weights, oriented_scenes, config=tiny_config, device="cpu")
    assert list(evaluation.scores) == ["coco", "dota"]
    assert evaluation.detections[0].oriented_boxes is not None


def test_fine_tuning_adds_the_angle_and_reads_headers_once(train, finished_run, oriented_scenes, tmp_path, monkeypatch):
    paths, read_camera = [], calibration.read_camera
    monkeypatch.setattr(calibration, "read_camera", lambda path: paths.append(path) or read_camera(path))
    options = "--oriented", "--epochs", 2, "--weights", finished_run / "best.safetensors"
    assert train(tmp_path, *options, data=oriented_scenes) == 0
    assert read_card(tmp_path / "best.safetensors").oriented
    assert len(paths) == len(set(paths)) == 4


def test_upright_weights_start_with_their_own_boxes(finished_run):
    weights = read_weights(finished_run / "best.safetensors")
    upright = create_adapter(load_model(weights))
    config = weights.card.model
    oriented = create_adapter(build_model({**config, "bbox_head": {**config["bbox_head"], "oriented": True}}).eval())
    oriented.model.load_state_dict(oriented.match_orientation(weights.tensors))
    upright.model.load_state_dict(upright.match_orientation(oriented.model.state_dict()))

    images = torch.randint(256, (1, 64, 64, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        boxes, oriented_boxes = (adapter.decode(images)[0].numpy() for adapter in (upright, oriented))
    assert compute_oriented_iou(convert_xyxy_to_oriented(boxes), oriented_boxes).min() > 0.999


def test_upright_labels_are_refused_before_a_work_dir_exists(tiny_config, scenes, tmp_path):
    with pytest.raises(UserError, match="needs oriented labels"):
        uav_yolo.train(tiny_config, scenes, oriented=True, work_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("config", ["yolov5_n_visdrone", "faster_rcnn_r50_fpn_visdrone"])
def test_a_model_with_anchors_is_refused(config):
    with pytest.raises(UserError, match="cannot predict oriented boxes"):
        resolve_run_config(load_config(config), RunOptions(oriented=True))


@pytest.mark.slow
def test_unseen_vehicles_are_found_at_every_angle(tmp_path):
    data = tmp_path / "scenes"
    write_scenes(data, {"train": 200, "val": 20}, oriented=True)
    options = {"epochs": 12, "batch_size": 8, "cfg_options": {"train_cfg.augmentation.crop": 128}}
    run = uav_yolo.train("uav_yolo_n", data, oriented=True, work_dir=tmp_path / "run", **options)
    table = open_dataset(data).read("val")
    ious = []
    for index, result in enumerate(uav_yolo.Detector(run.weights).stream(table.images)):
        true_boxes = table.oriented_boxes[table.rows(index)]
        ious.extend(compute_oriented_iou(true_boxes[:, None], result.oriented_boxes).max(axis=1, initial=0))
    assert np.array(ious)[table.labels != table.classes.index("person")].mean() > 0.8

"""From weights to scores and submissions, with a tiny untrained network."""

import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import uav_yolo
from uav_yolo.cli import main
from uav_yolo.core.detection_limits import list_standard_overrides
from uav_yolo.core.detections import Detections
from uav_yolo.core.errors import UserError
from uav_yolo.datasets.formats.visdrone import CLASSES
from uav_yolo.evaluation.challenge import detect_challenge_images
from uav_yolo.evaluation.config_check import check_weights_match_config
from uav_yolo.evaluation.mirroring import merge_mirrored_detections
from uav_yolo.inference.sources.base import View
from uav_yolo.inference.sources.images import DecodedImage
from uav_yolo.inference.sources.mirrored import MirroredImage
from uav_yolo.models.building import build_model
from uav_yolo.openmmlab.configs import load_config
from uav_yolo.weights.card import ModelCard
from uav_yolo.weights.files import read_weights, to_json_data, write_weights


@pytest.fixture(scope="module")
def directory(tmp_path_factory, repository):
    """`tiny.py`, its weights, and a VisDrone split of one image."""
    directory = tmp_path_factory.mktemp("scoring")
    base = repository / "configs" / "baselines" / "yolov8_n_visdrone.py"
    model_text = "dict(size=dict(_delete_=True, depth=0.33, width=0.125, cap=128), test_cfg=dict(iou_threshold=0.99))"
    (directory / "tiny.py").write_text(f"_base_ = {str(base)!r}\nmodel = {model_text}\n")
    config = load_config(directory / "tiny.py").model
    torch.manual_seed(0)
    card = ModelCard("tiny", to_json_data(config), list(CLASSES), 128)
    write_weights(directory / "tiny.safetensors", card, build_model(config).state_dict())
    for split in ("train", "val"):
        for name in ("images", "annotations"):
            (directory / "data" / split / name).mkdir(parents=True)
        Image.new("RGB", (128, 128), "gray").save(directory / "data" / split / "images" / "a.png")
        (directory / "data" / split / "annotations" / "a.txt").write_text("10,10,20,20,1,4,0,0\n")
    return directory


@pytest.fixture(autouse=True)
def working_directory(directory, monkeypatch):
    monkeypatch.chdir(directory)


@pytest.mark.parametrize("config", [None, "tiny.py"])
def test_cap_raises_the_limit_of_the_model(config):
    evaluation = uav_yolo.evaluate("tiny.safetensors", "data", cap=1500, config=config, device="cpu", fast=False)
    assert len(evaluation.detections[0]) > 1000


def test_weights_of_another_network_with_equal_tensors_are_rejected():
    weights, config = read_weights(Path("tiny.safetensors")), load_config("tiny.py").model
    config.data_preprocessor = {"type": "mmyolo.RGBPreprocessor"}
    check_weights_match_config(weights, config)
    config.bbox_head.strides = [4, 8, 16]
    with pytest.raises(UserError, match="was trained as tiny"):
        check_weights_match_config(weights, config)


@pytest.mark.parametrize("classes", [CLASSES, CLASSES[::-1]])
def test_classes_are_matched_by_name_and_one_for_ignored_regions_is_discarded(classes):
    config = load_config("tiny.py").model
    config.num_classes = 11
    model = build_model(config)
    for branch in model.bbox_head.cls_preds:
        branch[-1].bias.data[:] = torch.tensor([0, -20, -20, -20, 0, *[-20] * 6])
    card = ModelCard("tiny", to_json_data(config), ["DontCare", *classes], 128)
    write_weights(Path("regions.safetensors"), card, model.state_dict())
    evaluation = uav_yolo.evaluate("regions.safetensors", "data", device="cpu", fast=False)
    assert set(evaluation.detections[0].labels.tolist()) == {CLASSES.index(classes[3])}


def test_unlabelled_images_become_a_submission_archive():
    options = (
        "--split",
        "challenge",
        "--visdrone-results",
        "s.zip",
        "--out",
        "s.pkl",
        "--tta",
        "--device",
        "cpu",
        "--no-fast",
    )
    assert main(["test", "tiny.safetensors", "--data", "data/val/images", *options]) == 0
    with zipfile.ZipFile("s.zip") as archive:
        assert archive.namelist() == ["a.txt"]
        rows = np.loadtxt(archive.open("a.txt"), delimiter=",")
    (sample,) = pickle.loads(Path("s.pkl").read_bytes())
    assert len(rows) > 0
    np.testing.assert_array_equal(rows[:, 4], sample["pred_instances"]["scores"])


def test_a_preview_image_in_the_root_does_not_replace_the_unlabelled_split():
    for path in (Path("challenge/preview.png"), Path("challenge/VisDrone2019-DET-test-challenge/images/b.png")):
        path.parent.mkdir(parents=True)
        Image.new("RGB", (64, 64)).save(path)
    table, *_ = detect_challenge_images(Path("tiny.safetensors"), Path("challenge"), device="cpu", fast=False)
    assert [path.name for path in table.images] == ["b.png"]


def test_weights_are_a_table_row_that_is_tested_once(capsys):
    arguments = ["table", "tiny.safetensors", "--data", "data", "--run", "--device", "cpu", "--out", "t.csv"]
    assert main(arguments) == main(arguments) == 0
    assert capsys.readouterr().err.count("Testing") == 1
    assert "tiny,measured,ultralytics,1," in Path("t.csv").read_text()
    assert Path("t.csv").read_text().endswith(",weights file; image size 128; NMS IoU 0.99\n")


@pytest.mark.parametrize(
    ("model_config", "expected"),
    [
        ({}, {}),
        ({"test_cfg": {"rpn": {"max_per_img": 5}, "rcnn": {"score_thr": 0.05}}}, {"test_cfg.rcnn.score_thr": 0.001}),
        ({"test_cfg": {"nms_pre": 100}}, {"test_cfg.nms_pre": 30_000}),
        ({"test_cfg": {"max_per_img": 100}, "num_queries": 300}, {"test_cfg.max_per_img": 300}),
    ],
)
def test_standard_limits_are_set_where_each_family_reads_them(model_config, expected):
    assert list_standard_overrides(model_config) == expected


def test_a_window_of_a_mirrored_image_has_the_flipped_pixels():
    pixels = np.random.default_rng(0).integers(0, 256, (8, 12, 3), np.uint8)
    actual = MirroredImage(DecodedImage(pixels, None)).read_view(View((1, 2, 5, 8), (4, 6), 1))
    np.testing.assert_array_equal(actual, pixels[:, ::-1][2:8, 1:5])


@pytest.mark.parametrize(
    ("box", "mirrored_box"), [([10, 5, 30, 15], [70, 5, 90, 15]), ([20, 10, 30, 4, 0.5], [80, 10, 30, 4, -0.5])]
)
def test_a_mirrored_detection_is_restored_and_merged(box, mirrored_box):
    original, mirrored = (
        Detections.from_boxes(np.array([row], float), np.array([value]), np.zeros(1, int))
        for row, value in ((box, 0.6), (mirrored_box, 0.8))
    )
    merged = merge_mirrored_detections(original, mirrored, 100, None)
    assert merged.scores.tolist() == [0.8]
    np.testing.assert_allclose(merged.boxes, original.boxes)

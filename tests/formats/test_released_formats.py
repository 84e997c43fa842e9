"""Files that released versions wrote. Every later version must load them completely, so never regenerate them."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from uav_yolo.cli import main
from uav_yolo.core.errors import UserError
from uav_yolo.datasets.scenes import write_scenes
from uav_yolo.weights.card import ModelCard
from uav_yolo.weights.files import read_weights
from uav_yolo.weights.loading import load_model

VERSION_1 = Path(__file__).with_name("version_1")
VERSION_2 = Path(__file__).with_name("version_2")
VERSION_3 = Path(__file__).with_name("version_3")


def assert_recorded_outputs(weights, version_directory, side, amplitude=1):
    image = torch.arange(3 * side * side).sin().view(1, 3, side, side) * amplitude
    with torch.no_grad():
        boxes, scores = load_model(weights).decode(image)
    expected = json.loads((version_directory / "outputs.json").read_text())
    torch.testing.assert_close(boxes[0], torch.tensor(expected["boxes"]), rtol=0, atol=1e-3)
    torch.testing.assert_close(scores[0], torch.tensor(expected["scores"]), rtol=1e-4, atol=0)


@pytest.mark.parametrize("name", ["best.safetensors", "last.pth"])
def test_version_1_weights_give_their_recorded_outputs(name):
    weights = read_weights(VERSION_1 / name)
    assert (weights.card.classes, weights.card.imgsz) == (["car", "truck", "person"], 96)
    assert (weights.card.scale, weights.card.score_threshold) == (None, None)
    assert_recorded_outputs(weights, VERSION_1, side=64, amplitude=30)


def test_a_version_1_checkpoint_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_scenes(Path("scenes"), {"train": 80, "val": 2})
    shutil.copytree(VERSION_1, "run")
    assert main(["train", str(VERSION_1 / "fixture.py"), "--resume", "run", "--epochs", "2"]) == 0
    assert [epoch["epoch"] for epoch in json.loads(Path("run/run.json").read_text())["history"]] == [1, 2]


@pytest.mark.parametrize(("name", "score_threshold"), [("best.safetensors", 0.125), ("last.pth", None)])
def test_version_2_weights_give_their_recorded_scale_and_outputs(name, score_threshold):
    weights = read_weights(VERSION_2 / name)
    card = weights.card
    assert (card.classes, card.imgsz, card.score_threshold) == (["car", "truck", "person"], 256, score_threshold)
    assert (card.scale.objects.count, card.scale.objects_by_class["car"].count) == (1589, 709)
    assert card.scale.objects.long_side.median == pytest.approx(14.370816)
    assert_recorded_outputs(weights, VERSION_2, side=32)


def test_a_version_2_checkpoint_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_scenes(Path("scenes"), {"train": 80, "val": 2})
    shutil.copytree(VERSION_2, "run")
    assert main(["train", str(VERSION_2 / "fixture.py"), "--resume", "run", "--epochs", "4"]) == 0
    assert [epoch["epoch"] for epoch in json.loads(Path("run/run.json").read_text())["history"]] == [1, 2, 3, 4]


@pytest.mark.parametrize("name", ["best.safetensors", "last.pth"])
def test_version_3_weights_give_their_recorded_oriented_outputs(name):
    weights = read_weights(VERSION_3 / name)
    assert (weights.card.oriented, weights.card.centered_padding, weights.card.imgsz) == (True, False, 128)
    assert_recorded_outputs(weights, VERSION_3, side=32)


def test_a_version_3_checkpoint_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_scenes(Path("scenes"), {"train": 16, "val": 2}, oriented=True)
    shutil.copytree(VERSION_3, "run")
    assert main(["train", str(VERSION_3 / "fixture.py"), "--resume", "run", "--epochs", "2"]) == 0
    assert read_weights(Path("run/last.pth")).card.oriented
    assert [epoch["epoch"] for epoch in json.loads(Path("run/run.json").read_text())["history"]] == [1, 2]


def test_a_later_version_asks_for_an_upgrade():
    with pytest.raises(UserError, match=r"format version 4\. Upgrade"):
        ModelCard.from_json('{"format_version": 4}', Path("future.safetensors"))

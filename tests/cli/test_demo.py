import json

import pytest
import torch

from uav_yolo.cli import main


def read_json(path):
    return json.loads(path.read_text())


def test_the_demo_converges_and_states_that_its_scenes_are_generated(demo_run):
    assert read_json(demo_run / "test.json")["coco"]["mAP50"] >= 0.5
    assert "scenes are generated" in (demo_run / "printed.txt").read_text(encoding="utf-8")
    assert len(list((demo_run / "detections").glob("*.jpg"))) == 24
    assert "generated" in (demo_run / "report" / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("file", ["best.safetensors", "last.pth"])
def test_testing_gives_the_score_that_training_logged(demo_run, tmp_path, file):
    arguments = [demo_run / file, "--device", "cpu", "--json", tmp_path / "val.json"]
    assert main(["test", *map(str, arguments)]) == 0
    scores = read_json(tmp_path / "val.json")
    assert 0 < scores.pop("counting")["f1"] <= 1
    if file == "last.pth":
        logged = torch.load(demo_run / file, weights_only=True)["history"][-1]["scores"]
        assert scores["coco"]["mAP50_95"] == logged["coco"]["mAP50_95"]
    else:
        assert scores == read_json(demo_run / "metrics.json")

"""Starting a changed network from the trained tensors that fit."""

from pathlib import Path

import pytest
import torch

from uav_yolo.cli import main
from uav_yolo.core.errors import UserError
from uav_yolo.datasets.reading import open_dataset
from uav_yolo.models.building import build_model
from uav_yolo.openmmlab.configs import load_config
from uav_yolo.openmmlab.detector_configs import replace_class_count
from uav_yolo.training.fine_tuning import load_pretrained
from uav_yolo.weights.card import ModelCard
from uav_yolo.weights.files import Weights, read_weights, to_json_data, write_weights
from uav_yolo.weights.loading import load_model

CLASSES = ["car", "truck", "person"]


def load_changed(scenes, overrides, pretrained_classes=CLASSES):
    """Returns the pretrained tensors, the changed model's, and the provenance."""
    config = load_config("yolov8_n")
    pretrained_config = to_json_data(replace_class_count(config.model, len(pretrained_classes)))
    tensors = build_model(pretrained_config).state_dict()
    weights = Weights(ModelCard("yolov8_n", pretrained_config, pretrained_classes, 64), tensors, Path("pretrained"))
    config.merge_from_dict(overrides)
    model = build_model(replace_class_count(config.model, len(CLASSES)))
    provenance = load_pretrained(model, config.model, open_dataset(scenes).read("train"), 64, weights)
    return tensors, model.state_dict(), provenance


@pytest.mark.parametrize("pretrained_classes", [CLASSES, ["bus", "person", "truck", "car"]])
def test_only_an_inserted_block_is_new(scenes, pretrained_classes):
    pretrained, loaded, provenance = load_changed(scenes, {"model.backbone.nodes.A4": "CoordAtt"}, pretrained_classes)
    assert (provenance["new"], provenance["unused"], provenance["reset"]) == (["backbone.A4"], [], [])
    class_rows = [pretrained_classes.index(name) for name in CLASSES]
    for key, tensor in pretrained.items():
        is_class_layer = key.startswith("bbox_head.cls_preds.") and key.split(".")[3] == "2"
        assert torch.equal(loaded[key], tensor[class_rows] if is_class_layer else tensor), key


def test_head_branches_keep_their_stride_when_a_level_is_added(scenes):
    pretrained, loaded, provenance = load_changed(scenes, {"model.neck.levels": 4})
    assert "bbox_head.reg_preds.0" in provenance["new"]
    for level in range(3):
        key = "bbox_head.reg_preds.{}.1.conv.weight"
        assert torch.equal(loaded[key.format(level + 1)], pretrained[key.format(level)])


def test_weights_of_which_almost_nothing_fits_are_refused(scenes):
    with pytest.raises(UserError, match=r"only \d\.\d% of the values fit.*yolov8_n.*omit --weights"):
        load_changed(scenes, {"model.size": "s"})


def test_missing_sppf_activation_is_inherited_from_the_weights(train, finished_run, tiny_config, scenes, tmp_path):
    card, tensors, _ = read_weights(finished_run / "best.safetensors")
    card.model["backbone"]["sppf"] = {"activation": False}
    write_weights(tmp_path / "initial.safetensors", card, tensors)
    work_dir = tmp_path / "run"
    assert train(work_dir, "--weights", tmp_path / "initial.safetensors", "--epochs=1", "--imgsz=64") == 0
    assert train(work_dir, "--resume", "--epochs=2") == 0
    assert not load_model(read_weights(work_dir / "last.pth")).backbone.P5.conv1.with_activation
    assert main(["test", str(tiny_config), str(work_dir / "best.safetensors"), "--data", str(scenes)]) == 0


def test_training_lists_the_new_modules_and_testing_stays_strict(train, finished_run, tiny_config, tmp_path, capsys):
    weights, change = finished_run / "best.safetensors", "--cfg-options=model.backbone.nodes.A2=CoordAtt"
    assert train(tmp_path, "--weights", weights, "--epochs=1", change) == 0
    assert "newly initialised: backbone.A2\n" in capsys.readouterr().out
    assert main(["test", str(tiny_config), str(weights), change]) == 1
    assert "does not match this model" in capsys.readouterr().err

"""The `train` and `test` commands."""

import json
import shutil

import pytest
from mmengine.config import Config
from mmengine.runner import Runner
from mmyolo.registry import RUNNERS

from uav_yolo.cli import main
from uav_yolo.datasets.reading import open_dataset
from uav_yolo.openmmlab.process_state import preserve_process_state
from uav_yolo.training.run_config import RunOptions, resolve_run_config
from uav_yolo.weights.card import read_card
from uav_yolo.weights.files import read_weights
from uav_yolo.weights.training_scale import measure_scale


def copy_with_class_names(scenes, root, names):
    shutil.copytree(scenes, root)
    (root / "data.yaml").write_text(f"names: {names}\ntrain: images/train\nval: images/val\n", encoding="utf-8")
    return root


def test_a_run_writes_weights_with_a_model_card(finished_run, scenes):
    card = read_card(finished_run / "best.safetensors")
    assert (card.name, card.classes, card.imgsz) == ("tiny", ["car", "truck", "person"], 160)
    assert card.scores == json.loads((finished_run / "metrics.json").read_text())
    assert card.data["train_images"] == 12
    assert card.scale == measure_scale(open_dataset(scenes).read("train"), 160)
    assert str(scenes) not in card.to_json()


def test_an_earlier_run_is_never_overwritten(train, finished_run, capsys):
    original_checkpoint = (finished_run / "last.pth").read_bytes()
    assert train(finished_run, "--seed", 1) == 1
    assert "--resume" in capsys.readouterr().err
    assert (finished_run / "last.pth").read_bytes() == original_checkpoint


def test_default_work_dirs_are_numbered(tiny_config, scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        assert main(["train", str(tiny_config), "--data", str(scenes), "--epochs", "1"]) == 0
    assert sorted(path.parent.name for path in tmp_path.glob("work_dirs/*/last.pth")) == ["tiny", "tiny-2"]


def test_missing_data_gives_the_command_that_downloads_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["train", "if_yolo_s_visdrone"]) == 1
    assert "uav-yolo data get visdrone" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("names", [["a", "b", "c"], ["Straße", "[red]b[/red]", "c", "d"]])
def test_fine_tuning_changes_the_class_layers_only(train, finished_run, scenes, tmp_path, capsys, names):
    data = copy_with_class_names(scenes, tmp_path / "data", names)
    initial = read_weights(finished_run / "best.safetensors")
    zero_lr = "--cfg-options", "optim_wrapper.optimizer.lr=0.0"
    assert train(tmp_path / "run", "--weights", initial.source, "--epochs", 1, *zero_lr, data=data) == 0
    tuned = read_weights(tmp_path / "run" / "best.safetensors")
    class_layers = [f"bbox_head.cls_preds.{level}.2" for level in range(4)]
    weight_keys = [key for key in initial.tensors if key.endswith("weight")]
    changed_keys = [key for key in weight_keys if not initial.tensors[key].equal(tuned.tensors[key])]
    assert changed_keys == [f"{layer}.weight" for layer in class_layers]
    assert tuned.card.classes == names
    output = capsys.readouterr().out
    assert f"{names[1]} starts from" in output


def test_fine_tuning_the_default_weights_records_their_licence(train, tmp_path):
    assert train(tmp_path, "--weights", "default", "--epochs", 1, "--imgsz", 64, config="uav_yolo_n") == 0
    assert "CC BY-NC-SA" in read_card(tmp_path / "best.safetensors").recipe["start"]["data"]["licence"]


def test_weights_of_another_network_are_rejected_with_the_name_of_their_config(
    train, finished_run, scenes, tmp_path, capsys
):
    weights = finished_run / "best.safetensors"
    assert train(tmp_path, "--weights", weights, "--epochs=1", config="yolov8_n") == 1
    assert main(["test", "yolov8_n", str(weights), "--data", str(scenes)]) == 1
    assert capsys.readouterr().err.count("the config tiny") == 2


def test_weights_are_not_scored_against_other_classes(finished_run, tiny_config, scenes, tmp_path, capsys):
    reordered = copy_with_class_names(scenes, tmp_path / "reordered", ["truck", "car", "person"])
    renamed = copy_with_class_names(scenes, tmp_path / "renamed", ["car", "boat", "person"])
    # Without a config, classes in another order are matched by name.
    for config, data in ([str(tiny_config)], reordered), ([str(tiny_config)], renamed), ([], renamed):
        assert main(["test", *config, str(finished_run / "best.safetensors"), "--data", str(data)]) == 1
        assert "detects car, truck, person" in capsys.readouterr().err


def test_tensorboard_gets_losses_and_scores(train, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    assert train(tmp_path, "--epochs", 1, "--tensorboard") == 0
    log = events.EventAccumulator(str(next(tmp_path.rglob("events.out.*")))).Reload()
    assert {"loss_cls", "lr", "coco/mAP50"} <= set(log.Tags()["scalars"])


def test_stock_pipelines_hooks_and_schedulers_work(train, tiny_config, tmp_path):
    (tmp_path / "stock.py").write_text(
        f"""
_base_ = {str(tiny_config)!r}
load_transforms = [dict(type="LoadImageFromFile"), dict(type="LoadAnnotations", with_bbox=True)]
pipeline = [
    *load_transforms,
    dict(type="Mosaic", img_scale=(32, 32), pre_transform=load_transforms),
    dict(type="mmdet.PackDetInputs", meta_keys=["img_shape"]),
]
train_dataloader = dict(num_workers=1, dataset=dict(pipeline=pipeline))
param_scheduler = [dict(type="ExponentialLR", gamma=0.5)]
custom_hooks = [dict(type="mmdet.CheckInvalidLossHook", interval=1)]
"""
    )
    assert train(tmp_path / "run", "--epochs", 2, config=tmp_path / "stock.py") == 0
    history = json.loads((tmp_path / "run" / "run.json").read_text())["history"]
    assert [epoch["lr"] for epoch in history] == [0.01, 0.005]


def test_the_stock_runner_trains_a_config(tiny_config, scenes, tmp_path):
    run_config = resolve_run_config(Config.fromfile(tiny_config), RunOptions(data=scenes, epochs=1))
    config = run_config.create_config(class_count=3)
    config.work_dir = str(tmp_path)
    with preserve_process_state():
        Runner.from_cfg(config).train()
    assert read_card(tmp_path / "best.safetensors").recipe["epoch"] == 1


def test_the_runner_registry_builds_a_config(tiny_config, scenes, tmp_path):
    config = Config.fromfile(tiny_config)
    config.merge_from_dict({"data_root": str(scenes), "work_dir": str(tmp_path), "train_cfg.max_epochs": 1})
    with preserve_process_state():
        RUNNERS.build(config).train()
    assert read_card(tmp_path / "best.safetensors").model["num_classes"] == 3

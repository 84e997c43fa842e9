"""An invalid setting gives one error message, and is never silently ignored."""

import json
import shutil

import pytest

from uav_yolo.cli import main


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("lr=0.5", "Did you mean optim_wrapper.optimizer.lr?"),
        ("epochs=3", "Did you mean train_cfg.max_epochs?"),
        ("train_dataloader.batchsize=4", "Did you mean batch_size?"),
        ("val_dataloader.dataset.data_root=elsewhere", "Use --data"),
        ("test_dataloader.dataset.split=test", "Use --split"),
        ("model.num_classes=80", "come from the data"),
        ("resume=True", "Use --resume"),
        ("imgsz=100", "multiple of 32"),
        ("train_cfg.augmentation.crop=100", "multiple of 32"),
        ("train_cfg.augmentation.flip=50", "lie in 0 to 1"),
        ("train_cfg.max_epoch=3", "max_epoch"),
        ("train_cfg.val_interval=0", "at least 1"),
        ("train_cfg.max_epochs=1.5", "must be an integer"),
        ("device=cpu", "Use --device"),
        ("model.neck.type=FGAFPM", "FGAFPM"),
        ("optim_wrapper.type=AmpOptimWrapper", "must be SummingOptimWrapper"),
        ("default_hooks.checkpoint.best=coco/mAP", "mAP50_95"),
        ("imgsz", "KEY=VALUE"),
    ],
)
def test_an_invalid_setting_is_rejected_before_training(train, tmp_path, capsys, setting, message):
    assert train(tmp_path, "--cfg-options", setting) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run.json").exists()


def test_a_config_cannot_give_one_loader_another_data_root(tiny_config, scenes, tmp_path, capsys):
    settings = f"data_root = {str(scenes)!r}\nval_dataloader = dict(dataset=dict(data_root='other'))"
    (tmp_path / "custom.py").write_text(f"_base_ = {str(tiny_config)!r}\n{settings}")
    assert main(["train", str(tmp_path / "custom.py"), "--work-dir", str(tmp_path / "run")]) == 1
    assert "Set data_root once" in capsys.readouterr().err


def test_resuming_never_replaces_a_run_whose_checkpoint_was_deleted(train, finished_run, tmp_path):
    shutil.copytree(finished_run, tmp_path / "run", ignore=shutil.ignore_patterns("last.pth"))
    assert train(tmp_path / "run", "--resume") == 1
    assert (tmp_path / "run/best.safetensors").read_bytes() == (finished_run / "best.safetensors").read_bytes()


@pytest.mark.parametrize("option", [("--imgsz", 96), ("--epochs", 2)])
def test_a_rejected_resume_changes_no_file(train, finished_run, tmp_path, option):
    run = shutil.copytree(finished_run, tmp_path / "run")
    assert train(run, "--resume", *option) == 1
    for name in ("tiny.py", "run.json", "last.pth"):
        assert (run / name).read_bytes() == (finished_run / name).read_bytes()


def test_resuming_into_another_work_dir_copies_the_results(train, finished_run, tmp_path):
    assert train(tmp_path, "--resume", finished_run) == 0
    for name in ("best.safetensors", "metrics.json", "last.pth"):
        assert (tmp_path / name).read_bytes() == (finished_run / name).read_bytes()


def test_cfg_options_override_a_saved_option(train, tmp_path):
    assert train(tmp_path, "--epochs", 1) == 0
    assert train(tmp_path, "--resume", "--cfg-options", "train_cfg.max_epochs=2") == 0
    assert len(json.loads((tmp_path / "run.json").read_text())["history"]) == 2

"""After any failure the last checkpoint loads, and resuming gives the result of an uninterrupted run."""

import errno
import itertools
import json
import os
import pickle

import pytest
import torch
from filelock import FileLock
from mmengine.hooks import Hook

import uav_yolo
from uav_yolo.cli import main
from uav_yolo.models.heads import SparseYOLOv8Head
from uav_yolo.weights.files import read_weights


class InterruptHook(Hook):
    def __init__(self, iteration):
        self.iteration = iteration

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if runner.iter == self.iteration:
            raise KeyboardInterrupt


def assert_same_run(first, second):
    checkpoints = [torch.load(work_dir / "last.pth", weights_only=True) for work_dir in (first, second)]
    for key in ("state_dict", "averaged"):
        torch.testing.assert_close(checkpoints[0][key], checkpoints[1][key], rtol=0, atol=0)
    for name in ("best.safetensors", "metrics.json"):
        assert (first / name).read_bytes() == (second / name).read_bytes()


def patch_result(monkeypatch, owner, name, first_call, transform):
    """Apply `transform` to the function's result, from call number `first_call` on."""
    original, call_numbers = getattr(owner, name), itertools.count(1)

    def call_and_transform(*args, **kwargs):
        result = original(*args, **kwargs)
        return transform(result) if next(call_numbers) >= first_call else result

    monkeypatch.setattr(owner, name, call_and_transform)


def create_raiser(error):
    def raise_error(_):
        raise error

    return raise_error


# An epoch has three batches, and mosaic stops with the third epoch.
@pytest.mark.parametrize("iteration", [1, 4, 7])
def test_resuming_gives_the_uninterrupted_run(train, finished_run, tiny_config, scenes, tmp_path, iteration):
    with pytest.raises(KeyboardInterrupt):
        uav_yolo.train(tiny_config, scenes, work_dir=tmp_path, device="cpu", hooks=[InterruptHook(iteration)])
    assert train(tmp_path, "--resume") == 0
    assert_same_run(tmp_path, finished_run)


def test_a_run_resumes_from_its_dumped_config(finished_run, tiny_config, scenes, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        uav_yolo.train(tiny_config, scenes, work_dir=tmp_path, device="cpu", hooks=[InterruptHook(4)])
    assert uav_yolo.train(tmp_path / "tiny.py", resume=True, device="cpu").work_dir == tmp_path
    # A dumped config has sorted keys, so the two cards are equal without being the same bytes.
    actual, expected = (read_weights(work_dir / "last.pth") for work_dir in (tmp_path, finished_run))
    assert actual.card == expected.card
    torch.testing.assert_close(actual.tensors, expected.tensors, rtol=0, atol=0)


def test_resuming_restores_the_options_and_rejects_other_settings(tiny_config, scenes, tmp_path, capsys):
    with pytest.raises(KeyboardInterrupt):
        uav_yolo.train(tiny_config, scenes, imgsz=96, epochs=2, seed=5, work_dir=tmp_path, hooks=[InterruptHook(4)])
    arguments = ["train", str(tiny_config), "--work-dir", str(tmp_path), "--resume"]
    assert main([*arguments, "--cfg-options", "optim_wrapper.optimizer.lr=0.5"]) == 1
    assert "optim_wrapper.optimizer.lr = 0.01, and this run has 0.5" in capsys.readouterr().err
    assert main([*arguments, "--no-amp", "--batch-size", "6", "--cfg-options", "train_cfg.val_interval=2"]) == 0
    assert len(json.loads((tmp_path / "run.json").read_text())["history"]) == 2


@pytest.mark.parametrize("failing_write", [6, 7, 8])
def test_a_full_disk_is_reported_and_loses_nothing(train, finished_run, tmp_path, monkeypatch, capsys, failing_write):
    with monkeypatch.context() as patch:
        error = OSError(errno.ENOSPC, "No space left on device")
        patch_result(patch, os, "fsync", failing_write, create_raiser(error))
        assert train(tmp_path) == 1
    assert f"No space left on device: '{tmp_path}" in capsys.readouterr().err
    assert train(tmp_path, "--resume") == 0
    assert_same_run(tmp_path, finished_run)


def test_a_non_finite_loss_stops_the_run_and_keeps_the_checkpoint(train, tmp_path, monkeypatch, capsys):
    def divide_by_zero(losses):
        return {**losses, "loss_dfl": losses["loss_dfl"] / 0}

    patch_result(monkeypatch, SparseYOLOv8Head, "loss", 5, divide_by_zero)
    assert train(tmp_path) == 1
    assert "loss_dfl became NaN or infinite in epoch 2" in capsys.readouterr().err
    checkpoint = torch.load(tmp_path / "last.pth", weights_only=True)
    assert len(checkpoint["history"]) == 1
    assert all(tensor.isfinite().all() for tensor in checkpoint["state_dict"].values())


def test_running_out_of_memory_names_the_options_to_lower(train, tmp_path, monkeypatch, capsys):
    patch_result(monkeypatch, SparseYOLOv8Head, "loss", 1, lambda _: torch.empty(2**50))
    assert train(tmp_path) == 1
    assert "Lower --batch-size" in capsys.readouterr().err


def test_two_runs_cannot_share_a_work_dir(train, tmp_path, capsys):
    with FileLock(tmp_path / ".lock"):
        assert train(tmp_path, "--resume") == 1
    assert "Another run is using" in capsys.readouterr().err


def test_a_checkpoint_cannot_run_code(train, tmp_path, capsys):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "last.pth").write_bytes(pickle.dumps(Payload(), protocol=2))
    assert train(tmp_path, "--resume") == 1
    assert "unsafe to load" in capsys.readouterr().err
    assert not (tmp_path / "ran").exists()

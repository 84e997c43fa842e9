"""The launcher scripts, with two CPU processes."""

import json
import os
import socket
import subprocess
import sys
import time

import pytest
import torch

import uav_yolo

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the launchers are shell scripts")

HOOKS_MODULE = """
import os
import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

@HOOKS.register_module()
class RecordingHook(Hook):
    def before_train_epoch(self, runner):
        self.validated_ids = []

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        self.batch = data_batch["inputs"]

    def after_val_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        self.validated_ids += [sample.img_id for sample in outputs]

    def after_train(self, runner):
        loop = runner.train_loop
        weights = [loop.model.state_dict(), loop.ema.model.state_dict()]
        record = dict(weights=weights, validated_ids=self.validated_ids, batch=self.batch)
        torch.save(record, f"{runner.work_dir}/rank{runner.rank}.pt")

@HOOKS.register_module()
class KillSecondRankHook(Hook):
    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if (runner.rank, runner.epoch, batch_idx) == (1, 2, 1):
            os.kill(os.getpid(), 9)
"""

# Starts one process for each task on this machine, with the variables that Slurm sets.
FAKE_SRUN = """#!/usr/bin/env bash
while [[ $1 == --* ]]; do [[ $1 == --ntasks=* ]] && tasks=${1#*=}; shift; done
for ((task = 0; task < tasks; task++)); do
    SLURM_PROCID=$task SLURM_LOCALID=$task SLURM_NTASKS=$tasks SLURM_NODELIST=localhost "$@" &
    pids+=($!)
done
for pid in "${pids[@]}"; do wait "$pid" || exit; done
"""


@pytest.fixture
def launch(repository, tmp_path):
    (tmp_path / "rank_hooks.py").write_text(HOOKS_MODULE)
    for name, script in {"srun": FAKE_SRUN, "scontrol": "#!/bin/sh\necho 127.0.0.1\n"}.items():
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)

    def run_script(script, *arguments):
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = str(server.getsockname()[1])
        variables = dict(PYTHON=sys.executable, PORT=port, MASTER_PORT=port, GPUS="2")
        variables |= dict(PATH=f"{tmp_path}:{os.environ['PATH']}", CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS="1")
        variables["PYTHONPATH"] = os.pathsep.join([str(tmp_path), str(repository / "projects")])
        command = ["bash", repository / "tools" / script, *map(str, arguments)]
        return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=400)

    return run_script


def write_config_with_hook(tiny_config, directory, hook):
    path = directory / "with_hook.py"
    path.write_text(
        f"_base_ = {str(tiny_config)!r}\n"
        "custom_imports = dict(imports=['uav_yolo.training', 'rank_hooks'])\n"
        f"custom_hooks = [dict(type={hook!r})]\n"
    )
    return path


def test_two_processes_keep_equal_weights_and_score_each_image_once(launch, tiny_config, scenes, demo_run, tmp_path):
    config, work_dir = write_config_with_hook(tiny_config, tmp_path, "RecordingHook"), tmp_path / "run"
    initial_options = "--weights", demo_run / "best.safetensors", "--imgsz", 320
    training = launch("dist_train.sh", config, 2, "--data", scenes, "--work-dir", work_dir, *initial_options)
    assert training.returncode == 0, training.stderr
    assert training.stdout.count("Epoch 3/3") == 1
    assert "broadcast_buffers" not in training.stderr

    first, second = (torch.load(work_dir / f"rank{rank}.pt", weights_only=True) for rank in range(2))
    torch.testing.assert_close(first["weights"], second["weights"], rtol=0, atol=0)
    assert not torch.equal(first["batch"], second["batch"])
    assert sorted(first["validated_ids"] + second["validated_ids"]) == list(range(5))

    weights = work_dir / "best.safetensors"
    testing = launch("dist_test.sh", tiny_config, weights, 2, "--data", scenes, "--json", tmp_path / "two.json")
    assert testing.returncode == 0, testing.stderr
    assert "for 5 images" in testing.stdout
    logged, distributed = (json.loads(path.read_text()) for path in (work_dir / "metrics.json", tmp_path / "two.json"))
    single_process = uav_yolo.evaluate(weights, scenes, device="cpu").scores
    assert 0.1 < logged["coco"]["mAP50_95"] < 1
    for scores in (distributed, single_process):
        assert scores["coco"]["mAP50_95"] == pytest.approx(logged["coco"]["mAP50_95"], abs=1e-6)


def test_the_slurm_script_keeps_weights_equal_under_the_captured_step(launch, tiny_config, scenes, tmp_path):
    config, work_dir = write_config_with_hook(tiny_config, tmp_path, "RecordingHook"), tmp_path / "a run"
    training = launch("slurm_train.sh", "partition", "job name", config, work_dir, "--data", scenes, "--capture")
    assert training.returncode == 0, training.stderr
    assert "on 2 x CPU" in training.stdout
    assert "NUM_THREADS" not in training.stderr
    first, second = (torch.load(work_dir / f"rank{rank}.pt", weights_only=True) for rank in range(2))
    torch.testing.assert_close(first["weights"], second["weights"], rtol=0, atol=0)


@pytest.mark.slow
def test_two_processes_end_together_within_the_time_limit(launch, tiny_config, scenes, tmp_path):
    config, work_dir = write_config_with_hook(tiny_config, tmp_path, "RecordingHook"), tmp_path / "run"
    start_time = time.monotonic()
    training = launch("dist_train.sh", config, 2, "--data", scenes, "--work-dir", work_dir, "--minutes", 1.25)
    assert training.returncode == 0, training.stderr
    assert 50 < time.monotonic() - start_time < 75
    first, second = (torch.load(work_dir / f"rank{rank}.pt", weights_only=True) for rank in range(2))
    torch.testing.assert_close(first["weights"], second["weights"], rtol=0, atol=0)
    assert json.loads((work_dir / "run.json").read_text())["history"][-1]["lr"] == pytest.approx(0.01 * 0.05)


@pytest.mark.slow
def test_a_killed_rank_ends_the_run_and_resuming_completes_it_exactly(launch, tiny_config, scenes, tmp_path):
    def launch_training(config, work_dir):
        return launch("dist_train.sh", config, 2, "--data", scenes, "--work-dir", tmp_path / work_dir, "--resume")

    assert (
        launch_training(write_config_with_hook(tiny_config, tmp_path, "KillSecondRankHook"), "interrupted").returncode
        != 0
    )
    assert "Resuming after epoch 2" in launch_training(tiny_config, "interrupted").stdout
    assert launch_training(tiny_config, "uninterrupted").returncode == 0
    checkpoint_paths = (tmp_path / name / "last.pth" for name in ("interrupted", "uninterrupted"))
    resumed, expected = (torch.load(path, weights_only=True) for path in checkpoint_paths)
    torch.testing.assert_close(resumed["averaged"], expected["averaged"], rtol=0, atol=0)

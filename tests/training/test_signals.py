"""Training processes that receive SIGKILL, SIGTERM or SIGINT at random times."""

import json
import multiprocessing
import os
import random
import signal
import sys
import time

import pytest
import torch

from uav_yolo.cli import main
from uav_yolo.weights.files import read_weights

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks and signals")


def start_process(arguments):
    # The server has imported everything, so that a restart does not spend ten seconds on imports.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["uav_yolo.training.api", "mmyolo.engine", "mmyolo.datasets", "mmdet.visualization"])
    process = context.Process(target=main, args=(arguments,))
    process.start()
    return process


@pytest.mark.parametrize("signal_count", [6, pytest.param(60, marks=pytest.mark.slow)])
def test_signalled_runs_end_with_the_weights_of_an_uninterrupted_one(signal_count, tiny_config, scenes, tmp_path):
    def get_arguments(work_dir):
        return [
            "train",
            *map(str, [tiny_config, "--data", scenes, "--work-dir", work_dir, "--device", "cpu", "--resume"]),
        ]

    start_process(get_arguments(tmp_path / "uninterrupted")).join()
    expected = torch.load(tmp_path / "uninterrupted" / "last.pth", weights_only=True)
    expected_weights = (tmp_path / "uninterrupted" / "best.safetensors").read_bytes()
    epoch_seconds = max(epoch["seconds"] for epoch in expected["history"])
    rng, run_count, sent_count = random.Random(0), 0, 0
    while sent_count < signal_count:
        work_dir, run_count = tmp_path / f"run{run_count}", run_count + 1
        while True:
            (work_dir / "tiny.py").unlink(missing_ok=True)
            process = start_process(get_arguments(work_dir))
            # The config is written just before the first batch.
            while process.is_alive() and not (work_dir / "tiny.py").exists():
                time.sleep(0.01)
            process.join(rng.uniform(0, 2 * epoch_seconds) if sent_count < signal_count else 120)
            if not process.is_alive():
                break
            os.kill(process.pid, rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT]))
            process.join(60)
            assert not process.is_alive()
            sent_count += 1
            for file in (work_dir / "last.pth", work_dir / "best.safetensors"):
                assert not file.exists() or read_weights(file).card.name == "tiny"

        actual = torch.load(work_dir / "last.pth", weights_only=True)
        for key in ("state_dict", "averaged"):
            torch.testing.assert_close(actual[key], expected[key], rtol=0, atol=0)
        assert (work_dir / "best.safetensors").read_bytes() == expected_weights
        assert len(json.loads((work_dir / "run.json").read_text())["history"]) == 3
        assert list(work_dir.glob(".*.part")) == []

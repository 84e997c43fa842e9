"""A table must find the runs that release 0.1 stored.

`released_runs.json` has the names that release computed for the data of `write_dataset`. Never regenerate it: if a
name changes, for example because a shipped config gained a key, users' finished runs are trained again.
"""

import json
import re
import struct
from pathlib import Path

import pytest

from uav_yolo.cli import main

RELEASED = json.loads(Path(__file__).with_name("released_runs.json").read_text())


@pytest.mark.parametrize(("arguments", "expected_names"), RELEASED["run_names"].items(), ids=RELEASED["run_names"])
def test_run_names_are_unchanged(table, capsys, arguments, expected_names):
    assert main(["table", *arguments.split(), "--data", str(table.data), "--slurm"]) == 0
    assert re.findall(r"--job-name=(\S+)", capsys.readouterr().out) == expected_names


def test_stored_runs_are_counted_and_neither_trained_nor_timed_again(table):
    for seed, name in enumerate(RELEASED["run_names"]["yolov8_s --seeds 2"]):
        recipe = {"name": "if_yolo", "epochs": 300, "batch_size": 8, "seed": seed}
        card = {"format_version": 1, "name": "yolov8_s", "model": {}, "classes": [], "imgsz": 640, "recipe": recipe}
        header = json.dumps({"__metadata__": {"uav_yolo": json.dumps(card)}}).encode()
        json_files = {
            "run.json": {"epochs": 300, "history": [{}] * 300},
            "metrics.json": {"ultralytics": {"mAP50": 0.3 + seed / 10}},
            RELEASED["test_scores_file"]: {"ultralytics": {"mAP50": 0.2}},
            "cost.json": {"params": 11_000_000, "gflops": 28.0, "ms": 5.0, "device": table.device_name},
        }
        work_dir = Path("work_dirs", "tables", name)
        work_dir.mkdir(parents=True)
        (work_dir / "best.safetensors").write_bytes(struct.pack("<Q", len(header)) + header)
        for file_name, content in json_files.items():
            (work_dir / file_name).write_text(json.dumps(content))

    (record,) = table("yolov8_s", "--seeds", 2, "--run")
    assert [record[key] for key in ("runs", "val_mAP50", "test_mAP50", "ms")] == ["2", "35.0000", "20.0000", "5.0000"]
    assert table.calls == table.timed_devices == []

import csv
import json
import sys
from pathlib import Path

import pytest
from PIL import Image

from uav_yolo.cli import main
from uav_yolo.experiments import costs, execution, runs
from uav_yolo.reports.cost import Cost


class TableHarness:
    """Runs `uav-yolo table` with mock training, testing and timing."""

    def __init__(self, data):
        self.data = data
        self.gpus = []
        self.device_name = "GPU A"
        self.call_counts_at_timing = []
        self.timed_devices = []

    def __call__(self, *arguments, expected_status=0):
        """Returns the records of the table's CSV file."""
        assert main(["table", *map(str, arguments), "--data", str(self.data), "--out", "table.csv"]) == expected_status
        with Path("table.csv").open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    def get_measured(self, *arguments, expected_status=0):
        return [record for record in self(*arguments, expected_status=expected_status) if record["source"] != "quoted"]

    @property
    def calls(self):
        """The options of each call of the mock program."""
        log_path = Path("calls.jsonl")
        return [json.loads(line) for line in log_path.read_text().splitlines()] if log_path.exists() else []

    def measure_cost(self, weights, image_paths, device, imgsz):
        self.call_counts_at_timing.append(len(self.calls))
        self.timed_devices.append(str(device))
        return Cost(2_000_000, 3.0, 8.0, self.device_name)


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def write_dataset():
    def write(root, splits=("train", "val", "test")):
        """Three images of two objects in each split. BMP is uncompressed, so the digests depend on no encoder."""
        for split in splits:
            for directory in ("images", "labels"):
                (root / directory / split).mkdir(parents=True)
            for index in range(3):
                Image.new("RGB", (96, 64), (index, 0, 0)).save(root / "images" / split / f"{split}{index}.bmp")
                rows = "0 0.25 0.5 0.25 0.25\n1 0.75 0.5 0.25 0.25\n"
                (root / "labels" / split / f"{split}{index}.txt").write_text(rows)
        split_entries = "".join(f"{split}: images/{split}\n" for split in splits)
        (root / "data.yaml").write_text(f"names: [car, van]\n{split_entries}")
        return root

    return write


@pytest.fixture
def table(write_dataset, tmp_path, monkeypatch):
    harness = TableHarness(write_dataset(tmp_path / "flights"))
    monkeypatch.setattr(runs, "PROGRAM", (sys.executable, "-S", str(Path(__file__).with_name("mock_program.py"))))
    monkeypatch.setattr(execution, "list_worker_gpus", lambda device_name: harness.gpus)
    monkeypatch.setattr(costs, "measure_cost", harness.measure_cost)
    monkeypatch.setattr("uav_yolo.device.get_device_name", lambda device: harness.device_name)
    return harness


@pytest.fixture
def write_config(repository):
    def write(name, body=""):
        Path(name).write_text(f"_base_ = {str(repository / 'configs' / 'if_yolo_s_visdrone.py')!r}\n{body}\n")
        return name

    return write

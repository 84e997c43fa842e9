"""What the training benchmarks share: the same data for every trainer, and one measured job."""

import contextlib
import itertools
import json
import os
import sys
import tempfile
import time
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import yaml

from uav_yolo.core.detections import Detections
from uav_yolo.core.geometry import convert_xywh_to_xyxy, convert_xyxy_to_cxcywh, convert_xyxy_to_xywh
from uav_yolo.datasets.table import trainable
from uav_yolo.evaluation.protocols import score

SAMPLING_INTERVAL = 0.25


@dataclass(frozen=True)
class Job:
    """One training process. With `epochs` it is a whole run; without, it ends once its batches are timed.

    Attributes:
        best: Use every option that makes the trainer faster, not its defaults.
        threads: None keeps each trainer's default, which for Ultralytics leaves a core idle.
        warmup_batches: The batches before the `timed_batches` that give the steady rate.
    """

    data: str
    trainer: str = "uav_yolo"
    config: str = "yolov8_s_p2"
    imgsz: int | None = 640
    batch_size: int | None = 8
    epochs: int | None = None
    minutes: float | None = None
    best: bool = False
    capture: bool | None = None
    cfg_options: dict = field(default_factory=dict)
    threads: int | None = None
    warmup_batches: int = 0
    timed_batches: int = 0
    peer_model: str = "yolov8s-p2.yaml"
    peer_options: dict = field(default_factory=lambda: dict(optimizer="SGD", lr0=0.01, cos_lr=True))
    saves_predictions: bool = False
    directory: str = ""


class Measurement(NamedTuple):
    directory: Path
    seconds: float
    images_per_second: float | None
    host_bytes: int
    gpu_bytes: int

    def format_cells(self):
        rate = f"{self.images_per_second:.2f}" if self.images_per_second else ""
        gpu_memory = f"{self.gpu_bytes / 1e9:.2f}" if self.gpu_bytes else ""
        return f"{rate} | {self.seconds:.1f} | {self.host_bytes / 1e9:.2f} | {gpu_memory}"


TABLE_HEADER = "| Job | Images a second | Seconds in all | Host GB | GPU GB |\n| --- | --: | --: | --: | --: |"


def export_dataset(dataset, root, copies=1, boxes_per_image=None):
    """Write the same images and boxes for every trainer: YOLO labels, and COCO JSON for stock MMYOLO."""
    for split, source_split in ("train", "train"), ("val", dataset.validation_split):
        table = trainable(dataset.read(source_split))[0]
        if split == "train":
            table = table.select_images(np.tile(np.arange(len(table)), copies))
        _export_split(table, root, split, boxes_per_image)
    description = dict(names=list(dataset.classes), train="images/train", val="images/val")
    (root / "data.yaml").write_text(yaml.safe_dump(description))
    return str(root)


def _export_split(table, root, split, boxes_per_image):
    rng = np.random.default_rng(0)
    for kind in ("images", "labels"):
        (root / kind / split).mkdir(parents=True)
    images, annotations = [], []
    for index, (source, size) in enumerate(zip(table.images, table.sizes, strict=True)):
        boxes, labels = table.boxes[table.rows(index)], table.labels[table.rows(index)]
        if boxes_per_image:
            start = rng.uniform(0, 0.95, (boxes_per_image, 2))
            boxes = np.hstack([start, start + rng.uniform(0.01, 0.05, start.shape)]) * np.tile(size, 2)
            labels = rng.integers(len(table.classes), size=boxes_per_image)
        file_name = f"images/{split}/{index}{source.suffix}"
        (root / file_name).symlink_to(source.resolve())
        rows = np.column_stack([labels, convert_xyxy_to_cxcywh(boxes) / np.tile(size, 2)])
        np.savetxt(root / "labels" / split / f"{index}.txt", rows, "%g")
        images.append(dict(id=index, file_name=file_name, width=int(size[0]), height=int(size[1])))
        for label, box in zip(labels.tolist(), convert_xyxy_to_xywh(boxes).tolist(), strict=True):
            annotations.append(
                dict(id=len(annotations), image_id=index, category_id=label, bbox=box, area=box[2] * box[3])
            )
    if split == "train":
        categories = [dict(id=index, name=name) for index, name in enumerate(table.classes)]
        root.with_suffix(".json").write_text(
            json.dumps(dict(images=images, annotations=annotations, categories=categories))
        )


def reserve_output_directory(directory, data):
    """Keep results from different data sets out of one directory."""
    directory.mkdir(parents=True, exist_ok=True)
    record, data = directory / "data.txt", str(Path(data).resolve())
    if record.exists() and record.read_text() != data:
        sys.exit(f"{directory} holds results for {record.read_text()}. Choose another --out.")
    record.write_text(data)


def run_job(label, job, parent_directory):
    """Run `job` in a process of its own, and print its row of the table. Returns None if it failed."""
    directory = Path(tempfile.mkdtemp(dir=parent_directory))
    job_json = json.dumps(asdict(replace(job, directory=str(directory))))
    # An empty cache, so that each run pays for decoding its images.
    with tempfile.TemporaryDirectory() as cache, (directory / "log").open("w") as log:
        environment = os.environ | dict(UAV_YOLO_CACHE=cache)
        if job.threads:
            environment["OMP_NUM_THREADS"] = str(job.threads)
        command = [sys.executable, Path(__file__).with_name("trainers.py"), job_json]
        start_time = time.time()
        process = psutil.Popen(command, stdout=log, stderr=log, env=environment, cwd=directory)
        host_bytes = _wait_and_measure_peak_memory(process)
    if process.returncode:
        print(f"{label} failed:\n{(directory / 'log').read_text()[-1500:]}", flush=True)
        return None
    result = json.loads((directory / "result.json").read_text())
    measurement = Measurement(
        directory, result["end_time"] - start_time, result["rate"], host_bytes, result["gpu_bytes"]
    )
    print(f"| {label} | {measurement.format_cells()} |", flush=True)
    return measurement


def _wait_and_measure_peak_memory(process):
    """The peak of what cannot be paged back to a file, workers included."""
    peak_bytes, workers = 0, []
    for sample_index in itertools.takewhile(lambda _: process.poll() is None, itertools.count()):
        # A worker adds only what it does not share. Reading that blocks the worker, so it is done seldom.
        if sample_index % 20 == 0:
            with contextlib.suppress(psutil.NoSuchProcess):
                workers = process.children(recursive=True) or workers
            worker_bytes = sum(_read_memory(worker, "smaps_rollup", "Private_Dirty") for worker in workers)
        peak_bytes = max(peak_bytes, _read_memory(process, "status", "RssAnon", "RssShmem") + worker_bytes)
        time.sleep(SAMPLING_INTERVAL)
    for worker in workers:
        with contextlib.suppress(psutil.NoSuchProcess):
            worker.kill()
    return peak_bytes


def _read_memory(process, file_name, *fields):
    try:
        lines = Path(f"/proc/{process.pid}/{file_name}").read_text().splitlines()
    except OSError:
        return 0
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith(fields))


def read_coco_scores(directory, dataset):
    """What a whole run's best weights score, under one protocol for either side."""
    if (directory / "metrics.json").exists():
        return json.loads((directory / "metrics.json").read_text())["coco"]
    table = dataset.read(dataset.validation_split)
    predictions = json.loads((directory / "predictions.json").read_text())
    image_ids, category_ids, scores, boxes = (
        np.array([prediction[key] for prediction in predictions])
        for key in ("image_id", "category_id", "score", "bbox")
    )
    detections = Detections(convert_xywh_to_xyxy(boxes.reshape(-1, 4)), scores, category_ids.astype(int) - 1)
    return score(table, [detections[image_ids == index] for index in range(len(table))], ["coco"])["coco"]

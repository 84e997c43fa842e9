"""Oriented boxes: accuracy against Ultralytics in equal time, accuracy at every angle, and the cost of the angle.

    pip install ultralytics
    python benchmarks/oriented.py peer --data HIT_UAV --minutes 30 --out DIR
    python benchmarks/oriented.py angles --out DIR
    python benchmarks/oriented.py cost --data HIT_UAV

`peer` trains uav_yolo_n and YOLO26-n-OBB from scratch with their defaults, each in a process of its own and on every
core, and scores both on the test split with our scorer, on exact IoU. Our time limit includes the start-up;
Ultralytics' does not. Results are kept in --out, so the two sides can run in separate calls.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import yaml
from side_by_side import Job, reserve_output_directory, run_job

import uav_yolo
from uav_yolo.core.detections import Detections
from uav_yolo.core.files import write_json
from uav_yolo.core.geometry import compute_oriented_corners
from uav_yolo.core.oriented import canonicalize_oriented_boxes, compute_oriented_iou
from uav_yolo.datasets.reading import open_dataset
from uav_yolo.datasets.scenes import write_scenes
from uav_yolo.datasets.table import trainable
from uav_yolo.evaluation.protocols import score

MODEL, PEER_MODEL = "uav_yolo_n", "yolo26n-obb.yaml"
ANGLE_BIN_DEGREES = 15
TIMED_ROUNDS = 40


def detect_with_uav_yolo(args, dataset, directory):
    command = [sys.executable, "-m", "uav_yolo", "train", MODEL, "--oriented", "--device=cpu"]
    environment = os.environ | {"OMP_NUM_THREADS": str(os.process_cpu_count())}
    options = f"--data={args.data}", f"--minutes={args.minutes}", f"--work-dir={directory / 'run'}"
    subprocess.run([*command, *options], check=True, env=environment)
    return uav_yolo.evaluate(directory / "run" / "best.safetensors", args.data, split="test", device="cpu").detections


def detect_with_ultralytics(args, dataset, directory):
    data = export_yolo_obb(dataset, directory / "data")
    job = Job(
        str(data),
        "Ultralytics",
        batch_size=16,
        epochs=100,
        minutes=args.minutes,
        threads=os.process_cpu_count(),
        peer_model=PEER_MODEL,
        peer_options={"device": "cpu"},
    )
    measurement = run_job(PEER_MODEL, job, directory) or sys.exit(1)
    os.environ["YOLO_OFFLINE"] = "1"
    from ultralytics import YOLO

    model = YOLO(next(measurement.directory.rglob("best.pt")))
    options = {"conf": 0.001, "max_det": 1000, "device": "cpu", "verbose": False}
    outputs = (model(image, **options)[0].obb.numpy() for image in dataset.read("test").images)
    return [Detections.from_boxes(output.xywhr, output.conf, output.cls.astype(int)) for output in outputs]


def export_yolo_obb(dataset, root):
    for split, source_split in ("train", "train"), ("val", dataset.validation_split):
        table = trainable(dataset.read(source_split))[0]
        for kind in ("images", "labels"):
            (root / kind / split).mkdir(parents=True)
        for index, (source, size) in enumerate(zip(table.images, table.sizes, strict=True)):
            (root / "images" / split / f"{index}{source.suffix}").symlink_to(source.resolve())
            # Ultralytics discards an image that has a corner outside it.
            corners = (compute_oriented_corners(table.oriented_boxes[table.rows(index)]) / size).clip(0, 1)
            rows = np.column_stack([table.labels[table.rows(index)], corners.reshape(-1, 8)])
            np.savetxt(root / "labels" / split / f"{index}.txt", rows, "%g")
    description = {"names": list(dataset.classes), "train": "images/train", "val": "images/val"}
    (root / "data.yaml").write_text(yaml.safe_dump(description))
    return root


DETECTION_FUNCTIONS = {"uav_yolo": detect_with_uav_yolo, "ultralytics": detect_with_ultralytics}


def compare_with_peer(args):
    reserve_output_directory(args.out, args.data)
    dataset = open_dataset(args.data)
    result_paths = {side: args.out / f"{side}_{args.minutes:g}_minutes.json" for side in DETECTION_FUNCTIONS}
    for side in args.sides:
        if not result_paths[side].exists():
            directory = Path(tempfile.mkdtemp(prefix=f"{side}_", dir=args.out)).resolve()
            detections = DETECTION_FUNCTIONS[side](args, dataset, directory)
            write_json(result_paths[side], score(dataset.read("test"), detections, ["coco"])["coco"])

    class_columns = " | ".join(f"{name} AP50" for name in dataset.classes)
    print(f"| Side | mAP50-95 | mAP50 | {class_columns} |\n| --- |{' --: |' * (2 + len(dataset.classes))}")
    for side, path in result_paths.items():
        if path.exists():
            scores = json.loads(path.read_text())
            class_scores = (scores["per_class_mAP50"].get(name, np.nan) for name in dataset.classes)
            cells = (f"{value:.3f}" for value in (scores["mAP50_95"], scores["mAP50"], *class_scores))
            print(f"| {side} | {' | '.join(cells)} |")


def measure_angles(args):
    """The exact IoU of each unseen vehicle with its best detection at default options. A missed one counts as 0."""
    data = args.out / "scenes"
    write_scenes(data, {"train": 200, "val": 10, "test": 100}, oriented=True)
    cfg_options = {"train_cfg.augmentation.crop": 128, "train_cfg.val_interval": args.epochs}
    options = {"epochs": args.epochs, "batch_size": 8, "cfg_options": cfg_options, "device": "cpu"}
    weights = uav_yolo.train(MODEL, data, oriented=True, work_dir=tempfile.mkdtemp(dir=args.out), **options).weights
    table = open_dataset(data).read("test")
    ious = []
    for index, result in enumerate(uav_yolo.Detector(weights, device="cpu").stream(table.images)):
        true_boxes = table.oriented_boxes[table.rows(index)]
        ious.extend(compute_oriented_iou(true_boxes[:, None], result.oriented_boxes).max(axis=1, initial=0))
    # A person is drawn as a disc, which has no angle.
    is_vehicle = table.labels != table.classes.index("person")
    ious = np.array(ious)[is_vehicle]
    degrees = np.degrees(canonicalize_oriented_boxes(table.oriented_boxes[is_vehicle])[:, 4])
    print("| Degrees | Vehicles | Mean IoU |\n| --- | --: | --: |")
    for start in range(-90, 90, ANGLE_BIN_DEGREES):
        bin_ious = ious[(start <= degrees) & (degrees < start + ANGLE_BIN_DEGREES)]
        print(f"| {start} to {start + ANGLE_BIN_DEGREES} | {len(bin_ious)} | {bin_ious.mean():.3f} |")
    print(f"| All | {len(ious)} | {ious.mean():.3f} |")


def measure_cost(args):
    """Both models start from `--weights`, so that they have the same candidates. They take turns on each input."""
    images = open_dataset(args.data).read("test").images[:TIMED_ROUNDS]
    with tempfile.TemporaryDirectory() as directory:
        runs = [prepare_run(args, oriented, Path(directory, str(oriented))) for oriented in (False, True)]
        detectors, step_functions = zip(*runs, strict=True)
        print("| CPU milliseconds, median | Upright | Oriented | Ratio |\n| --- | --: | --: | --: |")
        print_timings("Training step, with augmentation", step_functions, range(TIMED_ROUNDS))
        print_timings("Detection in one image", detectors, images)


def prepare_run(args, oriented, work_dir):
    """A detector with the initial weights, and a function that trains on one batch."""
    from uav_yolo.openmmlab.configs import load_config
    from uav_yolo.training.run_card import create_run_card
    from uav_yolo.training.run_config import RunOptions, resolve_run_config
    from uav_yolo.training.runner import DetectionRunner
    from uav_yolo.weights.files import write_weights

    options = RunOptions(args.data, imgsz=640, batch_size=8, crop=256, device="cpu", oriented=oriented)
    overrides = {"work_dir": str(work_dir), "load_from": args.weights}
    runner = DetectionRunner.from_run_config(resolve_run_config(load_config(MODEL), options), overrides)
    runner.optim_wrapper = runner.build_optim_wrapper(runner.optim_wrapper)
    loop = runner.train_loop
    runner.load_or_resume()
    weights_path = work_dir / "initial.safetensors"
    write_weights(weights_path, create_run_card(runner), runner.model.state_dict())
    runner.optim_wrapper.step_due = True
    train_step, batches = loop._build_train_step(), iter(loop.dataloader)
    return uav_yolo.Detector(weights_path, imgsz=640, device="cpu"), lambda _: train_step(next(batches))


def print_timings(label, functions, inputs):
    seconds = [[] for _ in functions]
    for value in inputs:
        for function, samples in zip(functions, seconds, strict=True):
            start = time.process_time()
            function(value)
            samples.append(time.process_time() - start)
    upright, oriented = (1000 * statistics.median(samples) for samples in seconds)
    print(f"| {label} | {upright:.1f} | {oriented:.1f} | {oriented / upright:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    peer, angles, cost = (commands.add_parser(name) for name in ("peer", "angles", "cost"))
    for command, function in (peer, compare_with_peer), (angles, measure_angles), (cost, measure_cost):
        command.set_defaults(function=function)
    for command in peer, cost:
        command.add_argument("--data", type=Path, required=True, help="oriented labels, with a test split")
    for command in peer, angles:
        command.add_argument("--out", type=Path, required=True)
    angles.add_argument("--epochs", type=int, default=12)
    peer.add_argument("--minutes", type=float, default=30)
    peer.add_argument("--sides", nargs="+", choices=DETECTION_FUNCTIONS, default=list(DETECTION_FUNCTIONS))
    cost.add_argument("--weights", default="default", help=f"weights of {MODEL}")
    args = parser.parse_args()
    args.function(args)


if __name__ == "__main__":
    main()

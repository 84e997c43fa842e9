"""Fine-tuning for a few minutes on a sample of a data set, against Ultralytics given the same time.

    pip install ultralytics
    python benchmarks/fine_tuning.py --data DIR --peer-weights yolov8_n_visdrone.safetensors --out DIR

Each side trains with its defaults on the same images, in a process of its own and on every core, and is scored on
the test split by our scorer. mAP50 is under the `coco` protocol, from each side's validation settings. The other
scores are those of each side's default prediction. Our time limit includes the start-up; Ultralytics' does not.
Results are kept in --out, so the two sides can run in separate calls.
"""

import argparse
import importlib.util
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from peer_weights import write_peer_weights
from side_by_side import export_dataset, read_coco_scores, reserve_output_directory

import uav_yolo
from uav_yolo.core.detections import Detections
from uav_yolo.core.files import write_json
from uav_yolo.datasets.formats import visdrone
from uav_yolo.datasets.reading import open_dataset
from uav_yolo.evaluation.counting import score_counts

SIDES = ("uav_yolo", "ultralytics")
PEER_THRESHOLD = 0.25


def create_sample(dataset, image_count, scored_split):
    """A view of `dataset` with a seeded sample of its training images, and `scored_split` for validation."""
    train_table = dataset.read("train")
    indices = np.sort(np.random.default_rng(0).permutation(len(train_table))[:image_count])
    tables = {"train": train_table.select_images(indices), scored_split: dataset.read(scored_split)}
    return SimpleNamespace(classes=dataset.classes, validation_split=scored_split, read=tables.get)


def run_uav_yolo(args, dataset, training_data, directory):
    options = {"data": training_data, "weights": args.weights, "minutes": args.minutes, "work-dir": directory / "run"}
    command = [sys.executable, "-m", "uav_yolo", "train", "uav_yolo_n", "--device=cpu"]
    start_time = time.monotonic()
    subprocess.run([*command, *(f"--{name}={value}" for name, value in options.items())], check=True)
    seconds = time.monotonic() - start_time

    weights, table = directory / "run" / "best.safetensors", dataset.read("test")
    scores = uav_yolo.evaluate(weights, args.data, split="test", device="cpu").scores["coco"]
    detector = uav_yolo.Detector(weights, device="cpu")
    counting = score_counts(table, [result.detections for result in detector.stream(table.images)], detector.conf)
    return dict(seconds=seconds, mAP50=scores["mAP50"], **asdict(counting))


def train_ultralytics(args, training_data, directory):
    import torch
    from ultralytics import YOLO

    model = YOLO(write_peer_weights(directory / "initial.pt", visdrone.CLASSES, args.peer_weights))
    # Its default leaves one core idle.
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(os.process_cpu_count()))
    model.train(data=f"{training_data}/data.yaml", time=args.minutes / 60, device="cpu", project=directory, name="run")


def run_ultralytics(args, dataset, training_data, directory):
    # Offline, and with a font installed so that it downloads none.
    (directory / "Ultralytics").mkdir()
    fonts = Path(importlib.util.find_spec("matplotlib").origin).parent / "mpl-data/fonts/ttf"
    shutil.copy(fonts / "DejaVuSans.ttf", directory / "Ultralytics/Arial.ttf")
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(directory))
    process = multiprocessing.get_context("spawn").Process(
        target=train_ultralytics, args=(args, training_data, directory)
    )
    start_time = time.monotonic()
    process.start()
    process.join()
    seconds = time.monotonic() - start_time
    if process.exitcode:
        sys.exit("Ultralytics' training failed.")

    from ultralytics import YOLO

    weights, table = directory / "run" / "weights" / "best.pt", dataset.read("test")
    test_sample = create_sample(dataset, args.images, "test")
    test_data = export_dataset(test_sample, directory / "test_data")
    validation = YOLO(weights).val(data=f"{test_data}/data.yaml", save_json=True, device="cpu", project=directory)
    scores = read_coco_scores(validation.save_dir, test_sample)
    model = YOLO(weights)
    predictions = (model.predict(image, device="cpu", verbose=False)[0].boxes.numpy() for image in table.images)
    detections = [Detections(boxes.xyxy, boxes.conf, boxes.cls.astype(int)) for boxes in predictions]
    return dict(seconds=seconds, mAP50=scores["mAP50"], **asdict(score_counts(table, detections, PEER_THRESHOLD)))


def print_results(output_directory):
    paths = {side: output_directory / f"{side}.json" for side in SIDES}
    results = {side: json.loads(path.read_text()) for side, path in paths.items() if path.exists()}
    print("| Trainer | Seconds | mAP50 | Precision | Recall | F1 | Counting error |\n| --- " + "| --: " * 6 + "|")
    for side, result in results.items():
        cells = (f"{100 * result[key]:.1f}" for key in ("mAP50", "precision", "recall", "f1", "counting_error"))
        print(f"| {side} | {result['seconds']:.0f} | {' | '.join(cells)} |")
    if len(results) == len(SIDES) and (peer_map := results["ultralytics"]["mAP50"]):
        print(f"mAP50 ratio: {results['uav_yolo']['mAP50'] / peer_map:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="a data set with a test split")
    parser.add_argument("--out", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES)
    parser.add_argument("--weights", default="default", help="our initial weights")
    parser.add_argument("--peer-weights", type=Path, help="a YOLOv8-n state dict for the VisDrone classes")
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--images", type=int, default=200, help="the number of training images")
    args = parser.parse_args()
    if "ultralytics" in args.sides and not args.peer_weights:
        parser.error("the side ultralytics needs --peer-weights")

    reserve_output_directory(args.out, args.data)
    dataset = open_dataset(args.data)
    for side in args.sides:
        directory = Path(tempfile.mkdtemp(prefix=f"{side}-", dir=args.out))
        os.environ["UAV_YOLO_CACHE"] = str(directory / "cache")  # Each run decodes its own images.
        sample = create_sample(dataset, args.images, dataset.validation_split)
        training_data = export_dataset(sample, directory / "data")
        run_side = run_uav_yolo if side == "uav_yolo" else run_ultralytics
        write_json(args.out / f"{side}.json", run_side(args, dataset, training_data, directory))
    print_results(args.out)


if __name__ == "__main__":
    main()

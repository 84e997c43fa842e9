"""Time whole default `detect` commands beside `yolo predict` and `sahi predict`, with one network and input size.

    pip install ultralytics sahi
    python benchmarks/inference.py STATE_DICT DATA [--rows large tiled ...] [--images 20] [--json FILE]

STATE_DICT is a YOLOv8-n .safetensors in Ultralytics' naming, and DATA the data set that it was trained on.

Rows:
    large     a directory of 9-megapixel photos, both sides without tiles, annotated images saved
    small     a directory of 2-megapixel photos, annotated images saved
    video     a 1080p video, annotated video saved
    tiled     9-megapixel photos in tiles, beside SAHI
    single    one 2-megapixel photo, which is mostly start-up time
    shipped   the photos of `small`, with the default weights beside an untrained YOLOv8-s at 640 pixels
    accuracy  the mAP50 that the defaults cost against --no-fast, on the validation split

Inputs are generated from the validation images, unless --photos or --video names real ones. `detect` runs once with an
empty cache; then the two sides alternate, and each time is a median. Peak memory is the resident set on the host. The
peers get every core, and run offline, with their telemetry off.
"""

import argparse
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from fractions import Fraction
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from peer_weights import write_peer_weights

from uav_yolo import Detector
from uav_yolo.core.files import write_json
from uav_yolo.core.images import list_images, read_image
from uav_yolo.core.suppression import Suppression
from uav_yolo.datasets.reading import open_dataset
from uav_yolo.device import get_device_name, select_device
from uav_yolo.evaluation.protocols import score
from uav_yolo.inference.outputs.annotated import open_video_writer
from uav_yolo.inference.scale import FULL_RESOLUTION_OVERLAP as OVERLAP
from uav_yolo.inference.sources.video import Frame
from uav_yolo.weights.files import write_weights
from uav_yolo.weights.importing import import_weights

ROWS = ("large", "small", "video", "tiled", "single", "shipped", "accuracy")
DEFAULT_COUNTS = {"large": 54, "small": 137, "shipped": 137, "video": 150}
LARGE_SIZE, SMALL_SIZE = (4000, 2250), (1920, 1080)
MAX_DISTINCT_IMAGES = 18
FRAME_RATE = 30
PAPER_IMGSZ = 640

# A child's peak memory starts at its parent's, so a small process runs each command.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.run(sys.argv[1:], stdout=sys.stderr).returncode
peak_bytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(time.perf_counter() - start, peak_bytes)
sys.exit(status)
"""
THREAD_COUNT = os.process_cpu_count()
# By default Ultralytics leaves one core idle.
PEER_SETUP = f"from ultralytics.utils import torch_utils; torch_utils.NUM_THREADS = {THREAD_COUNT}"
YOLO_COMMAND = ["-c", f"{PEER_SETUP}; from ultralytics.cfg import entrypoint; entrypoint()", "predict"]
SAHI_COMMAND = ["-c", f"{PEER_SETUP}; from sahi.cli import app; app()", "predict"]


class Benchmark:
    def __init__(self, args, directory):
        self.args, self.directory = args, directory
        self.device = select_device(args.device)
        self.dataset = open_dataset(args.data)
        self.table = self.dataset.read(self.dataset.validation_split)
        self.weights = directory / "model.safetensors"
        card, tensors, _ = import_weights(args.state_dict, "yolov8_n", args.imgsz, self.dataset.classes)
        write_weights(self.weights, card, tensors)

    def measure_large(self):
        return self.compare_with_yolo(self.create_photo_directory("large"), "--no-tile")

    def measure_small(self):
        return self.compare_with_yolo(self.create_photo_directory("small"))

    def measure_single(self):
        return self.compare_with_yolo(self.small_photos[0])

    def measure_video(self):
        return self.compare_with_yolo(self.args.video.resolve() if self.args.video else self.create_video())

    def measure_tiled(self):
        source, size = self.create_photo_directory("tiled"), self.args.imgsz
        options = dict(model_type="ultralytics", model_path=self.peer_weights, source=source, model_device=self.device)
        options |= dict(image_size=size, slice_height=size, slice_width=size, model_confidence_threshold=0.25)
        options |= dict(overlap_height_ratio=OVERLAP, overlap_width_ratio=OVERLAP, project="outputs")
        peer_command = [*SAHI_COMMAND, *(f"--{name}={value}" for name, value in options.items())]
        return self.compare_commands("sahi predict", peer_command, source, "--tile")

    def measure_shipped(self):
        """The untrained peer detects nothing, so it spends no time on NMS or drawing."""
        source = self.create_photo_directory("shipped")
        peer_command = self.create_yolo_command(self.save_peer_weights("yolov8s.yaml"), source, PAPER_IMGSZ)
        return self.compare_commands("yolo predict", peer_command, source, weights="default")

    def measure_accuracy(self):
        image_count = min(self.args.images or len(self.table), len(self.table))
        table = self.table.select_images(np.linspace(0, len(self.table) - 1, image_count).astype(int))
        options = dict(conf=Suppression.score_thr, tile=False, multi_label=True, device=str(self.device))
        row = {"images": image_count}
        for name, fast in {"default": None, "no_fast": False}.items():
            detector = Detector(self.weights, fast=fast, **options)
            detections = [result.detections for result in detector.stream(table.images)]
            row[f"{name}_mAP50"] = score(table, detections, ["coco"])["coco"]["mAP50"]
            if fast is None:
                row["default_precision"] = detector.runtime.precision
        return row | {"mAP50_lost": row["no_fast_mAP50"] - row["default_mAP50"]}

    def compare_with_yolo(self, source, *detect_options):
        peer_command = self.create_yolo_command(self.peer_weights, source, self.args.imgsz)
        return self.compare_commands("yolo predict", peer_command, source, *detect_options)

    def create_yolo_command(self, weights, source, imgsz):
        options = dict(model=weights, source=source, imgsz=imgsz, device=self.device)
        return [*YOLO_COMMAND, *(f"{name}={value}" for name, value in options.items())]

    def compare_commands(self, peer_name, peer_command, source, *detect_options, weights=None):
        command = ["-m", "uav_yolo", "detect", source, "--weights", weights or self.weights, "--out", "outputs"]
        command += detect_options
        command += ["--device", self.args.device] if self.args.device else []
        shutil.rmtree(self.directory / "cache", ignore_errors=True)
        runs = {"first": [self.run_command(command)], "peer": [], "later": []}
        for _ in range(self.args.repeats):
            runs["peer"].append(self.run_command(peer_command))
            runs["later"].append(self.run_command(command))
        row = {"peer": peer_name, "files": len(list_images(source)) if source.is_dir() else 1}
        for name, measurements in runs.items():
            seconds, peak_bytes = zip(*measurements, strict=True)
            row |= {f"{name}_seconds": statistics.median(seconds), f"{name}_peak_mb": max(peak_bytes) / 1e6}
        return row | {f"{name}_speedup": row["peer_seconds"] / row[f"{name}_seconds"] for name in ("first", "later")}

    def run_command(self, arguments):
        """The wall time and peak memory of `python ARGUMENTS`."""
        command = [sys.executable, "-S", "-c", LAUNCHER, sys.executable, *map(str, arguments)]
        process = subprocess.run(command, cwd=self.directory, capture_output=True, text=True)
        if process.returncode:
            sys.exit(f"{' '.join(map(str, arguments))} failed:\n{process.stderr[-2000:]}")
        for line in process.stderr.splitlines():
            if line.startswith("Detecting without"):
                print(line, flush=True)
        shutil.rmtree(self.directory / "outputs", ignore_errors=True)
        return tuple(map(float, process.stdout.split()))

    @cached_property
    def peer_weights(self):
        return self.save_peer_weights("yolov8n.yaml", self.args.state_dict)

    def save_peer_weights(self, config_name, state_dict_path=None):
        from ultralytics import settings

        settings.update(sync=False, runs_dir=str(self.directory / "outputs"))
        path = (self.directory / config_name).with_suffix(".pt")
        return write_peer_weights(path, self.dataset.classes, state_dict_path, config_name)

    @cached_property
    def small_photos(self):
        return self.generate_photos(SMALL_SIZE, grid_side=1)

    @cached_property
    def large_photos(self):
        return list_images(self.args.photos) if self.args.photos else self.generate_photos(LARGE_SIZE, grid_side=2)

    def generate_photos(self, size, grid_side):
        """JPEGs of `size`, each a grid of validation images."""
        photo_count = min(self.args.images or MAX_DISTINCT_IMAGES, MAX_DISTINCT_IMAGES)
        indices = np.linspace(0, len(self.table) - 1, photo_count * grid_side**2).astype(int)
        cell_size = size[0] // grid_side, size[1] // grid_side
        cells = (cv2.resize(read_image(self.table.images[index]), cell_size) for index in indices)
        paths = [self.directory / f"{size[0]}_{index}.jpg" for index in range(photo_count)]
        for path in paths:
            rows = [np.hstack(list(itertools.islice(cells, grid_side))) for _ in range(grid_side)]
            cv2.imwrite(str(path), np.vstack(rows))
        return paths

    def create_photo_directory(self, row):
        photos = itertools.cycle(self.small_photos if row in ("small", "shipped") else self.large_photos)
        (directory := self.directory / row).mkdir()
        for index, path in enumerate(itertools.islice(photos, self.get_input_count(row))):
            shutil.copyfile(path, directory / f"{index:05}{path.suffix}")
        return directory

    def create_video(self):
        """A pan across one large photo."""
        photo, (width, height) = cv2.resize(read_image(self.large_photos[0]), LARGE_SIZE), SMALL_SIZE
        path = self.directory / "pan.mp4"
        with open_video_writer(path, Fraction(FRAME_RATE)) as write_frame:
            for index in range(self.get_input_count("video")):
                offset = 4 * index % (LARGE_SIZE[1] - height)
                write_frame(Frame(photo[offset : offset + height, offset : offset + width], index / FRAME_RATE))
        return path

    def get_input_count(self, row):
        if row == "tiled":
            return self.args.tiled_images
        return self.args.images or DEFAULT_COUNTS[row]


def format_row(name, row):
    if name == "accuracy":
        return (
            f"{name:9}mAP50 {100 * row['default_mAP50']:.2f} by default ({row['default_precision']}), "
            f"{100 * row['no_fast_mAP50']:.2f} with --no-fast, on {row['images']} images"
        )
    labels = {"peer": row["peer"], "first": "first run", "later": "later runs"}
    cells = [f"{label} {row[f'{key}_seconds']:.1f} s, {row[f'{key}_peak_mb']:.0f} MB" for key, label in labels.items()]
    return f"{name:9}{'; '.join(cells)}: {row['later_speedup']:.2f}x ({row['first_speedup']:.2f}x on the first run)"


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("state_dict", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results to FILE, after each row")
    parser.add_argument("--device", help="default: a GPU if there is one")
    parser.add_argument("--imgsz", type=int, default=1024)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--images", type=int, help=f"images or frames in a row (default: {DEFAULT_COUNTS}, all scored)")
    parser.add_argument("--tiled-images", type=int, default=1, help="photos in the tiled row")
    parser.add_argument("--photos", type=Path, metavar="DIR", help="9-megapixel photos")
    parser.add_argument("--video", type=Path, metavar="FILE", help="a 1080p video")
    return parser.parse_args()


def main():
    args = parse_arguments()
    with tempfile.TemporaryDirectory() as directory:
        os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=directory)
        # Otherwise importing Ultralytics sets this to 1, for every command that this process starts.
        os.environ["OMP_NUM_THREADS"] = str(THREAD_COUNT)
        os.environ["UAV_YOLO_CACHE"] = str(Path(directory, "cache"))
        # The commands run in another directory.
        if search_path := os.environ.get("PYTHONPATH"):
            os.environ["PYTHONPATH"] = os.pathsep.join(str(Path(p).resolve()) for p in search_path.split(os.pathsep))
        benchmark = Benchmark(args, Path(directory))
        results = {"device": get_device_name(benchmark.device), "imgsz": args.imgsz, "rows": {}}
        print(f"{results['device']}, {args.imgsz} pixels", flush=True)
        for name in args.rows:
            results["rows"][name] = getattr(benchmark, f"measure_{name}")()
            print(format_row(name, results["rows"][name]), flush=True)
            if args.json:
                write_json(args.json, results)


if __name__ == "__main__":
    main()

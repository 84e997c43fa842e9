"""Every GPU check and timing, in parts of under eight minutes each. Prints the tables of docs/speed.md.

    pip install ultralytics sahi
    python benchmarks/gpu.py STATE_DICT DATA [--parts checks training ...]

STATE_DICT is a YOLOv8-n .safetensors in Ultralytics' naming, and DATA the data set that it was trained on.

Parts:
    checks     the tests that need a CUDA device, and one default epoch of each family of detector
    training   a whole default run at batch 8 beside Ultralytics, and our eager step
    best       both trainers compiled, at batch 32
    detection  whole `detect` commands beside `yolo predict` and SAHI, and what half precision costs in mAP50
"""

import argparse
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from uav_yolo.datasets.reading import open_dataset
from uav_yolo.device import is_cuda, select_device

BENCHMARKS = Path(__file__).parent
PARTS = ("checks", "training", "best", "detection")
FAMILIES = ("if_yolo_s", "aero_yolo_n", "yolov5_n", "ssdlite_mobilenetv2", "faster_rcnn_r50_fpn")
GPU_TESTS = ("tests/training/test_acceleration.py", "tests/inference")
MIN_TRAINING_IMAGES = 2000


def list_commands(part, args, directory):
    """The arguments of each Python process of a part."""
    copies = math.ceil(MIN_TRAINING_IMAGES / len(open_dataset(args.data).read("train")))
    training_options = ["--data", args.data, "--copies", copies]
    match part:
        case "checks":
            tests = ["-m", "pytest", "-q", "-k", "cuda or captured or synchronises"]
            train = ["-m", "uav_yolo", "train", "--data", args.data, "--epochs", 1]
            trainings = [[*train, name, "--work-dir", directory / name] for name in FAMILIES]
            return [[*tests, *(BENCHMARKS.parent / path for path in GPU_TESTS)], *trainings]
        case "training":
            return [[BENCHMARKS / "training.py", "run", "eager", *training_options]]
        case "best":
            batch_options = ["--warmup-batches", 15, "--timed-batches", 40]
            return [[BENCHMARKS / "training.py", "best", *training_options, *batch_options]]
        case "detection":
            options = ["--rows", "small", "tiled", "accuracy", "--images", 548, "--tiled-images", 10, "--repeats", 1]
            return [[BENCHMARKS / "inference.py", args.state_dict, args.data, *options]]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("state_dict", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    args = parser.parse_args()
    if not is_cuda(select_device()):
        sys.exit("This benchmark needs a CUDA device. On a CPU, use training.py and inference.py.")
    failure_count = 0
    for part in args.parts:
        print(f"\n## {part}\n", flush=True)
        start_time = time.perf_counter()
        with tempfile.TemporaryDirectory() as directory:
            for command in list_commands(part, args, Path(directory)):
                failure_count += subprocess.run([sys.executable, *map(str, command)]).returncode != 0
        print(f"\n{part} took {time.perf_counter() - start_time:.0f} s", flush=True)
    sys.exit(f"{failure_count} commands failed." if failure_count else 0)


if __name__ == "__main__":
    main()

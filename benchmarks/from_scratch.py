"""Training from scratch on a CPU for a fixed time, against Ultralytics' YOLO26-n given the same time.

    pip install ultralytics
    python benchmarks/from_scratch.py --data data/visdrone --out work_dirs/from_scratch

Each run uses its trainer's defaults, in a process of its own and on every core. Our time limit includes start-up and
validation. Ultralytics' limit starts with its first batch, and its final validation is extra. Both are scored on the
whole validation split by our scorer, under the `coco` protocol. Finished runs are kept in --out, and are not repeated.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

from side_by_side import Job, export_dataset, read_coco_scores, reserve_output_directory, run_job

import uav_yolo
from uav_yolo.core.files import write_json
from uav_yolo.datasets.reading import open_dataset

PEER_MODEL, PEER_BATCH_SIZE = "yolo26n.yaml", 16
# A job without epochs is not a whole run. The time limit ends each run long before this.
MAX_EPOCHS = 10_000


def create_jobs(args, exported_data):
    common = dict(epochs=MAX_EPOCHS, threads=os.process_cpu_count())
    ours = dict(config="uav_yolo_n", imgsz=None, batch_size=None, minutes=args.minutes)
    jobs = {"uav_yolo_n": Job(str(args.data.resolve()), **ours, **common)}
    peer = dict(peer_model=PEER_MODEL, batch_size=PEER_BATCH_SIZE, minutes=args.minutes, saves_predictions=True)
    for imgsz in args.sizes:
        jobs[f"YOLO26-n at {imgsz}"] = Job(exported_data, "Ultralytics", imgsz=imgsz, peer_options={}, **peer, **common)
    return jobs


def run_once(name, job, dataset, output_directory):
    path = output_directory / f"{name}, {job.minutes:g} minutes.json"
    if not path.exists():
        measurement = run_job(name, job, output_directory) or sys.exit(1)
        if job.trainer == "uav_yolo":
            # Under a time limit, training may have scored only a sample.
            scores = uav_yolo.evaluate(measurement.directory / "best.safetensors", dataset.root).scores["coco"]
        else:
            scores = read_coco_scores(measurement.directory, dataset)
        write_json(path, {"seconds": measurement.seconds, **scores})
    return json.loads(path.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--sizes", type=int, nargs="*", default=[640, 1024], help="the peer's input sizes")
    args = parser.parse_args()

    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    reserve_output_directory(args.out, args.data)
    dataset = open_dataset(args.data)
    with tempfile.TemporaryDirectory() as directory:
        jobs = create_jobs(args, export_dataset(dataset, Path(directory) / "data"))
        results = {name: run_once(name, job, dataset, args.out) for name, job in jobs.items()}
    print("| Run | Seconds | mAP50 | mAP50-95 |\n| --- | --: | --: | --: |")
    for name, result in results.items():
        print(f"| {name} | {result['seconds']:.0f} | {100 * result['mAP50']:.2f} | {100 * result['mAP50_95']:.2f} |")


if __name__ == "__main__":
    main()

"""The uav_yolo models against the peers and the papers' models, on one machine.

    pip install ultralytics
    python benchmarks/comparison.py --data data/visdrone --out work_dirs/comparison

Parts:
    peers   Ultralytics' YOLOv8-s-P2 and YOLO26-s, from scratch with their defaults, at each of --sizes; then our
            model for as long as the better of them trained, and for a fifth of that
    papers  the papers' main models and ours for the same number of epochs, with their sizes and latencies
    leads   leads.py

Scores are under the `coco` protocol. Finished runs are kept in --out, and are not repeated.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from side_by_side import Job, export_dataset, read_coco_scores, reserve_output_directory, run_job

from uav_yolo.core.configs import find_config
from uav_yolo.core.files import write_json
from uav_yolo.datasets.reading import open_dataset

PARTS = ("peers", "papers", "leads")
PEERS = ("yolov8s-p2.yaml", "yolo26s.yaml")
PEER_BATCH_SIZE = 16
PAPERS_MODELS = ("yolov8_s", "yolov8_s_p2", "yolov8_s_fgafpn", "if_yolo_s", "aero_yolo_s")
CALIBRATION_EPOCHS = 5


class PeerComparison:
    def __init__(self, args, temporary_directory):
        self.args, self.dataset = args, open_dataset(args.data)
        self.exported_data = export_dataset(self.dataset, temporary_directory / "data")

    def train_peer(self, model, imgsz):
        options = dict(peer_model=model, peer_options={}, batch_size=PEER_BATCH_SIZE, saves_predictions=True)
        job = Job(self.exported_data, "Ultralytics", imgsz=imgsz, epochs=self.args.epochs, **options)
        return self._run_once(f"{Path(model).stem} at {imgsz}", job)

    def train_uav_yolo(self, epochs):
        config = find_config(self.args.model).resolve()
        options = dict(imgsz=None, batch_size=None, epochs=epochs, capture=self.args.capture)
        return self._run_once(config.stem, Job(str(self.args.data.resolve()), config=str(config), **options))

    def _run_once(self, name, job):
        name = f"{name}, {job.epochs} epochs"
        path = self.args.out / "peers" / f"{name}.json"
        if not path.exists():
            measurement = run_job(name, job, path.parent) or sys.exit(1)
            result = dict(name=name, directory=measurement.directory.name, seconds=measurement.seconds)
            if job.trainer == "uav_yolo":
                history = json.loads((measurement.directory / "run.json").read_text())["history"]
                result["epochs"] = [epoch["seconds"] for epoch in history]
            write_json(path, result | read_coco_scores(measurement.directory, self.dataset))
        return json.loads(path.read_text())


def estimate_epoch_count(seconds, calibration):
    """At least one. The calibration run's first epoch is slowed by warming up, and its last one by validating."""
    _, *steady, last = calibration["epochs"]
    epoch_seconds = ((CALIBRATION_EPOCHS - 1) * statistics.median(steady) + last) / CALIBRATION_EPOCHS
    return max(int(CALIBRATION_EPOCHS + (seconds - calibration["seconds"]) / epoch_seconds), 1)


def compare_with_peers(args):
    reserve_output_directory(args.out / "peers", args.data)
    lines = ["| Run | Seconds | mAP50 | mAP50-95 | Time / better peer's | mAP50-95 / its |", "| --- " * 6 + "|"]
    with tempfile.TemporaryDirectory() as temporary_directory:
        comparison = PeerComparison(args, Path(temporary_directory))
        calibration = comparison.train_uav_yolo(CALIBRATION_EPOCHS)
        for imgsz in args.sizes:
            peers = [comparison.train_peer(model, imgsz) for model in PEERS]
            best = max(peers, key=lambda peer: peer["mAP50_95"])
            for run in peers + [
                comparison.train_uav_yolo(estimate_epoch_count(best["seconds"] / divisor, calibration))
                for divisor in (1, 5)
            ]:
                gain = f"{run['mAP50_95'] / best['mAP50_95']:.2f}" if best["mAP50_95"] else ""
                scores = f"{100 * run['mAP50']:.1f} | {100 * run['mAP50_95']:.1f}"
                time_ratio = run["seconds"] / best["seconds"]
                lines.append(f"| {run['name']} | {run['seconds']:.0f} | {scores} | {time_ratio:.2f} | {gain} |")
    print(*lines, sep="\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--model", default="uav_yolo_s", help="our config")
    parser.add_argument("--epochs", type=int, default=100, help="of the peers and of the part `papers`")
    parser.add_argument("--sizes", type=int, nargs="+", default=[640, 1280], help="the peers' input sizes")
    parser.add_argument("--capture", action=argparse.BooleanOptionalAction, help="for our model in the part `peers`")
    args = parser.parse_args()

    def run_python(*command):
        subprocess.run([sys.executable, *map(str, command), "--data", args.data], check=True)

    if "peers" in args.parts:
        compare_with_peers(args)
    if "papers" in args.parts:
        table = "--run", "--protocol", "coco", "--epochs", args.epochs, "--work-dir", args.out / "papers"
        run_python("-m", "uav_yolo", "table", *PAPERS_MODELS, args.model, *table, "--out", args.out / "papers.md")
    if "leads" in args.parts:
        run_python(Path(__file__).with_name("leads.py"), "--out", args.out / "leads")


if __name__ == "__main__":
    main()

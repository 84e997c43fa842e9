"""What finds more small objects: one change at a time, with the spread between seeds.

    python benchmarks/leads.py --data data/visdrone --out work_dirs/leads

On a GPU that trains size s on 640-pixel crops; on a CPU, size n for a few hundred steps on small ones. Scores are
`coco` mAP50 on two halves of the validation images: choose on the first, and report the second. Finished runs are
kept in --out, and are not repeated. It needs `pip install psutil`.
"""

import argparse
import json
import multiprocessing
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from mmengine.hooks import Hook
from side_by_side import reserve_output_directory

import uav_yolo
from uav_yolo.core.files import write_json
from uav_yolo.device import is_cuda, select_device
from uav_yolo.evaluation.protocols import score

ON_GPU = is_cuda(select_device())
CROP = 640 if ON_GPU else 192
# YOLOv8 on crops that are aimed at objects, without which a short run learns too little to tell anything apart.
BASE = {
    "imgsz": 1024,
    "train_cfg.val_interval": 10**6,
    "train_cfg.augmentation.crop": CROP,
    "train_cfg.augmentation.mosaic": False,
    "train_cfg.augmentation.ignored_regions": False,
} | (
    {"model.size": "s", "train_cfg.max_epochs": 50, "train_dataloader.batch_size": 16}
    if ON_GPU
    else {"model.size": "n", "train_cfg.max_epochs": 2}
)
SGD = dict(_delete_=True, type="SGD", lr=0.01, momentum=0.937, nesterov=True, weight_decay=0.0005)
ABLATIONS = {
    "base": {},
    "whole images": {"imgsz": CROP, "train_cfg.augmentation.crop": None, "train_cfg.augmentation.rare_tiles": 0},
    "uniform crops": {"train_cfg.augmentation.rare_tiles": 0},
    "mosaic": {"train_cfg.augmentation.mosaic": True},
    "640 pixels": {"imgsz": 640},
    "1536 pixels": {"imgsz": 1536},
    "SGD": {"optim_wrapper.optimizer": SGD},
    "a third of the rate": {"optim_wrapper.optimizer.lr": 0.004},
    "anchor for every box": {"model.bbox_head.assigner": dict(min_side=9)},
    "no loss in ignored regions": {"train_cfg.augmentation.ignored_regions": True},
    "no stride 32": {"model.neck.outputs": ["O3", "O4"]},
    "stride 4": {"model.neck.levels": 4},
    "IPFA": {"model.backbone.nodes": dict(D2="IPFA", D3="IPFA")},
    "CSFM": {"model.neck.fusion": "CSFM", "model.neck.links": True},
    "GSConv": {"model.backbone.downsample": "GSConv", "model.neck.downsample": "GSConv"},
    "attention": {"model.backbone.attention": "CoordAtt", "model.neck.attention": "ShuffleAttention"},
    "NMS at IoU 0.6": {"model.test_cfg": dict(iou_threshold=0.6)},
    "pretrained ResNet-18": {"model.backbone": dict(_delete_=True, type="TimmBackbone", model_name="resnet18.a1_in1k")},
    "larger model": {"model.size": "l" if ON_GPU else "s"},
}
ADOPTED = "mosaic", "anchor for every box", "no loss in ignored regions", "no stride 32", "NMS at IoU 0.6"
ABLATIONS["all that were taken"] = {key: value for name in ADOPTED for key, value in ABLATIONS[name].items()}


class SplitScoreHook(Hook):
    """Scores the final validation on each half. Images of one flight, which share a prefix, stay together."""

    def __init__(self, path):
        self.path = path
        self.clock = time.perf_counter if ON_GPU else time.process_time

    def before_train(self, runner):
        self.result = {"started": self.clock()}

    def before_val(self, runner):
        self.result = {"training_seconds": self.clock() - self.result["started"]}
        self.validation_start = self.clock()

    def after_val(self, runner):
        table, detections = runner.val_dataloader.dataset.table, runner.val_evaluator.metrics[0].detections
        self.result["ms_per_image"] = 1000 * (self.clock() - self.validation_start) / len(table)
        flights = np.unique([image.stem.split("_")[0] for image in table.images], return_inverse=True)[1]
        halves = (np.flatnonzero(flights % 2 == half) for half in range(2))
        scores = (score(table.select_images(half), [detections[i] for i in half], ["coco"])["coco"] for half in halves)
        write_json(self.path, self.result | {"mAP50": [half["mAP50"] for half in scores]})


def train(data, seed, overrides, path):
    # An interrupted run starts again, since its time would be incomplete.
    shutil.rmtree(path.parent, ignore_errors=True)
    options = dict(data=data, seed=seed, recipe="uav_yolo", cfg_options=overrides, work_dir=path.parent)
    uav_yolo.train("yolov8_n", hooks=[SplitScoreHook(path)], **options)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument(
        "--seeds", type=int, default=3 if ON_GPU else 1, help="for each ablation; the base always gets 3"
    )
    parser.add_argument(
        "--only", nargs="+", choices=[*ABLATIONS, "distillation"], metavar="ABLATION", help="train just these"
    )
    parser.add_argument("--teacher", help="YOLOv8 weights to distil; by default those of the ablation 'larger model'")
    args = parser.parse_args()
    reserve_output_directory(args.out, args.data)
    teacher = args.teacher or str(args.out / "larger model 0" / "best.safetensors")

    print("| Change | Seeds | First half | Second half | Training, s | Validation, ms an image |")
    print("| --- | --: | --: | --: | --: | --: |")
    for name, ablation in (ABLATIONS | {"distillation": {"train_cfg.teacher": teacher}}).items():
        results = []
        for seed in range(max(args.seeds, 3) if name == "base" else args.seeds):
            path = args.out / f"{name} {seed}" / "halves.json"
            if not path.exists() and (not args.only or name in args.only):
                # A process for each run, so that none finds the GPU's memory taken by the one before.
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    process.submit(train, args.data, seed, BASE | ablation, path).result()
            results += [json.loads(path.read_text())] if path.exists() else []
        if results:
            print(f"| {name} | {len(results)} | {' | '.join(format_cells(results))} |", flush=True)


def format_cells(results):
    for half in 100 * np.array([result["mAP50"] for result in results]).T:
        yield f"{half.mean():.2f}" + (f" ± {half.std(ddof=1):.2f}" if len(half) > 1 else "")
    for key in ("training_seconds", "ms_per_image"):
        yield f"{np.mean([result[key] for result in results]):.0f}"


if __name__ == "__main__":
    main()

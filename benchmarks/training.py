"""Training speed and memory, side by side with Ultralytics and stock MMYOLO.

    pip install ultralytics
    python benchmarks/training.py --data data/visdrone run boxes

Parts:
    run     a whole default run of YOLOv8-s-P2 by each side, start-up and validation included, and its steady rate
    eager   our steady rate with --no-capture
    peers   only the steady rates, and that of stock MMYOLO too
    best    each side's steady rate at its best on a GPU: batch 32, images in memory, compiled
    models  our other models, at --imgsz and twice that
    boxes   peak memory with 10 and with 1000 boxes in every image
    images  one epoch of the demo's model on the data, and on ten times as many images
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import torch
from side_by_side import TABLE_HEADER, Job, export_dataset, run_job

from uav_yolo.core.configs import DEMO_CONFIG
from uav_yolo.datasets.reading import open_dataset
from uav_yolo.device import get_device_name, is_cuda, select_device, select_training_dtype

PARTS = ("run", "peers", "eager", "best", "models", "boxes", "images")
MODELS = ("if_yolo_s", "aero_yolo_n", "aero_yolo_x", "yolov5_s", "faster_rcnn_r50_fpn")


def parse_arguments(on_gpu):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--copies", type=int, default=1, help="repeat the training images, for a small data set")
    parser.add_argument("--imgsz", type=int, default=640)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--timed-batches", "--batches", type=int, default=150 if on_gpu else 4)
    parser.add_argument("--warmup-batches", "--warm-up", type=int, default=40 if on_gpu else 2)
    parser.add_argument("--epochs", type=int, default=3, help="of the part `run`")
    parser.add_argument("--threads", type=int, default=None if on_gpu else torch.get_num_threads())
    parser.add_argument("--models", nargs="+", default=MODELS)
    return parser.parse_args()


def compare_with_peer(label, job, directory):
    ours, peer = (
        run_job(f"{trainer}, {label}", replace(job, trainer=trainer), directory)
        for trainer in ("uav_yolo", "Ultralytics")
    )
    if ours and peer:
        rate_ratio = f"{ours.images_per_second / peer.images_per_second:.2f}x" if ours.images_per_second else ""
        time_ratio = f"{peer.seconds / ours.seconds:.2f}x" if job.epochs else ""
        print(f"| Speed-up | {rate_ratio} | {time_ratio} | | |", flush=True)


def run_part(part, job, args, dataset, directory):
    match part:
        case "run":
            compare_with_peer(f"{args.epochs} epochs", replace(job, epochs=args.epochs), directory)
        case "peers":
            compare_with_peer("steady rate", job, directory)
            run_job("Stock MMYOLO", replace(job, trainer="MMYOLO"), directory)
        case "eager":
            run_job("uav_yolo --no-capture", replace(job, capture=False), directory)
        case "best":
            compare_with_peer("at its best", replace(job, best=True, batch_size=32), directory)
        case "models":
            for model in args.models:
                for imgsz in (args.imgsz, 2 * args.imgsz):
                    run_job(f"{model} at {imgsz}", replace(job, config=model, imgsz=imgsz), directory)
        case "boxes":
            for count in (10, 1000):
                data = export_dataset(dataset, directory / f"boxes{count}", args.copies, boxes_per_image=count)
                run_job(f"{count} boxes an image", replace(job, data=data), directory)
        case "images":
            for copies in (1, 10):
                data = export_dataset(dataset, directory / f"copies{copies}", copies)
                label = f"{copies * len(dataset.read('train'))} images, 1 epoch"
                run_job(label, replace(job, config=str(DEMO_CONFIG), data=data, epochs=1), directory)


def main():
    device = select_device()
    args = parse_arguments(is_cuda(device))
    print(f"{get_device_name(device)}; {select_training_dtype(device)}; PyTorch {torch.__version__}\n\n{TABLE_HEADER}")
    dataset = open_dataset(args.data)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        options = ("imgsz", "batch_size", "timed_batches", "warmup_batches", "threads")
        data = export_dataset(dataset, directory / "data", args.copies)
        job = Job(data, **{option: getattr(args, option) for option in options})
        for part in args.parts:
            run_part(part, job, args, dataset, directory)


if __name__ == "__main__":
    main()

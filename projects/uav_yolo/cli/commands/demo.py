"""Train, test and report on generated scenes, offline, in a few minutes."""

import argparse
from pathlib import Path

from uav_yolo.cli.arguments import add_device_option, add_json_option
from uav_yolo.core.configs import DEMO_CONFIG
from uav_yolo.core.errors import UserError
from uav_yolo.core.files import write_json
from uav_yolo.core.terminal import console
from uav_yolo.core.work_dir import WorkDir, get_default_work_dir

SCENE_COUNTS = {"train": 200, "val": 16, "test": 24}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--work-dir", type=Path, metavar="DIR", help="default: work_dirs/demo")
    add_device_option(parser)
    add_json_option(parser, "the scores on the test split")


def run(args: argparse.Namespace) -> None:
    work_dir = WorkDir(args.work_dir) if args.work_dir else get_default_work_dir("demo")
    if work_dir.holds_results:
        raise UserError(f"{work_dir.path} holds an earlier run. Give another --work-dir.")
    console.print("The demo's scenes are generated, not photographed. Its scores say nothing about real images.")

    from uav_yolo.datasets.scenes import write_scenes
    from uav_yolo.evaluation.printing import print_scores
    from uav_yolo.reports.annotated_images import save_annotated_images
    from uav_yolo.reports.report import write_report
    from uav_yolo.training.api import evaluate, train

    data_root = work_dir.path / "generated_scenes"
    write_scenes(data_root, SCENE_COUNTS)
    weights = train(DEMO_CONFIG, data_root, work_dir=work_dir.path, device=args.device).weights
    evaluation = evaluate(weights, data_root, split="test", device=args.device)
    console.print(f"\nOn {len(evaluation.table)} generated scenes of the test split:")
    print_scores(evaluation.scores)
    if args.json:
        write_json(args.json, evaluation.scores)
    image_directory = work_dir.path / "detections"
    table = evaluation.table
    save_annotated_images(image_directory, table.images, evaluation.detections, table.classes, evaluation.conf)
    console.print(f"\nImages with the detections: {image_directory}")
    console.print(f"The report, on the validation split: {write_report([work_dir.path], work_dir.path / 'report')}")

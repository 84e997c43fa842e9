"""Score weights under every protocol.

Images get the scale and the tiles that `detect` gives them, and the precision, recall and counting error of what
`detect` outputs are stated too. CONFIG is needed only for its hooks, evaluators or test pipeline, for --launcher
and --cfg-options, and for an OpenMMLab checkpoint that stores none.
With --split challenge, unlabelled images are detected and written as a submission.
"""

import argparse
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from uav_yolo.cli.arguments import (
    add_import_option,
    add_json_option,
    import_modules,
    parse_positive_int,
    parse_result_file,
)
from uav_yolo.cli.runner_arguments import CONFIG_HELP, add_runner_options, get_runner_options
from uav_yolo.cli.scores import add_tiny_objects_option, compute_extra_scores, describe_box_type
from uav_yolo.core.errors import UserError
from uav_yolo.core.files import check_output_paths, write_json
from uav_yolo.core.terminal import console
from uav_yolo.core.zoo import get_reconstruction_note

if TYPE_CHECKING:
    from uav_yolo.core.detections import Detections
    from uav_yolo.datasets.table import BoxTable

WEIGHTS_HELP = "best.safetensors, last.pth, an .onnx file, a file of Ultralytics or OpenMMLab, or `default`"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] [CONFIG] WEIGHTS"
    # A single path is WEIGHTS. With `nargs="?"` on the first, argparse would reject an option between the two.
    parser.add_argument("first_path", metavar="[CONFIG] WEIGHTS", help=f"{CONFIG_HELP}; then {WEIGHTS_HELP}")
    parser.add_argument("second_path", nargs="?", help=argparse.SUPPRESS)
    add_runner_options(parser)
    add_import_option(parser)
    parser.add_argument(
        "--split", choices=["val", "test", "challenge"], default="val", help="challenge has no labels; default: val"
    )
    parser.add_argument("--tile", action=argparse.BooleanOptionalAction, help="as for `detect`")
    parser.add_argument(
        "--fast",
        "--amp",
        action=argparse.BooleanOptionalAction,
        help="half precision for YOLO models; default: on where the device has it",
    )
    parser.add_argument(
        "--cap",
        type=parse_positive_int,
        metavar="N",
        help="replace every protocol's limit on detections, and raise the model's",
    )
    parser.add_argument("--tta", action="store_true", help="also detect in each mirror image, and merge the boxes")
    add_tiny_objects_option(parser)
    add_json_option(parser, "the scores")
    parser.add_argument("--show-dir", type=Path, metavar="DIR", help="save the images with their detections drawn")
    parser.add_argument(
        "--visdrone-results", type=Path, metavar="PATH", help="write VisDrone's files to a directory or .zip"
    )
    parser.add_argument("--dota-results", type=Path, metavar="PATH", help="write DOTA's Task1 files likewise")
    parser.add_argument(
        "--coco-results", type=parse_result_file, metavar="FILE", help="write the detections as COCO JSON"
    )
    parser.add_argument("--out", type=_parse_pickle_path, metavar="FILE", help="write them as MMDetection's .pkl")


def run(args: argparse.Namespace) -> None:
    from uav_yolo.evaluation.results import is_zip_path

    config, weights = (args.first_path, args.second_path) if args.second_path else (None, args.first_path)
    archive_paths = [path for path in (args.visdrone_results, args.dota_results) if path and is_zip_path(path)]
    input_paths = [Path(path) for path in (config, weights) if path]
    check_output_paths([args.json, args.coco_results, args.out, *archive_paths], input_paths)
    import_modules(args.modules)
    if args.split == "challenge":
        _detect_unlabelled_images(args, config, weights)
    else:
        _score_weights(args, config, weights)


def _parse_pickle_path(text: str) -> Path:
    if not text.endswith((".pkl", ".pickle")):
        raise argparse.ArgumentTypeError(f"expected a .pkl file, got {text!r}; --json writes the scores")
    return Path(text)


def _score_weights(args: argparse.Namespace, config: str | None, weights: str) -> None:
    from uav_yolo.evaluation.printing import print_scores
    from uav_yolo.inference.result import describe_scales
    from uav_yolo.openmmlab.launchers import is_main_process
    from uav_yolo.training.api import evaluate

    options = {name: getattr(args, name) for name in ("split", "tile", "cap", "fast", "tta")}
    evaluation = evaluate(weights, config=config, **options, **get_runner_options(args))
    if not is_main_process(args.launcher):
        return
    table, detections = evaluation.table, evaluation.detections
    scores = compute_extra_scores(args, evaluation.scores, table, detections)
    suffix = (", tiled" if args.tile else "") + (", with mirror images" if args.tta else "")
    console.print(f"{weights} on {len(table):,} {evaluation.split} images at {evaluation.imgsz} pixels{suffix}")
    if note := get_reconstruction_note(evaluation.card.name):
        console.print(note)
    for line in [*describe_scales(evaluation.scales), *describe_box_type(table, detections)]:
        console.print(line)
    print_scores(scores, args.cap)
    console.print(f"\nWhat `detect` outputs, with one box for each object:\n{evaluation.counting.describe()}")
    # Training validates on the test split of a data set that has no other.
    if evaluation.split == "test" and evaluation.card.data.get("val_split") == "test":
        console.print("The epoch and the threshold were selected on a test split, so the scores may be optimistic.")
    if args.json:
        write_json(args.json, scores | {"counting": asdict(evaluation.counting)})
    _write_detections(args, table, detections, evaluation.conf)


def _detect_unlabelled_images(args: argparse.Namespace, config: str | None, weights: str) -> None:
    from uav_yolo.evaluation.challenge import detect_challenge_images
    from uav_yolo.weights.paths import resolve_weights_path

    output_paths = list(
        filter(None, [args.visdrone_results, args.dota_results, args.coco_results, args.out, args.show_dir])
    )
    if not (args.data and output_paths):
        raise UserError("--split challenge needs --data and an output, such as --visdrone-results submission.zip.")
    if args.cfg_options or args.launcher != "none" or args.json or args.tiny_objects:
        raise UserError(
            "--split challenge is not scored, and takes no --cfg-options, --launcher, --json or --tiny-objects."
        )
    weights_path = resolve_weights_path(weights)
    options = {name: getattr(args, name) for name in ("imgsz", "tile", "cap", "device", "fast", "tta")}
    table, detections, conf = detect_challenge_images(weights_path, Path(args.data), config=config, **options)
    _write_detections(args, table, detections, conf)
    detection_count = sum(map(len, detections))
    console.print(f"{detection_count:,} detections in {len(table):,} images: {', '.join(map(str, output_paths))}")


def _write_detections(args: argparse.Namespace, table: BoxTable, detections: list[Detections], conf: float) -> None:
    from uav_yolo.evaluation.results import write_coco, write_dota, write_mmdetection_pickle, write_visdrone
    from uav_yolo.reports.annotated_images import save_annotated_images

    if args.visdrone_results:
        write_visdrone(args.visdrone_results, table, detections)
    if args.dota_results:
        write_dota(args.dota_results, table, detections)
    if args.coco_results:
        write_coco(args.coco_results, table, detections)
    if args.out:
        write_mmdetection_pickle(args.out, table, detections)
    if args.show_dir:
        save_annotated_images(args.show_dir, table.images, detections, table.classes, conf)

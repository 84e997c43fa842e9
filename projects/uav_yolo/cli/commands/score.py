"""Score any detector's results under every protocol.

With --data, the results are COCO JSON, VisDrone files or DOTA's Task1 files; oriented ones are scored by exact IoU.
With --annotations, they are VisDrone files: one for each annotation file, under the same name, with the rows
left,top,width,height,score,category and categories from 1 to 10.
"""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from uav_yolo.cli.arguments import add_json_option, parse_positive_int
from uav_yolo.cli.scores import add_tiny_objects_option, compute_extra_scores, describe_box_type
from uav_yolo.core.errors import UserError
from uav_yolo.core.files import check_output_paths, write_json
from uav_yolo.core.terminal import console, error_console

if TYPE_CHECKING:
    from uav_yolo.evaluation.submission import Submission


def configure(parser: argparse.ArgumentParser) -> None:
    labels = parser.add_mutually_exclusive_group(required=True)
    labels.add_argument("--data", type=Path, metavar="DIR", help="the data set's root, in any supported format")
    labels.add_argument("--annotations", type=Path, metavar="DIR", help="VisDrone annotation files")
    parser.add_argument("--results", type=Path, required=True, metavar="PATH", help="a directory, a .zip or a .json")
    parser.add_argument(
        "--split", choices=["train", "val", "test"], help="with --data; default: the one that has the results' images"
    )
    parser.add_argument(
        "--sizes",
        type=Path,
        metavar="FILE",
        help="JSON of {stem: [width, height]} (default: read the directory 'images' beside the annotations)",
    )
    parser.add_argument("--allow-missing", action="store_true", help="count a missing result file as an empty one")
    parser.add_argument(
        "--cap", type=parse_positive_int, metavar="N", help="replace each protocol's own limit on detections"
    )
    add_tiny_objects_option(parser)
    add_json_option(parser, "the scores, as fractions,")


def run(args: argparse.Namespace) -> None:
    from uav_yolo.evaluation.printing import print_scores
    from uav_yolo.evaluation.protocols import score

    check_output_paths([args.json], [args.sizes, args.results])
    submission = _read_results(args)
    table, detections = submission.table, submission.detections
    scores = score(table, detections, cap=args.cap, file_order=True)
    scores = compute_extra_scores(args, scores, table, detections)
    detection_count = sum(map(len, detections))
    console.print(f"Images: {len(table):,}  Objects: {table.is_object.sum():,}  Detections: {detection_count:,}")
    for line in describe_box_type(table, detections):
        console.print(line)
    print_scores(scores, args.cap)
    for note in submission.notes:
        error_console.print(f"note: {note}")
    if args.json:
        write_json(args.json, scores)


def _read_results(args: argparse.Namespace) -> Submission:
    from uav_yolo.datasets.reading import open_dataset
    from uav_yolo.evaluation.result_files import read_results
    from uav_yolo.evaluation.submission import read_submission

    if args.annotations:
        if args.split or args.results.suffix.lower() == ".json":
            raise UserError("--split and COCO JSON need --data, the data set's root, instead of --annotations.")
        return read_submission(args.annotations, args.results, args.sizes, allow_missing=args.allow_missing)
    if args.sizes:
        raise UserError("--sizes is for --annotations. With --data, the sizes are those of its images.")
    split, submission = read_results(
        args.results, open_dataset(args.data), args.split, allow_missing=args.allow_missing
    )
    console.print(f"{args.results} on the {split} split")
    return submission

"""Write an HTML report on one or several runs, with each figure also as a file for a paper.

Every model is evaluated on the same validation images: those of --data, or else of the data it was trained on.
"""

import argparse
from pathlib import Path

from uav_yolo.cli.arguments import add_device_option, add_import_option, import_modules
from uav_yolo.core.terminal import console


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="WORK_DIR", help="work dirs, weights files, or `default`")
    parser.add_argument("--data", type=Path, metavar="DIR", help="the data set's root, in any supported format")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="default: WORK_DIR/report for one work dir, else a new work_dirs/report"
    )
    parser.add_argument("--labels", nargs="+", default=[], metavar="TEXT", help="one label for each model")
    parser.add_argument(
        "--scenes",
        nargs="+",
        default=[],
        metavar="IMAGE",
        help="validation images to show side by side, as NAME, or NAME:x1,y1,x2,y2 with the pixels to enlarge",
    )
    parser.add_argument(
        "--format", choices=["pdf", "svg", "png"], help="of the figures' files; default: PDF, and JPEG for photos"
    )
    add_device_option(parser)
    add_import_option(parser)


def run(args: argparse.Namespace) -> None:
    from uav_yolo.reports.report import FIGURES_DIRECTORY, write_report

    import_modules(args.modules)
    output_directory = args.out or _find_default_output_directory(args.runs)
    options = {"device": args.device, "labels": args.labels, "scenes": args.scenes, "figure_format": args.format}
    page_path = write_report(args.runs, output_directory, args.data, **options)
    console.print(f"The report is {page_path}, and its figures are in {output_directory / FIGURES_DIRECTORY}")


def _find_default_output_directory(runs: list[Path]) -> Path:
    from uav_yolo.core.work_dir import find_unused_directory
    from uav_yolo.weights.paths import resolve_weights_path

    if len(runs) == 1 and resolve_weights_path(runs[0]).is_dir():
        return runs[0] / "report"
    return find_unused_directory("report")

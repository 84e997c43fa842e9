"""Inspect a data set, or download VisDrone."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from uav_yolo.cli.arguments import add_json_option
from uav_yolo.core.errors import UserError
from uav_yolo.core.files import write_json
from uav_yolo.core.terminal import console

if TYPE_CHECKING:
    from uav_yolo.datasets.check import CheckReport
    from uav_yolo.datasets.findings import Findings

MAX_EXAMPLES = 5
SPLITS = ("train", "val", "test")


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)

    summary = "Count a data set's images and boxes, and list its errors and warnings."
    check_parser = actions.add_parser("check", help=summary, description=summary)
    check_parser.add_argument("root", type=Path, metavar="DIR", help="a data set in any supported format")
    check_parser.add_argument("--out", type=Path, metavar="DIR", help="draw the labels of sample images into DIR")
    check_parser.add_argument("--all", action="store_true", help=f"list every finding, not {MAX_EXAMPLES} of each kind")
    add_json_option(check_parser, "the counts")
    check_parser.set_defaults(action=_run_check)

    summary = "Download, verify and extract a data set. Run it again to resume after an interruption."
    get_parser = actions.add_parser("get", help=summary, description=summary)
    get_parser.add_argument("name", choices=["visdrone"])
    get_parser.add_argument(
        "--out", type=Path, default=Path("data/visdrone"), metavar="DIR", help="(default: %(default)s)"
    )
    get_parser.add_argument("--splits", nargs="+", choices=SPLITS, default=SPLITS, help="(default: all three)")
    get_parser.add_argument("--url", help="the base URL of the archives (default: a public mirror)")
    get_parser.set_defaults(action=_run_get)


def run(args: argparse.Namespace) -> None:
    args.action(args)


def _run_check(args: argparse.Namespace) -> None:
    from uav_yolo.datasets.check import check_dataset
    from uav_yolo.datasets.preview import save_previews
    from uav_yolo.datasets.reading import compute_holdout_mask, open_dataset

    dataset = open_dataset(args.root)
    report = check_dataset(dataset)
    is_oriented = any(table.has_oriented_labels for table in report.tables.values())
    console.print(f"{dataset.root}: {dataset.format}" + (", with oriented boxes" if is_oriented else ""))
    _print_counts(report)
    if dataset.uses_holdout and (count := len(report.tables["train"])) > 1:
        holdout_count = compute_holdout_mask(count).sum()
        console.print(f"There is no validation split, so training holds out {holdout_count} of the {count} images.")
    _print_findings(report.findings, None if args.all else MAX_EXAMPLES)
    if args.json:
        write_json(args.json, report.compute_counts())
    if args.out:
        console.print(f"Drew the labels of {len(save_previews(report.tables, args.out))} images into {args.out}")
    elif is_oriented:
        console.print("To verify the angles, draw the labels with --out DIR.")
    if report.findings.errors:
        raise UserError(f"{dataset.root} cannot be used until the errors above are fixed.")


def _print_counts(report: CheckReport) -> None:
    from rich import box
    from rich.table import Column, Table

    from uav_yolo.datasets.table import IGNORED_REGION

    splits, tables = report.compute_counts()["splits"], report.tables.values()
    rows = [(key, [split[key] for split in splits.values()]) for key in ("images", "boxes")]
    rows += [(f"  {name}", [split["boxes_per_class"][name] for split in splits.values()]) for name in report.classes]
    non_object_counts = {
        "ignored regions": [(table.labels == IGNORED_REGION).sum() for table in tables],
        "crowd or difficult": [table.crowd.sum() for table in tables],
    }
    rows += [(name, counts) for name, counts in non_object_counts.items() if any(counts)]
    grid = Table("", *(Column(split, justify="right") for split in splits), box=box.SIMPLE_HEAD)
    for name, counts in rows:
        grid.add_row(name, *(f"{count:,}" for count in counts))
    console.print(grid)


def _print_findings(findings: Findings, max_examples: int | None) -> None:
    if not findings:
        console.print("No faults found.")
    for kind, group in findings.group_by_kind().items():
        severity = "error" if group[0].fatal else "warning"
        console.print(f"{severity}: {kind}: {len(group):,}")
        for finding in group[:max_examples]:
            # File names need not be valid Unicode.
            console.print("  " + finding.detail.encode(errors="backslashreplace").decode())
        if max_examples and len(group) > max_examples:
            console.print(f"  and {len(group) - max_examples:,} more (--all lists them)")


def _run_get(args: argparse.Namespace) -> None:
    from uav_yolo.datasets.download import ARCHIVES, CREDIT, DEFAULT_MIRROR_URL, download_split

    console.print(CREDIT)
    for split in args.splits:
        archive = ARCHIVES[split]
        was_created = download_split(archive, args.out, args.url or DEFAULT_MIRROR_URL)
        state = "downloaded" if was_created else "already present"
        content = f"{archive.images:,} images and {archive.objects:,} objects"
        console.print(f"{args.out / archive.name}: {state}, with {content}")

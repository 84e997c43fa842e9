"""List the zoo, with each model's parameters and GFLOPs beside its paper's figures."""

import argparse

from uav_yolo.cli.arguments import add_json_option
from uav_yolo.core.errors import UserError
from uav_yolo.core.files import write_json
from uav_yolo.core.terminal import console
from uav_yolo.core.zoo import MEASURED_IMGSZ, ZooEntry, get_reconstruction_note, read_zoo


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "text", nargs="?", default="", metavar="TEXT", help="list only the models whose name contains this"
    )
    add_json_option(parser, "the names and the counted figures")


def run(args: argparse.Namespace) -> None:
    substring = args.text.lower().replace("-", "_")
    entries = [entry for name, entry in read_zoo().items() if substring in name]
    if not entries:
        raise UserError(f"No model's name contains {args.text!r}. `uav-yolo models` lists them all.")
    _print_table(entries)
    if args.json:
        write_json(args.json, [_create_record(entry) for entry in entries])


def _create_record(entry: ZooEntry) -> dict:
    record = {"name": entry.name, "params": entry.params, "gflops": entry.gflops}
    note = get_reconstruction_note(entry.name)
    return record | {"note": note} if note else record


def _print_table(entries: list[ZooEntry]) -> None:
    from rich import box
    from rich.table import Column, Table

    headings = ("Parameters", "GFLOPs", "Quoted\nparams (M)", "Quoted\nGFLOPs")
    table = Table(
        Column("Model", overflow="fold"),
        *(Column(heading, justify="right", overflow="fold") for heading in headings),
        box=box.SIMPLE_HEAD,
    )
    for entry in entries:
        quoted = entry.paper_params_m or "-", entry.paper_gflops or "-"
        label = f"{entry.name} (reconstruction)" if get_reconstruction_note(entry.name) else entry.name
        table.add_row(label, f"{entry.params:,}", f"{entry.gflops:.1f}", *quoted)
    console.print(table)
    console.print(f"Counted for one {MEASURED_IMGSZ} x {MEASURED_IMGSZ} image and 10 classes (oriented models: 1).")
    for entry in entries:
        if entry.proposals:
            console.print(f"{entry.name} is counted with {entry.proposals:,} proposals.")
        if note := get_reconstruction_note(entry.name):
            console.print(note)
    console.print("Quoted figures are the papers'; docs/models.md says why some differ.")
    console.print(f"To train one: uav-yolo train {entries[0].name} --data DIR")

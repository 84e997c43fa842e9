"""Show one of the papers' tables, measured beside quoted, or a table of your configs, weights and results.

With --run, the missing runs are trained, tested and timed first. Without a NAME, lists the tables.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from uav_yolo.cli.arguments import add_import_option, import_modules, parse_image_size, parse_positive_int
from uav_yolo.cli.runner_arguments import add_pretrained_option, parse_cfg_options
from uav_yolo.core.configs import find_config
from uav_yolo.core.errors import UserError
from uav_yolo.core.files import check_output_paths, write_text
from uav_yolo.core.terminal import console, error_console

if TYPE_CHECKING:
    from uav_yolo.experiments.experiment import Experiment
    from uav_yolo.reports.tables.plans import Row, TablePlan
    from uav_yolo.reports.tables.results import Results

CHART_SUFFIXES = (".pdf", ".svg", ".png")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help="a table such as if-yolo-5, or configs, weights files and results files",
    )
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--run", action="store_true", help="execute the missing runs, one on each GPU at a time")
    action.add_argument("--slurm", action="store_true", help="print a script that submits the missing runs")
    parser.add_argument("--data", type=Path, metavar="DIR", help="the data set's root, in any supported format")
    parser.add_argument(
        "--device", help="for --run and --slurm: cpu, mps, cuda:N, or cuda for every GPU; default: the fastest"
    )
    parser.add_argument("--seeds", type=parse_positive_int, default=1, metavar="N", help="repeat with seeds 0 to N - 1")
    parser.add_argument("--epochs", type=parse_positive_int, metavar="N", help="the number of epochs")
    parser.add_argument("--imgsz", type=parse_image_size, metavar="N", help="the long side that images are scaled to")
    parser.add_argument("--batch-size", type=parse_positive_int, metavar="N", help="images in a batch")
    parser.add_argument("--recipe", metavar="NAME", help="train all your configs with uav_yolo, if_yolo or aero_yolo")
    parser.add_argument("--oriented", action="store_true", default=None, help="give each of your configs an angle")
    add_pretrained_option(parser)
    add_import_option(parser)
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="override keys of every config",
    )
    parser.add_argument("--work-dir", type=Path, metavar="DIR", help="the runs' directory; default: work_dirs/tables")
    parser.add_argument("--protocol", metavar="NAME", help="default: the paper's, or ultralytics for your configs")
    parser.add_argument(
        "--columns",
        nargs="+",
        default=["default"],
        metavar="NAME",
        help="of default, P, R, F1, mAP50, mAP75, mAP50-95, size, tiny, class, params, gflops, latency and fps",
    )
    parser.add_argument("--labels", nargs="+", metavar="TEXT", help="one label for each row")
    parser.add_argument("--baseline", metavar="ROW", help="add the gains over the row with this label or NAME")
    parser.add_argument(
        "--out",
        nargs="+",
        action="extend",
        default=[],
        type=Path,
        metavar="FILE",
        help="also write .md, .csv or .tex, or a chart as .pdf, .svg or .png",
    )
    parser.set_defaults(launcher="none")


def run(args: argparse.Namespace) -> None:
    from uav_yolo.evaluation.protocols import get_protocol
    from uav_yolo.experiments.collection import collect_results
    from uav_yolo.experiments.experiment import DEFAULT_RUNS_DIRECTORY, Experiment, Settings
    from uav_yolo.reports.tables.columns import parse_column_name
    from uav_yolo.reports.tables.formats import FORMATTERS

    if not args.names and not (args.run or args.slurm or args.out):
        _print_table_names()
        return
    if args.protocol:
        get_protocol(args.protocol)
    column_names = list(map(parse_column_name, args.columns))
    suffixes = (*FORMATTERS, *CHART_SUFFIXES)
    for path in args.out:
        if path.suffix.lower() not in suffixes:
            raise UserError(f"--out {path} must end in one of {', '.join(suffixes)}.")
    check_output_paths(args.out, [])
    if args.device and not args.slurm:
        from uav_yolo.device import select_device

        select_device(args.device)
    plan = _apply_labels(_create_plan(args.names, args.recipe, args.oriented), args.labels)
    baseline = _find_baseline(plan, args.baseline) if args.baseline else None
    import_modules(args.modules)
    settings = Settings(
        runs_directory=args.work_dir or DEFAULT_RUNS_DIRECTORY,
        data=args.data,
        seed_count=args.seeds,
        epochs=args.epochs,
        imgsz=args.imgsz,
        batch_size=args.batch_size,
        cfg_options=args.cfg_options,
        overrides=parse_cfg_options(args.cfg_options) if args.cfg_options else {},
        oriented=args.oriented,
        pretrained=args.pretrained,
        modules=args.modules,
        needs_tiny_objects="tiny" in column_names,
    )
    experiment = Experiment(plan, settings)
    experiment.list_weights_rows()  # Invalid results are reported before hours of training.
    if args.slurm:
        _print_slurm_script(experiment, args.device)
        return

    errors = _execute_missing_runs(experiment, args.device) if args.run else []
    _write_results(collect_results(experiment, args.protocol, column_names, baseline), args.out)
    if errors:
        raise UserError("\n".join(["The table is incomplete. Run the command again to retry:", *errors]))


def _print_table_names() -> None:
    from uav_yolo.reports.tables.papers import TABLE_NAMES, get_paper_table

    for name in TABLE_NAMES:
        plan = get_paper_table(name)
        console.print(f"{name:<18} {len(plan.rows):>2} models  {plan.title}")
    console.print("To fill one: uav-yolo table NAME --run --data DIR")


def _create_plan(names: list[str], recipe: str | None, oriented: bool | None) -> TablePlan:
    from uav_yolo.reports.tables.papers import TABLE_NAMES, get_paper_table
    from uav_yolo.reports.tables.plans import TablePlan

    normalized_names = [name.lower().replace("_", "-") for name in names]
    table_names = [name for name in normalized_names if name in TABLE_NAMES]
    if not names or (table_names and len(names) > 1):
        raise UserError(f"Specify one table ({', '.join(TABLE_NAMES)}), or only configs and files.")
    if table_names and recipe:
        raise UserError("A paper's table is trained with that paper's recipe. --recipe is for a list of configs.")
    if table_names and oriented:
        raise UserError("A paper's table has the models of that paper. --oriented is for a list of configs.")
    if table_names:
        return get_paper_table(table_names[0])
    rows = {name: _create_row(name, recipe) for name in names}
    labels = [row.label for row in rows.values()]
    unique_rows = [replace(row, label=name) if labels.count(row.label) > 1 else row for name, row in rows.items()]
    return TablePlan("Comparison", tuple(unique_rows))


def _create_row(name: str, recipe: str | None) -> Row:
    """A config takes precedence over a directory of the same name."""
    from uav_yolo.experiments.file_rows import find_row_file
    from uav_yolo.reports.tables.papers import TABLE_NAMES
    from uav_yolo.reports.tables.plans import Row

    label, file = Path(name).stem or name, find_row_file(name)
    if file and not Path(name).is_dir():
        return Row(label, None, file=file)
    try:
        find_config(name)
    except UserError as error:
        if file:
            return Row(label, None, file=file)
        raise UserError(f"{error} The tables are {', '.join(TABLE_NAMES)}.") from error
    return Row(label, name, recipe)


def _apply_labels(plan: TablePlan, labels: list[str] | None) -> TablePlan:
    if not labels:
        return plan
    if len(labels) != len(plan.rows) or len(set(labels)) != len(labels):
        raise UserError(f"--labels needs {len(plan.rows)} different labels, one for each row.")
    return replace(plan, rows=tuple(replace(row, label=label) for row, label in zip(plan.rows, labels, strict=True)))


def _find_baseline(plan: TablePlan, name: str) -> Row:
    from uav_yolo.experiments.file_rows import find_row_file

    rows = [row for row in plan.rows if row.label == name] or [
        row for row in plan.rows if name == row.config or (row.file and row.file == find_row_file(name))
    ]
    if not rows:
        raise UserError(f"--baseline {name} is not a row. Choose from {', '.join(row.label for row in plan.rows)}.")
    return rows[0]


def _execute_missing_runs(experiment: Experiment, device_name: str | None) -> list[str]:
    """Returns the error messages."""
    from uav_yolo.experiments.costs import measure_missing_costs
    from uav_yolo.experiments.execution import find_missing_jobs, list_worker_gpus, run_jobs, score_weights_rows

    jobs, errors = find_missing_jobs(experiment, device_name)
    if jobs:
        log_pattern = experiment.settings.runs_directory / "RUN" / "table.log"
        error_console.print(f"Pending runs: {len(jobs)}. Each logs to {log_pattern}")
        errors += run_jobs(jobs, list_worker_gpus(device_name), error_console.print)
    errors += score_weights_rows(experiment, device_name, error_console.print)
    return errors + measure_missing_costs(experiment, device_name, error_console.print)


def _print_slurm_script(experiment: Experiment, device_name: str | None) -> None:
    from uav_yolo.experiments.execution import find_missing_jobs
    from uav_yolo.experiments.slurm import build_slurm_script

    jobs, errors = find_missing_jobs(experiment, device_name)
    sys.stdout.write(build_slurm_script(jobs, device_name))
    error_console.print(f"Jobs: {len(jobs)}. When they have finished, --run instead of --slurm adds the latencies.")
    if errors:
        raise UserError("\n".join(errors))


def _write_results(results: Results, output_paths: list[Path]) -> None:
    from uav_yolo.cli.tables import print_results
    from uav_yolo.reports.tables.formats import FORMATTERS

    print_results(results)
    for path in output_paths:
        if formatter := FORMATTERS.get(path.suffix.lower()):
            write_text(path, formatter(results))
    if chart_paths := [path for path in output_paths if path.suffix.lower() in CHART_SUFFIXES]:
        from uav_yolo.reports.figures.style import save_figure, use_paper_style
        from uav_yolo.reports.figures.table_chart import plot_table_chart

        with use_paper_style():
            figure = plot_table_chart(results)
            for path in chart_paths:
                save_figure(figure, path)

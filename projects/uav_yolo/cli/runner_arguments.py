"""The options that `train` and `test` share with MMDetection's tools."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from uav_yolo.cli.arguments import add_device_option, parse_image_size
from uav_yolo.core.errors import UserError

CONFIG_HELP = "a config's path, a name from `uav-yolo models`, or mmdet::PATH or mmyolo::PATH"


def add_runner_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", metavar="DIR", help="the data set's root, in any supported format")
    parser.add_argument("--imgsz", type=parse_image_size, metavar="N", help="the long side that images are scaled to")
    add_device_option(parser)
    parser.add_argument("--work-dir", type=Path, metavar="DIR", help="the directory for logs and results")
    parser.add_argument(
        "--cfg-options", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="override config settings"
    )
    parser.add_argument("--launcher", choices=["none", "pytorch", "slurm"], default="none", help="for distributed runs")
    # `torch.distributed.launch` passes this to every process, and also sets LOCAL_RANK, which is what is read.
    parser.add_argument("--local_rank", "--local-rank", type=int, help=argparse.SUPPRESS)


def add_pretrained_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-pretrained",
        dest="pretrained",
        action="store_false",
        default=None,
        help="download no pretrained backbone, and train the stages that the config freezes",
    )


def get_runner_options(args: argparse.Namespace) -> dict:
    """The values of `add_runner_options`, as keyword arguments of `uav_yolo.train` and `uav_yolo.evaluate`."""
    options = {name: getattr(args, name) for name in ("data", "imgsz", "device", "work_dir", "launcher")}
    return {**options, "cfg_options": parse_cfg_options(args.cfg_options)}


def parse_cfg_options(pairs: Sequence[str]) -> dict:
    """Parse `KEY=VALUE` pairs as MMDetection's tools do."""
    from mmengine.config import DictAction

    namespace = argparse.Namespace()
    try:
        DictAction([], "cfg_options")(None, namespace, pairs)
    except (ValueError, AssertionError) as error:
        raise UserError(f"--cfg-options takes KEY=VALUE pairs, not {' '.join(pairs)}") from error
    return namespace.cfg_options

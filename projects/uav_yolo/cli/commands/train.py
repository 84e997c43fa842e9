"""Train a model.

Writes best.safetensors, last.pth and metrics.json to the work dir, by default work_dirs/CONFIG.
"""

import argparse
import time
from pathlib import Path

from uav_yolo.cli.arguments import add_import_option, import_modules, parse_positive_int, parse_seed
from uav_yolo.cli.runner_arguments import CONFIG_HELP, add_pretrained_option, add_runner_options, get_runner_options
from uav_yolo.core.terminal import console

TRAINING_OPTIONS = (
    *("epochs", "minutes", "batch_size", "weights", "seed", "recipe", "resume"),
    *("amp", "capture", "tensorboard", "oriented", "pretrained", "auto_scale_lr"),
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG", help=CONFIG_HELP)
    add_runner_options(parser)
    add_import_option(parser)
    parser.add_argument("--epochs", type=parse_positive_int, metavar="N", help="the number of epochs")
    parser.add_argument("--minutes", type=float, metavar="N", help="fit the whole command into this time")
    parser.add_argument("--batch-size", type=parse_positive_int, metavar="N", help="images in each process's batch")
    parser.add_argument(
        "--weights", type=Path, metavar="W", help="fine-tune these weights; `default` is the shipped uav_yolo_n"
    )
    parser.add_argument(
        "--oriented",
        action=argparse.BooleanOptionalAction,
        help="give an anchor-free YOLO an angle; default: only if --weights and the labels are oriented",
    )
    add_pretrained_option(parser)
    parser.add_argument(
        "--auto-scale-lr",
        action="store_true",
        default=None,
        help="multiply the learning rate by the total batch size over the config's auto_scale_lr.base_batch_size",
    )
    parser.add_argument("--seed", type=parse_seed, metavar="N", help="default: 0")
    parser.add_argument("--recipe", metavar="NAME", help="use another recipe, such as uav_yolo or aero_yolo")
    parser.add_argument(
        "--resume",
        nargs="?",
        type=Path,
        const=True,
        default=False,
        metavar="CHECKPOINT",
        help="continue from this checkpoint, or from that of the work dir",
    )
    parser.add_argument(
        "--amp",
        action=argparse.BooleanOptionalAction,
        help="mixed precision; default: on for CUDA, and for a CPU with bfloat16 instructions",
    )
    parser.add_argument(
        "--capture",
        action=argparse.BooleanOptionalAction,
        help="replay each step as a CUDA graph, after checking it against the eager step; default: on for CUDA",
    )
    parser.add_argument("--tensorboard", action="store_true", default=None, help="also log for TensorBoard")


def run(args: argparse.Namespace) -> None:
    start_time = time.monotonic()  # The imports below count towards --minutes.
    from uav_yolo.openmmlab.launchers import is_main_process
    from uav_yolo.training.api import train
    from uav_yolo.weights.card import read_card

    import_modules(args.modules)
    options = {name: getattr(args, name) for name in TRAINING_OPTIONS}
    weights = train(args.config, start_time=start_time, **options, **get_runner_options(args)).weights
    if is_main_process(args.launcher) and weights.exists():
        console.print(f"The best weights, from epoch {read_card(weights).recipe['epoch']}, are {weights}")

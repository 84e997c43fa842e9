"""Convert YOLOv5u, YOLOv8, YOLO11 or YOLO26 weights from Ultralytics, or an OpenMMLab checkpoint.

FILE is Ultralytics' own best.pt, its state dict as .safetensors, .pt or .pth, or a .pth file of MMDetection or MMYOLO.
No code in it is executed.
"""

import argparse
from pathlib import Path

from uav_yolo.cli.arguments import add_import_option, import_modules, parse_image_size
from uav_yolo.core.errors import UserError
from uav_yolo.core.files import check_output_paths
from uav_yolo.core.terminal import console
from uav_yolo.core.zoo import get_reconstruction_note


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument(
        "--as", dest="config", metavar="CONFIG", help="the same network, such as yolov8_n (default: the one in FILE)"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="W", help="the .safetensors file to write")
    parser.add_argument(
        "--imgsz",
        type=parse_image_size,
        metavar="N",
        help="the input size to use them at (default: FILE's, or else CONFIG's)",
    )
    parser.add_argument(
        "--classes",
        nargs="+",
        metavar="NAME",
        help="the class names in order (default: those in FILE, or else those of the config's data set)",
    )
    add_import_option(parser)


def run(args: argparse.Namespace) -> None:
    if not args.file.is_file():
        raise UserError(f"There is no file {args.file}.")
    if args.out.suffix != ".safetensors":
        raise UserError(f"--out must name a .safetensors file, not {args.out}.")
    check_output_paths([args.out], [args.file])
    import_modules(args.modules)

    from uav_yolo.weights.files import write_weights
    from uav_yolo.weights.importing import import_weights

    card, tensors, _ = import_weights(args.file, args.config, args.imgsz, args.classes)
    write_weights(args.out, card, tensors)
    console.print(f"Wrote {args.out}: {card.name} at {card.imgsz} pixels.")
    if note := get_reconstruction_note(card.name):
        console.print(note)
    console.print(f"Classes: {', '.join(card.classes)}")

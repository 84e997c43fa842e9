"""Write a YOLO model as one ONNX file, which `detect` runs without torch.

The file takes any height and width, and carries its classes and preprocessing.
"""

import argparse
from pathlib import Path

from uav_yolo.cli.arguments import add_import_option, import_modules, parse_image_size
from uav_yolo.core.errors import UserError
from uav_yolo.core.files import check_output_paths
from uav_yolo.core.terminal import console
from uav_yolo.core.zoo import get_reconstruction_note


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "weights", type=Path, nargs="?", metavar="WEIGHTS", help="best.safetensors, last.pth or `default`"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.onnx", help="the file to write")
    parser.add_argument(
        "--imgsz", type=parse_image_size, metavar="N", help="the input size (default: that of the weights)"
    )
    parser.add_argument(
        "--int8", type=Path, metavar="DIR", help="quantise to INT8, calibrated on the images in DIR, at any depth"
    )
    add_import_option(parser)


def run(args: argparse.Namespace) -> None:
    from uav_yolo.core.extras import import_optional
    from uav_yolo.core.images import list_images
    from uav_yolo.weights.paths import resolve_weights_path

    weights = resolve_weights_path(args.weights)
    if args.out.suffix.lower() != ".onnx":
        raise UserError(f"--out must name an .onnx file, not {args.out}.")
    if weights.suffix.lower() == ".onnx":
        raise UserError(f"{weights} is already an ONNX file. Pass the .safetensors file that it was exported from.")
    check_output_paths([args.out], [weights])
    calibration_paths = list_images(args.int8, recursive=True) if args.int8 and args.int8.is_dir() else []
    if args.int8 and not calibration_paths:
        raise UserError(f"--int8 needs a directory of representative images, and {args.int8} contains none.")

    import_optional("torch")
    import_modules(args.modules)
    from uav_yolo.inference.export.onnx_export import export_onnx

    card = export_onnx(weights, args.out, args.imgsz, calibration_paths)
    precision = "INT8" if calibration_paths else "float32"
    megabytes = args.out.stat().st_size / 1e6
    console.print(f"Wrote {args.out}: {card.name} at {card.imgsz} pixels, {precision}, {megabytes:.1f} MB.")
    if note := get_reconstruction_note(card.name):
        console.print(note)

"""Argument types and options that several commands share."""

import argparse
import importlib
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from uav_yolo.core.errors import UserError

_OTHER_INPUT_SUFFIXES = (".safetensors", ".pth", ".pt", ".onnx", ".py", ".yaml", ".yml", ".srt")
_LABEL_SUFFIXES = (".txt", ".xml", ".names")


def parse_positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def parse_image_size(text: str) -> int:
    size = parse_positive_int(text)
    if size % 32 or not 64 <= size <= 8192:
        nearest = min(max(round(size / 32) * 32, 64), 8192)
        raise argparse.ArgumentTypeError(f"must be a multiple of 32 from 64 to 8192; try {nearest}")
    return size


def parse_output_file(text: str) -> Path:
    """A file to write. It never has the suffix of an input, as `--json *.jpg` would."""
    from uav_yolo.core.images import IMAGE_SUFFIXES, UNSUPPORTED_SUFFIXES, VIDEO_SUFFIXES

    path = Path(text)
    if path.suffix.lower() in {*IMAGE_SUFFIXES, *VIDEO_SUFFIXES, *UNSUPPORTED_SUFFIXES, *_OTHER_INPUT_SUFFIXES}:
        raise argparse.ArgumentTypeError(f"{text} has the suffix of an input; give a .json or .csv file to write")
    return path


def parse_result_file(text: str) -> Path:
    """A file for JSON or CSV. It may replace earlier results, but never an input or annotations."""
    path = parse_output_file(text)
    is_readable = os.access(path, os.R_OK) and path.is_file()
    has_label_suffix = path.suffix.lower() in _LABEL_SUFFIXES
    if is_readable and (has_label_suffix or re.search(rb'"annotations"\s*:\s*\[', path.read_bytes())):
        raise argparse.ArgumentTypeError(f"{text} may hold annotations, which are never replaced; choose a new name")
    return path


def add_json_option(parser: argparse.ArgumentParser, content: str) -> None:
    parser.add_argument("--json", type=parse_result_file, metavar="FILE", help=f"also write {content} to FILE")


def add_device_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", metavar="NAME", help="cpu, cuda, cuda:N or mps; default: a GPU if there is one")


def add_import_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--import",
        dest="modules",
        action="append",
        default=[],
        metavar="MODULE",
        help="a .py file or a module that registers custom layers; may be repeated",
    )


def import_modules(module_names: Sequence[str]) -> None:
    """Import the modules of `--import`, after `uav_yolo.models`, which makes MMYOLO's registries importable."""
    if module_names:
        importlib.import_module("uav_yolo.models")
    for module_name in module_names:
        try:
            _import_module(module_name)
        except Exception as error:  # A module is a program, and may raise any exception.
            raise UserError(
                f"--import {module_name} failed: {error}. Name a .py file, or a module in the current directory or "
                "on PYTHONPATH."
            ) from error


def _import_module(name_or_path: str) -> None:
    """A file is imported by its name, so a config's `custom_imports` does not register its classes again."""
    path = Path(name_or_path).absolute()
    is_path = name_or_path.endswith(".py") or "/" in name_or_path or os.sep in name_or_path
    if is_path and not path.exists():
        raise FileNotFoundError(f"there is no file {path}")
    # Last, so that a user's file cannot replace an installed module.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    module = importlib.import_module(path.stem if is_path else name_or_path)
    if is_path and not Path(module.__file__ or module.__path__[0]).resolve().is_relative_to(path.resolve()):
        raise ImportError(f"another module is named {path.stem}, so the file needs a different name")


def parse_seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**32:
        raise argparse.ArgumentTypeError(f"expected an integer from 0 to {2**32 - 1}, got {text!r}")
    return int(text)

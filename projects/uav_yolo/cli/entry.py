"""Discovers the commands, runs one, and prints a `UserError` as one message."""

import argparse
import importlib
import io
import pkgutil
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from uav_yolo import __version__
from uav_yolo.cli import commands
from uav_yolo.core.errors import UserError
from uav_yolo.core.extras import is_installed
from uav_yolo.core.interruption import Interrupted
from uav_yolo.core.terminal import error_console
from uav_yolo.inference.sources.address import redact_arguments

# Shells report a process that a signal ended as this plus the signal's number.
SIGNAL_EXIT_CODE_BASE = 128
# Stock detectors cause these, and a user can do nothing about them.
IGNORED_WARNING_PATTERN = r"torch\.meshgrid: in an upcoming release|In MMCV v1\.4\.4, we modified"


class _Parser(argparse.ArgumentParser):
    """Its errors quote misplaced arguments, which may be addresses with passwords."""

    _arguments: Sequence[str] = ()

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        self._arguments = sys.argv[1:] if args is None else args
        return super().parse_known_args(args, namespace)

    def error(self, message: str) -> NoReturn:
        super().error(redact_arguments(message, self._arguments))


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="uav-yolo", description="Find small objects in drone imagery.")
    parser.add_argument("--version", action="version", version=f"uav-yolo {__version__}")
    parser.add_argument("--traceback", action="store_true", help="show the traceback of an error")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for module_info in pkgutil.iter_modules(commands.__path__):
        command = importlib.import_module(f"{commands.__name__}.{module_info.name}")
        description = command.__doc__ or ""
        # A trailing underscore lets a command be named after a Python keyword.
        subparser = subparsers.add_parser(
            module_info.name.rstrip("_"),
            help=description.partition("\n")[0],
            description=description,
            allow_abbrev=False,
        )
        command.configure(subparser)
        subparser.set_defaults(run_command=command.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        # Class and file names may be outside the encoding of redirected output, which is cp1252 on Windows.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    warnings.filterwarnings("ignore", IGNORED_WARNING_PATTERN, UserWarning)
    args = build_parser().parse_args(argv)
    try:
        args.run_command(args)
    except (UserError, OSError) as error:
        if args.traceback:
            raise
        error_console.print(redact_arguments(f"error: {error}", sys.argv[1:] if argv is None else argv))
        return 1
    except ModuleNotFoundError as error:
        if args.traceback or is_installed("torch"):
            raise
        error_console.print(f'error: This command needs {error.name}. In a checkout, run: pip install ".[all]"')
        return 1
    except ImportError as error:
        if not any(library in str(error) for library in ("libGL", "libglib", "libgthread", "libxcb")):
            raise
        error_console.print(
            f"error: OpenCV lacks a system library ({error}). "
            "On Debian or Ubuntu, run: apt-get install libgl1 libglib2.0-0"
        )
        return 1
    except KeyboardInterrupt as interruption:
        error_console.print(f"Interrupted. {interruption}".rstrip())
        signal_number = interruption.signal_number if isinstance(interruption, Interrupted) else signal.SIGINT
        return SIGNAL_EXIT_CODE_BASE + signal_number
    return 0

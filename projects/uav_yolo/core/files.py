"""Atomic file writes, and checks that an output path overwrites no input."""

import json
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from uav_yolo.core.errors import UserError

MAX_NAME_BYTES = 255 - len("..12345678.part")
"""The longest file name that leaves room for the temporary name of `atomic_write` on common file systems."""


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block exits without an exception."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        # A full disk is reported without a file name, and the temporary name would mean nothing to the user.
        if error.errno and error.filename in (None, str(temporary_path), str(temporary_path.resolve())):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        # On a read-only file system, even the removal of a missing file fails.
        with suppress(OSError):
            temporary_path.unlink()


def check_output_paths(output_paths: Iterable[Path | None], input_paths: Iterable[Path | None]) -> None:
    """Reject output paths that would overwrite an input or each other. None is an omitted option."""
    inputs_by_identity = {get_file_identity(path): path for path in input_paths if path}
    seen_paths = set()
    for path in filter(None, output_paths):
        if input_path := inputs_by_identity.get(get_file_identity(path)):
            raise UserError(f"Writing {path} would overwrite the input {input_path}. Choose another name.")
        if path.is_dir():
            raise UserError(f"{path} is a directory. Pass a file name.")
        existing_ancestor = next(parent for parent in path.absolute().parents if parent.exists())
        if not existing_ancestor.is_dir():
            raise UserError(f"{path} cannot be written, since {existing_ancestor} is not a directory.")
        # The file systems of memory cards, Windows and macOS are case-insensitive.
        casefolded_path = str(path.resolve()).casefold()
        if casefolded_path in seen_paths:
            raise UserError(f"Two results would be written to {path}. Rename one of the files.")
        seen_paths.add(casefolded_path)


def get_file_identity(path: Path) -> object:
    """Return a key that is equal for all paths and links to one file."""
    status = path.stat() if path.exists() else None
    return (status.st_dev, status.st_ino) if status and status.st_ino else path.resolve()


def remove_temporary_files(directory: Path) -> None:
    """Delete the temporary files of killed processes. The caller must be the only writer in `directory`."""
    for temporary_path in directory.glob(".*.part"):
        temporary_path.unlink()


def remove_temporary_files_of(paths: Iterable[Path]) -> None:
    """Delete the temporary files that killed processes left while they wrote `paths`."""
    path_set = set(paths)
    for directory in {path.parent for path in path_set}:
        for temporary_path in directory.glob(".*.*.part"):
            if directory / temporary_path.name[1:].rsplit(".", 2)[0] in path_set:
                temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def escape_csv_cell(cell: str) -> str:
    """Prefix a cell with a quote if a spreadsheet would evaluate it as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell

"""Finding the images and videos below a directory."""

import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from uav_yolo.core.images import IMAGE_SUFFIXES, UNSUPPORTED_SUFFIXES, VIDEO_SUFFIXES, is_system_file

OUTPUT_INFIX = ".detections"
_SOURCE_SUFFIXES = frozenset({*IMAGE_SUFFIXES, *VIDEO_SUFFIXES, *UNSUPPORTED_SUFFIXES})


@dataclass(frozen=True)
class ListedPath:
    """A file or, with `error`, a path that could not be examined."""

    path: Path
    error: str | None = None


def list_sources(directory: Path) -> list[ListedPath]:
    """Images and videos at any depth, supported or not, without the outputs of earlier runs."""
    # A link to an ancestor would add the files beside `directory`.
    entries = list(_walk_directory(directory, set(directory.resolve().parents)))
    image_stems = {entry.path.with_suffix("") for entry in entries if entry.path.suffix.lower() in IMAGE_SUFFIXES}

    def is_source(path: Path) -> bool:
        # Cameras save a raw file beside each JPEG, so skipping it loses nothing.
        is_raw_copy = UNSUPPORTED_SUFFIXES.get(path.suffix.lower()) == "JPEG" and path.with_suffix("") in image_stems
        return path.suffix.lower() in _SOURCE_SUFFIXES and not is_raw_copy and not path.stem.endswith(OUTPUT_INFIX)

    return [entry for entry in entries if entry.error or is_source(entry.path)]


def _walk_directory(directory: Path, visited: set[Path]) -> Iterator[ListedPath]:
    if (real_path := directory.resolve()) in visited:
        return
    visited.add(real_path)
    try:
        names = sorted(path.name for path in directory.iterdir() if not is_system_file(path.name))
    except OSError as error:
        yield _describe_error(directory, error)
        return
    for path in (directory / name for name in names):
        try:
            is_directory = stat.S_ISDIR(path.stat().st_mode)
        except FileNotFoundError:
            is_directory = False  # A dangling link fails later if it has the name of a source.
        except OSError as error:
            yield _describe_error(path, error)
            continue
        yield from _walk_directory(path, visited) if is_directory else [ListedPath(path)]


def _describe_error(path: Path, error: OSError) -> ListedPath:
    return ListedPath(path, f"{path} cannot be read ({error.strerror}). Check its permissions and links.")

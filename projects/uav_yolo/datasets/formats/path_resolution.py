"""Resolving the paths that a data set lists, which were often written on another machine."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from uav_yolo.datasets.formats.directories import list_children, normalise_file_name
from uav_yolo.datasets.formats.splits import is_split_name

_MAX_PATH_LENGTH = 4096


class PathResolver:
    """Resolves listed paths. It caches directory listings, so create a new one for each read."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, Path]] = {}

    def resolve(self, listed_path: str, bases: Sequence[Path], *, strip_prefix: bool = True) -> Path | None:
        """Return the existing path that `listed_path` refers to, relative to one of `bases`, or None.

        Backslashes are separators, and the last component is matched ignoring case. With `strip_prefix`, leading
        components are dropped until the path exists, so `C:\\flights\\val\\images` resolves to `val/images`.
        """
        if len(listed_path) > _MAX_PATH_LENGTH:
            return None
        listed_path = listed_path.replace("\\", "/")
        candidates = _iter_candidates(listed_path) if strip_prefix else [listed_path]
        for candidate in candidates:
            for base in bases:
                if path := self._find_existing(base / candidate):
                    return path
        return None

    def _find_existing(self, path: Path) -> Path | None:
        if path.exists():
            return path
        directory = path.parent
        if directory not in self._listings:
            self._listings[directory] = {normalise_file_name(child.name): child for child in list_children(directory)}
        return self._listings[directory].get(normalise_file_name(path.name))


def _iter_candidates(listed_path: str) -> Iterator[str]:
    parts = listed_path.rstrip("/").split("/")
    # Roboflow writes `../train/images` for a directory inside the data set, so that one takes precedence.
    if parts[0] == ".." and parts.count("..") == 1:
        yield "/".join(parts[1:])
    yield listed_path
    # A split's directory is never dropped, or a missing validation file could resolve to a training image.
    split_indices = [index for index, part in enumerate(parts) if is_split_name(part)]
    last_start = split_indices[-1] if split_indices else len(parts) - 1
    for start in range(1, last_start + 1):
        yield "/".join(parts[start:])

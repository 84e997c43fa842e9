"""Inferring a split from the name of a file or directory."""

import re
from collections.abc import Iterable
from pathlib import Path

from uav_yolo.core.errors import UserError

SPLITS = ("train", "val", "test")
CHALLENGE_SPLIT = "challenge"
"""Test images whose labels are not published."""

_SPLIT_BY_ALIAS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}


def infer_split(name: str) -> str | None:
    """Return the one split that occurs in a name such as `valid`, `instances_train2017` or `DET-test-dev`."""
    words = re.findall("[a-z]+", name.lower())
    splits = {_SPLIT_BY_ALIAS[word] for word in words if word in _SPLIT_BY_ALIAS}
    return splits.pop() if len(splits) == 1 else None


def infer_root_split(root: Path) -> str | None:
    """Return the split of `root` if the user passed one split's directory instead of the data set's."""
    name = root.resolve().name.lower()
    return infer_split(name) if name.startswith("visdrone") else _SPLIT_BY_ALIAS.get(name)


def is_split_name(name: str) -> bool:
    """Whether `name` is exactly a split's name, apart from trailing digits."""
    return name.lower().rstrip("0123456789") in _SPLIT_BY_ALIAS


def select_split_paths(candidates: Iterable[tuple[str | None, Path]]) -> dict[str, Path]:
    """Select one path for each split from (split, path) pairs. An exact split name takes precedence.

    Raises:
        UserError: A split has two candidates of equal precedence.
    """
    candidates = list(candidates)
    selected_paths = {}
    for split in SPLITS:
        paths = [path for candidate_split, path in candidates if candidate_split == split]
        paths = [path for path in paths if is_split_name(path.stem)] or paths
        if len(paths) > 1:
            raise UserError(f"{paths[0]} and {paths[1]} could both be the {split} split. Move or rename one.")
        if paths:
            selected_paths[split] = paths[0]
    return selected_paths

"""Turning the class names that a data set declares into classes and labels."""

import re
from collections.abc import Sequence
from pathlib import Path

from uav_yolo.core.errors import UserError
from uav_yolo.core.names import normalise_name
from uav_yolo.datasets.table import IGNORED_REGION

MAX_CLASSES = 20_000

_IGNORED_REGION_PATTERN = re.compile(r"ignored?(regions?|areas?|zones?)?|(dont|donot)care(regions?|areas?)?")


def is_ignored_region(name: str) -> bool:
    """Whether `name` marks unlabelled regions, as VisDrone's `ignored regions` and HIT-UAV's `DontCare` do."""
    return bool(_IGNORED_REGION_PATTERN.fullmatch(re.sub(r"[\W_]+", "", name.casefold())))


class ClassIndex:
    """The classes among normalised `names`, in order, without repetitions or ignored regions."""

    def __init__(self, names: Sequence[str]) -> None:
        self._label_by_name = dict.fromkeys(names, IGNORED_REGION)
        self.classes = tuple(name for name in self._label_by_name if not is_ignored_region(name))
        self._label_by_name |= {name: label for label, name in enumerate(self.classes)}

    def get_labels(self, names: Sequence[str]) -> list[int]:
        return [self._label_by_name[name] for name in names]


def normalise_declared_names(names: Sequence[str], path: Path) -> list[str]:
    """Normalise the class list in the file `path`. Names that differ only in invisible characters become equal."""
    if len(names) > MAX_CLASSES:
        raise UserError(f"{path} has more than {MAX_CLASSES:,} classes. Merge or remove some.")
    seen_names = set()
    for name in names:
        if name in seen_names:
            raise UserError(f"{path} has two classes named {name!r:.80}. Rename or merge them.")
        if not normalise_name(name):
            raise UserError(f"{path} has a class whose name is empty. Name it.")
        seen_names.add(name)
    return [normalise_name(name) for name in names]

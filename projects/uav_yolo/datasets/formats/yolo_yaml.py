"""Parsing a YOLO `data.yaml`."""

import re
from dataclasses import dataclass
from pathlib import Path

import yaml

from uav_yolo.core.errors import UserError
from uav_yolo.datasets.formats.classes import MAX_CLASSES
from uav_yolo.datasets.formats.directories import list_files
from uav_yolo.datasets.formats.path_resolution import PathResolver
from uav_yolo.datasets.formats.splits import SPLITS, infer_split, is_split_name
from uav_yolo.datasets.formats.text import MEGABYTE, read_text

YAML_SUFFIXES = (".yaml", ".yml")
MAX_YAML_BYTES = MEGABYTE

_NULL_VALUES = ("", "~", "null", "None")
_CLASS_KEY_PATTERN = re.compile(r"\b(names|nc)[\"' ]*:")


@dataclass(frozen=True)
class YoloConfig:
    """The classes and splits of a YOLO data set.

    Attributes:
        path: The file that names the classes.
        split_entries: For each split, its image directories and its text files that list images.
        base_directories: The directories that entries may be relative to, in order of precedence.
        has_keypoints: Whether a row's box is followed by keypoints.
    """

    path: Path
    classes: list[str]
    split_entries: dict[str, list[str]]
    base_directories: list[Path]
    has_keypoints: bool = False


def find_data_yaml(root: Path) -> Path | None:
    """Find the YAML file in `root` that names classes. The stem `data` takes precedence."""
    paths = list_files(root, *YAML_SUFFIXES)
    paths = [path for path in paths if _CLASS_KEY_PATTERN.search(read_text(path, MAX_YAML_BYTES))]
    paths = [path for path in paths if path.stem.lower() == "data"] or paths
    if len(paths) > 1:
        raise UserError(f"{root} has several data set YAML files. Pass one, such as {paths[0]}.")
    return paths[0] if paths else None


def read_data_yaml(path: Path) -> YoloConfig:
    """Read a `data.yaml`. Its `download` key is ignored."""
    content = _load_yaml(path)
    split_entries = _parse_split_entries(content, path)
    base_directories = _resolve_base_directories(content.get("path"), path.parent)
    if "roboflow" in content:  # It lists all three splits, including those that were not exported.
        resolver = PathResolver()
        split_entries = {
            split: entries for split, entries in split_entries.items() if resolver.resolve(entries[0], base_directories)
        }
    return YoloConfig(path, _parse_class_names(content, path), split_entries, base_directories, "kpt_shape" in content)


def _load_yaml(path: Path) -> dict:
    try:
        # BaseLoader builds only strings, lists and dicts: it executes nothing, and a class `no` stays "no".
        content = yaml.load(read_text(path, MAX_YAML_BYTES), yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{path}, line {line_number}: not valid YAML ({error.problem}). Correct it.") from None
    except yaml.YAMLError, ValueError, OverflowError, RecursionError:
        raise UserError(f"{path} is not valid YAML, or is nested too deeply. Correct it.") from None
    return content if isinstance(content, dict) else {}


def _parse_split_entries(content: dict, path: Path) -> dict[str, list[str]]:
    split_entries = {}
    for key, value in content.items():
        values = value if isinstance(value, list) else [value]
        entries = [entry for entry in values if entry not in _NULL_VALUES]
        if is_split_name(key) and entries:
            if not all(isinstance(entry, str) for entry in entries):
                raise UserError(f"{path}: `{key}` must be a path or a list of paths.")
            split_entries[infer_split(key)] = entries
    return {split: split_entries[split] for split in SPLITS if split in split_entries}


def _resolve_base_directories(declared_path: object, yaml_directory: Path) -> list[Path]:
    if not isinstance(declared_path, str) or declared_path in _NULL_VALUES:
        return [yaml_directory]
    if not (declared_directory := PathResolver().resolve(declared_path, [yaml_directory])):
        return [yaml_directory]
    # A copy of a data set keeps the original's absolute `path`, so files beside the YAML file take precedence.
    if Path(declared_path).is_absolute():
        return [yaml_directory, declared_directory]
    return [declared_directory, yaml_directory]


def _parse_class_names(content: dict, path: Path) -> list[str]:
    names, class_count = content.get("names", ""), content.get("nc")
    if names in _NULL_VALUES and isinstance(class_count, str):
        if not re.fullmatch("[0-9]{1,9}", class_count) or int(class_count) > MAX_CLASSES:
            raise UserError(f"{path}: without `names`, `nc` must be a whole number of at most {MAX_CLASSES:,}.")
        return [str(index) for index in range(int(class_count))]
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) and name.strip() for name in names):
        raise UserError(f"{path}: `names` must list the classes, or map 0, 1, 2 and so on to them without gaps.")
    if content.get("nc", "") not in (str(len(names)), *_NULL_VALUES):
        raise UserError(f"{path}: `nc` differs from the number of `names`, {len(names)}. Correct one of them.")
    return names

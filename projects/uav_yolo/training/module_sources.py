"""Digests of the user's code in a network, by which a table notices that a run was trained with other code."""

import ast
import hashlib
import json
import sys
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from torch import nn

from uav_yolo.core.files import write_json
from uav_yolo.models.memory_format import is_zoo_class
from uav_yolo.weights.config_validation import LIBRARY_PACKAGES

FILE_NAME = "modules.json"


def record_module_sources(model: nn.Module, work_dir: Path) -> None:
    """Write the path, class names and digest of each of the user's files that `model` uses, if there are any."""
    names_by_path = defaultdict(set)
    # An assigner is not a module.
    parts = [part for module in model.modules() for part in (module, getattr(module, "assigner", module))]
    for module_class in {base for part in parts for base in type(part).__mro__}:
        path = getattr(sys.modules.get(module_class.__module__), "__file__", None) or ""
        if path.endswith(".py") and _is_user_class(module_class):
            names_by_path[Path(path).resolve()].add(module_class.__name__)
    records = [
        {"path": str(path), "classes": sorted(names), "digest": _compute_source_digest(path, names)}
        for path, names in names_by_path.items()
    ]
    if records:
        write_json(work_dir / FILE_NAME, records)


def list_changed_sources(work_dir: Path) -> list[Path]:
    """The recorded files whose code has changed. One that has been moved or deleted cannot be compared."""
    records_path = work_dir / FILE_NAME
    records = json.loads(records_path.read_bytes()) if records_path.exists() else []
    return [
        path
        for record in records
        if (path := Path(record["path"])).is_file()
        and _compute_source_digest(path, record["classes"]) != record["digest"]
    ]


def _is_user_class(module_class: type) -> bool:
    package = module_class.__module__.partition(".")[0]
    return not (is_zoo_class(module_class) or package in LIBRARY_PACKAGES or package in sys.stdlib_module_names)


def _compute_source_digest(path: Path, class_names: Collection[str]) -> str:
    """Comments, formatting, imports and the classes that the network does not use are not covered."""
    body = [node for node in ast.parse(path.read_bytes()).body if not isinstance(node, ast.Import | ast.ImportFrom)]
    classes = (node for node in body if isinstance(node, ast.ClassDef))
    unused_classes = {node.name: node for node in classes if node.name not in class_names}
    used_nodes = [node for node in body if node not in unused_classes.values()]
    # A class that is no module, such as an autograd function, is used if the used code names it.
    for node in used_nodes:  # The list grows during the loop.
        names = {child.id for child in ast.walk(node) if isinstance(child, ast.Name)}
        used_nodes += [unused_classes.pop(name) for name in sorted(names & unused_classes.keys())]
    return hashlib.sha256("\n".join(map(ast.unparse, used_nodes)).encode()).hexdigest()

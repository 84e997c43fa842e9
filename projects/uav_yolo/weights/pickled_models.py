"""Reading a file that holds pickled objects, without importing or running anything that it names."""

import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from uav_yolo.weights.legacy_format import is_legacy_file, load_legacy_file

# Bounds the traversal of a module tree, which a file can make cyclic.
MAX_MODULE_COUNT = 10_000
# `weights_only` sets items on the standard mappings only.
MAPPING_CLASSES = ("mmengine.config.config.ConfigDict", "addict.addict.Dict")


class PickledObject:
    """The inert substitute for any class or function that a file names. Unpickling only fills its `__dict__`."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        """Other kinds of state, such as that of a NumPy dtype, are discarded."""
        if isinstance(state, dict):
            vars(self).update(state)


def list_pickled_packages(path: Path) -> set[str]:
    """The top-level packages of the globals that `weights_only` would refuse. Empty for a corrupt file."""
    try:
        return {name.partition(".")[0] for name in _list_unsafe_globals(path)}
    except Exception:  # Loading the file reports the error.
        return set()


def load_inertly(path: Path) -> Any:
    """`torch.load` with `weights_only`, with a subclass of `PickledObject` for each global that it would refuse."""
    if is_legacy_file(path):
        return load_legacy_file(path, _create_substitute)
    substitutes: list[Any] = [(_create_substitute(name), name) for name in _list_unsafe_globals(path)]
    with torch.serialization.safe_globals(substitutes):
        return torch.load(path, map_location="cpu", weights_only=True)


def list_modules(root: PickledObject) -> dict[str, PickledObject]:
    """Every module by its dotted name, as `named_modules(remove_duplicate=False)` gives them."""
    modules = [("", root)]
    for prefix, module in modules:  # The list grows during the loop.
        if len(modules) > MAX_MODULE_COUNT:
            raise ValueError(f"it has more than {MAX_MODULE_COUNT:,} modules")
        children = _get_members(module, "_modules", PickledObject)
        modules += [(_join_name(prefix, name), child) for name, child in children.items()]
    return dict(modules)


def collect_state_dict(modules: dict[str, PickledObject]) -> dict[str, Tensor]:
    return {
        _join_name(prefix, name): tensor.detach()
        for prefix, module in modules.items()
        for attribute in ("_parameters", "_buffers")
        for name, tensor in _get_members(module, attribute, Tensor).items()
    }


def is_dense_tensor(value: object) -> bool:
    return isinstance(value, Tensor) and value.layout == torch.strided and value.is_cpu and not value.is_quantized


def get_entry(value: Any, *keys: str) -> object:
    """The entry of nested dicts at `keys`; None if there is none."""
    for key in keys:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def _list_unsafe_globals(path: Path) -> list[str]:
    return torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []


def _create_substitute(qualified_name: str) -> type:
    if qualified_name in MAPPING_CLASSES:
        return OrderedDict
    module_name, _, class_name = qualified_name.rpartition(".")
    return type(class_name, (PickledObject,), {"__module__": module_name})


def _get_members[T](module: PickledObject, attribute: str, member_type: type[T]) -> dict[str, T]:
    members = vars(module).get(attribute)
    items = members.items() if isinstance(members, dict) else ()
    return {name: member for name, member in items if isinstance(name, str) and isinstance(member, member_type)}


def _join_name(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name

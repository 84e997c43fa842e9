"""Loads config files."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mmengine.config import Config

from uav_yolo.core.configs import find_config, is_shipped_config
from uav_yolo.core.errors import UserError
from uav_yolo.openmmlab.stock_configs import convert_stock_config, is_stock_config


def load_config(name: str | Path, import_custom_modules: bool = True) -> Config:
    """Read the config with this path or stem. A stock one is converted into a config of this package."""
    path = find_config(name)
    config = read_config_file(path, import_custom_modules)
    with _translate_errors(path):
        return convert_stock_config(config) if is_stock_config(config) else config


def read_config_file(path: Path, import_custom_modules: bool = True) -> Config:
    """The config as it is written. A config is Python code, which this executes."""
    if path.suffix != ".py":
        raise UserError(f"{path} is not a config. Give a .py config, or a name from `uav-yolo models`.")
    with _translate_errors(path):
        return Config.fromfile(str(path), import_custom_modules=import_custom_modules)


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A config is a program, and may raise any exception.
        raise UserError(f"The config {path} cannot be read: {error.__cause__ or error}") from error


def find_user_keys(path: Path) -> frozenset[str]:
    """The names that the config at `path` and its bases assign, in those files that this package does not ship."""
    if path.suffix != ".py" or is_shipped_config(path):
        return frozenset()
    nodes = ast.walk(ast.parse(path.read_bytes()))
    keys = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    base_paths = (path.parent / base for base in Config._get_base_files(str(path)) if "::" not in base)
    return frozenset(keys).union(*map(find_user_keys, base_paths))


def iter_nested_dicts(node: object) -> Iterator[dict]:
    """Every dict in a config or a part of one, outer ones first."""
    if isinstance(node, Config):
        node = node._cfg_dict
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list | tuple):
        for child in node:
            yield from iter_nested_dicts(child)

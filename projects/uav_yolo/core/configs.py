"""Locates the shipped configs, in a checkout and in an installed wheel."""

import difflib
import importlib.util
from pathlib import Path

from uav_yolo.core.errors import UserError
from uav_yolo.core.zoo import DATASET_SUFFIXES, get_model_name, read_zoo

_PACKAGE_ROOT = Path(__file__).resolve().parents[1]
CONFIG_ROOT = (
    _PACKAGE_ROOT / "configs" if (_PACKAGE_ROOT / "configs").is_dir() else _PACKAGE_ROOT.parents[1] / "configs"
)
RECIPE_DIRECTORY = CONFIG_ROOT / "_base_" / "recipes"
DEMO_CONFIG = CONFIG_ROOT / "_base_" / "demo.py"
STOCK_BASE_CONFIG = CONFIG_ROOT / "_base_" / "stock.py"
STOCK_PACKAGES = ("mmdet", "mmyolo")


def list_shipped_configs() -> dict[str, Path]:
    """Every complete config, by stem."""
    paths = sorted(CONFIG_ROOT.rglob("*.py"))
    return {path.stem: path for path in paths if "_base_" not in path.relative_to(CONFIG_ROOT).parts}


def is_shipped_config(path: Path) -> bool:
    """Whether `path` is a config of the zoo or one of their bases. A checkout's `configs` may hold others too."""
    if not path.resolve().is_relative_to(CONFIG_ROOT):
        return False
    return get_model_name(path.stem) in read_zoo() or path.resolve().is_relative_to(CONFIG_ROOT / "_base_")


def find_config(name: str | Path) -> Path:
    """A config by path or by stem. A model's name alone means its VisDrone config, or else its UAV-ROD one."""
    path = Path(name)
    if path.is_file():
        return path
    package, separator, relative_path = str(name).partition("::")
    if separator and package in STOCK_PACKAGES:
        return _find_stock_config(package, relative_path)
    shipped = list_shipped_configs()
    # `configs/...`, as the docs write it, also works outside a checkout.
    if len(path.parts) == 1 or path.parts[:1] == ("configs",):
        stem = path.name.removesuffix(".py")
        for suffix in ("", *DATASET_SUFFIXES):
            if shipped_path := shipped.get(stem + suffix):
                return shipped_path
    matches = difflib.get_close_matches(path.stem, shipped, n=3)
    hint = f"Did you mean {' or '.join(matches)}?" if matches else "`uav-yolo models` lists the zoo."
    raise UserError(f"There is no config {name}. {hint}")


def _find_stock_config(package: str, relative_path: str) -> Path:
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise UserError(f"The config {package}::{relative_path} needs the package {package}, which is not installed.")
    root = Path(spec.origin).parent / ".mim" / "configs"
    path = root / f"{relative_path.removesuffix('.py')}.py"
    if not path.is_file():
        raise UserError(f"There is no config {package}::{relative_path}. The configs of {package} are in {root}.")
    return path


def find_recipe(name: str) -> Path:
    recipes = {path.stem: path for path in sorted(RECIPE_DIRECTORY.glob("*.py"))}
    if name not in recipes:
        raise UserError(f"--recipe {name} is unknown. Choose from {', '.join(recipes)}.")
    return recipes[name]

"""Replaces the package lookups that OpenMMLab makes through `pkg_resources` and `pkgutil.find_loader`.

Current setuptools has removed the first, and Python 3.14 the second.
"""

import importlib.util
from pathlib import Path
from types import SimpleNamespace

from mmcv.utils import ext_loader
from mmengine.config import config
from mmengine.utils.dl_utils import misc


def _is_installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def _get_installed_path(package: str) -> str:
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"No package named {package!r}", name=package)
    return str(Path(spec.origin).parent)


def patch_package_lookups() -> None:
    config.is_installed = _is_installed
    config.get_installed_path = _get_installed_path
    # Both modules only compare the result with None. The standard library's own module stays unchanged.
    misc.pkgutil = ext_loader.pkgutil = SimpleNamespace(find_loader=importlib.util.find_spec)

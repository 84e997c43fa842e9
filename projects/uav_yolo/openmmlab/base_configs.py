"""Lets a config inherit a shipped one as `uav_yolo::PATH`. MMEngine resolves only OpenMMLab's own prefixes."""

from mmengine.config import Config

from uav_yolo.core.configs import CONFIG_ROOT

BASE_PREFIX = "uav_yolo::"

_resolve_mmengine_base = Config._get_cfg_path


def _resolve_base(base: str, config_path: str) -> tuple[str, str | None]:
    """The path of the `_base_` entry `base` of the file `config_path`, and the registry scope of its types."""
    if base.startswith(BASE_PREFIX):
        # Without a scope, the result equals that of inheriting the same file by its path.
        return str(CONFIG_ROOT / base.removeprefix(BASE_PREFIX)), None
    return _resolve_mmengine_base(base, config_path)


def patch_base_lookup() -> None:
    Config._get_cfg_path = staticmethod(_resolve_base)

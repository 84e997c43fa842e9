"""The directory for files that can be recomputed."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def get_cache_directory() -> Path:
    return Path(os.environ.get("UAV_YOLO_CACHE") or user_cache_path("uav_yolo"))

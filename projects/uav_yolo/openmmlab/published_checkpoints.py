"""Finds the config of a checkpoint that MMDetection or MMYOLO publishes, in the metafiles that they install."""

import importlib.util
from pathlib import Path

import yaml

from uav_yolo.core.configs import STOCK_PACKAGES


def find_published_config(file_name: str) -> Path | None:
    """None unless a metafile links to a file of this name, which has a date and a hash."""
    for package in STOCK_PACKAGES:
        spec = importlib.util.find_spec(package)
        assert spec and spec.origin
        root = Path(spec.origin).with_name(".mim")
        for metafile_path in sorted(root.glob("configs/*/metafile.yml")):
            # Parsing every metafile would take seconds.
            if f"/{file_name}" not in (text := metafile_path.read_text(encoding="utf-8")):
                continue
            for model in yaml.safe_load(text).get("Models", ()):
                if str(model.get("Weights")).endswith(f"/{file_name}") and (root / model["Config"]).is_file():
                    return root / model["Config"]
    return None

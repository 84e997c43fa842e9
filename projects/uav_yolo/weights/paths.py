"""Resolving a user's `weights` argument to a path."""

import os
from pathlib import Path

DEFAULT_WEIGHTS = Path(__file__).with_name("default") / "uav_yolo_n_visdrone.safetensors"
CHECKPOINT_SUFFIXES = (".pth", ".pt")


def resolve_weights_path(weights: str | os.PathLike[str] | None) -> Path:
    """None and the name `default` resolve to the shipped weights."""
    return DEFAULT_WEIGHTS if weights is None or Path(weights) == Path("default") else Path(weights)

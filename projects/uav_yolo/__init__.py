"""Small-object detection in drone imagery, on MMDetection and MMYOLO."""

import importlib
from typing import TYPE_CHECKING

from uav_yolo.core.import_hooks import register_import_hook

if TYPE_CHECKING:
    from uav_yolo.inference.detector import Detector
    from uav_yolo.training.api import evaluate, train

__version__ = "0.1.0"
__all__ = ["Detector", "__version__", "evaluate", "train"]

# Imported on first use, so that `import uav_yolo` and `--help` load neither torch nor OpenCV.
_MODULES_BY_NAME = {
    "Detector": "uav_yolo.inference.detector",
    "evaluate": "uav_yolo.training.api",
    "train": "uav_yolo.training.api",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES_BY_NAME[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


# `mmdet.apis` needs the patches in order to be imported at all, and then has to be taught this package's files.
register_import_hook(
    "mmdet.apis",
    before=lambda: importlib.import_module("uav_yolo.openmmlab"),
    after=lambda: importlib.import_module("uav_yolo.evaluation.mmdet_apis").patch_mmdet_apis(),
)

"""Importing optional libraries: with the install command if one is missing, and with their telemetry disabled."""

import importlib
import importlib.util
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from uav_yolo.core.errors import UserError

# For each library, the feature that needs it and the extra that installs it.
EXTRAS = {
    "tensorboard": ("TensorBoard logs", "tensorboard"),
    "onnx": ("ONNX files", "onnx"),
    "onnxscript": ("ONNX exports", "onnx"),
    "onnxruntime": ("INT8 exports and --runtime onnxruntime", "onnx"),
    "openvino": ("OpenVINO runs", "openvino"),
    "rasterio": ("GeoTIFF files", "maps"),
    "supervision": ("Conversions to supervision", "supervision"),
    "trackers": ("Tracks", "track"),
    "av": ("Videos", None),
    "torch": ("Weights other than ONNX files", None),
}
LIBRARIES_WITH_TELEMETRY = ("onnxruntime", "openvino")
NEWEST_ONNXRUNTIME_PYTHON = (3, 14)

_telemetry_lock = threading.RLock()


def is_installed(library: str) -> bool:
    """Whether a top-level module can be imported, without importing it."""
    return importlib.util.find_spec(library) is not None


def import_optional(module: str) -> Any:
    """Import a module of one of the libraries in `EXTRAS`."""
    library = module.partition(".")[0]
    try:
        if library not in LIBRARIES_WITH_TELEMETRY:
            return importlib.import_module(module)
        with disable_telemetry():
            return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != library:
            raise
        raise UserError(_describe_missing_library(library)) from None


def _describe_missing_library(library: str) -> str:
    feature, extra = EXTRAS[library]
    if library == "onnxruntime" and sys.version_info[:2] > NEWEST_ONNXRUNTIME_PYTHON:
        return f"{feature} need onnxruntime, which has no build for this Python. Use Python 3.14."
    package = f'"uav_yolo[{extra}]"' if extra else "uav_yolo"
    alternative = "pass --weights FILE.onnx" if library == "torch" else f"just: pip install {library}"
    return f"{feature} need {library}. Install it with: pip install {package} (or {alternative})"


@contextmanager
def disable_telemetry() -> Iterator[None]:
    """ONNX Runtime and OpenVINO never start their telemetry if they are initialised inside this block."""
    with _telemetry_lock, ExitStack() as cleanup:
        if "ORT_DISABLE_TELEMETRY" not in os.environ:
            os.environ["ORT_DISABLE_TELEMETRY"] = "1"
            cleanup.callback(os.environ.pop, "ORT_DISABLE_TELEMETRY")
        if "openvino_telemetry" not in sys.modules:
            # None makes the import fail, and OpenVINO then binds a stub of its own.
            sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
            cleanup.callback(sys.modules.pop, "openvino_telemetry")
        yield

"""A model's cost: its size, and its latency on an idle device."""

import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from filelock import FileLock, Timeout

from uav_yolo.core.images import read_image
from uav_yolo.core.work_dir import DEFAULT_ROOT, WorkDir

if TYPE_CHECKING:
    import torch

LATENCY_METHOD = (
    "the median time of a Detector call in eager float32 PyTorch (fast=False) on one decoded image, untiled, "
    "with resizing and NMS, after warm-up"
)
_TIMED_IMAGE_COUNT = 4
_MIN_ROUNDS = 2
_MIN_SECONDS = 0.5


class Cost(NamedTuple):
    """For the model's own classes and input size. `ms` and `device` are None if the device was busy.

    The fields are the keys of a stored `cost.json`.
    """

    params: int
    gflops: float
    ms: float | None
    device: str | None


def measure_cost(weights: Path, image_paths: Sequence[Path], device: torch.device, imgsz: int | None = None) -> Cost:
    from mmengine.config import ConfigDict

    from uav_yolo.device import get_device_name
    from uav_yolo.inference.detector import Detector
    from uav_yolo.models.complexity import measure_complexity
    from uav_yolo.weights.config_validation import validate_model_config

    # Only the eager path exists for every family of detector, so only its latencies are comparable.
    detector = Detector(weights, imgsz=imgsz, tile=False, device=str(device), fast=False)
    complexity = measure_complexity(ConfigDict(validate_model_config(detector.card.model)), detector.imgsz)
    untimed_cost = Cost(complexity.params, complexity.flops / 1e9, None, None)
    if is_device_busy(device, weights):
        return untimed_cost
    step = max(len(image_paths) // _TIMED_IMAGE_COUNT, 1)
    images = [read_image(path) for path in image_paths[::step][:_TIMED_IMAGE_COUNT]]
    seconds = _measure_median_seconds(detector, images)
    if is_device_busy(device, weights):
        return untimed_cost
    return untimed_cost._replace(ms=1000 * seconds, device=get_device_name(device))


def is_device_busy(device: torch.device, weights: Path) -> bool:
    """On CUDA, whether another process uses the GPU. Otherwise, whether a run is training.

    Runs are searched for in `work_dirs` and beside the work dir of `weights`.
    """
    from uav_yolo.device import is_cuda

    if is_cuda(device) and (process_count := _count_gpu_processes(device)) is not None:
        return process_count > 1
    lock_paths = [*weights.absolute().parent.parent.glob("*/.lock"), *DEFAULT_ROOT.rglob(".lock")]
    # Other programs name their lock files `.lock` too.
    return any(_is_locked(path) for path in lock_paths if WorkDir(path.parent).record.exists())


def _count_gpu_processes(device: torch.device) -> int | None:
    """This process, whose model is on the device, is included. None if `nvidia-smi` is missing or fails."""
    from uav_yolo.device import get_cuda_uuid

    if not shutil.which("nvidia-smi"):
        return None
    command = ["nvidia-smi", f"--id={get_cuda_uuid(device)}", "--query-compute-apps=pid", "--format=csv,noheader"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    return len(process.stdout.splitlines()) if process.returncode == 0 else None


def _is_locked(path: Path) -> bool:
    try:
        with FileLock(path, blocking=False):
            return False
    except Timeout:
        return True
    except OSError:
        return False


def _measure_median_seconds(detect: Callable[[np.ndarray], object], images: Sequence[np.ndarray]) -> float:
    """`detect` returns its boxes on the host, so no further synchronisation is needed."""
    for image in images:
        detect(image)
    durations: list[float] = []
    while len(durations) < _MIN_ROUNDS * len(images) or sum(durations) < _MIN_SECONDS:
        for image in images:
            start_time = time.perf_counter()
            detect(image)
            durations.append(time.perf_counter() - start_time)
    return statistics.median(durations)

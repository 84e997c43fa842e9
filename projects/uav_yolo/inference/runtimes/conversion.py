"""Converting a PyTorch runtime into a verified OpenVINO one."""

import cv2
import numpy as np
import torch
from torch import nn

from uav_yolo.core.fallback import log_fallback
from uav_yolo.inference.runtimes.base import RuntimeOptions
from uav_yolo.inference.runtimes.converted import ConvertedModel, ConvertedRuntime
from uav_yolo.inference.runtimes.graph_cache import VERSIONED_LIBRARIES
from uav_yolo.inference.runtimes.openvino_compilation import has_native_bfloat16
from uav_yolo.inference.runtimes.openvino_pruning import prune_to_candidates
from uav_yolo.inference.runtimes.openvino_tracing import trace_to_openvino
from uav_yolo.inference.runtimes.verification import (
    FLOAT32_TOLERANCE,
    HALF_PRECISION_TOLERANCE,
    verify_outputs,
)
from uav_yolo.models.adapters import DetectorAdapter
from uav_yolo.weights.card import ModelCard

# Both sides differ from the traced ones. The width makes coordinates that were rounded to bfloat16 fail.
VERIFICATION_SHAPE = (32, 4096)
BELOW_ALL_SCORES = -1.0


def convert_to_openvino(adapter: DetectorAdapter, card: ModelCard, options: RuntimeOptions) -> ConvertedRuntime | None:
    """The fastest runtime that reproduces the eager float32 outputs. Logs one line if bfloat16 or OpenVINO fails."""
    try:
        graph = prune_to_candidates(trace_to_openvino(adapter.decode))
        image = _create_verification_image()
        with torch.inference_mode():
            expected = [output[0].numpy() for output in adapter.decode(torch.from_numpy(image)[None])]

        def create_verified_runtime(precision: str, tolerance: float) -> ConvertedRuntime:
            runtime = ConvertedRuntime(ConvertedModel(card, adapter.model.suppression, graph, precision), options)
            verify_outputs(runtime.decode(image, BELOW_ALL_SCORES), expected, tolerance)
            return runtime

        # Float32 is verified first, since its tolerance is the one that exposes a wrong graph.
        runtime = create_verified_runtime("float32", FLOAT32_TOLERANCE)
    except Exception as error:  # A user's module can pass any argument to any converter.
        log_fallback("Detecting without OpenVINO", error)
        return None
    if has_native_bfloat16():
        try:
            return create_verified_runtime("bfloat16", HALF_PRECISION_TOLERANCE)
        except (RuntimeError, ValueError) as error:
            log_fallback("Detecting without bfloat16", error)
    return runtime


def has_external_modules(model: nn.Module) -> bool:
    """Whether the model depends on code whose changes the cache key does not reflect."""
    packages = {type(module).__module__.partition(".")[0] for module in model.modules()}
    return not packages <= {"uav_yolo", *VERSIONED_LIBRARIES}


def _create_verification_image() -> np.ndarray:
    """Rectangles of the size of vehicles on a noisy background, so that a trained model's scores vary."""
    generator = np.random.default_rng(0)
    height, width = VERIFICATION_SHAPE
    image = generator.integers(100, 125, (height, width, 3), np.uint8)
    for left in range(0, width, 64):
        color = generator.integers(0, 256, 3).tolist()
        cv2.rectangle(image, (left + 8, 8), (left + 44, 24), color, cv2.FILLED)
        cv2.rectangle(image, (left + 16, 10), (left + 22, 22), (30, 30, 30), cv2.FILLED)
    return cv2.GaussianBlur(image, (3, 3), 0)

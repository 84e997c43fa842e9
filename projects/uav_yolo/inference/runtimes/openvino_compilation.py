"""Compiling and running an OpenVINO model, for either latency or throughput."""

import os
import threading
from functools import cache, lru_cache
from typing import Any

import numpy as np

from uav_yolo.core.errors import UserError
from uav_yolo.core.extras import import_optional

# Each stream has its own activations, so further cores are added to the streams instead.
MAX_STREAM_COUNT = 4
MAX_COMPILED_MODELS = 4
PRECISION_HINTS = {"float32": "f32", "bfloat16": "bf16"}


@cache
def get_core() -> Any:
    return import_optional("openvino").Core()


def has_native_bfloat16() -> bool:
    """Whether the CPU has bfloat16 instructions, in which case OpenVINO defaults to them."""
    return get_core().get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name() == "bf16"


class OpenVINOSession:
    """A model that any number of threads may run. It is compiled on first use.

    Args:
        precision: A key of `PRECISION_HINTS`. With bfloat16, OpenVINO keeps box decoding in float32.
        static_shapes: Compile once for each shape of the input, as GPUs, NPUs and INT8 kernels require.

    Attributes:
        worker_count: The number of streams, each of which runs one request at a time.
    """

    def __init__(
        self, model: Any, device: str, thread_count: int | None, precision: str = "float32", static_shapes: bool = False
    ) -> None:
        self.model = model
        self.device = device.upper()
        if self.device != "CPU" and not any(name.startswith(self.device) for name in get_core().available_devices):
            raise UserError(f"OpenVINO has no device {device!r}. Use {' or '.join(get_core().available_devices)}.")
        self.thread_count = thread_count or _get_default_thread_count()
        self.worker_count = min(self.thread_count, MAX_STREAM_COUNT)
        self.precision = precision
        self.static_shapes = static_shapes
        self._get_compiled_model = lru_cache(MAX_COMPILED_MODELS)(self._compile_model)
        self._compilation_lock = threading.Lock()

    def __call__(self, *inputs: np.ndarray, concurrent: bool = False) -> tuple[np.ndarray, ...]:
        shape = inputs[0].shape if self.static_shapes else None
        with self._compilation_lock:
            compiled_model = self._get_compiled_model(shape, self.worker_count if concurrent else 1)
        return compiled_model.create_infer_request().infer(inputs, share_inputs=True).to_tuple()

    def _compile_model(self, shape: tuple[int, ...] | None, stream_count: int) -> Any:
        model = self.model
        if shape is not None:
            model = model.clone()
            model.reshape(list(shape))
        properties: dict[str, object] = {}
        if self.device != "NPU":
            properties["INFERENCE_PRECISION_HINT"] = PRECISION_HINTS[self.precision]
        if self.device == "CPU":
            # Unpinned threads can move aside for those that decode and encode images.
            properties |= {"NUM_STREAMS": stream_count, "INFERENCE_NUM_THREADS": self.thread_count}
            properties["ENABLE_CPU_PINNING"] = False
        return get_core().compile_model(model, self.device, properties)


def _get_default_thread_count() -> int:
    """All cores, unless OMP_NUM_THREADS sets the limit, as it does for PyTorch."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return (int(limit) if limit.isdecimal() else 0) or os.process_cpu_count() or 1

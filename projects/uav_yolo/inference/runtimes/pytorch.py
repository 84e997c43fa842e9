"""Running weights in PyTorch: eagerly in float32, or in half precision and from CUDA graphs."""

import copy
import os
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from uav_yolo.core.detections import Detections
from uav_yolo.core.fallback import log_fallback
from uav_yolo.core.letterbox import pad_to_stride
from uav_yolo.device import is_cuda, select_device, select_inference_dtype, upload
from uav_yolo.inference.runtimes.base import Runtime, RuntimeOptions
from uav_yolo.inference.runtimes.cuda_graphs import MAX_CACHED_SHAPES, GraphedFunction
from uav_yolo.inference.runtimes.stock_pipeline import create_pipeline_config, run_pipeline
from uav_yolo.inference.runtimes.verification import HALF_PRECISION_TOLERANCE, verify_outputs
from uav_yolo.models.adapters import DetectorAdapter, create_adapter
from uav_yolo.models.memory_format import convert_to_channels_last
from uav_yolo.weights.card import ModelCard
from uav_yolo.weights.files import read_weights
from uav_yolo.weights.loading import fold_batch_norm, load_model

# Eight tiles of 1024 pixels. On a CPU, batches only overflow the caches.
GPU_BATCH_PIXELS = 8 * 1024**2
# One thread runs the network while the others prepare the next batches or suppress the previous one.
GPU_WORKER_COUNT, CPU_WORKER_COUNT = 3, 2
# A capture costs several eager passes, which a rare shape would not recover.
MIN_CALLS_FOR_CAPTURE = 3

type Outputs = tuple[Tensor, Tensor]

# PyTorch's thread count is global, and a process can run only one capture at a time.
_execution_lock = threading.Lock()


def load_adapter(
    path: Path, device_name: str | None, config: str | os.PathLike[str] | None = None
) -> tuple[DetectorAdapter, ModelCard]:
    device = select_device(device_name)
    weights = read_weights(path, config)
    adapter = create_inference_adapter(load_model(weights))
    adapter.model.to(device)
    return adapter, replace(weights.card, oriented=adapter.is_oriented)


def create_inference_adapter(model: nn.Module) -> DetectorAdapter:
    """Put `model` in eval mode and fold its BatchNorm layers, in place."""
    model.eval()
    return create_adapter(fold_batch_norm(model))


def create_pytorch_runtime(adapter: DetectorAdapter, card: ModelCard, options: RuntimeOptions) -> Runtime:
    """Take ownership of the adapter's model, which stays on its device."""
    if options.iou_threshold is not None:
        adapter.set_iou_threshold(options.iou_threshold)
    if card.test_pipeline:
        return PipelineRuntime(card, adapter, options)
    return (YOLORuntime if adapter.supports_export else MMDetRuntime)(card, adapter, options)


class YOLORuntime:
    """A network that is one static graph, between this package's preprocessing and suppression."""

    def __init__(self, card: ModelCard, adapter: DetectorAdapter, options: RuntimeOptions) -> None:
        self.card = card
        self.adapter = adapter
        self.thread_count = options.thread_count
        self.device = next(adapter.model.parameters()).device
        self.batch_pixels = GPU_BATCH_PIXELS if is_cuda(self.device) else 0
        self.worker_count = GPU_WORKER_COUNT if is_cuda(self.device) else CPU_WORKER_COUNT
        convert_to_channels_last(adapter.model)
        dtype = select_inference_dtype(self.device) if options.fast else torch.float32
        self.decode = adapter.decode if dtype == torch.float32 else AcceleratedDecoder(adapter, dtype, self.device)

    @property
    def precision(self) -> str:
        is_half = isinstance(self.decode, AcceleratedDecoder) and self.decode.uses_half_precision
        return str(select_inference_dtype(self.device) if is_half else torch.float32).removeprefix("torch.")

    def __call__(self, images: Sequence[np.ndarray], conf: float, concurrent: bool = False) -> list[Detections]:
        try:
            return self._detect_batch(images, conf)
        except torch.OutOfMemoryError:
            if len(images) == 1:
                raise
        # During training, its graphs hold most of the GPU's memory.
        self.batch_pixels //= 2
        middle = len(images) // 2
        return self(images[:middle], conf) + self(images[middle:], conf)

    def _detect_batch(self, images: Sequence[np.ndarray], conf: float) -> list[Detections]:
        image_count = len(images)
        padded_images = [pad_to_stride(image) for image in images]
        # Each batch size needs its own kernel selection and graph, so only powers of two are used.
        batch_size = 1 << (image_count - 1).bit_length()
        batch = np.stack(padded_images + padded_images[-1:] * (batch_size - image_count))
        with _run_exclusively(self.thread_count):
            boxes, scores = (output[:image_count] for output in self.decode(upload(batch, self.device)))
            if is_cuda(self.device):
                # The lock is still needed, because a graph's next replay overwrites its outputs.
                return self.adapter.suppress(boxes, scores, conf)
            boxes, scores = boxes.cpu(), scores.cpu()
        return self.adapter.suppress(boxes, scores, conf)


class AcceleratedDecoder:
    """`adapter.decode` in half precision and, on CUDA, replayed from a graph for each recurring input shape.

    The first result, and the first of each graph, is verified against eager float32. After a failure, graphs or
    half precision stay disabled.
    """

    def __init__(self, adapter: DetectorAdapter, dtype: torch.dtype, device: torch.device) -> None:
        self.uses_half_precision = True
        self.uses_graphs = is_cuda(device)
        self.captured_shapes: set[torch.Size] = set()
        self._decode_float32 = adapter.decode
        self._decode_half = create_adapter(copy.deepcopy(adapter.model).to(dtype)).decode
        self._decode_graphed = GraphedFunction(self._decode_half)
        self._call_counts: Counter[torch.Size] = Counter()

    def __call__(self, images: Tensor) -> Outputs:
        if self.uses_half_precision:
            try:
                return self._decode_accelerated(images)
            except torch.OutOfMemoryError:
                raise  # float32 would need twice the memory.
            except (RuntimeError, ValueError) as error:
                self.uses_half_precision = self.uses_graphs = False
                log_fallback("Detecting without half precision", error)
        return self._decode_float32(images)

    def _decode_accelerated(self, images: Tensor) -> Outputs:
        self._call_counts[images.shape] += 1
        if self.uses_graphs and images.shape in self.captured_shapes:
            outputs = self._decode_graphed(images)
        elif self._should_capture(images.shape):
            outputs = self._capture_graph(images)
        else:
            outputs = self._decode_half(images)
        if self._call_counts.total() == 1:
            self._verify_outputs(outputs, images)
        # Any image can overflow float16. A sum is finite only if all its terms are.
        if not (outputs[0].sum() + outputs[1].sum()).isfinite():
            raise ValueError("its outputs are not finite")
        return outputs

    def _should_capture(self, shape: torch.Size) -> bool:
        # Beyond the cache's capacity, shapes would evict each other and be captured repeatedly.
        has_capacity = len(self.captured_shapes) < MAX_CACHED_SHAPES
        return self.uses_graphs and has_capacity and self._call_counts[shape] >= MIN_CALLS_FOR_CAPTURE

    def _capture_graph(self, images: Tensor) -> Outputs:
        try:
            outputs = self._decode_graphed(images)
            self._verify_outputs(outputs, images)
        except (RuntimeError, ValueError) as error:
            self.uses_graphs = False
            log_fallback("Detecting without CUDA graphs", error)
            return self._decode_half(images)
        self.captured_shapes.add(images.shape)
        return outputs

    def _verify_outputs(self, outputs: Outputs, images: Tensor) -> None:
        """Verify the last image of the batch. One image keeps the float32 pass short and its memory small."""
        actual = [output[-1:].cpu().numpy() for output in outputs]
        expected = [output.cpu().numpy() for output in self._decode_float32(images[-1:])]
        verify_outputs(actual, expected, HALF_PRECISION_TOLERANCE)


class MMDetRuntime:
    """A stock detector, which has its own normalisation and suppression, in float32."""

    precision = "float32"
    worker_count = 1

    def __init__(self, card: ModelCard, adapter: DetectorAdapter, options: RuntimeOptions) -> None:
        self.card = card
        self.adapter = adapter
        self.thread_count = options.thread_count
        self.batch_pixels = GPU_BATCH_PIXELS if is_cuda(next(adapter.model.parameters()).device) else 0

    def __call__(self, images: Sequence[np.ndarray], conf: float, concurrent: bool = False) -> list[Detections]:
        with _run_exclusively(self.thread_count):
            return self.adapter.predict(images, conf)


class PipelineRuntime(MMDetRuntime):
    """OpenMMLab's weights. Photos go through their test pipeline, and tiles are only padded."""

    def detect_photo(self, photo: np.ndarray, long_side: int, conf: float) -> Detections:
        item = run_pipeline(create_pipeline_config(self.card.test_pipeline, long_side), photo)
        with _run_exclusively(self.thread_count):
            (detections,) = self.adapter.predict_packed([item], conf)
        return detections


@contextmanager
def _run_exclusively(thread_count: int | None) -> Iterator[None]:
    """Run in inference mode, one caller at a time, with `thread_count` CPU threads for the duration."""
    with _execution_lock, torch.inference_mode():
        original_count = torch.get_num_threads()
        if thread_count in (None, original_count):
            yield
            return
        torch.set_num_threads(thread_count or original_count)
        try:
            yield
        finally:
            torch.set_num_threads(original_count)

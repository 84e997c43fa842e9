"""Running an ONNX file in ONNX Runtime or OpenVINO. Neither torch nor OpenMMLab is imported."""

import hashlib
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from uav_yolo.core.cache import get_cache_directory
from uav_yolo.core.detections import Detections
from uav_yolo.core.errors import UserError
from uav_yolo.core.extras import disable_telemetry, import_optional, is_installed
from uav_yolo.core.letterbox import PAD_VALUE, STRIDE, pad_to_stride, round_up_to_stride, scale_to_original
from uav_yolo.core.suppression import Suppression
from uav_yolo.inference.runtimes.base import RuntimeOptions
from uav_yolo.inference.runtimes.openvino_compilation import OpenVINOSession
from uav_yolo.inference.tiling import compute_max_input_side
from uav_yolo.weights.onnx_files import ExportedModel, bypass_output_quantisation, read_onnx

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider", "tensorrt": "TensorrtExecutionProvider"}
FATAL_LOG_LEVEL = 4


def create_network_input(image: np.ndarray) -> np.ndarray:
    """A resized BGR image as a padded (1, 3, height, width) batch of RGB in 0..1."""
    planes = cv2.split(pad_to_stride(image))[::-1]
    return np.divide(np.stack(planes)[None], 255, dtype=np.float32)


class ONNXFileRuntime:
    batch_pixels = 0

    def __init__(self, path: Path, options: RuntimeOptions) -> None:
        model = read_onnx(path)
        _check_options(model, options, path)
        self.path = path
        self.interface = model.ultralytics_interface
        self.card = model.card
        self.precision = "int8" if model.is_quantised else "float32"
        self.suppression = options.configure_suppression(model.suppression)
        session_factories: dict[str, Callable[..., ONNXRuntimeSession | OpenVINOSession]] = {
            "onnxruntime": ONNXRuntimeSession,
            "openvino": _create_openvino_session,
        }
        library = options.library or _select_library(model, options.device or "cpu")
        if library not in session_factories:
            raise UserError(f"There is no runtime {library!r}. Choose {' or '.join(session_factories)}.")
        with _translate_errors(path):
            self.session = session_factories[library](model, options)
        self.worker_count = self.session.worker_count

    def __call__(self, images: Sequence[np.ndarray], conf: float, concurrent: bool = False) -> list[Detections]:
        suppression = self.suppression.replace_score_threshold(conf)
        return [self._detect_image(image, suppression, concurrent) for image in images]

    def _detect_image(self, image: np.ndarray, suppression: Suppression, concurrent: bool) -> Detections:
        """A sample of the scale probe does not have the size that a graph with fixed axes requires."""
        size, fixed_size = image.shape[1::-1], self.card.fixed_size
        if fixed_size is None or size == fixed_size:
            return suppression(*self._decode(image, concurrent))
        factor = min(1, *np.divide(fixed_size, size))
        width, height = (max(round(side * factor), 1) for side in size)
        padded = np.full((*fixed_size[::-1], 3), PAD_VALUE, np.uint8)
        padded[:height, :width] = cv2.resize(image, (width, height))
        return scale_to_original(suppression(*self._decode(padded, concurrent)), (factor, factor), image.shape)

    def _decode(self, image: np.ndarray, concurrent: bool) -> tuple[np.ndarray, np.ndarray]:
        with _translate_errors(self.path):
            images = create_network_input(image)
            if self.interface:
                output, *_ = self.session(self.interface.prepare_input(images), concurrent=concurrent)
                boxes, scores = self.interface.decode_output(output)
            else:
                (boxes,), (scores,) = self.session(images, concurrent=concurrent)
            if (boxes.shape, scores.shape) != (
                (len(boxes), self.card.box_length),
                (len(boxes), len(self.card.classes)),
            ):
                raise ValueError("its outputs do not match its classes")
        return boxes, scores


def _check_options(model: ExportedModel, options: RuntimeOptions, path: Path) -> None:
    """Reject the options that a graph from Ultralytics has as constants."""
    if model.card.fixed_size and options.imgsz not in (None, model.card.imgsz):
        raise UserError(
            f"{path} has a fixed input size of {model.card.imgsz}, and imgsz is {options.imgsz}. "
            "Omit imgsz, or export the model with dynamic=True."
        )
    min_conf = model.ultralytics_interface.min_conf if model.ultralytics_interface else 0
    if options.conf is not None and options.conf < min_conf:
        raise UserError(
            f"{path} has NMS in its graph, which discards scores below {min_conf}, and those down to {options.conf} "
            "are required. Export the model without nms=True or with a lower conf, or pass its .pt file."
        )


def _select_library(model: ExportedModel, device: str) -> str:
    """On a CPU, ONNX Runtime, which starts sooner; but OpenVINO for INT8, which it runs far faster."""
    device_type = device.partition(":")[0]
    if device_type != "cpu":
        return "onnxruntime" if device_type in PROVIDERS else "openvino"
    by_preference = ["openvino", "onnxruntime"] if model.is_quantised else ["onnxruntime", "openvino"]
    return next(filter(is_installed, by_preference), "openvino")


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # The libraries' own exceptions derive directly from this.
        raise UserError(f"{path} cannot be run ({' '.join(str(error).split())}). Export it again.") from error


class ONNXRuntimeSession:
    worker_count = 1

    def __init__(self, model: ExportedModel, options: RuntimeOptions) -> None:
        onnxruntime = import_optional("onnxruntime")
        self._input_name, self._output_names = model.input_name, model.output_names
        device = options.device or "cpu"
        device_type, _, device_index = device.partition(":")
        available = [name for name, provider in PROVIDERS.items() if provider in onnxruntime.get_available_providers()]
        if device_type not in available:
            raise UserError(
                f"This ONNX Runtime has no device {device!r}. Use {' or '.join(available)}, or install onnxruntime-gpu."
            )
        device_options = {"device_id": device_index} if device_index else {}
        providers = [(PROVIDERS[device_type], device_options)]
        if device_type == "tensorrt":
            # Operators that TensorRT lacks would otherwise run on the CPU.
            max_side = options.imgsz or compute_max_input_side(model.card.imgsz)
            tensorrt_options = device_options | _create_tensorrt_options(model, max_side)
            providers = [(PROVIDERS["tensorrt"], tensorrt_options), (PROVIDERS["cuda"], device_options)]
        if device_type != "cpu":
            # The CUDA libraries that pip installs are not on the loader's search path.
            onnxruntime.preload_dlls()

        with disable_telemetry():
            onnxruntime.disable_telemetry_events()
            session_options = onnxruntime.SessionOptions()
            session_options.intra_op_num_threads = options.thread_count or 0
            session_options.log_severity_level = FATAL_LOG_LEVEL
            session_options.add_session_config_entry("session.load_model_format", "ONNX")
            # Threads that spin between images would take the cores from decoding and drawing.
            session_options.add_session_config_entry("session.force_spinning_stop", "1")
            self._session = onnxruntime.InferenceSession(model.graph, session_options, providers=providers)
        if PROVIDERS[device_type] not in self._session.get_providers():
            raise UserError(f"ONNX Runtime could not start on {device!r}. Check its CUDA libraries, or use cpu.")

    def __call__(self, images: np.ndarray, concurrent: bool = False) -> Sequence[np.ndarray]:
        return self._session.run(self._output_names, {self._input_name: images})


def _create_tensorrt_options(model: ExportedModel, imgsz: int) -> dict[str, str]:
    """One cached engine for every shape up to `imgsz`. Without a profile, each new shape rebuilds the engine."""
    side = round_up_to_stride(imgsz)
    # ONNX Runtime's own cache key ignores the weights, so each file gets a directory.
    cache_directory = get_cache_directory() / "tensorrt" / f"{hashlib.sha256(model.graph).hexdigest()}-{side}"
    profile_sides = {} if model.card.fixed_size else {"min": STRIDE, "opt": side, "max": side}
    provider_options = {
        f"trt_profile_{name}_shapes": f"{model.input_name}:1x3x{length}x{length}"
        for name, length in profile_sides.items()
    }
    try:
        cache_directory.mkdir(parents=True, exist_ok=True)
    except OSError:
        return provider_options
    return provider_options | {"trt_engine_cache_enable": "True", "trt_engine_cache_path": str(cache_directory)}


def _create_openvino_session(model: ExportedModel, options: RuntimeOptions) -> OpenVINOSession:
    frontend = import_optional("openvino").frontend.FrontEndManager().load_by_framework("onnx")
    graph = frontend.convert(frontend.load(io.BytesIO(bypass_output_quantisation(model.graph))))
    return OpenVINOSession(graph, options.device or "cpu", options.thread_count, static_shapes=True)

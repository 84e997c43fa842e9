"""Quantising an exported model's convolutions to INT8, with ranges calibrated on the user's images."""

import logging
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from uav_yolo.core.extras import import_optional
from uav_yolo.core.images import read_image
from uav_yolo.core.letterbox import resize_long_side
from uav_yolo.core.terminal import track_progress
from uav_yolo.inference.runtimes.onnx_sessions import create_network_input
from uav_yolo.weights.onnx_files import INPUT_NAME

CALIBRATION_IMAGE_COUNT = 32


def quantise_model(model: Any, image_paths: Sequence[Path], imgsz: int) -> Any:
    """A copy of an ONNX model in quantise-dequantise form, calibrated on evenly spaced items of `image_paths`."""
    onnx, quantization = import_optional("onnx"), import_optional("onnxruntime.quantization")
    indices = np.unique(np.linspace(0, len(image_paths) - 1, CALIBRATION_IMAGE_COUNT).round().astype(int))
    selected_paths = track_progress([image_paths[index] for index in indices], "Calibrating")
    with silence_warnings(), tempfile.TemporaryDirectory() as directory:
        float_path, int8_path = Path(directory, "float.onnx"), Path(directory, "int8.onnx")
        onnx.save(model, float_path)
        quantization.quantize_static(
            float_path,
            int8_path,
            _CalibrationReader(selected_paths, imgsz),
            op_types_to_quantize=["Conv"],
            nodes_to_exclude=_find_final_convolutions(model.graph),
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            # Seven-bit weights, since sums of eight-bit products overflow on x86 processors without VNNI.
            reduce_range=True,
        )
        return onnx.load(int8_path)


@contextmanager
def silence_warnings() -> Iterator[None]:
    """The exporter and the quantiser log advice that a user cannot act on."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous_level)


class _CalibrationReader:
    def __init__(self, image_paths: Iterable[Path], imgsz: int) -> None:
        self._images = (resize_long_side(read_image(path), imgsz) for path in image_paths)

    def get_next(self) -> dict | None:
        image = next(self._images, None)
        return None if image is None else {INPUT_NAME: create_network_input(image)}


def _find_final_convolutions(graph: Any) -> list[str]:
    """The convolutions that no other one follows. They stay in float, or scores would be coarsely quantised."""
    convolution_ancestors: set[str] = set()
    final_names = []
    for node in reversed(graph.node):
        precedes_convolution = not convolution_ancestors.isdisjoint(node.output)
        if node.op_type == "Conv" and not precedes_convolution:
            final_names.append(node.name)
        if node.op_type == "Conv" or precedes_convolution:
            convolution_ancestors.update(node.input)
    return final_names

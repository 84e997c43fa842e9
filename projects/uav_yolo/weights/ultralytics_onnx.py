"""Interpreting the metadata and the output of Ultralytics' own ONNX export."""

import ast
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from uav_yolo.core.errors import UserError
from uav_yolo.core.extras import import_optional
from uav_yolo.core.geometry import convert_cxcywh_to_xyxy
from uav_yolo.core.letterbox import STRIDE
from uav_yolo.core.names import normalise_name
from uav_yolo.weights.card import MAX_IMGSZ, ModelCard
from uav_yolo.weights.training_scale import infer_scale
from uav_yolo.weights.ultralytics_metadata import parse_class_names, parse_imgsz

MAX_LITERAL_LENGTH = 200_000
MAX_BATCH_PIXELS = 2 * MAX_IMGSZ**2
# The score threshold inside a graph with NMS, unless the export set another.
DEFAULT_NMS_CONF = 0.25
# An end-to-end row has a box, a score and a label, and then an angle if it is oriented.
END_TO_END_ROW_LENGTH = 6


class UltralyticsInterface(NamedTuple):
    """The input and the output of an exported graph.

    Attributes:
        batch_size: The number of images that the graph requires.
        is_end_to_end: Whether the output has a row for each detection, and not a column for each anchor.
        min_conf: The graph itself discards lower scores.
    """

    card: ModelCard
    input_dtype: type
    batch_size: int
    is_end_to_end: bool
    min_conf: float

    def prepare_input(self, images: np.ndarray) -> np.ndarray:
        return images.astype(self.input_dtype, copy=False).repeat(self.batch_size, axis=0)

    def decode_output(self, output: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first image's boxes and class scores, as this package's own graphs give them."""
        rows = (output[0] if self.is_end_to_end else output[0].T).astype(np.float32)
        boxes, scores = rows[:, :4], rows[:, 4 : rows.shape[1] - self.card.oriented]
        if self.card.oriented:
            boxes = np.concatenate([boxes, rows[:, -1:]], axis=1)
        elif not self.is_end_to_end:
            boxes = convert_cxcywh_to_xyxy(boxes)
        if self.is_end_to_end:
            best_scores, labels = scores.T
            scores = best_scores[:, None] * (labels[:, None] == np.arange(len(self.card.classes)))
        return boxes, scores


def is_ultralytics_export(metadata: Mapping[str, str]) -> bool:
    return {"task", "names"} <= metadata.keys()


def read_interface(graph: Any, metadata: Mapping[str, str], path: Path) -> UltralyticsInterface:
    _check_task(metadata, path)
    classes = parse_class_names(_parse_literal(metadata, "names"))
    if not classes or len(set(classes)) < len(classes):
        raise UserError(f"{path} has missing or duplicate class names in its metadata. Export it again.")
    oriented = metadata["task"] == "obb"
    batch_size, fixed_size = _read_input_shape(graph, metadata, path)
    imgsz = max(fixed_size) if fixed_size else parse_imgsz(_parse_literal(metadata, "imgsz"))

    arguments = _parse_literal(metadata, "args")
    arguments = arguments if isinstance(arguments, dict) else {}
    has_nms = any(node.op_type == "NonMaxSuppression" for node in graph.node) or arguments.get("nms") is True
    min_conf = _read_nms_conf(graph) if has_nms else 0
    # Older versions do not record `end2end`.
    has_detection_rows = _get_dimensions(graph.output[0])[2:] == [END_TO_END_ROW_LENGTH + oriented]
    is_end_to_end = has_nms or has_detection_rows or metadata.get("end2end") == "True"
    card = ModelCard(
        normalise_name(path.stem),
        {"test_cfg": {"iou_threshold": 1} if is_end_to_end else {}},
        classes,
        imgsz,
        scale=infer_scale(classes, imgsz),
        score_threshold=min_conf if min_conf > DEFAULT_NMS_CONF else None,
        oriented=oriented,
        centered_padding=True,
        fixed_size=fixed_size,
    )
    input_type = graph.input[0].type.tensor_type.elem_type
    input_dtype = np.float16 if input_type == import_optional("onnx").TensorProto.FLOAT16 else np.float32
    return UltralyticsInterface(card, input_dtype, batch_size, is_end_to_end, min_conf)


def _read_nms_conf(graph: Any) -> float:
    """The constant that the scores are compared with before NMS. The metadata does not record it."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        match node.op_type, list(node.input), list(node.output), list(node.attribute):
            case "Constant", [], [name], [attribute]:
                constants[name] = attribute.t
            case "Greater", [_, name], _, _ if name in constants and 0 <= (conf := _read_scalar(constants[name])) <= 1:
                return float(f"{conf:.3g}")  # float16 keeps three digits.
    return DEFAULT_NMS_CONF


def _read_scalar(tensor: Any) -> float:
    """NaN unless `tensor` is one number that is stored in the graph itself."""
    if not (tensor.external_data or tensor.data_location):
        with suppress(ValueError, TypeError, KeyError):
            return float(import_optional("onnx").numpy_helper.to_array(tensor).item())
    return math.nan


def _check_task(metadata: Mapping[str, str], path: Path) -> None:
    if metadata["task"] not in ("detect", "obb"):
        raise UserError(f"{path} has the task {metadata['task'][:40]!r}. Pass a model of the task 'detect' or 'obb'.")
    if re.search("rt-?detr", f"{metadata.get('head')} {metadata.get('description')}", re.IGNORECASE):
        raise UserError(f"{path} is an RT-DETR, whose input and output differ from a YOLO's. Pass a YOLO model.")


def _read_input_shape(graph: Any, metadata: Mapping[str, str], path: Path) -> tuple[int, tuple[int, int] | None]:
    """The batch size, and the width and height unless any multiples of `STRIDE` are accepted."""
    shape = _get_dimensions(graph.input[0]) if graph.input and graph.output else []
    if len(shape) != 4 or shape[1] not in (0, 3):
        raise UserError(f"{path} has an input of shape {shape}. Pass a model that takes 3-channel images.")
    batch_size, height, width = shape[0] or 1, shape[2], shape[3]
    is_dynamic = not (height and width)
    if is_dynamic:
        height = width = parse_imgsz(_parse_literal(metadata, "imgsz"))
    are_sides_valid = all(0 < side <= MAX_IMGSZ and side % STRIDE == 0 for side in (height, width))
    if not are_sides_valid or not 0 < batch_size * height * width <= MAX_BATCH_PIXELS:
        raise UserError(
            f"{path} has an input of shape {shape}. Export it with batch=1 and an imgsz that is a multiple of "
            f"{STRIDE}, up to {MAX_IMGSZ}."
        )
    # A coarser stride needs other multiples, so such a graph runs at the size of its export.
    accepts_any_size = is_dynamic and metadata.get("stride", str(STRIDE)) == str(STRIDE)
    return batch_size, None if accepts_any_size else (width, height)


def _get_dimensions(value_info: Any) -> list[int]:
    """0 stands for a dynamic axis."""
    return [dimension.dim_value for dimension in value_info.type.tensor_type.shape.dim]


def _parse_literal(metadata: Mapping[str, str], key: str) -> object:
    """None if the value is missing or is not a Python literal."""
    text = metadata.get(key, "")
    try:
        return ast.literal_eval(text) if len(text) <= MAX_LITERAL_LENGTH else None
    except SyntaxError, ValueError, TypeError, MemoryError, RecursionError:
        return None

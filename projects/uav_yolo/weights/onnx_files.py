"""Reading an exported model. The file may neither refer to other files nor define operators."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from uav_yolo.core.errors import UserError
from uav_yolo.core.extras import import_optional
from uav_yolo.core.suppression import Suppression
from uav_yolo.weights.card import METADATA_KEY, ModelCard
from uav_yolo.weights.ultralytics_onnx import UltralyticsInterface, is_ultralytics_export, read_interface

INPUT_NAME = "images"
OUTPUT_NAMES = ("boxes", "scores")
STANDARD_DOMAINS = ("", "ai.onnx")
MAX_FILE_BYTES = 2**31
EXPORT_HINT = "Create one with `uav-yolo export`."


class ExportedModel(NamedTuple):
    """`graph` is the validated model, serialised again. A runtime never receives the file itself.

    `ultralytics_interface` is None for a file of this package.
    """

    card: ModelCard
    suppression: Suppression
    graph: bytes
    is_quantised: bool
    input_name: str
    output_names: list[str]
    ultralytics_interface: UltralyticsInterface | None


def read_onnx(path: Path) -> ExportedModel:
    onnx = import_optional("onnx")
    from google.protobuf.message import DecodeError

    if path.stat().st_size >= MAX_FILE_BYTES:
        raise UserError(f"{path} exceeds the 2 GB limit of an ONNX file. {EXPORT_HINT}")
    try:
        model = onnx.ModelProto.FromString(path.read_bytes())
    except DecodeError as error:
        raise UserError(f"{path} is truncated or is not an ONNX file. Copy or export it again.") from error
    model.DiscardUnknownFields()
    # Protobuf returns bytes for a string that is not UTF-8.
    metadata = {entry.key: entry.value for entry in model.metadata_props if isinstance(entry.value, str)}
    if METADATA_KEY in metadata:
        card, interface = ModelCard.from_json(metadata[METADATA_KEY], path), None
        input_name, output_names = INPUT_NAME, list(OUTPUT_NAMES)
    elif is_ultralytics_export(metadata):
        interface = read_interface(model.graph, metadata, path)
        card, input_name, output_names = interface.card, model.graph.input[0].name, [model.graph.output[0].name]
    else:
        raise UserError(f"{path} was not written by uav_yolo or Ultralytics, or lost its metadata. {EXPORT_HINT}")

    nodes = model.graph.node
    has_subgraphs = any(attribute.HasField("g") or attribute.graphs for node in nodes for attribute in node.attribute)
    has_custom_operators = model.functions or any(node.domain not in STANDARD_DOMAINS for node in nodes)
    if has_custom_operators or has_subgraphs or model.training_info:
        raise UserError(f"{path} has custom operators or loops, which are unsafe to run. {EXPORT_HINT}")
    if any(tensor.external_data or tensor.data_location for tensor in _iter_tensors(model.graph)):
        raise UserError(f"{path} reads data from other files, which is unsafe. {EXPORT_HINT}")
    is_quantised = any(node.op_type == "QuantizeLinear" for node in nodes)
    suppression, graph = _parse_suppression(card, path), model.SerializeToString()
    return ExportedModel(card, suppression, graph, is_quantised, input_name, output_names, interface)


def bypass_output_quantisation(graph: bytes) -> bytes:
    """Connect each activation to its convolution's float output, bypassing the INT8 step between them.

    ONNX Runtime needs that step to select its integer kernels, but it prevents OpenVINO from fusing the two.
    """
    model = import_optional("onnx").ModelProto.FromString(graph)

    def map_outputs_to_inputs(op_type: str) -> dict[str, str]:
        return {node.output[0]: node.input[0] for node in model.graph.node if node.op_type == op_type}

    convolutions, quantisers = map_outputs_to_inputs("Conv"), map_outputs_to_inputs("QuantizeLinear")
    float_outputs = {
        dequantised: quantisers[quantised]
        for dequantised, quantised in map_outputs_to_inputs("DequantizeLinear").items()
        if quantisers.get(quantised) in convolutions
    }
    for node in model.graph.node:
        if node.op_type != "Conv":
            node.input[:] = [float_outputs.get(name, name) for name in node.input]
    return model.SerializeToString()


def _iter_tensors(graph: Any) -> Iterator[Any]:
    """Every tensor stored in a graph without subgraphs."""
    yield from graph.initializer
    sparse_tensors = list(graph.sparse_initializer)
    for node in graph.node:
        for attribute in node.attribute:
            yield from (attribute.t, *attribute.tensors)
            sparse_tensors += (attribute.sparse_tensor, *attribute.sparse_tensors)
    for tensor in sparse_tensors:
        yield from (tensor.values, tensor.indices)


def _parse_suppression(card: ModelCard, path: Path) -> Suppression:
    try:
        parsed = Suppression(**(card.model.get("test_cfg") or {}))
        if min(parsed.nms_pre, parsed.max_per_img) < 1:
            raise ValueError("nms_pre and max_per_img must be positive")
        return Suppression(
            float(parsed.score_thr),
            float(parsed.iou_threshold),
            int(parsed.nms_pre),
            int(parsed.max_per_img),
            bool(parsed.across_classes),
        )
    except (TypeError, ValueError, OverflowError) as error:
        raise UserError(f"{path} has invalid metadata ({error}). Copy or export it again.") from error

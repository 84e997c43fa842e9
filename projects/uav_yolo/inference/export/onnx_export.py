"""Writing a YOLO model as one self-describing ONNX file."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from uav_yolo import __version__
from uav_yolo.core.errors import UserError
from uav_yolo.core.extras import import_optional
from uav_yolo.core.files import atomic_write
from uav_yolo.core.letterbox import PAD_VALUE, STRIDE
from uav_yolo.core.suppression import Suppression
from uav_yolo.inference.export.onnx_opset import convert_to_opset_17
from uav_yolo.inference.export.quantisation import quantise_model, silence_warnings
from uav_yolo.inference.runtimes.pytorch import load_adapter
from uav_yolo.weights.card import METADATA_KEY, ModelCard
from uav_yolo.weights.onnx_files import INPUT_NAME, OUTPUT_NAMES

# The oldest opset that the exporter writes correctly.
EXPORTER_OPSET = 18
INPUT_SHAPE = ["batch", 3, "height", "width"]
ORIENTED_BOX_DESCRIPTION = "center x, center y, width, height in input pixels, and angle in clockwise radians"


def export_onnx(
    weights_path: Path, output_path: Path, imgsz: int | None = None, calibration: Sequence[Path] = ()
) -> ModelCard:
    """Write a file that takes any batch size, and any height and width that are multiples of 32.

    Args:
        imgsz: The default input size that the file records. Default: that of the weights.
        calibration: Representative images. If there are any, the convolutions are quantised to INT8.
    """
    # Missing libraries are reported before the slow steps.
    onnx = import_optional("onnx")
    import_optional("onnxscript")
    if calibration:
        import_optional("onnxruntime")
    adapter, original_card = load_adapter(weights_path, "cpu")
    if not adapter.supports_export:
        raise UserError(f"{weights_path} holds {original_card.name}, and only the YOLO models can be exported.")
    card = original_card.with_imgsz(imgsz or original_card.imgsz)
    if calibration or card.imgsz != original_card.imgsz:
        card = replace(card, scores={})  # They were measured in float32 at the original size.

    model = convert_to_opset_17(_convert_to_onnx(adapter.model))
    shapes = INPUT_SHAPE, ["batch", "anchors", card.box_length], ["batch", "anchors", len(card.classes)]
    for value, shape in zip([*model.graph.input, *model.graph.output], shapes, strict=True):
        value.CopyFrom(onnx.helper.make_tensor_value_info(value.name, onnx.TensorProto.FLOAT, shape))
    if calibration:
        model = quantise_model(model, calibration, card.imgsz)
    model.producer_name, model.producer_version = "uav_yolo", __version__
    onnx.helper.set_model_props(model, _create_metadata(card, adapter.model.suppression))
    with atomic_write(output_path) as temporary_path:
        temporary_path.write_bytes(model.SerializeToString())
    return card


class _DecodingModule(nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.network.decode(images)


def _convert_to_onnx(network: nn.Module) -> Any:
    # The solver must know that the sides are multiples of the stride. `min` keeps it from specialising on a size of
    # 1, and does not constrain the ONNX graph.
    batch, rows, columns = torch.export.dims("batch", "rows", "columns", min=2)
    with silence_warnings(), torch.no_grad():
        program: Any = torch.onnx.export(
            _DecodingModule(network).eval(),
            (torch.zeros(2, 3, 3 * STRIDE, 5 * STRIDE),),
            dynamic_shapes=({0: batch, 2: STRIDE * rows, 3: STRIDE * columns},),
            opset_version=EXPORTER_OPSET,
            input_names=[INPUT_NAME],
            output_names=list(OUTPUT_NAMES),
            verbose=False,
        )
    model = program.model_proto
    # These hold stack traces with local paths, and shapes in terms of the exporter's own symbols.
    for node in model.graph.node:
        node.ClearField("metadata_props")
    model.graph.ClearField("metadata_props")
    model.graph.ClearField("value_info")
    return model


def _create_metadata(card: ModelCard, suppression: Suppression) -> dict[str, str]:
    """The card and, for other programs, the steps before and after the network."""
    preprocessing = {
        "long_side": card.imgsz,
        "interpolation": "bilinear",
        "pad": "centered" if card.centered_padding else "right and below",
        "pad_to_multiple_of": STRIDE,
        "pad_value": PAD_VALUE,
        "channels": "RGB",
        "divide_by": 255,
    }
    postprocessing = {
        "boxes": ORIENTED_BOX_DESCRIPTION if card.oriented else "x1, y1, x2, y2 in input pixels",
        "nms": "across classes" if suppression.across_classes else "within each class",
        **asdict(suppression),
    }
    entries = {"classes": card.classes, "preprocessing": preprocessing, "postprocessing": postprocessing}
    return {METADATA_KEY: card.to_json()} | {name: json.dumps(entry) for name, entry in entries.items()}

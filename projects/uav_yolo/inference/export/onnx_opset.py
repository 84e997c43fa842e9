"""Lowering an ONNX model from opset 18 to 17, which older TensorRT releases and edge runtimes require.

The exporter's own conversion writes invalid `Split` nodes.
"""

import copy
from typing import Any

from uav_yolo.core.extras import import_optional

# Opset 18 moved their `axes` from an attribute to an input.
REDUCTIONS = ("ReduceMax", "ReduceMean", "ReduceMin")
# Attributes that opset 18 added, with the value that opset 17 implies.
IMPLIED_ATTRIBUTES = {"antialias": 0, "keep_aspect_ratio_policy": b"stretch", "noop_with_empty_axes": 0}


def convert_to_opset_17(model: Any) -> Any:
    """A lowered copy, or `model` itself if a user's module needs an operator of opset 18."""
    onnx = import_optional("onnx")
    lowered = copy.deepcopy(model)
    constants = {tensor.name: tensor for tensor in lowered.graph.initializer}
    for node in lowered.graph.node:
        for attribute in list(node.attribute):
            is_implied = IMPLIED_ATTRIBUTES.get(attribute.name, ()) == onnx.helper.get_attribute_value(attribute)
            # Without sizes, `Split` makes as many equal parts as it has outputs.
            if is_implied or attribute.name == "num_outputs":
                node.attribute.remove(attribute)
        if node.op_type in REDUCTIONS and node.input[-1] in constants:
            axes = onnx.numpy_helper.to_array(constants[node.input.pop()])
            node.attribute.append(onnx.helper.make_attribute("axes", axes.tolist()))
    for opset in lowered.opset_import:
        if not opset.domain:
            opset.version = 17
    try:
        onnx.checker.check_model(lowered)
    except onnx.checker.ValidationError:
        return model
    return lowered

"""Rewriting a traced graph so that it computes boxes only for candidates: anchors whose score exceeds a threshold.

In an anchor-free head, the convolutions that only the boxes depend on are a fifth of a small network's work, and a
few percent of the anchors are candidates. The rewritten graph gives each candidate the box that it had before.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from uav_yolo.inference.runtimes.openvino_operators import END_INDEX, Node, get_size, openvino, ops, to_indices


class _Layer(NamedTuple):
    """A convolution with a stride of 1 and "same" padding."""

    weight: np.ndarray
    bias: Node
    has_silu: bool


class _Branch(NamedTuple):
    feature_map: Node
    layers: list[_Layer]


def prune_to_candidates(model: Any) -> Any:
    """Add a score threshold as the second input. Both outputs then hold the candidates only, in anchor order."""
    boxes, scores = (result.input_value(0) for result in model.get_results())
    threshold = ops.parameter([], openvino.Type.f32)
    best_scores = ops.reshape(ops.reduce_max(scores, 2), [-1], False)
    is_candidate = ops.convert(ops.greater(best_scores, threshold), "i32")
    candidates = ops.squeeze(ops.non_zero(is_candidate), 0)

    match _find_box_branches(model, scores):
        case (concat, branches):
            _restrict_consumers(model, concat, candidates)
            concat.output(0).replace(_evaluate_branches(branches, is_candidate))
        case None:
            boxes = ops.gather(boxes, candidates, 1).output(0)
    outputs = [boxes, ops.gather(scores, candidates, 1).output(0)]
    return openvino.Model(outputs, [*model.get_parameters(), threshold])


def _find_box_branches(model: Any, scores: Node) -> tuple[Node, list[_Branch]] | None:
    """The node that concatenates the levels' box logits, and each level's branch. None if the head is different."""
    shared_ids = {node.get_instance_id() for node in openvino.Model([scores], model.get_parameters()).get_ops()}
    for node in model.get_ordered_ops():
        if node.get_type_name() == "Concat" and node.get_instance_id() not in shared_ids:
            branches = [_match_branch(level, shared_ids) for level in node.input_values()]
            if all(branches):
                return node, list(filter(None, branches))
    return None


def _match_branch(output: Node, shared_ids: set[int]) -> _Branch | None:
    """Match backwards: a flattened stack of convolutions on a feature map that the scores depend on too."""
    node = output.get_node()
    for expected_type in ("Reshape", "Transpose"):
        if node.get_type_name() != expected_type:
            return None
        node = _get_input(node)
    layers: list[_Layer] = []
    while node.get_instance_id() not in shared_ids:
        has_silu = node.get_type_name() == "Swish"
        add = _get_input(node) if has_silu else node
        if add.get_type_name() != "Add" or (convolution := _get_input(add)).get_type_name() != "Convolution":
            return None
        bias = ops.reshape(add.input_value(1), [-1], False)
        layers.insert(0, _Layer(_get_input(convolution, 1).get_data(), bias, has_silu))
        node = _get_input(convolution)
    return _Branch(node.output(0), layers) if layers else None


def _get_input(node: Node, index: int = 0) -> Node:
    return node.input_value(index).get_node()


def _restrict_consumers(model: Any, concat: Node, candidates: Node) -> None:
    """Select the candidates' rows of all other per-anchor data that decoding uses, such as the anchor points."""
    consumer_ids = {concat.get_instance_id()}
    for node in model.get_ordered_ops():
        input_ids = [output.get_node().get_instance_id() for output in node.input_values()]
        other_inputs = [node.input(index) for index, node_id in enumerate(input_ids) if node_id not in consumer_ids]
        if len(other_inputs) == node.get_input_size():
            continue
        consumer_ids.add(node.get_instance_id())
        for other_input in other_inputs:
            for axis in _iter_dynamic_axes(other_input):
                rows = ops.gather(other_input.get_source_output(), candidates, axis)
                other_input.replace_source_output(rows.output(0))


def _iter_dynamic_axes(node_input: Any) -> Iterator[int]:
    return (axis for axis, size in enumerate(node_input.get_partial_shape()) if size.is_dynamic)


def _evaluate_branches(branches: list[_Branch], is_candidate: Node) -> Node:
    """The box logits (1, candidates, channels) of all levels."""
    level_shapes = [ops.gather(ops.shape_of(branch.feature_map), to_indices([2, 3]), 0) for branch in branches]
    anchor_counts = ops.concat([ops.reduce_prod(shape, 0, True) for shape in level_shapes], 0)
    level_masks = ops.variadic_split(is_candidate, 0, anchor_counts).outputs()
    levels = zip(branches, level_masks, level_shapes, strict=True)
    rows = [_evaluate_branch(branch, ops.reshape(mask, shape, False)) for branch, mask, shape in levels]
    return ops.unsqueeze(ops.concat(rows, 0), 0).output(0)


def _evaluate_branch(branch: _Branch, mask: Node) -> Node:
    """The branch's outputs (cells, channels) at the cells where `mask` (height, width) is 1."""
    # Each layer is needed within the receptive field of the next layer's cells.
    masks = [mask]
    for layer in reversed(branch.layers):
        masks.insert(0, _dilate_mask(masks[0], layer.weight.shape[-1]))

    channels_last = ops.transpose(branch.feature_map, to_indices([0, 2, 3, 1]))
    rows = ops.reshape(channels_last, [-1, branch.layers[0].weight.shape[1]], False)
    row_indices = ops.range(to_indices(0), get_size(rows, 0), to_indices(1), "i32")
    for layer, layer_mask in zip(branch.layers, masks[1:], strict=True):
        rows = _convolve_cells(layer, rows, ops.reshape(row_indices, ops.shape_of(mask), False), layer_mask)
        row_indices = ops.cum_sum(ops.reshape(layer_mask, [-1], False), 0, exclusive=True)
    return rows


def _dilate_mask(mask: Node, kernel_size: int) -> Node:
    if kernel_size == 1:
        return mask
    padding = [kernel_size // 2] * 2
    image = ops.unsqueeze(ops.convert(mask, "f32"), [0, 1])
    dilated = ops.max_pool(image, [1, 1], [1, 1], padding, padding, [kernel_size] * 2).output(0)
    return ops.convert(ops.squeeze(dilated, [0, 1]), "i32")


def _convolve_cells(layer: _Layer, rows: Node, row_indices: Node, mask: Node) -> Node:
    """Apply `layer` at the cells of `mask`. `row_indices` (height, width) locates each cell's input in `rows`."""
    output_channels, _, kernel_size, _ = layer.weight.shape
    if kernel_size > 1:
        padding = to_indices([kernel_size // 2] * 2)
        # Gather returns zeros for an index that is out of range, which is the convolution's zero padding.
        row_indices = ops.pad(row_indices, padding, padding, "constant", np.int32(END_INDEX))
    cells = ops.unsqueeze(ops.transpose(ops.non_zero(mask), to_indices([1, 0])), 1)
    kernel_offsets = to_indices(list(np.ndindex(kernel_size, kernel_size)))
    patches = ops.gather(rows, ops.gather_nd(row_indices, ops.add(cells, kernel_offsets)), 0)
    matrix = np.ascontiguousarray(layer.weight.transpose(0, 2, 3, 1).reshape(output_channels, -1))
    outputs = ops.add(ops.matmul(ops.reshape(patches, [-1, matrix.shape[1]], False), matrix, False, True), layer.bias)
    return ops.swish(outputs) if layer.has_silu else outputs

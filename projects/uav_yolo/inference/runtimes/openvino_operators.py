"""The OpenVINO equivalent of each PyTorch function that the YOLO models call.

Each converter takes the arguments of the PyTorch function, with graph nodes in place of tensors and of the integers
that were read from a tensor's shape.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from uav_yolo.core.extras import import_optional

openvino = import_optional("openvino")
ops = openvino.opset15

type Node = Any
type Axes = int | Sequence[int]

END_INDEX = 2**31 - 1


def to_indices(values: ArrayLike) -> np.ndarray:
    return np.array(values, np.int64)


def _get_rank(node: Node) -> int:
    return len(node.get_partial_shape())


def _to_pair(value: Axes) -> list[int]:
    return [value, value] if isinstance(value, int) else list(value)


def _to_shape(sizes: Sequence) -> Node:
    """One vector from integers and scalar nodes, given separately or as one sequence."""
    if isinstance(sizes[0], Sequence):
        sizes = sizes[0]
    vectors = [ops.constant(to_indices([size])) if isinstance(size, int) else ops.unsqueeze(size, 0) for size in sizes]
    return ops.concat(vectors, 0).output(0)


def get_size(node: Node, axis: int) -> Node:
    return ops.gather(ops.shape_of(node), to_indices(axis), 0).output(0)


def _convert_binary(operator: Callable) -> Callable:
    def convert(*operands: Node | float) -> Node:
        nodes = [operand for operand in operands if isinstance(operand, openvino.Output)]
        element_type = nodes[0].get_element_type()
        return operator(*(ops.constant(x, element_type) if isinstance(x, int | float) else x for x in operands))

    return convert


def _convert_activation(operator: Callable) -> Callable:
    return lambda x, inplace=False: operator(x)


def _convert_reduction(operator: Callable) -> Callable:
    return lambda x, dim, keepdim=False: operator(x, to_indices(dim), keepdim)


def _convert_conv2d(
    x: Node, weight: Node, bias: Node = None, stride: Axes = 1, padding: Axes = 0, dilation: Axes = 1, groups: int = 1
) -> Node:
    geometry = _to_pair(stride), _to_pair(padding), _to_pair(padding), _to_pair(dilation)
    if groups == 1:
        output = ops.convolution(x, weight, *geometry)
    else:
        grouped_weight = ops.reshape(weight, [groups, -1, *list(weight.get_shape())[1:]], False)
        output = ops.group_convolution(x, grouped_weight, *geometry)
    return output if bias is None else ops.add(output, ops.reshape(bias, [1, -1, 1, 1], False))


def _convert_batch_norm(x: Node, mean: Node, variance: Node, weight: Node, bias: Node, eps: float, **_: object) -> Node:
    return ops.batch_norm_inference(x, weight, bias, mean, variance, eps)


def _convert_max_pool2d(
    x: Node, kernel_size: Axes, stride: Axes, padding: Axes, dilation: Axes, ceil_mode: bool, return_indices: bool
) -> Node:
    geometry = map(_to_pair, (stride, dilation, padding, padding, kernel_size))
    return ops.max_pool(x, *geometry, "ceil" if ceil_mode else "floor")


def _convert_avg_pool2d(
    x: Node,
    kernel_size: Axes,
    stride: Axes | None = None,
    padding: Axes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Node:
    if any(_to_pair(padding)) or divisor_override:
        raise NotImplementedError("avg_pool2d needs padding=0 and divisor_override=None")
    # Excluded padding rounds the output size up. OpenVINO's own rounding rejects a map smaller than the kernel.
    strides = _to_pair(stride or kernel_size)
    end_padding = [step - 1 if ceil_mode else 0 for step in strides]
    return ops.avg_pool(x, strides, [0, 0], end_padding, _to_pair(kernel_size), exclude_pad=True)


def _convert_adaptive_max_pool2d(x: Node, output_size: Axes, **_: object) -> Node:
    if _to_pair(output_size) != [1, 1]:
        raise NotImplementedError("adaptive_max_pool2d needs output_size=1")
    return ops.reduce_max(x, to_indices([2, 3]), True)


def _convert_linear(x: Node, weight: Node, bias: Node = None) -> Node:
    output = ops.matmul(x, weight, False, True)
    return output if bias is None else ops.add(output, bias)


def _convert_layer_norm(x: Node, shape: Sequence[int], weight: Node, bias: Node, eps: float) -> Node:
    normalised = ops.mvn(x, to_indices(range(-len(shape), 0)), True, eps, "inside_sqrt")
    return ops.add(ops.multiply(normalised, weight), bias)


def _convert_attention(queries: Node, keys: Node, values: Node, scale: float | None = None) -> Node:
    factor = np.float32(scale) if scale else ops.power(ops.convert(get_size(queries, -1), "f32"), np.float32(-0.5))
    logits = ops.matmul(ops.multiply(queries, factor), keys, False, True)
    return ops.matmul(ops.softmax(logits, -1), values, False, False)


def _convert_max(x: Node, dim: int, keepdim: bool = False) -> list[Node]:
    """The maxima and their indices. The indices are float32, as the whole graph is."""
    indices = ops.convert(ops.topk(x, 1, dim, "max", "value", stable=True).output(1), "f32")
    return [ops.reduce_max(x, to_indices(dim), keepdim), indices if keepdim else ops.squeeze(indices, dim)]


def _convert_topk(x: Node, k: int, dim: int = -1) -> Sequence[Node]:
    return ops.topk(x, k, dim, "max", "value", index_element_type="i64").outputs()


def _convert_pad(x: Node, pad: Sequence, mode: str = "constant", value: float | None = None) -> Node:
    if mode != "constant":
        raise NotImplementedError("pad needs mode='constant'")
    # PyTorch lists a (before, after) pair for each of the last axes, the last axis first.
    amounts = [*pad, *[0] * (2 * _get_rank(x) - len(pad))]
    return ops.pad(x, _to_shape(amounts[-2::-2]), _to_shape(amounts[::-2]), "constant", np.float32(value or 0))


def _convert_narrow(x: Node, dim: int, start: Node | int, length: Node | int) -> Node:
    begin = _to_shape([start])
    return ops.slice(x, begin, ops.add(begin, _to_shape([length])), to_indices([1]), to_indices([dim]))


def _convert_atan2(y: Node, x: Node) -> Node:
    zero, half_turn = np.float32(0), np.float32(np.pi)
    principal_angle = ops.atan(ops.divide(y, ops.select(ops.equal(x, zero), np.float32(1e-30), x)))
    correction = ops.select(ops.less(y, zero), -half_turn, half_turn)
    return ops.add(principal_angle, ops.select(ops.less(x, zero), correction, zero))


def _convert_interpolate(x: Node, size: Sequence | None, scale_factor: float | None, mode: str, **_: object) -> Node:
    openvino_mode, coordinates = {"nearest": ("nearest", "asymmetric"), "bilinear": ("linear_onnx", "half_pixel")}[mode]
    target, target_kind = (_to_shape(size), "sizes") if size else (np.full(2, scale_factor, np.float32), "scales")
    options = dict(coordinate_transformation_mode=coordinates, nearest_mode="floor", axes=to_indices([2, 3]))
    return ops.interpolate(x, target, openvino_mode, target_kind, **options)


def _convert_var_mean(x: Node, dim: Axes, correction: int, keepdim: bool) -> tuple[Node, Node]:
    if correction or not keepdim:
        raise NotImplementedError("var_mean needs correction=0 and keepdim=True")
    mean = ops.reduce_mean(x, to_indices(dim), True)
    return ops.reduce_mean(ops.squared_difference(x, mean), to_indices(dim), True), mean


def _convert_split(x: Node, sizes: Axes, dim: int = 0) -> Sequence[Node]:
    if isinstance(sizes, int):
        return _convert_chunk(x, x.get_partial_shape()[dim].get_length() // sizes, dim)
    return ops.variadic_split(x, dim, to_indices(sizes)).outputs()


def _convert_chunk(x: Node, chunks: int, dim: int = 0) -> Sequence[Node]:
    return ops.split(x, dim, chunks).outputs()


def _convert_index(x: Node, index: Any) -> Node:
    """Basic indexing: slices, integers, None and Ellipsis."""
    items = list(index) if isinstance(index, tuple) else [index]
    axis = 0
    for item_index, item in enumerate(items):
        if item is Ellipsis:
            axis = _get_rank(x) - sum(later is not None for later in items[item_index + 1 :])
            continue
        if isinstance(item, int):
            x = ops.gather(x, to_indices(item), axis).output(0)
            continue
        if item is None:
            x = ops.unsqueeze(x, axis).output(0)
        elif (item.start, item.stop, item.step) != (None, None, None):
            bounds = (item.start, 0), (item.stop, END_INDEX), (item.step, 1)
            vectors = [_to_shape([default if bound is None else bound]) for bound, default in bounds]
            x = ops.slice(x, *vectors, to_indices([axis])).output(0)
        axis += 1
    return x


def _replace_axes(x: Node, first_axis: int, last_axis: int, sizes: Sequence[int]) -> Node:
    shape = [get_size(x, axis) for axis in range(_get_rank(x))]
    shape[first_axis % len(shape) : last_axis % len(shape) + 1] = sizes
    return ops.reshape(x, _to_shape(shape), False)


def _convert_transpose(x: Node, first_axis: int, second_axis: int) -> Node:
    order = np.arange(_get_rank(x))
    order[[first_axis, second_axis]] = order[[second_axis, first_axis]]
    return ops.transpose(x, order)


def _convert_expand(x: Node, *sizes: Node | int) -> Node:
    # Broadcasting against a size of 1 keeps the axis, as PyTorch's -1 does.
    return ops.broadcast(x, ops.maximum(_to_shape(sizes), to_indices(1)), broadcast_spec="BIDIRECTIONAL")


def _convert_meshgrid(rows: Node, columns: Node, indexing: str) -> tuple[Node, Node]:
    if indexing != "ij":
        raise NotImplementedError("meshgrid needs indexing='ij'")
    shape = _to_shape([get_size(rows, 0), get_size(columns, 0)])
    return ops.broadcast(ops.unsqueeze(rows, 1), shape), ops.broadcast(columns, shape)


CONVERTERS: dict[str, Callable] = {
    "conv2d": _convert_conv2d,
    "batch_norm": _convert_batch_norm,
    "max_pool2d": _convert_max_pool2d,
    "adaptive_avg_pool2d": lambda x, size: ops.adaptive_avg_pool(x, to_indices(_to_pair(size))),
    "avg_pool2d": _convert_avg_pool2d,
    "adaptive_max_pool2d": _convert_adaptive_max_pool2d,
    "linear": _convert_linear,
    "layer_norm": _convert_layer_norm,
    "scaled_dot_product_attention": _convert_attention,
    "interpolate": _convert_interpolate,
    "silu": _convert_activation(ops.swish),
    "relu": _convert_activation(ops.relu),
    "hardswish": _convert_activation(ops.hswish),
    "hardsigmoid": _convert_activation(ops.hsigmoid),
    "sigmoid": ops.sigmoid,
    "gelu": lambda x, approximate="none": ops.gelu(x, "tanh" if approximate == "tanh" else "erf"),
    **{name: getattr(ops, name) for name in ("exp", "sqrt", "sin", "cos", "tan", "atan", "tanh")},
    "atan2": _convert_atan2,
    "clamp": ops.clamp,
    "softmax": lambda x, dim: ops.softmax(x, dim),
    **dict.fromkeys(("add", "add_"), _convert_binary(ops.add)),
    "sub": _convert_binary(ops.subtract),
    **dict.fromkeys(("rsub", "__rsub__"), lambda x, minuend: _convert_binary(ops.subtract)(minuend, x)),
    "mul": _convert_binary(ops.multiply),
    "div": _convert_binary(ops.divide),
    "square": lambda x: ops.multiply(x, x),
    "rsqrt": lambda x: ops.power(x, np.float32(-0.5)),
    "sum": _convert_reduction(ops.reduce_sum),
    "mean": _convert_reduction(ops.reduce_mean),
    "amax": _convert_reduction(ops.reduce_max),
    "max": _convert_max,
    "topk": _convert_topk,
    "matmul": lambda x, y: ops.matmul(x, y, False, False),
    "argmax": lambda x, dim, keepdim=False: _convert_max(x, dim, keepdim)[1],
    "var_mean": _convert_var_mean,
    "cat": lambda tensors, dim=0: ops.concat(list(tensors), dim),
    "stack": lambda tensors, dim=0: ops.concat([ops.unsqueeze(x, dim) for x in tensors], dim),
    "split": _convert_split,
    "chunk": _convert_chunk,
    "unbind": lambda x, dim: [ops.squeeze(part, dim) for part in _convert_split(x, 1, dim)],
    "index_select": lambda x, dim, index: ops.gather(x, index, dim),
    "narrow": _convert_narrow,
    "pad": _convert_pad,
    "mT": lambda x: _convert_transpose(x, -2, -1),
    "__getitem__": _convert_index,
    **dict.fromkeys(("reshape", "view"), lambda x, *sizes: ops.reshape(x, _to_shape(sizes), False)),
    "flatten": lambda x, start_dim=0, end_dim=-1: _replace_axes(x, start_dim, end_dim, [-1]),
    "unflatten": lambda x, dim, sizes: _replace_axes(x, dim, dim, sizes),
    "unsqueeze": lambda x, dim: ops.unsqueeze(x, dim),
    "permute": lambda x, *order: ops.transpose(x, to_indices(order).ravel()),
    "transpose": _convert_transpose,
    "flip": lambda x, dim: ops.gather(x, np.arange(x.get_partial_shape()[dim].get_length())[::-1].copy(), dim),
    "expand": _convert_expand,
    "arange": lambda stop, **_: ops.range(to_indices(0), stop, to_indices(1), "f32"),
    "meshgrid": _convert_meshgrid,
    "ones_like": lambda x: ops.broadcast(np.float32(1), ops.shape_of(x)),
    # The graph is float32 throughout, and OpenVINO chooses the memory layout. Models are in eval mode.
    **dict.fromkeys(("float", "to", "contiguous", "detach", "dropout"), lambda x, *_, **__: x),
}

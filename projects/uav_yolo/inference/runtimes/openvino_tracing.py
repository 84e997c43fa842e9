"""Converting a YOLO model to an OpenVINO graph by recording one eager call.

`torch.export` takes over ten seconds for dynamic shapes, which is too long for the first `detect`. Recording takes a
fraction of a second, but follows no control flow, and only the integer operators +, -, * and // on shapes. So the
caller must verify the graph on an input of another shape.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from uav_yolo.core.letterbox import STRIDE
from uav_yolo.inference.runtimes.openvino_operators import CONVERTERS, Node, get_size, openvino, ops, to_indices


def trace_to_openvino(function: Callable[[Tensor], Sequence[Tensor]]) -> Any:
    """The `openvino.Model` of a function of (1, height, width, 3) bytes, for any height and width.

    Raises:
        NotImplementedError: The function calls something that has no entry in `CONVERTERS`.
    """
    images = torch.zeros(1, 2 * STRIDE, 3 * STRIDE, 3, dtype=torch.uint8)
    parameter = ops.parameter([1, -1, -1, 3], openvino.Type.u8)
    tracer = _Tracer()
    tracer.bind(images, ops.convert(parameter, openvino.Type.f32))
    with torch.no_grad(), tracer:
        outputs = function(images)
    return openvino.Model([tracer.convert_argument(output) for output in outputs], [parameter])


def _trace_operator(compute: Callable, convert: Callable, is_reflected: bool = False) -> Callable:
    """A method of `_TracedSize` that applies `compute` to the values and `convert` to the nodes."""

    def apply_operator(size: _TracedSize, other: object) -> Any:
        if not isinstance(other, int):
            return NotImplemented
        operands = (other, size) if is_reflected else (size, other)
        result = _TracedSize(compute(*map(int, operands)))
        nodes = (each.node if isinstance(each, _TracedSize) else to_indices(each) for each in operands)
        result.node = convert(*nodes).output(0)
        return result

    return apply_operator


class _TracedSize(int):
    """An integer that depends on a traced tensor's shape, with the node that computes it."""

    node: Node
    __add__ = __radd__ = _trace_operator(operator.add, ops.add)
    __mul__ = __rmul__ = _trace_operator(operator.mul, ops.multiply)
    __sub__ = _trace_operator(operator.sub, ops.subtract)
    __rsub__ = _trace_operator(operator.sub, ops.subtract, is_reflected=True)
    __floordiv__ = _trace_operator(operator.floordiv, ops.divide)


class _Tracer(TorchFunctionMode):
    """Runs each PyTorch call and, if its result depends on the input, adds it to the graph."""

    def __init__(self) -> None:
        super().__init__()
        # Tensors hash by identity, and being keys keeps their identities from being reused.
        self._nodes: dict[Tensor, Node] = {}

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if not self._is_traced([args, list(kwargs.values())]):
            return result
        if isinstance(result, torch.Size):
            return tuple(self._trace_size(args[0], axis, size) for axis, size in enumerate(result))
        outputs = result if isinstance(result, tuple | list) else [result]
        if not all(isinstance(output, Tensor) for output in outputs):
            return result
        # A property such as `mT` is reported as its descriptor's method.
        function_name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        if function_name not in CONVERTERS:
            raise NotImplementedError(f"the model calls {function_name}, which is not converted")
        converted_kwargs = {name: self.convert_argument(value) for name, value in kwargs.items()}
        nodes = CONVERTERS[function_name](*self.convert_argument(args), **converted_kwargs)
        for output, node in zip(outputs, nodes if outputs is result else [nodes], strict=True):
            self.bind(output, node)
        return result

    def bind(self, tensor: Tensor, node: Node) -> None:
        self._nodes[tensor] = node if isinstance(node, openvino.Output) else node.output(0)

    def convert_argument(self, value: Any) -> Any:
        """Replace tensors and traced sizes by their nodes. A tensor that is not traced becomes a constant."""
        match value:
            case Tensor() if value in self._nodes:
                return self._nodes[value]
            case Tensor():
                return ops.constant(value.detach().contiguous().numpy()).output(0)
            case _TracedSize():
                return value.node
            case slice():
                return slice(*self.convert_argument((value.start, value.stop, value.step)))
            case tuple() | list():
                return tuple(map(self.convert_argument, value))
        return value

    def _is_traced(self, value: Any) -> bool:
        if isinstance(value, tuple | list):
            return any(map(self._is_traced, value))
        return isinstance(value, _TracedSize) or (isinstance(value, Tensor) and value in self._nodes)

    def _trace_size(self, tensor: Tensor, axis: int, size: int) -> int:
        node = self._nodes[tensor]
        if node.get_partial_shape()[axis].is_static:
            return size
        traced_size = _TracedSize(size)
        traced_size.node = get_size(node, axis)
        return traced_size

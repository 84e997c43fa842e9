"""The only place that records CUDA graphs. Small batches are bound by kernel launches, and a graph has one."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

MAX_CACHED_SHAPES = 8


class CapturedGraph[Output]:
    """The kernels that `function` launches, replayed on each call. Each replay overwrites the same outputs.

    `function` must have run once before, so that it has chosen its kernels, and must not synchronise with
    the host. Recording executes nothing. If it raises, the device and its random generator stay usable.

    Args:
        shared_with: A graph whose memory this one reuses. Replaying either invalidates the other's outputs.
    """

    def __init__(
        self, function: Callable[[], Output], device: torch.device, shared_with: CapturedGraph | None = None
    ) -> None:
        self._graph = torch.cuda.CUDAGraph()
        memory_pool = shared_with._graph.pool() if shared_with else None
        with torch.cuda.device(device):
            try:
                self._outputs = _record(self._graph, function, device, memory_pool)
            except Exception as error:
                # An aborted capture leaves the generator in capture mode, which only a complete one ends.
                _record(torch.cuda.CUDAGraph(), lambda: torch.zeros(1, device=device), device, None)
                # Ending a failed capture raises again, and the first error names the cause.
                raise error.__context__ or error from None

    def __call__(self) -> Output:
        self._graph.replay()
        return self._outputs


@cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    """PyTorch's default is one stream for all devices, which would record nothing on a second GPU."""
    return torch.cuda.Stream(device)


def _record[Output](
    graph: torch.cuda.CUDAGraph, function: Callable[[], Output], device: torch.device, memory_pool: Any
) -> Output:
    # `torch.cuda.graph` does not restore the current stream if the capture fails, so the outer context does.
    # Errors are thread-local, because NCCL's watchdog and decoding threads go on using the device.
    with (
        torch.cuda.stream(torch.cuda.current_stream()),
        torch.cuda.graph(graph, memory_pool, _get_capture_stream(device), capture_error_mode="thread_local"),
    ):
        return function()


class GraphedFunction[Output]:
    """A function of CUDA tensors, with a `CapturedGraph` for each of the most recently used input shapes.

    The graphs share their memory, so a call invalidates the outputs of all earlier ones.
    """

    def __init__(self, function: Callable[..., Output]) -> None:
        self._function = function
        self._graphs: dict[tuple, tuple[list[Tensor], CapturedGraph[Output]]] = {}

    def __call__(self, *inputs: Tensor) -> Output:
        signature = tuple((tensor.shape, tensor.dtype, tensor.device) for tensor in inputs)
        # Reinserting keeps the entries in order of use.
        static_inputs, graph = self._graphs.pop(signature) if signature in self._graphs else self._capture(inputs)
        self._graphs[signature] = static_inputs, graph
        if len(self._graphs) > MAX_CACHED_SHAPES:
            del self._graphs[next(iter(self._graphs))]
        for static_input, tensor in zip(static_inputs, inputs, strict=True):
            static_input.copy_(tensor)
        return graph()

    def _capture(self, inputs: tuple[Tensor, ...]) -> tuple[list[Tensor], CapturedGraph[Output]]:
        static_inputs = [tensor.clone() for tensor in inputs]
        self._function(*static_inputs)
        other_graph = next((graph for _, graph in self._graphs.values()), None)
        return static_inputs, CapturedGraph(lambda: self._function(*static_inputs), inputs[0].device, other_graph)

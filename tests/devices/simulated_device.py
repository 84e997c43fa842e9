"""A simulated accelerator: CPU arithmetic behind tensors that report another device, PrivateUse1 named "sim".

As "cuda" or "cuda-float16" it has CUDA's autocast rules, and the package takes it for CUDA. As "mps" it refuses what
older macOS refuses. Kernels, streams, asynchrony, memory and NCCL are not simulated. Registering the device cannot be
undone, so `run_simulated.py` uses it in a process of its own.
"""

import collections
import contextlib
import functools
import re
import sys
import threading
from pathlib import Path
from typing import ClassVar

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

aten = torch.ops.aten
torch.utils.backend_registration._setup_privateuseone_for_python_backend("sim")
DEVICE = torch.device("sim", 0)
INDEXING_OPERATORS = {aten.index.Tensor, aten.index_put_.default, aten.index_put.default, aten._index_put_impl_.default}
SYNCHRONISING_OPERATORS = {"_local_scalar_dense", "nonzero", "masked_select", "_unique2", "bincount", "equal", "nms"}
PRODUCT_OPERATORS = {"convolution", "convolution_backward", "bmm", "baddbmm", "mm"}
ALLOCATING_OPERATORS = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "_unsafe_view"}


class State:
    """`counts` has the operators that the host launched, its synchronisations, and the graphs that it replayed."""

    kind = "cuda"
    recording_graph = None
    counts: ClassVar = collections.Counter()
    libraries = ()


def record_synchronisation(cause):
    if State.recording_graph:
        raise RuntimeError(f"{cause} is not permitted while a CUDA graph is recording")
    State.counts["synchronisations"] += 1


class SimulatedTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host):
        if State.kind == "mps" and host.dtype == torch.float64:
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
        layout = dict(strides=host.stride(), storage_offset=host.storage_offset())
        self = torch.Tensor._make_wrapper_subclass(cls, host.shape, **layout, dtype=host.dtype, device=DEVICE)
        self.host = host
        return self

    def __repr__(self):
        return f"SimulatedTensor({self.host})"

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, force=False):
        if not force:
            raise TypeError(f"can't convert {DEVICE} device type tensor to numpy. Use Tensor.cpu() first.")
        return self.detach().cpu().numpy()

    def __deepcopy__(self, memo):
        copy = memo[id(self)] = self.detach().clone().requires_grad_(self.requires_grad)
        copy._is_param = getattr(self, "_is_param", False)
        return copy

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def __format__(self, spec):
        return format(self.cpu(), spec)

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return dispatch_operator(func, args, kwargs or {})


class FactoryDispatchMode(TorchDispatchMode):
    """Catches operators that only name the device, such as `zeros` and `to`."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return dispatch_operator(func, args, kwargs or {})


def is_simulated(value):
    return isinstance(value, SimulatedTensor)


def dispatch_operator(func, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    has_device_input = any(map(is_simulated, tensors))
    target = kwargs.get("device") or next((value for value in args if isinstance(value, torch.device)), None)
    has_device_output = target.type == DEVICE.type if target else has_device_input
    if not (has_device_input or has_device_output):
        return func(*args, **kwargs)
    # Inference mode passes composite operators on without decomposing them.
    composite = torch._C.DispatchKey.CompositeImplicitAutograd
    if func.namespace != "prim" and torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), composite):
        with FactoryDispatchMode():
            return func._op_dk(composite, *args, **kwargs)

    name = func.overloadpacket.__name__
    if name in ("_to_copy", "copy_"):
        check_copy(name, args, kwargs, has_device_output)
    else:
        check_operator(func, args, tensors if has_device_input else [])
    if not func.is_view and name not in ALLOCATING_OPERATORS:
        State.counts["operators"] += 1
    result = run_on_host(func, args, kwargs)
    if name == "copy_":
        return args[0]
    return wrap_result(result, func, args, tensors) if has_device_output else result


def check_copy(name, args, kwargs, has_device_output):
    source, is_upload = (args[0], has_device_output) if name == "_to_copy" else (args[1], is_simulated(args[0]))
    if is_simulated(source) == is_upload or not source.numel():
        return
    is_blocking = not (kwargs.get("non_blocking") or (len(args) > 2 and args[2]))
    if is_blocking or State.recording_graph:
        record_synchronisation("an upload" if is_upload else "a download")
    elif State.kind == "mps":
        raise RuntimeError("a non-blocking copy from unpinned memory may read stale data on MPS")


def check_operator(func, args, tensors):
    name = func.overloadpacket.__name__
    has_host_tensor = any(not is_simulated(tensor) and tensor.ndim and tensor.numel() for tensor in tensors)
    if func in INDEXING_OPERATORS:
        if not is_simulated(args[0]):
            raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor (cpu)")
        is_fill = func is not aten.index.Tensor and args[2].numel() == 1 and not is_simulated(args[2])
        has_mask = any(index is not None and index.dtype == torch.bool for index in args[1])
        if has_host_tensor or (has_mask and not is_fill):
            record_synchronisation("indexing with a mask or a host tensor")
    elif has_host_tensor:
        raise RuntimeError(f"Expected all tensors to be on the same device, but {func} got {DEVICE} and cpu")
    is_extremum = name.startswith("scatter_reduce") and args[4] in ("amax", "amin")
    if State.kind == "mps" and is_extremum and args[0].dtype == torch.int64:
        raise RuntimeError("not supported for torch.int64")
    if name in SYNCHRONISING_OPERATORS:
        record_synchronisation(name)


def run_on_host(func, args, kwargs):
    name = func.overloadpacket.__name__
    host_args, host_kwargs = tree_map(lambda value: value.host if is_simulated(value) else value, (args, kwargs))
    if kwargs.get("device"):
        host_kwargs["device"] = torch.device("cpu")
    # Only CUDA's softmax takes half-precision inputs for float32 outputs.
    if name in ("_softmax", "_log_softmax") and args[2]:
        host_func = lambda values, dim, _: func(values.float(), dim, False)  # noqa: E731
    elif name in ("_softmax_backward_data", "_log_softmax_backward_data"):
        host_func = lambda *values: func(*values[:3], values[0].dtype).to(values[3])  # noqa: E731
    elif name in PRODUCT_OPERATORS:
        host_func = functools.partial(run_in_float32, func)
    else:
        host_func = func
    if State.recording_graph and not func.is_view and name != "_unsafe_view" and not name.endswith("strided_"):
        return State.recording_graph.record(host_func, host_args, host_kwargs)
    return host_func(*host_args, **host_kwargs)


def run_in_float32(func, *args, **kwargs):
    """A GPU accumulates half-precision products in float32, and a CPU without the instructions is slow at them."""
    result = func(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs)
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(args[0].dtype), result)


def wrap_result(result, func, args, tensors):
    owners = {id(tensor.host): tensor for tensor in tensors if is_simulated(tensor) and func._schema.is_mutable}

    def wrap(value):
        if not isinstance(value, torch.Tensor):
            return value
        if (owner := owners.get(id(value))) is None:
            with torch.inference_mode(args[0].is_inference() if func.is_view else torch.is_inference_mode_enabled()):
                return SimulatedTensor(value)
        if (owner.shape, owner.stride()) != (value.shape, value.stride()):
            with torch._C._DisableTorchDispatch(), torch.utils._mode_utils.no_dispatch():
                torch._C._set_meta_in_tls_dispatch_include(True)
                aten.as_strided_(owner, value.shape, value.stride(), value.storage_offset())
                torch._C._set_meta_in_tls_dispatch_include(False)
        return owner

    return tree_map(wrap, result)


class SimulatedGraph:
    """Replays the recorded operators on the recorded tensors and scalars, without the Python code around them."""

    def __init__(self):
        self.operations = []
        self.original_values = {}

    def pool(self):
        return None

    def record(self, func, args, kwargs):
        for tensor in filter(torch.is_tensor, tree_leaves((args, kwargs))):
            if id(tensor) not in self.original_values:
                self.original_values[id(tensor)] = tensor, tensor.clone()
        result = func(*args, **kwargs)
        self.operations.append((func, args, kwargs, result))
        return result

    def undo_recording(self):
        """A real capture executes nothing."""
        with torch._C._DisableTorchDispatch(), torch.inference_mode():
            for tensor, value in reversed(self.original_values.values()):
                if not torch.equal(tensor, value):
                    tensor.copy_(value)
        self.original_values.clear()

    def replay(self):
        State.counts["replays"] += 1
        with torch._C._DisableTorchDispatch(), torch.inference_mode():
            for func, args, kwargs, result in self.operations:
                for static, value in zip(tree_leaves(result), tree_leaves(func(*args, **kwargs)), strict=True):
                    if torch.is_tensor(static) and static is not value:
                        static.copy_(value)


@contextlib.contextmanager
def record_graph(graph, *_, **__):
    State.recording_graph = graph
    try:
        yield
    finally:
        State.recording_graph = None
        graph.undo_recording()


def register_cuda_autocast_rules():
    """The rules are read from the installed PyTorch's own header."""
    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text()
    autocast_key = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastPrivateUse1)

    def is_eligible(value):
        return is_simulated(value) and value.is_floating_point() and value.dtype != torch.float64

    def cast_and_call(operator, rule, *args, **kwargs):
        dtypes = {value.dtype for value in tree_leaves((args, kwargs)) if is_eligible(value)}
        needs_float32 = rule.startswith("FP32") or (rule == "PROMOTE" and torch.float32 in dtypes)
        dtype = torch.float32 if needs_float32 else torch.get_autocast_dtype("sim")
        with torch._C._ExcludeDispatchKeyGuard(autocast_key):
            args, kwargs = tree_map(lambda value: value.to(dtype) if is_eligible(value) else value, (args, kwargs))
            return operator(*args, **kwargs)

    fallbacks, kernels = State.libraries = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    with contextlib.suppress(RuntimeError):
        fallbacks.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for rule in ("LOWER_PRECISION_FP", "FP32", "FP32_SET_OPT_DTYPE", "PROMOTE"):
        macro = header.split(f"#define AT_FORALL_{rule}(_)")[1].split("\n\n")[0]
        for name, overload in re.findall(r"_\((\w+)(?:, (\w+))?\)", macro):
            operator = getattr(getattr(aten, name), overload or "default")
            kernels.impl(operator, functools.partial(cast_and_call, operator, rule), "AutocastPrivateUse1")


def imitate_cuda(has_bfloat16):
    from uav_yolo import device

    device.CUDA = DEVICE.type
    torch.Tensor.pin_memory = lambda self: self
    fork_rng = torch.random.fork_rng
    torch.random.fork_rng = lambda *_, **__: fork_rng([])
    vars(torch.cuda).update(
        is_bf16_supported=lambda **_: has_bfloat16,
        get_device_name=lambda *_: "a simulated GPU",
        mem_get_info=lambda *_: (2**33, 2**33),
        set_device=lambda _: None,
        Stream=lambda _: None,
        current_stream=lambda: None,
        stream=contextlib.nullcontext,
        device=contextlib.nullcontext,
        graph=record_graph,
        CUDAGraph=SimulatedGraph,
    )


def install_backend(kind):
    State.kind = kind
    torch.sim.get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]
    torch.accelerator.current_accelerator = lambda *_, **__: None
    register_cuda_autocast_rules()
    if kind != "mps":
        imitate_cuda(has_bfloat16=kind == "cuda")
    torch._C._set_only_lift_cpu_tensors(True)
    # `parameter.data = ...` would lose the subclass.
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    torch.autograd.set_multithreading_enabled(False)
    # Optimisers choose their foreach kernels for these types only.
    torch.utils._foreach_utils._foreach_supported_types.append(SimulatedTensor)
    sys.modules["torch.optim.optimizer"]._foreach_supported_types.append(SimulatedTensor)
    FactoryDispatchMode().__enter__()
    run_thread = threading.Thread.run

    def run_thread_with_device(thread):
        # Dispatch modes and this flag are thread-local.
        torch._C._set_only_lift_cpu_tensors(True)
        with FactoryDispatchMode():
            run_thread(thread)

    threading.Thread.run = run_thread_with_device

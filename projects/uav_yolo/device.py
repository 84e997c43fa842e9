"""The device that runs a network: which one, in what precision, and how data reaches it."""

import importlib.util
import os
import shutil

import numpy as np
import torch
from torch import Tensor

from uav_yolo.core.errors import UserError

CUDA = "cuda"
PRECISIONS = ("auto", "float32", "bfloat16", "float16")
CPU_BFLOAT16_INSTRUCTIONS = ("avx512_bf16", "amx_bf16")


def select_device(name: str | None = None) -> torch.device:
    """The device called `name`. By default CUDA, then Apple's MPS, then the CPU: the first that runs a kernel."""
    if name is not None:
        return _open_device(name)
    availability = {CUDA: torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    for candidate in filter(availability.get, availability):
        try:
            return _open_device(candidate)
        except UserError:
            # A GPU can be visible and yet too old for the kernels of the installed PyTorch.
            continue
    return torch.device("cpu")


def _open_device(name: str) -> torch.device:
    try:
        probe = torch.ones(1, device=name)
        probe.add(1).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UserError(f"PyTorch cannot use the device {name!r} here. Give cpu, cuda, cuda:N or mps.") from error
    return probe.device


def is_cuda(device: torch.device) -> bool:
    return device.type == CUDA


def get_device_name(device: torch.device) -> str:
    """The model name of the GPU, or that of the CPU with the number of threads."""
    if is_cuda(device):
        return torch.cuda.get_device_name(device)
    if device.type != "cpu":
        return device.type.upper()
    thread_count = torch.get_num_threads()
    cpu_name = torch.cpu.get_capabilities().get("cpu_name") or "CPU"
    return f"{cpu_name}, {thread_count} thread{'s' * (thread_count > 1)}"


def count_cuda_devices() -> int:
    return torch.cuda.device_count()


def get_cuda_uuid(device: torch.device) -> str:
    """The name by which `nvidia-smi` knows the device, whatever CUDA_VISIBLE_DEVICES says."""
    return f"GPU-{torch.cuda.get_device_properties(device).uuid}"


def get_free_memory(device: torch.device) -> int:
    """The free bytes of the device's own memory; 0 for a device that shares the host's."""
    return torch.cuda.mem_get_info(device)[0] if is_cuda(device) else 0


def has_native_bfloat16(device: torch.device) -> bool:
    """Whether bfloat16 has hardware instructions. Emulated, it is several times slower than float32."""
    if is_cuda(device):
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and any(map(torch.cpu.get_capabilities().get, CPU_BFLOAT16_INSTRUCTIONS))


def select_training_dtype(device: torch.device, precision: str = "auto") -> torch.dtype:
    """For "auto": bfloat16 where it is native, float16 on other CUDA devices, and float32 elsewhere."""
    if precision not in PRECISIONS:
        raise UserError(f"optim_wrapper.precision is {precision!r}; choose from {', '.join(PRECISIONS)}.")
    if precision != "auto":
        return getattr(torch, precision)
    if has_native_bfloat16(device):
        return torch.bfloat16
    return torch.float16 if is_cuda(device) else torch.float32


def select_inference_dtype(device: torch.device) -> torch.dtype:
    """The fastest dtype for a forward pass. CUDA gets float16, which has three more bits than bfloat16."""
    return torch.float16 if is_cuda(device) else select_training_dtype(device)


def get_rounding_error(device: torch.device, dtype: torch.dtype) -> float:
    """The relative precision of a convolution's operands. On CUDA, float32 ones are rounded to TF32."""
    operand_dtype = torch.float16 if is_cuda(device) and dtype == torch.float32 else dtype
    return torch.finfo(operand_dtype).eps / 2


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Mixed precision in `dtype`, or none for float32. The weight cache is off, since a graph cannot hold it."""
    is_mixed = dtype in (torch.float16, torch.bfloat16)
    return torch.autocast(device.type, dtype if is_mixed else None, enabled=is_mixed, cache_enabled=False)


def can_compile(device: torch.device) -> bool:
    """Whether the tools that `torch.compile` needs for this device are installed."""
    if is_cuda(device):
        has_c_compiler = any(map(shutil.which, [os.environ.get("CC", "gcc"), "clang"]))
        return has_c_compiler and importlib.util.find_spec("triton") is not None
    return device.type == "cpu" and shutil.which(os.environ.get("CXX", "g++")) is not None


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """A copy of `array` on the device. On CUDA the host does not wait for the work that is queued there."""
    tensor = torch.from_numpy(np.array(array))
    if is_cuda(device):
        return tensor.pin_memory().to(device, non_blocking=True)
    # From unpinned memory, a non-blocking copy may read the source after it has been freed.
    return tensor.to(device)

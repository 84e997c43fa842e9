"""Whether this machine can have a GPU, without the seconds that importing torch takes. `device.py` selects one."""

import ctypes
import platform
import sys
from pathlib import Path

ROCM_DEVICE_FILE = Path("/dev/kfd")


def has_gpu_driver() -> bool:
    """False only if PyTorch would find no GPU. No driver is initialised, so a forked process can still use it."""
    if sys.platform == "darwin":
        return platform.machine() == "arm64"
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return ROCM_DEVICE_FILE.exists()
    return True

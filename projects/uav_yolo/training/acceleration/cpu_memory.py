"""Avoiding page faults while training on a CPU."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

# The parameters of glibc's malloc.h, and their documented defaults.
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
DEFAULT_TRIM_THRESHOLD, DEFAULT_MMAP_MAX = 128 * 1024, 65_536


@contextmanager
def retain_freed_memory(device: torch.device) -> Iterator[None]:
    """By default glibc maps every large tensor afresh, and the kernel zeroes it again, in every step."""
    if device.type != "cpu" or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        libc.mallopt(M_MMAP_MAX, DEFAULT_MMAP_MAX)
        libc.mallopt(M_TRIM_THRESHOLD, DEFAULT_TRIM_THRESHOLD)
        libc.malloc_trim(0)

"""Vectorised sorting and grouping. A group is a sequence of equal adjacent values."""

import numpy as np


def argsort_by_two_keys(primary: np.ndarray, secondary: np.ndarray) -> np.ndarray:
    """A stable sort."""
    # NumPy sorts complex numbers by real part first and, unlike lexsort, is faster on nearly sorted keys.
    keys = np.empty(len(primary), np.complex128)
    keys.real, keys.imag = primary, secondary
    return keys.argsort(kind="stable")


def mark_group_starts(values: np.ndarray) -> np.ndarray:
    """The mask of the entries that differ from their predecessor."""
    is_start = np.ones(len(values), bool)
    is_start[1:] = values[1:] != values[:-1]
    return is_start


def compute_ranks_in_groups(values: np.ndarray) -> np.ndarray:
    """Each entry's index within its group."""
    indices = np.arange(len(values))
    group_starts = np.maximum.accumulate(indices * mark_group_starts(values))
    return indices - group_starts

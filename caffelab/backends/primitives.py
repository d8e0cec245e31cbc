"""The few array operations that differ between NumPy and CuPy. im2col and col2im are in `columns`."""

import numpy as np

from ..arrays import Array
from .cpu.layout_conversion import copy_into
from .cpu.matmul import add_parallel_matmul, parallel_matmul
from .device import get_array_device
from .host_memory import is_on_gpu
from .summation import matmul


def multiply_matrices(a: Array, b: Array) -> Array:
    """Return `a @ b` for two matrices on the same device."""
    return matmul(a, b) if is_on_gpu(a) else parallel_matmul(a, b)


def add_matrix_product(total: Array, a: Array, b: Array) -> None:
    """Add `a @ b` to `total`. On the host, that needs no temporary array of its size."""
    if is_on_gpu(total):
        total += matmul(a, b)
    else:
        add_parallel_matmul(total, a, b)


def make_contiguous(x: Array) -> Array:
    """Return `x` in C order. A kernel's top is channels-last, which NumPy transposes several times more slowly."""
    if x.flags.c_contiguous:
        return x
    if is_on_gpu(x):
        return x.copy(order="C")
    copy_into(result := np.empty(x.shape, x.dtype), x)
    return result


def scatter_last(target: Array, indices: Array, values: Array) -> None:
    """Set target[indices] = values, for 1-D arrays. If an index is repeated, its last value is stored."""
    if is_on_gpu(target):  # A GPU stores an arbitrary one of the values, so each is replaced by the last.
        xp = get_array_device(target).xp
        last_positions = xp.zeros(len(target), xp.int32)
        xp.maximum.at(last_positions, indices, xp.arange(len(indices), dtype=xp.int32))
        values = values[last_positions[indices]]
    target[indices] = values

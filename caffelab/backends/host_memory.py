"""Cache-aligned host arrays, and the test that tells a GPU array from a host array."""

import sys
import weakref
from ctypes import c_size_t

import numpy as np
from numpy.typing import DTypeLike

from ..arrays import Array
from ..machine import check_array
from .memory import CACHE_LINE_FLOATS

# In NumPy's C ABI, an array's data pointer follows the object's header. `array.ctypes.data` takes ten times as long.
_DATA_POINTER_OFFSET = object.__basicsize__


def is_on_gpu(array: object) -> bool:
    """Return whether `array` is a CuPy array, without importing CuPy."""
    return isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))


def get_address(array: Array) -> int:
    """Return the address of a host array's first element, in units of 4 bytes."""
    assert isinstance(array, np.ndarray)
    return c_size_t.from_address(id(array) + _DATA_POINTER_OFFSET).value // 4


def allocate_aligned(count: int, dtype: DTypeLike = np.float32) -> Array:
    """Return an uninitialised array of `count` elements of `dtype` that starts on a cache line."""
    check_array((count,), dtype, "The kernels' memory")
    block = np.empty(count + CACHE_LINE_FLOATS, dtype)
    start = -get_address(block) % CACHE_LINE_FLOATS * 4 // block.itemsize
    return block[start : start + count]


class BufferPool:
    """Reuses a block of memory once no array refers to it, which saves a page fault for each 4 kB."""

    def __init__(self) -> None:
        # At most two blocks, each with its current array: a net's, and that of a copy or an edit of the net.
        self._blocks: list[tuple[Array, weakref.ref[Array]]] = []

    def acquire(self, count: int) -> Array:
        """Return `count` uninitialised floats. They go back to the pool when the array and its views are freed."""
        if self._blocks:
            last, array_ref = self._blocks[-1]
            if len(last) == count and array_ref() is None and len(self._blocks) == 1:  # the case of a repeated pass
                self._blocks[0] = last, weakref.ref(array := np.frombuffer(last.data, np.float32))
                return array
        free_blocks = [block for block, array_ref in self._blocks if array_ref() is None]
        block = next((block for block in free_blocks if count <= len(block) <= 1.1 * count), None)
        self._blocks = [entry for entry in self._blocks if entry[1]() is not None][-1:]
        free_blocks.clear()
        block = allocate_aligned(count) if block is None else block
        # A view keeps alive the array that owns its memory. The buffer protocol makes this array the owner.
        array = np.frombuffer(block[:count].data, np.float32)
        self._blocks.append((block, weakref.ref(array)))
        return array

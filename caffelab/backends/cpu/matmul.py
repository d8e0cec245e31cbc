"""Parallel matrix products on the kernels' thread pool.

BLAS's own threads spin for tens of milliseconds after a call, which halves the speed of the kernels that run next.
So BLAS is limited to one thread here, and the columns are divided among the pool's threads.
"""

import threading
from collections.abc import Callable
from functools import cache
from math import ceil
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from ...arrays import Array
from ..summation import matmul
from .thread_pool import parallel_for

_MAX_CHUNK_COUNT = 8
_BLOCK_SIZE = 1 << 16  # elements
_WORK_PER_CHUNK = 4_000_000  # multiply-adds
_MIN_COSTED_ROWS = 16  # A product with fewer rows is memory-bound, and takes as long.
_MIN_THREADED_WORK = 8192  # multiply-adds. No BLAS starts threads below this.
_thread_limit_lock = threading.Lock()  # BLAS's thread count is process-wide.


@cache
def _find_blas_libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def parallel_matmul(a: Array, b: Array) -> Array:
    """Return `a @ b` for two host matrices."""
    if a.size * b.shape[1] < _MIN_THREADED_WORK:
        return matmul(a, b)
    result = np.empty((len(a), b.shape[1]), np.result_type(a, b))
    # BLAS packs all of `a` again for each chunk, so the chunk count doubles only for eight times the work.
    work_units = max(len(a), _MIN_COSTED_ROWS) * b.size // _WORK_PER_CHUNK
    chunk_count = min(_MAX_CHUNK_COUNT, 2 ** ceil(work_units.bit_length() / 3))
    chunk_width = max(-(-b.shape[1] // chunk_count), 1)

    def multiply_chunk(start: int) -> None:
        with np.errstate(all="ignore"):
            matmul(a, b[:, start : start + chunk_width], out=result[:, start : start + chunk_width])

    _run_single_threaded(multiply_chunk, range(0, b.shape[1], chunk_width))
    return result


def add_parallel_matmul(total: Array, a: Array, b: Array) -> None:
    """Add `a @ b` to the host matrix `total`, in blocks of rows whose products stay in the cache."""
    block_rows = max(_BLOCK_SIZE // total.shape[1], len(b), 1)  # BLAS packs all of `b` again for each block.

    def add_block(start: int) -> None:
        with np.errstate(all="ignore"):
            left = a[start : start + block_rows]
            total[start : start + block_rows] += left * b if len(b) == 1 else matmul(left, b)

    _run_single_threaded(add_block, range(0, len(a), block_rows))


def _run_single_threaded(function: Callable[[int], None], indices: range) -> None:
    """Call `parallel_for` with BLAS limited to one thread."""
    with _thread_limit_lock:
        thread_counts = [(library, library.get_num_threads()) for library in _find_blas_libraries()]
        try:
            for library, _ in thread_counts:
                library.set_num_threads(1)
            parallel_for(function, indices)
        finally:
            for library, thread_count in thread_counts:
                library.set_num_threads(thread_count)

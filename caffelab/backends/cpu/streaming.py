"""Prefetching for loops that walk down a few rows, one vector of columns at a time.

The hardware prefetcher follows that order poorly. So each vector prefetches an equal share of some later rows, which
keeps memory busy during the arithmetic.
"""

from typing import Any

from numba import types

from ..memory import CACHE_LINE_FLOATS
from .jit import inline
from .row_batches import BATCH_ROWS
from .simd import LANES, emit_pointer, emit_prefetch, llvm_intrinsic
from .sizes import ROW_GROUP_SIZE

PREFETCH_ROWS = 2 * BATCH_ROWS  # how far ahead a loop over batches of rows prefetches


def _make_prefetcher(row_count: int) -> Any:
    line_count = row_count * LANES // CACHE_LINE_FLOATS

    @llvm_intrinsic(types.void, types.int64, types.int64)
    def prefetch_lines(builder: Any, address: Any, step: Any) -> None:
        pointer = emit_pointer(builder, address)
        for _ in range(line_count):
            emit_prefetch(builder, pointer)
            pointer = builder.gep(pointer, [step])

    @inline
    def prefetch_share(address: int, pitch: int, columns: int, column: int) -> None:
        """Prefetch the share of the vector at `column` in the `row_count` × `columns` matrix at `address`."""
        if pitch <= columns + CACHE_LINE_FLOATS:  # The order of the addresses is the fastest.
            prefetch_lines(address + column * row_count, CACHE_LINE_FLOATS)
        else:
            first_row = column % CACHE_LINE_FLOATS * row_count // CACHE_LINE_FLOATS
            prefetch_lines(address + first_row * pitch + column, pitch)

    return prefetch_share


prefetch_group_share, prefetch_batch_share = _make_prefetcher(ROW_GROUP_SIZE), _make_prefetcher(BATCH_ROWS)

"""A vector from each of four rows, as one value with the arithmetic operators.

The instructions of the four rows alternate. A long chain of dependent instructions on one row would fill the
processor's scheduler before the next row could start. Where fewer than four rows remain, the last one is repeated.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from .jit import inline
from .simd import (
    FLOAT,
    LANES,
    VECTOR,
    Vector,
    define_operators,
    emit_concatenation,
    emit_fma,
    emit_shuffle,
    emit_sqrt,
    fill_from,
    llvm_intrinsic,
    load,
    splat,
    store,
)
from .vector_math import emit_exp, emit_lane_maximum, emit_lane_sum, emit_maximum

BATCH_ROWS = 4
Batch = Any


class _BatchType(types.Type):
    pass


BATCH = _BatchType("Batch")


@register_model(_BatchType)
class _BatchModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, ir.VectorType(FLOAT, BATCH_ROWS * LANES))


@llvm_intrinsic(BATCH, *[VECTOR] * BATCH_ROWS)
def _join(builder: Any, *rows: Any) -> Any:
    return emit_concatenation(builder, rows)


@llvm_intrinsic(types.UniTuple(VECTOR, BATCH_ROWS), BATCH)
def _split(builder: Any, batch: Any) -> Any:
    rows = [emit_shuffle(builder, batch, batch, range(i, i + LANES)) for i in range(0, BATCH_ROWS * LANES, LANES)]
    return cgutils.pack_array(builder, rows)


define_operators(BATCH)
fma_batch = llvm_intrinsic(BATCH, BATCH, BATCH, BATCH)(emit_fma)
exp_batch = llvm_intrinsic(BATCH, BATCH)(emit_exp)
sqrt_batch = llvm_intrinsic(BATCH, BATCH)(emit_sqrt)
maximum_batch = llvm_intrinsic(BATCH, BATCH, BATCH)(emit_maximum)
# Each returns the result for a row in every lane of that row.
sum_batch_lanes = llvm_intrinsic(BATCH, BATCH)(emit_lane_sum)
find_batch_maxima = llvm_intrinsic(BATCH, BATCH)(emit_lane_maximum)


@inline
def repeat_vector(vector: Vector) -> Batch:
    return _join(vector, vector, vector, vector)


@inline
def splat_batch(value: float) -> Batch:
    return repeat_vector(splat(value))


@inline
def _get_addresses(address: int, pitch: int, row_count: int) -> tuple[int, int, int]:
    last = row_count - 1
    return address + min(1, last) * pitch, address + min(2, last) * pitch, address + min(3, last) * pitch


@inline
def load_batch(address: int, pitch: int, row_count: int, lanes: int) -> Batch:
    """Load up to `lanes` floats from each of up to `row_count` rows. The remaining lanes are zero."""
    b, c, d = _get_addresses(address, pitch, row_count)
    if lanes >= LANES:
        return _join(load(address, LANES), load(b, LANES), load(c, LANES), load(d, LANES))
    return _join(load(address, lanes), load(b, lanes), load(c, lanes), load(d, lanes))


@inline
def store_batch(address: int, pitch: int, row_count: int, lanes: int, batch: Batch) -> None:
    """Store up to `lanes` lanes in each of up to `row_count` rows."""
    (b, c, d), rows = _get_addresses(address, pitch, row_count), _split(batch)
    store(d, lanes, rows[3])
    store(c, lanes, rows[2])
    store(b, lanes, rows[1])
    store(address, lanes, rows[0])


@inline
def fill_batch_from(batch: Batch, lanes: int, filler: float) -> Batch:
    """Return the first `lanes` lanes of each row, and `filler` in the others."""
    if lanes >= LANES:
        return batch
    (a, b, c, d), rest = _split(batch), splat(filler)
    return _join(
        fill_from(a, lanes, rest), fill_from(b, lanes, rest), fill_from(c, lanes, rest), fill_from(d, lanes, rest)
    )


@inline
def sum_batch_rows(batch: Batch, row_count: int) -> Vector:
    """Return the sum of up to `row_count` rows."""
    a, b, c, d = _split(batch)
    if row_count >= BATCH_ROWS:
        return (a + b) + (c + d)
    return a if row_count == 1 else a + b if row_count == 2 else a + b + c

"""Long sums in kernels: float32 partial sums are periodically moved, or spilled, into float64 totals.

A sum of up to MAX_FLOAT32_TERMS terms never spills, so the usual sizes cost only a counter.
"""

from ..summation import MAX_FLOAT32_TERMS
from .jit import inline, noinline
from .simd import LANES, add_float64, clear_float64, load, load_float64, splat, store
from .sizes import SPILL_OFFSET

# A matrix of float32 partial sums: its address, row count, pitch and column count.
Accumulators = tuple[int, int, int, int]


@noinline
def _spill(accumulators: Accumulators, totals: int, is_first: int, is_last: int) -> None:
    """totals += accumulators. Then set `accumulators` to zero or, with `is_last`, to the totals."""
    address, row_count, pitch, column_count = accumulators
    for row in range(address, address + row_count * pitch, pitch):
        for column in range(0, column_count, LANES):
            if is_first:
                clear_float64(totals)
            add_float64(totals, load(row + column, column_count - column))
            store(row + column, column_count - column, load_float64(totals) if is_last else splat(0))
            totals += 2 * LANES


@inline
def begin_term(term_count: int, accumulators: Accumulators, scratch: int) -> None:
    """Call before each addition to `accumulators`. `term_count` is the number of earlier additions."""
    if term_count and term_count % MAX_FLOAT32_TERMS == 0:
        _spill(accumulators, scratch + SPILL_OFFSET, term_count == MAX_FLOAT32_TERMS, False)


@inline
def end_sum(term_count: int, accumulators: Accumulators, scratch: int) -> None:
    """Call after all `term_count` additions. `accumulators` then holds the whole sums."""
    if term_count > MAX_FLOAT32_TERMS:
        _spill(accumulators, scratch + SPILL_OFFSET, False, True)

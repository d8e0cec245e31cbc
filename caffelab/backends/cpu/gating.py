"""Multiplying a block of a kernel's input by a factor for each sample and channel, as in squeeze-excitation.

Kernels call it by address, so that only a net with such a gate compiles it.
"""

from typing import NamedTuple, SupportsIndex

from ..memory import NULL_OFFSET
from .formulas import Rows
from .jit import inline, make_indirect_call
from .records import Address
from .simd import LANES, load, store
from .sizes import ROW_GROUP_SIZE


class Gate(NamedTuple):
    """A row of factors for each sample, or null. See `KernelInput`."""

    address: Address = NULL_OFFSET
    pitch: int = 0
    function: SupportsIndex = 0  # the address of `apply_gate`


@inline
def _multiply_rows(src: Rows, dst: Rows, row_count: int, factors: int, columns: int) -> None:
    """dst = src · the row at `factors`, which stays in registers two vectors at a time."""
    paired_columns = columns & -2 * LANES
    for i in range(0, paired_columns, 2 * LANES):
        source, target = src[0] + i, dst[0] + i
        low, high = load(factors + i, LANES), load(factors + i + LANES, LANES)
        for _ in range(row_count):
            store(target, LANES, load(source, LANES) * low)
            store(target + LANES, LANES, load(source + LANES, LANES) * high)
            source, target = source + src[1], target + dst[1]
    for i in range(paired_columns, columns, LANES):
        source, target, lanes = src[0] + i, dst[0] + i, columns - i
        for _ in range(row_count):
            store(target, lanes, load(source, lanes) * load(factors + i, lanes))
            source, target = source + src[1], target + dst[1]


def apply_gate(gate: Gate, area: int, block: tuple[int, int, int, int], src: Rows, dst: Rows) -> None:
    """dst = src · the factors of each row's sample, which has `area` rows.

    Both matrices hold `block` of the input: its first row, row count, first column and column count.
    """
    (first_row, rows, first_column, columns), row = block, 0
    while row < rows:
        sample, pixel = divmod(first_row + row, area)
        factors = gate.address + sample * gate.pitch + first_column
        stop = min(rows, row + area - pixel)
        for first in range(row, stop, ROW_GROUP_SIZE):
            source, target = (src[0] + first * src[1], src[1]), (dst[0] + first * dst[1], dst[1])
            _multiply_rows(source, target, min(ROW_GROUP_SIZE, stop - first), factors, columns)
        row = stop


call_gate = make_indirect_call(apply_gate)  # It takes `gate.function` first.

"""The kernel that transforms packed 3×3 filters into their 4×4 Winograd components."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ..host_memory import allocate_aligned, get_address
from ..memory import BufferOffset
from .arguments import TaskGrid
from .indexing import get_block
from .instruction_table import InstructionTable
from .jit import inline
from .program import ELEMENT_COST
from .records import Address
from .simd import LANES, Vector, load, splat, store
from .sizes import PANEL_WIDTH, WINOGRAD_COMPONENTS

_TAP_COUNT = 9
_BLOCK_COLUMNS = 1024


class TransformFiltersArguments(NamedTuple):
    grid: TaskGrid  # panels × the elements of one tap, which fill whole vectors
    taps: Address
    components: Address


@inline
def _transform_axis(first: Vector, middle: Vector, last: Vector) -> tuple[Vector, Vector, Vector, Vector]:
    """Return G · (first, middle, last)."""
    half_ends, half_middle = (first + last) * splat(0.5), middle * splat(0.5)
    return first, half_ends + half_middle, half_ends - half_middle, last


@inline
def _transform_column(source: int, step: int) -> tuple[Vector, Vector, Vector, Vector]:
    return _transform_axis(load(source, LANES), load(source + step, LANES), load(source + 2 * step, LANES))


def transform_filters(args: TransformFiltersArguments, task: int, scratch: int) -> None:
    """components = G g Gᵀ for each filter g: along its columns first, and then along its rows.

    It writes one row of components at a time, since sixteen streams at one pitch would share a cache set.
    """
    (panel, _, first, count), pitch = get_block(args.grid, task), args.grid.column_count
    taps, components = args.taps + panel * _TAP_COUNT * pitch, args.components + panel * WINOGRAD_COMPONENTS * pitch
    for row in range(4):
        for i in range(first, first + count, LANES):
            left, middle = _transform_column(taps + i, 3 * pitch), _transform_column(taps + pitch + i, 3 * pitch)
            right = _transform_column(taps + 2 * pitch + i, 3 * pitch)
            results = _transform_axis(left[row], middle[row], right[row])
            for column in range(4):
                store(components + (4 * row + column) * pitch + i, LANES, results[column])


def transform_packed_filters(packed: Array, input_count: int) -> Array:
    """Return panels × components × inputs × PANEL_WIDTH for `packed`, which has taps in place of the components."""
    components, tap_size = allocate_aligned(len(packed) // _TAP_COUNT * WINOGRAD_COMPONENTS), input_count * PANEL_WIDTH
    table = _build_table(len(packed) // (_TAP_COUNT * tap_size), tap_size)
    table.run(np.array([get_address(packed), get_address(components), 0]))
    return components


@lru_cache(256)
def _build_table(panel_count: int, tap_size: int) -> InstructionTable:
    table, grid = InstructionTable(), TaskGrid(panel_count, tap_size, 1, _BLOCK_COLUMNS)
    work = ELEMENT_COST * (_TAP_COUNT + WINOGRAD_COMPONENTS) * panel_count * tap_size
    table.append(transform_filters, TransformFiltersArguments(grid, BufferOffset(0), BufferOffset(1)), work)
    return table

"""The kernel that interleaves a few rows, as in loading an RGB input or in shuffling two groups of channels."""

from collections.abc import Callable
from math import ceil
from typing import Any, NamedTuple

from numba import types

from ..memory import ArrayView
from .arguments import Matrix, TaskGrid
from .indexing import get_block
from .simd import FLOATS, LANES, emit_concatenation, emit_pointer, emit_shuffle, llvm_intrinsic

_ROW_COUNTS = (2, 3, 4)
_TASK_COLUMNS = 2048  # in all the matrices of one task


class InterleaveArguments(NamedTuple):
    grid: TaskGrid  # matrices × columns
    row_count: int
    row_stride: int  # in the source
    source: Matrix  # The pitches are from one matrix to the next.
    target: Matrix


@llvm_intrinsic(types.void, *[types.int64] * 4)
def _interleave_vectors(builder: Any, row_count: Any, source: Any, row_stride: Any, target: Any) -> None:
    """Store one vector from each of `row_count` rows, column by column."""
    for count in _ROW_COUNTS:
        with builder.if_then(builder.icmp_signed("==", row_count, row_count.type(count))):
            addresses = (builder.add(source, builder.mul(row_stride, source.type(row % count))) for row in range(4))
            rows = [builder.load(emit_pointer(builder, address, FLOATS), align=4) for address in addresses]
            matrix = emit_concatenation(builder, rows)
            lanes = [row * LANES + lane for lane in range(LANES) for row in range(count)]
            result = emit_shuffle(builder, matrix, matrix, lanes)
            builder.store(result, emit_pointer(builder, target, result.type), align=4)


def interleave(args: InterleaveArguments, task: int, scratch: int) -> None:
    """target[matrix][column][row] = source[matrix][row][column]. The last vector of a row overlaps the one before."""
    first_matrix, matrix_count, first_column, columns = get_block(args.grid, task)
    row_count, row_stride, last_column = args.row_count, args.row_stride, args.grid.column_count - LANES
    for matrix in range(first_matrix, first_matrix + matrix_count):
        source = args.source.address + matrix * args.source.pitch
        target = args.target.address + matrix * args.target.pitch
        for next_column in range(first_column, first_column + columns, LANES):
            column = min(next_column, last_column)
            _interleave_vectors(row_count, source + column, row_stride, target + column * row_count)


def match_interleaving(source: ArrayView, target: ArrayView) -> tuple[Callable[..., None], InterleaveArguments] | None:
    """If this kernel can copy `source` to `target`, whose axes are merged, return it and its arguments."""
    if len(source.shape) not in (2, 3):
        return None
    matrix_count, columns, row_count = (1, *source.shape)[-3:]
    if (
        row_count not in _ROW_COUNTS
        or columns < LANES
        or (source.strides[-2], *target.strides[-2:]) != (1, row_count, 1)
    ):
        return None
    grid = TaskGrid(matrix_count, columns, ceil(_TASK_COLUMNS / columns), _TASK_COLUMNS)
    matrices = (Matrix(view.start, view.strides[0]) for view in (source, target))
    return interleave, InterleaveArguments(grid, row_count, source.strides[-1], *matrices)

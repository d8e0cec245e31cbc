"""The product of two batches of strided matrices, neither of which is packed in advance."""

from typing import NamedTuple

from .arguments import BatchGrid
from .indexing import get_block
from .jit import inline, noinline
from .microkernel import get_addend, multiply_im2col, multiply_transposed
from .simd import LANES, load, splat, store, store_transposed
from .sizes import BLOCK_DEPTH, IM2COL_PITCH, OPERAND_OFFSET, PANEL_WIDTH, RESULT_OFFSET, RESULT_PITCH
from .spilling import begin_term, end_sum
from .tiles import Matrices, get_element
from .vector_ops import store_or_add

_TRANSPOSITION_OFFSET = OPERAND_OFFSET + BLOCK_DEPTH * PANEL_WIDTH


class MultiplyBatchesArguments(NamedTuple):
    grid: BatchGrid
    tasks_per_matrix: int
    depth: int
    a: Matrices
    b: Matrices
    c: Matrices  # with contiguous rows
    scale: float
    accumulate: int


@noinline
def _copy_rows(src: int, src_pitch: int, dst: int, dst_pitch: int, rows: int, columns: int) -> None:
    """Copy a matrix to scratch, with zeros up to the end of each row's last vector."""
    for row in range(rows):
        for i in range(0, columns, LANES):
            store(dst + row * dst_pitch + i, LANES, load(src + row * src_pitch + i, columns - i))


@inline
def _pack_panel(b: Matrices, source: int, depth: int, columns: int, scratch: int) -> None:
    """Copy depth × columns of `b` to OPERAND_OFFSET, as rows of PANEL_WIDTH."""
    panel, transposed = scratch + OPERAND_OFFSET, scratch + _TRANSPOSITION_OFFSET
    if b.column_stride == 1:
        _copy_rows(source, b.row_stride, panel, PANEL_WIDTH, depth, columns)
        return
    _copy_rows(source, b.column_stride, transposed, IM2COL_PITCH, columns, depth)
    for column in range(0, columns, LANES):
        for row in range(0, depth, LANES):
            tile, target = transposed + column * IM2COL_PITCH + row, panel + row * PANEL_WIDTH + column
            store_transposed(tile, IM2COL_PITCH, target, PANEL_WIDTH, LANES, LANES)


def multiply_batches(args: MultiplyBatchesArguments, task: int, scratch: int) -> None:
    """c (+)= scale · a · b."""
    grid, a, b, results = args.grid, args.a, args.b, scratch + RESULT_OFFSET
    matrix, block = divmod(task, args.tasks_per_matrix)
    row, rows, first_column, columns = get_block(grid.block, block)
    accumulators, panel = (results, rows, RESULT_PITCH, columns), (scratch + OPERAND_OFFSET, PANEL_WIDTH)
    prefetches = (scratch, 0, scratch, 0, scratch, 0)
    for start in range(0, args.depth, BLOCK_DEPTH):
        begin_term(start // BLOCK_DEPTH, accumulators, scratch)
        depth, left = min(BLOCK_DEPTH, args.depth - start), get_element(a, matrix, row, start)
        if a.column_stride == 1:
            _copy_rows(left, a.row_stride, scratch, IM2COL_PITCH, rows, depth)
        right = get_element(b, matrix, start, first_column)
        for column in range(0, columns, PANEL_WIDTH):
            _pack_panel(b, right + column * b.column_stride, depth, min(PANEL_WIDTH, columns - column), scratch)
            size, c = (rows, depth, columns - column), (results + column, RESULT_PITCH)
            if a.column_stride == 1:
                multiply_im2col(size, (scratch, IM2COL_PITCH), panel, c, get_addend(c, start), prefetches)
            else:
                multiply_transposed(size, (left, a.column_stride), panel, c, get_addend(c, start), prefetches)
    end_sum((args.depth + BLOCK_DEPTH - 1) // BLOCK_DEPTH, accumulators, scratch)
    target, scale = get_element(args.c, matrix, row, first_column), splat(args.scale)
    for source in range(results, results + rows * RESULT_PITCH, RESULT_PITCH):
        for i in range(0, columns, LANES):
            store_or_add(target + i, columns - i, load(source + i, LANES) * scale, args.accumulate)
        target += args.c.row_stride

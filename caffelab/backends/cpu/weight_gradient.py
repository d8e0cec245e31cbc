"""A convolution's weight gradient, as the product of the transposed top diff with blocks of the im2col matrix."""

from typing import NamedTuple

from .arguments import BatchGrid, Input, Matrix
from .im2col import is_pointwise, load_im2col_block
from .indexing import get_block
from .jit import inline, noinline
from .microkernel import get_addend, multiply_transposed
from .simd import LANES, load
from .sizes import BLOCK_DEPTH, PANEL_WIDTH, RESULT_PITCH
from .sparse_microkernel import choose_sparse_width, mark_nonzeros, multiply_sparse_transposed
from .vector_ops import store_or_add

# Scratch holds a block of the im2col matrix, then the sums of a last panel that is not whole.
_PARTIAL_PANEL_OFFSET = BLOCK_DEPTH * RESULT_PITCH
_BLOCK_FILTERS = 128  # whose part of dy stays in the cache from panel to panel


class WeightGradientOperands(NamedTuple):
    x: Input
    dy: Matrix
    filter_count: int
    dw: Matrix  # `filter_count` rows for each range of pixels
    accumulate: int


class WeightGradientArguments(NamedTuple):
    grid: BatchGrid  # filters × im2col columns, for each range of pixels
    tasks_per_range: int
    pixel_count: int
    pixels_per_range: int
    operands: WeightGradientOperands


@inline
def _choose_block_size(count: int, maximum: int) -> int:
    """Return the size of the fewest equal blocks of up to `maximum` that cover `count`."""
    block_count = (count + maximum - 1) // maximum
    return (count + block_count - 1) // block_count


@noinline
def compute_weight_gradient_block(
    operands: WeightGradientOperands,
    pixels: tuple[int, int],
    filters: tuple[int, int],
    columns: tuple[int, int],
    dw: int,
    scratch: int,
) -> None:
    """dw[filters, columns] (+)= dy[pixels, filters]ᵀ · im2col(x)[pixels, columns]. Each range is (start, count).

    The microkernel adds to `dw` itself, so that its arithmetic hides the traffic to memory.
    """
    (first_pixel, pixel_count), (first_filter, filter_count), (first_column, column_count) = pixels, filters, columns
    x, dy_pitch, dw_pitch = operands.x, operands.dy.pitch, operands.dw.pitch
    dw, direct_columns = dw + first_filter * dw_pitch + first_column, column_count // PANEL_WIDTH * PANEL_WIDTH
    depth, x_pitch = _choose_block_size(pixel_count, BLOCK_DEPTH), x.pitch * is_pointwise(x.geometry)
    block_filters = _choose_block_size(filter_count, _BLOCK_FILTERS)
    for start in range(0, pixel_count, depth):
        row, rows = first_pixel + start, min(depth, pixel_count - start)
        load_im2col_block(x, row, rows, first_column, column_count, scratch, RESULT_PITCH)
        next_x = x.address + (row + rows) * x.pitch + first_column
        for index in range(0, filter_count, block_filters):
            count, is_last = min(block_filters, filter_count - index), index + block_filters >= filter_count
            dy = operands.dy.address + row * dy_pitch + first_filter + index
            next_dy = dy - index + rows * dy_pitch if is_last else dy + count
            next_dw = dw if is_last else dw + (index + count) * dw_pitch
            a, panel = (dy, 1, dy_pitch), 0
            sparse_columns = direct_columns * mark_nonzeros((count, rows, direct_columns), a, scratch)
            while panel < column_count:
                width = choose_sparse_width(sparse_columns - panel) or PANEL_WIDTH
                if column_count < block_filters:  # Each panel prefetches twice its width of dy.
                    next_a = next_dy + 2 * panel
                    prefetches = (next_x + panel, x_pitch * is_last, next_a, dy_pitch, next_a + width, dy_pitch)
                else:  # The last panels prefetch dy, and the very last one the first panel of the next block of dw.
                    dy_column = panel - (column_count - block_filters)
                    c_pitch, a_pitch = dw_pitch * (panel + width >= column_count), dy_pitch * (dy_column + width > 0)
                    prefetches = (next_x + panel, x_pitch * is_last, next_dy + dy_column, a_pitch, next_dw, c_pitch)
                b, c = (scratch + panel, RESULT_PITCH), (dw + index * dw_pitch + panel, dw_pitch)
                if panel == direct_columns:
                    c = (scratch + _PARTIAL_PANEL_OFFSET + index * PANEL_WIDTH, PANEL_WIDTH)
                addend = get_addend(c, start or (operands.accumulate and panel < direct_columns))
                if width == PANEL_WIDTH:
                    multiply_transposed((count, rows, column_count - panel), (dy, dy_pitch), b, c, addend, prefetches)
                else:
                    panels = (b[0], PANEL_WIDTH, b[0])
                    if not multiply_sparse_transposed((count, rows, width), a, panels, c, addend, prefetches, scratch):
                        sparse_columns = width = 0
                panel += width
    for index in range(filter_count):
        source, target = scratch + _PARTIAL_PANEL_OFFSET + index * PANEL_WIDTH - direct_columns, dw + index * dw_pitch
        for i in range(direct_columns, column_count, LANES):
            store_or_add(target + i, column_count - i, load(source + i, LANES), operands.accumulate)


def compute_weight_gradient(args: WeightGradientArguments, task: int, scratch: int) -> None:
    """dw[range of pixels] (+)= dyᵀ · im2col(x), over the pixels of that range."""
    operands, (range_index, block) = args.operands, divmod(task, args.tasks_per_range)
    first_filter, filters, first_column, columns = get_block(args.grid.block, block)
    first_pixel = range_index * args.pixels_per_range
    pixels = (first_pixel, min(args.pixels_per_range, args.pixel_count - first_pixel))
    dw = operands.dw.address + range_index * operands.filter_count * operands.dw.pitch
    compute_weight_gradient_block(operands, pixels, (first_filter, filters), (first_column, columns), dw, scratch)

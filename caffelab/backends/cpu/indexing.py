"""Index arithmetic for kernels."""

from .arguments import TaskGrid
from .jit import inline


@inline
def get_block(grid: TaskGrid, task: int) -> tuple[int, int, int, int]:
    """Return the first row, row count, first column and column count of the block that `task` processes."""
    column_blocks = (grid.column_count + grid.block_columns - 1) // grid.block_columns
    block, is_tail = (task >> 1, task & 1) if grid.tail_rows else (task, 0)
    row, column = block // column_blocks * grid.block_rows, block % column_blocks * grid.block_columns
    rows, columns = min(grid.block_rows, grid.row_count - row) - grid.tail_rows, grid.column_count - column
    if is_tail:
        row, rows = row + rows, grid.tail_rows
    return row, rows, column, min(grid.block_columns, columns)


@inline
def unravel_pixel(index: int, height: int, width: int) -> tuple[int, int, int]:
    """Return the (sample, y, x) of the pixel with the flat `index`."""
    line = index // width
    return line // height, line % height, index % width


@inline
def wrap_position(sample: int, y: int, x: int, height: int, width: int) -> tuple[int, int, int]:
    """Return (sample, y, x), or the start of the next line of pixels if `x` has reached `width`."""
    if x < width:
        return sample, y, x
    return (sample, y + 1, 0) if y + 1 < height else (sample + 1, 0, 0)


@inline
def get_valid_range(start: int, step: int, length: int, count: int) -> tuple[int, int]:
    """Return the range of the i in [0, count) for which 0 <= start + i · step < length."""
    if step <= 2:  # Division is slow.
        first, stop = (step - 1 - start) >> (step - 1), (length + step - 1 - start) >> (step - 1)
    else:
        first, stop = -(start // step), -((start - length) // step)
    first = min(max(first, 0), count)
    return first, max(min(stop, count), first)

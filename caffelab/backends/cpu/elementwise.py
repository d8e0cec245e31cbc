"""Kernels that copy, zero and sum tensors."""

from typing import NamedTuple

from .arguments import Input, Matrix, Output, TaskGrid
from .epilogue import reset_partial_sums, store_rows
from .im2col import load_im2col_block
from .indexing import get_block
from .records import Address
from .simd import LANES, load, splat
from .sizes import ROW_GROUP_SIZE
from .spilling import begin_term, end_sum
from .streaming import prefetch_group_share
from .vector_ops import add_to, store_zeros


class CopyArguments(NamedTuple):
    grid: TaskGrid  # pixels × channels
    x: Input
    y: Output


def copy(args: CopyArguments, task: int, scratch: int) -> None:
    """y = x, through the fused operation and the epilogue."""
    row, rows, first_channel, channels = get_block(args.grid, task)
    x, y, stop = args.x, args.y, row + rows
    sums = reset_partial_sums(y, args.grid, row, first_channel, channels)
    if not x.fusion.coefficients and channels % LANES == 0:
        store_rows(y, x.address + row * x.pitch + first_channel, x.pitch, row, rows, first_channel, channels, sums)
        return
    pitch = (channels + LANES - 1) // LANES * LANES
    for start in range(row, stop, ROW_GROUP_SIZE):
        count = min(ROW_GROUP_SIZE, stop - start)
        load_im2col_block(x, start, count, first_channel, channels, scratch, pitch)
        store_rows(y, scratch, pitch, start, count, first_channel, channels, sums)


class AddRowsArguments(NamedTuple):
    grid: TaskGrid  # the shape of `src`, with all rows in one block
    src: Matrix
    scale: Address  # a factor for each column, or null
    dst: Address


def add_rows(args: AddRowsArguments, task: int, scratch: int) -> None:
    """dst += scale · the sum of the rows of src."""
    _, rows, first_column, columns = get_block(args.grid, task)
    accumulators = (args.dst + first_column, 1, columns, columns)
    src, pitch = args.src.address + first_column, args.src.pitch
    for start in range(0, rows, ROW_GROUP_SIZE):
        begin_term(start // ROW_GROUP_SIZE, accumulators, scratch)
        stop = min(start + ROW_GROUP_SIZE, rows)
        for i in range(0, columns, LANES):
            if stop < rows:
                prefetch_group_share(src + stop * pitch, pitch, columns, i)
            column, lanes, total = first_column + i, columns - i, splat(0)
            for row in range(start, stop):
                total = total + load(src + row * pitch + i, lanes)
            add_to(args.dst + column, lanes, total * load(args.scale + column, lanes) if args.scale else total)
    end_sum((rows + ROW_GROUP_SIZE - 1) // ROW_GROUP_SIZE, accumulators, scratch)


class FillZerosArguments(NamedTuple):
    grid: TaskGrid  # the shape of `dst`
    dst: Matrix


def fill_zeros(args: FillZerosArguments, task: int, scratch: int) -> None:
    """dst = 0."""
    first_row, rows, first_column, columns = get_block(args.grid, task)
    for row in range(first_row, first_row + rows):
        store_zeros(args.dst.address + row * args.dst.pitch + first_column, columns)

"""Kernels for operands that are broadcast or strided: sums and products, their reductions, and general copies."""

from math import nan
from typing import NamedTuple

from ..operands import COMBINE_ADD, COMBINE_DIVIDE, COMBINE_REPLACE, RowPattern
from .arguments import Input, Matrix, Output, TaskGrid
from .epilogue import reset_partial_sums, store_block, store_rows
from .formulas import Rows
from .fusion import Clamp, apply_clamp, get_clamp, is_clamp, load_coefficients, unpack_fusion
from .im2col import choose_group_size, copy_pixels, load_im2col_block
from .indexing import get_block
from .jit import inline, noinline
from .records import Address
from .simd import LANES, copy_scalars, fma, load, load_scalar, splat, store, store_scalar
from .sizes import OPERAND_OFFSET, RESULT_OFFSET, RESULT_PITCH, ROW_GROUP_SIZE
from .spilling import begin_term, end_sum
from .streaming import prefetch_group_share
from .vector_math import sum_lanes
from .vector_ops import add_to, store_or_add, store_zeros


class CombineArguments(NamedTuple):
    grid: TaskGrid  # the shape of `y`
    operation: int
    x: Input
    operand: Input  # It can have a fused operation only if it is not broadcast.
    pattern: RowPattern
    y: Output


@inline
def map_row(pattern: RowPattern, row: int) -> tuple[int, int, int]:
    """Return the operand's row for `row`, its step (0 or 1), and the number of rows for which that step holds."""
    rest, repeat = divmod(row, pattern.inner_repeats)
    rest, inner = divmod(rest, pattern.inner_rows)
    mapped = rest // pattern.middle_repeats % pattern.outer_rows * pattern.inner_rows + inner
    if pattern.inner_repeats > 1:
        return mapped, 0, pattern.inner_repeats - repeat
    return mapped, 1, pattern.inner_rows - inner


@inline
def _prepare_vectors(x: Input, rows: Rows, count: int, channel: int, lanes: int, buffer: int) -> tuple[Rows, Clamp]:
    """Return the rows of one vector of channels, and what is left to apply to them of the fused operation of `x`.

    Anything but a clamp is applied first, into `buffer`.
    """
    coefficients = load_coefficients(unpack_fusion(x.fusion), channel, lanes)
    if is_clamp(coefficients) and not x.fusion.function:
        return (rows[0] + channel, rows[1]), get_clamp(coefficients)
    copy_pixels(x.fusion, rows, (buffer, LANES, LANES), count, (channel, lanes))
    return (buffer, LANES), get_clamp(load_coefficients((0, 0, 0, nan), 0, 0))


@noinline
def combine_block(args: CombineArguments, task: int, is_cached: int, scratch: int) -> None:
    """y = x (+, · or /) operand, or operand, a few rows at a time. Unless the block `is_cached`, prefetch it."""
    y, operation, results = args.y, args.operation, scratch + RESULT_OFFSET
    row, rows, first_column, columns = get_block(args.grid, task)
    sums, stop = reset_partial_sums(y, args.grid, row, first_column, columns), row + rows
    is_direct = y.factor == 1 and not y.accumulate and not y.forward_input.address
    result_pitch = (columns + LANES - 1) // LANES * LANES
    while row < stop:
        mapped, step, count = map_row(args.pattern, row)
        count = min(count, stop - row, choose_group_size(columns) if is_cached else ROW_GROUP_SIZE)
        operand_rows = (args.operand.address + mapped * args.operand.pitch, step * args.operand.pitch)
        x_rows = operand_rows if operation == COMBINE_REPLACE else (args.x.address + row * args.x.pitch, args.x.pitch)
        targets, pitch = (y.address + row * y.pitch + first_column, y.pitch) if is_direct else (results, result_pitch)
        next_x, next_operand = x_rows[0] + count * x_rows[1], operand_rows[0] + count * operand_rows[1]
        for i in range(0, columns, LANES):
            channel, lanes, target = first_column + i, min(columns - i, LANES), targets + i
            if not is_cached:
                if operation != COMBINE_REPLACE:
                    prefetch_group_share(next_x + first_column, x_rows[1], columns, i)
                if step:
                    prefetch_group_share(next_operand + first_column, operand_rows[1], columns, i)
                if is_direct:
                    prefetch_group_share(targets + count * pitch, pitch, columns, i)
            (x, x_pitch), x_clamp = _prepare_vectors(args.x, x_rows, count, channel, lanes, scratch)
            (source, source_pitch), source_clamp = _prepare_vectors(
                args.operand, operand_rows, count, channel, lanes, scratch + OPERAND_OFFSET
            )
            if lanes == LANES and operation == COMBINE_ADD and not args.x.gate.address:  # a residual sum
                for _ in range(count):
                    value = apply_clamp(source_clamp, load(source, LANES)) + apply_clamp(x_clamp, load(x, LANES))
                    store(target, LANES, value)
                    x, source, target = x + x_pitch, source + source_pitch, target + pitch
            else:
                gate = args.x.gate
                factor = load(gate.address + mapped * gate.pitch + channel, lanes) if gate.address else splat(1)
                for _ in range(count):
                    value = apply_clamp(source_clamp, load(source, lanes))
                    if operation != COMBINE_REPLACE:
                        other = apply_clamp(x_clamp, load(x, lanes))
                        if operation == COMBINE_ADD:
                            value = fma(other, factor, value)
                        else:
                            value = other / value if operation == COMBINE_DIVIDE else value * other
                    store(target, lanes, value)
                    x, source, target = x + x_pitch, source + source_pitch, target + pitch
        if not is_direct:
            store_rows(y, results, result_pitch, row, count, first_column, columns, sums)
        row += count


def combine(args: CombineArguments, task: int, scratch: int) -> None:
    combine_block(args, task, False, scratch)


class SumRepeatsArguments(NamedTuple):
    grid: TaskGrid  # the shape of `y`. A block of rows lies within one of the pattern's outer rows.
    x: Input
    weights: Matrix  # of the shape of `x`, or null
    pattern: RowPattern
    y: Output


def sum_repeats(args: SumRepeatsArguments, task: int, scratch: int) -> None:
    """Each row of y = the sum of x · weights over the rows to which `pattern` broadcasts it."""
    pattern, weights, results = args.pattern, args.weights, scratch + RESULT_OFFSET
    first_row, rows, first_column, columns = get_block(args.grid, task)
    (outer, inner), repeats = divmod(first_row, pattern.inner_rows), pattern.inner_repeats
    for row in range(rows):
        store_zeros(results + row * RESULT_PITCH, columns)
    accumulators, term_count = (results, rows, RESULT_PITCH, columns), 0
    for repeat in range(pattern.outer_repeats * pattern.middle_repeats):
        outer_repeat, middle_repeat = divmod(repeat, pattern.middle_repeats)
        group = (outer_repeat * pattern.outer_rows + outer) * pattern.middle_repeats + middle_repeat
        first = (group * pattern.inner_rows + inner) * repeats
        index = 0
        while index < rows * repeats:
            # A group of rows adds to as many results or, if the rows repeat, to one.
            row, offset = divmod(index, repeats)
            count = min(ROW_GROUP_SIZE, repeats - offset if repeats > 1 else rows - index)
            if repeats > 1 or not index:
                begin_term(term_count, accumulators, scratch)
                term_count += 1
            start, index = first + index, index + count
            x, pitch = args.x.address + start * args.x.pitch + first_column, args.x.pitch
            next_x, factors = x + count * pitch, weights.address + start * weights.pitch + first_column
            if args.x.fusion.coefficients:
                x, pitch = scratch + OPERAND_OFFSET, RESULT_PITCH
                load_im2col_block(args.x, start, count, first_column, columns, x, pitch)
            for i in range(0, columns, LANES):
                lanes, target, total = columns - i, results + row * RESULT_PITCH + i, splat(0)
                prefetch_group_share(next_x, args.x.pitch, columns, i)
                if weights.address:
                    prefetch_group_share(factors + count * weights.pitch, weights.pitch, columns, i)
                for term in range(count):
                    factor = load(factors + term * weights.pitch + i, lanes) if weights.address else splat(1)
                    if repeats > 1:
                        total = fma(load(x + term * pitch + i, lanes), factor, total)
                    else:
                        add_to(target + term * RESULT_PITCH, LANES, load(x + term * pitch + i, lanes) * factor)
                add_to(target, LANES, total)
    end_sum(term_count, accumulators, scratch)
    store_block(args.y, args.grid, results, first_row, rows, first_column, columns)


class SumColumnsArguments(NamedTuple):
    grid: TaskGrid  # the shape of `x`, in blocks of whole rows
    x: Matrix
    weights: Matrix  # of the shape of `x`, or null
    y: Matrix
    factor: float
    accumulate: int


def sum_columns(args: SumColumnsArguments, task: int, scratch: int) -> None:
    """y[row] (+)= factor · the sum of x · weights along that row."""
    (first_row, rows, _, columns), x, weights = get_block(args.grid, task), args.x, args.weights
    for row in range(first_row, first_row + rows):
        total = splat(0)
        for i in range(0, columns, LANES):
            factors = load(weights.address + row * weights.pitch + i, columns - i) if weights.address else splat(1)
            total = fma(load(x.address + row * x.pitch + i, columns - i), factors, total)
        store_or_add(args.y.address + row * args.y.pitch, 1, sum_lanes(total) * splat(args.factor), args.accumulate)


class Axis(NamedTuple):
    size: int = 1
    source_stride: int = 0
    target_stride: int = 0


class CopyStridedArguments(NamedTuple):
    grid: TaskGrid  # the three outer axes together × `row`
    first: Axis
    second: Axis
    third: Axis
    row: Axis
    column: Axis
    source: Address
    target: Address
    accumulate: int


def copy_strided(args: CopyStridedArguments, task: int, scratch: int) -> None:
    """target (+)= source, for arrays of five axes with any strides."""
    first_index, index_count, first_row, rows = get_block(args.grid, task)
    columns, source_step, target_step = args.column.size, args.column.source_stride, args.column.target_stride
    accumulate, source_pitch, target_pitch = args.accumulate, args.row.source_stride, args.row.target_stride
    for index in range(first_index, first_index + index_count):
        rest, k = divmod(index, args.third.size)
        i, j = divmod(rest, args.second.size)
        source = args.source + i * args.first.source_stride + j * args.second.source_stride
        target = args.target + i * args.first.target_stride + j * args.second.target_stride
        source += k * args.third.source_stride + first_row * source_pitch
        target += k * args.third.target_stride + first_row * target_pitch
        for _ in range(rows):
            if source_step == 1 and target_step == 1:
                for column in range(0, columns, LANES):
                    store_or_add(target + column, columns - column, load(source + column, columns - column), accumulate)
            elif source_step == 0 and target_step == 1:
                for column in range(0, columns, LANES):
                    store_or_add(target + column, columns - column, splat(load_scalar(source)), accumulate)
            elif accumulate:
                for column in range(columns):
                    address = target + column * target_step
                    store_scalar(address, load_scalar(source + column * source_step) + load_scalar(address))
            else:
                copy_scalars(source, source_step, target, target_step, columns)
            source, target = source + source_pitch, target + target_pitch

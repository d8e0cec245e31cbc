"""Kernels that normalize each row of a matrix: layer normalization and softmax, and their gradients."""

from typing import NamedTuple

import numpy as np

from .arguments import Matrix, TaskGrid
from .indexing import get_block
from .jit import inline
from .records import Address
from .row_batches import (
    BATCH_ROWS,
    Batch,
    fill_batch_from,
    fma_batch,
    load_batch,
    repeat_vector,
    splat_batch,
    sqrt_batch,
    store_batch,
    sum_batch_lanes,
    sum_batch_rows,
)
from .simd import LANES, fill_from, fma, load, load_scalar, splat, store
from .streaming import PREFETCH_ROWS, prefetch_batch_share
from .vector_math import exp, find_lane_maximum, maximum, sum_lanes
from .vector_ops import add_to, store_or_add, store_zeros


class LayerNormalization(NamedTuple):
    x: Matrix
    eps: float
    subtracts_mean: int
    scale: Address  # or null


@inline
def _compute_statistics(norm: LayerNormalization, x: int, rows: int, columns: int) -> tuple[Batch, Batch]:
    """Return the mean and the inverse standard deviation of the batch of rows at `x`, each in every lane."""
    count, total, squares, pitch = splat_batch(columns), splat_batch(0), splat_batch(0), norm.x.pitch
    for i in range(0, columns * norm.subtracts_mean, LANES):
        total = total + load_batch(x + i, pitch, rows, columns - i)
    mean = sum_batch_lanes(total) / count
    for i in range(0, columns, LANES):
        centered = fill_batch_from(load_batch(x + i, pitch, rows, columns - i) - mean, columns - i, 0)
        squares = fma_batch(centered, centered, squares)
    return mean, splat_batch(1) / sqrt_batch(sum_batch_lanes(squares) / count + splat_batch(norm.eps))


@inline
def _load_parameter(address: int, column: int, lanes: int, default: float) -> Batch:
    return repeat_vector(load(address + column, lanes) if address else splat(default))


class NormalizeRowsArguments(NamedTuple):
    grid: TaskGrid  # the shape of `y`, with all columns in one block
    norm: LayerNormalization
    bias: Address  # or null
    y: Matrix


def normalize_rows(args: NormalizeRowsArguments, task: int, scratch: int) -> None:
    """y = (x - mean) / deviation · scale + bias."""
    first_row, row_count, _, columns = get_block(args.grid, task)
    norm, scale, bias, x_pitch, y_pitch = args.norm, args.norm.scale, args.bias, args.norm.x.pitch, args.y.pitch
    for row in range(first_row, first_row + row_count, BATCH_ROWS):
        x, y, rows = norm.x.address + row * x_pitch, args.y.address + row * y_pitch, first_row + row_count - row
        mean, inverse_deviation = _compute_statistics(norm, x, rows, columns)
        for i in range(0, columns, LANES):
            prefetch_batch_share(x + PREFETCH_ROWS * x_pitch, x_pitch, columns, i)
            prefetch_batch_share(y + PREFETCH_ROWS * y_pitch, y_pitch, columns, i)
            lanes = columns - i
            normalized = (load_batch(x + i, x_pitch, rows, lanes) - mean) * inverse_deviation
            result = fma_batch(normalized, _load_parameter(scale, i, lanes, 1), _load_parameter(bias, i, lanes, 0))
            store_batch(y + i, y_pitch, rows, lanes, result)


class NormalizeRowsBackwardArguments(NamedTuple):
    grid: TaskGrid  # the shape of `dy`, with all columns in one block
    norm: LayerNormalization
    dy: Matrix
    dx: Matrix
    accumulate: int
    partial_sums: Address  # for each row block, the gradient of the scale and then that of the bias


def normalize_rows_backward(args: NormalizeRowsBackwardArguments, task: int, scratch: int) -> None:
    first_row, row_count, _, columns = get_block(args.grid, task)
    norm, scale, accumulate, sums = args.norm, args.norm.scale, args.accumulate, args.partial_sums + 2 * task * columns
    x_pitch, dy_pitch, dx_pitch, count = norm.x.pitch, args.dy.pitch, args.dx.pitch, splat_batch(columns)
    store_zeros(sums, 2 * columns)
    for row in range(first_row, first_row + row_count, BATCH_ROWS):
        x, dy, rows = norm.x.address + row * x_pitch, args.dy.address + row * dy_pitch, first_row + row_count - row
        mean, inverse_deviation = _compute_statistics(norm, x, rows, columns)
        total = projection = splat_batch(0)
        for i in range(0, columns, LANES):
            prefetch_batch_share(x + PREFETCH_ROWS * x_pitch, x_pitch, columns, i)
            prefetch_batch_share(dy + PREFETCH_ROWS * dy_pitch, dy_pitch, columns, i)
            lanes = columns - i
            gradient = load_batch(dy + i, dy_pitch, rows, lanes)
            normalized = (load_batch(x + i, x_pitch, rows, lanes) - mean) * inverse_deviation
            product, factor = fill_batch_from(gradient * normalized, lanes, 0), _load_parameter(scale, i, lanes, 1)
            add_to(sums + i, lanes, sum_batch_rows(product, rows))
            add_to(sums + columns + i, lanes, sum_batch_rows(gradient, rows))
            total, projection = fma_batch(gradient, factor, total), fma_batch(product, factor, projection)
        offset = sum_batch_lanes(total) / count if norm.subtracts_mean else splat_batch(0)
        slope, dx = sum_batch_lanes(projection) / count * inverse_deviation, args.dx.address + row * dx_pitch
        for i in range(0, columns, LANES):
            prefetch_batch_share(dx + PREFETCH_ROWS * dx_pitch, dx_pitch, columns, i)
            lanes = columns - i
            gradient = load_batch(dy + i, dy_pitch, rows, lanes) * _load_parameter(scale, i, lanes, 1)
            gradient = gradient - fma_batch(load_batch(x + i, x_pitch, rows, lanes) - mean, slope, offset)
            result = gradient * inverse_deviation
            if accumulate:
                result = result + load_batch(dx + i, dx_pitch, rows, lanes)
            store_batch(dx + i, dx_pitch, rows, lanes, result)


class SoftmaxArguments(NamedTuple):
    grid: TaskGrid  # the shape of `y`, with all columns in one block
    x: Matrix
    y: Matrix
    is_log: int


def compute_softmax(args: SoftmaxArguments, task: int, scratch: int) -> None:
    """y = exp(x - the row's maximum) / the row's sum of those or, with `is_log`, the logarithm of that."""
    first_row, rows, _, columns = get_block(args.grid, task)
    for row in range(first_row, first_row + rows):
        x, y = args.x.address + row * args.x.pitch, args.y.address + row * args.y.pitch
        largest, total = splat(-np.inf), splat(0)
        for i in range(0, columns, LANES):
            largest = maximum(largest, fill_from(load(x + i, columns - i), columns - i, largest))
        largest = find_lane_maximum(largest)
        for i in range(0, columns, LANES):
            value = fill_from(exp(load(x + i, columns - i) - largest), columns - i, splat(0))
            store(scratch + i, LANES, value)
            total = total + value
        total = sum_lanes(total)
        if args.is_log:
            store(scratch, LANES, total)
            log_total = splat(np.log(load_scalar(scratch)))
            for i in range(0, columns, LANES):
                store(y + i, columns - i, load(x + i, columns - i) - largest - log_total)
        else:
            for i in range(0, columns, LANES):
                store(y + i, columns - i, load(scratch + i, LANES) / total)


class SoftmaxBackwardArguments(NamedTuple):
    grid: TaskGrid  # the shape of `y`, with all columns in one block
    y: Matrix
    dy: Matrix
    dx: Matrix
    accumulate: int
    is_log: int


def compute_softmax_backward(args: SoftmaxBackwardArguments, task: int, scratch: int) -> None:
    """dx = y · (dy - the row's sum of dy · y) or, with `is_log`, dy - exp(y) · the row's sum of dy."""
    first_row, rows, _, columns = get_block(args.grid, task)
    for row in range(first_row, first_row + rows):
        y, dy, total = args.y.address + row * args.y.pitch, args.dy.address + row * args.dy.pitch, splat(0)
        for i in range(0, columns, LANES):
            total = fma(splat(1) if args.is_log else load(y + i, columns - i), load(dy + i, columns - i), total)
        total, dx = sum_lanes(total), args.dx.address + row * args.dx.pitch
        for i in range(0, columns, LANES):
            lanes = columns - i
            value, gradient = load(y + i, lanes), load(dy + i, lanes)
            result = gradient - exp(value) * total if args.is_log else value * (gradient - total)
            store_or_add(dx + i, lanes, result, args.accumulate)

"""Kernels that normalize each group of a sample's channels, and backpropagate through that.

A task has whole groups of one sample, so its later passes over them read the cache.
"""

from math import sqrt
from typing import NamedTuple

from ..operands import MAX_ROW_LENGTH
from .arguments import Matrix, TaskGrid
from .formulas import Rows
from .indexing import get_block
from .jit import inline, noinline
from .records import Address
from .simd import LANES, add_float64, clear_float64, fma, load, load_float64, load_scalar, splat, store, store_scalar
from .sizes import ROW_GROUP_SIZE
from .vector_ops import store_or_add, store_zeros

_ROW_SIZE = MAX_ROW_LENGTH + 2 * LANES
# Rows in scratch, with an element for each of the task's channels. The last two are of float64.
_MEAN, _INVERSE_STD, _SUMS, _PRODUCT_SUMS, _DY_FACTOR, _X_FACTOR, _OFFSET, _TOTALS = range(0, 8 * _ROW_SIZE, _ROW_SIZE)
_PRODUCT_TOTALS = _TOTALS + 2 * _ROW_SIZE


class GroupNormalization(NamedTuple):
    x: Matrix
    pixel_count: int  # of one sample
    group_size: int
    eps: float
    scale: Address  # or null


@noinline
def _sum_channels(x: Rows, weights: Rows, pixel_count: int, channels: int, scratch: int) -> None:
    """_SUMS = Σ weights and _PRODUCT_SUMS = Σ weights · (x - _MEAN). Null `weights` stand for x - _MEAN."""
    for i in range(0, channels, LANES):
        clear_float64(scratch + _TOTALS + 2 * i)
        clear_float64(scratch + _PRODUCT_TOTALS + 2 * i)
    for start in range(0, pixel_count, ROW_GROUP_SIZE):
        for i in range(0, channels, LANES):
            mean, total, products = load(scratch + _MEAN + i, LANES), splat(0), splat(0)
            for row in range(start, min(start + ROW_GROUP_SIZE, pixel_count)):
                centered = load(x[0] + row * x[1] + i, channels - i) - mean
                weight = load(weights[0] + row * weights[1] + i, channels - i) if weights[0] else centered
                total, products = total + weight, fma(weight, centered, products)
            add_float64(scratch + _TOTALS + 2 * i, total)
            add_float64(scratch + _PRODUCT_TOTALS + 2 * i, products)
    for i in range(0, channels, LANES):
        store(scratch + _SUMS + i, LANES, load_float64(scratch + _TOTALS + 2 * i))
        store(scratch + _PRODUCT_SUMS + i, LANES, load_float64(scratch + _PRODUCT_TOTALS + 2 * i))


@inline
def _get_factor(factors: int, index: int) -> float:
    return load_scalar(factors + index) if factors else 1.0


@inline
def _average_group(norm: GroupNormalization, sums: int, factors: int, first: int) -> float:
    """Return the mean term of the group that starts at the channel `first`. `factors` may be null."""
    total = 0.0
    for channel in range(first, first + norm.group_size):
        total += load_scalar(sums + channel) * _get_factor(factors, channel)
    return total / (norm.group_size * norm.pixel_count)


@noinline
def _compute_statistics(norm: GroupNormalization, x: Rows, channels: int, scratch: int) -> None:
    """Fill _MEAN and _INVERSE_STD. The second pass sums deviations from the first one's mean, which cannot cancel."""
    store_zeros(scratch + _MEAN, channels + LANES)
    for _ in range(2):
        _sum_channels(x, (0, 0), norm.pixel_count, channels, scratch)
        for first in range(0, channels, norm.group_size):
            shift = _average_group(norm, scratch + _SUMS, 0, first)
            variance = _average_group(norm, scratch + _PRODUCT_SUMS, 0, first) - shift * shift
            inverse_std = 1 / sqrt((0.0 if variance < 0 else variance) + norm.eps)
            for channel in range(scratch + first, scratch + first + norm.group_size):
                store_scalar(channel + _MEAN, load_scalar(channel + _MEAN) + shift)
                store_scalar(channel + _INVERSE_STD, inverse_std)


@noinline
def _store_affine(x: Rows, dy: Rows, y: Rows, size: tuple[int, int], accumulate: int, scratch: int) -> None:
    """y (+)= (x - _MEAN) · _X_FACTOR + _OFFSET + dy · _DY_FACTOR, for `size` pixels × channels. `dy` may be null."""
    pixel_count, channels = size
    for row in range(pixel_count):
        for i in range(0, channels, LANES):
            centered = load(x[0] + row * x[1] + i, channels - i) - load(scratch + _MEAN + i, LANES)
            value = fma(centered, load(scratch + _X_FACTOR + i, LANES), load(scratch + _OFFSET + i, LANES))
            if dy[0]:
                value = fma(load(dy[0] + row * dy[1] + i, channels - i), load(scratch + _DY_FACTOR + i, LANES), value)
            store_or_add(y[0] + row * y[1] + i, channels - i, value, accumulate)


@inline
def _get_rows(matrix: Matrix, first_row: int, first_channel: int) -> Rows:
    return matrix.address + first_row * matrix.pitch + first_channel, matrix.pitch


class NormalizeGroupsArguments(NamedTuple):
    grid: TaskGrid  # samples × channels, with one sample and whole groups in a block
    norm: GroupNormalization
    bias: Address  # or null
    y: Matrix


def normalize_groups(args: NormalizeGroupsArguments, task: int, scratch: int) -> None:
    """y = (x - mean) / deviation · scale + bias."""
    (sample, _, start, channels), norm = get_block(args.grid, task), args.norm
    x, y = _get_rows(norm.x, sample * norm.pixel_count, start), _get_rows(args.y, sample * norm.pixel_count, start)
    _compute_statistics(norm, x, channels, scratch)
    for i in range(0, channels, LANES):
        scale = load(norm.scale + start + i, channels - i) if norm.scale else splat(1)
        store(scratch + _X_FACTOR + i, LANES, scale * load(scratch + _INVERSE_STD + i, LANES))
        store(scratch + _OFFSET + i, LANES, load(args.bias + start + i, channels - i) if args.bias else splat(0))
    _store_affine(x, (0, 0), y, (norm.pixel_count, channels), False, scratch)


class NormalizeGroupsBackwardArguments(NamedTuple):
    grid: TaskGrid  # as in forward
    norm: GroupNormalization
    dy: Matrix
    dx: Matrix
    accumulate: int
    partial_sums: Address  # for each sample, the gradient of the scale and then that of the bias


def normalize_groups_backward(args: NormalizeGroupsBackwardArguments, task: int, scratch: int) -> None:
    (sample, _, start, channels), norm = get_block(args.grid, task), args.norm
    row, pitch, scale = sample * norm.pixel_count, args.grid.column_count, norm.scale + start if norm.scale else 0
    x, dy = _get_rows(norm.x, row, start), _get_rows(args.dy, row, start)
    _compute_statistics(norm, x, channels, scratch)
    _sum_channels(x, dy, norm.pixel_count, channels, scratch)
    sums = args.partial_sums + 2 * sample * pitch + start
    for first in range(0, channels, norm.group_size):
        inverse_std = load_scalar(scratch + _INVERSE_STD + first)
        offset = -inverse_std * _average_group(norm, scratch + _SUMS, scale, first)
        slope = -_average_group(norm, scratch + _PRODUCT_SUMS, scale, first) * inverse_std * inverse_std * inverse_std
        for channel in range(first, first + norm.group_size):
            store_scalar(scratch + _DY_FACTOR + channel, inverse_std * _get_factor(scale, channel))
            store_scalar(scratch + _X_FACTOR + channel, slope)
            store_scalar(scratch + _OFFSET + channel, offset)
            store_scalar(sums + channel, inverse_std * load_scalar(scratch + _PRODUCT_SUMS + channel))
            store_scalar(sums + pitch + channel, load_scalar(scratch + _SUMS + channel))
    _store_affine(x, dy, _get_rows(args.dx, row, start), (norm.pixel_count, channels), args.accumulate, scratch)

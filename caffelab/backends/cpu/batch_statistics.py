"""Kernels for a normalisation that uses the batch's own mean and variance, and for the gradient through those."""

from typing import NamedTuple

from ..operands import BIAS_ROW, INVERSE_STD_ROW, MEAN_ROW, PARTIAL_SUM_ROW_COUNT, SCALE_ROW, SLOPE_ROW, VARIANCE_ROW
from .arguments import Matrix, TaskGrid
from .indexing import get_block
from .records import Address
from .simd import LANES, add_float64, clear_float64, fma, load, load_float64, splat, sqrt, store
from .sizes import RESULT_OFFSET, ROW_GROUP_SIZE


class MomentsArguments(NamedTuple):
    grid: TaskGrid  # pixels × channels
    x: Matrix
    moments: Address  # row blocks × 2 × channels


def compute_moments(args: MomentsArguments, task: int, scratch: int) -> None:
    """moments[row block] = each channel's mean, and its sum of squared deviations from that mean."""
    grid, totals, square_totals = args.grid, scratch, scratch + RESULT_OFFSET
    first_row, rows, first_channel, channels = get_block(grid, task)
    source, pitch = args.x.address + first_row * args.x.pitch + first_channel, args.x.pitch
    for start in range(0, rows, ROW_GROUP_SIZE):
        for i in range(0, channels, LANES):
            # Subtracting the first row keeps a large mean from cancelling the variance.
            shift, total, squares = load(source + i, channels - i), splat(0), splat(0)
            for row in range(start, min(start + ROW_GROUP_SIZE, rows)):
                x = load(source + row * pitch + i, channels - i) - shift
                total, squares = total + x, fma(x, x, squares)
            store(totals + i, LANES, total + load(totals + i, LANES) if start else total)
            store(square_totals + i, LANES, squares + load(square_totals + i, LANES) if start else squares)
    dst = args.moments + first_row // grid.block_rows * 2 * grid.column_count + first_channel
    for i in range(0, channels, LANES):
        total = load(totals + i, LANES)
        mean = total / splat(rows)
        store(dst + i, channels - i, mean + load(source + i, channels - i))
        store(dst + grid.column_count + i, channels - i, load(square_totals + i, LANES) - total * mean)


class MergeMomentsArguments(NamedTuple):
    grid: TaskGrid  # 1 × channels
    moments: Address  # from `compute_moments`
    pixel_count: int
    pixels_per_block: int
    eps: float
    coefficients: Address  # without normalisation
    dst: Address


def merge_moments(args: MergeMomentsArguments, task: int, scratch: int) -> None:
    """dst = `coefficients`, normalised by the mean and variance of all the blocks in `moments`."""
    _, _, first_channel, channels = get_block(args.grid, task)
    pitch, pixel_count, block_size = args.grid.column_count, args.pixel_count, args.pixels_per_block
    for i in range(first_channel, first_channel + channels, LANES):
        lanes = first_channel + channels - i
        shift, coefficients, dst = load(args.moments + i, lanes), args.coefficients + i, args.dst + i
        clear_float64(scratch)
        for row in range(0, pixel_count, block_size):
            weight = splat(min(block_size, pixel_count - row) / pixel_count)
            block = args.moments + row // block_size * 2 * pitch + i
            add_float64(scratch, (load(block, lanes) - shift) * weight)
        mean = load_float64(scratch)
        clear_float64(scratch)
        for row in range(0, pixel_count, block_size):
            weight = splat(min(block_size, pixel_count - row) / pixel_count)
            block = args.moments + row // block_size * 2 * pitch + i
            deviation = load(block, lanes) - shift - mean
            add_float64(scratch, fma(deviation * deviation, weight, load(block + pitch, lanes) / splat(pixel_count)))
        variance = load_float64(scratch)
        inverse_std = splat(1) / sqrt(variance + splat(args.eps))
        store(dst + MEAN_ROW * pitch, lanes, mean + shift)
        store(dst + SCALE_ROW * pitch, lanes, load(coefficients + SCALE_ROW * pitch, lanes) * inverse_std)
        store(dst + BIAS_ROW * pitch, lanes, load(coefficients + BIAS_ROW * pitch, lanes))
        store(dst + INVERSE_STD_ROW * pitch, lanes, inverse_std)
        store(dst + SLOPE_ROW * pitch, lanes, load(coefficients + SLOPE_ROW * pitch, lanes))
        store(dst + VARIANCE_ROW * pitch, lanes, variance)


class StatisticsGradientArguments(NamedTuple):
    grid: TaskGrid  # 1 × channels
    partial_sums: Address
    block_count: int
    pixel_count: int
    coefficients: Address  # from `merge_moments`
    dst: Address


def compute_statistics_gradient(args: StatisticsGradientArguments, task: int, scratch: int) -> None:
    """dst = the coefficients of the affine function of x that is the gradient through the batch's mean and variance."""
    _, _, first_channel, channels = get_block(args.grid, task)
    pitch, scale_total, bias_total = args.grid.column_count, scratch, scratch + 2 * LANES
    block_pitch = PARTIAL_SUM_ROW_COUNT * pitch
    for i in range(first_channel, first_channel + channels, LANES):
        lanes, coefficients, dst = first_channel + channels - i, args.coefficients + i, args.dst + i
        clear_float64(scale_total)
        clear_float64(bias_total)
        for block in range(args.partial_sums + i, args.partial_sums + i + args.block_count * block_pitch, block_pitch):
            add_float64(scale_total, load(block, lanes))
            add_float64(bias_total, load(block + pitch, lanes))
        factor = load(coefficients + SCALE_ROW * pitch, lanes) / splat(-args.pixel_count)
        inverse_std = load(coefficients + INVERSE_STD_ROW * pitch, lanes)
        store(dst + MEAN_ROW * pitch, lanes, load(coefficients + MEAN_ROW * pitch, lanes))
        store(dst + SCALE_ROW * pitch, lanes, factor * load_float64(scale_total) * inverse_std * inverse_std)
        store(dst + BIAS_ROW * pitch, lanes, factor * load_float64(bias_total))

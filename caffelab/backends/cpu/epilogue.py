"""Storing a kernel's results: scaling, the bias, accumulation, and backpropagation through a fused operation."""

from math import isnan

from ..operands import ACTIVATION_LEAKY_RELU, PARTIAL_SUM_ROW_COUNT
from .arguments import Output, TaskGrid
from .formulas import call_gradient_store
from .fusion import apply_activation, load_coefficients, unpack_fusion
from .jit import inline, noinline
from .simd import LANES, any_nonzero, fma, load, splat, store, where_at_most, where_equal, where_less
from .sizes import RESULT_PITCH, ROW_GROUP_SIZE
from .streaming import prefetch_group_share
from .vector_ops import add_to, store_zeros


@inline
def reset_partial_sums(y: Output, grid: TaskGrid, first_row: int, first_column: int, columns: int) -> int:
    """Zero the partial sums of the task that starts at `first_row` and `first_column`, and return their address."""
    pitch = y.fusion.pitch
    sums = y.partial_sums + first_row // grid.block_rows * PARTIAL_SUM_ROW_COUNT * pitch + first_column
    for row in range(PARTIAL_SUM_ROW_COUNT if y.forward_input.address else 0):
        store_zeros(sums + row * pitch, columns)
    return sums


@inline
def _store_gradients(
    y: Output, source: int, step: int, row: int, rows: int, channel: int, lanes: int, sums: int
) -> None:
    """Backpropagate one vector of channels through the fused operation, and add its terms to `sums`."""
    _, activation, mean, scale, bias, slope, clip_max = load_coefficients(unpack_fusion(y.fusion), channel, lanes)
    pitch, x_pitch, accumulate, factor = y.pitch, y.forward_input.pitch, y.accumulate, splat(y.factor)
    target, x = y.address + row * pitch + channel, y.forward_input.address + row * x_pitch + channel
    scale_sum = bias_sum = slope_sum = zero = splat(0)
    # A learned slope needs its gradient even where it is 0. Only a ReLU6, whose slope is fixed, has a `clip_max`.
    has_slope = activation == ACTIVATION_LEAKY_RELU and (isnan(y.fusion.clip_max) or any_nonzero(slope))
    if lanes >= LANES and not has_slope:  # the usual case, with fewer branches
        inactive = splat(0 if activation else 1)
        for _ in range(rows):
            centred, dy = load(x, LANES) - mean, load(source, LANES) * factor
            z = fma(centred, scale, bias)
            dy = where_at_most(clip_max, z, zero, where_less(zero, z, dy, dy * inactive))
            scale_sum, bias_sum = fma(dy, centred, scale_sum), bias_sum + dy
            store(target, LANES, fma(dy, scale, load(target, LANES)) if accumulate else dy * scale)
            source, target, x = source + step, target + pitch, x + x_pitch
        rows = 0
    for _ in range(rows):
        dy, centred = load(source, LANES) * factor, load(x, lanes) - mean
        z = fma(centred, scale, bias)
        if activation == ACTIVATION_LEAKY_RELU:
            slope_sum = fma(dy, where_less(zero, z, zero, z), slope_sum)
            dy = where_equal(apply_activation(z, activation, slope, clip_max), clip_max, zero, dy)
        if activation:
            dy = where_less(zero, z, dy, dy * slope)
        scale_sum, bias_sum = fma(dy, centred, scale_sum), bias_sum + dy
        store(target, lanes, fma(dy, scale, load(target, lanes)) if accumulate else dy * scale)
        source, target, x = source + step, target + pitch, x + x_pitch
    add_to(sums, lanes, scale_sum)
    add_to(sums + y.fusion.pitch, lanes, bias_sum)
    add_to(sums + 2 * y.fusion.pitch, lanes, slope_sum)


@noinline
def store_rows(
    y: Output, results: int, result_pitch: int, first_row: int, rows: int, first_column: int, columns: int, sums: int
) -> None:
    """Store the rows × columns matrix `results` in `y`. `sums` is the result of `reset_partial_sums`."""
    accumulate, factor, pitch, x_pitch = y.accumulate, splat(y.factor), y.pitch, y.forward_input.pitch
    targets = y.address + first_row * pitch + first_column
    inputs = y.forward_input.address + first_row * x_pitch + first_column
    if y.fusion.function:
        dy, x, size = (results, result_pitch), (inputs, x_pitch), (rows, first_column, columns, accumulate)
        call_gradient_store(y.fusion.function, y.fusion, dy, y.factor, x, (targets, pitch), size, sums)
        return
    for group_start in range(0, rows, ROW_GROUP_SIZE):
        row, group_rows = first_row + group_start, min(rows - group_start, ROW_GROUP_SIZE)
        for i in range(0, columns, LANES):
            source, target = results + group_start * result_pitch + i, targets + group_start * pitch + i
            lanes, next_row = columns - i, group_start + group_rows
            prefetch_group_share(results + next_row * result_pitch, result_pitch, columns, i)
            prefetch_group_share(targets + next_row * pitch, pitch, columns, i)
            if y.forward_input.address:
                prefetch_group_share(inputs + next_row * x_pitch, x_pitch, columns, i)
                _store_gradients(y, source, result_pitch, row, group_rows, first_column + i, lanes, sums + i)
                continue
            bias = load(y.bias + first_column + i, lanes) if y.bias else splat(-0.0)
            if lanes >= LANES and not accumulate:
                for _ in range(group_rows):
                    store(target, LANES, fma(load(source, LANES), factor, bias))
                    source, target = source + result_pitch, target + pitch
                continue
            for _ in range(group_rows):
                value = fma(load(source, LANES), factor, bias)
                store(target, lanes, value + load(target, lanes) if accumulate else value)
                source, target = source + result_pitch, target + pitch


@inline
def store_block(
    y: Output, grid: TaskGrid, results: int, first_row: int, rows: int, first_column: int, columns: int
) -> None:
    """Store a task's whole block in `y`. The rows of `results` are RESULT_PITCH apart."""
    sums = reset_partial_sums(y, grid, first_row, first_column, columns)
    store_rows(y, results, RESULT_PITCH, first_row, rows, first_column, columns, sums)

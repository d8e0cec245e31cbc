"""Kernels that reduce each channel's windows: pooling, depthwise convolution, and their gradients."""

from collections.abc import Callable
from math import isinf
from typing import NamedTuple

from ..operands import REDUCE_MAX, REDUCE_MEAN, REDUCE_UNBOUNDED_MAX, REDUCE_WEIGHTED
from .arguments import Geometry, Input, Matrix, Output, TaskGrid
from .epilogue import store_block
from .fusion import apply_fusion, load_coefficients, unpack_fusion
from .im2col import load_im2col_block
from .indexing import get_block, get_valid_range, unravel_pixel, wrap_position
from .jit import inline, register_variant
from .records import Address
from .simd import LANES, fma, load, splat, store, where_at_most, where_equal, where_less
from .sizes import BLOCK_ROWS, RESULT_OFFSET, RESULT_PITCH
from .spilling import begin_term, end_sum
from .vector_ops import add_to, store_zeros

COL2IM = REDUCE_UNBOUNDED_MAX + 1  # the adjoint of im2col, beside the reductions of `backends.operands`
_WINDOW_GROUP_SIZE = 16


@inline
def _get_mean_factor(geometry: Geometry, top: int, left: int) -> float:
    """Return 1 / the size of the window at (top, left). It includes the padding, and nothing beyond the padding."""
    height = min(geometry.kernel_h, geometry.height + geometry.pad_h - top)
    width = min(geometry.kernel_w, geometry.width + geometry.pad_w - left)
    return 1 / (max(height, 1) * max(width, 1))


class ForwardArguments(NamedTuple):
    grid: TaskGrid  # output pixels × channels
    x: Input
    weights: Address  # taps × channels, for REDUCE_WEIGHTED
    y: Output
    argmax_indices: Matrix  # written by ARGMAX_KERNEL
    identity: float  # that a maximum starts from


def _make_max_kernel(has_argmax: bool) -> Callable[[ForwardArguments, int, int], None]:
    def find_window_maxima(args: ForwardArguments, task: int, scratch: int) -> None:
        """y = the maximum of each window of x, by channel. The argmax is the first NaN, or else the first maximum."""
        x, geometry, results = args.x, args.x.geometry, scratch + RESULT_OFFSET
        first_row, rows, first_channel, channels = get_block(args.grid, task)
        fusion, pitch, indices_pitch, row = unpack_fusion(x.fusion), x.pitch, args.argmax_indices.pitch, 0
        width, kernel_w, stride, dilation = geometry.width, geometry.kernel_w, geometry.stride_w, geometry.dilation_w
        tap_step, line_step, last_left = dilation * pitch, geometry.dilation_h * width * pitch, width - 1
        identity, is_unbounded = splat(args.identity), isinf(args.identity)
        last_left -= (kernel_w - 1) * dilation  # of a window that does not overlap the padding
        sample, out_y, out_x = unravel_pixel(first_row, geometry.output_height, geometry.output_width)
        while row < rows:
            window_count = min(rows - row, geometry.output_width - out_x, _WINDOW_GROUP_SIZE)
            top = out_y * geometry.stride_h - geometry.pad_h
            first_ky, stop_ky = get_valid_range(top, geometry.dilation_h, geometry.height, geometry.kernel_h)
            first_line = x.address + (sample * geometry.height + top) * width * pitch + first_ky * line_step
            for i in range(0, channels, LANES):
                channel, lanes, left = first_channel + i, channels - i, out_x * stride - geometry.pad_w
                coefficients, target = load_coefficients(fusion, channel, lanes), results + row * RESULT_PITCH + i
                indices = args.argmax_indices.address + (first_row + row) * indices_pitch + channel
                for _ in range(window_count):
                    first_kx, stop_kx = 0, kernel_w
                    if left < 0 or left > last_left:
                        first_kx, stop_kx = get_valid_range(left, dilation, width, kernel_w)
                    line = first_line + left * pitch + first_kx * tap_step + channel
                    maximum, argmax, ky = (
                        identity,
                        splat(first_ky * kernel_w + first_kx if is_unbounded else 0),
                        first_ky,
                    )
                    while ky < stop_ky:
                        source, tap, kx = line, splat(ky * kernel_w + first_kx), first_kx
                        while kx < stop_kx:
                            value = apply_fusion(coefficients, load(source, lanes))
                            if has_argmax:
                                candidate = where_at_most(value, maximum, argmax, tap)
                                argmax, tap = where_equal(maximum, maximum, candidate, argmax), tap + splat(1)
                            maximum = where_equal(value, value, where_less(maximum, value, value, maximum), value)
                            source, kx = source + tap_step, kx + 1
                        line, ky = line + line_step, ky + 1
                    store(target, LANES, maximum)
                    if has_argmax:
                        store(indices, lanes, argmax)
                    left, target, indices = left + stride, target + RESULT_PITCH, indices + indices_pitch
            sample, out_y, out_x = wrap_position(
                sample, out_y, out_x + window_count, geometry.output_height, geometry.output_width
            )
            row += window_count
        store_block(args.y, args.grid, results, first_row, rows, first_channel, channels)

    return register_variant(find_window_maxima, has_argmax)


def _make_sum_kernel(reduction: int) -> Callable[[ForwardArguments, int, int], None]:
    is_weighted = reduction == REDUCE_WEIGHTED

    def reduce_windows(args: ForwardArguments, task: int, scratch: int) -> None:
        """y = the mean or the weighted sum of each window of x, by channel.

        It processes one tap at a time for a group of adjacent windows, so the innermost loop has no bounds checks.
        """
        x, geometry, results = args.x, args.x.geometry, scratch + RESULT_OFFSET
        first_row, rows, first_channel, channels = get_block(args.grid, task)
        fusion, step, row = unpack_fusion(x.fusion), geometry.stride_w * x.pitch, 0
        sample, out_y, out_x = unravel_pixel(first_row, geometry.output_height, geometry.output_width)
        while row < rows:
            window_count = min(rows - row, geometry.output_width - out_x, _WINDOW_GROUP_SIZE)
            group = results + row * RESULT_PITCH
            top, left = out_y * geometry.stride_h - geometry.pad_h, out_x * geometry.stride_w - geometry.pad_w
            for total in range(group, group + window_count * RESULT_PITCH, RESULT_PITCH):
                for i in range(0, channels, LANES):
                    store(total + i, LANES, splat(0))
            first_ky, stop_ky = get_valid_range(top, geometry.dilation_h, geometry.height, geometry.kernel_h)
            accumulators, term_count = (group, window_count, RESULT_PITCH, channels), 0
            for ky in range(first_ky, stop_ky):
                for kx in range(geometry.kernel_w):
                    begin_term(term_count, accumulators, scratch)
                    term_count += 1
                    in_y, in_x = top + ky * geometry.dilation_h, left + kx * geometry.dilation_w
                    tap, pixel = ky * geometry.kernel_w + kx, (sample * geometry.height + in_y) * geometry.width + in_x
                    start, stop = get_valid_range(in_x, geometry.stride_w, geometry.width, window_count)
                    first_source = x.address + pixel * x.pitch + start * step + first_channel
                    for i in range(0, channels, LANES):
                        channel, lanes = first_channel + i, channels - i
                        coefficients = load_coefficients(fusion, channel, lanes)
                        weight = load(args.weights + tap * x.channels + channel, lanes) if is_weighted else splat(1)
                        source, target = first_source + i, group + start * RESULT_PITCH + i
                        for _ in range(stop - start):
                            value = apply_fusion(coefficients, load(source, lanes))
                            store(target, LANES, fma(value, weight, load(target, LANES)))
                            source, target = source + step, target + RESULT_PITCH
            end_sum(term_count, accumulators, scratch)
            for index in range(window_count if reduction == REDUCE_MEAN else 0):
                factor = splat(_get_mean_factor(geometry, top, left + index * geometry.stride_w))
                for total in range(group + index * RESULT_PITCH, group + index * RESULT_PITCH + channels, LANES):
                    store(total, LANES, load(total, LANES) * factor)
            sample, out_y, out_x = wrap_position(
                sample, out_y, out_x + window_count, geometry.output_height, geometry.output_width
            )
            row += window_count
        store_block(args.y, args.grid, results, first_row, rows, first_channel, channels)

    return register_variant(reduce_windows, reduction)


class BackwardArguments(NamedTuple):
    grid: TaskGrid  # input pixels × channels
    dy: Matrix  # output pixels × channels or, for COL2IM, × (taps · channels)
    geometry: Geometry
    weights: Address  # taps × channels, for REDUCE_WEIGHTED
    argmax_indices: Matrix  # for REDUCE_MAX
    dx: Output


def _make_backward_kernel(reduction: int) -> Callable[[BackwardArguments, int, int], None]:
    def reduce_windows_backward(args: BackwardArguments, task: int, scratch: int) -> None:
        """dx = the input gradient, as a gather: each line of input pixels sums over the windows that contain it."""
        geometry, results = args.geometry, scratch + RESULT_OFFSET
        first_row, rows, first_channel, channels = get_block(args.grid, task)
        stride, dy_pitch, argmax_pitch, row = geometry.stride_w, args.dy.pitch, args.argmax_indices.pitch, 0
        sample, in_y, in_x = unravel_pixel(first_row, geometry.height, geometry.width)
        last_top, last_left = (geometry.output_height - 1) * geometry.stride_h, (geometry.output_width - 1) * stride
        for index in range(rows):
            store_zeros(results + index * RESULT_PITCH, channels)
        while row < rows:
            pixel_count = min(rows - row, geometry.width - in_x)
            padded_y, padded_x = in_y + geometry.pad_h, in_x + geometry.pad_w
            # Only the taps that some window has on these pixels. In global pooling, all taps would be the whole input.
            first_ky, stop_ky = get_valid_range(
                last_top - padded_y, geometry.dilation_h, last_top + 1, geometry.kernel_h
            )
            first_kx, stop_kx = get_valid_range(
                last_left - padded_x, geometry.dilation_w, last_left + pixel_count, geometry.kernel_w
            )
            accumulators, term_count = (results + row * RESULT_PITCH, pixel_count, RESULT_PITCH, channels), 0
            for ky in range(first_ky, stop_ky):
                out_y, remainder = divmod(padded_y - ky * geometry.dilation_h, geometry.stride_h)
                for kx in range(first_kx, stop_kx if remainder == 0 else 0):
                    begin_term(term_count, accumulators, scratch)
                    term_count += 1
                    x_offset, tap = kx * geometry.dilation_w - padded_x, ky * geometry.kernel_w + kx
                    start, stop = get_valid_range(x_offset, stride, pixel_count, geometry.output_width)
                    window = (sample * geometry.output_height + out_y) * geometry.output_width + start
                    for i in range(0, channels, LANES):
                        lanes, target = channels - i, results + (row + x_offset + start * stride) * RESULT_PITCH + i
                        channel, tap_index = first_channel + i, splat(tap)
                        column = tap * args.grid.column_count + channel
                        source = args.dy.address + window * dy_pitch + (column if reduction == COL2IM else channel)
                        argmax = args.argmax_indices.address + window * argmax_pitch + channel
                        weight = load(args.weights + column, lanes) if reduction == REDUCE_WEIGHTED else splat(1)
                        for out_x in range(start, stop):
                            value = load(source, lanes)
                            if reduction == REDUCE_MAX:
                                value = where_equal(load(argmax, lanes), tap_index, value, splat(0))
                            elif reduction == REDUCE_WEIGHTED:
                                value = value * weight
                            elif reduction == REDUCE_MEAN:
                                top, left = out_y * geometry.stride_h - geometry.pad_h, out_x * stride - geometry.pad_w
                                value = value * splat(_get_mean_factor(geometry, top, left))
                            add_to(target, LANES, value)
                            source, argmax = source + dy_pitch, argmax + argmax_pitch
                            target += stride * RESULT_PITCH
            end_sum(term_count, accumulators, scratch)
            sample, in_y, in_x = wrap_position(sample, in_y, in_x + pixel_count, geometry.height, geometry.width)
            row += pixel_count
        store_block(args.dx, args.grid, results, first_row, rows, first_channel, channels)

    return register_variant(reduce_windows_backward, reduction)


# Each kernel is compiled with its reduction as a constant.
_SUMS = (REDUCE_MEAN, REDUCE_WEIGHTED)
FORWARD_KERNELS = {reduction: _make_sum_kernel(reduction) for reduction in _SUMS}
FORWARD_KERNELS |= dict.fromkeys((REDUCE_MAX, REDUCE_UNBOUNDED_MAX), _make_max_kernel(False))
ARGMAX_KERNEL = _make_max_kernel(True)
BACKWARD_KERNELS = {reduction: _make_backward_kernel(reduction) for reduction in (REDUCE_MAX, *_SUMS, COL2IM)}


class DepthwiseWeightGradientArguments(NamedTuple):
    grid: TaskGrid  # output pixels × channels
    x: Input
    dy: Matrix
    dw: Address  # row blocks × taps × channels


def compute_depthwise_weight_gradient(args: DepthwiseWeightGradientArguments, task: int, scratch: int) -> None:
    """dw[row block, tap] = the sum over that block's pixels of dy · the tap's input."""
    x, inputs = args.x, scratch + RESULT_OFFSET
    first_row, block_rows, first_channel, channels = get_block(args.grid, task)
    tap_count = x.geometry.kernel_h * x.geometry.kernel_w
    for tap in range(tap_count):
        target = args.dw + (first_row // args.grid.block_rows * tap_count + tap) * x.channels + first_channel
        store_zeros(target, channels)
        accumulators = (target, 1, channels, channels)
        for start in range(first_row, first_row + block_rows, BLOCK_ROWS):
            begin_term((start - first_row) // BLOCK_ROWS, accumulators, scratch)
            rows = min(BLOCK_ROWS, first_row + block_rows - start)
            load_im2col_block(x, start, rows, tap * x.channels + first_channel, channels, inputs, RESULT_PITCH)
            for i in range(0, channels, LANES):
                total, dy = splat(0), args.dy.address + start * args.dy.pitch + first_channel + i
                for row in range(rows):
                    value = load(inputs + row * RESULT_PITCH + i, channels - i)
                    total = fma(value, load(dy + row * args.dy.pitch, channels - i), total)
                add_to(target + i, channels - i, total)
        end_sum((block_rows + BLOCK_ROWS - 1) // BLOCK_ROWS, accumulators, scratch)

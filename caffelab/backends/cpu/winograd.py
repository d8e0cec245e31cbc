"""3×3 convolution by Winograd's F(2×2, 3×3): 16 multiplications for a tile of 2×2 outputs, where im2col takes 36.

An output depends only on its own window, so exact zeros and NaN do not spread, as they would with larger tiles.
"""

from typing import NamedTuple

import numpy as np

from .arguments import Geometry, Input, Output, TaskGrid
from .epilogue import reset_partial_sums, store_rows
from .fusion import apply_fusion, load_coefficients, unpack_fusion
from .indexing import get_block, unravel_pixel, wrap_position
from .jit import inline, noinline
from .microkernel import get_addend, multiply_im2col, multiply_transposed
from .records import Address
from .simd import LANES, Vector, any_nonzero, fma, load, load_scalar, splat, store, where_less
from .sizes import BLOCK_DEPTH, GRADIENT_PITCH, IM2COL_PITCH, PANEL_WIDTH, RESULT_PITCH, WINOGRAD_COMPONENTS
from .spilling import begin_term, end_sum
from .vector_ops import store_or_add, store_zeros
from .weight_gradient import WeightGradientOperands, compute_weight_gradient_block
from .winograd_transforms import (
    GRADIENT_FILTERS,
    GRADIENT_TILES,
    OPERAND_STRIDE,
    PRODUCT_STRIDE,
    count_tiles,
    transform_inputs,
    transform_output_gradients,
    transform_outputs,
    transform_weight_gradients,
)

_OVERFLOW_THRESHOLD = np.finfo(np.float32).max / 8  # Sums of four inputs below this are finite.


class WinogradArguments(NamedTuple):
    grid: TaskGrid  # tiles × filters
    x: Input
    weights: Address  # [panel of filters][component][channel][PANEL_WIDTH]
    y: Output


@inline
def _recover_weight(components: int, stride: int, index: int) -> Vector:
    """Return the weight at `index` (0 to 2) along one axis, from the four transformed weights at `components`."""
    if index == 1:
        return load(components + stride, LANES) - load(components + 2 * stride, LANES)
    return load(components + index // 2 * 3 * stride, LANES)


@noinline
def _recompute_pixel(
    args: WinogradArguments,
    sample: int,
    out_y: int,
    out_x: int,
    first_filter: int,
    filters: int,
    dst: int,
    scratch: int,
) -> None:
    """Replace one output pixel at `dst` by a direct convolution, if its window has an input that could overflow.

    The transforms add an infinite input to itself with both signs, which gives NaN.
    """
    x, geometry, fusion = args.x, args.x.geometry, unpack_fusion(args.x.fusion)
    channels, stride, has_overflow = x.channels, x.channels * PANEL_WIDTH, False
    for is_summing in range(2):  # The first pass only looks for such an input.
        for tap in range(9 if has_overflow or not is_summing else 0):
            in_y, in_x = out_y + tap // 3 - geometry.pad_h, out_x + tap % 3 - geometry.pad_w
            source = x.address + ((sample * geometry.height + in_y) * geometry.width + in_x) * x.pitch
            is_valid = 0 <= in_y < geometry.height and 0 <= in_x < geometry.width
            for channel in range(0, channels if is_valid else 0, LANES):
                lanes = min(channels - channel, LANES)
                values = apply_fusion(load_coefficients(fusion, channel, lanes), load(source + channel, lanes))
                magnitudes = where_less(values, splat(0), splat(0) - values, values)
                has_overflow |= any_nonzero(where_less(splat(_OVERFLOW_THRESHOLD), magnitudes, splat(1), splat(0)))
                store(scratch, LANES, values)
                for lane in range(lanes * is_summing):
                    for i in range(0, filters, LANES):
                        panel = args.weights + (first_filter + i) // PANEL_WIDTH * WINOGRAD_COMPONENTS * stride
                        components = panel + (channel + lane) * PANEL_WIDTH + i % PANEL_WIDTH
                        weight = _recover_weight(components + (0, 4, 12)[tap // 3] * stride, stride, tap % 3)
                        if tap // 3 == 1:
                            weight = weight - _recover_weight(components + 8 * stride, stride, tap % 3)
                        store(dst + i, LANES, fma(splat(load_scalar(scratch + lane)), weight, load(dst + i, LANES)))
        if has_overflow and not is_summing:
            store_zeros(dst, filters)


def convolve_winograd(args: WinogradArguments, task: int, scratch: int) -> None:
    """y = the convolution of x with the transformed weights."""
    geometry, channels = args.x.geometry, args.x.channels
    first_tile, tile_count, first_filter, filters = get_block(args.grid, task)
    input_stride, product_stride = tile_count * IM2COL_PITCH + 16, tile_count * PANEL_WIDTH + 16
    results = scratch + WINOGRAD_COMPONENTS * input_stride
    first_products, is_finite = results + 4 * tile_count * RESULT_PITCH, True
    for start in range(0, channels, BLOCK_DEPTH):
        depth = min(BLOCK_DEPTH, channels - start)
        transform_inputs(args.x, first_tile, tile_count, start, depth, scratch, IM2COL_PITCH, input_stride)
        for panel in range(0, filters, PANEL_WIDTH):
            panel_index = panel // PANEL_WIDTH if channels > BLOCK_DEPTH else 0
            products = first_products + panel_index * WINOGRAD_COMPONENTS * product_stride
            for component in range(WINOGRAD_COMPONENTS):
                weight_row = (first_filter + panel) * WINOGRAD_COMPONENTS + component * PANEL_WIDTH
                b = args.weights + weight_row * channels + start * PANEL_WIDTH
                a = (scratch + component * input_stride, IM2COL_PITCH)
                c = (products + component * product_stride, PANEL_WIDTH)
                prefetches = (b + channels * PANEL_WIDTH, PANEL_WIDTH, b, 0, b, 0)
                multiply_im2col(
                    (tile_count, depth, filters - panel), a, (b, PANEL_WIDTH), c, get_addend(c, start), prefetches
                )
            if start + depth == channels:
                is_finite &= transform_outputs(products, product_stride, tile_count, filters - panel, results + panel)
    sums = reset_partial_sums(args.y, args.grid, first_tile, first_filter, filters)
    (tile_rows, tile_columns), tile = count_tiles(geometry), 0
    sample, tile_y, tile_x = unravel_pixel(first_tile, tile_rows, tile_columns)
    while tile < tile_count:
        line_tiles = min(tile_count - tile, tile_columns - tile_x)
        pixel_count = min(2 * line_tiles, geometry.output_width - 2 * tile_x)
        for out_y in range(2 * tile_y, min(2 * tile_y + 2, geometry.output_height)):
            line = results + 2 * (out_y % 2 * tile_count + tile) * RESULT_PITCH
            for index in range(0 if is_finite else pixel_count):
                dst = line + index * RESULT_PITCH
                _recompute_pixel(args, sample, out_y, 2 * tile_x + index, first_filter, filters, dst, scratch)
            row = (sample * geometry.output_height + out_y) * geometry.output_width + 2 * tile_x
            store_rows(args.y, line, RESULT_PITCH, row, pixel_count, first_filter, filters, sums)
        sample, tile_y, tile_x = wrap_position(sample, tile_y, tile_x + line_tiles, tile_rows, tile_columns)
        tile += line_tiles


class WinogradWeightGradientArguments(NamedTuple):
    grid: TaskGrid  # lines of tiles × channels
    operands: WeightGradientOperands


@inline
def _get_first_pixel(geometry: Geometry, line: int, tile_rows: int) -> int:
    """Return the index of the first output pixel in a `line` of tiles."""
    return (line // tile_rows * geometry.output_height + 2 * (line % tile_rows)) * geometry.output_width


def compute_winograd_weight_gradient(args: WinogradWeightGradientArguments, task: int, scratch: int) -> None:
    """dw[row block] (+)= the weight gradient over the tiles of that block."""
    operands, x, geometry = args.operands, args.operands.x, args.operands.x.geometry
    first_line, line_count, first_channel, channels = get_block(args.grid, task)
    (tile_rows, tile_columns), stop_line = count_tiles(geometry), first_line + line_count
    dw = operands.dw.address + first_line // args.grid.block_rows * operands.filter_count * operands.dw.pitch
    inputs, gradients = scratch, scratch + WINOGRAD_COMPONENTS * OPERAND_STRIDE
    products = gradients + WINOGRAD_COMPONENTS * OPERAND_STRIDE
    for first_filter in range(0, operands.filter_count, GRADIENT_FILTERS):
        filters = min(GRADIENT_FILTERS, operands.filter_count - first_filter)
        chunk_count, tile = (
            (line_count * tile_columns + GRADIENT_TILES - 1) // GRADIENT_TILES,
            first_line * tile_columns,
        )
        accumulators = (products, WINOGRAD_COMPONENTS, PRODUCT_STRIDE, filters * GRADIENT_PITCH)
        for chunk in range(chunk_count):
            begin_term(chunk, accumulators, scratch)
            tile_count = (stop_line * tile_columns - tile) // (chunk_count - chunk)
            transform_inputs(x, tile, tile_count, first_channel, channels, inputs, GRADIENT_PITCH, OPERAND_STRIDE)
            transform_output_gradients(operands.dy, geometry, tile, tile_count, first_filter, filters, gradients)
            for component in range(WINOGRAD_COMPONENTS):
                for panel in range(0, channels, PANEL_WIDTH):
                    a, b = gradients + component * OPERAND_STRIDE, inputs + component * OPERAND_STRIDE + panel
                    c = (products + component * PRODUCT_STRIDE + panel, GRADIENT_PITCH)
                    size = (filters, tile_count, channels - panel)
                    prefetches = (b + OPERAND_STRIDE, GRADIENT_PITCH, a + OPERAND_STRIDE + panel, GRADIENT_PITCH, b, 0)
                    multiply_transposed(
                        size, (a, GRADIENT_PITCH), (b, GRADIENT_PITCH), c, get_addend(c, chunk), prefetches
                    )
            tile += tile_count
        end_sum(chunk_count, accumulators, scratch)
        is_finite = transform_weight_gradients(products, filters, channels)
        for tap in range(9):
            column = tap * x.channels + first_channel
            if not is_finite:  # The transforms would spread NaN to taps that read only finite inputs.
                first_pixel = _get_first_pixel(geometry, first_line, tile_rows)
                pixels = (first_pixel, _get_first_pixel(geometry, stop_line, tile_rows) - first_pixel)
                compute_weight_gradient_block(
                    operands, pixels, (first_filter, filters), (column, channels), dw, scratch
                )
            for index in range(filters * is_finite):
                source = products + tap * PRODUCT_STRIDE + index * GRADIENT_PITCH
                target = dw + (first_filter + index) * operands.dw.pitch + column
                for i in range(0, channels, LANES):
                    store_or_add(target + i, channels - i, load(source + i, LANES), operands.accumulate)

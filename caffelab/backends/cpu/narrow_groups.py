"""Convolution in groups of at most a few vectors, such as depthwise, on tiles of the input that are staged in scratch.

Staging applies the fused operation once to each element and writes the padding, so the loops over taps have no
bounds checks. A staged line holds all the pixels of one vector of channels, then those of the next. Pooling with a
small window is the same kernel with another microkernel.
"""

from typing import NamedTuple, SupportsIndex

from ..summation import MAX_FLOAT32_TERMS
from .arguments import Geometry, Input, Output, TaskGrid
from .epilogue import reset_partial_sums, store_rows
from .formulas import Rows
from .fusion import PACKED_CLAMP_SIZE, Fusion, pack_clamps
from .group_microkernels import MAX_TAP_BATCH, call_line_convolution, call_product_sum
from .im2col import copy_pixels
from .indexing import get_block, get_valid_range
from .jit import inline, make_indirect_call, noinline
from .records import Address
from .simd import LANES, load_scalar, store_scalar
from .sizes import BLOCK_ROWS, GROUP_BLOCK_CHANNELS, RESULT_OFFSET, SPARSE_MASK_OFFSET
from .vector_ops import fill, store_zeros

_PRODUCED_PITCH = GROUP_BLOCK_CHANNELS + 16
_PRODUCED_OFFSET = SPARSE_MASK_OFFSET - BLOCK_ROWS * _PRODUCED_PITCH  # in scratch, beyond the staged lines
_LINE_OFFSET = RESULT_OFFSET + GROUP_BLOCK_CHANNELS // LANES * PACKED_CLAMP_SIZE  # after a task's packed clamps


class Tiling(NamedTuple):
    """The output pixels of one task. The tiles of all samples are the rows of the task grid."""

    height: int
    width: int
    vertical_count: int
    horizontal_count: int
    plane_size: int  # floats in one vector's part of a staged line
    run_length: int  # pixels that the microkernel sums at a time. It divides `width`.


@inline
def _get_tile(tiling: Tiling, geometry: Geometry, index: int) -> tuple[int, int, int, int, int]:
    """Return the sample, first output row, row count, first output column and column count of the tile `index`."""
    band, x = index // tiling.horizontal_count, index % tiling.horizontal_count * tiling.width
    sample, y = band // tiling.vertical_count, band % tiling.vertical_count * tiling.height
    return sample, y, min(tiling.height, geometry.output_height - y), x, min(tiling.width, geometry.output_width - x)


@inline
def _get_line(x: Input, sample: int, y: int) -> Rows:
    """Return the address and the pitch of a line of `x`. The address is null if `y` is in the padding."""
    height, width = x.geometry.height, x.geometry.width
    return x.address + (sample * height + y) * width * x.pitch if 0 <= y < height else 0, x.pitch


@noinline
def _stage_line(
    x: Input,
    line: Rows,
    left: int,
    spacing: int,
    channel_range: tuple[int, int],
    plane: tuple[int, int],
    padding: float,
) -> None:
    """Stage `line` from the column `left`, which may be in the padding, with `spacing` between its pixels.

    `plane` is the address and size of the first vector's part. The columns beside `x` must hold `padding` already.
    """
    channels, (target, plane_size) = channel_range[1], plane
    start, stop = get_valid_range(-left, spacing, plane_size // LANES, x.geometry.width if line[0] else 0)
    if start == stop:
        fill(target, (channels + LANES - 1) // LANES * plane_size, padding)
        return
    source = (line[0] + start * line[1], line[1])
    dst = (target + (start * spacing - left) * LANES, spacing * LANES, plane_size)
    copy_pixels(x.fusion, source, dst, stop - start, channel_range)


class ConvolveArguments(NamedTuple):
    grid: TaskGrid  # tiles × channels
    tiling: Tiling
    x: Input
    # For an input gradient, `x` is the output gradient with this distance between its pixels.
    spacing_h: int
    spacing_w: int
    group_size: int
    microkernel: SupportsIndex
    weights: Address  # [vector of filters][tap][member of the group][LANES]
    y: Output
    padding: float
    producer: SupportsIndex = 0  # the address of a function that computes the lines of `x`, which then has no memory
    output_fusion: Fusion = Fusion()  # applied before `y` is stored, which must have whole vectors and no epilogue


def _produce_line(
    args: ConvolveArguments, pixels: tuple[int, int], channels: tuple[int, int], dst: Rows, scratch: int
) -> None:
    """The signature of `ConvolveArguments.producer`. It may use scratch below RESULT_OFFSET."""


_call_producer = make_indirect_call(_produce_line)


@inline
def _produce_pixels(
    args: ConvolveArguments, sample: int, y: int, left: int, channel_range: tuple[int, int], scratch: int
) -> Rows:
    """Compute the part of a line of `x` that a tile stages from the column `left`. Return it as `_get_line` does."""
    geometry, dst = args.x.geometry, (scratch + _PRODUCED_OFFSET, _PRODUCED_PITCH)
    start, stop = get_valid_range(-left, 1, args.tiling.plane_size // LANES, geometry.width)
    if start < stop:
        pixels = ((sample * geometry.height + y) * geometry.width + start, stop - start)
        _call_producer(args.producer, args, pixels, channel_range, dst, scratch)
    return dst[0] - start * _PRODUCED_PITCH - channel_range[0], _PRODUCED_PITCH


def convolve_groups(args: ConvolveArguments, task: int, scratch: int) -> None:
    """y = the convolution of each group of x with its own filters. A line is staged just before its first use."""
    x, y, geometry, plane_size = args.x, args.y, args.x.geometry, args.tiling.plane_size
    tile, _, first_channel, channels = get_block(args.grid, task)
    sample, first_y, height, first_x, width = _get_tile(args.tiling, geometry, tile)
    kernel_h, kernel_w, dilation, spacing = geometry.kernel_h, geometry.kernel_w, geometry.dilation_h, args.spacing_h
    lines, weight_row = scratch + _LINE_OFFSET, kernel_w * args.group_size * LANES
    top, left = first_y * geometry.stride_h - geometry.pad_h, first_x * geometry.stride_w - geometry.pad_w
    line_size, pixel_step = (channels + LANES - 1) // LANES * plane_size, geometry.stride_w * LANES
    ky_step = spacing if dilation == 1 else 1  # The lines between those of `x` are zeros, and are skipped.
    steps = (pixel_step, ky_step * dilation * line_size, geometry.dilation_w * LANES)
    span = (kernel_h - 1) * dilation + 1  # Only these lines are kept, so that they stay in the L1 cache.
    ring = (lines + span * line_size, span * line_size)
    fill(lines, ring[1], args.padding)
    weights = args.weights + first_channel // LANES * kernel_h * weight_row
    sums, staged_count = reset_partial_sums(y, args.grid, tile, first_channel, channels), 0
    needs_epilogue = y.accumulate or y.forward_input.address or y.factor != 1
    direct_channels = 0 if needs_epilogue else channels & -LANES
    has_clamps = pack_clamps(args.output_fusion, first_channel, channels, scratch + RESULT_OFFSET)
    clamps = scratch + RESULT_OFFSET if has_clamps else 0
    needs_copy = args.output_fusion.coefficients and not has_clamps
    for row in range(height):
        first_line = row * geometry.stride_h
        for line in range(max(staged_count, first_line), first_line + span):
            in_y, remainder = divmod(top + line, spacing)
            if remainder == 0 or ky_step == 1:
                input_line = _get_line(x, sample, -1 if remainder else in_y)
                if args.producer and 0 <= in_y < geometry.height:
                    input_line = _produce_pixels(args, sample, in_y, left, (first_channel, channels), scratch)
                plane = (lines + line % span * line_size, plane_size)
                _stage_line(x, input_line, left, args.spacing_w, (first_channel, channels), plane, args.padding)
            staged_count = line + 1
        first_ky = -(top + first_line) % ky_step
        ky_count = (kernel_h - first_ky + ky_step - 1) // ky_step
        first_pixel = (sample * geometry.output_height + first_y + row) * geometry.output_width + first_x
        source = (lines + (first_line + first_ky) % span * line_size, plane_size)
        filters = (weights + first_ky * weight_row, ky_step * weight_row, kernel_h * weight_row)
        target, bias = y.address + first_pixel * y.pitch + first_channel, y.bias + first_channel if y.bias else 0
        size = (direct_channels, width, ky_count, kernel_w)
        results = (scratch, GROUP_BLOCK_CHANNELS, bias, 0) if needs_copy else (target, y.pitch, bias, clamps)
        call_line_convolution(args.microkernel, source, steps, size, filters, ring, results)
        if needs_copy:
            rows = (scratch - first_channel, GROUP_BLOCK_CHANNELS)
            copy_pixels(args.output_fusion, rows, (target, y.pitch, LANES), width, (first_channel, channels))
        if direct_channels < channels:
            offset, size = direct_channels // LANES, (channels - direct_channels, width, ky_count, kernel_w)
            source, filters = (
                (source[0] + offset * plane_size, plane_size),
                (filters[0] + offset * filters[2], filters[1], filters[2]),
            )
            call_line_convolution(
                args.microkernel, source, steps, size, filters, ring, (scratch, GROUP_BLOCK_CHANNELS, 0, 0)
            )
            store_rows(
                y, scratch, GROUP_BLOCK_CHANNELS, first_pixel, width, first_channel + direct_channels, size[0], sums
            )


class WeightGradientArguments(NamedTuple):
    grid: TaskGrid  # tiles × channels
    tiling: Tiling
    x: Input
    dy: Input
    group_size: int
    tap_batch_size: int
    microkernel: SupportsIndex
    dw: Address  # for each row block, taps × channels if it is depthwise, and otherwise filters × taps × members


@inline
def _get_tap_offset(geometry: Geometry, tap: int, line_size: int) -> int:
    ky, kx = divmod(min(tap, geometry.kernel_h * geometry.kernel_w - 1), geometry.kernel_w)
    return ky * geometry.dilation_h * line_size + kx * geometry.dilation_w * LANES


def compute_weight_gradient(args: WeightGradientArguments, task: int, scratch: int) -> None:
    """dw[row block] = the sum over that block's tiles of dy · each tap's input."""
    x, geometry, plane_size, group_size = args.x, args.x.geometry, args.tiling.plane_size, args.group_size
    first_tile, tile_count, first_channel, channels = get_block(args.grid, task)
    tap_count, vector_count = geometry.kernel_h * geometry.kernel_w, (channels + LANES - 1) // LANES
    term_count, line_size = tap_count * group_size, vector_count * plane_size
    totals, lines = scratch, scratch + (term_count + MAX_TAP_BATCH * group_size) * GROUP_BLOCK_CHANNELS
    pixel_step, row_step = geometry.stride_w * LANES, geometry.stride_h * line_size
    store_zeros(totals, lines - totals)
    for tile in range(first_tile, first_tile + tile_count):
        sample, first_y, height, first_x, width = _get_tile(args.tiling, geometry, tile)
        top, left = first_y * geometry.stride_h - geometry.pad_h, first_x * geometry.stride_w - geometry.pad_w
        line_count = (height - 1) * geometry.stride_h + (geometry.kernel_h - 1) * geometry.dilation_h + 1
        store_zeros(lines, line_count * line_size)
        for line in range(line_count):
            plane = (lines + line * line_size, plane_size)
            _stage_line(x, _get_line(x, sample, top + line), left, 1, (first_channel, channels), plane, 0.0)
        gradients, run, row_group = lines + line_count * line_size, width * LANES, MAX_FLOAT32_TERMS // width
        for row in range(height):
            plane = (gradients + row * vector_count * run, run)
            _stage_line(
                args.dy, _get_line(args.dy, sample, first_y + row), first_x, 1, (first_channel, channels), plane, 0.0
            )
        for row in range(0, height, row_group):
            size = (min(row_group, height - row), width)
            for tap in range(0, tap_count, args.tap_batch_size):
                offsets = (
                    _get_tap_offset(geometry, tap, line_size),
                    _get_tap_offset(geometry, tap + 1, line_size),
                    _get_tap_offset(geometry, tap + 2, line_size),
                    _get_tap_offset(geometry, tap + 3, line_size),
                    _get_tap_offset(geometry, tap + 4, line_size),
                )
                for vector in range(vector_count):
                    source = (lines + row * row_step + vector * plane_size, pixel_step, row_step)
                    dy = (gradients + (row * vector_count + vector) * run, vector_count * run)
                    target = totals + tap * group_size * GROUP_BLOCK_CHANNELS + vector * LANES
                    call_product_sum(args.microkernel, source, dy, size, target, offsets)
    dw = args.dw + first_tile // args.grid.block_rows * term_count * x.channels
    term_step, channel_step = (x.channels, 1) if group_size == 1 else (1, term_count)
    for term in range(term_count):
        for i in range(channels):
            total = load_scalar(totals + term * GROUP_BLOCK_CHANNELS + i)
            store_scalar(dw + term * term_step + (first_channel + i) * channel_step, total)

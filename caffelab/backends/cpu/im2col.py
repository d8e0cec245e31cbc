"""Loading a kernel's input: a block of the im2col matrix, with the fused operation applied."""

from .arguments import Geometry, Input
from .formulas import Rows, Vectors, call_loader
from .fusion import (
    Fusion,
    FusionValues,
    apply_clamp,
    apply_fusion,
    get_clamp,
    is_clamp,
    load_coefficients,
    unpack_fusion,
)
from .gating import call_gate
from .indexing import get_valid_range, unravel_pixel, wrap_position
from .jit import inline, noinline
from .simd import LANES, load, store
from .sizes import ROW_GROUP_SIZE
from .vector_ops import store_zeros


@inline
def is_pointwise(geometry: Geometry) -> bool:
    """Return whether the rows of the im2col matrix are rows of the input, which can then be prefetched."""
    return geometry.kernel_h * geometry.kernel_w * geometry.stride_h * geometry.stride_w == 1


@inline
def choose_group_size(columns: int) -> int:
    """Return the rows that share one load of a vector's coefficients. Short rows stay in the L1 cache for longer."""
    return ROW_GROUP_SIZE * (7 if columns <= 32 else 4 if columns <= 80 else 1)


@inline
def load_pixels(
    record: Fusion, fusion: FusionValues, src: Rows, dst: Vectors, pixel_count: int, channel: int, stop: int
) -> None:
    """Copy each pixel's channels in [channel, stop) through the fused operation. `fusion` is `record`, unpacked.

    `dst` is in scratch, and starts with `channel`. Whole vectors are stored, because a masked store is slow on
    some processors.
    """
    if record.function:
        call_loader(record.function, record, src, dst, pixel_count, channel, stop)
        return
    source_pitch, (first_target, target_pitch, vector_step), address = src[1], dst, fusion[0]
    while channel + 2 * LANES <= stop:  # Two vectors share the loop's overhead.
        first, second = load_coefficients(fusion, channel, LANES), load_coefficients(fusion, channel + LANES, LANES)
        if not (is_clamp(first) and is_clamp(second)):
            break
        source, target = src[0] + channel, first_target
        first_clamp, second_clamp = get_clamp(first), get_clamp(second)
        for _ in range(pixel_count):
            a, b = load(source, LANES), load(source + LANES, LANES)
            if address:
                a, b = apply_clamp(first_clamp, a), apply_clamp(second_clamp, b)
            store(target, LANES, a)
            store(target + vector_step, LANES, b)
            source, target = source + source_pitch, target + target_pitch
        channel, first_target = channel + 2 * LANES, first_target + 2 * vector_step
    while channel < stop:
        lanes, source, target = stop - channel, src[0] + channel, first_target
        coefficients = load_coefficients(fusion, channel, lanes)
        if not address:
            for _ in range(pixel_count):
                store(target, LANES, load(source, lanes))
                source, target = source + source_pitch, target + target_pitch
        else:
            for _ in range(pixel_count):
                store(target, LANES, apply_fusion(coefficients, load(source, lanes)))
                source, target = source + source_pitch, target + target_pitch
        channel, first_target = channel + LANES, first_target + vector_step


@noinline
def copy_pixels(fusion: Fusion, src: Rows, dst: Vectors, pixel_count: int, channel_range: tuple[int, int]) -> None:
    """Call `load_pixels`, which is slow to compile, without inlining it. `channel_range` is a start and a count."""
    first_channel, channels = channel_range
    load_pixels(fusion, unpack_fusion(fusion), src, dst, pixel_count, first_channel, first_channel + channels)


@noinline
def load_im2col_block(
    x: Input, first_row: int, rows: int, first_column: int, columns: int, dst: int, dst_pitch: int
) -> None:
    """Write a rows × columns block of the im2col matrix of `x` to `dst`. Its columns run over (ky, kx, channel)."""
    geometry, fusion, stop_column = x.geometry, unpack_fusion(x.fusion), first_column + columns
    channels, height, width, pitch, stride = x.channels, geometry.height, geometry.width, x.pitch, geometry.stride_w
    step = stride * pitch
    if geometry.kernel_h * geometry.kernel_w * geometry.stride_h * stride == 1 and geometry.pad_h + geometry.pad_w == 0:
        group_size, block = choose_group_size(pitch), (x.address + first_row * step + first_column, step)
        if fusion[0] or not x.gate.address:
            for row in range(0, rows, group_size):
                source, vectors = x.address + (first_row + row) * step, (dst + row * dst_pitch, dst_pitch, LANES)
                copy_pixels(x.fusion, (source, step), vectors, min(rows - row, group_size), (first_column, columns))
            block = (dst, dst_pitch)
        if x.gate.address:
            extent = (first_row, rows, first_column, columns)
            call_gate(x.gate.function, x.gate, height * width, extent, block, (dst, dst_pitch))
        return
    # A segment is one tap's channels or, if they are contiguous, a whole row of taps. That helps with few channels.
    segment_taps = geometry.kernel_w if pitch == channels and geometry.dilation_w == 1 and not fusion[0] else 1
    segment_size, segments_per_row = segment_taps * channels, geometry.kernel_w // segment_taps
    first_position = unravel_pixel(first_row, geometry.output_height, geometry.output_width)
    for segment in range(first_column // segment_size, (stop_column - 1) // segment_size + 1):
        top = segment // segments_per_row * geometry.dilation_h - geometry.pad_h
        left = segment % segments_per_row * geometry.dilation_w - geometry.pad_w
        segment_column = segment * segment_size
        begin, end = max(first_column - segment_column, 0), min(stop_column - segment_column, segment_size)
        target, (sample, out_y, out_x), remaining = dst + segment_column - first_column, first_position, rows
        while remaining:
            window_count = min(remaining, geometry.output_width - out_x)
            in_y, in_x = out_y * geometry.stride_h + top, out_x * stride + left
            source = x.address + ((sample * height + in_y) * width + in_x) * pitch
            length = width if 0 <= in_y < height else 0
            (valid_start, valid_stop), index = get_valid_range(in_x, stride, length - segment_taps + 1, window_count), 0
            while index < window_count:
                pixel_count, low, high = valid_stop - valid_start, begin, end
                if index != valid_start or not pixel_count:  # The segment overlaps the padding.
                    segment_x = in_x + index * stride
                    pixel_count = 1
                    low, high = max(begin, -segment_x * channels), min(end, (length - segment_x) * channels)
                    store_zeros(target + begin, end - begin)
                vectors = (target + low, dst_pitch, LANES)
                load_pixels(x.fusion, fusion, (source + index * step, step), vectors, pixel_count, low, high)
                index, target = index + pixel_count, target + pixel_count * dst_pitch
            sample, out_y, out_x = wrap_position(
                sample, out_y, out_x + window_count, geometry.output_height, geometry.output_width
            )
            remaining -= window_count

"""The innermost loops of a convolution whose groups fill at most a few vectors.

A lane's weights apply to each channel of its group in turn, which a shuffle or a broadcast spreads over its lanes.
Each group size has its own machine code.
"""

from collections.abc import Callable
from functools import cache
from itertools import product
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..operands import REDUCE_MAX, REDUCE_MEAN, REDUCE_UNBOUNDED_MAX, REDUCE_WEIGHTED
from ..window import Window
from .fusion import PACKED_CLAMP_SIZE, emit_clamp
from .jit import FunctionAddress, make_indirect_call, register_variant
from .simd import FLOATS, INTS, LANES, emit_fma, emit_pointer, emit_shuffle, emit_splat
from .sizes import GROUP_BLOCK_CHANNELS, MAX_RUN_LENGTH
from .vector_math import emit_maximum

Steps = tuple[int, int, int]  # in a staged tile: from one pixel, one row and one column of taps to the next
Pair = tuple[int, int]
Quadruple = tuple[int, int, int, int]
MAX_TAP_BATCH = 5
_MAX_CONSTANT_STRIDE, _MAX_UNROLLED_WIDTH, _MAX_UNROLLED_DILATION = 2, 7, 4
TapOffsets = tuple[int, int, int, int, int]


class Variant(NamedTuple):
    """The constants of one line convolution's machine code. Those that are 0 are run-time arguments."""

    group_size: int
    stride: int  # As a constant, it lets one register address all the pixels of a run.
    kernel_w: int
    reduction: int = REDUCE_WEIGHTED  # The others are pooling, which has no weights and must be unrolled.
    dilation: int = 1  # of an unrolled row
    run_length: int = MAX_RUN_LENGTH  # adjacent pixels whose sums are in registers


def get_identity(reduction: int) -> float:
    """Return the value that a window's result starts from, and that its padding holds."""
    return {REDUCE_MAX: float(np.finfo(np.float32).min), REDUCE_UNBOUNDED_MAX: -np.inf}.get(reduction, 0.0)


def get_tap_batch_size(group_size: int) -> int:
    """Return the number of taps whose weight gradients are summed together, to hide a multiply-add's latency."""
    return MAX_TAP_BATCH if group_size == 1 else max(8 // group_size, 1)


def _emit_offset(builder: Any, address: Any, *terms: tuple[Any, Any]) -> Any:
    """Return a pointer to the vector at `address` plus the product of each pair in `terms`."""
    pointer = emit_pointer(builder, address)
    for pair in terms:
        index, step = (address.type(factor) if isinstance(factor, int) else factor for factor in pair)
        pointer = builder.gep(pointer, [builder.mul(index, step)])
    return builder.bitcast(pointer, FLOATS.as_pointer())


def _emit_member(builder: Any, pointer: Any, group_size: int, member: int) -> Any:
    """Return the vector in which every lane has the channel at the index `member` of its own group."""
    if group_size >= LANES:  # A broadcast from memory needs no shuffle unit.
        scalars = builder.bitcast(pointer, FLOATS.element.as_pointer())
        return emit_splat(builder, builder.load(builder.gep(scalars, [INTS.element(member)])))
    vector = builder.load(pointer, align=4)
    return emit_shuffle(builder, vector, vector, [lane - lane % group_size + member for lane in range(LANES)])


def _emit_accumulators(builder: Any, count: int, value: float = 0.0) -> list[Any]:
    return [cgutils.alloca_once_value(builder, FLOATS([value] * LANES)) for _ in range(count)]


def _emit_add_product(builder: Any, total: Any, a: Any, b: Any) -> None:
    builder.store(emit_fma(builder, a, b, builder.load(total)), total)


def _emit_row_of_taps(
    builder: Any, group_size: int, totals: list[Any], line: Any, weights: Any, columns: tuple[Any, Any, Any]
) -> None:
    """Add one row of taps to `totals`. `columns` is their count, and the steps to the next tap and pixel."""
    column_count, column_step, pixel_step = columns
    with cgutils.for_range(builder, column_count) as column:
        pairs = list(product(range(len(totals)), range(group_size)))
        # Either the weights or the inputs are held in registers, whichever are fewer.
        for pixel, member in sorted(pairs, key=lambda pair: pair[1]) if group_size == LANES else pairs:
            source = _emit_offset(builder, line, (column.index, column_step), (pixel, pixel_step))
            weight = _emit_offset(builder, weights, (column.index, group_size * LANES), (member, LANES))
            value = _emit_member(builder, source, group_size, member)
            _emit_add_product(builder, totals[pixel], value, builder.load(weight, align=4))


def _emit_pooling_tap(builder: Any, reduction: int, total: Any, value: Any) -> Any:
    """Return the sum or the maximum of `total` and `value`. A NaN in either gives NaN."""
    if reduction == REDUCE_MEAN:
        return builder.fadd(total, value)
    nan_bits = builder.sext(builder.fcmp_unordered("uno", value, value), INTS)
    return builder.bitcast(builder.or_(builder.bitcast(emit_maximum(builder, total, value), INTS), nan_bits), FLOATS)


def _emit_unrolled_row(builder: Any, variant: Variant, totals: list[Any], line: Any, weights: Any, member: int) -> None:
    """Add one row of a window to `totals`, for one `member` of each group. Each input and weight is loaded once."""
    weight_count = variant.kernel_w if variant.reduction == REDUCE_WEIGHTED else 0
    pointers = (_emit_offset(builder, weights, (kx * variant.group_size + member, LANES)) for kx in range(weight_count))
    taps = [builder.load(pointer, align=4) for pointer in pointers]
    for index in range((len(totals) - 1) * variant.stride + (variant.kernel_w - 1) * variant.dilation + 1):
        value = _emit_member(builder, _emit_offset(builder, line, (index, LANES)), variant.group_size, member)
        for pixel, total in enumerate(totals):
            kx, remainder = divmod(index - pixel * variant.stride, variant.dilation)
            if remainder or not 0 <= kx < variant.kernel_w:
                continue
            if taps:
                _emit_add_product(builder, total, value, taps[kx])
            else:
                builder.store(_emit_pooling_tap(builder, variant.reduction, builder.load(total), value), total)


def _emit_convolution(builder: Any, variant: Variant, *operands: Any) -> None:
    src, pixel_step, row_step, column_step, row_count, column_count, weights, weight_step, *other_operands = operands
    ring_end, ring_size, plane_size, dst, pitch, bias, clamp, pixel_count = other_operands
    totals = _emit_accumulators(builder, variant.run_length, get_identity(variant.reduction))
    line = cgutils.alloca_once_value(builder, src)
    with cgutils.for_range(builder, row_count) as row:
        start, row_weights = builder.load(line), builder.add(weights, builder.mul(row.index, weight_step))
        start = builder.select(builder.icmp_signed("<", start, ring_end), start, builder.sub(start, ring_size))
        builder.store(builder.add(start, row_step), line)
        if variant.kernel_w:
            with cgutils.for_range(builder, start.type(ceil(variant.group_size / LANES))) as plane:
                source = builder.add(start, builder.mul(plane.index, plane_size))
                plane_weights = builder.add(row_weights, builder.mul(plane.index, start.type(LANES * LANES)))
                for member in range(min(variant.group_size, LANES)):
                    _emit_unrolled_row(builder, variant, totals, source, plane_weights, member)
        else:
            _emit_row_of_taps(
                builder, variant.group_size, totals, start, row_weights, (column_count, column_step, pixel_step)
            )
    with builder.if_then(builder.icmp_signed("!=", bias, bias.type(0))):
        term = builder.load(_emit_offset(builder, bias), align=4)
        for total in totals:
            builder.store(builder.fadd(builder.load(total), term), total)
    with builder.if_then(builder.icmp_signed("!=", clamp, clamp.type(0))):
        offsets = range(0, PACKED_CLAMP_SIZE, LANES)
        vectors = [builder.load(_emit_offset(builder, clamp, (offset, 1)), align=4) for offset in offsets]
        for total in totals:
            builder.store(emit_clamp(builder, builder.load(total), *vectors), total)
    is_whole = builder.icmp_signed(">=", pixel_count, pixel_count.type(len(totals)))
    with builder.if_else(is_whole) as (whole, partial):
        with whole:
            for pixel, total in enumerate(totals):
                builder.store(builder.load(total), _emit_offset(builder, dst, (pixel, pitch)), align=4)
        with partial:
            for pixel, total in enumerate(totals[:-1]):
                with builder.if_then(builder.icmp_signed(">", pixel_count, pixel_count.type(pixel))):
                    builder.store(builder.load(total), _emit_offset(builder, dst, (pixel, pitch)), align=4)


def _emit_weight_gradient(builder: Any, variant: Variant, *operands: Any) -> None:
    group_size = variant.group_size
    src, pixel_step, row_step, dy, dy_step, row_count, column_count, dst, *offsets = operands
    offsets = offsets[: get_tap_batch_size(group_size)]
    totals = _emit_accumulators(builder, len(offsets) * group_size)
    with cgutils.for_range(builder, row_count) as row, cgutils.for_range(builder, column_count) as column:
        gradient = builder.load(_emit_offset(builder, dy, (row.index, dy_step), (column.index, LANES)), align=4)
        pixel = ((row.index, row_step), (column.index, pixel_step))
        pointers = (_emit_offset(builder, src, *pixel, (offset, 1)) for offset in offsets)
        values = (_emit_member(builder, p, group_size, member) for p in pointers for member in range(group_size))
        for total, value in zip(totals, values):
            _emit_add_product(builder, total, value, gradient)
    for index, total in enumerate(totals):
        target = _emit_offset(builder, dst, (index, GROUP_BLOCK_CHANNELS))
        builder.store(builder.fadd(builder.load(target, align=4), builder.load(total)), target, align=4)


def _specialize(emit: Callable[..., None]) -> Any:
    """Return an intrinsic of the fields of a `Variant` and then a tuple of integers, whose code `emit` generates."""

    def resolve_types(
        context: Any,
        group_size: Any,
        stride: Any,
        kernel_w: Any,
        reduction: Any,
        dilation: Any,
        run_length: Any,
        operands: Any,
    ) -> Any:
        constants = (group_size, stride, kernel_w, reduction, dilation, run_length)

        def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            builder.function.attributes.add("optsize")  # The loops are short, so unrolling them would not pay.
            variant = Variant(*(constant.literal_value for constant in constants))
            emit(builder, variant, *cgutils.unpack_tuple(builder, values[-1]))
            return context.get_dummy_value()

        return types.void(*constants, operands), generate_code

    return intrinsic(prefer_literal=True)(resolve_types)


_convolve_run, _sum_products = _specialize(_emit_convolution), _specialize(_emit_weight_gradient)


def _make_line_convolution(variant: Variant) -> Callable[..., None]:
    group_size, stride, kernel_w, reduction, dilation, run_length = variant

    def convolve_line(src: Pair, steps: Steps, size: Quadruple, weights: Steps, ring: Pair, dst: Quadruple) -> None:
        """Compute a line of pixels. `size` is the channels, the pixels, and the rows and columns of taps.

        `src` is an address and the step to the next vector of channels. `weights` is an address, and the steps to the
        next row of taps and to the next vector. The staged lines wrap around in a `ring`: its end and its size.
        `dst` is an address, its pitch, a bias and packed clamps. The last two may be null. Whole vectors are stored.
        """
        step, plane, filters, (_, pitch, bias, clamps) = stride * LANES if stride else steps[0], src[0], weights[0], dst
        for channel in range(0, size[0], LANES):
            epilogue = (bias + channel if bias else 0, clamps + channel // LANES * PACKED_CLAMP_SIZE if clamps else 0)
            source = plane - channel % group_size // LANES * src[1]  # that of the group's first vector
            target, pixel_count = dst[0] + channel, size[1]
            while pixel_count > 0:
                inputs = (source, step, *steps[1:], *size[2:], filters, weights[1], *ring, src[1])
                outputs = (target, pitch, *epilogue, pixel_count)
                _convolve_run(group_size, stride, kernel_w, reduction, dilation, run_length, inputs + outputs)
                source, target = source + run_length * step, target + run_length * pitch
                pixel_count -= run_length
            plane, filters = plane + src[1], filters + weights[2]

    return register_variant(convolve_line, *variant)


def _make_product_sum(group_size: int) -> Callable[..., None]:
    def sum_products(src: tuple[int, int, int], dy: Pair, size: Pair, dst: int, offsets: TapOffsets) -> None:
        """Add to a row of `dst` for each tap and member the sum of input · dy over `size`, rows × columns of pixels.

        `src` is an address with its pixel and row steps, and `dy` an address with its row step.
        """
        _sum_products(group_size, 0, 0, REDUCE_WEIGHTED, 1, 0, (*src, *dy, *size, dst, *offsets))

    return register_variant(sum_products, group_size)


# Each takes the address of a compiled function first.
call_line_convolution = make_indirect_call(_make_line_convolution(Variant(1, 0, 0)))
call_product_sum = make_indirect_call(_make_product_sum(1))


@cache
def _get_variant_address(variant: Variant) -> FunctionAddress:
    return FunctionAddress(_make_line_convolution(variant))


def can_unroll(window: Window) -> bool:
    """Return whether a row of `window` has machine code without a loop."""
    is_narrow = window.dilation[1] <= _MAX_UNROLLED_DILATION and window.kernel[1] <= _MAX_UNROLLED_WIDTH
    return is_narrow and window.stride[1] <= _MAX_CONSTANT_STRIDE


def get_line_convolution(
    group_size: int, window: Window, run_length: int, reduction: int = REDUCE_WEIGHTED
) -> FunctionAddress:
    stride = window.stride[1] if window.stride[1] <= _MAX_CONSTANT_STRIDE else 0
    kernel_w = window.kernel[1] if can_unroll(window) else 0
    variant = Variant(group_size, stride, kernel_w, reduction, window.dilation[1] if kernel_w else 1, run_length)
    return _get_variant_address(variant)


@cache
def get_product_sum(group_size: int) -> FunctionAddress:
    return FunctionAddress(_make_product_sum(group_size))

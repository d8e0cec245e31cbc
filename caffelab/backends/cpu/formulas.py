"""The load and the gradient store of a fused operation whose activation is a `Formula`.

Each formula has its own machine code for these two loops, which the kernels call by address. So a new activation
compiles no convolution.
"""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba.extending import intrinsic

from ..operands import BIAS_ROW, MEAN_ROW, SCALE_ROW, Formula
from .fusion import Fusion, FusionValues, unpack_fusion
from .jit import FunctionAddress, inline, make_indirect_call, register_variant
from .row_batches import (
    BATCH,
    BATCH_ROWS,
    Batch,
    fma_batch,
    load_batch,
    repeat_vector,
    splat_batch,
    store_batch,
    sum_batch_rows,
)
from .simd import LANES, load
from .streaming import PREFETCH_ROWS, prefetch_batch_share
from .vector_math import emit_formula
from .vector_ops import add_to

Rows = tuple[int, int]  # an address and a pitch
Vectors = tuple[int, int, int]  # an address, and the steps to the next pixel and to the next vector of channels

_functions_by_key: dict[int, Callable[..., Any]] = {}


@intrinsic(prefer_literal=True)
def _evaluate(typing_context: Any, key: Any, x: Any, first_setting: Any, second_setting: Any) -> Any:
    """Return the function whose key is the constant `key`, of the batch `x` and as many settings as it takes."""
    function = _functions_by_key[key.literal_value]

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_formula(builder, function, *values[1 : function.__code__.co_argcount])

    return BATCH(key, x, first_setting, second_setting), generate_code


def _register_function(function: Callable[..., Any]) -> int:
    """Return a key that is the same in each process until the source of `function` changes, for the disk cache."""
    source = function.__name__.encode() + Path(inspect.getfile(function)).read_bytes()
    key = int(hashlib.sha256(source).hexdigest()[:15], 16)
    _functions_by_key[key] = function
    return key


@inline
def _load_affine(fusion: FusionValues, channel: int, lanes: int) -> tuple[Batch, Batch, Batch]:
    """Return the mean, the scale and the bias of up to `lanes` channels, in each row of a batch."""
    address, pitch = fusion[0] + channel, fusion[1]
    mean, scale = load(address + MEAN_ROW * pitch, lanes), load(address + SCALE_ROW * pitch, lanes)
    return repeat_vector(mean), repeat_vector(scale), repeat_vector(load(address + BIAS_ROW * pitch, lanes))


def _make_loader(key: int) -> Callable[..., None]:
    def load_pixels(fusion: Fusion, src: Rows, dst: Vectors, pixel_count: int, channel: int, stop: int) -> None:
        """Apply `fusion` to the channels in [channel, stop) of each pixel. `dst` is in scratch."""
        values, first_setting = unpack_fusion(fusion), splat_batch(fusion.first)
        second_setting, source_pitch, (first_target, target_pitch, step) = splat_batch(fusion.second), src[1], dst
        # The loop handles only whole batches: the last overlaps the one before, or else each repeats a single pixel.
        batch_size, row_step = (BATCH_ROWS, 1) if pixel_count >= BATCH_ROWS else (1, 0)
        while channel < stop:
            lanes, pixel = stop - channel, 0
            mean, scale, bias = _load_affine(values, channel, lanes)
            while pixel < pixel_count:
                pixel = min(pixel, pixel_count - batch_size)
                x = load_batch(src[0] + channel + pixel * source_pitch, row_step * source_pitch, BATCH_ROWS, lanes)
                y = _evaluate(key, fma_batch(x - mean, scale, bias), first_setting, second_setting)
                store_batch(first_target + pixel * target_pitch, row_step * target_pitch, BATCH_ROWS, LANES, y)
                pixel += batch_size
            channel, first_target = channel + LANES, first_target + step

    return register_variant(load_pixels, f"{key:x}")


def _make_gradient_store(key: int) -> Callable[..., None]:
    def store_gradients(
        fusion: Fusion, dy: Rows, factor: float, x: Rows, dx: Rows, size: tuple[int, int, int, int], sums: int
    ) -> None:
        """Backpropagate dy · factor through `fusion`, and add its terms to `sums`.

        `size` is the row count, the first channel, the channel count, and whether to add to `dx`.
        """
        (rows, first_channel, channels, accumulate), values = size, unpack_fusion(fusion)
        first_setting, second_setting = splat_batch(fusion.first), splat_batch(fusion.second)
        for row in range(0, rows, BATCH_ROWS):
            source, forward_input, target = dy[0] + row * dy[1], x[0] + row * x[1], dx[0] + row * dx[1]
            count = rows - row
            for i in range(0, channels, LANES):
                prefetch_batch_share(source + PREFETCH_ROWS * dy[1], dy[1], channels, i)
                prefetch_batch_share(forward_input + PREFETCH_ROWS * x[1], x[1], channels, i)
                prefetch_batch_share(target + PREFETCH_ROWS * dx[1], dx[1], channels, i)
                lanes = channels - i
                mean, scale, bias = _load_affine(values, first_channel + i, lanes)
                centered = load_batch(forward_input + i, x[1], count, lanes) - mean
                derivative = _evaluate(key, fma_batch(centered, scale, bias), first_setting, second_setting)
                gradient = load_batch(source + i, dy[1], count, LANES) * splat_batch(factor) * derivative
                add_to(sums + i, lanes, sum_batch_rows(gradient * centered, count))
                add_to(sums + values[1] + i, lanes, sum_batch_rows(gradient, count))
                gradient = gradient * scale
                if accumulate:
                    gradient = gradient + load_batch(target + i, dx[1], count, lanes)
                store_batch(target + i, dx[1], count, lanes, gradient)

    return register_variant(store_gradients, f"{key:x}")


# Each takes `fusion.function` first.
call_loader, call_gradient_store = make_indirect_call(_make_loader(0)), make_indirect_call(_make_gradient_store(0))


def get_formula_loop(formula: Formula, is_gradient: bool) -> FunctionAddress:
    """Return the address of the formula's loader or, with `is_gradient`, of its gradient store."""
    if is_gradient:
        assert formula.derivative
        return _get_loop(_make_gradient_store, formula.derivative)
    return _get_loop(_make_loader, formula.value)


@cache
def _get_loop(make_loop: Callable[[int], Callable[..., None]], function: Callable[..., Any]) -> FunctionAddress:
    return FunctionAddress(make_loop(_register_function(function)))

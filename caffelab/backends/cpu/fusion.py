"""The fused elementwise operation of `backends.operands`, on one vector of channels."""

from math import nan
from typing import Any, NamedTuple, SupportsIndex

from ..memory import NULL_OFFSET
from ..operands import ACTIVATION_LEAKY_RELU, ACTIVATION_RELU, BIAS_ROW, MEAN_ROW, SCALE_ROW, SLOPE_ROW
from .jit import inline
from .records import Address
from .simd import (
    LANES,
    VECTOR,
    Vector,
    any_nonzero,
    emit_fma,
    fma,
    llvm_intrinsic,
    load,
    splat,
    store,
    where_equal,
    where_less,
)
from .vector_math import emit_maximum, emit_minimum


class Fusion(NamedTuple):
    """The record of the fused operation, which is disabled if `coefficients` is null."""

    coefficients: Address = NULL_OFFSET
    pitch: int = 0
    activation: int = 0
    clip_max: float = 0.0
    function: SupportsIndex = 0  # for a formula, the result of `get_formula_loop`; its two settings follow
    first: float = 0.0
    second: float = 0.0


# The first fields of `Fusion` as values. Unlike a record's fields, they are not loaded again after each store.
FusionValues = tuple[int, int, int, float]
# For one vector of channels: the coefficients' address or 0, the activation, mean, scale, bias, slope and clip_max.
Coefficients = tuple[int, int, Vector, Vector, Vector, Vector, Vector]
# The mean, scale, bias, minimum and maximum. A bound of NaN has no effect.
Clamp = tuple[Vector, Vector, Vector, Vector, Vector]
PACKED_CLAMP_SIZE = 5 * LANES


@inline
def unpack_fusion(fusion: Fusion) -> FusionValues:
    return fusion.coefficients, fusion.pitch, fusion.activation, fusion.clip_max


@inline
def load_coefficients(fusion: FusionValues, channel: int, lanes: int) -> Coefficients:
    """Return the coefficients of up to `lanes` channels, starting at `channel`."""
    address, pitch, activation, clip_max = fusion
    mean = scale = bias = slope = splat(0)
    if address:
        mean = load(address + MEAN_ROW * pitch + channel, lanes)
        scale = load(address + SCALE_ROW * pitch + channel, lanes)
        bias = load(address + BIAS_ROW * pitch + channel, lanes)
        if activation == ACTIVATION_LEAKY_RELU:
            slope = load(address + SLOPE_ROW * pitch + channel, lanes)
    return address, activation, mean, scale, bias, slope, splat(clip_max)


@inline
def is_clamp(coefficients: Coefficients) -> bool:
    """Return whether the activation, if there is one, only limits its input, because no lane has a slope."""
    return not any_nonzero(coefficients[5])


@inline
def get_clamp(coefficients: Coefficients) -> Clamp:
    """Return `coefficients` in a form that needs no branch, given that `is_clamp`."""
    address, activation, mean, scale, bias, _, maximum = coefficients
    if not address:
        return splat(0), splat(1), splat(-0.0), splat(nan), splat(nan)
    return mean, scale, bias, splat(0 if activation else nan), maximum


def emit_clamp(builder: Any, x: Any, mean: Any, scale: Any, bias: Any, minimum: Any, maximum: Any) -> Any:
    z = emit_fma(builder, builder.fsub(x, mean), scale, bias)
    return emit_minimum(builder, emit_maximum(builder, z, minimum), maximum)


_clamp = llvm_intrinsic(VECTOR, *[VECTOR] * 6)(emit_clamp)


@inline
def apply_clamp(clamp: Clamp, x: Vector) -> Vector:
    return _clamp(x, *clamp)


@inline
def pack_clamps(fusion: Fusion, first_channel: int, channels: int, dst: int) -> bool:
    """Store at `dst` the `Clamp` of each whole vector of `channels`. Return False if `fusion` is not a clamp."""
    if fusion.function or not fusion.coefficients:
        return False
    for channel in range(first_channel, first_channel + channels, LANES):
        coefficients = load_coefficients(unpack_fusion(fusion), channel, LANES)
        if not is_clamp(coefficients):
            return False
        for vector in get_clamp(coefficients):
            store(dst, LANES, vector)
            dst += LANES
    return True


@inline
def apply_activation(z: Vector, activation: int, slope: Vector, clip_max: Vector) -> Vector:
    zero = splat(0)
    if activation == ACTIVATION_RELU:
        return where_less(z, zero, zero, z)
    if activation == ACTIVATION_LEAKY_RELU:
        y = where_less(z, zero, where_equal(slope, zero, zero, z * slope), z)
        return where_less(clip_max, y, clip_max, y)
    return z


@inline
def apply_fusion(coefficients: Coefficients, x: Vector) -> Vector:
    """Return activation((x - mean) · scale + bias), or `x` if there is no fused operation."""
    address, activation, mean, scale, bias, slope, clip_max = coefficients
    return apply_activation(fma(x - mean, scale, bias), activation, slope, clip_max) if address else x

"""NumPy's elementwise functions as LLVM IR on vectors, and the translation of a formula that is written with them."""

from collections.abc import Callable, Sequence
from functools import partial
from math import factorial, log
from typing import Any

import numpy as np
from llvmlite import ir

from ..symbols import Symbol
from .simd import INT, LANES, VECTOR, emit_call, emit_fma, emit_shuffle, emit_sqrt, llvm_intrinsic

# Minimax fits, from the constant term up. The relative errors are 9e-8 for |x| ≤ ln(2) / 2, and 3e-8 for |x| ≤ 4.
_EXP_COEFFICIENTS = (1.0, 0.999999707, 0.499991495, 0.166676362, 0.0418979321, 0.0082903143)
_ERF_NUMERATOR = (1.12837914, 0.193546194, 0.0531019008, 0.00388339495, 0.000284567473, 1.98677872e-06)
_ERF_DENOMINATOR = (1.0, 0.504858403, 0.115350473, 0.0152073514, 0.00118558437, 3.74202206e-05)
_ERF_SATURATION = 3.92  # From here on, erf rounds to 1.
_EXP_LIMITS = (-88.0, 89.0)  # The exponent field is then all zeros or all ones, so the result is 0 or infinity.
_ROUNDING_OFFSET = 1.5 * 2**23 + 127  # Adding it rounds to an integer, and leaves a biased exponent in the low bits.
_MANTISSA_BITS = 23
_TANH_SERIES_LIMIT, _TANH_SERIES = 0.15, (1.0, -1 / 3, 2 / 15, -17 / 315)
_EXPM1_SERIES_LIMIT, _EXPM1_SERIES = 0.5, [1 / factorial(n) for n in range(1, 8)]
_DOUBLE_ATANH_SERIES = [2 / n for n in range(1, 15, 2)]  # in the square of an argument of up to 1/3


def _make_constant(like: Any, value: float) -> Any:
    return like.type([float(np.float32(value))] * like.type.count)


def _emit_polynomial(builder: Any, coefficients: Sequence[float], x: Any) -> Any:
    result = _make_constant(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = emit_fma(builder, result, x, _make_constant(x, coefficient))
    return result


def _emit_extremum(comparison: str, builder: Any, x: Any, bound: Any) -> Any:
    """It is one instruction, which propagates a NaN in `x`."""
    return builder.select(builder.fcmp_ordered(comparison, bound, x), bound, x)


def emit_maximum(builder: Any, x: Any, bound: Any) -> Any:
    return _emit_extremum(">", builder, x, bound)


emit_minimum = partial(_emit_extremum, "<")


def _emit_abs(builder: Any, x: Any) -> Any:
    return emit_call(builder, f"llvm.fabs.v{x.type.count}f32", x.type, x)


def emit_exp(builder: Any, x: Any) -> Any:
    """exp(x) = 2ⁿ · exp(x - n · ln 2), for the integer n that is nearest to x / ln 2."""
    minimum, maximum = (_make_constant(x, limit) for limit in _EXP_LIMITS)
    x = emit_minimum(builder, emit_maximum(builder, x, minimum), maximum)
    shifted = emit_fma(builder, x, _make_constant(x, 1 / log(2)), _make_constant(x, _ROUNDING_OFFSET))
    exponent = builder.fsub(shifted, _make_constant(x, _ROUNDING_OFFSET))
    x = emit_fma(builder, exponent, _make_constant(x, -log(2)), x)  # Rounding ln 2 to float32 costs at most 2.4e-7.
    integers = ir.VectorType(INT, x.type.count)
    power = builder.shl(builder.bitcast(shifted, integers), integers([_MANTISSA_BITS] * x.type.count))
    return builder.fmul(
        _emit_polynomial(builder, _EXP_COEFFICIENTS, x), builder.bitcast(power, x.type), flags=["contract"]
    )


def _emit_erf(builder: Any, x: Any) -> Any:
    square = builder.fmul(x, x)
    numerator = builder.fmul(x, _emit_polynomial(builder, _ERF_NUMERATOR, square))
    quotient = builder.fdiv(numerator, _emit_polynomial(builder, _ERF_DENOMINATOR, square))
    sign = emit_call(builder, f"llvm.copysign.v{x.type.count}f32", x.type, _make_constant(x, 1), x)
    return builder.select(builder.fcmp_ordered(">", square, _make_constant(x, _ERF_SATURATION**2)), sign, quotient)


def _emit_tanh(builder: Any, x: Any) -> Any:
    """Near zero, 1 - 2 / (exp(2x) + 1) would cancel, so the Taylor series is used."""
    denominator = builder.fadd(emit_exp(builder, builder.fadd(x, x)), _make_constant(x, 1))
    far = builder.fsub(_make_constant(x, 1), builder.fdiv(_make_constant(x, 2), denominator))
    near = builder.fmul(x, _emit_polynomial(builder, _TANH_SERIES, square := builder.fmul(x, x)))
    return builder.select(builder.fcmp_ordered("<", square, _make_constant(x, _TANH_SERIES_LIMIT**2)), near, far)


def _emit_expm1(builder: Any, x: Any) -> Any:
    """Near zero, exp(x) - 1 would cancel, so the Taylor series is used."""
    near = builder.fmul(x, _emit_polynomial(builder, _EXPM1_SERIES, x))
    is_near = builder.fcmp_ordered("<", _emit_abs(builder, x), _make_constant(x, _EXPM1_SERIES_LIMIT))
    return builder.select(is_near, near, builder.fsub(emit_exp(builder, x), _make_constant(x, 1)))


def _emit_log1p(builder: Any, x: Any) -> Any:
    """log(1 + x) = 2 · atanh(x / (x + 2)). It is accurate only for 0 ≤ x ≤ 1, as in a log-sigmoid."""
    ratio = builder.fdiv(x, builder.fadd(x, _make_constant(x, 2)))
    return builder.fmul(ratio, _emit_polynomial(builder, _DOUBLE_ATANH_SERIES, builder.fmul(ratio, ratio)))


_EMITTERS: dict[str, Callable[..., Any]] = {
    "add": lambda builder, a, b: builder.fadd(a, b, flags=["contract"]),
    "subtract": lambda builder, a, b: builder.fsub(a, b, flags=["contract"]),
    "multiply": lambda builder, a, b: builder.fmul(a, b, flags=["contract"]),
    "divide": lambda builder, a, b: builder.fdiv(a, b),
    "negative": lambda builder, x: builder.fneg(x),
    "equal": lambda builder, a, b: builder.fcmp_ordered("==", a, b),
    "less": lambda builder, a, b: builder.fcmp_ordered("<", a, b),
    "less_equal": lambda builder, a, b: builder.fcmp_ordered("<=", a, b),
    "greater": lambda builder, a, b: builder.fcmp_ordered(">", a, b),
    "greater_equal": lambda builder, a, b: builder.fcmp_ordered(">=", a, b),
    "where": lambda builder, condition, a, b: builder.select(condition, a, b),
    "zeros_like": lambda builder, x: _make_constant(x, 0),
    "absolute": _emit_abs,
    "minimum": emit_minimum,
    "maximum": emit_maximum,
    "sqrt": emit_sqrt,
    "exp": emit_exp,
    "expm1": _emit_expm1,
    "log1p": _emit_log1p,
    "erf": _emit_erf,
    "tanh": _emit_tanh,
}


def emit_formula(builder: Any, function: Callable[..., Any], *vectors: Any) -> Any:
    """Return the vector that `function(np, *vectors)` computes."""

    def record(name: str, operands: Sequence[Any]) -> Symbol:
        values = (
            operand.value if isinstance(operand, Symbol) else _make_constant(vectors[0], operand)
            for operand in operands
        )
        return Symbol(record, _EMITTERS[name](builder, *values))

    return function(np, *(Symbol(record, vector) for vector in vectors)).value


def _emit_lane_reduction(emit_pair: Callable[..., Any], builder: Any, vector: Any) -> Any:
    """Reduce each run of LANES lanes, and return its result in all of them."""
    count = vector.type.count
    for bit in range(LANES.bit_length() - 1):
        partners = [lane ^ 1 << bit for lane in range(count)]
        vector = emit_pair(builder, vector, emit_shuffle(builder, vector, vector, partners))
    return vector


def emit_lane_sum(builder: Any, vector: Any) -> Any:
    return _emit_lane_reduction(_EMITTERS["add"], builder, vector)


def emit_lane_maximum(builder: Any, vector: Any) -> Any:
    return _emit_lane_reduction(emit_maximum, builder, vector)


exp = llvm_intrinsic(VECTOR, VECTOR)(emit_exp)
maximum = llvm_intrinsic(VECTOR, VECTOR, VECTOR)(emit_maximum)
sum_lanes, find_lane_maximum = map(llvm_intrinsic(VECTOR, VECTOR), (emit_lane_sum, emit_lane_maximum))

"""Arithmetic, comparisons and other pointwise operators."""

import math

import numpy as np

from ...builder import NetBuilder
from ...operands import Operand, get_dtype, get_shape
from ...operations.pointwise import apply_binary, apply_clip, apply_unary, apply_where
from ...operations.shaping import cast
from ..ir import Call
from .table import register_converter

_UNARY_NAMES = """abs neg exp log sqrt rsqrt reciprocal square sign floor ceil trunc erf erfc expm1 log1p log2 log10
exp2 sin cos tan asin acos atan sinh cosh asinh acosh atanh bitwise_not isnan isinf isfinite relu relu6 sigmoid tanh
silu mish log_sigmoid"""
_UNARY_OPERATIONS = (
    {name: name for name in _UNARY_NAMES.split()}
    | {f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
    | {f"special_{name}": name for name in ("erf", "erfc", "expm1", "log1p", "exp2")}
    | {"absolute": "abs", "negative": "neg", "sgn": "sign", "fix": "trunc", "special_expit": "sigmoid"}
    | {"hardswish": "hard_swish", "logical_not": "not"}
)
_BINARY_NAMES = "mul maximum minimum remainder fmod atan2 less less_equal greater greater_equal not_equal"
_BINARY_OPERATIONS = (
    {name: name for name in _BINARY_NAMES.split()}
    | {"multiply": "mul", "true_divide": "div", "floor_divide": "floor_div", "arctan2": "atan2"}
    | {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
    | {f"logical_{name}": name for name in ("and", "or", "xor")}
    | {form.format(name): f"bitwise_{name}" for name in ("and", "or", "xor") for form in ("bitwise_{}", "__{}__")}
    | {"__lshift__": "shift_left", "bitwise_left_shift": "shift_left"}
    | {"__rshift__": "shift_right", "bitwise_right_shift": "shift_right"}
)


def multiply(builder: NetBuilder, x: Operand, factor: Operand) -> Operand:
    """Return x · factor, with no layer for a factor of 1."""
    return x if type(factor) in (int, float) and factor == 1 else apply_binary(builder, "mul", x, factor)


@register_converter(*_UNARY_OPERATIONS)
def convert_unary(builder: NetBuilder, x: Operand, call: Call) -> Operand:
    return apply_unary(builder, _UNARY_OPERATIONS[call.name], x)


@register_converter(*_BINARY_OPERATIONS)
def convert_binary(builder: NetBuilder, x: Operand, other: Operand, call: Call) -> Operand:
    return apply_binary(builder, _BINARY_OPERATIONS[call.name], x, other)


@register_converter("add", "sub", "subtract", "rsub")
def convert_add(builder: NetBuilder, x: Operand, other: Operand, call: Call, alpha: float = 1) -> Operand:
    x, other = (other, x) if call.name == "rsub" else (x, other)
    return apply_binary(builder, "add" if call.name == "add" else "sub", x, multiply(builder, other, alpha))


@register_converter("div", "divide")
def convert_div(builder: NetBuilder, x: Operand, other: Operand, rounding_mode: str | None = None) -> Operand:
    return apply_binary(builder, f"{rounding_mode}_div" if rounding_mode else "div", x, other)


@register_converter("pow")
def convert_pow(builder: NetBuilder, x: Operand, exponent: Operand) -> Operand:
    return apply_binary(builder, "pow", x, exponent)


@register_converter("round")
def convert_round(builder: NetBuilder, x: Operand, decimals: int = 0) -> Operand:
    rounded = apply_unary(builder, "round", multiply(builder, x, 10.0**decimals))
    return apply_binary(builder, "div", rounded, 10.0**decimals) if decimals else rounded


@register_converter("frac")
def convert_frac(builder: NetBuilder, x: Operand) -> Operand:
    return apply_binary(builder, "fmod", x, 1.0)


@register_converter("deg2rad", "rad2deg")
def convert_angle(builder: NetBuilder, x: Operand, call: Call) -> Operand:
    return multiply(builder, x, math.pi / 180 if call.name == "deg2rad" else 180 / math.pi)


@register_converter("addcmul", "addcdiv")
def convert_addcmul(
    builder: NetBuilder, x: Operand, tensor1: Operand, tensor2: Operand, value: float, call: Call
) -> Operand:
    term = apply_binary(builder, call.name.removeprefix("addc"), tensor1, tensor2)
    return apply_binary(builder, "add", x, multiply(builder, term, value))


@register_converter("lerp")
def convert_lerp(builder: NetBuilder, x: Operand, end: Operand, weight: Operand) -> Operand:
    return apply_binary(builder, "add", x, multiply(builder, apply_binary(builder, "sub", end, x), weight))


@register_converter("logit", "special_logit")
def convert_logit(builder: NetBuilder, x: Operand, eps: float | None) -> Operand:
    x = x if eps is None else apply_clip(builder, x, eps, 1 - eps)
    return apply_unary(builder, "log", apply_binary(builder, "div", x, apply_binary(builder, "sub", 1.0, x)))


@register_converter("clamp", "clip", "clamp_min", "clamp_max")
def convert_clamp(builder: NetBuilder, x: Operand, min: Operand | None = None, max: Operand | None = None) -> Operand:
    return apply_clip(builder, x, min, max)


@register_converter("where")
def convert_where(builder: NetBuilder, condition: Operand, self: Operand, other: Operand) -> Operand:
    return apply_where(builder, condition, self, other)


@register_converter("masked_fill")
def convert_masked_fill(builder: NetBuilder, x: Operand, mask: Operand, value: Operand) -> Operand:
    return apply_where(builder, mask, cast(builder, value, get_dtype(x)), x)


@register_converter("tril", "triu")
def convert_triangle(builder: NetBuilder, x: Operand, diagonal: int, call: Call) -> Operand:
    mask = getattr(np, call.name)(np.ones(get_shape(x)[-2:], bool), diagonal)
    return apply_where(builder, mask, x, np.zeros((), get_dtype(x)))


@register_converter("nan_to_num")
def convert_nan_to_num(
    builder: NetBuilder, x: Operand, nan: float | None, posinf: float | None, neginf: float | None
) -> Operand:
    largest = float(np.finfo(builder.dtype.name).max)
    result = apply_where(builder, apply_unary(builder, "isnan", x), nan or 0.0, x)
    for sign, replacement in ((1, posinf), (-1, neginf)):
        is_infinite = apply_binary(builder, "equal", x, sign * math.inf)
        result = apply_where(builder, is_infinite, sign * largest if replacement is None else replacement, result)
    return result

"""Unary: the elementary functions that have no layer type of their own."""

import enum
from collections.abc import Callable
from math import log
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, Shape
from ..backends.operands import Formula
from . import formulas
from .activations import Elementwise
from .arithmetic import get_numeric_dtype
from .base import Gradients, Run
from .choices import get_choice
from .registry import register_layer


class UnaryFunction(NamedTuple):
    compute_value: Callable[[Any, Array], Array]  # of (xp, x)
    compute_derivative: Callable[[Any, Array, Array], Any] | None  # of (xp, x, y); None for a step function
    has_integer_form: bool = False  # whether an integer argument gives an integer
    formula: Formula | None = None  # if kernels can compute it


def _wrap_formula(value: Callable[[Any, Array], Array], derivative: Callable[[Any, Array], Array]) -> UnaryFunction:
    return UnaryFunction(value, lambda xp, x, y: derivative(xp, x), formula=Formula(value, derivative))


def _create_rounding(function_name: str) -> UnaryFunction:
    return UnaryFunction(lambda xp, x: getattr(xp, function_name)(x) if x.dtype.kind == "f" else x, None, True)


# The order gives the enum's numbers, so append new entries.
UNARY_FUNCTIONS = {
    "NEG": _wrap_formula(formulas.compute_negative, formulas.differentiate_negative)._replace(has_integer_form=True),
    "ABS": UnaryFunction(lambda xp, x: abs(x), lambda xp, x, y: xp.sign(x), True),
    "SQUARE": _wrap_formula(formulas.compute_square, formulas.differentiate_square)._replace(has_integer_form=True),
    "SQRT": _wrap_formula(formulas.compute_sqrt, formulas.differentiate_sqrt),
    "RSQRT": _wrap_formula(formulas.compute_inverse_sqrt, formulas.differentiate_inverse_sqrt),
    "RECIPROCAL": UnaryFunction(lambda xp, x: 1 / x, lambda xp, x, y: -y * y),
    "SIGN": UnaryFunction(lambda xp, x: xp.where(x == x, xp.sign(x), 0), None, True),
    "FLOOR": _create_rounding("floor"),
    "CEIL": _create_rounding("ceil"),
    "ROUND": _create_rounding("rint"),
    "TRUNC": _create_rounding("trunc"),
    "ERF": _wrap_formula(formulas.compute_erf, formulas.differentiate_erf),
    "ERFC": UnaryFunction(formulas.compute_erfc, lambda xp, x, y: -formulas.differentiate_erf(xp, x)),
    "EXPM1": UnaryFunction(lambda xp, x: xp.expm1(x), lambda xp, x, y: y + 1),
    "EXP2": UnaryFunction(lambda xp, x: xp.exp2(x), lambda xp, x, y: log(2) * y),
    "LOG1P": UnaryFunction(lambda xp, x: xp.log1p(x), lambda xp, x, y: 1 / (1 + x)),
    "LOG2": UnaryFunction(lambda xp, x: xp.log2(x), lambda xp, x, y: 1 / log(2) / x),
    "LOG10": UnaryFunction(lambda xp, x: xp.log10(x), lambda xp, x, y: 1 / log(10) / x),
    "SIN": UnaryFunction(lambda xp, x: xp.sin(x), lambda xp, x, y: xp.cos(x)),
    "COS": UnaryFunction(lambda xp, x: xp.cos(x), lambda xp, x, y: -xp.sin(x)),
    "TAN": UnaryFunction(lambda xp, x: xp.tan(x), lambda xp, x, y: 1 + y * y),
    "ASIN": UnaryFunction(lambda xp, x: xp.arcsin(x), lambda xp, x, y: 1 / xp.sqrt((1 - x) * (1 + x))),
    "ACOS": UnaryFunction(lambda xp, x: xp.arccos(x), lambda xp, x, y: -1 / xp.sqrt((1 - x) * (1 + x))),
    "ATAN": UnaryFunction(lambda xp, x: xp.arctan(x), lambda xp, x, y: 1 / (1 + x * x)),
    "SINH": UnaryFunction(lambda xp, x: xp.sinh(x), lambda xp, x, y: xp.cosh(x)),
    "COSH": UnaryFunction(lambda xp, x: xp.cosh(x), lambda xp, x, y: xp.sinh(x)),
    "ASINH": UnaryFunction(lambda xp, x: xp.arcsinh(x), lambda xp, x, y: 1 / xp.sqrt(x * x + 1)),
    "ACOSH": UnaryFunction(lambda xp, x: xp.arccosh(x), lambda xp, x, y: 1 / xp.sqrt((x - 1) * (x + 1))),
    "ATANH": UnaryFunction(lambda xp, x: xp.arctanh(x), lambda xp, x, y: 1 / ((1 - x) * (1 + x))),
    "SOFTSIGN": UnaryFunction(lambda xp, x: x / (1 + abs(x)), lambda xp, x, y: 1 / (1 + abs(x)) ** 2),
    "LOG_SIGMOID": _wrap_formula(formulas.compute_log_sigmoid, formulas.differentiate_log_sigmoid),
}
UnaryOperation = enum.Enum("UnaryOperation", list(UNARY_FUNCTIONS))  # type: ignore[misc]


@register_layer("Unary")
class Unary(Elementwise):
    """An elementary function of each element, such as SQRT, ERF, SIN or FLOOR."""

    class Param:
        operation: UnaryOperation  # ROUND rounds a half to the even integer.

    def setup(self) -> None:
        self.operation = get_choice(self.param, "operation")
        self.function = UNARY_FUNCTIONS[self.operation]

    def top_dtypes(self, bottoms: list[np.dtype]) -> list[np.dtype]:
        is_integer = self.function.has_integer_form and bottoms[0].kind != "f"
        return [get_numeric_dtype(bottoms[0]) if is_integer else self.dtype]

    def has_gradient(self, bottom: int) -> bool:
        return self.function.compute_derivative is not None

    def compute_value(self, x: Array) -> Array:
        return self.function.compute_value(self.xp, x.astype(self.top_dtypes([x.dtype])[0], copy=False))

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        derivative = self.function.compute_derivative
        return [top_diffs[0] * derivative(self.xp, run.bottoms[0], run.tops[0]) if derivative else None]

    def describe(self, bottoms: list[Shape]) -> str:
        return self.operation.lower().replace("_", " ")

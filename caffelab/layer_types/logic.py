"""Comparisons, Boolean and bitwise operations, and selection by a condition."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from ..arrays import Array, Shape
from .arithmetic import AdditiveOperand, Binary, get_numeric_dtype
from .base import Gradients, Run, require
from .broadcasting import Broadcasting, get_result_dtype, sum_to_shape
from .choices import get_choice
from .registry import register_layer

_COMPARISON_SYMBOLS = {
    "GREATER": ">",
    "GREATER_EQUAL": "≥",
    "LESS": "<",
    "LESS_EQUAL": "≤",
    "EQUAL": "=",
    "NOT_EQUAL": "≠",
}
# The names of the ufuncs
_BINARY_LOGICAL_FUNCTIONS = {"AND": "logical_and", "OR": "logical_or", "XOR": "logical_xor"}
_UNARY_LOGICAL_FUNCTIONS = {"NOT": "logical_not", "IS_NAN": "isnan", "IS_INF": "isinf", "IS_FINITE": "isfinite"}
_BITWISE_FUNCTIONS = {
    "AND": "bitwise_and",
    "OR": "bitwise_or",
    "XOR": "bitwise_xor",
    "SHIFT_LEFT": "left_shift",
    "SHIFT_RIGHT": "right_shift",
}


@register_layer("Compare")
class Compare(Binary):
    """A Boolean comparison of a and b, with broadcasting. With one bottom, `scalar` is the other operand."""

    class Param(AdditiveOperand):
        operation: Literal["GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "EQUAL", "NOT_EQUAL"] = "GREATER"

    def setup(self) -> None:
        super().setup()
        self.operation = get_choice(self.param, "operation")
        self.template = f"{{}} {_COMPARISON_SYMBOLS[self.operation]} {{}}"

    def top_dtypes(self, bottoms: list[np.dtype]) -> list[np.dtype]:
        return [np.dtype(bool)]

    def has_gradient(self, bottom: int) -> bool:
        return False

    def compute_value(self, a: Any, b: Any) -> Array:
        return getattr(self.xp, self.operation.lower())(a, b)


@register_layer("Bitwise")
class Bitwise(Binary):
    """A bitwise operation on integers, with broadcasting. Floating-point operands are truncated to int64."""

    class Param(AdditiveOperand):
        operation: Literal["OR", "AND", "XOR", "SHIFT_LEFT", "SHIFT_RIGHT"] = "OR"

    def setup(self) -> None:
        super().setup()
        require(self.scalar.is_integer(), f"`scalar` must be an integer, got {self.scalar:g}.")
        self.operation = get_choice(self.param, "operation")
        self.template = f"{{}} {self.operation.lower().replace('_', ' ')} {{}}"

    def get_operand_dtype(self, bottoms: Sequence[np.dtype]) -> np.dtype:
        dtype = super().get_operand_dtype(bottoms)
        return np.dtype(np.int64) if dtype.kind == "f" else get_numeric_dtype(dtype)

    def has_gradient(self, bottom: int) -> bool:
        return False

    def compute_value(self, a: Any, b: Any) -> Array:
        return getattr(self.xp, _BITWISE_FUNCTIONS[self.operation])(a, b)


@register_layer("Logical")
class Logical(Broadcasting):
    """AND, OR or XOR of two broadcast bottoms, or a test of each element of one. Nonzero counts as true."""

    bottom_count = (1, 2)

    class Param:
        operation: Literal["NOT", "AND", "OR", "XOR", "IS_NAN", "IS_INF", "IS_FINITE"] = "NOT"

    def setup(self) -> None:
        self.operation = get_choice(self.param, "operation")
        expected_count = 2 if self.operation in _BINARY_LOGICAL_FUNCTIONS else 1
        require(
            len(self.spec.bottom) == expected_count,
            f"`operation: {self.operation}` takes {expected_count} `bottom`, but it has {len(self.spec.bottom)}.",
        )

    def top_dtypes(self, bottoms: list[np.dtype]) -> list[np.dtype]:
        return [np.dtype(bool)]

    def has_gradient(self, bottom: int) -> bool:
        return False

    def forward(self, run: Run) -> list[Array]:
        function_name = (_BINARY_LOGICAL_FUNCTIONS | _UNARY_LOGICAL_FUNCTIONS)[self.operation]
        return [getattr(self.xp, function_name)(*run.bottoms)]

    def describe(self, bottoms: list[Shape]) -> str:
        return self.operation.lower().replace("_", " ")


@register_layer("Where")
class Where(Broadcasting):
    """The second bottom where the first is true or nonzero, and the third elsewhere, with broadcasting."""

    bottom_count = 3

    def top_dtypes(self, bottoms: list[np.dtype]) -> list[np.dtype]:
        return [get_result_dtype(bottoms[1:], self.dtype)]

    def has_gradient(self, bottom: int) -> bool:
        return bottom > 0

    def forward(self, run: Run) -> list[Array]:
        condition, *choices = run.bottoms
        (dtype,) = self.top_dtypes([bottom.dtype for bottom in run.bottoms])
        choices = [choice.astype(dtype, copy=False) for choice in choices]
        return [self.xp.where(condition.astype(bool, copy=False), *choices)]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        (condition, a, b), (dy,) = run.bottoms, top_diffs
        condition = condition.astype(bool, copy=False)
        return [
            None,
            sum_to_shape(self.xp.where(condition, dy, 0), a.shape) if run.needs_gradient[1] else None,
            sum_to_shape(self.xp.where(condition, 0, dy), b.shape) if run.needs_gradient[2] else None,
        ]

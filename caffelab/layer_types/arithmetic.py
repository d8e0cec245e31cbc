"""Arithmetic on two broadcast bottoms, or on one bottom and a scalar."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from ..arrays import Array, Shape
from ..formats.schema import Double
from .base import Gradients, Run, require
from .broadcasting import Broadcasting, get_result_dtype, sum_to_shape
from .choices import get_choice
from .registry import register_layer


class AdditiveOperand:
    scalar: Double = 0  # the other operand, if there is one bottom
    scalar_first: bool = False  # whether `scalar` is the left operand


class MultiplicativeOperand(AdditiveOperand):
    scalar: Double = 1


class Binary(Broadcasting):
    """y = a op b, where a and b are its two bottoms, or its one bottom and `scalar`.

    Integer operands give an integer, as in PyTorch. A `scalar` counts as an integer if its value is one.
    """

    bottom_count = (1, 2)
    template: str  # the operation on "{0}" and "{1}", for `describe`
    has_integer_form: ClassVar[bool] = True

    def setup(self) -> None:
        self.has_scalar = len(self.spec.bottom) == 1
        require(
            self.has_scalar or not self.param.HasField("scalar"),
            "it has two bottoms and a `scalar`. Remove `scalar` or one `bottom`.",
        )
        self.scalar: float = self.param.scalar
        self.scalar_first: bool = self.has_scalar and self.param.scalar_first

    def compute_value(self, a: Any, b: Any) -> Array:
        raise NotImplementedError

    def compute_gradient(self, operand_index: int, a: Any, b: Any, y: Array, dy: Array) -> Array | None:
        """Return the gradient of a (index 0) or b (index 1), with the top's shape."""
        return None

    def get_operand_dtype(self, bottoms: Sequence[np.dtype]) -> np.dtype:
        """Return the dtype to which both operands are converted."""
        dtype = get_result_dtype(bottoms, self.dtype)
        if not self.has_integer_form or (self.has_scalar and not self.scalar.is_integer()):
            return self.dtype
        return np.dtype(np.int64) if self.has_scalar and dtype.kind == "b" else dtype

    def top_dtypes(self, bottoms: list[np.dtype]) -> list[np.dtype]:
        return [self.get_operand_dtype(bottoms)]

    def forward(self, run: Run) -> list[Array]:
        return [self.compute_value(*self._get_operands(run))]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        (a, b), gradients = self._get_operands(run), list[Array | None]()
        for index, (bottom, is_needed) in enumerate(zip(run.bottoms, run.needs_gradient), self.scalar_first):
            is_needed = is_needed and bottom.dtype.kind == "f"
            gradient = self.compute_gradient(index, a, b, run.tops[0], top_diffs[0]) if is_needed else None
            gradients.append(None if gradient is None else sum_to_shape(gradient, bottom.shape))
        return gradients

    def describe(self, bottoms: list[Shape]) -> str:
        if not self.has_scalar:
            return self.template.format("a", "b")
        return self.template.format(*("x", f"{self.scalar:g}")[:: -1 if self.scalar_first else 1])

    def _get_operands(self, run: Run) -> list[Any]:
        dtype = self.get_operand_dtype([bottom.dtype for bottom in run.bottoms])
        operands: list[Any] = [bottom.astype(dtype, copy=False) for bottom in run.bottoms]
        if self.has_scalar:
            # Through int64, so that a scalar outside a narrower integer's range wraps on every platform.
            scalar = np.float64(self.scalar).astype(dtype if dtype.kind == "f" else np.int64).astype(dtype)
            operands.insert(not self.scalar_first, scalar)
        return operands


@register_layer("Add")
class Add(Binary):
    """y = a + b, with broadcasting. With one bottom, `scalar` is the other operand."""

    template = "{} + {}"

    class Param(AdditiveOperand): ...

    def setup(self) -> None:
        super().setup()
        self.merge_mode = None if self.has_scalar else "elementwise"

    def compute_value(self, a: Any, b: Any) -> Array:
        return self.xp.add(a, b)

    def compute_gradient(self, operand_index: int, a: Any, b: Any, y: Array, dy: Array) -> Array:
        return dy


@register_layer("Sub")
class Sub(Binary):
    """y = a - b, with broadcasting. With one bottom, `scalar` is the other operand."""

    template = "{} − {}"

    class Param(AdditiveOperand): ...

    def get_operand_dtype(self, bottoms: Sequence[np.dtype]) -> np.dtype:
        return get_numeric_dtype(super().get_operand_dtype(bottoms))

    def compute_value(self, a: Any, b: Any) -> Array:
        return self.xp.subtract(a, b)

    def compute_gradient(self, operand_index: int, a: Any, b: Any, y: Array, dy: Array) -> Array:
        return -dy if operand_index else dy


@register_layer("Mul")
class Mul(Binary):
    """y = a * b, with broadcasting. With one bottom, `scalar` is the other operand."""

    template = "{} × {}"

    class Param(MultiplicativeOperand): ...

    def compute_value(self, a: Any, b: Any) -> Array:
        return self.xp.multiply(a, b)

    def compute_gradient(self, operand_index: int, a: Any, b: Any, y: Array, dy: Array) -> Array:
        return dy * (a if operand_index else b)


@register_layer("Div")
class Div(Binary):
    """y = a / b, with broadcasting. With one bottom, `scalar` is the other operand."""

    template = "{} / {}"

    class Param(MultiplicativeOperand):
        rounding: Literal["NONE", "TRUNCATE", "FLOOR"] = "NONE"  # With NONE, the quotient of integers is a float.

    def setup(self) -> None:
        super().setup()
        self.rounding = get_choice(self.param, "rounding")

    def get_operand_dtype(self, bottoms: Sequence[np.dtype]) -> np.dtype:
        return self.dtype if self.rounding == "NONE" else get_numeric_dtype(super().get_operand_dtype(bottoms))

    def has_gradient(self, bottom: int) -> bool:
        return self.rounding == "NONE"

    def compute_value(self, a: Any, b: Any) -> Array:
        if self.rounding == "NONE":
            return self.xp.divide(a, b)
        return compute_rounded_quotient(self.xp, a, b, is_truncated=self.rounding == "TRUNCATE")

    def compute_gradient(self, operand_index: int, a: Any, b: Any, y: Array, dy: Array) -> Array | None:
        if self.rounding != "NONE":
            return None
        return -(dy * y / b) if operand_index else dy / b


@register_layer("Mod")
class Mod(Binary):
    """The remainder of a / b, with broadcasting. It has the sign of b, or with `fmod` the sign of a."""

    template = "{} mod {}"

    class Param(MultiplicativeOperand):
        fmod: bool = False

    def get_operand_dtype(self, bottoms: Sequence[np.dtype]) -> np.dtype:
        return get_numeric_dtype(super().get_operand_dtype(bottoms))

    def compute_value(self, a: Any, b: Any) -> Array:
        return self.xp.fmod(a, b) if self.param.fmod else self.xp.remainder(a, b)

    def compute_gradient(self, operand_index: int, a: Any, b: Any, y: Array, dy: Array) -> Array:
        return -dy * compute_rounded_quotient(self.xp, a, b, self.param.fmod) if operand_index else dy


@register_layer("Pow")
class Pow(Binary):
    """y = a ^ b, with broadcasting. With one bottom, `scalar` is the other operand."""

    template = "{} ^ {}"

    class Param(AdditiveOperand):
        scalar: Double = 2

    def get_operand_dtype(self, bottoms: Sequence[np.dtype]) -> np.dtype:
        return get_numeric_dtype(super().get_operand_dtype(bottoms))

    def compute_value(self, a: Any, b: Any) -> Array:
        if a.dtype.kind != "i":
            return self.xp.power(a, b)
        # NumPy rejects a negative integer exponent. The truncated result is 0, unless the base is 1 or -1.
        return self.xp.power(a, abs(b)) * self.xp.logical_or(b >= 0, abs(a) == 1)

    def compute_gradient(self, operand_index: int, a: Any, b: Any, y: Array, dy: Array) -> Array:
        xp = self.xp
        if operand_index:
            return xp.where(xp.logical_and(a == 0, b >= 0), 0, dy * y * xp.log(a))
        return xp.where(xp.equal(b, 0), 0, dy * b * xp.power(a, b - 1))


class Extremum(Binary):
    """Equal operands each get half of the gradient, as in PyTorch."""

    def is_discarded(self, operand: Any, other: Any) -> Array:
        raise NotImplementedError

    def compute_gradient(self, operand_index: int, a: Any, b: Any, y: Array, dy: Array) -> Array:
        operand, other = (b, a) if operand_index else (a, b)
        shared = self.xp.asarray(dy / (dy.dtype.type(1) + (a == b)))
        # `where` is several times slower on an irregular mask. Multiplying the bits also zeroes an infinity or a NaN.
        return (shared.view(f"i{shared.itemsize}") * ~self.is_discarded(operand, other)).view(shared.dtype)


@register_layer("Maximum")
class Maximum(Extremum):
    """The larger of a and b, with broadcasting. With one bottom, `scalar` is the other operand."""

    template = "max({}, {})"

    class Param(AdditiveOperand): ...

    def compute_value(self, a: Any, b: Any) -> Array:
        return self.xp.maximum(a, b)

    def is_discarded(self, operand: Any, other: Any) -> Array:
        return operand < other


@register_layer("Minimum")
class Minimum(Extremum):
    """The smaller of a and b, with broadcasting. With one bottom, `scalar` is the other operand."""

    template = "min({}, {})"

    class Param(AdditiveOperand): ...

    def compute_value(self, a: Any, b: Any) -> Array:
        return self.xp.minimum(a, b)

    def is_discarded(self, operand: Any, other: Any) -> Array:
        return operand > other


@register_layer("Atan2")
class Atan2(Binary):
    """The angle of the point (b, a), with broadcasting. With one bottom, `scalar` is the other operand."""

    template = "atan2({}, {})"
    has_integer_form = False

    class Param(MultiplicativeOperand): ...

    def compute_value(self, a: Any, b: Any) -> Array:
        return self.xp.arctan2(a, b)

    def compute_gradient(self, operand_index: int, a: Any, b: Any, y: Array, dy: Array) -> Array:
        squared_radius = a * a + b * b
        return self.xp.where(squared_radius == 0, 0, dy * (-a if operand_index else b) / squared_radius)


def get_numeric_dtype(dtype: np.dtype) -> np.dtype:
    """Return int64 for bool, and any other dtype unchanged."""
    return np.dtype(np.int64) if dtype.kind == "b" else dtype


def compute_rounded_quotient(xp: Any, a: Any, b: Any, is_truncated: bool) -> Array:
    """Return a / b rounded toward zero if `is_truncated`, and otherwise down. It is exact for integers."""
    if not is_truncated:
        return xp.floor_divide(a, b)
    return xp.trunc(xp.divide(a, b)) if a.dtype.kind == "f" else xp.floor_divide(xp.subtract(a, xp.fmod(a, b)), b)

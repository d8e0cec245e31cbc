"""Smooth alternatives to ReLU, and their piecewise polynomial approximations."""

from typing import Literal

from ..arrays import Array, Shape
from . import formulas
from .activations import Elementwise
from .base import require
from .choices import get_choice
from .registry import register_layer


@register_layer("GELU")
class GELU(Elementwise):
    """y = x * Φ(x), where Φ is the standard normal distribution function."""

    class Param:
        approximate: Literal["NONE", "TANH"] = "NONE"  # TANH computes Φ from the tanh of a cubic polynomial.

    def setup(self) -> None:
        self.uses_tanh = get_choice(self.param, "approximate") == "TANH"

    def compute_value(self, x: Array) -> Array:
        return (formulas.compute_tanh_gelu if self.uses_tanh else formulas.compute_gelu)(self.xp, x)

    def compute_derivative(self, x: Array, y: Array) -> Array:
        return (formulas.differentiate_tanh_gelu if self.uses_tanh else formulas.differentiate_gelu)(self.xp, x)

    def describe(self, bottoms: list[Shape]) -> str:
        return "tanh" if self.uses_tanh else ""


@register_layer("HardSigmoid")
class HardSigmoid(Elementwise):
    """y = alpha * x + beta, clamped between 0 and 1."""

    class Param:
        alpha: float = 1 / 6  # the slope
        beta: float = 0.5  # the value at 0

    def compute_value(self, x: Array) -> Array:
        return formulas.compute_hard_sigmoid(self.xp, x, self.param.alpha, self.param.beta)

    def compute_derivative(self, x: Array, y: Array) -> Array:
        return formulas.differentiate_hard_sigmoid(self.xp, x, self.param.alpha, self.param.beta)


@register_layer("HardSwish")
class HardSwish(Elementwise):
    """y = x * ReLU6(x + 3) / 6."""

    def compute_value(self, x: Array) -> Array:
        return formulas.compute_hard_swish(self.xp, x)

    def compute_derivative(self, x: Array, y: Array) -> Array:
        return formulas.differentiate_hard_swish(self.xp, x)


@register_layer("Mish")
class Mish(Elementwise):
    """y = x * tanh(log(1 + exp(x)))."""

    def compute_value(self, x: Array) -> Array:
        return formulas.compute_mish(self.xp, x)

    def compute_derivative(self, x: Array, y: Array) -> Array:
        return formulas.differentiate_mish(self.xp, x)


@register_layer("Softplus")
class Softplus(Elementwise):
    """y = log(1 + exp(beta * x)) / beta."""

    class Param:
        beta: float = 1  # A larger value makes it closer to ReLU.
        threshold: float = 20  # Where beta * x is above this, y = x.

    def setup(self) -> None:
        require(self.param.beta, "`beta` cannot be 0.")

    def compute_value(self, x: Array) -> Array:
        return formulas.compute_softplus(self.xp, x, self.param.beta, self.param.threshold)

    def compute_derivative(self, x: Array, y: Array) -> Array:
        return formulas.differentiate_softplus(self.xp, x, self.param.beta, self.param.threshold)

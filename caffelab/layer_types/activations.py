"""Layers that apply one function to every element."""

from math import log

from ..arrays import Array, Shape, format_shape
from . import formulas
from .base import ArrayLayer, Gradients, Parameter, Run, broadcast_per_channel, require, sum_per_channel
from .registry import register_layer


class Elementwise(ArrayLayer):
    family = "activation"
    is_elementwise = preserves_positions = runs_in_place = True
    channel_relation = "preserved"

    def compute_value(self, x: Array) -> Array:
        raise NotImplementedError

    def compute_derivative(self, x: Array, y: Array) -> Array:
        raise NotImplementedError

    def forward(self, run: Run) -> list[Array]:
        return [self.compute_value(run.bottoms[0])]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        return [top_diffs[0] * self.compute_derivative(run.bottoms[0], run.tops[0])]


@register_layer("ReLU")
class ReLU(Elementwise):
    """y = x above zero, and negative_slope * x below."""

    param_field = "relu_param"
    is_deferrable = True
    is_rectifier = True

    def compute_value(self, x: Array) -> Array:
        negative_slope = self.param.negative_slope
        return self.xp.where(x > 0, x, negative_slope * x) if negative_slope else self.xp.maximum(x, 0)

    def compute_derivative(self, x: Array, y: Array) -> Array:
        negative_slope = self.param.negative_slope
        return self.xp.where(x > 0, 1, x.dtype.type(negative_slope)) if negative_slope else x > 0

    def describe(self, bottoms: list[Shape]) -> str:
        return f"slope {self.param.negative_slope:g}" if self.param.negative_slope else ""


@register_layer("Sigmoid")
class Sigmoid(Elementwise):
    """y = 1 / (1 + exp(-x))."""

    score_normalization = "sigmoid"

    def compute_value(self, x: Array) -> Array:
        return formulas.compute_sigmoid(self.xp, x)

    def compute_derivative(self, x: Array, y: Array) -> Array:
        return formulas.differentiate_sigmoid(self.xp, x)


@register_layer("TanH")
class TanH(Elementwise):
    """y = tanh(x)."""

    def compute_value(self, x: Array) -> Array:
        return formulas.compute_tanh(self.xp, x)

    def compute_derivative(self, x: Array, y: Array) -> Array:
        return formulas.differentiate_tanh(self.xp, x)


@register_layer("AbsVal")
class AbsVal(Elementwise):
    """y = |x|."""

    def compute_value(self, x: Array) -> Array:
        return abs(x)

    def compute_derivative(self, x: Array, y: Array) -> Array:
        return self.xp.sign(x)


@register_layer("ELU")
class ELU(Elementwise):
    """y = x above zero, and alpha * (exp(x) - 1) below."""

    param_field = "elu_param"

    class ELUParameter:
        lambda_: float = 1  # NVCaffe's factor on y, which makes it a SELU

    def setup(self) -> None:
        self.gain = getattr(self.param, "lambda")

    def compute_value(self, x: Array) -> Array:
        return formulas.compute_elu(self.xp, x, self.param.alpha, self.gain)

    def compute_derivative(self, x: Array, y: Array) -> Array:
        return formulas.differentiate_elu(self.xp, x, self.param.alpha, self.gain)


@register_layer("Swish")
class Swish(Elementwise):
    """y = x * sigmoid(beta * x)."""

    param_field = "swish_param"

    def compute_value(self, x: Array) -> Array:
        return formulas.compute_swish(self.xp, x, self.param.beta)

    def compute_derivative(self, x: Array, y: Array) -> Array:
        return formulas.differentiate_swish(self.xp, x, self.param.beta)


@register_layer("Power")
class Power(Elementwise):
    """y = (shift + scale * x) ^ power."""

    param_field = "power_param"

    def compute_value(self, x: Array) -> Array:
        return (self.param.shift + self.param.scale * x) ** self.param.power

    def compute_derivative(self, x: Array, y: Array) -> Array:
        power, scale, shift = self.param.power, self.param.scale, self.param.shift
        return power * scale * (shift + scale * x) ** (power - 1) if power * scale else self.xp.zeros_like(x)


def _compute_log_base(base: float) -> float:
    require(base == -1 or 0 < base != 1, "`base` must be positive and not 1, or -1 for e.")
    return 1.0 if base == -1 else log(base)


@register_layer("Exp")
class Exp(Elementwise):
    """y = base ^ (shift + scale * x)."""

    def setup(self) -> None:
        self.log_of_base = _compute_log_base(self.param.base)

    def compute_value(self, x: Array) -> Array:
        return self.xp.exp(self.log_of_base * (self.param.shift + self.param.scale * x))

    def compute_derivative(self, x: Array, y: Array) -> Array:
        return self.log_of_base * self.param.scale * y


@register_layer("Log")
class Log(Elementwise):
    """y = the logarithm of shift + scale * x."""

    param_field = "log_param"
    preserves_scores = True

    def setup(self) -> None:
        self.log_of_base = _compute_log_base(self.param.base)

    def compute_value(self, x: Array) -> Array:
        return self.xp.log(self.param.shift + self.param.scale * x) / self.log_of_base

    def compute_derivative(self, x: Array, y: Array) -> Array:
        return self.param.scale / self.log_of_base / (self.param.shift + self.param.scale * x)


@register_layer("BNLL")
class BNLL(Elementwise):
    """y = log(1 + exp(x))."""

    def compute_value(self, x: Array) -> Array:
        return -formulas.compute_log_sigmoid(self.xp, -x)

    def compute_derivative(self, x: Array, y: Array) -> Array:
        return formulas.compute_sigmoid(self.xp, x)


@register_layer("Clip")
class Clip(Elementwise):
    """y = x, clamped between `min` and `max`."""

    def setup(self) -> None:
        require(self.param.HasField("min") and self.param.HasField("max"), "give `min` and `max` in `clip_param`.")
        require(self.param.min <= self.param.max, "its `min` cannot be above its `max`.")

    def compute_value(self, x: Array) -> Array:
        return formulas.compute_clip(self.xp, x, self.param.min, self.param.max)

    def compute_derivative(self, x: Array, y: Array) -> Array:
        return formulas.differentiate_clip(self.xp, x, self.param.min, self.param.max)

    def describe(self, bottoms: list[Shape]) -> str:
        return f"{self.param.min:g} to {self.param.max:g}"


@register_layer("Threshold")
class Threshold(ArrayLayer):
    """y = 1 where x is above `threshold`, and 0 elsewhere."""

    family = "activation"
    is_elementwise = preserves_positions = True
    channel_relation = "preserved"

    def has_gradient(self, bottom: int) -> bool:
        return False

    def forward(self, run: Run) -> list[Array]:
        return [run.bottoms[0] > self.param.threshold]

    def describe(self, bottoms: list[Shape]) -> str:
        return f"above {self.param.threshold:g}"


@register_layer("PReLU")
class PReLU(ArrayLayer):
    """ReLU with a learned slope below zero, for each channel or for all."""

    family = "activation"
    is_deferrable = True
    is_elementwise = preserves_positions = is_rectifier = True
    channel_relation = "preserved"

    def parameters(self, bottoms: list[Shape]) -> list[Parameter]:
        require(len(bottoms[0]) >= 2, f"it needs a bottom with a channel axis, not {format_shape(bottoms[0])}.")
        filler = self.param.filler if self.param.HasField("filler") else 0.25
        return [Parameter("slopes", () if self.param.channel_shared else bottoms[0][1:2], filler)]

    def forward(self, run: Run) -> list[Array]:
        (x,), (slopes,) = run.bottoms, run.params
        y = self.xp.minimum(x, 0)
        y *= broadcast_per_channel(slopes, x)
        y += self.xp.maximum(x, 0)
        return [y]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        (x,), (slopes,), (dy,) = run.bottoms, run.params, top_diffs
        dx = dy * ((x <= 0) * broadcast_per_channel(slopes, x) + (x > 0)) if run.needs_gradient[0] else None
        return [dx, sum_per_channel(dy * self.xp.minimum(x, 0), slopes.shape) if run.needs_gradient[1] else None]

"""Softmax and LogSoftmax: scores as probabilities, or as their logarithms."""

from ..arrays import Array, Shape
from ..backends.summation import compute_sum
from .base import ArrayLayer, Gradients, Run, normalize_axis
from .registry import register_layer
from .semantics import Normalization

_FEW_CLASSES = 32


@register_layer("Softmax")
class Softmax(ArrayLayer):
    """y = exp(x) / the sum of exp(x) along an axis."""

    family = "output"
    param_field = "softmax_param"
    preserves_positions = True
    score_normalization: Normalization | None = "softmax"

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        normalize_axis(bottoms[0], self.param.axis)
        return bottoms

    def forward(self, run: Run) -> list[Array]:
        y = self._subtract_max(run.bottoms[0])
        self.xp.exp(y, out=y)
        y /= compute_sum(y, self.param.axis, keepdims=True)
        return [y]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        (y,), (dy,) = run.tops, top_diffs
        return [y * (dy - compute_sum(dy * y, self.param.axis, keepdims=True))]

    def log_softmax(self, x: Array) -> Array:
        shifted = self._subtract_max(x)
        return shifted - self.xp.log(compute_sum(self.xp.exp(shifted), self.param.axis, keepdims=True))

    def _subtract_max(self, x: Array) -> Array:
        """Return `x` minus its maximum. With few classes, each is made contiguous, as NumPy is slow on short rows."""
        axis = self.param.axis
        if x.shape[axis] <= _FEW_CLASSES:
            x = self.xp.ascontiguousarray(x.swapaxes(0, axis)).swapaxes(0, axis)
        return x - x.max(axis=axis, keepdims=True) if x.size else x.copy()


@register_layer("LogSoftmax")
class LogSoftmax(Softmax):
    """y = x - log(the sum of exp(x) along an axis)."""

    def forward(self, run: Run) -> list[Array]:
        return [self.log_softmax(run.bottoms[0])]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        (y,), (dy,) = run.tops, top_diffs
        return [dy - self.xp.exp(y) * compute_sum(dy, self.param.axis, keepdims=True)]

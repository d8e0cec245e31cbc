"""Layers that normalize elements by statistics of their neighbors in the same sample."""

from ..arrays import Array, Shape
from ..backends.summation import compute_mean, get_accumulator_dtype
from .base import ArrayLayer, Gradients, Run, require, require_nchw
from .registry import register_layer


@register_layer("MVN")
class MVN(ArrayLayer):
    """Each map, or each sample, minus its own mean and divided by its own standard deviation."""

    family = "normalization"
    param_field = "mvn_param"
    preserves_positions = True
    channel_relation = "preserved"

    def forward(self, run: Run) -> list[Array]:
        centered = self._subtract_mean(run.bottoms[0])
        return [centered / self._compute_std(centered) if self.param.normalize_variance else centered]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        (x,), (y,), (dy,) = run.bottoms, run.tops, top_diffs
        if not self.param.normalize_variance:
            return [self._subtract_mean(dy)]
        return [(self._subtract_mean(dy) - y * self._compute_mean(dy * y)) / self._compute_std(self._subtract_mean(x))]

    def _compute_mean(self, x: Array) -> Array:
        first = 1 if self.param.across_channels else 2
        return compute_mean(x, tuple(range(first, x.ndim)), keepdims=True)

    def _subtract_mean(self, x: Array) -> Array:
        return x - self._compute_mean(x)

    def _compute_std(self, centered: Array) -> Array:
        return self.xp.sqrt(self._compute_mean(centered * centered)) + self.param.eps


@register_layer("LRN")
class LRN(ArrayLayer):
    """y = x / (k + alpha * the mean square of x's neighbours) ^ beta."""

    family = "normalization"
    param_field = "lrn_param"
    preserves_positions = True
    channel_relation = "preserved"

    def setup(self) -> None:
        require(self.param.local_size % 2, f"`local_size` must be odd, not {self.param.local_size}.")
        across = self.param.norm_region == self.param.ACROSS_CHANNELS
        self.axes = (1,) if across else (2, 3)
        self.k = self.param.k if across else 1
        self.weight = self.param.alpha / self.param.local_size ** len(self.axes)

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        require_nchw(bottoms[0])
        return bottoms

    def forward(self, run: Run) -> list[Array]:
        (x,) = run.bottoms
        y = self._compute_scale(x)
        y **= -self.param.beta
        y *= x
        return [y]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        (x,), (y,), (dy,), beta = run.bottoms, run.tops, top_diffs, self.param.beta
        scale = self._compute_scale(x)
        return [dy * scale**-beta - 2 * beta * self.weight * x * self._sum_neighbors(dy * y / scale)]

    def _compute_scale(self, x: Array) -> Array:
        scale = self._sum_neighbors(x * x) * self.weight
        scale += self.k
        return scale

    def _sum_neighbors(self, x: Array) -> Array:
        """Return the windowed sum. Zero padding between rows makes each shift one contiguous addition."""
        for axis in self.axes:
            rows = self.xp.moveaxis(x, axis, -1)
            radius = min(self.param.local_size // 2, length := x.shape[axis])
            padded = self.xp.zeros((*rows.shape[:-1], length + radius), get_accumulator_dtype(2 * radius + 1, x.dtype))
            padded[..., :length] = rows
            source, total = padded.ravel(), padded.flatten()
            for shift in range(1, radius + 1):
                total[shift:] += source[:-shift]
                total[:-shift] += source[shift:]
            x = self.xp.moveaxis(total.reshape(padded.shape)[..., :length], -1, axis).astype(x.dtype, copy=False)
        return x

    def describe(self, bottoms: list[Shape]) -> str:
        return f"size {self.param.local_size}"

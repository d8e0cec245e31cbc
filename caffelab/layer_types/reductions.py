"""Layers that reduce axes."""

from math import prod

from ..arrays import Array, Shape
from .base import ArrayLayer, Gradients, Run, normalize_axis, require
from .losses import flatten_samples
from .registry import register_layer


@register_layer("Reduction")
class Reduction(ArrayLayer):
    """`coeff` times the sum, mean, sum of magnitudes or sum of squares, over the axes from `axis` on."""

    family = "pooling"
    channel_relation = "resampled"

    def setup(self) -> None:
        self.operation = self.param.ReductionOp.Name(self.param.operation)

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return [bottoms[0][: normalize_axis(bottoms[0], self.param.axis)]]

    def forward(self, run: Run) -> list[Array]:
        (x,) = run.bottoms
        terms = abs(x) if self.operation == "ASUM" else x * x if self.operation == "SUMSQ" else x
        return [terms.sum(axis=tuple(range(x.ndim)[self.param.axis :]), dtype=float) * self._get_scale(x)]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        (x,), (dy,) = run.bottoms, top_diffs
        derivative = self.xp.sign(x) if self.operation == "ASUM" else 2 * x if self.operation == "SUMSQ" else 1
        dy = dy.reshape(dy.shape + (1,) * (x.ndim - dy.ndim))
        return [self.xp.broadcast_to(dy * self._get_scale(x), x.shape) * derivative]

    def _get_scale(self, x: Array) -> float:
        return self.param.coeff / (max(prod(x.shape[self.param.axis :]), 1) if self.operation == "MEAN" else 1)

    def describe(self, bottoms: list[Shape]) -> str:
        return self.operation.lower()


@register_layer("ArgMax")
class ArgMax(ArrayLayer):
    """The indices of the `top_k` largest values, along `axis` or in each whole sample. The last wins a tie.

    `out_max_val` gives the values too, or with an `axis`, instead of the indices.
    """

    family = "output"
    summarizes_scores = True

    def setup(self) -> None:
        self.is_flat = not self.param.HasField("axis")
        self.axis = 1 if self.is_flat else self.param.axis

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        shape, count = bottoms[0], self.param.top_k
        axis = normalize_axis(shape, self.param.axis)
        candidate_count = prod(shape[1:]) if self.is_flat else shape[axis]
        require(
            0 < count <= candidate_count,
            f"`top_k` must be from 1 to the {candidate_count} values that it chooses from.",
        )
        if self.is_flat:
            return [(shape[0], 1 + self.param.out_max_val, count, *[1] * (len(shape) - 3))]
        return [(*shape[:axis], count, *shape[axis + 1 :])]

    def has_gradient(self, bottom: int) -> bool:
        return self.param.out_max_val

    def forward(self, run: Run) -> list[Array]:
        x, y = self._find_top_k(run.bottoms[0])
        if self.param.out_max_val:
            values = self.xp.take_along_axis(x, y, self.axis)
            y = self.xp.stack([y, values], axis=1) if self.is_flat else values
        return [y.reshape(self.top_shapes([run.bottoms[0].shape])[0])]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        if not self.param.out_max_val:
            return [None]
        (x, top_indices), (dy,) = self._find_top_k(run.bottoms[0]), top_diffs
        dx = self.xp.zeros_like(x)
        self.xp.put_along_axis(dx, top_indices, dy[:, 1].reshape(top_indices.shape) if self.is_flat else dy, self.axis)
        return [dx.reshape(run.bottoms[0].shape)]

    def _find_top_k(self, x: Array) -> tuple[Array, Array]:
        """Return the candidate values, and the indices of the `top_k` largest."""
        x = flatten_samples(x) if self.is_flat else x
        if self.param.top_k == 1:
            return x, x.shape[self.axis] - 1 - self.xp.flip(x, self.axis).argmax(axis=self.axis, keepdims=True)
        return x, x.argsort(axis=self.axis, kind="stable").take(-1 - self.xp.arange(self.param.top_k), self.axis)

    def describe(self, bottoms: list[Shape]) -> str:
        return f"top {self.param.top_k}" * (self.param.top_k > 1)

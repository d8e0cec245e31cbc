"""Layers that gather rows by index."""

from math import prod

from ..arrays import Array, Shape, format_shape
from ..backends.primitives import make_contiguous
from ..backends.summation import compute_sum, get_accumulator_dtype
from ..errors import CaffeLabError
from .base import UNLIMITED, ArrayLayer, BottomMismatchError, Gradients, Parameter, Run, require
from .registry import register_layer

# For short rows that are each selected many times, as in a table of relative positions, `bincount` beats `add.at`.
_MAX_COUNTED_WIDTH, _MIN_COUNTED_REPEATS = 32, 8


class BaseGather(ArrayLayer):
    family = "routing"

    def validate_indices(self, values: Array, count: int, limit_name: str) -> Array:
        values = self.xp.trunc(values)
        if (is_invalid := ~((values >= 0) & (values < count))).any():
            raise CaffeLabError(
                f"it got the index {values[is_invalid][0]:g}, but {limit_name} is {count}. Indices count from 0."
            )
        return values.astype(int)

    def scatter_add(self, rows: Array, indices: Array, shape: Shape) -> Array:
        """The adjoint of `array[indices]`, for an array of this shape."""
        indices, width = indices.ravel(), prod(shape[1:])
        if 0 < width <= _MAX_COUNTED_WIDTH and indices.size > shape[0] * _MIN_COUNTED_REPEATS:
            columns = rows.reshape(indices.size, width).T
            totals = [self.xp.bincount(indices, column, shape[0]) for column in columns]
            return self.xp.stack(totals, 1).reshape(shape).astype(rows.dtype, copy=False)
        max_repeats = int(self.xp.bincount(indices).max()) if indices.size else 0
        total = self.xp.zeros(prod(shape), get_accumulator_dtype(max_repeats, rows.dtype))
        # With flat indices and equal dtypes, `add.at` takes its fast path.
        terms = make_contiguous(rows).astype(total.dtype, copy=False).ravel()
        elements = indices if width == 1 else (indices[:, None] * width + self.xp.arange(width)).ravel()
        self.xp.add.at(total, elements, terms)
        return total.reshape(shape).astype(rows.dtype, copy=False)


@register_layer("Embed")
class Embed(BaseGather):
    """For each index in its bottom, that row of the weights, plus a bias."""

    family = "convolution"
    channel_relation = None

    def setup(self) -> None:
        require(self.param.num_output and self.param.input_dim, "give `num_output` and `input_dim` in `embed_param`.")

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return [(*bottoms[0], self.param.num_output)]

    def parameters(self, bottoms: list[Shape]) -> list[Parameter]:
        weights = Parameter("weights", (self.param.input_dim, self.param.num_output), self.param.weight_filler)
        bias = Parameter("bias", (self.param.num_output,), self.param.bias_filler)
        return [weights, bias] if self.param.bias_term else [weights]

    def has_gradient(self, bottom: int) -> bool:
        return False

    def forward(self, run: Run) -> list[Array]:
        y = run.params[0][self._get_token_indices(run)]
        return [y + run.params[1] if self.param.bias_term else y]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        dy = top_diffs[0].reshape(-1, self.param.num_output)
        dw = self.scatter_add(dy, self._get_token_indices(run), run.params[0].shape) if run.needs_gradient[1] else None
        return [None, dw, compute_sum(dy, 0)] if self.param.bias_term else [None, dw]

    def _get_token_indices(self, run: Run) -> Array:
        return self.validate_indices(run.bottoms[0], self.param.input_dim, "`input_dim`")


@register_layer("BatchReindex")
class BatchReindex(BaseGather):
    """The samples of its first bottom that the second lists."""

    bottom_count = 2

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        require(bottoms[0], "its first bottom needs a batch axis, but is a scalar.")
        require(len(bottoms[1]) == 1, f"its second bottom must have one axis, but is {format_shape(bottoms[1])}.")
        return [bottoms[1] + bottoms[0][1:]]

    def has_gradient(self, bottom: int) -> bool:
        return bottom == 0

    def forward(self, run: Run) -> list[Array]:
        return [run.bottoms[0][self._get_sample_indices(run)]]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        return [self.scatter_add(top_diffs[0], self._get_sample_indices(run), run.bottoms[0].shape), None]

    def mixes_samples(self, bottoms: list[Shape]) -> bool:
        return True

    def _get_sample_indices(self, run: Run) -> Array:
        return self.validate_indices(run.bottoms[1], len(run.bottoms[0]), "the batch size")


@register_layer("Filter")
class Filter(ArrayLayer):
    """The samples of each bottom for which the last bottom is not 0. Its tops start at the full batch size."""

    family = "routing"
    bottom_count = (2, UNLIMITED)
    top_count = (1, UNLIMITED)
    may_reshape = True

    def setup(self) -> None:
        require(len(self.spec.top) == len(self.spec.bottom) - 1, "it needs one `top` for each `bottom` but the last.")

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        *shapes, selector = bottoms
        for index, shape in enumerate(shapes):
            if not shape or shape[:1] != selector[:1] or prod(selector[1:]) != 1:
                raise BottomMismatchError(index, len(shapes), "its last bottom must have one value for each sample")
        return shapes

    def has_gradient(self, bottom: int) -> bool:
        return bottom < len(self.spec.top)

    def forward(self, run: Run) -> list[Array]:
        return [x[run.bottoms[-1].ravel() != 0] for x in run.bottoms[:-1]]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        is_selected, gradients = run.bottoms[-1].ravel() != 0, [self.xp.zeros_like(x) for x in run.bottoms[:-1]]
        require(is_selected.sum() == len(top_diffs[0]), "its last bottom has changed since forward. Run forward again.")
        for dx, dy in zip(gradients, top_diffs):
            dx[is_selected] = dy
        return [*gradients, None]

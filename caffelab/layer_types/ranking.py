"""ArgReduce and TopK: the indices of the largest or smallest values."""

from typing import Literal

import numpy as np

from ..arrays import Array, Shape
from ..backends.primitives import make_contiguous
from .axis_reductions import get_reduced_shape, map_remaining_axes
from .base import ArrayLayer, Gradients, Run, normalize_axis, require
from .choices import get_choice
from .registry import register_layer


@register_layer("ArgReduce")
class ArgReduce(ArrayLayer):
    """The int64 index of the maximum or the minimum along an axis. NaN counts as either, as in PyTorch."""

    family = "output"
    channel_relation = None
    summarizes_scores = True

    class Param:
        operation: Literal["MAX", "MIN"] = "MAX"
        axis: int = 1
        keep_dims: bool = True  # whether the axis stays, with size 1
        select_last: bool = False  # whether the last of equal extrema is selected, and not the first

    def setup(self) -> None:
        self.operation = get_choice(self.param, "operation")

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        axis = normalize_axis(bottoms[0], self.param.axis)
        require(bottoms[0][axis], f"axis {axis} of its bottom is empty, so it has no extremum.")
        return [get_reduced_shape(bottoms[0], [axis], self.param.keep_dims)]

    def top_dtypes(self, bottoms: list[np.dtype]) -> list[np.dtype]:
        return [np.dtype(np.int64)]

    def has_gradient(self, bottom: int) -> bool:
        return False

    def forward(self, run: Run) -> list[Array]:
        (x,), axis = run.bottoms, self.param.axis
        rows = self.xp.moveaxis(x, axis, -1)
        rows = make_contiguous(rows[..., ::-1] if self.param.select_last else rows)
        indices = (rows.argmax if self.operation == "MAX" else rows.argmin)(axis=-1)
        indices = indices.reshape(self.top_shapes([x.shape])[0])
        return [x.shape[axis] - 1 - indices if self.param.select_last else indices]

    def map_axes(self, bottoms: list[Shape]) -> list[list[int | None]]:
        return [map_remaining_axes(bottoms[0], [normalize_axis(bottoms[0], self.param.axis)], self.param.keep_dims)]

    def describe(self, bottoms: list[Shape]) -> str:
        return f"{self.operation.lower()} over {self.param.axis}"


@register_layer("TopK")
class TopK(ArrayLayer):
    """The `k` largest values along an axis in sorted order, and in a second top their int64 indices.

    Equal values keep their order, and NaN counts as the largest value.
    """

    family = "output"
    top_count = (1, 2)
    channel_relation = None
    sorts_values = True

    class Param:
        k: int = 1  # 0 means all, which sorts the axis
        axis: int = 1
        largest: bool = True  # If false, it selects the smallest values.

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        shape, k = bottoms[0], self.param.k
        axis = normalize_axis(shape, self.param.axis)
        require(0 <= k <= shape[axis], f"`k` must be in [1, {shape[axis]}], or 0 for the whole axis, got {k}.")
        return [(*shape[:axis], k or shape[axis], *shape[axis + 1 :])] * 2

    def top_dtypes(self, bottoms: list[np.dtype]) -> list[np.dtype]:
        return [bottoms[0], np.dtype(np.int64)]

    def forward(self, run: Run) -> list[Array]:
        indices = self._find_indices(run.bottoms[0])
        return [self.xp.take_along_axis(run.bottoms[0], indices, self.param.axis), indices]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        (x,) = run.bottoms
        dx = self.xp.zeros_like(x)
        self.xp.put_along_axis(dx, self._find_indices(x), top_diffs[0], self.param.axis)
        return [dx]

    def describe(self, bottoms: list[Shape]) -> str:
        return f"{'top' if self.param.largest else 'bottom'} {self.param.k}" if self.param.k else "sort"

    def _find_indices(self, x: Array) -> Array:
        rows, count = x.swapaxes(self.param.axis, -1), self.param.k or None
        if self.param.largest:  # Reversing before and after the stable sort keeps equal values in order.
            indices = rows.shape[-1] - 1 - rows[..., ::-1].argsort(axis=-1, kind="stable")[..., ::-1][..., :count]
        else:
            indices = rows.argsort(axis=-1, kind="stable")[..., :count]
        return indices.swapaxes(self.param.axis, -1)

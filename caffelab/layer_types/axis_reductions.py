"""Reduce and CumSum: sums, extrema, norms and moments along chosen axes."""

import enum
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np

from ..arrays import Array, Shape
from ..backends.summation import compute_mean, compute_sum, get_accumulator_dtype
from .base import ArrayLayer, Gradients, Run, normalize_axis, require
from .choices import get_choice
from .formulas import differentiate_root
from .mappings import ChannelMap
from .registry import register_layer


class ReducedAxes(NamedTuple):
    """The reductions of arrays along `axes`, which are kept with size 1."""

    xp: Any
    axes: tuple[int, ...]
    element_count: int  # in each reduction
    correction: float

    def compute_sum(self, x: Array) -> Array:
        if x.dtype.kind != "f":
            return x.sum(axis=self.axes, dtype=np.int64, keepdims=True)
        return compute_sum(x, self.axes, keepdims=True)

    def compute_mean(self, x: Array) -> Array:
        return compute_mean(x, self.axes, keepdims=True) if self.element_count else self.compute_sum(x) / 0

    def compute_product(self, x: Array) -> Array:
        return x.prod(axis=self.axes, keepdims=True)

    def compute_maximum(self, x: Array) -> Array:
        return x.max(axis=self.axes, keepdims=True) if self.element_count else self._fill(x, _get_limits(x.dtype)[0])

    def compute_minimum(self, x: Array) -> Array:
        return x.min(axis=self.axes, keepdims=True) if self.element_count else self._fill(x, _get_limits(x.dtype)[1])

    def compute_variance(self, x: Array) -> Array:
        return self.compute_sum(self.xp.square(x - self.compute_mean(x))) / self._get_degrees_of_freedom()

    def compute_log_sum_exp(self, x: Array) -> Array:
        maximum = self.compute_maximum(x)
        shift = self.xp.where(self.xp.isfinite(maximum), maximum, 0)
        return self.xp.log(self.compute_sum(self.xp.exp(x - shift))) + shift

    def differentiate_extremum(self, x: Array, y: Array) -> Array:
        """Equal extrema share the gradient."""
        is_extremum = (x == y).astype(x.dtype)
        return is_extremum / self.compute_sum(is_extremum)

    def differentiate_product(self, x: Array, y: Array) -> Array:
        """Return the product of the other elements, without dividing by 0."""
        is_zero = x == 0
        nonzero = self.xp.where(is_zero, 1, x)
        has_other_zero = self.compute_sum(is_zero) > is_zero
        return self.xp.where(has_other_zero, 0, self.compute_product(nonzero) / nonzero)

    def differentiate_variance(self, x: Array, y: Array) -> Array:
        return 2 * (x - self.compute_mean(x)) / self._get_degrees_of_freedom()

    def _get_degrees_of_freedom(self) -> float:
        return max(self.element_count - self.correction, 0)

    def _fill(self, x: Array, value: float) -> Array:
        return self.xp.full([1 if axis in self.axes else size for axis, size in enumerate(x.shape)], value, x.dtype)


def _get_limits(dtype: np.dtype) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (-np.inf, np.inf) if dtype.kind == "f" else (False, True)


class Reducer(NamedTuple):
    compute_value: Callable[[ReducedAxes, Array], Array]
    compute_derivative: Callable[[ReducedAxes, Array, Array], Any] | None  # of y with respect to x, given (x, y)
    integer_result: Literal["float", "int64", "unchanged", "bool"] = "float"  # its dtype for an integer or bool bottom


# The order gives the enum's numbers, so append new entries.
_REDUCERS = {
    "MEAN": Reducer(ReducedAxes.compute_mean, lambda axes, x, y: 1 / max(axes.element_count, 1)),
    "SUM": Reducer(ReducedAxes.compute_sum, lambda axes, x, y: 1, "int64"),
    "PROD": Reducer(ReducedAxes.compute_product, ReducedAxes.differentiate_product, "int64"),
    "MAX": Reducer(ReducedAxes.compute_maximum, ReducedAxes.differentiate_extremum, "unchanged"),
    "MIN": Reducer(ReducedAxes.compute_minimum, ReducedAxes.differentiate_extremum, "unchanged"),
    "L1": Reducer(lambda axes, x: axes.compute_sum(abs(x)), lambda axes, x, y: axes.xp.sign(x), "int64"),
    "L2": Reducer(
        lambda axes, x: axes.xp.sqrt(axes.compute_sum(x * x)),
        lambda axes, x, y: x * (2 * differentiate_root(axes.xp, y)),
    ),
    "SUM_SQUARE": Reducer(lambda axes, x: axes.compute_sum(x * x), lambda axes, x, y: 2 * x, "int64"),
    "LOG_SUM": Reducer(lambda axes, x: axes.xp.log(axes.compute_sum(x)), lambda axes, x, y: 1 / axes.compute_sum(x)),
    "LOG_SUM_EXP": Reducer(ReducedAxes.compute_log_sum_exp, lambda axes, x, y: axes.xp.exp(x - y)),
    "VARIANCE": Reducer(ReducedAxes.compute_variance, ReducedAxes.differentiate_variance),
    "STD": Reducer(
        lambda axes, x: axes.xp.sqrt(axes.compute_variance(x)),
        lambda axes, x, y: axes.differentiate_variance(x, y) * differentiate_root(axes.xp, y),
    ),
    "ANY": Reducer(ReducedAxes.compute_maximum, None, "bool"),
    "ALL": Reducer(ReducedAxes.compute_minimum, None, "bool"),
}
ReduceOperation = enum.Enum("ReduceOperation", list(_REDUCERS))  # type: ignore[misc]


def get_reduced_shape(shape: Shape, axes: Sequence[int], keep_dims: bool) -> Shape:
    """Return `shape` without `axes`, or with size 1 there if `keep_dims`."""
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keep_dims or axis not in axes)


def map_remaining_axes(shape: Shape, axes: Sequence[int], keep_dims: bool) -> list[int | None]:
    """Return the top's axis for each axis of `shape`, or None for one of the reduced `axes`."""
    return [
        None if axis in axes else axis if keep_dims else axis - sum(other < axis for other in axes)
        for axis in range(len(shape))
    ]


@register_layer("Reduce")
class Reduce(ArrayLayer):
    """The mean, sum, product, extremum, norm or variance along any set of axes."""

    family = "pooling"
    channel_relation = "resampled"

    class Param:
        operation: ReduceOperation
        axis: list[int]  # if empty, the axes after the channels, or the last axis of a bottom that has none
        keep_dims: bool = True  # whether the reduced axes stay, with size 1
        correction: float = 0  # VARIANCE and STD divide by the number of elements minus this.

    def setup(self) -> None:
        self.operation = get_choice(self.param, "operation")
        self.reducer = _REDUCERS[self.operation]

    def get_axes(self, shape: Shape) -> tuple[int, ...]:
        """Return the reduced axes of a bottom of this shape, in ascending order."""
        axes = sorted(normalize_axis(shape, axis) for axis in self.param.axis)
        require(len(set(axes)) == len(axes), f"`axis` has an axis twice: {list(self.param.axis)}.")
        return tuple(axes or range(len(shape))[2:] or range(len(shape))[-1:])

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return [get_reduced_shape(bottoms[0], self.get_axes(bottoms[0]), self.param.keep_dims)]

    def top_dtypes(self, bottoms: list[np.dtype]) -> list[np.dtype]:
        result = self.reducer.integer_result
        if result != "bool" and (result == "float" or bottoms[0].kind == "f"):
            return [self.dtype]
        return [bottoms[0] if result == "unchanged" else np.dtype(result)]

    def has_gradient(self, bottom: int) -> bool:
        return self.reducer.compute_derivative is not None

    def forward(self, run: Run) -> list[Array]:
        (x,) = run.bottoms
        x = x.astype(self.top_dtypes([x.dtype])[0], copy=False)
        return [self.reducer.compute_value(self._bind_axes(x), x).reshape(self.top_shapes([x.shape])[0])]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        (x,), derivative = run.bottoms, self.reducer.compute_derivative
        if derivative is None:
            return [None]
        axes = self._bind_axes(x)
        y, dy = (array.reshape(get_reduced_shape(x.shape, axes.axes, True)) for array in (run.tops[0], top_diffs[0]))
        return [self.xp.broadcast_to(dy, x.shape) * derivative(axes, x, y)]

    def map_channels(self, bottoms: list[Shape], tops: list[Shape]) -> Sequence[ChannelMap | None]:
        moves_channels = any(axis < 2 for axis in self.get_axes(bottoms[0]))
        return [None] if moves_channels else super().map_channels(bottoms, tops)

    def map_axes(self, bottoms: list[Shape]) -> list[list[int | None]]:
        return [map_remaining_axes(bottoms[0], self.get_axes(bottoms[0]), self.param.keep_dims)]

    def mixes_samples(self, bottoms: list[Shape]) -> bool:
        return not self.is_built_in or 0 in self.get_axes(bottoms[0])

    def describe(self, bottoms: list[Shape]) -> str:
        return f"{self.operation.lower().replace('_', ' ')} over {', '.join(map(str, self.get_axes(bottoms[0])))}"

    def _bind_axes(self, x: Array) -> ReducedAxes:
        axes = self.get_axes(x.shape)
        return ReducedAxes(self.xp, axes, prod(x.shape[axis] for axis in axes), self.param.correction)


@register_layer("CumSum")
class CumSum(ArrayLayer):
    """The running sum along an axis."""

    family = "pooling"
    preserves_positions = True

    class Param:
        axis: int = 1
        exclusive: bool = False  # whether each sum omits its own element
        reverse: bool = False  # whether it sums from the end of the axis

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        normalize_axis(bottoms[0], self.param.axis)
        return bottoms

    def top_dtypes(self, bottoms: list[np.dtype]) -> list[np.dtype]:
        return [self.dtype if bottoms[0].kind == "f" else np.dtype(np.int64)]

    def forward(self, run: Run) -> list[Array]:
        return [self._accumulate(run.bottoms[0], self.param.reverse)]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        return [self._accumulate(top_diffs[0], not self.param.reverse)]

    def describe(self, bottoms: list[Shape]) -> str:
        return f"axis {self.param.axis}"

    def _accumulate(self, x: Array, is_reversed: bool) -> Array:
        axis, step, (dtype,) = self.param.axis, -1 if is_reversed else 1, self.top_dtypes([x.dtype])
        y = self.xp.zeros(x.shape, dtype)
        source, target = (array.swapaxes(axis, -1)[..., ::step] for array in (x, y))
        if self.param.exclusive:
            source, target = source[..., :-1], target[..., 1:]
        target[...] = source.astype(get_accumulator_dtype(x.shape[axis], dtype), copy=False).cumsum(axis=-1)
        return y

"""Sparse linear maps along one axis, of which resizing and average pooling are composed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Array, Shape
from ..backends.summation import compute_sum, get_accumulator_dtype
from .base import normalize_axis, require


@dataclass(frozen=True, eq=False)
class AxisFilter:
    """Output i is the sum over taps t of `weights[i, t] * input[indices[i, t]]`. Both tables are on the host."""

    indices: Array
    weights: Array
    input_length: int

    @cached_property
    def adjoint(self) -> "AxisFilter":
        """The filter that maps the gradient of the output to that of the input."""
        outputs, taps = np.nonzero(self.weights)
        order = np.argsort(self.indices[outputs, taps], kind="stable")
        outputs, taps = outputs[order], taps[order]
        inputs = self.indices[outputs, taps]
        counts = np.bincount(inputs, minlength=self.input_length)
        columns = np.arange(len(inputs)) - (counts.cumsum() - counts)[inputs]
        indices = np.zeros((self.input_length, counts.max(initial=1)), int)
        weights = np.zeros(indices.shape)
        indices[inputs, columns], weights[inputs, columns] = outputs, self.weights[outputs, taps]
        return create_filter(indices, weights, len(self.indices))

    @cached_property
    def is_selection(self) -> bool:
        """Whether each output is a copy of one input."""
        return self.weights.shape[1] == 1 and bool((self.weights == 1).all())

    def apply(self, xp: Any, x: Array, axis: int) -> Array:
        """Return `x` filtered along `axis`."""
        indices = xp.asarray(self.indices)
        if self.is_selection:
            return x.take(indices[:, 0], axis)
        (length, tap_count), trailing = self.indices.shape, (1,) * (x.ndim - 1 - axis)
        weights = xp.asarray(self.weights, x.dtype).reshape(length, tap_count, *trailing)
        if tap_count > length:  # The loop runs over the shorter side of the table.
            return xp.stack([compute_sum(x.take(indices[i], axis) * weights[i], axis) for i in range(length)], axis)
        total = x.take(indices[:, 0], axis).astype(get_accumulator_dtype(tap_count, x.dtype), copy=False)
        total *= weights[:, 0]
        for tap in range(1, tap_count):
            term = x.take(indices[:, tap], axis)
            term *= weights[:, tap]
            total += term
        return total.astype(x.dtype, copy=False)


def create_filter(indices: Array, weights: Array, input_length: int) -> AxisFilter:
    """Return a filter whose taps of weight 0 read the element of the largest tap, so that they spread no NaN."""
    largest = np.take_along_axis(indices, abs(weights).argmax(1, keepdims=True), 1)
    return AxisFilter(np.where(weights == 0, largest, indices).clip(0, input_length - 1), weights, input_length)


def apply_filters(xp: Any, x: Array, filters: Mapping[int, AxisFilter]) -> Array:
    """Return `x` with each filter applied along its axis, in the order that keeps the intermediate arrays smallest."""
    for axis in sorted(filters, key=lambda axis: (len(filters[axis].indices) / filters[axis].input_length, -axis)):
        x = filters[axis].apply(xp, x, axis)
    return x


def apply_adjoints(xp: Any, dy: Array, filters: Mapping[int, AxisFilter]) -> Array:
    """Return the gradient of the input of `apply_filters`."""
    return apply_filters(xp, dy, {axis: axis_filter.adjoint for axis, axis_filter in filters.items()})


def normalize_axes(shape: Shape, axes: Iterable[int]) -> list[int]:
    """Return `axes` as non-negative indices into `shape`. Raise CaffeLabError if one is out of range or repeated."""
    normalized = [normalize_axis(shape, axis) for axis in axes]
    require(len(set(normalized)) == len(normalized), f"its axes {normalized} name one axis twice. Remove one.")
    return normalized


def resolve_axes(shape: Shape, axes: Sequence[int], value_count: int) -> list[int]:
    """Return `axes`. If it is empty, return the last `value_count` axes, or for one value, the spatial axes."""
    if not axes and value_count <= 1:
        return list(range(2, len(shape))) or normalize_axes(shape, [-1])
    return normalize_axes(shape, axes or range(-value_count, 0))


def broadcast_setting[Value](values: Sequence[Value], field: str, axis_count: int) -> list[Value]:
    """Return one of `values` for each axis. A single value applies to all."""
    require(
        len(values) in (1, axis_count),
        f"`{field}` has {len(values)} values. Give one, or one for each of {axis_count} axes.",
    )
    return list(values) * (axis_count if len(values) == 1 else 1)

"""The distance between two arrays, and the layouts in which one can equal another."""

from collections.abc import Iterator
from itertools import islice, permutations
from math import inf, prod
from typing import NamedTuple

import numpy as np

from ...arrays import Array, Shape

_MAX_PERMUTED_RANK, _MAX_PERMUTATIONS = 6, 4


def compute_norm(array: Array) -> float:
    """Return the L2 norm of the finite elements."""
    flat = (array if array.dtype.kind == "f" and array.itemsize >= 4 else array.astype(float)).ravel("K")
    squared = float(flat @ flat)
    if 1e-20 < squared < inf:
        return squared**0.5
    finite = flat[np.isfinite(flat)].astype(float)
    return float(np.linalg.norm(finite))


def compute_error(actual: Array, expected: Array) -> float:
    """Return ‖actual − expected‖ / ‖expected‖. It is infinite if the shapes or the non-finite elements differ."""
    if actual.shape != expected.shape:
        return inf
    if actual is expected:
        return 0.0
    difference = np.subtract(actual, expected, dtype=np.result_type(actual, expected, np.float32)).ravel("K")
    if not np.isfinite(squared := float(difference @ difference)):
        is_finite = np.isfinite(actual) & np.isfinite(expected)
        if not np.array_equal(actual[~is_finite], expected[~is_finite], equal_nan=True):
            return inf
        difference = actual[is_finite].astype(float) - expected[is_finite]
    distance = squared**0.5 if 1e-20 < squared < inf else compute_norm(difference)
    return distance and distance / (compute_norm(expected) or distance)


def fit_factor(actual: Array, expected: Array) -> float:
    """Return the k that minimizes ‖actual − k · expected‖."""
    x, y = expected.astype(float).ravel(), actual.astype(float).ravel()
    return float(x @ y / (x @ x or 1))


def is_channel_affine(actual: Array, expected: Array) -> bool:
    """Return whether each channel (axis 1) of `actual` is an affine function of the same channel of `expected`."""
    if actual.shape != expected.shape or actual.ndim < 2 or actual.size <= 2 * actual.shape[1]:
        return False
    y, x = (np.moveaxis(array, 1, 0).reshape(array.shape[1], -1).astype(float) for array in (actual, expected))
    x, y = x - x.mean(1, keepdims=True), y - y.mean(1, keepdims=True)
    slopes = (x * y).sum(1, keepdims=True) / np.maximum((x * x).sum(1, keepdims=True), 1e-300)
    return compute_error(slopes * x, y) < min(1e-4, 0.5 * compute_error(actual, expected))


class Arrangement(NamedTuple):
    """How an array of the reference is laid out in the candidate: permuted by `axes`, then reshaped to `shape`."""

    axes: tuple[int, ...] | None = None
    shape: Shape | None = None

    def apply(self, array: Array) -> Array:
        array = array if self.axes is None else array.transpose(self.axes)
        return array if self.shape is None else array.reshape(self.shape)


def list_arrangements(source: Shape, target: Shape) -> Iterator[Arrangement]:
    """Yield the ways to give an array of the shape `source` the shape `target`."""
    if source == target:
        yield Arrangement()
    elif prod(source) == prod(target):
        yield Arrangement(None, target)
        if sorted(source) == sorted(target) and len(source) <= _MAX_PERMUTED_RANK:
            orders = (axes for axes in permutations(range(len(source))) if tuple(source[i] for i in axes) == target)
            yield from map(Arrangement, islice(orders, _MAX_PERMUTATIONS))


def squeeze_shape(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)

"""NumPy's broadcasting and PyTorch's type promotion, for the layers that have several operands."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from ..arrays import Array, Shape
from ..backends.summation import compute_sum
from .base import ArrayLayer, BottomMismatchError
from .dtypes import promote_dtypes
from .mappings import ChannelMap, count_channels


def broadcast_shapes(shapes: Sequence[Shape], axes_description: str = "its bottoms") -> Shape:
    """Return the shape that `shapes` broadcast to. Raise BottomMismatchError for the first pair that conflicts."""
    for (first, first_shape), (second, second_shape) in combinations(enumerate(shapes), 2):
        if any(a != b and 1 not in (a, b) for a, b in zip(first_shape[::-1], second_shape[::-1])):
            rule = f"{axes_description} must broadcast: from the last axis back, two sizes must be equal or one be 1"
            raise BottomMismatchError(first, second, rule)
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    return tuple(next((size for size in sizes if size != 1), 1) for sizes in zip(*padded))


def sum_to_shape(x: Array, shape: Shape) -> Array:
    """The adjoint of broadcasting: sum `x` over the axes that `shape` lacks or has with size 1."""
    if x.shape == shape:
        return x
    padded = (1,) * (x.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size != x.shape[axis])
    return compute_sum(x, axes, keepdims=True).reshape(shape)


def get_result_dtype(dtypes: Sequence[np.dtype], float_dtype: np.dtype) -> np.dtype:
    """Return the dtype of arithmetic on `dtypes`: `float_dtype` if any is floating-point, and else their common one."""
    common = promote_dtypes(list(dtypes))
    return float_dtype if common.kind == "f" else common


class Broadcasting(ArrayLayer):
    """An elementwise function of bottoms that are broadcast against each other."""

    family = "routing"
    is_elementwise = preserves_positions = True

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return [broadcast_shapes(bottoms)]

    def map_channels(self, bottoms: list[Shape], tops: list[Shape]) -> Sequence[ChannelMap | None]:
        """The channels correspond to those of the first bottom that has the top's shape."""
        if tops[0] not in bottoms:
            return [None]
        start = sum(map(count_channels, bottoms[: bottoms.index(tops[0])]))
        return [ChannelMap(range(start, start + count_channels(tops[0])), "derived" if bottoms[1:] else "preserved")]

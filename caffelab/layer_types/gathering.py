"""Layers that read or write the elements of their first bottom at the indices in their second."""

from collections.abc import Callable
from math import prod
from typing import Any, Literal

import numpy as np

from ..arrays import Array, Shape
from ..backends.primitives import make_contiguous, scatter_last
from ..formats.schema import Unsigned
from .base import BottomMismatchError, Gradients, Run, normalize_axis
from .choices import get_choice
from .lookup import BaseGather
from .registry import register_layer

Reduction = Literal["NONE", "ADD", "MUL", "MAX", "MIN"]
_UFUNC_NAMES = {"ADD": "add", "MUL": "multiply", "MAX": "maximum", "MIN": "minimum"}


class IndexingLayer(BaseGather):
    """Views its first bottom as rows, of which its second selects some. A negative index counts from the end."""

    bottom_count = 2
    channel_relation = None
    rearranges_values = True

    def get_selected_shape(self, shape: Shape, indices: Shape) -> Shape:
        raise NotImplementedError

    def find_rows(self, shape: Shape, indices: Array) -> tuple[Array, Shape]:
        """Return the selected row indices, and the shape of the first bottom as rows."""
        raise NotImplementedError

    def wrap_indices(self, indices: Array, shape: Shape, axis: int) -> Array:
        is_from_end = (indices < 0) & (indices >= -shape[axis])
        return self.validate_indices(indices + is_from_end * shape[axis], shape[axis], f"the size of axis {axis}")

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return [self.get_selected_shape(*bottoms)]

    def has_gradient(self, bottom: int) -> bool:
        return bottom != 1

    def forward(self, run: Run) -> list[Array]:
        x, indices = run.bottoms
        rows, row_shape = self.find_rows(x.shape, indices)
        selected = make_contiguous(x).reshape(row_shape).take(rows, 0)
        return [selected.reshape(self.get_selected_shape(x.shape, indices.shape))]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        x, indices = run.bottoms
        return [self.scatter_add(top_diffs[0], *self.find_rows(x.shape, indices)).reshape(x.shape), None]


@register_layer("Gather")
class Gather(IndexingLayer):
    """The slices along `axis` that the indices name, as `numpy.take` gives them."""

    class Param:
        axis: int = 0

    def get_selected_shape(self, shape: Shape, indices: Shape) -> Shape:
        axis = normalize_axis(shape, self.param.axis)
        return shape[:axis] + indices + shape[axis + 1 :]

    def find_rows(self, shape: Shape, indices: Array) -> tuple[Array, Shape]:
        axis = normalize_axis(shape, self.param.axis)
        starts = self.xp.arange(prod(shape[:axis]))[:, None] * shape[axis]
        rows = starts + self.wrap_indices(indices, shape, axis).ravel()
        return rows, (prod(shape[: axis + 1]), prod(shape[axis + 1 :]))

    def describe(self, bottoms: list[Shape]) -> str:
        return f"axis {self.param.axis}"


@register_layer("GatherElements")
class GatherElements(IndexingLayer):
    """For each index, the element at the same position, but at that index along `axis`, as `torch.gather` gives."""

    class Param:
        axis: int = 1

    def get_selected_shape(self, shape: Shape, indices: Shape) -> Shape:
        axis = normalize_axis(shape, self.param.axis)
        if len(shape) != len(indices) or any(i != axis and indices[i] > shape[i] for i in range(len(shape))):
            raise BottomMismatchError(0, 1, "the indices must have the same rank, and be no larger except on `axis`")
        return indices

    def find_rows(self, shape: Shape, indices: Array) -> tuple[Array, Shape]:
        axis = normalize_axis(shape, self.param.axis)
        rows: Array | int = 0
        for i, length in enumerate(shape):
            positions = self.xp.arange(indices.shape[i]).reshape(-1, *[1] * (len(shape) - 1 - i))
            rows = rows * length + (self.wrap_indices(indices, shape, axis) if i == axis else positions)
        return self.xp.asarray(rows), (prod(shape), 1)

    def describe(self, bottoms: list[Shape]) -> str:
        return f"axis {self.param.axis}"


@register_layer("GatherND")
class GatherND(IndexingLayer):
    """The slices at the coordinates along the indices' last axis. The first `batch_axis_count` axes are shared."""

    class Param:
        batch_axis_count: Unsigned = 0

    def get_batch_axis_count(self) -> int:
        return self.param.batch_axis_count

    def get_selected_shape(self, shape: Shape, indices: Shape) -> Shape:
        count = self.get_batch_axis_count()
        if len(indices) <= count or count + indices[-1] > len(shape) or shape[:count] != indices[:count]:
            raise BottomMismatchError(0, 1, "after any shared batch axes, the indices must end in one value per axis")
        return indices[:-1] + shape[count + indices[-1] :]

    def find_rows(self, shape: Shape, indices: Array) -> tuple[Array, Shape]:
        count = self.get_batch_axis_count()
        stop = count + indices.shape[-1]
        samples = self.xp.arange(prod(shape[:count])).reshape(shape[:count] + (1,) * (indices.ndim - 1 - count))
        rows = self.xp.broadcast_to(samples, indices.shape[:-1])
        for axis in range(count, stop):
            rows = rows * shape[axis] + self.wrap_indices(indices[..., axis - count], shape, axis)
        return rows, (prod(shape[:stop]), prod(shape[stop:]))

    def mixes_samples(self, bottoms: list[Shape]) -> bool:
        return not self.is_built_in or not self.get_batch_axis_count()


class ScatterLayer(IndexingLayer):
    """A copy of its first bottom, with its third stored where the gather would read, or combined by `reduction`."""

    bottom_count = 3

    def setup(self) -> None:
        self.reduction = get_choice(self.param, "reduction")
        self.rearranges_values = self.rearranges_values and self.reduction == "NONE"

    def get_gpu_method(self, direction: str) -> Callable[..., Any] | None:
        """CuPy has no `multiply.at`, and its other reductions by index lack some integer dtypes."""
        return super().get_gpu_method(direction) if self.reduction == "NONE" else None

    def top_dtypes(self, bottoms: list[np.dtype]) -> list[np.dtype]:
        return bottoms[:1]

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        if self.get_selected_shape(*bottoms[:2]) != bottoms[2]:
            raise BottomMismatchError(1, 2, "the updates must have the shape that the indices select")
        return bottoms[:1]

    def forward(self, run: Run) -> list[Array]:
        x, _, updates = run.bottoms
        y, targets, values = x.flatten(), self._find_elements(run), updates.astype(x.dtype, copy=False).ravel()
        if self.reduction == "NONE":
            scatter_last(y, targets, values)
        else:
            getattr(self.xp, _UFUNC_NAMES[self.reduction]).at(y, targets, values)
        return [y.reshape(x.shape)]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        # The original elements are the first terms of each reduction, and the updates follow.
        xp, (x, _, updates), dy = self.xp, run.bottoms, top_diffs[0].ravel()
        targets = xp.concatenate([xp.arange(x.size), self._find_elements(run)])
        terms = xp.concatenate([x.ravel(), updates.ravel()]).astype(dy.dtype, copy=False)
        diff = dy[targets] * self._compute_partials(terms, targets, run.tops[0].ravel())
        return [diff[: x.size].reshape(x.shape), None, diff[x.size :].reshape(updates.shape)]

    def _compute_partials(self, terms: Array, targets: Array, y: Array) -> Array | int:
        """Return the derivative of `y[targets]` with respect to each of `terms`."""
        xp = self.xp
        if self.reduction == "ADD":
            return 1
        if self.reduction == "NONE":
            last_terms, order = xp.zeros(len(y), int), xp.arange(len(terms))
            scatter_last(last_terms, targets, order)
            return last_terms[targets] == order
        if self.reduction == "MUL":
            is_zero, products = (terms == 0).astype(terms.dtype), xp.ones(len(y), terms.dtype)
            xp.multiply.at(products, targets, terms + is_zero)
            has_no_other_zero = self.scatter_add(is_zero, targets, y.shape)[targets] == is_zero
            return products[targets] / (terms + is_zero) * has_no_other_zero
        is_extremum = (terms == y[targets]).astype(terms.dtype)
        return is_extremum / xp.maximum(self.scatter_add(is_extremum, targets, y.shape)[targets], 1)

    def _find_elements(self, run: Run) -> Array:
        rows, (_, width) = self.find_rows(run.bottoms[0].shape, run.bottoms[1])
        return (rows.reshape(rows.size, 1) * width + self.xp.arange(width)).ravel()

    def describe(self, bottoms: list[Shape]) -> str:
        return self.reduction.lower() * (self.reduction != "NONE")


@register_layer("ScatterElements")
class ScatterElements(ScatterLayer, GatherElements):
    """The inverse of GatherElements, as `torch.scatter`. Its bottoms are the data, the indices and the updates."""

    class Param:
        axis: int = 1
        reduction: Reduction


@register_layer("ScatterND")
class ScatterND(ScatterLayer, GatherND):
    """The inverse of GatherND. Its bottoms are the data, the indices and the updates."""

    class Param:
        reduction: Reduction

    def get_batch_axis_count(self) -> int:
        return 0

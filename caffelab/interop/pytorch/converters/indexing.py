"""Slicing, gathering and scattering."""

from typing import Any

import numpy as np

from ....arrays import Shape
from ...builder import NetBuilder
from ...operands import Operand, get_dtype, get_shape, is_constant
from ...operations import indexing, shaping
from ...operations.pointwise import apply_binary, apply_where
from ..ir import Call
from .pointwise import multiply
from .shaping import convert_detach, convert_overwrite
from .table import register_converter

_SCATTER_REDUCTIONS = {
    None: "none",
    "add": "add",
    "sum": "add",
    "multiply": "mul",
    "prod": "mul",
    "amax": "max",
    "amin": "min",
}


@register_converter("slice")
def convert_slice(builder: NetBuilder, x: Operand, dim: int, start: Any, end: Any, step: int) -> Operand:
    return indexing.slice_axes(builder, x, {dim: slice(start, end, step)})


@register_converter("narrow")
def convert_narrow(builder: NetBuilder, x: Operand, dim: int, start: Any, length: int) -> Operand | None:
    return convert_slice(builder, x, dim, start, start + length or None, 1) if isinstance(start, int) else None


@register_converter("select")
def convert_select(builder: NetBuilder, x: Operand, dim: int, index: int) -> Operand:
    return indexing.select(builder, x, axis=dim, index=index)


@register_converter("flip", "flipud", "fliplr")
def convert_flip(builder: NetBuilder, x: Operand, call: Call, dims: list[int] | None = None) -> Operand:
    axes = [int(call.name == "fliplr")] if dims is None else dims
    return indexing.slice_axes(builder, x, dict.fromkeys(axes, slice(None, None, -1)))


@register_converter("roll")
def convert_roll(builder: NetBuilder, x: Operand, shifts: list[int], dims: list[int]) -> Operand | None:
    return indexing.roll(builder, x, shifts=shifts, axes=dims) if dims else None


@register_converter("unfold")
def convert_unfold(builder: NetBuilder, x: Operand, dimension: int, size: int, step: int) -> Operand:
    return indexing.extract_windows(builder, x, axis=dimension, size=size, step=step)


@register_converter("diff")
def convert_diff(builder: NetBuilder, x: Operand, n: int, dim: int, prepend: Any, append: Any) -> Operand:
    x = shaping.concat(builder, [part for part in (prepend, x, append) if part is not None], dim)
    for _ in range(n):
        later, earlier = convert_slice(builder, x, dim, 1, None, 1), convert_slice(builder, x, dim, None, -1, 1)
        x = apply_binary(builder, "xor" if get_dtype(x).kind == "b" else "sub", later, earlier)
    return x


@register_converter("embedding")
def convert_embedding(builder: NetBuilder, weight: Operand, indices: Operand, padding_idx: int) -> Operand:
    rows = indexing.gather(builder, weight, indices)
    if padding_idx < 0:
        return rows
    # The padding row gets no gradient.
    is_padding = shaping.unsqueeze(builder, apply_binary(builder, "equal", indices, padding_idx), [-1])
    return apply_where(builder, is_padding, convert_detach(builder, rows), rows)


@register_converter("index_select")
def convert_index_select(builder: NetBuilder, x: Operand, dim: int, index: Operand) -> Operand:
    return indexing.gather(builder, x, index if get_shape(index) else shaping.unsqueeze(builder, index, [0]), axis=dim)


@register_converter("gather", "take_along_dim")
def convert_gather(builder: NetBuilder, x: Operand, dim: Any, index: Any = None, indices: Any = None) -> Operand | None:
    return None if dim is None else indexing.gather_elements(builder, x, indices if index is None else index, axis=dim)


@register_converter("one_hot")
def convert_one_hot(builder: NetBuilder, x: Operand, num_classes: int) -> Operand:
    return apply_binary(builder, "equal", shaping.unsqueeze(builder, x, [-1]), np.arange(num_classes))


def _replace_masks(indices: list[Any]) -> list[Any] | None:
    """Return `indices` with integers in place of each constant mask, or None if a mask is computed."""
    result: list[Any] = []
    for index in indices:
        is_mask = index is not None and get_dtype(index) in (np.bool_, np.uint8)
        if is_mask and not (is_constant(index) and get_shape(index)):
            return None
        result += np.nonzero(index) if is_mask else [index]
    return result


@register_converter("index", "_unsafe_index")
def convert_index(builder: NetBuilder, x: Operand, indices: list[Any]) -> Operand | None:
    integer_indices = _replace_masks(indices)
    if integer_indices is None:
        return None
    first, *others = integer_indices
    if first is not None and others and all(index is not None for index in others):
        shape = np.broadcast_shapes(*map(get_shape, integer_indices))
        row_indices = np.arange(get_shape(x)[0]).reshape(-1, *[1] * (len(shape) - 1))
        if is_constant(first) and np.array_equal(first, row_indices) and shape[0] == len(row_indices):
            return _index_each_row(builder, x, others, shape)
    return indexing.index_axes(builder, x, integer_indices)


def _index_each_row(builder: NetBuilder, x: Operand, indices: list[Any], shape: Shape) -> Operand:
    """Return `x[arange(len(x)), *indices]`, where the indices broadcast to `shape`, with no constant of that length."""
    if all(map(is_constant, indices)) and np.broadcast_shapes((1, *shape[1:]), *map(get_shape, indices))[0] == 1:
        return indexing.index_axes(builder, x, [None, *(np.broadcast_to(index, shape)[0] for index in indices)])
    coordinates = shaping.stack(builder, [indexing.expand(builder, index, shape) for index in indices], -1)
    return indexing.gather_nd(builder, x, coordinates, batch_axis_count=1)


@register_converter("index_put")
def convert_index_put(
    builder: NetBuilder, x: Operand, indices: list[Any], values: Operand, accumulate: bool
) -> Operand | None:
    *skipped, last = indices
    shape, are_skipped = get_shape(x), all(index is None for index in skipped)
    if are_skipped and get_dtype(last).kind == "b" and not accumulate and not get_shape(values):
        trailing_axes = range(len(skipped) + len(get_shape(last)) - len(shape), 0)
        return apply_where(builder, shaping.unsqueeze(builder, last, list(trailing_axes)), values, x)
    if are_skipped and get_dtype(last).kind == "i" and len(get_shape(last)) == 1:
        return _scatter_slices(builder, x, len(skipped), last, values, "add" if accumulate else "none")
    return None


@register_converter("index_add", "index_copy", "index_fill")
def convert_index_update(
    builder: NetBuilder,
    x: Operand,
    dim: int,
    index: Operand,
    call: Call,
    source: Any = None,
    value: Any = None,
    alpha: float = 1,
) -> Operand | None:
    updates = multiply(builder, shaping.cast(builder, value if source is None else source, get_dtype(x)), alpha)
    reduction = "add" if call.name == "index_add" else "none"
    return _scatter_slices(builder, x, dim % len(get_shape(x)), index, updates, reduction) if get_shape(index) else None


def _scatter_slices(
    builder: NetBuilder, x: Operand, axis: int, index: Operand, updates: Operand, reduction: str
) -> Operand:
    """Return `x` with `updates` scattered to the slices along `axis` that the vector `index` selects."""
    selected = indexing.gather(builder, x, index, axis=axis)
    rank = len(get_shape(x))
    index = shaping.unsqueeze(builder, index, [other for other in range(rank) if other != axis])
    index = convert_overwrite(builder, shaping.cast(builder, selected, np.int64), index)
    updates = convert_overwrite(builder, selected, updates)
    return indexing.scatter_elements(builder, x, index, updates, axis=axis, reduction=reduction)


@register_converter("scatter", "scatter_add", "scatter_reduce")
def convert_scatter(
    builder: NetBuilder,
    x: Operand,
    dim: int,
    index: Operand,
    call: Call,
    src: Any = None,
    value: Any = None,
    reduce: str | None = None,
    include_self: bool = True,
) -> Operand | None:
    reduction = "add" if call.name == "scatter_add" else _SCATTER_REDUCTIONS.get(reduce)
    if src is None:
        src = convert_overwrite(builder, shaping.cast(builder, index, get_dtype(x)), value)
    if reduction is None or not include_self or get_shape(src) != get_shape(index):
        return None
    return indexing.scatter_elements(builder, x, index, src, axis=dim, reduction=reduction)


@register_converter("slice_scatter")
def convert_slice_scatter(
    builder: NetBuilder, x: Operand, src: Operand, dim: int, start: Any, end: Any, step: int
) -> Operand:
    if get_shape(src) == get_shape(x) and not start and (end is None or end > 1 << 31):
        return src
    return indexing.assign_slices(builder, x, src, {dim: slice(start, end, step)})


@register_converter("select_scatter")
def convert_select_scatter(builder: NetBuilder, x: Operand, src: Operand, dim: int, index: int) -> Operand:
    updates = shaping.unsqueeze(builder, src, [dim])
    return indexing.assign_slices(builder, x, updates, {dim: slice(index, index + 1 or None)})

"""Slicing, gathering and scattering."""

import numpy as np

from ....arrays import Array, Shape
from ....layer_types.base import normalize_axis
from ...builder import MAX_FOLDED_ELEMENTS
from ...operands import Operand, get_dtype, get_scalar, get_shape, is_constant
from ...operations import indexing
from ...operations.pointwise import apply_binary, apply_where
from ...operations.shaping import cast, flatten, unsqueeze
from .constants import create_range
from .registry import NodeContext, register_converter, require_supported


@register_converter("Slice")
def convert_slice(
    node: NodeContext,
    x: Operand,
    starts: Operand,
    ends: Operand,
    axes: Operand | None = None,
    steps: Operand | None = None,
) -> Operand:
    shape, first_indices = get_shape(x), node.get_numbers(starts, "starts")
    ranges = zip(
        node.get_numbers(axes, "axes") or range(len(first_indices)),
        first_indices,
        node.get_numbers(ends, "ends"),
        node.get_numbers(steps, "steps") or [1] * len(first_indices),
        strict=True,
    )
    slices = {}
    for axis, start, stop, step in ranges:
        axis = normalize_axis(shape, axis)
        # Going backward from before the first element, ONNX starts at that element, and Python selects none.
        slices[axis] = slice(max(start, -shape[axis]) if step < 0 else start, stop, step)
    return indexing.slice_axes(node.builder, x, slices)


@register_converter("Gather")
def convert_gather(node: NodeContext, x: Operand, indices: Operand, *, axis: int = 0) -> Operand:
    if not get_shape(indices) and (index := get_scalar(indices)) is not None:
        return indexing.select(node.builder, x, axis=axis, index=index)
    return indexing.gather(node.builder, node.as_weight(x) if len(get_shape(x)) == 2 else x, indices, axis=axis)


@register_converter("GatherElements")
def convert_gather_elements(node: NodeContext, x: Operand, indices: Operand, *, axis: int = 0) -> Operand:
    return indexing.gather_elements(node.builder, x, indices, axis=axis)


@register_converter("GatherND")
def convert_gather_nd(node: NodeContext, x: Operand, indices: Operand, *, batch_dims: int = 0) -> Operand:
    return indexing.gather_nd(node.builder, x, indices, batch_axis_count=batch_dims)


@register_converter("Scatter", "ScatterElements")
def convert_scatter_elements(
    node: NodeContext, x: Operand, indices: Operand, updates: Operand, *, axis: int = 0, reduction: str = "none"
) -> Operand:
    require_supported(reduction != "mean", "with the reduction `mean`")
    return indexing.scatter_elements(node.builder, x, indices, updates, axis=axis, reduction=reduction)


@register_converter("ScatterND")
def convert_scatter_nd(
    node: NodeContext, x: Operand, indices: Operand, updates: Operand, *, reduction: str = "none"
) -> Operand:
    require_supported(reduction != "mean", "with the reduction `mean`")
    if reduction == "none" and is_constant(indices) and (slices := _find_slices(np.asarray(indices), get_shape(x))):
        return indexing.assign_slices(node.builder, x, updates, slices)
    return indexing.scatter_nd(node.builder, x, indices, updates, reduction=reduction)


def _find_slices(indices: Array, shape: Shape) -> dict[int, slice] | None:
    """Return the slices of `shape` that `indices` enumerate, as exporters write `x[..., :2] = y`, or None.

    Unlike the indices, they do not hold the sizes of the other axes, such as the batch's.
    """
    if indices.ndim - 1 != indices.shape[-1] or not 0 < indices.size <= MAX_FOLDED_ELEMENTS:
        return None
    slices = {}
    for axis, count in enumerate(indices.shape[:-1]):
        coordinates = np.moveaxis(indices[..., axis], axis, -1)
        start = int(coordinates.flat[0])
        step = int(coordinates.flat[1]) - start if count > 1 else 1
        stop = start + step * (count - 1) + 1
        if step < 1 or start < 0 or stop > shape[axis] or (coordinates != np.arange(start, stop, step)).any():
            return None
        if count < shape[axis]:
            slices[axis] = slice(start, stop, step)
    return slices


@register_converter("Compress")
def convert_compress(node: NodeContext, x: Operand, condition: Operand, *, axis: int | None = None) -> Operand:
    indices = np.flatnonzero(node.get_array(condition, "condition"))
    return indexing.gather(node.builder, flatten(node.builder, x) if axis is None else x, indices, axis=axis or 0)


@register_converter("ReverseSequence")
def convert_reverse_sequence(
    node: NodeContext, x: Operand, lengths: Operand, *, batch_axis: int = 1, time_axis: int = 0
) -> Operand:
    builder, shape = node.builder, get_shape(x)
    other_axes = [axis for axis in range(len(shape)) if axis != batch_axis]
    times = create_range(shape[time_axis]).reshape(-1, *[1] * (len(shape) - 1 - time_axis))
    mirrored = apply_binary(builder, "sub", unsqueeze(builder, lengths, other_axes), times + 1)
    indices = apply_where(builder, apply_binary(builder, "less", mirrored, 0), times, mirrored)
    return indexing.gather_elements(builder, x, indexing.expand(builder, indices, shape), axis=time_axis)


@register_converter("Trilu")
def convert_trilu(node: NodeContext, x: Operand, k: Operand | None = None, *, upper: int = 1) -> Operand:
    rows, columns = (create_range(size) for size in get_shape(x)[-2:])
    limits = rows[:, None] + (0 if k is None else node.get_number(k, "k"))
    mask = apply_binary(node.builder, "greater_equal" if upper else "less_equal", columns, limits)
    return apply_where(node.builder, mask, x, np.zeros((), get_dtype(x)))


@register_converter("OneHot")
def convert_one_hot(node: NodeContext, indices: Operand, depth: Operand, values: Operand, *, axis: int = -1) -> Operand:
    builder, count = node.builder, int(node.get_number(depth, "depth"))
    off_value, on_value = node.get_array(values, "values")
    indices = unsqueeze(builder, cast(builder, indices, np.dtype(np.int64)), [axis])
    shape = get_shape(indices)
    positions = create_range(count).reshape(-1, *[1] * (len(shape) - 1 - normalize_axis(shape, axis)))
    is_on = apply_binary(builder, "equal", indices, positions)
    if node.opset >= 11:  # Negative indices count from the end.
        is_on = apply_binary(builder, "or", is_on, apply_binary(builder, "equal", indices, positions - count))
    return apply_where(builder, is_on, np.asarray(on_value), np.asarray(off_value))

"""Operations that select, overwrite, repeat or shift elements."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...arrays import MAX_ELEMENT_COUNT, Shape, validate_shape
from ...layer_types.axis_filters import broadcast_setting, normalize_axes
from ...layer_types.base import normalize_axis, require
from ...layer_types.broadcasting import broadcast_shapes
from ..builder import NetBuilder
from ..operands import Operand, get_dtype, get_scalar, get_shape, get_values, is_constant
from .shaping import cast, permute, reshape, stack


def slice_axes(builder: NetBuilder, x: Operand, slices: Mapping[int, slice]) -> Operand:
    """Return `x` with `slices[axis]` of each axis, by Python's rules."""
    ranges = _convert_slices(get_shape(x), slices)
    return builder.add_layer("StridedSlice", [x], {"range": ranges}, operation="slice") if ranges else x


def assign_slices(builder: NetBuilder, x: Operand, updates: Operand, slices: Mapping[int, slice]) -> Operand:
    """Return a copy of `x` in which the part that `slice_axes` would return holds `updates`, broadcast."""
    bottoms = [x, cast(builder, updates, get_dtype(x))]
    return builder.add_layer("SliceAssign", bottoms, {"range": _convert_slices(get_shape(x), slices)})


def select(builder: NetBuilder, x: Operand, *, axis: int, index: int) -> Operand:
    """Return the slice at `index` along `axis`, without that axis."""
    part = {"axis": normalize_axis(get_shape(x), axis), "start": int(index), "drop_axis": True}
    return builder.add_layer("StridedSlice", [x], {"range": [part]}, operation="select")


def gather(builder: NetBuilder, x: Operand, indices: Operand, *, axis: int = 0) -> Operand:
    """Return `numpy.take(x, indices, axis)`."""
    if not get_shape(indices) and (index := get_scalar(indices)) is not None:
        return select(builder, x, axis=axis, index=index)
    return builder.add_layer("Gather", [x, indices], {"axis": normalize_axis(get_shape(x), axis)})


def gather_elements(builder: NetBuilder, x: Operand, indices: Operand, *, axis: int) -> Operand:
    return builder.add_layer("GatherElements", [x, indices], {"axis": normalize_axis(get_shape(x), axis)})


def gather_nd(builder: NetBuilder, x: Operand, indices: Operand, *, batch_axis_count: int = 0) -> Operand:
    return builder.add_layer("GatherND", [x, indices], {"batch_axis_count": batch_axis_count or None})


def index_axes(builder: NetBuilder, x: Operand, indices: Sequence[Operand | None]) -> Operand:
    """Return `x[indices]` by NumPy's rules. None stands for a whole axis, and a constant mask for its positions."""
    index_arrays: dict[int, Operand] = {}
    axis = 0
    for index in indices:
        if index is not None and get_dtype(index) == np.bool_:
            require(is_constant(index), "the result of a computed mask has a shape that depends on the data.")
            parts: Sequence[Operand | None] = np.nonzero(get_values(index))  # type: ignore[arg-type]
        else:
            parts = [index]
        index_arrays |= {axis + offset: part for offset, part in enumerate(parts) if part is not None}
        axis += len(parts)
    axes, rank = normalize_axes(get_shape(x), index_arrays), len(get_shape(x))
    if len(axes) < 2:
        return gather(builder, x, index_arrays[axes[0]], axis=axes[0]) if axes else x
    shape = broadcast_shapes([get_shape(index) for index in index_arrays.values()])
    coordinates = stack(builder, [expand(builder, index, shape) for index in index_arrays.values()], -1)
    other_axes = [axis for axis in range(rank) if axis not in axes]
    y = gather_nd(builder, permute(builder, x, axes + other_axes), coordinates)
    # The indices' axes replace the indexed ones if those are adjacent, and otherwise come first.
    position, order = axes[0] * (axes[-1] - axes[0] < len(axes)), range(len(shape), len(shape) + len(other_axes))
    return permute(builder, y, [*order[:position], *range(len(shape)), *order[position:]])


def scatter_elements(
    builder: NetBuilder, x: Operand, indices: Operand, updates: Operand, *, axis: int, reduction: str = "none"
) -> Operand:
    """Return `torch.scatter`'s result. `updates` may be a scalar, or larger than `indices`."""
    shape = get_shape(indices)
    excess = {i: slice(size) for i, (size, length) in enumerate(zip(shape, get_shape(updates))) if length > size}
    updates = expand(builder, slice_axes(builder, cast(builder, updates, get_dtype(x)), excess), shape)
    settings = {"axis": normalize_axis(get_shape(x), axis), "reduction": reduction.upper()}
    return builder.add_layer("ScatterElements", [x, indices, updates], settings)


def scatter_nd(
    builder: NetBuilder, x: Operand, indices: Operand, updates: Operand, *, reduction: str = "none"
) -> Operand:
    return builder.add_layer("ScatterND", [x, indices, updates], {"reduction": reduction.upper()})


def expand(builder: NetBuilder, x: Operand, shape: Sequence[int]) -> Operand:
    """Return `x` broadcast against `shape`, in which -1 and 1 keep a size."""
    lengths = get_shape(x)
    sizes = [1 if size == -1 else int(size) for size in shape]
    for axis in range(-min(len(sizes), len(lengths)), 0):
        sizes[axis] = 1 if sizes[axis] == lengths[axis] else sizes[axis]
    if len(sizes) <= len(lengths) and set(sizes) <= {1}:
        return x
    return builder.add_layer("Expand", [x], {"dim": sizes})


def repeat(builder: NetBuilder, x: Operand, repeats: Sequence[int]) -> Operand:
    """Return `numpy.tile(x, repeats)`."""
    counts = list(map(int, repeats))
    is_unchanged = len(counts) <= len(get_shape(x)) and set(counts) <= {1}
    return x if is_unchanged else builder.add_layer("Repeat", [x], {"count": counts})


def repeat_elements(builder: NetBuilder, x: Operand, *, count: int, axis: int) -> Operand:
    """Return `numpy.repeat(x, count, axis)`."""
    shape = get_shape(x)
    counts = [int(count)] + [1] * (len(shape) - 1 - normalize_axis(shape, axis))
    return x if count == 1 else builder.add_layer("Repeat", [x], {"count": counts, "interleave": True})


def roll(builder: NetBuilder, x: Operand, *, shifts: Sequence[int], axes: Sequence[int]) -> Operand:
    """Return `numpy.roll(x, shifts, axes)`. With no `axes`, the flattened `x` is shifted."""
    shape = get_shape(x)
    if not len(axes):
        return reshape(builder, roll(builder, reshape(builder, x, [-1]), shifts=shifts, axes=[0]), shape)
    totals = [0] * len(shape)
    for axis, shift in zip(axes, broadcast_setting(shifts, "shifts", len(axes))):
        totals[normalize_axis(shape, axis)] += int(shift)
    settings = {"axis": [axis for axis, total in enumerate(totals) if total], "shift": list(filter(None, totals))}
    return builder.add_layer("Roll", [x], settings) if any(totals) else x


def extract_windows(builder: NetBuilder, x: Operand, *, axis: int, size: int, step: int) -> Operand:
    """Return `Tensor.unfold`'s result: the windows along `axis`, with their elements on a new last axis."""
    shape = get_shape(x)
    axis = normalize_axis(shape, axis)
    require(step > 0 and 0 <= size <= shape[axis], f"windows of {size} at steps of {step} do not fit axis {axis}.")
    validate_shape(((shape[axis] - size) // step + 1, size), "the table of its windows")
    windows = gather(builder, x, np.arange(0, shape[axis] - size + 1, step)[:, None] + np.arange(size), axis=axis)
    return permute(builder, windows, [*range(axis + 1), *range(axis + 2, len(shape) + 1), axis + 1])


def copy_tensor(builder: NetBuilder, x: Operand) -> Operand:
    return builder.add_layer("Identity", [x])


def _convert_slices(shape: Shape, slices: Mapping[int, slice]) -> list[dict[str, Any]]:
    """Return the `range` settings for those of `slices` that change `shape`. A bound at an axis's end stays open."""
    ranges = []
    for axis, part in zip(normalize_axes(shape, slices), slices.values()):
        require(part.step != 0, "the step of a slice cannot be 0.")
        (start, stop, step), length = part.indices(shape[axis]), shape[axis]
        first, last = (0, length) if step > 0 else (length - 1, -1)
        fields = {"start": None if start == first else part.start, "stop": None if stop == last else part.stop}
        fields["step"] = None if step == 1 else step
        limit = MAX_ELEMENT_COUNT
        if fields := {name: max(-limit, min(int(value), limit)) for name, value in fields.items() if value is not None}:
            ranges.append({"axis": axis, **fields})
    return ranges

"""Operations that reshape, permute, join, split or convert values."""

from collections.abc import Sequence
from itertools import accumulate
from math import prod

import numpy as np
from numpy.typing import DTypeLike

from ...arrays import Shape, format_shape, validate_shape
from ...layer_types.base import normalize_axis, require
from ..builder import NetBuilder
from ..operands import Operand, Tensor, get_dtype, get_shape


def reshape(builder: NetBuilder, x: Operand, shape: Sequence[int]) -> Operand:
    """Return `x` in `shape`, in which one size may be -1."""
    sizes, count = list(map(int, shape)), prod(get_shape(x))
    if sizes.count(-1) == 1 and 0 not in sizes:
        sizes[sizes.index(-1)] = count // -prod(sizes)
    require(
        prod(sizes) == count and min(sizes, default=0) >= 0,
        f"a value of {format_shape(get_shape(x))} cannot be reshaped to {list(shape)!r:.200}.",
    )
    return add_reshape(builder, x, tuple(sizes))


def add_reshape(
    builder: NetBuilder, x: Operand, shape: Shape, axis_map: dict[int, int] | None = None, operation: str = "reshape"
) -> Operand:
    """Add a Reshape to the complete `shape`. `axis_map` gives the top's axis for axes of `x`, where that is known."""
    if shape == get_shape(x):
        return x
    if 0 in shape:  # Reshape would read 0 as the bottom's size.
        return _create_empty(builder, x, shape)
    top = builder.add_layer("Reshape", [x], {"shape": {"dim": shape}}, operation=operation)
    if isinstance(top, Tensor):
        top.producer.axis_map = axis_map or {}
    return top


def flatten(builder: NetBuilder, x: Operand, start_axis: int = 0, end_axis: int = -1) -> Operand:
    """Return `x` with the axes from `start_axis` to `end_axis`, inclusive, merged."""
    if not (shape := get_shape(x)):
        return reshape(builder, x, [1])
    first, last = normalize_axis(shape, start_axis), normalize_axis(shape, end_axis)
    if first == last:
        return x
    settings = {"axis": first, "end_axis": None if last == len(shape) - 1 else last}
    top = builder.add_layer("Flatten", [x], settings)
    if isinstance(top, Tensor):
        top.producer.axis_map = {axis: min(axis, first) + max(axis - last, 0) for axis in range(len(shape))}
    return top


def squeeze(builder: NetBuilder, x: Operand, axes: Sequence[int] | None = None) -> Operand:
    """Return `x` without those of `axes` that have size 1. By default, `axes` is all."""
    if not (shape := get_shape(x)):
        return x
    candidates = range(len(shape)) if axes is None else {normalize_axis(shape, axis) for axis in axes}
    kept = [axis for axis, size in enumerate(shape) if size != 1 or axis not in candidates]
    axis_map = {axis: index for index, axis in enumerate(kept)}
    return add_reshape(builder, x, tuple(shape[axis] for axis in kept), axis_map, "squeeze")


def unsqueeze(builder: NetBuilder, x: Operand, axes: Sequence[int] | int) -> Operand:
    """Return `x` with an axis of size 1 at each of `axes`, which index the result."""
    axes, shape = [axes] if isinstance(axes, int) else axes, get_shape(x)
    sizes = [1] * (len(shape) + len(axes))
    inserted = {normalize_axis(tuple(sizes), axis) for axis in axes}
    require(len(inserted) == len(axes), f"the axes to insert, {list(axes)!r:.200}, must differ.")
    axis_map = dict(enumerate(axis for axis in range(len(sizes)) if axis not in inserted))
    for axis, top_axis in axis_map.items():
        sizes[top_axis] = shape[axis]
    return add_reshape(builder, x, tuple(sizes), axis_map, "unsqueeze")


def permute(builder: NetBuilder, x: Operand, order: Sequence[int]) -> Operand:
    """Return `x` with its axis `order[i]` as axis i."""
    shape = get_shape(x)
    axes = [normalize_axis(shape, int(axis)) for axis in order]
    require(
        sorted(axes) == list(range(len(shape))),
        f"the order {list(order)!r:.200} must name each axis of {format_shape(shape)} once.",
    )
    return x if axes == sorted(axes) else builder.add_layer("Permute", [x], {"order": axes})


def transpose(builder: NetBuilder, x: Operand, first_axis: int, second_axis: int) -> Operand:
    if not (shape := get_shape(x)):
        return x
    first, second = normalize_axis(shape, first_axis), normalize_axis(shape, second_axis)
    return permute(builder, x, [{first: second, second: first}.get(axis, axis) for axis in range(len(shape))])


def concat(builder: NetBuilder, operands: Sequence[Operand], axis: int) -> Operand:
    """Return `operands` joined along `axis`, in their common dtype. Empty operands are left out."""
    require(operands, "there is nothing to concatenate.")
    dtypes = list(map(get_dtype, operands))
    dtype = builder.dtype if any(dtype.kind not in "biu" for dtype in dtypes) else np.result_type(*dtypes)
    parts = [cast(builder, x, dtype) for x in [x for x in operands if prod(get_shape(x))] or operands]
    if len(parts) == 1:
        return parts[0]
    return builder.add_layer("Concat", parts, {"axis": normalize_axis(get_shape(parts[0]), axis)})


def stack(builder: NetBuilder, operands: Sequence[Operand], axis: int) -> Operand:
    return concat(builder, [unsqueeze(builder, x, [axis]) for x in operands], axis)


def split(builder: NetBuilder, x: Operand, sizes: Sequence[int], axis: int) -> list[Operand]:
    """Return consecutive parts of `x` that have `sizes` along `axis`."""
    shape = get_shape(x)
    axis, sizes = normalize_axis(shape, axis), list(map(int, sizes))
    require(
        sum(sizes) == shape[axis] and min(sizes, default=-1) >= 0,
        f"the sizes {sizes!r:.200} do not add up to axis {axis} of {format_shape(shape)}.",
    )
    positive = list(filter(None, sizes))
    if len(positive) > 1:
        points = list(accumulate(positive[:-1])) if len(set(positive)) > 1 else None
        settings = {"axis": axis, "slice_point": points}
        parts = iter(builder.add_multi_top_layer("Slice", [x], len(positive), settings, operation="split"))
    else:
        parts = iter([x])
    return [
        next(parts) if size else _create_empty(builder, x, (*shape[:axis], 0, *shape[axis + 1 :])) for size in sizes
    ]


def unbind(builder: NetBuilder, x: Operand, axis: int) -> list[Operand]:
    """Return the slices of `x` along `axis`, without that axis."""
    count = get_shape(x)[normalize_axis(get_shape(x), axis)]
    return [squeeze(builder, part, [axis]) for part in split(builder, x, [1] * count, axis)]


def cast(builder: NetBuilder, x: Operand, dtype: DTypeLike) -> Operand:
    """Return `x` as `dtype`. Every floating-point dtype stands for the net's."""
    if builder.convert_dtype(dtype) == builder.convert_dtype(get_dtype(x)):
        return x
    return builder.add_layer("Cast", [x], {"dtype": builder.encode_dtype(dtype)})


def _create_empty(builder: NetBuilder, x: Operand, shape: Shape) -> Operand:
    return np.zeros(validate_shape(shape, "an empty value"), builder.convert_dtype(get_dtype(x)))

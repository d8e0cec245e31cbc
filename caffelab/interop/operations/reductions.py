"""Reductions, running sums and sorting along axes."""

from collections.abc import Sequence

from ...layer_types.base import normalize_axis
from ..builder import NetBuilder
from ..operands import Operand, get_shape
from .pointwise import is_floating
from .shaping import flatten, reshape, split, squeeze, unsqueeze


def apply_reduce(
    builder: NetBuilder,
    operation: str,
    x: Operand,
    axes: Sequence[int] | None = None,
    keepdims: bool = False,
    correction: float = 0,
) -> Operand:
    """Reduce `x` along `axes`. None means all axes, and with no axes each element is reduced by itself."""
    shape = get_shape(x)
    axes = range(len(shape)) if axes is None or not shape else sorted({normalize_axis(shape, axis) for axis in axes})
    if not axes:
        x, axes, keepdims = unsqueeze(builder, x, [-1]), [len(shape)], False
    elif operation == "mean" and is_floating(x) and len(shape) == 4 and list(axes) == [2, 3] and all(shape):
        y = builder.add_layer("Pooling", [x], {"pool": "AVE", "global_pooling": True}, operation=operation)
        return y if keepdims else flatten(builder, y, 1)
    settings = {
        "operation": operation.upper(),
        "axis": list(axes),
        "keep_dims": bool(keepdims),
        "correction": correction or None,
    }
    return builder.add_layer("Reduce", [x], settings, operation=operation)


def apply_arg_reduce(
    builder: NetBuilder, operation: str, x: Operand, axis: int | None, keepdims: bool = False, select_last: bool = False
) -> Operand:
    """Return the index of the "max" or "min" along `axis`, or in the flattened `x` if that is None."""
    if axis is None or not get_shape(x):
        index = apply_arg_reduce(builder, operation, flatten(builder, x), 0, False, select_last)
        return reshape(builder, index, [1] * len(get_shape(x))) if keepdims else index
    settings = {
        "operation": operation.upper(),
        "axis": normalize_axis(get_shape(x), axis),
        "keep_dims": bool(keepdims),
        "select_last": bool(select_last) or None,
    }
    return builder.add_layer("ArgReduce", [x], settings, operation=f"arg{operation}")


def apply_extremum(
    builder: NetBuilder, operation: str, x: Operand, axis: int, keepdims: bool = False
) -> tuple[Operand, Operand]:
    """Return the "max" or "min" along `axis`, and its index. Only the element at that index gets a gradient."""
    indices = apply_arg_reduce(builder, operation, x, axis, keepdims=True)
    values = (
        builder.add_layer("GatherElements", [x, indices], {"axis": axis}, operation=operation) if get_shape(x) else x
    )
    return (values, indices) if keepdims else (squeeze(builder, values, [axis]), squeeze(builder, indices, [axis]))


def apply_cumsum(builder: NetBuilder, x: Operand, axis: int, exclusive: bool = False, reverse: bool = False) -> Operand:
    settings = {
        "axis": normalize_axis(get_shape(x), axis),
        "exclusive": bool(exclusive) or None,
        "reverse": bool(reverse) or None,
    }
    return builder.add_layer("CumSum", [x], settings, operation="cumsum")


def apply_top_k(
    builder: NetBuilder, x: Operand, k: int | None, axis: int = -1, largest: bool = True
) -> tuple[Operand, Operand]:
    """Return the `k` largest or smallest values along `axis` in stable order, and their indices. None means all."""
    axis = normalize_axis(get_shape(x), axis)
    settings = {"k": k or 0, "axis": axis, "largest": bool(largest)}
    tops = builder.add_multi_top_layer("TopK", [x], 2, settings, operation="sort" if k is None else "top_k")
    values, indices = (split(builder, top, [0, get_shape(x)[axis]], axis)[0] if k == 0 else top for top in tops)
    return values, indices

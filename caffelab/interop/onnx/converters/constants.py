"""Operators whose results are constants, which is where shape arithmetic starts."""

from collections.abc import Sequence
from math import ceil, prod

import numpy as np

from ....arrays import Array, validate_shape
from ....layer_types.base import require
from ...builder import MAX_FOLDED_ELEMENTS
from ...operands import Operand, get_dtype, get_shape
from ...operations.pointwise import apply_binary
from ...operations.shaping import cast
from ..tensors import get_working_dtype
from .registry import NodeContext, register_converter, require_supported


@register_converter("Constant")
def convert_constant(
    node: NodeContext,
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Array:
    candidates = [
        (value, None),
        (sparse_value, None),
        (value_float, np.float32),
        (value_floats, np.float32),
        (value_int, np.int64),
        (value_ints, np.int64),
    ]
    (array,) = (np.asarray(content, dtype) for content, dtype in candidates if content is not None)
    require(array.dtype.kind in "biuf", "its value is not numeric.")
    return array


@register_converter("Shape")
def convert_shape(node: NodeContext, x: Operand, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(get_shape(x)[start:end], np.int64)


@register_converter("Size")
def convert_size(node: NodeContext, x: Operand) -> Array:
    return np.array(prod(get_shape(x)), np.int64)


@register_converter("ConstantOfShape")
def convert_constant_of_shape(node: NodeContext, shape: Operand, *, value: Array | None = None) -> Array:
    """The result is a view of one element, so it takes no memory until a layer stores it."""
    sizes = validate_shape(tuple(node.get_numbers(shape, "shape")), "its output")
    node.builder.charge_constant_work(prod(sizes))
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), sizes)


@register_converter("Range")
def convert_range(node: NodeContext, start: Operand, limit: Operand, delta: Operand, *, stash_type: int = 1) -> Array:
    first, stop, step = (node.get_number(value, "start, limit or delta") for value in (start, limit, delta))
    count = -((first - stop) // step) if isinstance(step, int) else ceil((stop - first) / step)
    node.builder.charge_constant_work(min(max(count, 0), MAX_FOLDED_ELEMENTS))
    return (first + create_range(max(count, 0)) * step).astype(get_dtype(start))


def create_range(count: int) -> Array:
    """Return the integers in [0, `count`)."""
    require(count <= MAX_FOLDED_ELEMENTS, f"it counts to {count:,}, and the limit is {MAX_FOLDED_ELEMENTS:,}.")
    return np.arange(count, dtype=np.int64)


@register_converter("EyeLike")
def convert_eye_like(node: NodeContext, x: Operand, *, dtype: int = 0, k: int = 0) -> Operand:
    rows, columns = map(create_range, get_shape(x))
    is_diagonal = apply_binary(node.builder, "equal", rows[:, None] + k, columns)
    return cast(
        node.builder, is_diagonal, node.builder.convert_dtype(get_working_dtype(dtype) if dtype else get_dtype(x))
    )


@register_converter("NonZero")
def convert_non_zero(node: NodeContext, x: Operand) -> Array:
    """Exporters write `arange` and constant masks with it. On other values, its shape would depend on the data."""
    array = node.get_array(x, "X")
    require_supported(array.size * array.ndim <= MAX_FOLDED_ELEMENTS, f"on more than {MAX_FOLDED_ELEMENTS:,} values")
    node.builder.charge_constant_work(array.size * array.ndim)
    return np.argwhere(array).T.astype(np.int64)

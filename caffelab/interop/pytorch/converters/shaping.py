"""Views, copies, casts, concatenation and splitting."""

from math import prod
from typing import Any

import numpy as np

from ...builder import NetBuilder
from ...operands import Operand, Weight, get_dtype, get_shape, is_constant
from ...operations import indexing, shaping
from ...operations.pointwise import apply_where
from ..ir import Call
from ..mutation import PERMUTATIONS, SPLITS, get_axis_order
from .table import register_converter


@register_converter("clone", "contiguous", "alias", "lift_fresh_copy", "positive", "to", "_to_copy", "type_as")
def convert_copy(builder: NetBuilder, x: Operand) -> Operand:
    """The caller casts each result to its traced dtype."""
    return x


@register_converter("detach")
def convert_detach(builder: NetBuilder, x: Operand) -> Operand:
    if get_dtype(x).kind != "f" or (isinstance(x, Weight) and not x.trainable):
        return x
    result = builder.to_tensor(builder.add_layer("Identity", [builder.to_tensor(x)], operation="detach"))
    result.producer.spec.propagate_down.append(False)
    return result


@register_converter("copy", "fill", "zero")
def convert_overwrite(builder: NetBuilder, x: Operand, src: Any = None, value: Operand = 0) -> Operand:
    source = shaping.cast(builder, value if src is None else src, get_dtype(x))
    if get_shape(source) == get_shape(x) and not is_constant(source):
        return source
    return apply_where(builder, np.True_, source, x)  # It broadcasts to the shape that `x` has in each pass.


@register_converter("view", "reshape", "_unsafe_view", "view_as", "reshape_as", "view_copy", "unflatten", "ravel")
def convert_reshape(builder: NetBuilder, x: Operand, call: Call, dtype: Any = None) -> Operand | None:
    return shaping.reshape(builder, x, call.results[0].shape) if dtype is None else None


@register_converter("flatten")
def convert_flatten(builder: NetBuilder, x: Operand, start_dim: int, end_dim: int) -> Operand:
    return shaping.flatten(builder, x, start_dim, end_dim) if get_shape(x) else shaping.reshape(builder, x, (1,))


@register_converter("squeeze")
def convert_squeeze(builder: NetBuilder, x: Operand, dim: int | list[int] | None = None) -> Operand:
    shape = get_shape(x)
    axes = range(len(shape)) if dim is None or not shape else [dim] if isinstance(dim, int) else dim
    return shaping.squeeze(builder, x, unit_axes) if (unit_axes := [axis for axis in axes if shape[axis] == 1]) else x


@register_converter("unsqueeze")
def convert_unsqueeze(builder: NetBuilder, x: Operand, dim: int) -> Operand:
    return shaping.unsqueeze(builder, x, [dim])


@register_converter(*PERMUTATIONS)
def convert_permute(builder: NetBuilder, x: Operand, call: Call) -> Operand:
    return shaping.permute(builder, x, get_axis_order(call))


@register_converter("cat", "concat", "concatenate")
def convert_concat(builder: NetBuilder, operands: list[Operand], dim: int) -> Operand:
    return shaping.concat(builder, [x for x in operands if prod(get_shape(x))] or operands, dim)


@register_converter("hstack", "vstack", "dstack")
def convert_named_concat(builder: NetBuilder, operands: list[Operand], call: Call) -> Operand | None:
    rank = call.results[0].ndim
    axis = {"vstack": 0, "hstack": min(1, rank - 1), "dstack": 2}[call.name]
    return convert_concat(builder, operands, axis) if all(len(get_shape(x)) == rank for x in operands) else None


@register_converter("stack")
def convert_stack(builder: NetBuilder, operands: list[Operand], dim: int) -> Operand:
    return shaping.stack(builder, operands, dim)


@register_converter(*SPLITS)
def convert_split(builder: NetBuilder, x: Operand, dim: int, call: Call) -> list[Operand]:
    return shaping.split(builder, x, [part.shape[dim] for part in call.results], dim)


@register_converter("unbind")
def convert_unbind(builder: NetBuilder, x: Operand, dim: int) -> list[Operand]:
    return shaping.unbind(builder, x, dim)


@register_converter("expand", "expand_as", "broadcast_to")
def convert_expand(builder: NetBuilder, x: Operand, call: Call) -> Operand:
    return indexing.expand(builder, x, call.results[0].shape)


@register_converter("broadcast_tensors")
def convert_broadcast_tensors(builder: NetBuilder, operands: list[Operand], call: Call) -> list[Operand]:
    return [convert_expand(builder, x, call) for x in operands]


@register_converter("repeat", "tile")
def convert_repeat(builder: NetBuilder, x: Operand, repeats: Any = None, dims: Any = None) -> Operand:
    return indexing.repeat(builder, x, dims if repeats is None else repeats)


@register_converter("repeat_interleave")
def convert_repeat_interleave(builder: NetBuilder, x: Operand, repeats: Any = None, dim: Any = None) -> Operand | None:
    if not isinstance(repeats, int):
        return None
    return indexing.repeat_elements(
        builder, shaping.flatten(builder, x) if dim is None else x, count=repeats, axis=dim or 0
    )


@register_converter("channel_shuffle", "native_channel_shuffle")
def convert_channel_shuffle(builder: NetBuilder, x: Operand, groups: int) -> Operand:
    shape = get_shape(x)
    grouped = shaping.reshape(builder, x, (shape[0], groups, shape[1] // groups, *shape[2:]))
    return shaping.flatten(builder, shaping.transpose(builder, grouped, 1, 2), 1, 2)

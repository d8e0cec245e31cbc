"""Operators that change a tensor's shape, the order of its axes, or its dtype."""

from collections.abc import Sequence
from math import prod

from onnx import TensorProto

from ....layer_types.base import normalize_axis, require
from ...operands import Operand, get_shape
from ...operations import indexing, shaping
from ..tensors import get_type_name, get_working_dtype
from .registry import NodeContext, Value, register_converter, require_supported

_MAX_PART_COUNT = 10_000
_CAST_TYPES = {"FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16", "BOOL"} | {
    f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)
}


@register_converter("Identity")
def convert_identity(node: NodeContext, x: Value) -> Value:
    return x


@register_converter("Cast")
def convert_cast(node: NodeContext, x: Operand, *, to: int, saturate: int = 1, round_mode: str = "up") -> Operand:
    """A net computes in one floating-point dtype, so a cast to half precision does not round."""
    require_supported(get_type_name(to) in _CAST_TYPES, f"to {get_type_name(to).lower()}")
    return shaping.cast(node.builder, x, node.builder.convert_dtype(get_working_dtype(to)))


@register_converter("CastLike")
def convert_cast_like(
    node: NodeContext, x: Operand, target: Operand, *, saturate: int = 1, round_mode: str = "up"
) -> Operand:
    return convert_cast(node, x, to=node.element_types[1] or TensorProto.FLOAT)


@register_converter("Reshape")
def convert_reshape(node: NodeContext, x: Operand, shape: Operand, *, allowzero: int = 0) -> Operand:
    sizes = node.get_numbers(shape, "shape")
    sizes = [size if size or allowzero else get_shape(x)[axis] for axis, size in enumerate(sizes)]
    return shaping.reshape(node.builder, x, sizes)


@register_converter("Flatten")
def convert_flatten(node: NodeContext, x: Operand, *, axis: int = 1) -> Operand:
    shape = get_shape(x)
    require(-len(shape) <= axis <= len(shape), f"`axis` must be within ±{len(shape)}, not {axis}.")
    if len(shape) > 1 and axis in (1, 1 - len(shape)):
        return shaping.flatten(node.builder, x, 1)
    return shaping.reshape(node.builder, x, (prod(shape[:axis]), prod(shape[axis:])))


@register_converter("Squeeze")
def convert_squeeze(node: NodeContext, x: Operand, axes: Operand | None = None) -> Operand:
    return shaping.squeeze(node.builder, x, node.get_numbers(axes, "axes") or None)


@register_converter("Unsqueeze")
def convert_unsqueeze(node: NodeContext, x: Operand, axes: Operand) -> Operand:
    return shaping.unsqueeze(node.builder, x, node.get_numbers(axes, "axes"))


@register_converter("Transpose")
def convert_transpose(node: NodeContext, x: Operand, *, perm: Sequence[int] = ()) -> Operand:
    return shaping.permute(node.builder, x, perm or range(len(get_shape(x)))[::-1])


@register_converter("Concat")
def convert_concat(node: NodeContext, *operands: Operand, axis: int) -> Operand:
    return shaping.concat(node.builder, operands, axis)


@register_converter("Split")
def convert_split(
    node: NodeContext, x: Operand, split: Operand | None = None, *, axis: int = 0, num_outputs: int = 0
) -> tuple[Operand, ...]:
    size, count = get_shape(x)[normalize_axis(get_shape(x), axis)], len(node.used_outputs)
    sizes = node.get_numbers(split, "split") or divide_size(size, -(-size // count), count)
    require(len(sizes) == count, f"it has {count} outputs, but {len(sizes)} sizes.")
    return tuple(shaping.split(node.builder, x, sizes, axis))


def divide_size(size: int, part_size: int, count: int) -> list[int]:
    """Return `count` sizes that add up to `size`: `part_size` for as long as that fits, and then the rest."""
    require(count <= _MAX_PART_COUNT, f"it has {count:,} parts, and the limit is {_MAX_PART_COUNT:,}.")
    return [min(max(size - index * part_size, 0), part_size) for index in range(count)]


@register_converter("Expand")
def convert_expand(node: NodeContext, x: Operand, shape: Operand) -> Operand:
    return indexing.expand(node.builder, x, node.get_numbers(shape, "shape"))


@register_converter("Tile")
def convert_tile(node: NodeContext, x: Operand, repeats: Operand) -> Operand:
    return indexing.repeat(node.builder, x, node.get_numbers(repeats, "repeats"))

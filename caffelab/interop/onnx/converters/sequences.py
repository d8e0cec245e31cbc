"""Sequences and optionals. A sequence is a list of operands, so these operators add almost no layers."""

import numpy as np

from ....arrays import Array
from ....layer_types.base import normalize_axis, require
from ...operands import Operand, get_shape
from ...operations import shaping
from .registry import NodeContext, Value, register_converter
from .shaping import divide_size

MAX_SEQUENCE_LENGTH = 10_000


@register_converter("SequenceConstruct", "SequenceEmpty")
def convert_sequence_construct(node: NodeContext, *operands: Operand, dtype: int = 0) -> list[Operand]:
    return list(operands)


@register_converter("SequenceLength")
def convert_sequence_length(node: NodeContext, sequence: list[Operand]) -> Array:
    return np.array(len(sequence), np.int64)


@register_converter("SequenceAt")
def convert_sequence_at(node: NodeContext, sequence: list[Operand], position: Operand) -> Operand:
    return sequence[node.get_number(position, "position")]


@register_converter("SequenceInsert")
def convert_sequence_insert(
    node: NodeContext, sequence: list[Operand], x: Operand, position: Operand | None = None
) -> list[Operand]:
    require(len(sequence) < MAX_SEQUENCE_LENGTH, f"its sequence exceeds the limit of {MAX_SEQUENCE_LENGTH:,} tensors.")
    index = len(sequence) if position is None else node.get_number(position, "position")
    return [*sequence[:index], x, *sequence[index:]]


@register_converter("SequenceErase")
def convert_sequence_erase(node: NodeContext, sequence: list[Operand], position: Operand = -1) -> list[Operand]:
    result = list(sequence)
    del result[node.get_number(position, "position")]
    return result


@register_converter("SplitToSequence")
def convert_split_to_sequence(
    node: NodeContext, x: Operand, split: Operand | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Operand]:
    size = get_shape(x)[normalize_axis(get_shape(x), axis)]
    if split is not None and get_shape(split):
        return list(shaping.split(node.builder, x, node.get_numbers(split, "split"), axis))
    part_size = 1 if split is None else node.get_number(split, "split")
    sizes = divide_size(size, part_size, -(-size // part_size))
    is_unbinding = split is None and not keepdims
    return list(shaping.unbind(node.builder, x, axis) if is_unbinding else shaping.split(node.builder, x, sizes, axis))


@register_converter("ConcatFromSequence")
def convert_concat_from_sequence(
    node: NodeContext, sequence: list[Operand], *, axis: int, new_axis: int = 0
) -> Operand:
    return (shaping.stack if new_axis else shaping.concat)(node.builder, sequence, axis)


@register_converter("Optional", "OptionalGetElement")
def convert_optional(node: NodeContext, x: Value = None, *, type: object = None) -> Value:
    return x


@register_converter("OptionalHasElement")
def convert_optional_has_element(node: NodeContext, x: Value = None) -> Array:
    return np.array(x is not None)

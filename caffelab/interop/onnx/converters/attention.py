"""Fused attention operators, opened into scores, probabilities and weighted sum."""

from typing import Any

from ...builder import NetBuilder
from ...operands import Operand, get_shape
from ...operations.attention import attend
from ...operations.shaping import flatten, reshape, transpose
from .registry import NodeContext, register_converter


@register_converter("Attention")
def convert_attention(
    node: NodeContext,
    query: Operand,
    key: Operand,
    value: Operand,
    *optional_inputs: Operand | None,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    q_num_heads: int = 0,
    scale: float | None = None,
    **other_attributes: Any,
) -> Any:
    """Return NotImplemented for caches, soft caps and the like, which the standard's function body expresses."""
    builder, mask = node.builder, next(iter(optional_inputs), None)
    has_full_mask = mask is None or get_shape(mask)[-1] == get_shape(key)[-2]
    if len(optional_inputs) > 1 or any(node.used_outputs[1:]) or any(other_attributes.values()) or not has_full_mask:
        return NotImplemented
    if len(get_shape(query)) == 4:
        return attend(builder, query, key, value, mask, bool(is_causal), scale)[0]
    key, value = (split_heads(builder, x, kv_num_heads) for x in (key, value))
    query = split_heads(builder, query, q_num_heads)
    return merge_heads(builder, attend(builder, query, key, value, mask, bool(is_causal), scale)[0])


def split_heads(builder: NetBuilder, x: Operand, head_count: int) -> Operand:
    """Turn batch × tokens × features into batch × heads × tokens × features."""
    return transpose(builder, reshape(builder, x, (*get_shape(x)[:2], head_count, -1)), 1, 2)


def merge_heads(builder: NetBuilder, x: Operand) -> Operand:
    return flatten(builder, transpose(builder, x, 1, 2), 2)

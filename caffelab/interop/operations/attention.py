"""Scaled dot-product attention, as the layers for its scores, probabilities and weighted sum."""

import numpy as np

from ...arrays import format_shape
from ...layer_types.base import require
from ..builder import NetBuilder
from ..operands import Operand, Tensor, get_dtype, get_shape, is_constant
from .shaping import cast, flatten, unsqueeze


def attend(
    builder: NetBuilder,
    query: Operand,
    key: Operand,
    value: Operand,
    mask: Operand | None = None,
    is_causal: bool = False,
    scale: float | None = None,
    dropout_ratio: float = 0.0,
) -> tuple[Operand, Operand]:
    """Return the result and the probabilities of attention on ... × heads × tokens × features.

    A boolean `mask` is true where a query may attend, and any other is added to the scores. The result is zero for a
    query that may attend to no key. `key` and `value` may have fewer heads than `query`.
    """
    key, value = (_repeat_heads(builder, x, get_shape(query)) for x in (key, value))
    scale = get_shape(query)[-1] ** -0.5 if scale is None else scale
    scores = builder.add_layer("MatMul", [query, key], {"transpose_b": True, "scale": scale}, operation="scores")
    bias = None if mask is None else _convert_mask(builder, mask)
    if is_causal:
        causal = _convert_mask(builder, np.tri(*get_shape(scores)[-2:], dtype=bool))
        bias = causal if bias is None else builder.add_layer("Add", [bias, causal], operation="causal_mask")
    has_key = None
    if bias is not None:
        bias, has_key = _guard_empty_rows(builder, bias)
        if not is_constant(bias) or np.asarray(bias).any():
            scores = builder.add_layer("Add", [scores, bias], operation="masked_scores")
    axis = len(get_shape(scores)) - 1
    weights = probabilities = builder.add_layer("Softmax", [scores], {"axis": axis}, operation="probabilities")
    if dropout_ratio:
        weights = builder.add_layer("Dropout", [weights], {"dropout_ratio": dropout_ratio})
    result = builder.add_layer("MatMul", [weights, value], operation="weighted_sum")
    if has_key is not None:
        result = builder.add_layer("Mul", [result, has_key], operation="masked_sum")
    return result, probabilities


def _repeat_heads(builder: NetBuilder, x: Operand, query_shape: tuple[int, ...]) -> Operand:
    shape = get_shape(x)
    if min(len(shape), len(query_shape)) < 3 or shape[-3] in (1, query_shape[-3]) or query_shape[-3] == 1:
        return x
    require(
        shape[-3] and query_shape[-3] % shape[-3] == 0,
        f"the heads of a {format_shape(shape)} key or value must divide those of a {format_shape(query_shape)} query.",
    )
    settings = {"axis": len(shape) - 2, "tiles": query_shape[-3] // shape[-3]}
    repeated = builder.add_layer("Tile", [unsqueeze(builder, x, [-3])], settings, operation="repeat_heads")
    return flatten(builder, repeated, -4, -3)


def _convert_mask(builder: NetBuilder, mask: Operand) -> Operand:
    if get_dtype(mask).kind != "b":
        return cast(builder, mask, builder.dtype)
    return builder.add_layer("Where", [mask, 0.0, -np.inf], operation="mask")


def _guard_empty_rows(builder: NetBuilder, bias: Operand) -> tuple[Operand, Operand | None]:
    """Return `bias` with zeros in the rows that are all -inf, whose softmax is NaN, and a factor that is 0 for them."""
    if not get_shape(bias) or not (is_constant(bias) or (isinstance(bias, Tensor) and bias.depends_on_input)):
        return bias, None
    maximum = builder.add_layer("Reduce", [bias], {"operation": "MAX", "axis": [-1]}, operation="mask_maximum")
    has_key = builder.add_layer("Compare", [maximum, -np.inf], {"operation": "NOT_EQUAL"}, operation="has_key")
    if is_constant(has_key) and np.asarray(has_key).all():
        return bias, None
    guarded = builder.add_layer("Where", [has_key, bias, 0.0], operation="guarded_mask")
    return guarded, cast(builder, has_key, builder.dtype)

"""Attention is one MatMul for the scaled scores, an optional Add, a Softmax, and a MatMul for the weighted sum."""

import re

import numpy as np

from ..operands import LayerRecord, Operand, Tensor, get_values
from ..operations.shaping import permute
from .layout import get_axis_order
from .rewriting import RESHAPES, Rewriter, get_bottom, get_factor, get_stored_values, list_operand_pairs

_MAX_SEARCH_DEPTH = 6
_PRODUCT_EQUATION = re.compile(r"((?:\.\.\.)?\w*)(\w\w),\1(\w\w)->\1(\w)(\w)")


def convert_einsum(rewriter: Rewriter, top: Tensor) -> Operand | None:
    """An Einsum that multiplies two stacks of matrices is a MatMul."""
    record = top.producer
    if record.type != "Einsum" or not (
        match := _PRODUCT_EQUATION.fullmatch(record.layer.param.equation.replace(" ", ""))
    ):
        return None
    stack, first, second, row, column = match.groups()
    inner, letters = first.replace(row, ""), stack.lstrip(".")
    if len(inner) != 1 or set(second) != {inner, column} or len({*letters, row, inner, column}) != len(letters) + 3:
        return None
    sizes = {x.shape[term.index(inner) - 2] for x, term in zip(record.bottoms, (first, second))}
    settings = {"transpose_a": first[0] == inner or None, "transpose_b": second[1] == inner or None}
    return rewriter.builder.add_layer("MatMul", record.bottoms, settings) if len(sizes) == 1 else None


def absorb_operand_scale(rewriter: Rewriter, top: Tensor) -> Operand | None:
    """Move a constant factor of a MatMul's bottom, perhaps before reshapes and permutes, into its `scale`."""
    record = top.producer
    for index in range(2) if record.type == "MatMul" else ():
        tensor, path = record.bottoms[index], list[Tensor]()
        while rewriter.is_private(tensor) and (bottom := get_bottom(tensor, "Permute", *RESHAPES)):
            tensor, path = bottom, [*path, tensor]
        if rewriter.is_private(tensor) and (factor := get_factor(tensor)):
            consumer, position = (path[-1].producer, 0) if path else (record, index)
            rewriter.replace_bottom(consumer, position, tensor.producer.bottoms[0])
            for unscaled in path:
                unscaled.reference_keys = []
            return _add_product(rewriter, record, record.bottoms, scale=record.layer.param.scale * factor)
    return None


def absorb_result_scale(rewriter: Rewriter, top: Tensor) -> Operand | None:
    if not (factor := get_factor(top)):
        return None
    product = top.producer.bottoms[0].producer
    if product.type != "MatMul" or not rewriter.can_merge(top, *product.bottoms):
        return None
    return _add_product(rewriter, product, product.bottoms, scale=product.layer.param.scale * factor)


def absorb_key_transpose(rewriter: Rewriter, top: Tensor) -> Operand | None:
    """Replace a Permute that moves the features of the second bottom off the last axis by `transpose_b`."""
    if (record := top.producer).type != "MatMul" or record.layer.param.transpose_b:
        return None
    query, transposed = record.bottoms
    if not (key := get_bottom(transposed, "Permute")) or not rewriter.is_private(transposed):
        return None
    *leading, features, tokens = get_axis_order(transposed)
    if features != key.ndim - 1:
        return None
    with rewriter.builder.enter_scope(transposed.producer.scope, transposed.producer.source_name):
        keys = permute(rewriter.builder, key, [*leading, tokens, features])
    return _add_product(rewriter, record, [query, keys], transpose_b=True)


def convert_constant_mask(rewriter: Rewriter, top: Tensor) -> Operand | None:
    """Filling scores with -inf under a constant condition is adding a mask."""
    if top.producer.type != "Where" or top.dtype.kind != "f":
        return None
    condition, *branches = top.producer.bottoms
    if not isinstance(mask := get_stored_values(condition), np.ndarray):
        return None
    for is_first, (fill, scores) in zip((True, False), (branches, branches[::-1])):
        if scores.shape == top.shape and _find_scores(scores) and _is_filled_with(fill, -np.inf):
            bias = np.where(mask.astype(bool) == is_first, -np.inf, 0)
            return rewriter.builder.add_layer("Add", [scores, bias], operation="masked_scores")
    return None


def remove_nan_guard(rewriter: Rewriter, top: Tensor) -> Operand | None:
    """Exporters zero the NaN of a fully masked row. Drop that, unless the mask may have such a row."""
    if top.producer.type != "Where":
        return None
    condition, fill, probabilities = top.producer.bottoms
    is_guard = get_bottom(condition, "Logical", operation="IS_NAN") is probabilities and _is_filled_with(fill, 0)
    if not is_guard or not (masked := _get_softmax_input(probabilities)) or probabilities.shape != top.shape:
        return None
    if masked.producer.type == "MatMul":
        return probabilities
    for scores, mask in list_operand_pairs(masked, "Add"):
        if scores.producer.type == "MatMul" and not mask.depends_on_input:
            stored = get_stored_values(mask)
            if stored is None or np.isfinite(np.array(get_values(stored), ndmin=1)).any(-1).all():
                return probabilities
    return None


def name_attention_layers(rewriter: Rewriter, top: Tensor) -> None:
    if top.producer.type != "MatMul":
        return
    weights = top.producer.bottoms[0]
    while bottom := get_bottom(weights, "Dropout", "Identity", *RESHAPES):
        weights = bottom
    weights = weights.producer.bottoms[2] if weights.producer.type == "Where" else weights
    if (masked := _get_softmax_input(weights)) and (scores := _find_scores(masked)):
        for tensor, operation in ((scores, "scores"), (weights, "probabilities"), (top, "weighted_sum")):
            tensor.producer.operation = operation
            if tensor.producer.scope:
                tensor.producer.source_name = ""


def _add_product(
    rewriter: Rewriter, product: LayerRecord, bottoms: list[Tensor] | list[Operand], **changes: object
) -> Operand:
    return rewriter.builder.add_layer("MatMul", bottoms, product.settings | changes, operation=product.operation)


def _get_softmax_input(tensor: Tensor) -> Tensor | None:
    x = get_bottom(tensor, "Softmax")
    return x if x and tensor.producer.layer.param.axis % x.ndim == x.ndim - 1 else None


def _find_scores(tensor: Tensor) -> Tensor | None:
    """Return the product from which `tensor` is computed by adding biases and masks."""
    pending = [tensor]
    for _ in range(_MAX_SEARCH_DEPTH):
        if scores := next((x for x in pending if x.producer.type == "MatMul" and x.depends_on_input), None):
            return scores
        records = [x.producer for x in pending if x.producer.type in ("Add", "Eltwise", "Where", "Mul", *RESHAPES)]
        pending = list(dict.fromkeys(bottom for record in records for bottom in record.bottoms))
    return None


def _is_filled_with(tensor: Tensor, value: float) -> bool:
    stored = get_stored_values(tensor)
    return isinstance(stored, np.ndarray) and bool(np.all(stored == value))


RULES = (
    convert_einsum,
    absorb_operand_scale,
    absorb_result_scale,
    absorb_key_transpose,
    convert_constant_mask,
    remove_nan_guard,
    name_attention_layers,
)

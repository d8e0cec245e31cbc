"""A product with a weight matrix, plus a bias, is one InnerProduct layer."""

from ..operands import Operand, Tensor
from ..operations.matrices import apply_linear
from .rewriting import RESHAPES, Rewriter, get_bottom, get_stored_values, list_operand_pairs


def convert_weight_product(rewriter: Rewriter, top: Tensor) -> Operand | None:
    record = top.producer
    if record.type != "MatMul" or record.layer.param.transpose_a or record.layer.param.scale != 1:
        return None
    x, matrix = record.bottoms
    untransposed = get_bottom(matrix, "Permute")
    weight = get_stored_values(untransposed or matrix)
    if weight is None or weight.ndim != 2 or top.dtype != rewriter.builder.dtype or not x.depends_on_input:
        return None
    is_transposed = record.layer.param.transpose_b == (untransposed is not None)
    return apply_linear(rewriter.builder, x, weight, None, is_transposed)


def fold_bias(rewriter: Rewriter, top: Tensor) -> Operand | None:
    for product, addend in list_operand_pairs(top, "Add"):
        x, bias = _get_linear_input(product), get_stored_values(addend, RESHAPES)
        if not x or bias is None or len(product.producer.weights) > 1 or product.shape != top.shape:
            continue
        if bias.shape == addend.shape[-1:] == top.shape[-1:] and rewriter.can_merge(top, x, addend):
            return _reapply_linear(rewriter, product, x, bias)
    return None


def unflatten_linear(rewriter: Rewriter, top: Tensor) -> Operand | None:
    """Gemm takes matrices, so exporters merge the leading axes before it, and restore them after it."""
    product = get_bottom(top, *RESHAPES)
    rows = product and _get_linear_input(product)
    if not product or not rows or not (x := get_bottom(rows, *RESHAPES)) or x.shape[-1:] != rows.shape[-1:]:
        return None
    if top.shape != (*x.shape[:-1], product.shape[-1]) or not rewriter.can_merge(top, x):
        return None
    return _reapply_linear(rewriter, product, x, *product.producer.weights[1:])


def _get_linear_input(product: Tensor) -> Tensor | None:
    """Return the bottom of an InnerProduct on the last axis."""
    x = get_bottom(product, "InnerProduct")
    return x if x and x.ndim == product.ndim else None


def _reapply_linear(rewriter: Rewriter, product: Tensor, x: Tensor, bias: Operand | None = None) -> Operand:
    record = product.producer
    with rewriter.builder.enter_scope(record.scope, record.source_name):
        return apply_linear(rewriter.builder, x, record.weights[0], bias, record.layer.param.transpose)


RULES = (convert_weight_product, fold_bias, unflatten_linear)

"""Matrix products."""

from ...operands import Operand, get_shape
from ...operations.matrices import apply_einsum, apply_gemm, apply_matmul
from .pointwise import restore_integer_dtype
from .registry import MICROSOFT, NodeContext, register_converter, require_supported


@register_converter("MatMul", f"{MICROSOFT}.FusedMatMul")
def convert_matmul(
    node: NodeContext,
    a: Operand,
    b: Operand,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Operand:
    require_supported(not (transBatchA or transBatchB), "with transposed batch axes")
    b = node.as_weight(b) if len(get_shape(b)) == 2 else b
    return restore_integer_dtype(node, apply_matmul(node.builder, a, b, bool(transA), bool(transB), alpha), a)


@register_converter("Gemm")
def convert_gemm(
    node: NodeContext,
    a: Operand,
    b: Operand,
    c: Operand | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Operand:
    bias, transpose_a = node.as_weight(c) if beta else None, bool(transA) and len(get_shape(a)) > 1
    result = apply_gemm(node.builder, a, node.as_weight(b), bias, alpha, beta, transpose_a, bool(transB))
    return restore_integer_dtype(node, result, a)


@register_converter("Einsum")
def convert_einsum(node: NodeContext, *operands: Operand, equation: str) -> Operand:
    return restore_integer_dtype(node, apply_einsum(node.builder, equation, operands), operands[0])

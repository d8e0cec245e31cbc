"""Matrix products and attention."""

from string import ascii_lowercase, ascii_uppercase
from typing import Any

from ...builder import NetBuilder
from ...operands import Operand, get_shape
from ...operations import matrices
from ...operations.attention import attend
from ...operations.pointwise import apply_binary
from .table import register_converter


@register_converter("linear")
def convert_linear(builder: NetBuilder, x: Operand, weight: Operand, bias: Operand | None) -> Operand | None:
    return matrices.apply_linear(builder, x, weight, bias) if len(get_shape(weight)) == 2 else None


@register_converter("matmul", "linalg_matmul", "mm", "bmm", "mv", "dot", "vdot")
def convert_matmul(
    builder: NetBuilder, x: Operand, other: Any = None, mat2: Any = None, vec: Any = None, tensor: Any = None
) -> Operand:
    return matrices.apply_matmul(builder, x, next(y for y in (other, mat2, vec, tensor) if y is not None))


@register_converter("addmm")
def convert_addmm(builder: NetBuilder, x: Operand, mat1: Operand, mat2: Operand, alpha: float, beta: float) -> Operand:
    return matrices.apply_gemm(builder, mat1, mat2, x if beta else None, alpha, beta)


@register_converter("baddbmm")
def convert_baddbmm(
    builder: NetBuilder, x: Operand, batch1: Operand, batch2: Operand, alpha: float, beta: float
) -> Operand:
    return convert_addmm(builder, x, batch1, batch2, alpha, beta)


@register_converter("einsum")
def convert_einsum(builder: NetBuilder, equation: str, tensors: list[Operand]) -> Operand:
    return matrices.apply_einsum(builder, equation, tensors)


@register_converter("outer", "ger")
def convert_outer(builder: NetBuilder, x: Operand, vec2: Operand) -> Operand:
    return matrices.apply_einsum(builder, "i,j->ij", [x, vec2])


@register_converter("tensordot")
def convert_tensordot(
    builder: NetBuilder, x: Operand, other: Operand, dims_self: list[int], dims_other: list[int]
) -> Operand:
    first, second = list(ascii_lowercase[: len(get_shape(x))]), list(ascii_uppercase[: len(get_shape(other))])
    for axis, other_axis in zip(dims_self, dims_other):
        second[other_axis] = first[axis]
    result = [letter for letter in first + second if (letter in first) != (letter in second)]
    return matrices.apply_einsum(builder, "{},{}->{}".format(*map("".join, (first, second, result))), [x, other])


@register_converter("bilinear")
def convert_bilinear(builder: NetBuilder, x: Operand, input2: Operand, weight: Operand, bias: Any) -> Operand:
    product = matrices.apply_einsum(builder, "...i,oij,...j->...o", [x, weight, input2])
    return product if bias is None else apply_binary(builder, "add", product, bias)


@register_converter("scaled_dot_product_attention")
def convert_attention(
    builder: NetBuilder,
    query: Operand,
    key: Operand,
    value: Operand,
    attn_mask: Operand | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
) -> Operand:
    return attend(builder, query, key, value, attn_mask, is_causal, scale, dropout_p)[0]

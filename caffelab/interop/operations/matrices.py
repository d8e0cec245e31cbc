"""Linear layers, matrix products and Einstein sums."""

from collections.abc import Sequence
from math import prod

from ..builder import NetBuilder
from ..operands import Operand, Tensor, get_shape
from .pointwise import apply_binary, is_floating


def apply_linear(
    builder: NetBuilder, x: Operand, weight: Operand, bias: Operand | None = None, is_transposed: bool = False
) -> Operand:
    """Return `x @ weight.T + bias` on the last axis of `x`, or `x @ weight + bias` if `is_transposed`."""
    rank, weight_shape = len(get_shape(x)), get_shape(weight)
    if isinstance(weight, Tensor) or len(weight_shape) != 2 or not prod(weight_shape) or not is_floating(weight):
        y, has_bias = _add_matmul(builder, x, weight, False, not is_transposed, 1.0), False
    else:
        output_count = weight_shape[is_transposed]
        bias_shapes = [(*[1] * count, output_count) for count in range(rank)]
        has_bias = bias is not None and not isinstance(bias, Tensor) and get_shape(bias) in bias_shapes
        settings = {
            "num_output": output_count,
            "axis": None if rank == 2 else rank - 1,
            "bias_term": None if has_bias else False,
            "transpose": is_transposed or None,
        }
        weights = [weight, bias] if bias is not None and has_bias else [weight]
        y = builder.add_layer("InnerProduct", [x], settings, weights, operation="linear")
    return y if bias is None or has_bias else apply_binary(builder, "add", y, bias)


def apply_matmul(
    builder: NetBuilder,
    a: Operand,
    b: Operand,
    transpose_a: bool = False,
    transpose_b: bool = False,
    scale: float = 1.0,
) -> Operand:
    """Return `scale * numpy.matmul(a, b)`, after the transpositions. A stored matrix `b` gives an InnerProduct."""
    return apply_gemm(builder, a, b, alpha=scale, transpose_a=transpose_a, transpose_b=transpose_b)


def apply_gemm(
    builder: NetBuilder,
    a: Operand,
    b: Operand,
    c: Operand | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Operand:
    """Return `alpha * a @ b + beta * c`, after the transpositions. With `beta` = 0, `c` is not read."""
    if c is not None and beta != 1:
        c = apply_binary(builder, "mul", c, beta) if beta else None
    if alpha == 1 and not transpose_a:
        return apply_linear(builder, a, b, c, is_transposed=not transpose_b)
    y = _add_matmul(builder, a, b, transpose_a, transpose_b, alpha)
    return y if c is None else apply_binary(builder, "add", y, c)


def apply_einsum(builder: NetBuilder, equation: str, operands: Sequence[Operand]) -> Operand:
    return builder.add_layer("Einsum", operands, {"equation": equation})


def _add_matmul(
    builder: NetBuilder, a: Operand, b: Operand, transpose_a: bool, transpose_b: bool, scale: float
) -> Operand:
    settings = {
        "transpose_a": bool(transpose_a) or None,
        "transpose_b": bool(transpose_b) or None,
        "scale": None if scale == 1 else scale,
    }
    return builder.add_layer("MatMul", [a, b], settings, operation="matmul")

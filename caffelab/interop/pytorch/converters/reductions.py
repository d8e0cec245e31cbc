"""Reductions, sorting and cumulative sums."""

import math
from typing import Any

from ...builder import NetBuilder
from ...operands import Operand, get_shape
from ...operations import reductions
from ...operations.pointwise import apply_binary, apply_unary
from ...operations.reductions import apply_reduce
from ..ir import Call
from .table import register_converter

Axes = int | list[int] | None
_OPERATIONS = {name: name for name in ("sum", "mean", "prod", "any", "all")} | {
    "amax": "max",
    "amin": "min",
    "logsumexp": "log_sum_exp",
    "special_logsumexp": "log_sum_exp",
}


def _list_axes(dim: Axes) -> list[int] | None:
    """In ATen, an empty list of axes means all of them."""
    return [dim] if isinstance(dim, int) else dim or None


@register_converter(*_OPERATIONS)
def convert_reduce(builder: NetBuilder, x: Operand, call: Call, dim: Axes = None, keepdim: bool = False) -> Operand:
    return apply_reduce(builder, _OPERATIONS[call.name], x, _list_axes(dim), keepdim)


@register_converter("var", "std", "var_mean", "std_mean")
def convert_variance(
    builder: NetBuilder,
    x: Operand,
    call: Call,
    dim: Axes = None,
    keepdim: bool = False,
    unbiased: bool = True,
    correction: float | None = None,
) -> list[Operand]:
    operation, correction = "std" if "std" in call.name else "variance", unbiased if correction is None else correction
    spread = apply_reduce(builder, operation, x, _list_axes(dim), keepdim, correction + 0)
    return [spread, apply_reduce(builder, "mean", x, _list_axes(dim), keepdim)] if "mean" in call.name else [spread]


@register_converter("linalg_vector_norm", "norm", "frobenius_norm", "linalg_norm")
def convert_norm(
    builder: NetBuilder, x: Operand, call: Call, ord: Any = None, p: Any = None, dim: Axes = None, keepdim: bool = False
) -> Operand | None:
    axes = _list_axes(dim)
    order: Any = next((order for order in (ord, p) if order is not None), "fro")
    is_matrix_norm = call.name == "linalg_norm" and len(axes or get_shape(x)) == 2 and order != "fro"
    if is_matrix_norm or order in (0, "nuc"):
        return None
    if order in (1, 2, "fro"):
        return apply_reduce(builder, "l1" if order == 1 else "l2", x, axes, keepdim)
    magnitudes = apply_unary(builder, "abs", x)
    if math.isinf(order):
        return apply_reduce(builder, "max" if order > 0 else "min", magnitudes, axes, keepdim)
    total = apply_reduce(builder, "sum", apply_binary(builder, "pow", magnitudes, order), axes, keepdim)
    return apply_binary(builder, "pow", total, 1 / order)


@register_converter("max", "min")
def convert_extremum(
    builder: NetBuilder, x: Operand, call: Call, other: Any = None, dim: int | None = None, keepdim: bool = False
) -> Operand | tuple[Operand, Operand]:
    if other is not None:
        return apply_binary(builder, f"{call.name}imum", x, other)
    if dim is None:
        return apply_reduce(builder, call.name, x)
    return reductions.apply_extremum(builder, call.name, x, dim, keepdim)


@register_converter("aminmax")
def convert_aminmax(builder: NetBuilder, x: Operand, dim: Axes, keepdim: bool) -> list[Operand]:
    return [apply_reduce(builder, operation, x, _list_axes(dim), keepdim) for operation in ("min", "max")]


@register_converter("argmax", "argmin")
def convert_argmax(builder: NetBuilder, x: Operand, dim: int | None, keepdim: bool, call: Call) -> Operand:
    return reductions.apply_arg_reduce(builder, call.name.removeprefix("arg"), x, dim, keepdim)


@register_converter("cumsum")
def convert_cumsum(builder: NetBuilder, x: Operand, dim: int) -> Operand:
    return reductions.apply_cumsum(builder, x, dim)


@register_converter("topk")
def convert_topk(builder: NetBuilder, x: Operand, k: int, dim: int, largest: bool) -> tuple[Operand, Operand]:
    return reductions.apply_top_k(builder, x, k, dim, largest)


@register_converter("sort", "argsort")
def convert_sort(builder: NetBuilder, x: Operand, dim: int, descending: bool, call: Call) -> tuple[Operand, ...]:
    return reductions.apply_top_k(builder, x, None, dim, descending)[call.name == "argsort" :]

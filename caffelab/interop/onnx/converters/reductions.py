"""Reductions, cumulative sums and ranking."""

from functools import partial

from ...operands import Operand
from ...operations.reductions import apply_arg_reduce, apply_cumsum, apply_reduce, apply_top_k
from .pointwise import restore_integer_dtype
from .registry import NodeContext, register_converter

_REDUCTIONS = {name: name.lower() for name in ("L1", "L2", "Max", "Mean", "Min", "Prod", "Sum")} | {
    "LogSum": "log_sum",
    "LogSumExp": "log_sum_exp",
    "SumSquare": "sum_square",
}


def convert_reduce(
    operation: str,
    node: NodeContext,
    x: Operand,
    axes: Operand | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Operand:
    reduced_axes = node.get_numbers(axes, "axes") or (() if noop_with_empty_axes else None)
    return restore_integer_dtype(node, apply_reduce(node.builder, operation, x, reduced_axes, bool(keepdims)), x)


def convert_arg_reduce(
    operation: str, node: NodeContext, x: Operand, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Operand:
    return apply_arg_reduce(node.builder, operation, x, axis, bool(keepdims), bool(select_last_index))


for suffix, operation_name in _REDUCTIONS.items():
    register_converter(f"Reduce{suffix}")(partial(convert_reduce, operation_name))
register_converter("ArgMax")(partial(convert_arg_reduce, "max"))
register_converter("ArgMin")(partial(convert_arg_reduce, "min"))


@register_converter("CumSum")
def convert_cumsum(node: NodeContext, x: Operand, axis: Operand, *, exclusive: int = 0, reverse: int = 0) -> Operand:
    result = apply_cumsum(node.builder, x, node.get_number(axis, "axis"), bool(exclusive), bool(reverse))
    return restore_integer_dtype(node, result, x)


@register_converter("TopK")
def convert_top_k(
    node: NodeContext, x: Operand, k: Operand, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Operand, ...]:
    return tuple(apply_top_k(node.builder, x, node.get_number(k, "k"), axis, bool(largest)))

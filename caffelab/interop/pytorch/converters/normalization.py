"""Normalization."""

import torch

from ...builder import NetBuilder
from ...operands import Operand, get_shape
from ...operations import normalization
from ...operations.pointwise import apply_binary, apply_clip
from ...operations.reductions import apply_reduce
from ..ir import Call
from .table import register_converter


@register_converter("layer_norm", "native_layer_norm")
def convert_layer_norm(
    builder: NetBuilder, x: Operand, normalized_shape: list[int], weight: Operand, bias: Operand, eps: float
) -> Operand:
    return normalization.apply_layer_norm(builder, x, weight, bias, -len(normalized_shape), eps)


@register_converter("rms_norm")
def convert_rms_norm(
    builder: NetBuilder, x: Operand, normalized_shape: list[int], weight: Operand, eps: float | None, call: Call
) -> Operand:
    eps = torch.finfo(call.results[0].dtype).eps if eps is None else eps
    return normalization.apply_rms_norm(builder, x, weight, -len(normalized_shape), eps)


@register_converter("group_norm", "native_group_norm")
def convert_group_norm(
    builder: NetBuilder, x: Operand, weight: Operand, bias: Operand, eps: float, num_groups: int = 0, group: int = 0
) -> Operand:
    return normalization.apply_group_norm(builder, x, weight, bias, num_groups or group, eps)


@register_converter(
    "batch_norm", "native_batch_norm", "_native_batch_norm_legit", "_native_batch_norm_legit_no_training"
)
def convert_batch_norm(
    builder: NetBuilder,
    x: Operand,
    weight: Operand,
    bias: Operand,
    momentum: float,
    eps: float,
    call: Call,
    running_mean: Operand | None = None,
    running_var: Operand | None = None,
) -> Operand:
    in_train, in_test = call.is_training_by_phase
    use_global_stats = not in_train if in_train == in_test and running_mean is not None else None
    statistics = (running_mean, running_var)
    return normalization.apply_batch_norm(builder, x, weight, bias, *statistics, eps, momentum, use_global_stats)


@register_converter("instance_norm")
def convert_instance_norm(
    builder: NetBuilder, x: Operand, weight: Operand, bias: Operand, running_mean: Operand | None, eps: float
) -> Operand | None:
    return normalization.apply_instance_norm(builder, x, weight, bias, eps) if running_mean is None else None


@register_converter("_weight_norm")
def convert_weight_norm(builder: NetBuilder, v: Operand, g: Operand, dim: int) -> Operand:
    axes = [axis for axis in range(len(get_shape(v))) if axis != dim]
    norm = apply_reduce(builder, "l2", v, axes, keepdims=True)
    return apply_binary(builder, "mul", v, apply_binary(builder, "div", g, norm))


@register_converter("cosine_similarity")
def convert_cosine_similarity(builder: NetBuilder, x1: Operand, x2: Operand, dim: int, eps: float) -> Operand | None:
    if len(get_shape(x1)) != len(get_shape(x2)) or get_shape(x1)[dim] != get_shape(x2)[dim]:
        return None
    first, second = (
        apply_binary(builder, "div", x, apply_clip(builder, apply_reduce(builder, "l2", x, [dim], keepdims=True), eps))
        for x in (x1, x2)
    )
    return apply_reduce(builder, "sum", apply_binary(builder, "mul", first, second), [dim])

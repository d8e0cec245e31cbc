"""Normalizations, softmax included."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ....layer_types.base import normalize_axis
from ...builder import NetBuilder
from ...operands import Operand, get_shape
from ...operations import normalization
from ...operations.activations import apply_log_softmax, apply_softmax
from ...operations.pointwise import apply_binary, apply_unary, apply_where
from ...operations.pooling import average_pool
from ...operations.reductions import apply_arg_reduce, apply_reduce
from ...operations.shaping import cast, flatten, reshape
from .registry import MICROSOFT, NodeContext, register_converter, require_supported


@register_converter("BatchNormalization")
def convert_batch_normalization(
    node: NodeContext,
    x: Operand,
    *parameters: Operand,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Operand:
    require_supported(not training_mode, "in training mode")
    weight, bias, mean, variance = map(node.as_weight, parameters)
    shape = get_shape(x)
    if len(get_shape(weight)) > 1 and not spatial:  # Each position has its own statistics.
        x, weight, bias, mean, variance = (
            flatten(node.builder, x, 1),
            *(node.get_array(p, "scale").ravel() for p in parameters),
        )
    x = reshape(node.builder, x, (-1, 1)) if len(shape) == 1 else x
    result = normalization.apply_batch_norm(
        node.builder, x, weight, bias, mean, variance, epsilon, round(1 - momentum, 7)
    )
    return reshape(node.builder, result, shape)


@register_converter("InstanceNormalization")
def convert_instance_normalization(
    node: NodeContext, x: Operand, weight: Operand, bias: Operand, *, epsilon: float = 1e-5
) -> Operand:
    return normalization.apply_instance_norm(node.builder, x, weight, bias, epsilon)


@register_converter("GroupNormalization")
def convert_group_normalization(
    node: NodeContext,
    x: Operand,
    weight: Operand,
    bias: Operand,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Operand:
    return normalization.apply_group_norm(
        node.builder, x, node.as_weight(weight), node.as_weight(bias), num_groups, epsilon
    )


@register_converter("LayerNormalization")
def convert_layer_normalization(
    node: NodeContext,
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Operand, ...]:
    builder, axes = node.builder, range(normalize_axis(get_shape(x), axis), len(get_shape(x)))
    result = normalization.apply_layer_norm(builder, x, node.as_weight(weight), node.as_weight(bias), axis, epsilon)
    if not any(node.used_outputs[1:]):
        return (result,)
    mean, variance = (apply_reduce(builder, name, x, list(axes), keepdims=True) for name in ("mean", "variance"))
    return result, mean, apply_unary(builder, "rsqrt", apply_binary(builder, "add", variance, epsilon))


@register_converter("RMSNormalization", "SimplifiedLayerNormalization")
def convert_rms_normalization(
    node: NodeContext, x: Operand, weight: Operand, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Operand:
    return normalization.apply_rms_norm(node.builder, x, node.as_weight(weight), axis, epsilon)


@register_converter(f"{MICROSOFT}.SkipLayerNormalization")
def convert_skip_layer_normalization(
    node: NodeContext,
    x: Operand,
    skip: Operand,
    weight: Operand,
    bias: Operand | None = None,
    input_bias: Operand | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Operand | None, ...]:
    total = _add_skip(node, x, skip, input_bias)
    return normalization.apply_layer_norm(node.builder, total, weight, bias, -1, epsilon), None, None, total


@register_converter(f"{MICROSOFT}.SkipSimplifiedLayerNormalization")
def convert_skip_rms_normalization(
    node: NodeContext,
    x: Operand,
    skip: Operand,
    weight: Operand,
    input_bias: Operand | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Operand | None, ...]:
    total = _add_skip(node, x, skip, input_bias)
    return normalization.apply_rms_norm(node.builder, total, weight, -1, epsilon), None, None, total


def _add_skip(node: NodeContext, x: Operand, skip: Operand, bias: Operand | None) -> Operand:
    require_supported(not any(node.used_outputs[1:3]), "with its statistics as outputs")
    return apply_binary(node.builder, "add", x if bias is None else apply_binary(node.builder, "add", x, bias), skip)


@register_converter("LRN")
def convert_lrn(
    node: NodeContext, x: Operand, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Operand:
    builder, shape = node.builder, get_shape(x)
    if len(shape) == 4 and size % 2:
        return builder.add_layer("LRN", [x], {"local_size": size, "alpha": alpha, "beta": beta, "k": bias})
    squares = reshape(builder, apply_unary(builder, "square", x), (shape[0], 1, shape[1], -1))
    means = average_pool(builder, squares, kernel=[size, 1], stride=1, pad=[(size - 1) // 2, 0], pad_end=[size // 2, 0])
    base = apply_binary(builder, "add", apply_binary(builder, "mul", reshape(builder, means, shape), alpha), bias)
    return apply_binary(builder, "div", x, apply_binary(builder, "pow", base, beta))


@register_converter("LpNormalization")
def convert_lp_normalization(node: NodeContext, x: Operand, *, axis: int = -1, p: int = 2) -> Operand:
    builder = node.builder
    norm = apply_reduce(builder, {1: "l1", 2: "l2"}[p], x, [axis], keepdims=True)
    return apply_binary(builder, "div", x, apply_where(builder, apply_binary(builder, "equal", norm, 0), 1.0, norm))


def convert_softmax(
    apply: Callable[..., Operand], node: NodeContext, x: Operand, *, axis: int | None = None
) -> Operand:
    """Before opset 13, these operators treat all axes from `axis` on as one."""
    if node.opset >= 13:
        return apply(node.builder, x, -1 if axis is None else axis)
    shape = get_shape(x)
    axis = normalize_axis(shape, 1 if axis is None else axis)
    if axis == len(shape) - 1:
        return apply(node.builder, x, axis)
    return reshape(node.builder, apply(node.builder, flatten(node.builder, x, axis), axis), shape)


def _apply_hardmax(builder: NetBuilder, x: Operand, axis: int) -> Operand:
    shape = get_shape(x)
    positions = np.arange(shape[axis]).reshape(-1, *[1] * (len(shape) - 1 - normalize_axis(shape, axis)))
    is_maximum = apply_binary(builder, "equal", apply_arg_reduce(builder, "max", x, axis, keepdims=True), positions)
    return cast(builder, is_maximum, builder.dtype)


register_converter("Softmax")(partial(convert_softmax, apply_softmax))
register_converter("LogSoftmax")(partial(convert_softmax, apply_log_softmax))
register_converter("Hardmax")(partial(convert_softmax, _apply_hardmax))

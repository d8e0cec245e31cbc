"""Activations with settings, softmax and dropout."""

from ...builder import NetBuilder
from ...operands import Operand, get_shape
from ...operations import activations
from ...operations.pointwise import apply_binary, apply_clip, apply_unary, apply_where
from ...operations.shaping import split
from ..ir import Call
from .table import register_converter

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


@register_converter("leaky_relu")
def convert_leaky_relu(builder: NetBuilder, x: Operand, negative_slope: float) -> Operand:
    return activations.apply_leaky_relu(builder, x, negative_slope)


@register_converter("prelu", "_prelu_kernel")
def convert_prelu(builder: NetBuilder, x: Operand, weight: Operand, call: Call) -> Operand:
    return (activations.apply_channel_prelu if call.name == "prelu" else activations.apply_prelu)(builder, x, weight)


@register_converter("elu")
def convert_elu(builder: NetBuilder, x: Operand, alpha: float, scale: float, input_scale: float) -> Operand:
    return activations.apply_elu(builder, x, alpha, scale, input_scale)


@register_converter("selu")
def convert_selu(builder: NetBuilder, x: Operand) -> Operand:
    return activations.apply_elu(builder, x, _SELU_ALPHA, _SELU_SCALE)


@register_converter("celu")
def convert_celu(builder: NetBuilder, x: Operand, alpha: float) -> Operand:
    return activations.apply_elu(builder, x, alpha, input_scale=1 / alpha)


@register_converter("gelu")
def convert_gelu(builder: NetBuilder, x: Operand, approximate: str) -> Operand:
    return activations.apply_gelu(builder, x, approximate)


@register_converter("hardsigmoid")
def convert_hardsigmoid(builder: NetBuilder, x: Operand) -> Operand:
    return activations.apply_hard_sigmoid(builder, x)


@register_converter("hardtanh")
def convert_hardtanh(builder: NetBuilder, x: Operand, min_val: float, max_val: float) -> Operand:
    return apply_clip(builder, x, min_val, max_val)


@register_converter("softplus")
def convert_softplus(builder: NetBuilder, x: Operand, beta: float, threshold: float) -> Operand:
    return activations.apply_softplus(builder, x, beta, threshold)


@register_converter("threshold")
def convert_threshold(builder: NetBuilder, x: Operand, threshold: float, value: float) -> Operand:
    return apply_where(builder, apply_binary(builder, "less_equal", x, threshold), float(value), x)


@register_converter("hardshrink")
def convert_hardshrink(builder: NetBuilder, x: Operand, lambd: float) -> Operand:
    return apply_where(builder, apply_binary(builder, "less_equal", apply_unary(builder, "abs", x), lambd), 0.0, x)


@register_converter("softshrink")
def convert_softshrink(builder: NetBuilder, x: Operand, lambd: float) -> Operand:
    return apply_binary(builder, "sub", x, apply_clip(builder, x, -lambd, lambd))


@register_converter("glu")
def convert_glu(builder: NetBuilder, x: Operand, dim: int) -> Operand:
    values, gates = split(builder, x, [get_shape(x)[dim] // 2] * 2, dim)
    return apply_binary(builder, "mul", values, apply_unary(builder, "sigmoid", gates))


@register_converter("softmax", "_softmax", "special_softmax")
def convert_softmax(builder: NetBuilder, x: Operand, dim: int) -> Operand:
    return activations.apply_softmax(builder, x, dim)


@register_converter("log_softmax", "_log_softmax", "special_log_softmax")
def convert_log_softmax(builder: NetBuilder, x: Operand, dim: int) -> Operand:
    return activations.apply_log_softmax(builder, x, dim)


@register_converter("dropout", "feature_dropout")
def convert_dropout(builder: NetBuilder, x: Operand, p: float, call: Call) -> Operand | None:
    is_active_in_train, is_active_in_test = call.is_training_by_phase
    if not is_active_in_train and not is_active_in_test:
        return x
    shared_axes = list(range(2, len(get_shape(x)))) if call.name == "feature_dropout" else []
    settings = {
        "dropout_ratio": p,
        "shared_axis": shared_axes or None,
        "sample_weights_test": is_active_in_test or None,
    }
    return builder.add_layer("Dropout", [builder.to_tensor(x)], settings)


@register_converter("shared_dropout")
def convert_shared_dropout(builder: NetBuilder, x: Operand, ratio: float, shared_axes: list[int]) -> Operand:
    return builder.add_layer("Dropout", [x], {"dropout_ratio": ratio, "shared_axis": shared_axes or None})

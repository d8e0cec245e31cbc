"""Converters for the layers that apply one function to each element."""

from collections.abc import Callable
from math import log

import numpy as np

from ....layer_types import activations, smooth_activations
from ....layer_types.dropout import Dropout
from ....layer_types.forks.mobile import ReLU6
from ....layer_types.softmax import LogSoftmax, Softmax
from ....layer_types.unary import Unary
from .writer import FLOAT, LayerWriter, register_converter

_PLAIN_OPERATORS: dict[type, str] = {
    activations.Sigmoid: "Sigmoid",
    activations.TanH: "Tanh",
    activations.AbsVal: "Abs",
    activations.BNLL: "Softplus",
    smooth_activations.HardSwish: "HardSwish",
    smooth_activations.Mish: "Mish",
}


@register_converter(*_PLAIN_OPERATORS)
def convert_plain_activation(writer: LayerWriter) -> str:
    return writer.add(_PLAIN_OPERATORS[type(writer.layer)], *writer.inputs)


@register_converter(activations.ReLU)
def convert_relu(writer: LayerWriter) -> str:
    if slope := writer.param.negative_slope:
        return writer.add("LeakyRelu", *writer.inputs, alpha=slope)
    return writer.add("Relu", *writer.inputs)


@register_converter(ReLU6)
def convert_relu6(writer: LayerWriter) -> str:
    if writer.param.negative_slope:
        return writer.add("Clip", convert_relu(writer), None, writer.layer.clip_max)
    return writer.add("Clip", *writer.inputs, 0, writer.layer.clip_max)


@register_converter(activations.PReLU)
def convert_prelu(writer: LayerWriter) -> str:
    return writer.add("PRelu", *writer.inputs, writer.add_parameter(0, (-1, *[1] * len(writer.shapes[0][2:]))))


@register_converter(activations.ELU)
def convert_elu(writer: LayerWriter) -> str:
    return writer.apply_affine(writer.add("Elu", *writer.inputs, alpha=writer.param.alpha), writer.layer.gain)


@register_converter(activations.Swish)
def convert_swish(writer: LayerWriter) -> str:
    (x,) = writer.inputs
    return writer.add("Mul", x, writer.add("Sigmoid", writer.apply_affine(x, writer.param.beta)))


@register_converter(activations.Power)
def convert_power(writer: LayerWriter) -> str:
    base = writer.apply_affine(writer.inputs[0], writer.param.scale, writer.param.shift)
    return base if writer.param.power == 1 else writer.add("Pow", base, writer.param.power)


@register_converter(activations.Exp)
def convert_exp(writer: LayerWriter) -> str:
    factor, param = writer.layer.log_of_base, writer.param
    return writer.add("Exp", writer.apply_affine(writer.inputs[0], factor * param.scale, factor * param.shift))


@register_converter(activations.Log)
def convert_log(writer: LayerWriter) -> str:
    argument = writer.apply_affine(writer.inputs[0], writer.param.scale, writer.param.shift)
    return writer.apply_affine(writer.add("Log", argument), 1 / writer.layer.log_of_base)


@register_converter(activations.Clip)
def convert_clip(writer: LayerWriter) -> str:
    return writer.add("Clip", *writer.inputs, writer.param.min, writer.param.max)


@register_converter(activations.Threshold)
def convert_threshold(writer: LayerWriter) -> str:
    return writer.cast(writer.add("Greater", *writer.inputs, writer.param.threshold), FLOAT)


@register_converter(Dropout)
def convert_dropout(writer: LayerWriter) -> str:
    return writer.apply_affine(writer.inputs[0], 1 if writer.param.scale_train else 1 - writer.layer.ratio)


@register_converter(smooth_activations.GELU)
def convert_gelu(writer: LayerWriter) -> str:
    return writer.add("Gelu", *writer.inputs, approximate="tanh" if writer.layer.uses_tanh else None)


@register_converter(smooth_activations.HardSigmoid)
def convert_hard_sigmoid(writer: LayerWriter) -> str:
    return writer.add("HardSigmoid", *writer.inputs, alpha=writer.param.alpha, beta=writer.param.beta)


@register_converter(smooth_activations.Softplus)
def convert_softplus(writer: LayerWriter) -> str:
    (x,), beta, threshold = writer.inputs, writer.param.beta, writer.param.threshold
    scaled = writer.apply_affine(x, beta)
    y = writer.apply_affine(writer.add("Softplus", scaled), 1 / beta)
    # From the default threshold on, the two branches are equal in float32.
    return y if threshold >= 20 else writer.add("Where", writer.add("Greater", scaled, threshold), x, y)


@register_converter(Softmax, LogSoftmax)
def convert_softmax(writer: LayerWriter) -> str:
    return writer.add(type(writer.layer).__name__, *writer.inputs, axis=writer.param.axis)


def truncate_values(writer: LayerWriter, x: str) -> str:
    """Return the float32 `x` rounded toward zero."""
    return writer.add("Where", writer.add("Less", x, 0), writer.add("Ceil", x), writer.add("Floor", x))


def _compute_expm1(writer: LayerWriter, x: str) -> str:
    """tanh(x / 2) · (exp(x) + 1) has no cancellation near 0."""
    return writer.add(
        "Mul", writer.add("Tanh", writer.apply_affine(x, 0.5)), writer.add("Add", writer.add("Exp", x), 1)
    )


def _compute_log1p(writer: LayerWriter, x: str) -> str:
    """Near 0, where 1 + x would round, it is 2 · atanh(x / (x + 2))."""
    near_zero = writer.apply_affine(writer.add("Atanh", writer.add("Div", x, writer.add("Add", x, 2))), 2)
    is_small = writer.add("Less", writer.add("Abs", x), 0.5)
    return writer.add("Where", is_small, near_zero, writer.add("Log", writer.add("Add", x, 1)))


# The other operations are ONNX operators of the same name.
_COMPOSITE_FUNCTIONS: dict[str, Callable[[LayerWriter, str], str]] = {
    "SQUARE": lambda writer, x: writer.add("Mul", x, x),
    "RSQRT": lambda writer, x: writer.add("Reciprocal", writer.add("Sqrt", x)),
    "TRUNC": truncate_values,
    "ERFC": lambda writer, x: writer.add("Sub", 1, writer.add("Erf", x)),
    "EXPM1": _compute_expm1,
    "LOG1P": _compute_log1p,
    "EXP2": lambda writer, x: writer.add("Pow", 2, x),
    "LOG2": lambda writer, x: writer.add("Div", writer.add("Log", x), log(2)),
    "LOG10": lambda writer, x: writer.add("Div", writer.add("Log", x), log(10)),
    "LOG_SIGMOID": lambda writer, x: writer.add("Neg", writer.add("Softplus", writer.add("Neg", x))),
}


@register_converter(Unary)
def convert_unary(writer: LayerWriter) -> str:
    x, operation = writer.get_input(0, dtype := writer.top_dtypes[0]), writer.layer.operation
    if dtype.kind != "f" and operation in ("FLOOR", "CEIL", "ROUND", "TRUNC"):
        return x
    if dtype.kind == "u" and operation == "NEG":
        return writer.add("Sub", np.zeros((), dtype), x)
    if operation in _COMPOSITE_FUNCTIONS:
        return _COMPOSITE_FUNCTIONS[operation](writer, x)
    return writer.add(operation.capitalize(), x)

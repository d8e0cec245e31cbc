"""Arithmetic, comparisons and activations."""

from functools import partial, reduce

import numpy as np

from ...operands import Operand, Tensor, get_dtype, get_shape
from ...operations import activations
from ...operations.pointwise import apply_binary, apply_clip, apply_unary, apply_where
from ...operations.shaping import cast
from .registry import MICROSOFT, NodeContext, register_converter, require_supported

_UNARY_OPERATIONS = {
    name: name.lower()
    for name in (
        *("Abs", "Ceil", "Erf", "Exp", "Expm1", "Floor", "IsNaN", "Log", "Log1p", "Neg", "Not", "Reciprocal", "Round"),
        *("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Sign", "Sin", "Sinh", "Sqrt", "Tan"),
        *("Mish", "Relu", "Sigmoid", "Softsign", "Tanh"),
    )
} | {"BitwiseNot": "bitwise_not", "HardSwish": "hard_swish"}
_BINARY_OPERATIONS = {name: name.lower() for name in ("And", "Equal", "Greater", "Less", "Mul", "Or", "Sub", "Xor")} | {
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "GreaterOrEqual": "greater_equal",
    "LessOrEqual": "less_equal",
}
_VARIADIC_OPERATIONS = {"Max": "maximum", "Min": "minimum", "Sum": "add"}
_FLOAT_MAX = float(np.finfo(np.float32).max)


def convert_unary(operation: str, node: NodeContext, x: Operand) -> Operand:
    result = apply_unary(node.builder, operation, x)
    return result if get_dtype(result).kind == "b" else restore_integer_dtype(node, result, x)


def convert_binary(operation: str, node: NodeContext, a: Operand, b: Operand) -> Operand:
    return apply_binary(node.builder, operation, a, b)


def convert_variadic(operation: str, node: NodeContext, *operands: Operand) -> Operand:
    return reduce(partial(apply_binary, node.builder, operation), operands)


for converter, operations in (
    (convert_unary, _UNARY_OPERATIONS),
    (convert_binary, _BINARY_OPERATIONS),
    (convert_variadic, _VARIADIC_OPERATIONS),
):
    for operator_type, operation_name in operations.items():
        register_converter(operator_type)(partial(converter, operation_name))


def restore_integer_dtype(node: NodeContext, result: Operand, x: Operand) -> Operand:
    """Return `result` in the dtype of `x` unless that is floating-point, since ONNX never promotes."""
    return result if get_dtype(x).kind == "f" else cast(node.builder, result, get_dtype(x))


@register_converter("Add")
def convert_add(node: NodeContext, a: Operand, b: Operand) -> Operand:
    def promote_bias(bias: Operand, other: Operand) -> Operand:
        is_bias = isinstance(other, Tensor) and len(other.producer.weights) == 1 and get_shape(bias) == other.shape[-1:]
        return node.as_weight(bias) if is_bias else bias

    return apply_binary(node.builder, "add", promote_bias(a, b), promote_bias(b, a))


@register_converter("Div")
def convert_div(node: NodeContext, a: Operand, b: Operand) -> Operand:
    return apply_binary(node.builder, "div" if get_dtype(a).kind == "f" else "trunc_div", a, b)


@register_converter("Pow")
def convert_pow(node: NodeContext, base: Operand, exponent: Operand) -> Operand:
    return restore_integer_dtype(node, apply_binary(node.builder, "pow", base, exponent), base)


@register_converter("Mod")
def convert_mod(node: NodeContext, a: Operand, b: Operand, *, fmod: int = 0) -> Operand:
    return apply_binary(node.builder, "fmod" if fmod else "remainder", a, b)


@register_converter("BitShift")
def convert_bit_shift(node: NodeContext, a: Operand, b: Operand, *, direction: str) -> Operand:
    return apply_binary(node.builder, f"shift_{direction.lower()}", a, b)


@register_converter("Mean")
def convert_mean(node: NodeContext, *operands: Operand) -> Operand:
    return apply_binary(node.builder, "div", convert_variadic("add", node, *operands), len(operands))


@register_converter("IsInf")
def convert_is_inf(node: NodeContext, x: Operand, *, detect_negative: int = 1, detect_positive: int = 1) -> Operand:
    if detect_negative and detect_positive:
        return apply_unary(node.builder, "isinf", x)
    return apply_binary(node.builder, "equal", x, np.inf if detect_positive else -np.inf if detect_negative else np.nan)


@register_converter("Where")
def convert_where(node: NodeContext, condition: Operand, a: Operand, b: Operand) -> Operand:
    return apply_where(node.builder, condition, a, b)


@register_converter("Clip")
def convert_clip(node: NodeContext, x: Operand, min: Operand | None = None, max: Operand | None = None) -> Operand:
    def read_bound(bound: Operand | None, default: float) -> Operand | None:
        if (array := node.evaluate(bound)) is None or array.size != 1:
            return bound
        return None if array.item() == default else array.item()

    minimum, maximum = read_bound(min, -_FLOAT_MAX), read_bound(max, _FLOAT_MAX)
    if minimum is None and maximum is None:
        return x
    return restore_integer_dtype(node, apply_clip(node.builder, x, minimum, maximum), x)


@register_converter("LeakyRelu")
def convert_leaky_relu(node: NodeContext, x: Operand, *, alpha: float = 0.01) -> Operand:
    return activations.apply_leaky_relu(node.builder, x, alpha)


@register_converter("PRelu")
def convert_prelu(node: NodeContext, x: Operand, slope: Operand) -> Operand:
    return restore_integer_dtype(node, activations.apply_prelu(node.builder, x, node.as_weight(slope)), x)


@register_converter("ThresholdedRelu")
def convert_thresholded_relu(node: NodeContext, x: Operand, *, alpha: float = 1.0) -> Operand:
    return apply_where(node.builder, apply_binary(node.builder, "greater", x, alpha), x, 0.0)


@register_converter("Elu")
def convert_elu(node: NodeContext, x: Operand, *, alpha: float = 1.0) -> Operand:
    return activations.apply_elu(node.builder, x, alpha)


@register_converter("Selu")
def convert_selu(node: NodeContext, x: Operand, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Operand:
    return activations.apply_elu(node.builder, x, alpha, gamma)


@register_converter("Celu")
def convert_celu(node: NodeContext, x: Operand, *, alpha: float = 1.0) -> Operand:
    return activations.apply_elu(node.builder, x, alpha, input_scale=1 / alpha)


@register_converter("HardSigmoid")
def convert_hard_sigmoid(node: NodeContext, x: Operand, *, alpha: float = 0.2, beta: float = 0.5) -> Operand:
    return activations.apply_hard_sigmoid(node.builder, x, alpha, beta)


@register_converter("Softplus")
def convert_softplus(node: NodeContext, x: Operand) -> Operand:
    return activations.apply_softplus(node.builder, x)


@register_converter("Swish")
def convert_swish(node: NodeContext, x: Operand, *, alpha: float = 1.0) -> Operand:
    return activations.apply_swish(node.builder, x, alpha)


@register_converter(f"{MICROSOFT}.QuickGelu")
def convert_quick_gelu(node: NodeContext, x: Operand, *, alpha: float = 1.702) -> Operand:
    return activations.apply_swish(node.builder, x, alpha)


@register_converter("Gelu", f"{MICROSOFT}.Gelu", f"{MICROSOFT}.BiasGelu")
def convert_gelu(node: NodeContext, x: Operand, bias: Operand | None = None, *, approximate: str = "none") -> Operand:
    return activations.apply_gelu(node.builder, x if bias is None else convert_add(node, x, bias), approximate)


@register_converter(f"{MICROSOFT}.FastGelu")
def convert_fast_gelu(node: NodeContext, x: Operand, bias: Operand | None = None) -> Operand:
    return convert_gelu(node, x, bias, approximate="tanh")


@register_converter("Dropout")
def convert_dropout(
    node: NodeContext, x: Operand, ratio: Operand = 0.5, training_mode: Operand | None = None, *, seed: int = 0
) -> tuple[Operand, Operand]:
    """The layer follows the net's phase, so it is the identity in the TEST phase."""
    drop_ratio = node.get_number(0.5 if ratio is None else ratio, "ratio")
    is_training = training_mode is not None and node.get_number(training_mode, "training_mode")
    require_supported(not (is_training and drop_ratio), "in training mode")
    result = activations.apply_dropout(node.builder, x, drop_ratio) if isinstance(x, Tensor) else x
    return result, np.broadcast_to(np.ones((), bool if node.opset >= 10 else np.float32), get_shape(x))

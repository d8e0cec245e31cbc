"""Activations that have settings or parameters, softmax and dropout."""

from math import prod

from ...layer_types.base import normalize_axis, require
from ..builder import NetBuilder
from ..operands import Operand, Tensor, get_shape
from .pointwise import apply_binary, apply_where
from .shaping import reshape


def apply_leaky_relu(builder: NetBuilder, x: Operand, negative_slope: float) -> Operand:
    return builder.add_layer("ReLU", [x], {"negative_slope": negative_slope or None}, operation="leaky_relu")


def apply_prelu(builder: NetBuilder, x: Operand, slope: Operand) -> Operand:
    """Return `x` above zero and `slope * x` below, where `slope` is broadcast as in NumPy."""
    shape, slope_shape = get_shape(x), get_shape(slope)
    aligned_shape = (1,) * (len(shape) - len(slope_shape)) + slope_shape
    if (
        len(aligned_shape) == len(shape) >= 2
        and prod(slope_shape) == aligned_shape[1]
        and not isinstance(slope, Tensor)
    ):
        return apply_channel_prelu(builder, x, slope)
    return apply_where(builder, apply_binary(builder, "greater", x, 0), x, apply_binary(builder, "mul", x, slope))


def apply_channel_prelu(builder: NetBuilder, x: Operand, weight: Operand) -> Operand:
    """Return PReLU with one slope in `weight`, or one for each index of axis 1."""
    rank, count = len(get_shape(x)), prod(get_shape(weight))
    if rank < 2 or isinstance(weight, Tensor):
        return apply_prelu(builder, x, reshape(builder, weight, [count, *[1] * (rank - 2)] if rank > 1 else []))
    return builder.add_layer("PReLU", [x], {"channel_shared": count == 1 or None}, [weight], operation="prelu")


def apply_elu(
    builder: NetBuilder, x: Operand, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0
) -> Operand:
    """Return `scale * x` above zero, and `scale * alpha * (exp(input_scale * x) - 1)` below."""
    require(input_scale > 0, f"ELU's input scale must be positive, got {input_scale:g}.")
    gain = scale / input_scale
    settings = {"alpha": alpha * input_scale, "lambda": None if gain == 1 else gain}
    return builder.add_layer("ELU", [apply_binary(builder, "mul", x, float(input_scale))], settings)


def apply_gelu(builder: NetBuilder, x: Operand, approximate: str = "none") -> Operand:
    return builder.add_layer("GELU", [x], {"approximate": None if approximate == "none" else approximate.upper()})


def apply_swish(builder: NetBuilder, x: Operand, beta: float = 1.0) -> Operand:
    return builder.add_layer("Swish", [x], {"beta": None if beta == 1 else beta})


def apply_hard_sigmoid(builder: NetBuilder, x: Operand, alpha: float = 1 / 6, beta: float = 0.5) -> Operand:
    return builder.add_layer("HardSigmoid", [x], {"alpha": alpha, "beta": beta})


def apply_softplus(builder: NetBuilder, x: Operand, beta: float = 1.0, threshold: float = 20.0) -> Operand:
    return builder.add_layer("Softplus", [x], {"beta": beta, "threshold": threshold})


def apply_softmax(builder: NetBuilder, x: Operand, axis: int) -> Operand:
    return _add_softmax(builder, "Softmax", x, axis)


def apply_log_softmax(builder: NetBuilder, x: Operand, axis: int) -> Operand:
    return _add_softmax(builder, "LogSoftmax", x, axis)


def apply_dropout(builder: NetBuilder, x: Operand, ratio: float) -> Operand:
    """Return the top of a Dropout layer, which drops values only in the TRAIN phase."""
    return builder.add_layer("Dropout", [x], {"dropout_ratio": ratio})


def _add_softmax(builder: NetBuilder, layer_type: str, x: Operand, axis: int) -> Operand:
    if not get_shape(x):
        return reshape(builder, _add_softmax(builder, layer_type, reshape(builder, x, [1]), axis), [])
    return builder.add_layer(layer_type, [x], {"axis": normalize_axis(get_shape(x), axis)})

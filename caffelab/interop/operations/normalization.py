"""Layer, group, instance and batch normalization. A weight or a bias may be None."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from ...arrays import Shape, format_shape
from ...layer_types.base import normalize_axis, require
from ..builder import NetBuilder
from ..operands import Operand, Tensor, Weight, get_shape
from .pointwise import apply_binary, apply_unary
from .shaping import reshape


def apply_layer_norm(
    builder: NetBuilder,
    x: Operand,
    weight: Operand | None,
    bias: Operand | None,
    axis: int,
    eps: float,
    axis_count: int = -1,
    is_rms: bool = False,
) -> Operand:
    """Normalize `x` over `axis_count` axes from `axis` on, or over all of those if that is -1."""
    shape = get_shape(x)
    first = normalize_axis(shape, axis)
    stop = len(shape) if axis_count == -1 else first + axis_count
    axes = {"axis": first - len(shape)} if stop == len(shape) else {"axis": first, "num_axes": axis_count}
    settings = {**axes, "eps": eps, "rms": is_rms or None}
    operation = "rms_norm" if is_rms else "layer_norm"
    return _add_sample_norm(builder, "LayerNorm", x, weight, bias, range(first, stop), settings, operation)


def apply_rms_norm(builder: NetBuilder, x: Operand, weight: Operand | None, axis: int, eps: float) -> Operand:
    return apply_layer_norm(builder, x, weight, None, axis, eps, is_rms=True)


def apply_group_norm(
    builder: NetBuilder, x: Operand, weight: Operand | None, bias: Operand | None, group_count: int, eps: float
) -> Operand:
    """Normalize each of `group_count` groups of channels. The weight and the bias are per channel or per group."""
    channel_count = _get_channel_count(x)
    require(
        group_count > 0 and channel_count % group_count == 0,
        f"the number of groups must divide the {channel_count} channels, got {group_count}.",
    )
    if group_count == channel_count:
        return apply_instance_norm(builder, x, weight, bias, eps)
    weight, bias = (_repeat_per_channel(builder, values, group_count, channel_count) for values in (weight, bias))
    settings = {"group": group_count, "eps": eps}
    return _add_sample_norm(builder, "GroupNorm", x, weight, bias, range(1, 2), settings, "group_norm")


def apply_instance_norm(
    builder: NetBuilder, x: Operand, weight: Operand | None, bias: Operand | None, eps: float
) -> Operand:
    settings = {"group": 0, "eps": eps}
    return _add_sample_norm(builder, "GroupNorm", x, weight, bias, range(1, 2), settings, "instance_norm")


def apply_batch_norm(
    builder: NetBuilder,
    x: Operand,
    weight: Operand | None,
    bias: Operand | None,
    running_mean: Operand | None,
    running_var: Operand | None,
    eps: float,
    momentum: float = 0.1,
    use_global_stats: bool | None = None,
) -> Operand:
    """Normalize each channel. `momentum` is the weight of a new batch. `use_global_stats=None` follows the phase."""
    shape, trailing_count = (_get_channel_count(x),), len(get_shape(x)) - 2
    statistics = [] if running_mean is None or running_var is None else [running_mean, running_var]
    if not all(_is_parameter(values, shape) for values in statistics):
        mean, variance = (_append_axes(builder, values, trailing_count) for values in statistics)
        inverse_std = apply_unary(builder, "rsqrt", apply_binary(builder, "add", variance, eps))
        y = apply_binary(builder, "mul", apply_binary(builder, "sub", x, mean), inverse_std)
        return _apply_affine(builder, y, weight, bias, trailing_count)
    affine: list[Operand] = [np.ones(shape) if weight is None else weight, np.zeros(shape) if bias is None else bias]
    has_affine = (weight is not None or bias is not None) and all(_is_parameter(values, shape) for values in affine)
    settings = {
        "eps": eps,
        "momentum": momentum,
        "affine": None if has_affine else False,
        "track_running_stats": None if statistics else False,
        "use_global_stats": use_global_stats if statistics else None,
    }
    y = builder.add_layer("BatchNormalization", [x], settings, affine * has_affine + statistics, operation="batch_norm")
    return y if has_affine else _apply_affine(builder, y, weight, bias, trailing_count)


def _add_sample_norm(
    builder: NetBuilder,
    layer_type: str,
    x: Operand,
    weight: Operand | None,
    bias: Operand | None,
    axes: range,
    settings: Mapping[str, Any],
    operation: str,
) -> Operand:
    shape = get_shape(x)[axes.start : axes.stop]
    has_weight = weight is not None and _is_parameter(weight, shape)
    has_bias = bias is not None and _is_parameter(bias, shape) and (has_weight or weight is None)
    settings = {**settings, "scale_term": None if has_weight else False, "bias_term": None if has_bias else False}
    weights: list[Any] = [weight] * has_weight + [bias] * has_bias
    y = builder.add_layer(layer_type, [x], settings, weights, operation=operation)
    trailing_count = len(get_shape(x)) - axes.stop
    return _apply_affine(builder, y, None if has_weight else weight, None if has_bias else bias, trailing_count)


def _apply_affine(
    builder: NetBuilder, x: Operand, weight: Operand | None, bias: Operand | None, trailing_count: int
) -> Operand:
    """Return `x * weight + bias` as separate layers. Both are constant along the last `trailing_count` axes."""
    for operation, values in (("mul", weight), ("add", bias)):
        if values is not None:
            x = apply_binary(builder, operation, x, _append_axes(builder, values, trailing_count))
    return x


def _append_axes(builder: NetBuilder, values: Operand, count: int) -> Operand:
    return reshape(builder, values, [prod(get_shape(values)), *[1] * count]) if count else values


def _is_parameter(values: Operand, shape: Shape) -> bool:
    """Return whether `values` are stored, and have `shape` except for outer axes of size 1."""
    actual = get_shape(values)
    starts = range(max(len(actual) - len(shape), 0) + 1)
    has_shape = prod(actual) == prod(shape) and any(actual[start:][: len(shape)] == shape for start in starts)
    return has_shape and not isinstance(values, Tensor)


def _get_channel_count(x: Operand) -> int:
    require(len(get_shape(x)) >= 2, f"normalization needs a channel axis, but got {format_shape(get_shape(x))}.")
    return get_shape(x)[1]


def _repeat_per_channel(
    builder: NetBuilder, values: Operand | None, group_count: int, channel_count: int
) -> Operand | None:
    """Return one value for each channel, if `values` has one for each group."""
    if values is None or get_shape(values) != (group_count,):
        return values
    group_size = channel_count // group_count
    if isinstance(values, Weight):
        return Weight(f"{values.key}.per_channel", np.repeat(values.values, group_size), values.trainable)
    repeated = apply_binary(builder, "mul", _append_axes(builder, values, 1), np.ones(group_size))
    return reshape(builder, repeated, [channel_count])

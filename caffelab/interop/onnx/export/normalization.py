"""Converters for normalization, and for factors and offsets that are broadcast."""

from math import prod

import numpy as np

from ....layer_types.batch_normalization import BatchNormalization
from ....layer_types.forks.bn import BN
from ....layer_types.forks.ssd import Normalize
from ....layer_types.local_norms import LRN, MVN
from ....layer_types.normalization import BatchNorm
from ....layer_types.sample_norms import GroupNorm, LayerNorm
from ....layer_types.scale import Bias, Scale
from .writer import FLOAT, LayerWriter, register_converter


def _standardize(
    writer: LayerWriter, x: str, axes: list[int] | range, eps: float, subtracts_mean: bool = True
) -> list[str]:
    """Return `x` normalized along `axes`, then its mean and its variance."""
    mean = writer.reduce("ReduceMean", x, axes) if subtracts_mean else ""
    centered = writer.add("Sub", x, mean) if subtracts_mean else x
    variance = writer.reduce("ReduceMean", writer.add("Mul", centered, centered), axes)
    return [writer.add("Div", centered, writer.add("Sqrt", writer.add("Add", variance, eps))), mean, variance]


def _apply_parameters(writer: LayerWriter, y: str, operators: list[str], indices: range, shape: tuple[int, ...]) -> str:
    """Combine `y` with each of the parameters at `indices`, in `shape`, by its one of `operators`."""
    for operator, index in zip(operators, indices):
        y = writer.add(operator, y, writer.add_parameter(index, shape))
    return y


def _get_channel_shape(writer: LayerWriter) -> tuple[int, ...]:
    return (-1, *[1] * len(writer.shapes[0][2:]))


@register_converter(BatchNorm, BatchNormalization, BN)
def convert_batch_norm(writer: LayerWriter) -> str | list[str]:
    (x,), (shape,), layer = writer.inputs, writer.shapes, writer.layer
    affine = range(len(writer.params))[layer.affine]
    if not layer.uses_stored_statistics:
        y, *statistics = _standardize(writer, x, [0, *range(2, len(shape))], layer.eps)
        y = _apply_parameters(writer, y, ["Mul", "Add"], affine, _get_channel_shape(writer))
        return [y, *map(writer.reshape, statistics, writer.top_shapes[1:])]
    statistics = [
        next((writer.add_parameter(index) for index, param in enumerate(writer.params) if param is values), None)
        or writer.add_constant(values.astype(FLOAT), f"{writer.node.name}.{name}")
        for name, values in zip(("mean", "variance"), layer.get_stored_statistics(writer.params))
    ]
    channel_count = layer.get_channel_count(shape)
    weights = [writer.add_parameter(index, (-1,)) for index in affine]
    identity = [np.ones(channel_count, FLOAT), np.zeros(channel_count, FLOAT)]
    x = writer.reshape(x, (*shape, 1)) if len(shape) == 1 else x
    y = writer.add("BatchNormalization", x, *(weights or identity), *statistics, epsilon=float(layer.eps))
    return writer.reshape(y, shape) if len(shape) == 1 else y


@register_converter(Scale, Bias)
def convert_scale(writer: LayerWriter) -> str:
    y, shape, axes = writer.inputs[0], writer.shapes[0], writer.layer.get_operand_axes(writer.shapes)
    operand_shape = (*shape[axes.start : axes.stop], *[1] * len(shape[axes.stop :])) if axes else ()
    operators = ["Mul", "Add"] if isinstance(writer.layer, Scale) else ["Add"]
    if len(writer.inputs) == 2:
        y = writer.add(operators.pop(0), y, writer.reshape(writer.inputs[1], operand_shape, writer.shapes[1]))
    return _apply_parameters(writer, y, operators, range(len(writer.params)), operand_shape)


def _list_affine_operators(writer: LayerWriter) -> list[str]:
    return ["Mul"] * writer.param.scale_term + ["Add"] * writer.param.bias_term


@register_converter(LayerNorm)
def convert_layer_norm(writer: LayerWriter) -> str:
    (x,), (shape,), param, indices = writer.inputs, writer.shapes, writer.param, range(len(writer.params))
    axes = writer.layer.get_parameter_axes(shape)
    if axes.stop == len(shape) and not param.rms:
        weights = [] if param.scale_term else [np.ones(shape[axes.start :], FLOAT)]
        return writer.add(
            "LayerNormalization", x, *weights, *map(writer.add_parameter, indices), axis=-len(axes), epsilon=param.eps
        )
    y = _standardize(writer, x, axes, param.eps, not param.rms)[0]
    parameter_shape = (*shape[axes.start : axes.stop], *[1] * len(shape[axes.stop :]))
    return _apply_parameters(writer, y, _list_affine_operators(writer), indices, parameter_shape)


@register_converter(GroupNorm)
def convert_group_norm(writer: LayerWriter) -> str:
    (shape,), group_count = writer.shapes, writer.param.group or writer.shapes[0][1]
    groups = writer.reshape(writer.inputs[0], (shape[0], group_count, prod(shape[1:]) // max(group_count, 1)))
    identity = np.ones(group_count, FLOAT), np.zeros(group_count, FLOAT)
    y = writer.reshape(writer.add("InstanceNormalization", groups, *identity, epsilon=writer.param.eps), shape)
    indices = range(len(writer.params))
    return _apply_parameters(writer, y, _list_affine_operators(writer), indices, _get_channel_shape(writer))


@register_converter(MVN)
def convert_mvn(writer: LayerWriter) -> str:
    (x,), axes = writer.inputs, range(1 if writer.param.across_channels else 2, len(writer.shapes[0]))
    centered = writer.add("Sub", x, writer.reduce("ReduceMean", x, axes))
    if not writer.param.normalize_variance:
        return centered
    deviation = writer.add("Sqrt", writer.reduce("ReduceMean", writer.add("Mul", centered, centered), axes))
    return writer.add("Div", centered, writer.add("Add", deviation, writer.param.eps))


@register_converter(LRN)
def convert_lrn(writer: LayerWriter) -> str:
    (x,), layer, param, size = writer.inputs, writer.layer, writer.param, writer.param.local_size
    is_across = layer.axes == (1,)
    # ONNX Runtime's LRN needs positive coefficients, and a window within the channels.
    if is_across and min(param.alpha, param.beta) > 0 and size <= writer.shapes[0][1]:
        return writer.add("LRN", x, size=size, alpha=param.alpha, beta=param.beta, bias=param.k)
    squares, kernel = writer.add("Mul", x, x), [size, 1, 1] if is_across else [size, size]
    squares = writer.add("Unsqueeze", squares, [1]) if is_across else squares
    pads = [length // 2 for length in kernel] * 2
    means = writer.add("AveragePool", squares, kernel_shape=kernel, pads=pads, count_include_pad=1)
    means = writer.add("Squeeze", means, [1]) if is_across else means
    return writer.add("Mul", x, writer.add("Pow", writer.apply_affine(means, param.alpha, layer.k), -param.beta))


@register_converter(Normalize)
def convert_normalize(writer: LayerWriter) -> str:
    (x,), axes = writer.inputs, range(1, len(writer.shapes[0]) if writer.param.across_spatial else 2)
    norm = writer.add("Sqrt", writer.add("Add", writer.reduce("ReduceSumSquare", x, axes), writer.param.eps))
    return writer.add("Mul", writer.add("Div", x, norm), writer.add_parameter(0, _get_channel_shape(writer)))

"""Converters for convolution and pooling. Pads are explicit and sizes round down, whatever the layer's own rule."""

from functools import reduce
from math import prod
from typing import Any

import numpy as np

from ....arrays import Array, Shape
from ....backends.columns import im2col
from ....backends.window import Window
from ....layer_types.base import require
from ....layer_types.convolution import BaseConvolution, Convolution, Deconvolution, Im2col
from ....layer_types.convolution_variants import Col2im, DynamicConvolution, DynamicDeconvolution
from ....layer_types.forks.mobile import ConvolutionDepthwise, DepthwiseConvolution
from ....layer_types.forks.regions import ROIPooling
from ....layer_types.forks.video import NdConvolution, NdPooling
from ....layer_types.nd_pooling import AdaptivePool, AveragePool, MaxPool, get_map_offsets
from ....layer_types.pooling import Pooling
from ....layer_types.pyramid import SPP
from ....layer_types.winograd import Winograd
from .resampling import apply_axis_filters
from .writer import FLOAT, INT64, LayerWriter, register_converter

_LOWEST = float(np.finfo(FLOAT).min)


def _get_window_attributes(window: Window, margins: list[tuple[int, int]]) -> dict[str, Any]:
    pads = [pads[side] for side in range(2) for pads in margins]
    return {
        "kernel_shape": list(window.kernel),
        "strides": list(window.stride),
        "pads": pads if any(pads) else None,
        "dilations": list(window.dilation) if max(window.dilation) > 1 else None,
    }


def _convolve(writer: LayerWriter, layer: BaseConvolution, x: str, params: list[str], weight_shape: Shape) -> str:
    shape, top_shape = writer.shapes[0], writer.top_shapes[0]
    (batch, channels, size), window = layer.split_axes(shape), layer.get_window(shape)
    require(size, "ONNX's convolutions need at least one spatial axis.")
    x, group_count = writer.reshape(x, (prod(batch), channels, *size), shape), layer.get_group_count(weight_shape)
    if layer.is_transposed:
        margins = [(begin, max(end, 0)) for begin, end in zip(window.pad, window.pad_end)]
        extras = [max(-end, 0) for end in window.pad_end]
        attributes = _get_window_attributes(window, margins) | {"group": group_count}
        if all(extra < stride for extra, stride in zip(extras, window.stride)):
            y = writer.add("ConvTranspose", x, *params, output_padding=extras if any(extras) else None, **attributes)
        else:  # More output padding than ONNX allows. It holds only the bias.
            y = writer.add("ConvTranspose", x, params[0], **attributes)
            y = writer.add("Pad", y, [0] * (len(size) + 4) + extras)
            y = (
                writer.add("Add", y, writer.reshape(params[1], (top_shape[len(batch)], *[1] * len(size))))
                if params[1:]
                else y
            )
    else:
        y = writer.add(
            "Conv", x, *params, group=group_count, **_get_window_attributes(window, window.get_margins(size))
        )
    return y if len(batch) == 1 and len(top_shape) == len(shape) else writer.reshape(y, top_shape)


@register_converter(Convolution, Deconvolution, DepthwiseConvolution, ConvolutionDepthwise, NdConvolution, Winograd)
def convert_convolution(writer: LayerWriter) -> list[str]:
    params = list(map(writer.add_parameter, range(len(writer.params))))
    return [_convolve(writer, writer.layer, x, params, writer.params[0].shape) for x in writer.inputs]


@register_converter(DynamicConvolution, DynamicDeconvolution)
def convert_dynamic_convolution(writer: LayerWriter) -> str:
    return _convolve(writer, writer.layer.delegate, writer.inputs[0], writer.inputs[1:], writer.shapes[1])


@register_converter(Im2col)
def convert_im2col(writer: LayerWriter) -> str:
    (shape,), window = writer.shapes, writer.layer.get_window(writer.shapes[0])
    batch, channels, size = writer.layer.split_axes(shape)
    maps = writer.reshape(writer.inputs[0], (prod(batch) * channels, prod(size)))
    indices = im2col(np.arange(1, 1 + prod(size)).reshape(1, *size), window)  # Index 0 is the padding.
    columns = writer.add("Gather", writer.add("Pad", maps, [0, 1, 0, 0]), indices, axis=1)
    return writer.reshape(columns, writer.top_shapes[0])


@register_converter(Col2im)
def convert_col2im(writer: LayerWriter) -> str:
    (shape,), window, size = writer.shapes, writer.layer.window, writer.layer.size
    attributes = _get_window_attributes(window, window.get_margins(size))
    columns = writer.reshape(writer.inputs[0], (*shape[:2], prod(shape[2:])), shape)
    return writer.add("Col2Im", columns, size, attributes.pop("kernel_shape"), **attributes)


def _has_small_margins(window: Window, size: Shape) -> bool:
    return all(max(pads) < length for pads, length in zip(window.get_margins(size), window.kernel))


def _pad_for_pooling(
    writer: LayerWriter, x: str, window: Window, size: Shape, fill: float
) -> tuple[str, dict[str, Any]]:
    """Return `x` and the attributes of its pooling. Pads that reach the kernel size take a Pad node of their own."""
    margins = window.get_margins(size)
    if _has_small_margins(window, size):
        return x, _get_window_attributes(window, margins)
    begin, end = zip(*margins)
    return writer.add("Pad", x, [0, 0, *begin, 0, 0, *end], fill), _get_window_attributes(window, [])


def _pool_average(writer: LayerWriter, x: str, window: Window, size: Shape, divisors: Array) -> str:
    """Return the sum of each window divided by its element of `divisors`."""
    if window.kernel == size and not window.has_padding and divisors.ravel().tolist() == [window.taps]:
        return writer.add("GlobalAveragePool", x)
    padded, attributes = _pad_for_pooling(writer, x, window, size, 0)
    inside_counts = reduce(np.multiply.outer, (np.sum(mask, 1) for mask in _mask_taps(window, size)))
    if (divisors != window.taps).any() and padded == x and np.array_equal(divisors, inside_counts):
        return writer.add("AveragePool", x, **attributes)
    y = writer.add("AveragePool", padded, count_include_pad=1, **attributes)
    return y if (divisors == window.taps).all() else writer.add("Mul", y, (window.taps / divisors).astype(FLOAT))


def _mask_taps(window: Window, size: Shape) -> list[Array]:
    """Return for each axis a mask, over windows × taps, of those that read the input and not its padding."""
    axes = zip(size, window.get_output_size(size), window.kernel, window.stride, window.pad, window.dilation)
    return [
        ((indices := np.arange(count)[:, None] * stride - pad + np.arange(kernel) * dilation) >= 0) & (indices < length)
        for length, count, kernel, stride, pad, dilation in axes
    ]


def _pool_maximum(
    writer: LayerWriter, x: str, window: Window, size: Shape, top_count: int = 1, **options: Any
) -> list[str]:
    """Return the maxima, and if `top_count` is 2, their flat indices in the whole input."""
    if top_count == 1 and window.kernel == size and not window.has_padding and max(window.dilation) == 1:
        return [writer.add("GlobalMaxPool", x)]
    padded, attributes = _pad_for_pooling(writer, x, window, size, _LOWEST)
    require(padded == x or top_count == 1, "ONNX gives no indices for windows with this much padding.")
    return writer.add_multi_output("MaxPool", top_count, padded, **attributes, **options)


def _pool(writer: LayerWriter, layer: Pooling, top_count: int = 1) -> list[str]:
    (x,), (shape,), window = writer.inputs, writer.shapes, layer.get_window(writer.shapes[0])
    require(not layer.is_stochastic, "it draws random numbers. Open the net in the TEST phase.")
    size, output_size = shape[2:], window.get_output_size(shape[2:])
    if layer.method == "MAX":
        y, *indices = _pool_maximum(writer, x, window, size, top_count)
        return [y, *(writer.cast(writer.add("Mod", flat, np.int64(prod(size))), FLOAT) for flat in indices)]
    if layer.method == "AVE":
        return [_pool_average(writer, x, window, size, layer.compute_divisors(shape).reshape(output_size))]
    squares, sums = (
        _pool_average(writer, terms, window, size, np.ones(output_size)) for terms in (writer.add("Mul", x, x), x)
    )
    return [writer.add("Div", squares, writer.add("Add", sums, float(np.finfo(FLOAT).tiny)))]


@register_converter(Pooling, NdPooling)
def convert_pooling(writer: LayerWriter) -> list[str]:
    return _pool(writer, writer.layer, len(writer.top_shapes))


@register_converter(SPP)
def convert_pyramid(writer: LayerWriter) -> str:
    levels = [_pool(writer, level)[0] for level in writer.layer.levels]
    return writer.add("Concat", *(writer.add("Flatten", y) for y in levels), axis=1) if levels[1:] else levels[0]


@register_converter(MaxPool)
def convert_max_pool(writer: LayerWriter) -> list[str]:
    (shape,), param, dtype = writer.shapes, writer.param, writer.top_dtypes[0]
    window, order = writer.layer.get_window(shape), int(param.column_major) or None
    if dtype != FLOAT or (len(writer.top_shapes) == 2 and not _has_small_margins(window, shape[2:])):
        return _gather_maxima(writer, writer.inputs[0])
    (x,) = writer.inputs
    y, *indices = _pool_maximum(writer, x, window, shape[2:], len(writer.top_shapes), storage_order=order)
    if indices and not param.index_scope:
        indices = [writer.add("Mod", *indices, np.int64(prod(shape[2:])))]
    return [y, *indices]


@register_converter(AveragePool)
def convert_average_pool(writer: LayerWriter) -> str:
    (shape,), filters = writer.shapes, writer.layer.get_filters(writer.shapes[0])
    # A window's weights are the reciprocal of its divisor. They are all 0 if it reads only padding.
    weights = (
        axis_filter.weights[np.arange(len(axis_filter.weights)), abs(axis_filter.weights).argmax(1)]
        for axis_filter in filters.values()
    )
    divisors = reduce(np.multiply.outer, (np.rint(1 / np.where(values, values, 1)) for values in weights))
    return _pool_average(writer, writer.get_input(0, FLOAT), writer.layer.get_window(shape), shape[2:], divisors)


@register_converter(AdaptivePool)
def convert_adaptive_pool(writer: LayerWriter) -> list[str]:
    (shape,), layer, top_count = writer.shapes, writer.layer, len(writer.top_shapes)
    x, size, pooled = writer.get_input(0, writer.top_dtypes[0]), shape[2:], writer.top_shapes[0][2:]
    if top_count == 1 and writer.top_dtypes[0] == FLOAT and not np.mod(size, pooled).any():
        window = Window.from_sizes(kernel := np.floor_divide(size, pooled).tolist(), kernel)
        if layer.method == "MAX":
            return _pool_maximum(writer, x, window, size)
        return [_pool_average(writer, x, window, size, np.full(pooled, window.taps))]
    if layer.method == "AVE":
        return [apply_axis_filters(writer, x, len(shape), layer.get_filters(shape))]
    return _gather_maxima(writer, x)


def _gather_maxima(writer: LayerWriter, x: str) -> list[str]:
    """Return the tops of a SeparablePooling by gathering each window, where MaxPool cannot give them."""
    (shape,), layer, pooled = writer.shapes, writer.layer, writer.top_shapes[0][2:]
    # The flat indices of each window's elements in row-major order, so that the first maximum is found.
    table = np.zeros((), INT64)
    for axis, axis_filter in layer.get_filters(shape).items():
        table = np.add.outer(table * shape[axis], axis_filter.indices)
    table = table.transpose(*range(0, table.ndim, 2), *range(1, table.ndim, 2)).reshape(*pooled, -1)
    windows = writer.add("Gather", writer.reshape(x, (*shape[:2], prod(shape[2:]))), table, axis=2)
    maxima = writer.reduce("ReduceMax", windows, [-1], keep_dims=False)
    if len(writer.top_shapes) == 1:
        return [maxima]
    starts = np.arange(prod(pooled)).reshape(pooled) * np.size(table, -1)
    entries = writer.add("Add", writer.add("ArgMax", windows, axis=-1, keepdims=0), starts)
    indices = writer.add("Gather", layer.reorder_indices(table.ravel(), shape), entries)
    if layer.has_tensor_indices():
        indices = writer.add("Add", indices, get_map_offsets(np, shape))
    return [maxima, indices]


@register_converter(ROIPooling)
def convert_roi_pooling(writer: LayerWriter) -> str:
    (x, regions), shape = writer.inputs, writer.shapes[1]
    attributes = {"pooled_shape": list(writer.layer.grid), "spatial_scale": writer.param.spatial_scale}
    return writer.add("MaxRoiPool", x, writer.reshape(regions, (shape[0], 5), shape), **attributes)

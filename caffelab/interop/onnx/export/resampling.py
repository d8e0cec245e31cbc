"""Converters for resizing, padding, unpooling and sampling."""

from collections.abc import Mapping
from math import prod

import numpy as np

from ....layer_types.axis_filters import AxisFilter
from ....layer_types.forks.resizing import Interp, Upsample
from ....layer_types.grid_sample import GridSample
from ....layer_types.nd_pooling import MaxUnpool
from ....layer_types.resize import Resize
from ....layer_types.slicing import Pad
from .writer import FLOAT, INT64, LayerWriter, register_converter

# What runtimes agree on. Any other resizing is written out as its filters.
_NATIVE_RANKS = {"LINEAR": (4, 5), "CUBIC": (4,)}
_NATIVE_COORDINATES = ("HALF_PIXEL", "ALIGN_CORNERS", "ASYMMETRIC", "PYTORCH_HALF_PIXEL")


def apply_axis_filters(writer: LayerWriter, x: str, rank: int, filters: Mapping[int, AxisFilter]) -> str:
    """Return `x` with each filter applied as a Gather and a weighted sum, which is exact in any runtime."""
    for axis, axis_filter in filters.items():
        if axis_filter.is_selection:
            x = writer.add("Gather", x, axis_filter.indices[:, 0], axis=axis)
        else:
            weights = axis_filter.weights.astype(FLOAT).reshape(*axis_filter.weights.shape, *[1] * (rank - 1 - axis))
            terms = writer.add("Mul", writer.add("Gather", x, axis_filter.indices, axis=axis), weights)
            x = writer.reduce("ReduceSum", terms, [axis + 1], keep_dims=False)
    return x


def _repeat_pixels(writer: LayerWriter, x: str, factors: list[int]) -> str:
    attributes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return writer.add("Resize", x, None, np.array(factors, FLOAT), **attributes)


def _resize_maps(writer: LayerWriter, x: str, **attributes: object) -> str:
    """Return `x` resized to the spatial size of the top."""
    top_shape = writer.top_shapes[0]
    sizes = writer.add("Concat", writer.add("Shape", x, end=2), top_shape[2:], axis=0)
    return writer.add("Resize", x, None, None, sizes, **attributes)


@register_converter(Resize)
def convert_resize(writer: LayerWriter) -> str:
    (shape,), layer, param = writer.shapes, writer.layer, writer.param
    x, axes = writer.get_input(0, writer.top_dtypes[0]), layer.get_resized_axes(shape)
    is_standard = layer.coordinates in _NATIVE_COORDINATES and min(axes) >= 2 and writer.top_dtypes[0] == FLOAT
    has_exact_scales = all(axis.scale == axis.size / axis.length for axis in axes.values())
    if is_standard and layer.mode == "NEAREST":
        factors = [size // length for size, length in zip(writer.top_shapes[0], shape) if length]
        if len(factors) == len(shape) and all(
            np.array_equal(layer.find_nearest_indices(axis), np.arange(axis.length).repeat(factors[index]))
            for index, axis in axes.items()
        ):
            return _repeat_pixels(writer, x, factors)
    elif is_standard and has_exact_scales and not param.antialias and len(shape) in _NATIVE_RANKS[layer.mode]:
        attributes = {"mode": layer.mode.lower(), "coordinate_transformation_mode": layer.coordinates.lower()}
        if layer.mode == "CUBIC":
            attributes |= {"cubic_coeff_a": param.cubic_coefficient, "exclude_outside": int(param.exclude_outside)}
        return _resize_maps(writer, x, **attributes)
    y = apply_axis_filters(writer, x, len(shape), layer.get_filters(shape))
    for is_outside in layer.list_outside_masks(shape):
        y = writer.add("Where", is_outside, np.array(param.extrapolation_value).astype(writer.top_dtypes[0]), y)
    return y


@register_converter(Interp)
def convert_interp(writer: LayerWriter) -> str:
    crop = slice(-writer.param.pad_beg, writer.param.pad_end or None)
    x = writer.slice_axes(writer.inputs[0], {2: crop, 3: crop})
    return _resize_maps(writer, x, mode="linear", coordinate_transformation_mode="align_corners")


def _unpool(writer: LayerWriter, is_per_map: bool) -> str:
    """Return a top of zeros with the first bottom at the flat indices in the second."""
    (shape, _), (top_shape,) = writer.shapes, writer.top_shapes
    row_axis_count = 2 if is_per_map else 0
    rows = (*shape[:row_axis_count], prod(shape[row_axis_count:]))
    values, indices = (writer.reshape(x, rows) for x in (writer.inputs[0], writer.get_input(1, INT64)))
    zeros = writer.add(
        "ConstantOfShape",
        writer.add("Concat", writer.add("Shape", values, end=-1), [prod(top_shape[row_axis_count:])], axis=0),
    )
    return writer.reshape(writer.add("ScatterElements", zeros, indices, values, axis=-1), top_shape)


@register_converter(Upsample)
def convert_upsample(writer: LayerWriter) -> str:
    if writer.layer.is_unpooling:
        return _unpool(writer, is_per_map=True)
    return _repeat_pixels(writer, writer.inputs[0], [1, 1, *writer.layer.scales])


@register_converter(MaxUnpool)
def convert_max_unpool(writer: LayerWriter) -> str:
    return _unpool(writer, is_per_map=not writer.param.index_scope)


@register_converter(GridSample)
def convert_grid_sample(writer: LayerWriter) -> str:
    layer, align_corners = writer.layer, int(writer.param.align_corners)
    attributes = {"mode": layer.mode.lower(), "padding_mode": layer.padding.lower(), "align_corners": align_corners}
    return writer.add("GridSample", *writer.inputs, **attributes)


@register_converter(Pad)
def convert_pad(writer: LayerWriter) -> str:
    (shape,), layer = writer.shapes, writer.layer
    crop, margins = layer.split_pads(shape)
    y = writer.slice_axes(
        writer.inputs[0], {axis: part for axis, part in enumerate(crop) if part != slice(0, shape[axis])}
    )
    lengths = [part.stop - part.start for part in crop]
    if layer.mode == "constant" or all(max(margin) < length for margin, length in zip(margins, lengths) if any(margin)):
        begin, end = zip(*margins)
        value = np.array(writer.param.value).astype(writer.top_dtypes[0]) if writer.param.value else None
        return writer.add("Pad", y, [*begin, *end], value, mode=layer.mode)
    for axis, (length, margin) in enumerate(zip(lengths, margins)):  # Runtimes reflect or wrap only once.
        y = writer.add("Gather", y, layer.find_source_indices(length, margin), axis=axis) if any(margin) else y
    return y

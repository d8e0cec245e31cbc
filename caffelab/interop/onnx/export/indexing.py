"""Converters for the layers that slice, gather or scatter."""

from math import prod

import numpy as np

from ....layer_types import gathering, lookup
from ....layer_types.crop import Crop
from ....layer_types.forks.rearranging import CropCenter
from ....layer_types.slicing import Roll, SliceAssign, StridedSlice
from .writer import BOOL, INT64, LayerWriter, register_converter


@register_converter(Crop, CropCenter)
def convert_crop(writer: LayerWriter) -> str:
    axes = enumerate(zip(writer.layer.get_slices(writer.shapes), writer.shapes[0]))
    return writer.slice_axes(
        writer.inputs[0], {axis: part for axis, (part, length) in axes if part != slice(0, length)}
    )


@register_converter(StridedSlice)
def convert_strided_slice(writer: LayerWriter) -> str:
    (shape,), index = writer.shapes, writer.layer.get_index(writer.shapes[0])
    # ONNX clamps the start of a reversed slice differently, which matters only if the slice is empty.
    slices = {
        axis: part if (part.step or 1) > 0 or range(shape[axis])[part] else slice(0, 0)
        for axis, part in enumerate(index)
        if isinstance(part, slice)
    }
    y = writer.slice_axes(writer.inputs[0], slices)
    for axis in sorted(set(range(len(shape))) - slices.keys(), reverse=True):
        y = writer.add("Gather", y, np.int64(index[axis]), axis=axis)
    return y


@register_converter(SliceAssign)
def convert_slice_assign(writer: LayerWriter) -> str:
    (shape, _), index = writer.shapes, writer.layer.get_index(writer.shapes[0])
    updates, is_assigned = writer.get_input(1, writer.top_dtypes[0]), np.ones((1,) * len(shape), BOOL)
    sizes = [
        1 if part == slice(None) else size
        for part, size in zip((p for p in index if isinstance(p, slice)), writer.layer.get_sliced_shape(shape))
    ]
    if 0 in sizes:
        return writer.inputs[0]
    updates = writer.add("Expand", updates, sizes)
    if dropped := [axis for axis, part in enumerate(index) if isinstance(part, int)]:
        updates = writer.add("Unsqueeze", updates, dropped)
    # The updates are spread to their positions along each sliced axis, and a mask selects them.
    for axis, part in enumerate(index):
        if part != slice(None):
            sources, positions = np.full(shape[axis], -1), np.atleast_1d(np.arange(shape[axis])[part])
            sources[positions] = range(len(positions))
            updates = writer.add("Gather", updates, sources, axis=axis)
            is_assigned = is_assigned & (sources >= 0).reshape(-1, *[1] * (len(shape) - 1 - axis))
    return writer.select(is_assigned, updates, writer.inputs[0], writer.top_dtypes[0])


@register_converter(Roll)
def convert_roll(writer: LayerWriter) -> str:
    (y,), (shape,) = writer.inputs, writer.shapes
    for axis, shift in writer.layer.get_shifts(shape).items():
        start = -shift % max(shape[axis], 1)
        y = writer.add(
            "Concat", *(writer.slice_axes(y, {axis: part}) for part in (slice(start, None), slice(start))), axis=axis
        )
    return y


@register_converter(gathering.Gather, gathering.GatherElements)
def convert_gather(writer: LayerWriter) -> str:
    return writer.add(type(writer.layer).__name__, writer.inputs[0], writer.get_input(1, INT64), axis=writer.param.axis)


@register_converter(gathering.GatherND)
def convert_gather_nd(writer: LayerWriter) -> str:
    return writer.add(
        "GatherND", writer.inputs[0], writer.get_input(1, INT64), batch_dims=writer.param.batch_axis_count
    )


@register_converter(gathering.ScatterElements, gathering.ScatterND)
def convert_scatter(writer: LayerWriter) -> str:
    arguments = writer.inputs[0], writer.get_input(1, INT64), writer.get_input(2, writer.top_dtypes[0])
    attributes = {"axis": getattr(writer.param, "axis", None), "reduction": writer.layer.reduction.lower()}
    return writer.add(type(writer.layer).__name__, *arguments, **attributes)


@register_converter(lookup.Embed)
def convert_embed(writer: LayerWriter) -> str:
    y = writer.add("Gather", writer.add_parameter(0), writer.get_input(0, INT64))
    return writer.add("Add", y, writer.add_parameter(1)) if writer.param.bias_term else y


@register_converter(lookup.BatchReindex)
def convert_batch_reindex(writer: LayerWriter) -> str:
    return writer.add("Gather", writer.inputs[0], writer.get_input(1, INT64))


@register_converter(lookup.Filter)
def convert_filter(writer: LayerWriter) -> list[str]:
    is_selected = writer.reshape(writer.get_input(-1, BOOL), (prod(writer.shapes[-1]),))
    return [writer.add("Compress", x, is_selected, axis=0) for x in writer.inputs[:-1]]

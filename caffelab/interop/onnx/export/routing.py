"""Converters for the layers that reshape, join, split, repeat or supply values."""

from itertools import pairwise
from math import prod

import numpy as np

from ....layer_types import copying, routing, shaping
from ....layer_types.all_pass import AllPass
from ....layer_types.base import Run
from ....layer_types.batch import FixedBatch, FixedSize, RepeatBatch
from ....layer_types.choices import get_choice
from ....layer_types.constants import Cast, Constant
from ....layer_types.forks.rearranging import Permute, Reorg, ShuffleChannel
from ....layer_types.forks.ssd import PriorBox
from .writer import FLOAT, LayerWriter, register_converter


@register_converter(routing.Split, copying.Identity, AllPass, FixedBatch, FixedSize)
def convert_identity(writer: LayerWriter) -> list[str]:
    return writer.inputs * len(writer.top_shapes)


@register_converter(routing.ParameterLayer, Constant)
def convert_stored_values(writer: LayerWriter) -> str:
    return writer.add_parameter(0)


@register_converter(PriorBox)
def convert_prior_box(writer: LayerWriter) -> str:
    (priors,) = writer.layer.forward(Run([np.broadcast_to(0, shape) for shape in writer.shapes], []))
    return writer.add_constant(priors.astype(FLOAT), f"{writer.node.name}.priors")


@register_converter(Cast)
def convert_cast(writer: LayerWriter) -> str:
    return writer.get_input(0, writer.top_dtypes[0])


@register_converter(shaping.Reshape, shaping.Flatten)
def convert_reshape(writer: LayerWriter) -> str:
    return writer.reshape(writer.inputs[0], writer.top_shapes[0])


@register_converter(Permute)
def convert_permute(writer: LayerWriter) -> str:
    order = writer.layer.get_axis_order(writer.shapes[0])
    return writer.add("Transpose", writer.get_input(0, writer.top_dtypes[0]), perm=order or None)


@register_converter(routing.Concat)
def convert_concat(writer: LayerWriter) -> str:
    parts = (writer.get_input(index, writer.top_dtypes[0]) for index in range(len(writer.inputs)))
    return writer.add("Concat", *parts, axis=writer.layer.axis)


@register_converter(routing.Slice)
def convert_slice(writer: LayerWriter) -> list[str]:
    count, axis = len(writer.top_shapes), writer.layer.axis
    if not writer.param.slice_point:
        return writer.add_multi_output("Split", count, *writer.inputs, axis=axis, num_outputs=count)
    sizes = [stop - start for start, stop in pairwise(writer.layer.get_bounds(writer.shapes[0]))]
    return writer.add_multi_output("Split", count, *writer.inputs, sizes, axis=axis)


@register_converter(shaping.Tile)
def convert_tile(writer: LayerWriter) -> str:
    counts = [1] * len(writer.shapes[0])
    counts[writer.param.axis] = writer.param.tiles
    return writer.add("Tile", *writer.inputs, counts)


@register_converter(RepeatBatch)
def convert_repeat_batch(writer: LayerWriter) -> str:
    (x, reference), rank = writer.inputs, len(writer.shapes[0])
    axis = writer.param.axis % rank
    counts = writer.add("Pad", writer.add("Shape", reference, end=1), [axis, rank - 1 - axis], np.int64(1))
    return writer.add("Tile", x, counts)


@register_converter(copying.Expand)
def convert_expand(writer: LayerWriter) -> str:
    return writer.add("Expand", *writer.inputs, list(writer.param.dim))


@register_converter(copying.Repeat)
def convert_repeat(writer: LayerWriter) -> str:
    single, repeated = writer.layer.get_split_shapes(writer.shapes[0])
    counts = [1 if size == length else size for length, size in zip(single, repeated)]
    return writer.reshape(writer.add("Expand", writer.reshape(writer.inputs[0], single), counts), writer.top_shapes[0])


def _permute_blocks(writer: LayerWriter, split_shape: tuple[int, ...], order: tuple[int, ...]) -> str:
    """Return the bottom reshaped to `split_shape`, transposed by `order`, and reshaped to the top."""
    blocks = writer.reshape(writer.get_input(0, writer.top_dtypes[0]), split_shape)
    return writer.reshape(writer.add("Transpose", blocks, perm=list(order)), writer.top_shapes[0])


@register_converter(copying.DepthToSpace, copying.SpaceToDepth)
def convert_block_rearrangement(writer: LayerWriter) -> str:
    (shape,), layer, size = writer.shapes, writer.layer, writer.param.block_size
    if layer.is_to_space and len(shape) == 4 and writer.dtypes[0] == FLOAT:
        return writer.add("DepthToSpace", *writer.inputs, blocksize=size, mode=get_choice(writer.param, "mode"))
    return _permute_blocks(writer, *layer.get_permutation(shape, layer.is_to_space))


@register_converter(ShuffleChannel)
def convert_shuffle_channel(writer: LayerWriter) -> str:
    (shape,), group_count = writer.shapes, writer.param.group
    return _permute_blocks(writer, (shape[0], group_count, shape[1] // group_count, prod(shape[2:])), (0, 2, 1, 3))


@register_converter(Reorg)
def convert_reorg(writer: LayerWriter) -> str:
    (batch, channels, height, width), step = writer.shapes[0], writer.param.stride
    if writer.param.reverse:
        return _permute_blocks(writer, (batch, step, step, channels // step**2, height, width), (0, 3, 4, 1, 5, 2))
    return _permute_blocks(writer, (batch, channels // step**2, height, step, width, step), (0, 3, 5, 1, 2, 4))

"""Tracing channels and positions through a graph, by what each layer declares."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from ..arrays import Array, Shape
from ..layer_types.base import ArrayLayer, is_built_in_module
from ..layer_types.mappings import SAME_POSITION, ChannelMap, ChannelRelation, CoordinateMap, count_channels
from ..machine import check_array
from .graph import Graph
from .node import Node, Shapes, Value

_INDEX_BITS = 36  # of a channel ID; the higher bits hold the key of the node that produces the channel


class ChannelSpan(NamedTuple):
    """Consecutive channels of the value in which they originate."""

    source: Value
    first: int
    size: int


def get_channel_maps(node: Node, shapes: Shapes) -> Sequence[ChannelMap | None]:
    """Return the node's ChannelMap for each top. All are None if the shape of a bottom or a top is unknown."""
    if not node.bottoms or not all(value in shapes for value in node.bottoms + node.tops):
        return [None] * len(node.tops)
    bottoms, tops = [shapes[value] for value in node.bottoms], [shapes[value] for value in node.tops]
    for shape in tops:  # An empty blob can have billions of channels.
        check_array((8, *shape[1:2]), np.int64, "Matching its channels")
    maps = [*node.layer.map_channels(bottoms, tops), *[None] * len(tops)]
    return [
        mapping if mapping and len(mapping.indices) == count_channels(top) else None for mapping, top in zip(maps, tops)
    ]


def trace_channels(
    graph: Graph, shapes: Shapes, should_follow: Callable[[ChannelRelation, Array], bool] | None = None
) -> dict[Value, Array]:
    """Return an ID for each channel of each value. Corresponding channels have equal IDs, which survive edits.

    `should_follow(relation, bottom_ids)` may reject a layer's ChannelMap, which gives that top new IDs.
    """
    ids: dict[Value, Array] = {}
    for node in graph.nodes:
        if (
            not should_follow
            and node.layer.is_elementwise
            and node.layer.is_built_in
            and len(node.bottoms) == len(node.tops) == 1
        ):
            bottom, top = node.bottoms[0], node.tops[0]
            if bottom in ids and shapes.get(top) == shapes[bottom]:  # Most layers, and each edit traces them twice.
                ids[top] = ids[bottom]
                continue
        next_id = node.key << _INDEX_BITS
        for top, mapping in zip(node.tops, get_channel_maps(node, shapes)):
            if top not in shapes:
                continue
            count = count_channels(shapes[top])
            if mapping and (not should_follow or should_follow(mapping.relation, ids[node.bottoms[0]])):
                ids[top] = _select_channels([ids[bottom] for bottom in node.bottoms], mapping.indices)
            else:
                check_array((8, count), np.int64, "Matching its channels")
                ids[top] = np.arange(next_id, next_id + count)
            next_id += count
    return ids


def find_channel_spans(graph: Graph, shapes: Shapes) -> dict[Value, list[ChannelSpan]]:
    """Return the origins of the channels of each value that has a channel axis, in order."""

    def keeps_origin(relation: ChannelRelation, ids: Array) -> bool:
        # Pooled maps are new features, as at the start of a block, unless they have several origins.
        return relation == "preserved" or (relation == "resampled" and bool((np.diff(ids) != 1).any()))

    ids = trace_channels(graph, shapes, keeps_origin)
    spans: dict[Value, list[ChannelSpan]] = {}
    cached: dict[int, list[ChannelSpan]] = {}  # by array identity, which elementwise layers preserve
    producers = {node.key: node for node in graph.nodes}

    def create_span(first_id: int, size: int) -> list[ChannelSpan]:
        key, index = divmod(first_id, 1 << _INDEX_BITS)
        result = []
        for top in filter(ids.__contains__, producers[key].tops):  # A range of IDs can cross tops.
            start, stop = max(index, 0), min(index + size, len(ids[top]))
            result += [ChannelSpan(top, start, stop - start)] * (start < stop)
            index -= len(ids[top])
        return result

    for value, array in ids.items():
        if len(shapes[value]) > 1:
            if id(array) not in cached:
                bounds = [0, *(np.flatnonzero(np.diff(array) != 1) + 1).tolist(), len(array)] if len(array) else []
                cached[id(array)] = [s for a, b in pairwise(bounds) for s in create_span(int(array[a]), b - a)]
            spans[value] = cached[id(array)] or [ChannelSpan(value, 0, 0)]
    return spans


def get_coordinate_maps(node: Node, top: Value, shapes: Shapes) -> list[CoordinateMap | None]:
    """Return, for each bottom, the map from the positions of `top`: the declared one, or one inferred from shapes."""
    if not all(value in shapes for value in node.bottoms):
        return [None] * len(node.bottoms)
    bottoms, top_shape = [shapes[value] for value in node.bottoms], shapes[top]
    declared, maps = node.layer.map_coordinates(bottoms), list[CoordinateMap | None]()
    for index, shape in enumerate(bottoms):
        mapping = declared[index] if index < len(declared) else SAME_POSITION
        maps.append(mapping if mapping and _fits_shapes(mapping, shape, top_shape) else None)
    is_resized = bottoms and len(bottoms[0]) == len(top_shape) and all(top_shape) and not any(maps)
    if is_resized and not declared and node.layer.family == "custom":
        maps[0] = CoordinateMap.from_sizes(bottoms[0][2:], top_shape[2:])
    return maps


def project_mask(node: Node, mask: Array, shapes: Shapes) -> list[Array | None] | None:
    """Return a mask for each bottom of the elements that the true elements of `mask`, on the first top, read.

    A mask has its value's shape, but size 1 on the batch axis, and on the channel axis if all channels are alike.
    The result is None if the layer's declarations do not determine it.
    """
    layer, bottoms, top = node.layer, [shapes[value] for value in node.bottoms], shapes[node.tops[0]]
    if layer.is_elementwise:
        return [mask] * len(bottoms) if set(bottoms) == {top} else None
    maps, layout = get_coordinate_maps(node, node.tops[0], shapes), layer.get_filter_layout(bottoms)
    if _inherits_coordinate_map(layer) or len(top) < 2 or (layout and len(bottoms) > 1):
        return None
    if (parts := _project_channels(node, mask, shapes)) is None:
        return None
    masks: list[Array | None] = []
    for shape, mapping, part in zip(bottoms, maps, parts):
        if not mapping or mapping.axis not in (None, 2):
            return None
        if (projected := mapping.project_mask(part, shape[2:])) is None:
            return None
        if 1 < projected.shape[1] < shape[1]:  # one entry for each group
            projected = projected.repeat(shape[1] // projected.shape[1], axis=1)
        masks.append(projected if projected.any() else None)
    return masks


def _project_channels(node: Node, mask: Array, shapes: Shapes) -> list[Array] | None:
    """Return for each bottom a mask of the top's spatial size, with an entry for each channel, each group, or all."""
    bottoms = [shapes[value] for value in node.bottoms]
    if mask.shape[1] == 1 and count_channels(shapes[node.tops[0]]) > 1:
        return [mask] * len(bottoms)
    if layout := node.layer.get_filter_layout(bottoms):
        group_count = layout.group_count if layout.channel_axis % mask.ndim == 1 else 1
        return [np.asarray(mask.reshape(len(mask), group_count, -1, *mask.shape[2:]).any(axis=2))]
    mapping = get_channel_maps(node, shapes)[0]
    if not mapping or mapping.relation == "derived":
        # Only its backward can tell which channels it reads. Without one, it may read any.
        return None if node.layer.has_gradient(0) else [np.asarray(mask.any(axis=1, keepdims=True))] * len(bottoms)
    bounds = list(accumulate(map(count_channels, bottoms)))
    combined = np.zeros((1, bounds[-1], *mask.shape[2:]), bool)
    for channel in np.flatnonzero(mask.reshape(mask.shape[1], -1).any(axis=1)).tolist():
        combined[:, mapping.indices[channel]] |= mask[:, channel]
    return np.split(combined, bounds[:-1], axis=1)


def _select_channels(arrays: list[Array], indices: Sequence[int] | Array) -> Array:
    if isinstance(indices, range) and indices == range(len(arrays[0])):
        return arrays[0]
    if isinstance(indices, range) and indices == range(sum(map(len, arrays))):
        return np.concatenate(arrays)
    if isinstance(indices, range):
        indices = np.arange(indices.start, indices.stop, indices.step)
    return np.concatenate(arrays)[np.asarray(indices, int)]


def _fits_shapes(mapping: CoordinateMap, bottom: Shape, top: Shape) -> bool:
    """Whether the spatial axes that `mapping` does not cover have equal sizes."""
    return len(bottom) == len(top) and bottom[2 : mapping.axis] == top[2 : mapping.axis]


def _inherits_coordinate_map(layer: ArrayLayer) -> bool:
    """Whether it is a user's subclass with a built-in class's map, so that its forward may read other positions."""
    return not layer.is_built_in and is_built_in_module(type(layer).map_coordinates.__module__)

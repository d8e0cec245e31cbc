"""Matches channels across an edit, so that weights stay with the channels that they were trained on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from ..arrays import Array, Shape
from ..graph.geometry import trace_channels
from ..graph.graph import Graph
from ..graph.node import Node, Shapes, Value
from ..layer_types.mappings import FilterLayout, count_channels
from ..machine import check_array


@dataclass(frozen=True)
class ChannelContext:
    """What weight transfer needs to know about one node."""

    bottom_shape: Shape  # before any flattening
    input_ids: Array  # of the channels
    output_ids: Array
    filter_layouts: dict[str, FilterLayout]  # by the name of the parameter that holds filters
    gate_count: int


class ChannelTracer:
    """The channel IDs of one graph. Most edits move no channels, and a channel's ID is then just its index."""

    def __init__(self, graph: Graph, get_shapes: Callable[[], Shapes], moves_channels: bool) -> None:
        self._graph, self._get_shapes, self._moves_channels = graph, get_shapes, moves_channels
        self._contexts: dict[Node, ChannelContext] = {}

    def get_signature(self, node: Node) -> list[bytes]:
        """Return a value that is equal for two nodes if they have the same input and output channels."""
        return [self._ids[value].tobytes() if value in self._ids else b"" for value in node.bottoms + node.tops]

    def get_context(self, node: Node) -> ChannelContext:
        if node not in self._contexts:
            self._contexts[node] = self._create_context(node)
        return self._contexts[node]

    def _create_context(self, node: Node) -> ChannelContext:
        shapes = self._shapes
        bottom, top = (next(iter(values), None) for values in (node.bottoms, node.tops))
        while bottom and bottom.producer.layer.is_flatten:
            bottom = bottom.producer.bottoms[0]
        is_shaped = node.bottoms and all(value in shapes for value in node.bottoms)
        layout = node.layer.get_filter_layout([shapes[value] for value in node.bottoms]) if is_shaped else None
        return ChannelContext(
            shapes.get(bottom, ()) if bottom else (),
            self._get_channel_ids(bottom),
            self._get_channel_ids(top),
            {node.parameters[0].name: layout} if layout and node.parameters else {},
            node.layer.gate_count,
        )

    @cached_property
    def _shapes(self) -> Shapes:
        return self._get_shapes()

    @cached_property
    def _ids(self) -> dict[Value, Array]:
        return trace_channels(self._graph, self._shapes) if self._moves_channels else {}

    def _get_channel_ids(self, value: Value | None) -> Array:
        if value in self._ids:
            return self._ids[value]
        channel_count = count_channels(self._shapes.get(value, ())) if value else 0
        check_array((8, channel_count), np.int64, "Matching its channels")  # An empty blob can have billions.
        return np.arange(channel_count)


def match_channels(new_ids: Array, old_ids: Array) -> Array:
    """Return for each new channel the index of the old one with its ID, or -1. Unmatched channels pair up in order."""
    return _match_serialized_ids(*(np.asarray(ids, np.int64).tobytes() for ids in (new_ids, old_ids))).copy()


@lru_cache(maxsize=4)  # The parameters of consecutive layers, such as BatchNorm and Scale, have the same IDs.
def _match_serialized_ids(new_bytes: bytes, old_bytes: bytes) -> Array:
    new_ids, old_ids = np.frombuffer(new_bytes, np.int64), np.frombuffer(old_bytes, np.int64)
    if new_bytes == old_bytes:
        return np.arange(len(new_ids))
    matches = np.full(len(new_ids), -1)
    if not len(old_ids):
        return matches
    new_order, old_order = np.argsort(new_ids, kind="stable"), np.argsort(old_ids, kind="stable")
    sorted_ids = new_ids[new_order]
    occurrences = np.arange(len(new_ids)) - np.searchsorted(sorted_ids, sorted_ids)  # A Concat can repeat a channel.
    positions = np.searchsorted(old_ids[old_order], sorted_ids) + occurrences
    candidates = old_order[positions.clip(max=len(old_ids) - 1)]
    matches[new_order] = np.where((positions < len(old_ids)) & (old_ids[candidates] == sorted_ids), candidates, -1)
    is_unused = np.ones(len(old_ids), bool)
    is_unused[matches[matches >= 0]] = False
    unmatched, unused = np.flatnonzero(matches < 0), np.flatnonzero(is_unused)
    matches[unmatched[: len(unused)]] = unused[: len(unmatched)]
    return matches

"""The layer in which each channel originates, and its reuse by later layers, derived from the graph."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...graph.geometry import ChannelSpan, find_channel_spans, get_channel_maps
from ...graph.node import Node, Shapes, Value
from ...net.net import Net
from .alignment import cache_by_shapes, infer_current_shapes
from .filters import get_filter_layout, get_weights_by_input_channel
from .targets import LayerReference, get_graph, require_shape, resolve_value


class Origin(NamedTuple):
    layer: str
    channel: int  # in that layer's top


@dataclass(frozen=True)
class Reuse:
    """One dense block. `weights[s, t]` is the mean absolute weight from source s to target t, or NaN if none."""

    sources: list[str]
    targets: list[str]
    channels: list[int]  # the channel count of each source
    weights: Array
    source_layers: list[int]  # node indices, since names need not be unique
    target_layers: list[int]


def channel_origins(net: Net, layer: LayerReference) -> list[Origin]:
    """Trace each channel of a layer's top back through concatenations, slices, activations and normalizations.

    Args:
        net: The net.
        layer: The name or index of a layer, or the name of a blob or block.

    Returns:
        For each channel, the (layer, channel) that produced it.
    """
    value = resolve_value(net, layer)
    require_shape(net, value)
    spans = get_channel_spans(net).get(value, [])
    return [Origin(span.source.producer.name, span.first + index) for span in spans for index in range(span.size)]


def find_value_spans(net: Net, value: Value, shapes: Shapes) -> list[ChannelSpan]:
    """Return the origins of the channels of `value`. The graph is traced only if its producer passes channels on."""
    if len(shapes.get(value, ())) > 1 and not any(get_channel_maps(value.producer, shapes)):
        return [ChannelSpan(value, 0, shapes[value][1])]
    return get_channel_spans(net).get(value, [])


@cache_by_shapes
def get_channel_spans(net: Net) -> dict[Value, list[ChannelSpan]]:
    """Return the origins of the channels of each value, in order."""
    return find_channel_spans(net.runtime.graph, infer_current_shapes(net))


@cache_by_shapes
def find_dense_blocks(net: Net) -> list[tuple[list[Value], list[Node]]]:
    """Return, for each dense block, its source values and the nodes whose filters read them.

    A dense block ends in a concatenation that is part of no other, and that holds both what a layer read, at the
    same resolution, and what was computed from that layer.
    """
    nodes, blocks = net.runtime.graph.nodes, []
    spans, shapes = get_channel_spans(net), infer_current_shapes(net)
    sources = {value: frozenset(span.source for span in spans[value]) for value in spans}
    concatenated = [node.tops[0] for node in nodes if node.layer.merge_mode == "concat" and node.tops[0] in sources]
    groups = dict.fromkeys(sources[value] for value in concatenated)
    consumers = [
        node
        for node in nodes
        if (layout := get_filter_layout(net, node)) and layout.channel_axis == 1 and node.bottoms[0] in sources
    ]

    def is_bottom_passed_on(node: Node, joins: list[Value]) -> bool:
        value, later = node.bottoms[0], (join for join in joins if join.producer.index > node.index)
        return any(shapes[join][2:] == shapes[value][2:] and set(spans[value]) <= set(spans[join]) for join in later)

    for group in groups:
        if len(group) > 1 and not any(group < other for other in groups):
            targets = [node for node in consumers if sources[node.bottoms[0]] <= group]
            joins = [value for value in concatenated if sources[value] <= group]
            if any(is_bottom_passed_on(target, joins) and _reaches_any(target, group) for target in targets):
                blocks.append((sorted(group, key=lambda value: value.index), targets))
    return blocks


def feature_reuse(net: Net) -> list[Reuse]:
    """Measure how strongly each layer of a dense block reads each earlier one, as in Figure 5 of arXiv 1608.06993.

    Args:
        net: The net.

    Returns:
        For each dense block, its `sources`, their `channels`, its `targets`, and the mean absolute `weights`.
    """
    get_graph(net)
    net.runtime.read(run_pending=False)
    return [_measure_reuse(net, sources, targets) for sources, targets in find_dense_blocks(net)]


def _measure_reuse(net: Net, sources: list[Value], targets: list[Node]) -> Reuse:
    spans, source_rows = get_channel_spans(net), {source: row for row, source in enumerate(sources)}
    weights = np.full((len(sources), len(targets)), np.nan)
    for column, target in enumerate(targets):
        bottom_spans = spans[target.bottoms[0]]
        rows = np.repeat([source_rows[span.source] for span in bottom_spans], [span.size for span in bottom_spans])
        magnitudes = abs(get_weights_by_input_channel(net, target, len(rows))).mean(axis=1, dtype=float)
        used_rows = np.unique(rows)
        weights[used_rows, column] = np.bincount(rows, magnitudes)[used_rows] / np.bincount(rows)[used_rows]
    return Reuse(
        sources=[source.producer.name for source in sources],
        targets=[target.name for target in targets],
        channels=[spans[source][0].size for source in sources],
        weights=weights,
        source_layers=[source.producer.index for source in sources],
        target_layers=[target.index for target in targets],
    )


def _reaches_any(node: Node, values: frozenset[Value]) -> bool:
    """Return whether any of `values` is computed from `node`."""
    last, visited, pending = max(value.producer.index for value in values), {node}, [node]
    while pending:
        for top in pending.pop().tops:
            if top in values:
                return True
            consumers = [other for other in top.consumers if other.index <= last and other not in visited]
            pending += consumers
            visited.update(consumers)
    return False

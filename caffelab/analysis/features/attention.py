"""Attention: finding it in the graph, and each head's matrix with the image position of its queries and keys.

An attention is a product of two values, a softmax along one of its axes, and a second product that sums over that axis.
Masks, biases, dropout, reshapes and a mixing of the heads may lie between them.
"""

import operator
from dataclasses import dataclass
from itertools import takewhile
from math import prod
from typing import NamedTuple

import numpy as np

from ...arrays import Array, Shape
from ...errors import CaffeLabError
from ...formats.images.decoding import ImageSource
from ...graph.node import Node, Shapes, Value
from ...net.net import Net
from ..formatting import format_count
from .alignment import cache_by_shapes, trace_layouts
from .grids import MapGrid
from .layout_trace import LayoutTrace, is_pointwise, only_moves_values
from .layouts import fit_grid
from .placements import PADDING, Placement, is_known, move_axes
from .probe import Probe, copy_with_picture
from .targets import LayerReference, get_graph, resolve_value

_MAX_CHAIN_LENGTH = 16  # layers between a product and the softmax


class Attention(NamedTuple):
    """The layers of one attention."""

    scores: Node
    softmax: Node
    weighted_sum: Node
    operand_index: int  # of the probabilities among the bottoms of `weighted_sum`

    @property
    def probabilities(self) -> Value:
        return self.softmax.tops[0]


@dataclass(frozen=True, eq=False)
class TokenSet:
    """The queries or the keys of an attention. Token IDs count the elements of `grid`, then the other tokens."""

    ids: Array  # windows × tokens per window; −1 for padding
    grid: MapGrid | None

    @property
    def patch_count(self) -> int:
        return prod(self.grid.size) if self.grid else 0

    @property
    def count(self) -> int:
        return int(self.ids.max()) + 1


@dataclass(frozen=True, eq=False)
class AttentionGeometry:
    """How one sample's probabilities are arranged. `matrices[w, h]` indexes the matrix of window w and head h."""

    matrices: Array
    queries: TokenSet
    keys: TokenSet

    def select_weights(self, probabilities: Array) -> Array:
        """Return the sample's part of the softmax's top, as windows × heads × queries × keys."""
        return probabilities.reshape(-1, *probabilities.shape[-2:])[self.matrices]


def get_attention(net: Net, layer: LayerReference, sample: int = 0, *, picture: ImageSource | None = None) -> Array:
    """Return each head's attention matrix for one sample, computed on a copy of the net.

    Args:
        net: The net.
        layer: A layer of one attention, from its scores to its weighted sum, or a module or block around one.
        sample: The batch index.
        picture: An image to use instead of the sample.

    Returns:
        Heads × queries × keys, in the model's own token order. Each row sums to 1. Attention within several windows of
        the image gives windows × heads × queries × keys.
    """
    net = copy_with_picture(net, picture, sample)
    weights = read_attention(net, resolve_attention(net, layer), sample)[0]
    return weights[0] if len(weights) == 1 else weights


def read_attention(net: Net, attention: Attention, sample: int) -> tuple[Array, AttentionGeometry]:
    """Return windows × heads × queries × keys for `sample`, and the tokens that its rows and columns stand for."""
    probe = Probe(net, attention.probabilities, sample)
    probe.run()
    geometry = get_geometry(net, attention, sample)
    return geometry.select_weights(probe.runtime.get_data(probe.goal)), geometry


@cache_by_shapes
def find_attentions(net: Net) -> list[Attention]:
    """Return the net's attentions in execution order."""
    nodes = net.runtime.graph.nodes
    softmaxes = [node for node in nodes if node.layer.score_normalization == "softmax" and node.tops[0].consumers]
    shapes = trace_layouts(net).shapes if softmaxes else {}
    return [attention for node in softmaxes if (attention := _match_attention(node, shapes))]


def require_attentions(net: Net) -> list[Attention]:
    get_graph(net)
    if attentions := find_attentions(net):
        return attentions
    raise CaffeLabError("The net has no attention: no softmax lies between two matrix products.")


def resolve_attention(net: Net, layer: LayerReference) -> Attention:
    """Return the one attention that `layer` is part of or contains, or raise CaffeLabError."""
    attentions = require_attentions(net)
    prefixes = (f"{layer}.", f"{layer}/") if isinstance(layer, str) else ()
    matches = [
        attention
        for attention in attentions
        if any(name.startswith(prefixes) for name in (attention.softmax.name, f"{attention.softmax.spec.scope}."))
    ]
    if not matches:
        index = resolve_value(net, layer).producer.index
        matches = [a for a in attentions if a.scores.index <= index <= a.weighted_sum.index]
        matches = [a for a in matches if a.softmax.index == index] or matches
        if not matches:
            nearest = find_nearest_attention(net, net.graph.nodes[index]).softmax.name
            raise CaffeLabError(
                f"{layer!r} is not part of an attention, and contains none. The nearest is {nearest!r}."
            )
    if len(matches) > 1:
        raise CaffeLabError(
            f"{layer!r} contains {format_count(len(matches), 'attention')}. "
            f"Choose one, from {matches[0].softmax.name!r} to {matches[-1].softmax.name!r}."
        )
    return matches[0]


def find_nearest_attention(net: Net, node: Node) -> Attention:
    """Return the attention that shares the longest module path with `node`, and of those the nearest in order."""
    return min(
        find_attentions(net),
        key=lambda attention: (
            -sum(takewhile(bool, map(operator.eq, attention.softmax.scope, node.scope))),
            abs(attention.softmax.index - node.index),
        ),
    )


def get_geometry(net: Net, attention: Attention, sample: int) -> AttentionGeometry:
    """Return the windows, heads, queries and keys of `attention` for the batch index `sample`."""
    trace, node = trace_layouts(net), attention.weighted_sum
    operand = node.bottoms[attention.operand_index]
    *leading_shape, query_count, key_count = trace.shapes[operand]
    queries, keys = trace.get_placement(operand) or Placement(), _get_key_placement(trace, attention)

    def flatten(array: Array | None, default: float, count: int) -> Array:
        """Return a row of `count` entries for each matrix. The last axis of `array` does not vary."""
        array = np.array(default) if array is None else array[..., 0]
        return np.broadcast_to(array, (*leading_shape, count)).reshape(-1, count)

    samples = queries.samples if queries.samples is not None else keys.samples
    samples = None if samples is None else samples.max(axis=(-2, -1), keepdims=True)
    matrices = np.flatnonzero(flatten(samples, sample, 1) == sample)
    query_positions, key_positions = (
        flatten(placement.positions, PADDING, count)[matrices]
        for placement, count in ((queries, query_count), (keys, key_count))
    )
    windows: dict[bytes, list[int]] = {}
    for row, positions in enumerate(query_positions):
        windows.setdefault(positions.tobytes(), []).append(row)
    is_regular = len(set(map(len, windows.values()))) == 1
    rows = np.array(list(windows.values()) if is_regular else [range(len(matrices))])
    return AttentionGeometry(
        matrices[rows],
        *(_index_tokens(positions[rows[:, 0]], trace.image_size) for positions in (query_positions, key_positions)),
    )


def covers_image(net: Net, attention: Attention) -> bool:
    """Return whether every query of `attention` reads patches that together cover the whole image."""
    keys, size = get_geometry(net, attention, 0).keys, trace_layouts(net).image_size
    if len(keys.ids) > 1 or not keys.grid:
        return False
    left, right, bottom, top = keys.grid.extent
    return max(left, top) < 0 and bottom > size[0] - 1 and right > size[1] - 1


def _get_key_placement(trace: LayoutTrace, attention: Attention) -> Placement:
    """Return the placement of the attention's values, on the axes ... × keys × 1."""
    node, index = attention.weighted_sum, attention.operand_index
    axis_maps = node.layer.map_axes([trace.shapes[bottom] for bottom in node.bottoms])
    assert axis_maps
    own_map, rank = list(axis_maps[index]), len(axis_maps[index])
    axis_map = [
        rank - 2 if target is None else own_map.index(target) if target in own_map[:-2] else None
        for target in axis_maps[1 - index]
    ]
    return move_axes(trace.get_placement(node.bottoms[1 - index]) or Placement(), axis_map, rank)


def _index_tokens(positions: Array, image_size: Shape) -> TokenSet:
    if not (grid := fit_grid(positions, image_size)):
        return TokenSet(np.arange(positions.size).reshape(positions.shape), None)
    ids = np.where(is_known(positions), grid.find_nearest_indices(positions), -1)
    is_extra = ~is_known(positions) & (positions != PADDING)
    ids[is_extra] = prod(grid.size) + np.arange(is_extra.sum())
    return TokenSet(ids, grid)


def _match_attention(softmax: Node, shapes: Shapes) -> Attention | None:
    shape = shapes.get(softmax.tops[0], ()) if softmax.tops else ()
    if len(shape) < 2 or not all(shape) or getattr(softmax.layer.param, "axis", 1) not in (-1, len(shape) - 1):
        return None

    def is_product(node: Node) -> bool:
        has_shapes = len(node.bottoms) == 2 and all(bottom in shapes for bottom in node.bottoms)
        return has_shapes and node.layer.map_axes([shapes[bottom] for bottom in node.bottoms]) is not None

    def keeps_matrices(node: Node, value: Value) -> bool:
        layer = node.layer
        is_simple = is_pointwise(layer) or only_moves_values(layer) or layer.preserves_scores
        mixes_heads = bool(node.slots)  # as in talking-heads attention
        return (is_simple or mixes_heads) and prod(shapes.get(value, ())) == prod(shape)

    earlier, later, scores = softmax.bottoms[:1], softmax.tops[:1], None
    for _ in range(_MAX_CHAIN_LENGTH):
        if scores := next((value.producer for value in earlier if is_product(value.producer)), None):
            break
        earlier = [*{b: 0 for value in earlier for b in value.producer.bottoms if keeps_matrices(value.producer, b)}]
    for _ in range(_MAX_CHAIN_LENGTH if scores else 0):
        for value, node in [(v, n) for v in later for n in v.consumers if is_product(n)]:
            index = node.bottoms.index(value)
            axis_maps = node.layer.map_axes([shapes[bottom] for bottom in node.bottoms])
            if scores and axis_maps and axis_maps[index][-1] is None and shapes[value][-2:] == shape[-2:]:
                return Attention(scores, softmax, node, index)
        later = [*{t: 0 for value in later for n in value.consumers for t in n.tops if keeps_matrices(n, t)}]
    return None

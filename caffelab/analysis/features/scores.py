"""Finding the Softmax or Sigmoid behind an output, through layers that only move values or leave them unchanged."""

import copy
from collections.abc import Callable
from enum import Enum, auto
from functools import cache, partial
from math import prod

import numpy as np

from ...arrays import Array
from ...graph.node import Node, Shapes, Value
from ...layer_types.randomness import use_fixed_seed
from ...net.net import Net
from ...runtime import layer_calls
from .alignment import cache_by_shapes, infer_current_shapes
from .placements import run_layer
from .targets import find_prediction_value


class Effect(Enum):
    """What a layer does to the class scores."""

    NORMALIZES = auto()
    PRESERVES_LAYOUT = auto()  # an identity on probabilities, or their logarithm
    REARRANGES = auto()


def trace_normalization(net: Net, output: Value) -> dict[Node, Effect]:
    """Return the layers from each normalization to `output`, or nothing if other layers compute `output`."""
    get_shapes, effects = cache(partial(infer_current_shapes, net)), dict[Node, Effect]()
    for node in net.runtime.graph.nodes[: output.producer.index + 1]:
        if node.layer.score_normalization:
            effects[node] = Effect.NORMALIZES
            continue
        reads_probabilities = effects and any(bottom.producer in effects for bottom in _get_data_bottoms(node))
        if reads_probabilities and (effect := _classify_layer(net, node, get_shapes)):
            effects[node] = effect
    traced, pending = dict[Node, Effect](), [output.producer]
    while pending:
        if (node := pending.pop()) in effects and node not in traced:
            traced[node] = effects[node]
            if effects[node] is not Effect.NORMALIZES:
                pending += (bottom.producer for bottom in _get_data_bottoms(node))
    return traced


def has_logits(net: Net) -> bool:
    """Return whether the net is an imported classifier that leaves the softmax to its caller, as PyTorch's do."""
    value = find_prediction_value(net.runtime.graph)
    shape = net.runtime.view.data[value].shape
    is_candidate = value.is_declared_output and value.is_differentiable and prod(shape[1:]) == prod(shape[1:2]) > 1
    return is_candidate and not any(node.layer.loss_normalization for node in value.consumers) and _is_unnormalized(net)


@cache_by_shapes
def _is_unnormalized(net: Net) -> bool:
    """Return whether the prediction comes from no softmax or sigmoid, or from the logarithm of one."""
    traced = trace_normalization(net, find_prediction_value(net.runtime.graph))
    normalizations = [node for node, effect in traced.items() if effect is Effect.NORMALIZES]
    return all(
        node.layer.is_built_in
        and run_layer(node, [np.zeros(net.runtime.view.data[node.bottoms[0]].shape)])[0].max() < 0
        for node in normalizations
    )


def compute_softmax(scores: Array) -> Array:
    """Return the softmax of `scores` along axis 1."""
    with np.errstate(all="ignore"):
        exponentials = np.exp(scores - scores.max(axis=1, keepdims=True))
        return exponentials / exponentials.sum(axis=1, keepdims=True)


def _get_data_bottoms(node: Node) -> list[Value]:
    """The later bottoms of a layer such as Crop give only a shape or indices."""
    return node.bottoms if node.layer.merge_mode == "concat" else node.bottoms[:1]


def _classify_layer(net: Net, node: Node, get_shapes: Callable[[], Shapes]) -> Effect | None:
    if node.layer.rearranges_values:
        return Effect.REARRANGES
    if node.layer.preserves_scores:
        return Effect.PRESERVES_LAYOUT
    if node.error_message or len(node.bottoms) != 1 or len(node.tops) != 1:
        return None
    if node.tops[0] not in (shapes := get_shapes()):
        return None
    bottom_shape, top_shape = shapes[node.bottoms[0]], shapes[node.tops[0]]
    if prod(bottom_shape) != prod(top_shape) or node.parameters is None:
        return None
    # Any other layer, a user's too, is identified by what it does to random probabilities.
    x, node = np.random.default_rng(0).random(bottom_shape, net.dtype), copy.copy(node)
    node.layer = node.layer.fork()
    with use_fixed_seed():
        y = layer_calls.run_forward(
            node, [x], [net.runtime.view.params[slot] for slot in node.slots], [top_shape], net.dtype
        ).tops[0]
    if np.array_equal(x, y):
        return Effect.PRESERVES_LAYOUT
    return Effect.REARRANGES if np.array_equal(np.sort(x, axis=None), np.sort(y, axis=None)) else None

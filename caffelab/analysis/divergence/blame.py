"""Choosing the faulty layer among several whose intermediate results the reference does not have."""

from ...arrays import Array
from ...graph.node import Node
from ...layer_types.normalization import ChannelNorm
from .distances import compute_error, is_channel_affine
from .recorded_pass import count_multiply_adds
from .segments import Mismatch, Segment


def select_faulty_node(mismatch: Mismatch) -> Node:
    """Return the candidate's layer that most likely makes the difference."""
    segment = mismatch.candidate
    nodes = list_effective_nodes(segment) or segment.nodes[-1:] or [segment.top.producer]
    if len(nodes) == 1:
        return nodes[0]
    products = [node for node in nodes if count_multiply_adds(node, segment.arrays)]
    if is_channel_affine(mismatch.actual, mismatch.expected):
        nodes = [node for node in nodes if not products or node.index > products[-1].index] or nodes
        return next((node for node in nodes if has_other_weights(mismatch, node)), nodes[-1])
    suspects = [node for node in products if has_other_weights(mismatch, node)]
    return next((node for node in (*suspects, *nodes) if not node.layer.rearranges_values), nodes[0])


def list_effective_nodes(segment: Segment) -> list[Node]:
    """Return the nodes that depend on an input, without those whose top equals their bottom."""
    arrays, variables = segment.arrays, segment.model.variables
    return [
        node
        for node in segment.nodes
        if node.tops[0] in variables
        if not node.bottoms or compute_error(arrays[node.tops[0]], arrays[node.bottoms[0]])
    ]


def has_other_weights(mismatch: Mismatch, node: Node) -> bool:
    """Return whether a parameter of the candidate's `node` equals none in the reference's layers."""
    others = [array for other in mismatch.reference.nodes for array in _list_weights(mismatch.reference, other)]
    return any(
        all(other.size != array.size or compute_error(array.ravel(), other.ravel()) > 1e-6 for other in others)
        for array in _list_weights(mismatch.candidate, node)
    )


def _list_weights(segment: Segment, node: Node) -> list[Array]:
    """Return the parameters of `node`, with running statistics as a mean and a variance however they are stored."""
    params, layer = segment.model.get_params(node), node.layer
    if isinstance(layer, ChannelNorm) and layer.uses_stored_statistics:
        return [*layer.get_stored_statistics(params), *params[layer.affine]]
    return params

"""Finding the nodes whose tops depend on parameters alone. Their reference code runs only when those change."""

from collections.abc import Container

from ..graph.node import Node
from ..graph.span import Span

_STATELESS_FAMILIES = ("activation", "normalization", "pooling", "routing")


def find_invariant_nodes(span: Span, excluded_nodes: Container[Node]) -> dict[Node, None]:
    """Return, in graph order, the nodes of `span` that depend only on parameters, and on none of `excluded_nodes`."""
    nodes: dict[Node, None] = {}
    for node in span.nodes:
        if node not in excluded_nodes and _is_pure(node) and all(bottom.producer in nodes for bottom in node.bottoms):
            nodes[node] = None
    return nodes


def is_invariant(node: Node) -> bool:
    """Return whether `node` depends only on parameters, in the whole graph."""
    pending, visited = [node], {node}
    while pending:
        if not _is_pure(ancestor := pending.pop()):
            return False
        pending += (producers := {bottom.producer for bottom in ancestor.bottoms} - visited)
        visited |= producers
    return True


def _is_pure(node: Node) -> bool:
    layer = node.layer
    if not layer.is_built_in or layer.may_reshape or layer.is_stochastic:
        return False
    return layer.family in _STATELESS_FAMILIES and not node.slots if node.bottoms else bool(node.slots)

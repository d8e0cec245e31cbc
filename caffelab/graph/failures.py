"""Attributing an exception to the layer that raised it."""

from ..errors import CaffeLabError, get_error_locations
from .graph import Graph
from .node import Node


def find_failed_node(graph: Graph, error: BaseException) -> Node | None:
    """Return the node of `graph` that raised `error`, or None if no layer did.

    Every call of a layer's code runs under `prefix_errors(node.source_location)`, and the engine's own errors about a
    layer begin with that location.
    """
    nodes = {node.source_location: node for node in reversed(graph.nodes)}
    if node := next((nodes[location] for location in get_error_locations(error) if location in nodes), None):
        return node
    message = str(error) if isinstance(error, CaffeLabError) else ""
    return next((node for location, node in nodes.items() if message.startswith(f"{location}: ")), None)

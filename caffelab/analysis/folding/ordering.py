"""Topological orders in which the layers of a block are adjacent.

Every block is a range of such an order, so folding can never create a cycle.
"""

from collections import defaultdict
from heapq import heappop, heappush

from ...graph.node import Node
from .block import Block, create_leaf, get_family, is_side_output, is_stored_operand, merge_blocks

Scope = tuple[str, ...]

_MAX_CONSTANT_DEPTH = 8  # of the layers that compute a constant from others


def find_constants(nodes: list[Node]) -> set[Node]:
    """Return the nodes that supply a fixed or learned operand: Parameter layers, and what is derived only from them."""
    depths: dict[Node, int] = {}
    for node in nodes:
        if len(node.tops) != 1 or not node.tops[0].consumers or node.error_message:
            continue
        if not node.bottoms:
            if is_stored_operand(node):
                depths[node] = 0
        elif get_family(node) != "convolution":
            depth = 1 + max(depths.get(bottom.producer, _MAX_CONSTANT_DEPTH) for bottom in node.bottoms)
            if depth <= _MAX_CONSTANT_DEPTH:
                depths[node] = depth
    return set(depths)


def attach_constants(nodes: list[Node], constants: set[Node]) -> list[Block]:
    """Return a block for each of `nodes`, which includes the `constants` that it is the first to read."""
    remaining = set(constants)

    def collect_operands(node: Node) -> list[Block]:
        operands = []
        for producer in _list_producers(node):
            if producer in remaining:
                remaining.remove(producer)
                operands += [*collect_operands(producer), create_leaf(producer, is_constant=True)]
        return operands

    return [merge_blocks([*collect_operands(node), create_leaf(node)]) for node in nodes]


def order_by_branch(nodes: list[Node]) -> list[Node]:
    """Return `nodes` with the inputs first, and each node that has one consumer delayed until that consumer.

    The trunk of a detector then precedes all its heads, and the heads of one Concat are adjacent. A side output
    does not count as a consumer, and follows its producer.
    """
    side_outputs: dict[Node, list[Node]] = {}  # of each delayed node
    for node in nodes:
        consumers = list(dict.fromkeys(other for top in node.tops for other in top.consumers))
        terminals = [other for other in consumers if consumers[1:] and is_side_output(other)]
        if node.bottoms and len(consumers) - len(terminals) == 1:
            side_outputs[node] = terminals
    delayed = set(side_outputs).union(*side_outputs.values())
    order: list[Node] = []
    for root in sorted((node for node in nodes if node not in delayed), key=lambda node: bool(node.bottoms)):
        pending, subtree = [root], []
        while pending:
            node = pending.pop()
            subtree += [*reversed(side_outputs.get(node, [])), node]
            pending += sorted(delayed.intersection(_list_producers(node)), key=lambda producer: producer.index)
        order += reversed(subtree)
    return order


def order_by_module(nodes: list[Node], scopes: dict[Node, Scope]) -> list[Node]:
    """Return `nodes` in execution order, except that a branch or a module continues while it has a ready node."""
    by_index = {node.index: node for node in nodes}
    waiting = {node: sum(producer in scopes for producer in _list_producers(node)) for node in nodes}
    ready: defaultdict[Scope, list[int]] = defaultdict(list)  # a heap for each module, including its descendants

    def add_ready(node: Node) -> None:
        for depth in range(len(scopes[node]) + 1):
            heappush(ready[scopes[node][:depth]], node.index)

    for node in nodes:
        if not waiting[node]:
            add_ready(node)
    order: list[Node] = []
    scope: Scope = ()
    successor = -1  # the index of the node that continues the last one's branch
    while by_index:
        if successor not in by_index and not ready[scope]:
            scope = scope[:-1]
        elif (index := successor if successor in by_index else heappop(ready[scope])) in by_index:
            order.append(node := by_index.pop(index))
            scope = scopes[node][:-1]  # A shared activation module must not pull its other calls forward.
            consumers = list(dict.fromkeys(other for top in node.tops for other in top.consumers))
            for consumer in consumers:
                waiting[consumer] -= 1
                if not waiting[consumer]:
                    add_ready(consumer)
            if len(consumers) == 1 and consumers[0].bottoms == node.tops and scopes[consumers[0]] == scopes[node]:
                successor = consumers[0].index
    return order


def _list_producers(node: Node) -> list[Node]:
    return list(dict.fromkeys(bottom.producer for bottom in node.bottoms))

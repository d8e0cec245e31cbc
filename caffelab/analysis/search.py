"""Finding layers, modules and blocks by name or type."""

from collections import defaultdict
from typing import NamedTuple

from ..graph.graph import Graph
from .folding.block import Block, iterate_blocks


class Match(NamedTuple):
    name: str
    type: str
    indices: list[int]  # of its nodes, ascending


def search_graph(graph: Graph, blocks: list[Block], text: str) -> list[Match]:
    """Return what has `text` in its name or type, in any case.

    Equal names come first, then those that begin or end with `text`. Within each group, outer modules come first.
    """
    if not (text := text.strip().lower()):
        return []
    modules: defaultdict[str, list[int]] = defaultdict(list)
    for node in graph.nodes:
        if text in node.spec.scope.lower():
            for depth in range(len(node.scope)):
                modules[".".join(node.scope[: depth + 1])].append(node.index)
    candidates = [
        Match(path, "module", indices)
        for path, indices in modules.items()
        if len(indices) > 1 or graph.nodes[indices[0]].name != path
    ]
    candidates += [
        Match(block.name, "block", sorted(block.indices))
        for block in iterate_blocks(blocks)
        if block.block_type.endswith("block") and block.name.lower() == text
    ]
    matches = [match for match in candidates if text in match.name.lower()]
    layers = [Match(n.name, n.type, [n.index]) for n in graph.nodes if text in f"{n.name}\n{n.type}".lower()]

    def get_rank(match: Match) -> tuple[bool, bool, int]:
        name = match.name.lower()
        return name != text, not (name.startswith(text) or name.endswith(f".{text}")), name.count(".")

    return sorted(matches + layers, key=get_rank)

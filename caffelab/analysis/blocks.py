"""Folding a graph into nested blocks: by the module hierarchy if its layers have scopes, and otherwise by topology."""

from collections.abc import Collection, Iterable, Iterator

from ..graph.graph import Graph
from ..graph.node import Shapes
from .folding.block import Block, iterate_blocks
from .folding.modules import group_modules, has_hierarchy, limit_children, resolve_scopes
from .folding.naming import assign_names
from .folding.ordering import attach_constants, find_constants, order_by_branch, order_by_module
from .folding.structure import StructureFolder

MAX_INITIAL_BOXES = 20
_MIN_INITIAL_BOXES = 8


def fold_graph(graph: Graph, shapes: Shapes) -> list[Block]:
    """Return the top-level blocks of `graph`, in topological order."""
    constants = find_constants(graph.nodes)
    nodes = [node for node in graph.nodes if node not in constants]
    folder, scopes = StructureFolder(shapes, constants), resolve_scopes(nodes)
    is_small = len(graph.nodes) <= MAX_INITIAL_BOXES
    if has_hierarchy(scopes):
        layers = attach_constants(order_by_module(nodes, scopes), constants)
        blocks = limit_children(group_modules(layers, scopes, folder), folder, MAX_INITIAL_BOXES)
    elif is_small:
        blocks = [part for block in attach_constants(nodes, constants) for part in block.children or [block]]
    else:
        blocks = folder.fold(attach_constants(order_by_branch(nodes), constants), MAX_INITIAL_BOXES)
    if is_small:
        for block in iterate_blocks(blocks):
            block.is_initially_open = block.block_type == "module"
    else:
        _open_largest_blocks(blocks, folder, len(graph.nodes))
    assign_names(blocks)
    return blocks


def find_enclosing_blocks(blocks: Iterable[Block], index: int) -> list[Block]:
    """Return the blocks that contain the node at `index`, outermost first."""
    path: list[Block] = []
    while (block := next(block for block in blocks if block.contains(index))).children:
        path.append(block)
        blocks = block.children
    return path


def get_initially_open_ids(blocks: Iterable[Block]) -> set[str]:
    return {block.id for block in iterate_blocks(blocks) if block.is_initially_open}


def iterate_visible_blocks(blocks: Iterable[Block], opened: Collection[str]) -> Iterator[Block]:
    """Yield the blocks that are drawn as boxes when those whose ID is in `opened` show their children."""
    for block in blocks:
        if block.children and block.id in opened:
            yield from iterate_visible_blocks(block.children, opened)
        else:
            yield block


def _open_largest_blocks(blocks: list[Block], folder: StructureFolder, layer_count: int) -> None:
    """Open blocks while there are too few boxes, or one module holds most of the net, and their children fit."""
    visible = list(blocks)
    while (largest := max(visible, key=lambda block: len(block.nodes))).block_type:
        is_module, room = largest.block_type == "module", MAX_INITIAL_BOXES - len(visible) + 1
        is_sparse = len(visible) < (_MIN_INITIAL_BOXES if is_module else _MIN_INITIAL_BOXES // 2)
        if not is_sparse and not (is_module and 3 * len(largest.nodes) > 2 * layer_count):
            return
        if is_sparse and is_module:
            largest.children = tuple(limit_children(list(largest.children), folder, room))
        if len(largest.children) > room:
            return
        largest.is_initially_open = True
        visible = [block for block in visible if block is not largest] + list(largest.children)

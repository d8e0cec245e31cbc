"""Grouping layers by the modules that ran them."""

from collections import Counter
from itertools import groupby, takewhile

from ...graph.node import Node
from .block import Block, merge_blocks
from .ordering import Scope
from .structure import MAX_CHILDREN, StructureFolder

_MAX_DEPTH = 24  # Deeper modules are not told apart.
_MIN_BLOCK_LAYERS = 5
_MAX_UNSTACKED_CHILDREN = 12


def resolve_scopes(nodes: list[Node]) -> dict[Node, Scope]:
    """Return the scope of each node. One that has none, such as an inserted layer, joins the module around it."""
    scopes = {node: node.scope[:_MAX_DEPTH] for node in nodes}
    following: dict[Node, Scope] = {}  # the scope of the first consumer that has one
    for node in reversed(nodes):
        consumers = (following.get(other, ()) for top in node.tops for other in top.consumers[:1])
        following[node] = scopes[node] or next(consumers, ())
    for node in nodes:
        if not scopes[node] and (producer := next((v.producer for v in node.bottoms if v.producer in scopes), None)):
            shared = takewhile(lambda pair: pair[0] == pair[1], zip(scopes[producer], following[node]))
            scope = tuple(name for name, _ in shared)
            returned = (depth for depth in range(len(scope)) if ".".join(scope[: depth + 1]) in producer.spec.output_of)
            scopes[node] = scope[: next(returned, len(scope))]  # It may lie between two calls of one module.
    return scopes


def has_hierarchy(scopes: dict[Node, Scope]) -> bool:
    """Return whether most layers have a scope, and any two of them share a module."""
    roots = [scope[0] for scope in scopes.values() if scope]
    return 2 * len(roots) >= len(scopes) and len(set(roots)) < len(roots)


def group_modules(layers: list[Block], scopes: dict[Node, Scope], folder: StructureFolder) -> list[Block]:
    """Return the children of the root module: its own `layers`, and a block for each call of a submodule."""
    sizes = Counter(scope[: depth + 1] for scope in scopes.values() for depth in range(len(scope)))

    def group_level(level: list[Block], depth: int) -> list[Block]:
        children = []
        for path, group in groupby(level, lambda layer: scopes[layer.main_node][: depth + 1]):
            members = list(group)
            if len(path) <= depth or len(members) == 1:
                children += members
            elif len(parts := group_level(members, depth + 1)) > 1:
                stacks = folder.stack_rearrangements(parts) if len(parts) > _MAX_UNSTACKED_CHILDREN else []
                limited = limit_children(stacks if stacks[1:] else parts, folder, MAX_CHILDREN)
                children.append(merge_blocks(limited, "module", _count_repetitions(parts), ".".join(path)))
            else:
                if sizes[path] == len(members):  # A wrapper gives its name to its only child. A ModuleList does not.
                    parts[0].name = ".".join(path)
                children += parts
        return children

    return group_level(layers, 0)


def limit_children(children: list[Block], folder: StructureFolder, max_count: int) -> list[Block]:
    """Return the `children` of a module, grouped if there are more than `max_count`."""
    if len(children) <= max_count:
        return children
    if 2 * sum(child.block_type == "module" for child in children) > len(children):
        return folder.limit_count(children, max_count)
    folded = folder.fold(children, max_count)
    return list(folded[0].children) if len(folded) == 1 else folded


def _count_repetitions(parts: list[Block]) -> int:
    """Return the number of modules in `parts` if they are numbered blocks of similar size, and otherwise 0."""
    modules = [part for part in parts if part.block_type == "module"]
    stems, sizes = {module.name.rstrip("0123456789") for module in modules}, [len(module.nodes) for module in modules]
    is_list = len(stems) == 1 and len(modules) > max(1, len(parts) - 2)
    return len(modules) if is_list and min(sizes) >= max(_MIN_BLOCK_LAYERS, max(sizes) / 2) else 0

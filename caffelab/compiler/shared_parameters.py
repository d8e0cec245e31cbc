"""Finding the nodes whose shared parameters the kernels cannot use."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import starmap

from ..graph.node import Node
from .lowering.elementwise import is_fusable
from .lowering.rule import find_gradient_axis_order

_Use = tuple[Node, int]  # a node, and the index of one of its parameters


def find_sharing_conflicts(nodes: Sequence[Node]) -> set[Node]:
    """Return those of `nodes` that must run reference code, because of how they share a parameter."""
    uses: dict[int, list[_Use]] = defaultdict(list)
    conflicts = set()
    for node in nodes:
        for index, (slot, parameter) in enumerate(zip(node.slots, node.parameters or ())):
            uses[slot].append((node, index))
            # Kernels read a parameter in its stored shape, and add to the gradients of one node concurrently.
            if parameter.shape != node.stored_shapes[slot] or slot in node.slots[:index]:
                conflicts.add(node)
    for slot_uses in uses.values():
        if len(slot_uses) > 1 and not _are_compatible(slot_uses):
            conflicts.update([node for node, _ in slot_uses])
    return conflicts


def _are_compatible(uses: list[_Use]) -> bool:
    """Parameters are packed before a pass, so no user may write to a shared one during it."""
    return not any(starmap(_may_write, uses)) and len(set(starmap(_get_accumulation_key, uses))) == 1


def _may_write(node: Node, index: int) -> bool:
    assert node.parameters
    return not node.layer.is_built_in or (not node.parameters[index].learned and node.layer.updates_statistics())


def _get_accumulation_key(node: Node, index: int) -> tuple[object, ...]:
    """Return a key that is equal for uses whose kernels add to a gradient in the same layout, and in sequence.

    A fused operation's gradients are added concurrently with each other and, on a GPU, with those of products.
    """
    layer_class = type(node.layer)
    return (layer_class, index) if is_fusable(layer_class) else find_gradient_axis_order(node, node.slots[index])

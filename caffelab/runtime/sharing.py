"""Parameters that several nets share, as a solver's training and test nets do."""

from typing import Protocol
from weakref import WeakKeyDictionary

from ..arrays import Array, format_shape
from ..errors import CaffeLabError
from ..graph.graph import Graph
from .state import State


class _Member(Protocol):
    state: State

    def receive_params(self, arrays: dict[int, Array]) -> None: ...


class SharingGroup[Member: _Member]:
    """Nets with tied parameters. Arrays are immutable, so each new array is broadcast to the other members."""

    def __init__(self) -> None:
        # For each member, a token by slot. Slots that have the same token are tied.
        self.ties: WeakKeyDictionary[Member, dict[int, object]] = WeakKeyDictionary()
        self._is_broadcasting = False

    def get_tied_slots(self, member: Member, slot: int) -> list[tuple[Member, int]]:
        """Return the (member, slot) pairs of the other members that are tied to `member`'s `slot`."""
        token = self.ties[member].get(slot)
        others = ((other, ties) for other, ties in self.ties.items() if other is not member)
        return [(other, other_slot) for other, ties in others for other_slot in ties if ties[other_slot] is token]

    def broadcast(self, source: Member, previous_params: tuple[Array, ...]) -> None:
        """Send the other members each parameter of `source` that differs from `previous_params`."""
        params = source.state.params
        if params is previous_params or self._is_broadcasting:
            return
        changed = {
            token: params[slot]
            for slot, token in self.ties[source].items()
            if params[slot] is not previous_params[slot]
        }
        self._is_broadcasting = True
        try:
            for other, ties in list(self.ties.items()):
                if other is not source:
                    other.receive_params({slot: changed[token] for slot, token in ties.items() if token in changed})
        finally:
            self._is_broadcasting = False

    def join(
        self,
        target: Member,
        old_group: "SharingGroup[Member] | None",
        source: Member,
        slot_pairs: list[tuple[int, int]],
    ) -> dict[Member, dict[int, Array]]:
        """Add `target` and the rest of its `old_group`, and tie the (target slot, source slot) pairs.

        Return the arrays of `source` that each added member must receive, by slot.
        """
        joining = dict(old_group.ties) if old_group else {target: {}}
        source_ties = self.ties.setdefault(source, {})
        new_ties = {slot: source_ties.setdefault(source_slot, object()) for slot, source_slot in slot_pairs}
        replaced = {joining[target][slot]: token for slot, token in new_ties.items() if slot in joining[target]}
        arrays = {token: source.state.params[slot] for slot, token in source_ties.items()}
        for member, ties in joining.items():
            self.ties[member] = {slot: replaced.get(token, token) for slot, token in ties.items()}
        self.ties[target] |= new_ties
        return {
            member: {slot: arrays[token] for slot, token in self.ties[member].items() if token in arrays}
            for member in joining
        }


def match_shared_slots(target: Graph, source: Graph) -> list[tuple[int, int]]:
    """Return the (target slot, source slot) pairs of the layers that have the same name in both graphs.

    Raise CaffeLabError if the dtypes differ, or the parameter shapes of such a pair of layers.
    """
    if target.dtype != source.dtype:
        raise CaffeLabError(f"A {target.dtype} net cannot share with a {source.dtype} net. Use copy_from.")
    source_nodes = {node.name: node for node in source.nodes if node.slots}
    slot_pairs: list[tuple[int, int]] = []
    for node in target.nodes:
        if source_node := source_nodes.get(node.name):
            shapes, source_shapes = (
                ", ".join(format_shape(parameter.shape) for parameter in owner.parameters or [])
                for owner in (node, source_node)
            )
            if shapes != source_shapes:
                raise CaffeLabError(
                    f"{node.source_location}: its parameters are {shapes or 'none'}, but those of the layer with "
                    f"this name in the other net are {source_shapes}. Rename one of the two."
                )
            slot_pairs += zip(node.slots, source_node.slots)
    return slot_pairs

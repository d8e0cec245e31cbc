"""Assigns parameter arrays to slots, when parameters are created, layers are replaced or a net is edited."""

from collections.abc import Sequence

import numpy as np

from ..arrays import Array
from ..graph.node import Node
from .lazy_tensors import get_constant
from .state import State


class SlotTable:
    """A pending new version of a state's parameters, which `commit` applies.

    A parameter keeps its slot if possible, since mirrors and the nets that share it refer to it by slot. For the same
    reason, a released slot is never given to another parameter. It stays empty until an undo restores its own.
    """

    def __init__(self, params: tuple[Array, ...]) -> None:
        self._old_params = params
        self.arrays = list(params)
        self.claimed_slots: set[int] = set()
        self.shared_slots: dict[str, int] = {}  # by the `name` in a layer's `param`

    def append(self, array: Array) -> int:
        """Store `array` in a new slot, and return that."""
        self.arrays.append(array)
        self.claimed_slots.add(slot := len(self.arrays) - 1)
        return slot

    def claim(self, slot: int | None, array: Array) -> int:
        """Store `array` in `slot` if that exists and is unclaimed, and otherwise in a new one. Return its slot."""
        if slot is None or slot in self.claimed_slots or slot >= len(self._old_params):
            return self.append(array)
        self.arrays[slot] = array
        self.claimed_slots.add(slot)
        return slot

    def release_unclaimed(self, dtype: np.dtype) -> None:
        """Replace the array in each unclaimed slot by an empty one."""
        empty = np.empty(0, dtype)
        self.arrays = [
            array if slot in self.claimed_slots or not array.size else empty for slot, array in enumerate(self.arrays)
        ]

    def commit(self, state: State, nodes: Sequence[Node]) -> None:
        """Give `state` these arrays, and register `nodes` as the users of their `slots`.

        Each changed slot gets a zero diff, and its users become stale.
        """
        old, arrays, reassigned = self._old_params, self.arrays, set(nodes)
        changed = {slot for slot, array in enumerate(arrays) if slot >= len(old) or array is not old[slot]}
        state.params = tuple(arrays)
        state.param_diffs = [
            get_constant(array.shape) if slot in changed else state.param_diffs[slot]
            for slot, array in enumerate(arrays)
        ]
        state.param_users = [[user for user in users if user not in reassigned] for users in state.param_users]
        state.param_users += [[] for _ in arrays[len(old) :]]
        for node in nodes:
            node.stored_shapes = {slot: arrays[slot].shape for slot in node.slots}
            for slot in node.slots:
                state.param_users[slot].append(node)
        state.mark_stale(user for slot in changed for user in state.param_users[slot])

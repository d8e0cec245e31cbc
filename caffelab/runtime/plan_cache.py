"""The cache of everything that is compiled for one graph on one device."""

from collections.abc import Callable, Hashable
from typing import Any

from ..backends.protocol import Device
from ..compiler.constants import PackedWeightCache
from .state import State

_MAX_ENTRIES = 48


class PlanCache:
    """An LRU cache of spans, layouts and plans, and the packed weights. Forks share it, under one lock."""

    def __init__(self, device: Device, packed_weights: PackedWeightCache | None = None) -> None:
        self.device = device
        self.packed_weights: PackedWeightCache = {} if packed_weights is None else packed_weights
        self._entries: dict[Hashable, Any] = {}

    def get_or_create[T](self, key: Hashable, create: Callable[..., T], *arguments: Any) -> T:
        """Return the entry for `key`. If there is none, store and return `create(*arguments)`."""
        entries = self._entries
        entry = entries[key] = entries.pop(key) if key in entries else create(*arguments)
        if len(entries) > _MAX_ENTRIES:
            del entries[next(iter(entries))]
        return entry

    def create_for_state(self, state: State) -> "PlanCache":
        """Return a cache for another graph: no plans, and only the packed weights that are valid for `state`."""
        layers = {node.layer for node in state.graph.nodes}
        valid = {
            key: entry
            for key, entry in self.packed_weights.items()
            if key.is_usable_by(layers, state.param_users)
            and all(state.params[slot] is array for slot, array in zip(key.slots, entry[0]))
        }
        return PlanCache(self.device, valid)

"""Edits to a private copy of a net's state, which replaces the original only if all of them succeed."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..arrays import Array
from ..backends.device import CPU
from ..backends.host_memory import is_on_gpu
from ..graph.failures import find_failed_node
from ..graph.graph import Graph
from ..graph.layer_classes import is_custom
from ..graph.node import Node, Shapes, Value
from ..layer_types.base import Parameter
from .lazy_tensors import UNSHAPED, ConstantTensor, LazyTensor, is_placeholder
from .passes import get_span, reshape_graph
from .rerun import can_preview, compute_preview, rerun_stale_nodes, restore_progress, run_isolated_node
from .slots import SlotTable
from .store import StateStore
from .view import StateView
from .writer import StateWriter


class StateTransaction(StateWriter):
    """A writer that can also move the state to another graph. `base` is the state before that move."""

    __slots__ = ("_store", "base", "has_stale_shapes", "pending_nodes")

    def __init__(self, store: StateStore, has_stale_shapes: bool) -> None:
        super().__init__(store.state)
        self._store, self.base = store, StateView(store.state)
        self.has_stale_shapes = has_stale_shapes  # True if a custom layer rejects the shapes of the inputs of `base`
        self.pending_nodes = range(0)  # those that a layer's failure has kept from rerunning

    def get_array(self, tensor: LazyTensor) -> Array:
        """Return `tensor` as a NumPy array, which the caller must not modify."""
        with np.errstate(all="ignore"):
            return self._store.evaluator(tensor)

    def get_saved_arrays(self, node: Node, parameters: list[Parameter]) -> list[Array | None] | None:
        """Return the weights that were loaded for `node` before it had `parameters`, or those in its `blobs`."""
        return self._store.parameters.get_saved_arrays(node, parameters)

    def replace_graph(self, graph: Graph, slots: SlotTable, modified_nodes: Iterable[Node]) -> None:
        """Move the state to `graph`, with the parameters in `slots`. Mark `modified_nodes` stale."""
        state = self._state.copy_to_graph(graph)
        slots.release_unclaimed(graph.dtype)
        slots.commit(state, graph.nodes)
        state.mark_stale(modified_nodes)
        self._store.replace_state(state, self._store.parameters.copy_for_edit(slots.shared_slots))
        self._state = state

    def set_inputs(self, inputs: Mapping[Value, LazyTensor]) -> None:
        """Give source values this data, and its shape."""
        state = self._state
        for value, tensor in inputs.items():
            state.resize({value: tensor.shape})
            current = state.data[value]
            is_same_constant = type(tensor) is type(current) is ConstantTensor and tensor.dtype is current.dtype
            if tensor is not current and not is_same_constant:
                state.set_data(value, tensor)

    def retain_shapes(self, shapes: Shapes) -> None:
        """Make every value that is not in `shapes` unshaped."""
        for value in self.graph.values:
            if value not in shapes:
                self._state.data[value] = self._state.diff[value] = UNSHAPED

    def set_diff(self, value: Value, array: Array) -> None:
        """Store `array` as a user's write to the diff of `value`."""
        self._state.set_diff(value, array)

    def restore_random_state(self, node: Node, random_state: Any) -> None:
        """Make a rerun of `node` start from this generator state, unless it has one already."""
        self._state.random_states.setdefault(node, random_state)

    def rerun_stale_nodes(self) -> list[Node]:
        """Run the stale nodes and all that depend on them. Return those nodes.

        A failure that was there before the edit, in a layer that the last pass did not get through, does not reject
        the edit. Otherwise, neither of two failing layers could be bypassed. It leaves `pending_nodes`.
        """
        state, params = self._state, self._state.params
        try:
            self.pending_nodes = range(0)
            return rerun_stale_nodes(self._store)
        except Exception as error:
            node = find_failed_node(state.graph, error)
            old_node = self.base.graph.nodes_by_key.get(node.key) if node else None
            if not (node and old_node and any(is_placeholder(self.base.data[top]) for top in old_node.tops)):
                raise
            state.params, self.pending_nodes = params, range(min([node.index, *state.stale]), len(state.graph.nodes))
            return []

    def compute_preview(self, value: Value) -> Array | None:
        """Return the data that `rerun_stale_nodes` will give `value`, or None unless that is much cheaper."""
        with np.errstate(all="ignore"):
            return compute_preview(self._store, value)

    def can_preview_alone(self, node: Node) -> bool:
        """Return whether running only `node` has no side effects, and is much cheaper than running the later nodes."""
        return not self.has_stale_shapes and can_preview(self.graph, [node], len(self.graph.nodes) - node.index - 1)

    def run_isolated_node(self, graph: Graph, bottoms: list[LazyTensor], params: list[Array]) -> Array | None:
        """Return the top of the last node of another `graph` for these `bottoms` and `params`, or None if random."""
        with np.errstate(all="ignore"):
            return run_isolated_node(self._store, graph, bottoms, params)

    def restore_progress(self) -> None:
        """Move to the position of `base`: after the same layer, in the same direction."""
        if self.pending_nodes:
            self._state.progress = self.pending_nodes.start
        else:
            restore_progress(self._store, self.base)

    def commit(self, target: StateStore) -> None:
        """Replace the state of `target` by the edited one."""
        with target.mutate():
            target.replace_state(self._store.state, self._store.parameters, self._store.plans)


class Snapshot:
    """An immutable copy of a net's state, from which any number of transactions can begin."""

    def __init__(self, store: StateStore) -> None:
        self._store, self._has_stale_shapes = _copy_for_editing(store)

    @property
    def view(self) -> StateView:
        return StateView(self._store.state)

    def begin_transaction(self) -> StateTransaction:
        return StateTransaction(_copy_for_editing(self._store)[0], self._has_stale_shapes)


def copy_store(store: StateStore) -> StateStore:
    """Return an independent copy of `store` on the same graph and layer objects."""
    if any(node.parameters is None for node in store.state.graph.nodes):
        reshape_graph(store)  # The shared graph records each layer's slots, so both stores must have them.
    return store.copy()


def _copy_for_editing(original: StateStore) -> tuple[StateStore, bool]:
    """Return a copy with host parameters, current shapes, and each write to an input in the version that is read.

    Also return whether the shapes are stale instead, because a custom layer rejects them. An edit may remove it.
    """
    with original.lock:
        store = copy_store(original)
        state = store.state
        if any(map(is_on_gpu, state.params)):
            state.params = tuple(map(CPU.to_device, state.params))
        has_stale_shapes = False
        try:
            if state.stale:
                reshape_graph(store)
        except Exception as error:
            if not ((node := find_failed_node(state.graph, error)) and is_custom(node.layer)):
                raise
            has_stale_shapes = True
        state.propagate_written_inputs(get_span(store, 0, len(state.graph.nodes) - 1))
        written_sources = (value for value in state.graph.sources if value.name in state.written_data)
        state.visible_data.update((value.name, value) for value in written_sources)
        return store, has_stale_shapes

"""Gives an edited graph its parameters, from those of the net before the edit."""

from collections import Counter
from functools import cached_property
from math import prod

import numpy as np

from ..arrays import Array, Shape, validate_shape
from ..errors import prefix_errors
from ..graph.graph import Graph
from ..graph.node import InactiveParameters, Node, Shapes
from ..layer_types.base import Parameter
from ..layer_types.fillers import fill
from ..runtime.filled_arrays import is_filled, mark_as_filled
from ..runtime.parameters import (
    DEFAULT_WEIGHT_FILLER,
    check_parameter_memory,
    check_sharing,
    get_shared_name,
    lacks_filler,
)
from ..runtime.slots import SlotTable
from ..runtime.transaction import StateTransaction
from .channels import ChannelTracer
from .result import ParameterChange
from .transaction import EditTransaction
from .undo_delta import SparseUpdate
from .weight_transfer import transfer_parameter

ParameterOwner = Node | InactiveParameters | None  # a layer before the edit


class ParameterMigration:
    """Fills `slots` for the edited `graph`, and lists in `changes` each parameter that is not kept whole."""

    def __init__(
        self, state: StateTransaction, edit: EditTransaction, graph: Graph, shapes: Shapes, moves_channels: bool
    ) -> None:
        old, undo_delta, self._traced_weights = state.base, edit.undo_delta, edit.traced_weights
        self._earlier_weights = edit.earlier_weights
        self._state, self._undo_delta, self._graph = state, undo_delta, graph
        self._old_graph, self._old_params = old.graph, old.params
        self._restored_layer_keys = {key[1] for key in undo_delta if key[0] == "param"}
        self._moves_channels = moves_channels
        self._channels = ChannelTracer(graph, lambda: shapes, moves_channels)
        self._old_channels = ChannelTracer(old.graph, lambda: old.get_shapes(old.graph.values), moves_channels)
        self._excluded_keys = set(graph.keys).difference(graph.nodes_by_key)
        self._deactivated_nodes = {node.name: node for node in old.graph.nodes if node.key in self._excluded_keys}
        self.slots = SlotTable(old.params)
        self.changes: list[ParameterChange] = []

    def assign_slots(self) -> None:
        """Set the `slots` of each node, and the graph's inactive parameters."""
        graph, claimed_slots = self._graph, self.slots.claimed_slots
        check_parameter_memory(graph, (parameter for node in graph.nodes for parameter in node.parameters or []))
        inactive_keys = self._excluded_keys.union(graph.bypassed)
        for node in graph.nodes:
            if node.parameters and node.key not in inactive_keys:
                owner = self._get_old_owner(node.key)
                names = [entry.name for entry in node.spec.param]
                if isinstance(owner, Node) and self._can_keep_slots(node, owner, names):
                    node.slots = list(owner.slots)
                    claimed_slots.update(node.slots)
                    if any(names):
                        self.slots.shared_slots.update((name, slot) for name, slot in zip(names, node.slots) if name)
                else:
                    with prefix_errors(node.source_location):
                        self.migrate_node(node, node.parameters, owner)
        for key in inactive_keys:
            self._retain_inactive_parameters(key)
        self.changes += [
            ParameterChange(node.name, parameter.name, parameter.shape, None)
            for node in self._old_graph.nodes
            if not claimed_slots.issuperset(node.slots)
            for parameter, slot in _index_parameters(node).values()
            if slot not in claimed_slots
        ]

    @cached_property
    def _name_counts(self) -> Counter[str]:
        return Counter(entry.name for node in self._graph.nodes for entry in node.spec.param)

    def _get_old_owner(self, key: int) -> ParameterOwner:
        return self._old_graph.inactive_parameters.get(key) or self._old_graph.nodes_by_key.get(key)

    def _can_keep_slots(self, node: Node, old_node: Node, shared_names: list[str]) -> bool:
        """A node with a shared parameter never can: it must be checked against that parameter's other users."""
        is_sharing = any(self._name_counts[name] > 1 for name in shared_names if name)
        is_replaced = node.key in self._restored_layer_keys or self._traced_weights.get(node.key)
        if node.layer is not old_node.layer or is_replaced or is_sharing:
            return False
        if node.parameters is not old_node.parameters and _get_shapes(node) != _get_shapes(old_node):
            return False
        return not self._moves_channels or self._channels.get_signature(node) == self._old_channels.get_signature(
            old_node
        )

    def migrate_node(self, node: Node, parameters: list[Parameter], owner: ParameterOwner) -> None:
        """Give `node` a slot for each of `parameters`, with the values that `owner` has for it."""
        old_parameters, inherited_arrays = _index_parameters(owner), self._get_other_phase_arrays(node)
        old_arrays = {name: self._old_params[slot] for name, (_, slot) in old_parameters.items()}
        saved = None if old_parameters else self._state.get_saved_arrays(node, parameters)
        shared_slots = self.slots.shared_slots
        for index, parameter in enumerate(parameters):
            if saved and saved[index] is not None:
                parameter = parameter._replace(filler=saved[index])
            elif (filler := node.layer.get_resize_filler(parameter.name, old_arrays)) is not None:
                parameter = parameter._replace(filler=filler)
            elif (
                self._graph.is_imported and lacks_filler(parameter) and node.layer is not getattr(owner, "layer", None)
            ):
                # The edited layer's new filters are random, and its consumers' are zero, so the outputs are unchanged.
                parameter = parameter._replace(filler=DEFAULT_WEIGHT_FILLER)
            name = get_shared_name(node, index)
            if name in shared_slots:
                check_sharing(node, index, parameter, self.slots.arrays[shared_slots[name]])
                node.slots.append(shared_slots[name])
                continue
            old_parameter, slot = old_parameters.get(parameter.name) or self._find_old_shared_parameter(name)
            old_array = None if slot is None else self._old_params[slot]
            array = self._get_restored_array(node, parameter, old_array)
            if array is None:
                array = inherited_arrays.get(parameter.name)
            if array is None and (not name or old_array is None):
                array = self._get_traced_array(node, index, parameter, old_array)
            if array is None:
                validate_shape(parameter.shape, f"its {parameter.name}")
                dtype, old_shape = parameter.get_dtype(self._graph.dtype), old_parameter and old_parameter.shape
                is_reset = isinstance(owner, Node) and node.layer.resets_parameters(owner.layer)
                if is_reset or old_shape != parameter.shape:
                    array = self._find_earlier_array(node, parameter, owner)
                if array is None and (old_array is None or old_shape is None or is_reset):
                    self.changes.append(ParameterChange(node.name, parameter.name, old_shape, parameter.shape))
                    array = fill(parameter.filler, parameter.shape, dtype)
                    array = array if saved and saved[index] is not None else mark_as_filled(array)
                elif array is None and old_array is not None and old_shape is not None:
                    array = self._transfer_array(node, parameter, owner, old_shape, old_array.astype(dtype, copy=False))
                    array = mark_as_filled(array) if is_filled(old_array) else array
                assert array is not None
            slot = self._undo_delta.get(("slot", node.key, parameter.name)) if slot is None else slot
            node.slots.append(self.slots.claim(slot, array))
            if name:
                shared_slots[name] = node.slots[-1]

    def _get_other_phase_arrays(self, node: Node) -> dict[str, Array]:
        """If `node` enters the graph as a layer of its name becomes inactive, return that layer's parameters.

        In Caffe, the TRAIN and TEST layers of one name have the same weights.
        """
        old_node = None if node.key in self._old_graph.nodes_by_key else self._deactivated_nodes.get(node.name)
        if old_node is None or _get_shapes(old_node) != _get_shapes(node):
            return {}
        arrays = old_node.reshape_params(self._old_params[slot] for slot in old_node.slots)
        return {parameter.name: array for parameter, array in zip(node.parameters or [], arrays)}

    def _get_restored_array(self, node: Node, parameter: Parameter, current: Array | None) -> Array | None:
        """Return the undo delta's array for this parameter, if there is one with a compatible shape."""
        array = self._undo_delta.get(("param", node.key, parameter.name))
        if isinstance(array, SparseUpdate):
            array = None if current is None else array.apply_to(current)
        if array is None or array.shape == parameter.shape:
            return array
        is_shared_in_another_shape = array.size == prod(parameter.shape) and node.spec.param
        return array.reshape(parameter.shape) if is_shared_in_another_shape else None

    def _find_earlier_array(self, node: Node, parameter: Parameter, owner: ParameterOwner) -> Array | None:
        """Return the parameter's oldest earlier array of this shape. The edited layer can also take leading filters."""
        arrays, shape = self._earlier_weights.get((node.key, parameter.name), []), parameter.shape
        matches = [array for array in arrays if array.shape == shape]
        if shape and node.layer is not getattr(owner, "layer", None):
            matches += [a[: shape[0]] for a in arrays if a.shape[1:] == shape[1:] and a.shape[:1] > shape[:1]]
        return next((array for array in matches if array.dtype == parameter.get_dtype(self._graph.dtype)), None)

    def _get_traced_array(self, node: Node, index: int, parameter: Parameter, current: Array | None) -> Array | None:
        """Return the parameter's values in a new trace of the model, if those fit. It is `current` if that is equal."""
        blobs = self._traced_weights.get(node.key, [])
        if index >= len(blobs) or blobs[index].values.shape != parameter.shape:
            return None
        array = np.asarray(blobs[index].values, parameter.get_dtype(self._graph.dtype))
        return current if current is not None and np.array_equal(array, current) else array

    def _transfer_array(
        self, node: Node, parameter: Parameter, owner: ParameterOwner, old_shape: Shape, old: Array
    ) -> Array:
        context = self._channels.get_context(node)
        old_context = self._old_channels.get_context(owner) if isinstance(owner, Node) else context
        old = old if old.shape == old_shape else old.reshape(old_shape)
        array, kept_count, zero_count = transfer_parameter(old, old_context, context, parameter)
        if array is not old:
            change = ParameterChange(node.name, parameter.name, old_shape, parameter.shape, kept_count, zero_count)
            self.changes.append(change)
        return array

    def _find_old_shared_parameter(self, name: str) -> tuple[Parameter | None, int | None]:
        """Return the parameter that was shared as `name` before the edit, and its slot."""
        for node in self._old_graph.nodes if name else ():
            for index, entry in enumerate(_index_parameters(node).values()):
                if get_shared_name(node, index) == name:
                    return entry
        return None, None

    def _retain_inactive_parameters(self, key: int) -> None:
        """Keep the weights of the layer `key`, which is bypassed or belongs to another phase."""
        inactive, old_parameters = InactiveParameters(key, [], []), _index_parameters(self._get_old_owner(key))
        for parameter, slot in old_parameters.values():
            array = self._old_params[slot]
            is_intact = self.slots.arrays[slot] is array  # A layer that shared it may have changed it.
            inactive.parameters.append(parameter)
            inactive.slots.append(slot if is_intact else self.slots.append(array))
        for (category, *target), array in self._undo_delta.items():
            if (
                category == "param"
                and target[0] == key
                and isinstance(array, np.ndarray)
                and target[1] not in old_parameters
            ):
                inactive.parameters.append(Parameter(target[1], array.shape))
                inactive.slots.append(self.slots.claim(self._undo_delta.get(("slot", *target)), array))
        self.slots.claimed_slots.update(inactive.slots)
        if inactive.slots:
            self._graph.inactive_parameters[key] = inactive


def _index_parameters(owner: ParameterOwner) -> dict[str, tuple[Parameter, int]]:
    """Return the owner's parameters with their slots, by name."""
    pairs = zip(owner.parameters or [], owner.slots) if owner else ()
    return {parameter.name: (parameter, slot) for parameter, slot in pairs}


def _get_shapes(node: Node) -> list[Shape]:
    return [parameter.shape for parameter in node.parameters or []]

"""Replaces the layer objects of some nodes, and preserves the net's tensors and parameters."""

import copy
from dataclasses import replace

import numpy as np

from ..arrays import Shape
from ..compiler.lowering import has_lowering
from ..errors import CaffeLabError, format_suggestion, prefix_errors
from ..formats.schema import copy_to_current_schema
from ..graph.graph import Graph
from ..graph.layer_classes import (
    PLAIN,
    TUNED,
    FailedReload,
    create_layer,
    get_implementation_class,
    get_working_layer,
    resolve_layer_class,
)
from ..graph.node import Node, Value
from ..layer_types.base import ArrayLayer
from ..layer_types.convolution import Convolution
from ..layer_types.data.stream import Stream
from ..layer_types.fillers import fill
from ..layer_types.opaque import Opaque
from ..layer_types.registry import DEFAULT, get_implementations
from .parameters import get_shared_name
from .slots import SlotTable
from .state import State

LayerReplacements = dict[Node, tuple[ArrayLayer, str]]  # the new layer, and the name of its implementation


def list_implementations(node: Node) -> list[str]:
    """Return the names of the implementations that can run `node`, starting with the default."""
    classes = get_implementations(node.type)
    default_class = classes.pop(DEFAULT, None)
    reference_name = "im2col" if default_class is Convolution else PLAIN
    return [*[TUNED] * (has_lowering(default_class)), reference_name, *classes]


def create_implementation_layers(state: State, name: str, node: Node | None) -> LayerReplacements:
    """Create a layer of the implementation `name` for `node`, or without one, for each node that supports it.

    Raise CaffeLabError if no node does.
    """
    all_nodes = state.graph.nodes
    candidates = [node] if node else [other for other in all_nodes if name in (PLAIN, *list_implementations(other))]
    replacements, first_error = {}, None
    for candidate in candidates:
        try:
            with prefix_errors(candidate.source_location):
                replacements[candidate] = _create_layer(state, candidate, name), name
        except CaffeLabError as error:
            first_error = first_error or error
    if not replacements:
        suggestion = format_suggestion(
            str(name), {known for other in all_nodes for known in list_implementations(other)}
        )
        raise first_error or CaffeLabError(f"No layer has an implementation {name!r}.{suggestion}")
    return replacements


def create_reloaded_layers(state: State) -> LayerReplacements:
    """Create a layer for each node whose class has been registered again. One that fails becomes a FailedReload."""
    replacements: LayerReplacements = {}
    for node in state.graph.nodes:
        if node.error_message:
            continue
        layer_class, spec = get_implementation_class(node.layer), node.spec
        try:
            resolved_class = resolve_layer_class(spec, node.implementation)
            is_outdated = isinstance(node.layer, Opaque) and node.layer.is_outdated()
            if resolved_class is not layer_class or is_outdated or isinstance(node.layer, FailedReload):
                layer_class, spec = resolved_class, copy_to_current_schema(spec)
                name = node.implementation if node.implementation in list_implementations(node) else DEFAULT
                replacements[node] = _create_layer(state, node, name), name
        except Exception as error:
            replacements[node] = FailedReload(node.layer, layer_class, spec, error), node.implementation
    return replacements


def mark_reloads_failed(replacements: LayerReplacements, error: Exception) -> LayerReplacements:
    """Return a FailedReload for each of `replacements`, which were valid alone but raised `error` in the net."""
    return {
        node: (FailedReload(node.layer, get_implementation_class(layer), layer.spec, error), name)
        for node, (layer, name) in replacements.items()
    }


def replace_layers(old: State, replacements: LayerReplacements) -> State:
    """Return a copy of `old` with these layers, the parameters that they need, and the shapes that follow."""
    state = _copy_with_layers(old, replacements)
    nodes = [state.graph.nodes[node.index] for node in replacements]
    state.mark_stale(nodes)
    slots, new_shared_slots = SlotTable(state.params), dict[tuple[str, Shape], int]()
    for node in nodes:
        state.memos.pop(node, None)
        if node.parameters is not None:
            with prefix_errors(node.source_location):
                _reassign_slots(state, node, slots, new_shared_slots)
    slots.commit(state, nodes)
    state.resize(state.graph.infer_shapes(state.get_shapes(state.graph.sources)))
    return state


def fork_layers(state: State) -> State | None:
    """Return a copy of `state` with its own instance of each stateful layer, or None if it has no such layer."""
    replacements = {
        node: (layer, node.implementation)
        for node in state.graph.nodes
        if (layer := node.layer.fork()) is not node.layer
    }
    return _copy_with_layers(state, replacements) if replacements else None


def _create_layer(state: State, node: Node, implementation: str) -> ArrayLayer:
    """Return a new layer object for `node`, validated against the shapes of its bottoms."""
    if implementation not in (*list_implementations(node), PLAIN, DEFAULT):
        suggestion = format_suggestion(str(implementation), list_implementations(node))
        raise CaffeLabError(f"{node.type} has no implementation {implementation!r}.{suggestion}")
    spec, previous = copy_to_current_schema(node.spec), get_working_layer(node.layer)
    layer = create_layer(resolve_layer_class(spec, implementation), spec, state.graph.phase, state.graph.dtype)
    if isinstance(layer, Stream) and isinstance(previous, Stream):
        layer.copy_position(previous)
    if len(shapes := state.get_shapes(node.bottoms)) == len(set(node.bottoms)):
        layer.top_shapes([shapes[bottom] for bottom in node.bottoms])
    return layer


def _copy_with_layers(state: State, replacements: LayerReplacements) -> State:
    """Return the same state on a copy of its graph. Forks share a graph, so it must not be modified in place."""
    old = state.graph
    nodes = {node: replace(node) for node in old.nodes}
    values: dict[Value, Value] = {
        value: replace(value, producer=nodes[value.producer], consumers=[nodes[node] for node in value.consumers])
        for value in old.values
    }
    for node, new in nodes.items():
        new.layer, new.implementation = replacements.get(node, (node.layer, node.implementation))
        new.spec = new.layer.spec
        new.bottoms, new.tops = [values[value] for value in node.bottoms], [values[value] for value in node.tops]
        with prefix_errors(node.source_location):
            new.infer_top_dtypes()
    graph: Graph = copy.copy(old)
    graph.nodes, graph.values = list(nodes.values()), list(values.values())
    graph.versions = {name: [values[value] for value in versions] for name, versions in old.versions.items()}
    graph.build_lookup_tables()
    return state.copy_to_graph(graph, keeps_diffs=True)


def _reassign_slots(state: State, node: Node, slots: SlotTable, new_shared_slots: dict[tuple[str, Shape], int]) -> None:
    """Give each parameter of the node's new layer the slot that had its index and shape, or else a new one.

    Unlike an edit, this never converts or releases an array: a reloaded class may be faulty, and cannot be undone.
    """
    previous = list(zip(node.parameters or [], node.slots))
    uninitialized = {slot for old, slot in previous if _is_zero_array(old.filler) and not slots.arrays[slot].any()}
    node.previous_slots = node.previous_slots | {(index, old.shape): slot for index, (old, slot) in enumerate(previous)}
    node.parameters, node.slots = node.layer.parameters([state.data[bottom].shape for bottom in node.bottoms]), []
    for index, parameter in enumerate(node.parameters):
        name = get_shared_name(node, index)
        slot = node.previous_slots.get((index, parameter.shape), new_shared_slots.get((name, parameter.shape)))
        if slot is None:
            slot = slots.append(fill(parameter.filler, parameter.shape, parameter.get_dtype(state.graph.dtype)))
            if name:
                new_shared_slots[name, parameter.shape] = slot
        elif slot in uninitialized and not _is_zero_array(parameter.filler):  # The new `setup` initialises it.
            slots.arrays[slot] = fill(parameter.filler, parameter.shape, state.graph.dtype)
        node.slots.append(slot)


def _is_zero_array(filler: object) -> bool:
    return isinstance(filler, np.ndarray) and not filler.any()

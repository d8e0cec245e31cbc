"""Previews an edit of one layer's settings from that layer alone, before the whole graph is rebuilt."""

import copy
from contextlib import suppress

from ..arrays import Array, Shape
from ..errors import CaffeLabError
from ..formats.prototxt import Definition
from ..formats.schema import Message, new_message
from ..graph.geometry import get_channel_maps
from ..graph.graph import EditContext, Graph
from ..graph.layer_classes import runs_user_code
from ..graph.node import Node, Shapes
from ..graph.shape_inference import infer_top_shapes
from ..layer_types.base import ArrayLayer
from ..layer_types.randomness import get_generator, use_generator
from ..runtime.transaction import StateTransaction
from .parameter_migration import ParameterMigration
from .transaction import EditTransaction

_INPUT_KEY = -1  # No layer of a net has it.


def compute_isolated_preview(state: StateTransaction, edit: EditTransaction, old_node: Node) -> Array | None:
    """Return the data that `edit` will give the top of `old_node`, which is current in `state.base`.

    Return None if that depends on more than the layer's settings, or if the new shapes will make the edit fail.
    """
    if edit.edited_layer_keys != [old_node.key] or len(edit.code) != 1 or not state.can_preview_alone(old_node):
        return None
    spec = edit.layers[edit.keys.index(old_node.key)]
    if not _has_same_wiring(spec, old_node.spec) or not _is_self_contained(state, old_node):
        return None
    # The edit itself reports any error, and draws the same random numbers.
    with suppress(CaffeLabError), use_generator(copy.deepcopy(get_generator())):
        graph, old_shapes = _build_isolated_graph(edit, spec, old_node), state.base.get_shapes(state.graph.values)
        node, bottom_shapes = graph.nodes[-1], [old_shapes[bottom] for bottom in old_node.bottoms]
        if node.key != old_node.key or node.tops[0].own_dtype is not old_node.tops[0].own_dtype:
            return None
        (top_shape,) = infer_top_shapes(node, bottom_shapes)
        shapes: Shapes = dict(zip(node.bottoms + node.tops, [*bottom_shapes, top_shape]))
        node.parameters = node.layer.parameters(bottom_shapes)
        if [entry.name for entry in node.parameters] != [entry.name for entry in old_node.parameters or []]:
            return None
        if top_shape != old_shapes[old_node.tops[0]]:
            if node.parameters and any([*get_channel_maps(node, shapes), *get_channel_maps(old_node, old_shapes)]):
                return None  # Matching its output channels needs a trace of the whole graph.
            _check_later_shapes(state.graph, old_shapes, old_node, top_shape)
        migration = ParameterMigration(state, edit, graph, shapes, moves_channels=False)
        migration.migrate_node(node, node.parameters, old_node)
        bottoms = [state.base.data[bottom] for bottom in old_node.bottoms]
        return state.run_isolated_node(graph, bottoms, [migration.slots.arrays[slot] for slot in node.slots])
    return None


def _has_same_wiring(spec: Message, old_spec: Message) -> bool:
    return all(getattr(spec, name) == getattr(old_spec, name) for name in ("type", "bottom", "top", "param"))


def _is_self_contained(state: StateTransaction, node: Node) -> bool:
    """Return whether the one top of `node` follows from its settings, its own parameters and its bottoms' data."""
    return (
        len(node.tops) == 1
        and node.tops[0] not in state.patches
        and type(node.layer).inspect_producers is ArrayLayer.inspect_producers
        and all(len(state.param_users[slot]) == 1 for slot in node.slots)
        and all(bottom.own_dtype is None and not bottom.producer.layer.is_flatten for bottom in node.bottoms)
    )


def _build_isolated_graph(edit: EditTransaction, spec: Message, old_node: Node) -> Graph:
    """Return a graph of the layer `spec`, after an Input layer that provides its bottoms."""
    old_graph = edit.base.graph
    net = new_message("NetParameter", output=spec.top if old_graph.is_imported else [])
    net.layer.add(type="Input", top=list(dict.fromkeys(spec.bottom)))
    net.layer.append(spec)
    definition, implementations = Definition(net, old_graph.definition.source), {old_node.key: old_node.implementation}
    context = EditContext([_INPUT_KEY, old_node.key], {}, definition, {}, implementations, definition)
    return Graph(definition, edit.net_state, old_graph.dtype, context=context)


def _check_later_shapes(graph: Graph, old_shapes: Shapes, node: Node, top_shape: Shape) -> None:
    """Raise CaffeLabError if a built-in layer would reject its bottoms once the top of `node` has `top_shape`."""
    changed_shapes = {node.tops[0]: top_shape}
    for later in graph.nodes[node.index + 1 :]:
        if changed_shapes.keys().isdisjoint(later.bottoms):
            continue
        if runs_user_code(later.layer) or not all(bottom in old_shapes for bottom in later.bottoms):
            return
        bottom_shapes = [changed_shapes.get(bottom, old_shapes[bottom]) for bottom in later.bottoms]
        for top, shape in zip(later.tops, later.layer.top_shapes(bottom_shapes)):
            if shape != old_shapes.get(top):
                changed_shapes[top] = tuple(shape)

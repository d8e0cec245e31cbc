"""Builds the net that an edit describes, and reuses all that the edit does not affect."""

from dataclasses import replace

import numpy as np

from ..arrays import Shape
from ..errors import CaffeLabError, prefix_errors
from ..formats.schema import copy_to_current_schema
from ..graph.graph import EditContext, Graph, build_checked_graph
from ..graph.layer_classes import PLAIN, create_layer, resolve_layer_class
from ..graph.node import Node, Shapes, Value
from ..graph.shape_inference import infer_top_shapes
from ..layer_types.base import ArrayLayer
from ..layer_types.data.stream import Stream
from ..layer_types.registry import DEFAULT
from ..layer_types.user_layer import LayerAdapter
from ..runtime.layer_replacement import list_implementations
from ..runtime.lazy_tensors import UNSHAPED, ConstantTensor, LazyTensor, get_constant
from ..runtime.transaction import StateTransaction
from ..runtime.view import StateView
from .input_undo import restore_input
from .inputs import resample_input
from .padding import format_pad_advice
from .parameter_migration import ParameterMigration
from .preview import PreviewRequest
from .result import EditResult
from .transaction import EditTransaction
from .undo_delta import SparseUpdate, UndoDelta
from .value_edits import ValueEditor


def rebuild_net(state: StateTransaction, edit: EditTransaction, preview: PreviewRequest | None = None) -> EditResult:
    """Turn `state` into the net that `edit` describes, with current blobs. Return what changed.

    `preview` is sent first if only its own layer is edited, and otherwise once the graph and the parameters are final.
    """
    if preview and preview.try_send_before_rebuild(state, edit):
        preview = None
    old, graph = edit.base, _build_graph(edit)
    previous = old.graph.nodes_by_key
    old_nodes = {node: previous[node.key] for node in graph.nodes if node.key in previous}
    shapes: Shapes = graph.get_declared_shapes()
    try:
        modified_nodes = _infer_shapes(graph, shapes, edit, old_nodes, state.has_stale_shapes)
        moves_channels = len(old_nodes) < len(old.graph.nodes) or any(
            _moves_channels(node, old_nodes.get(node), shapes, old) for node in modified_nodes
        )
        migration = ParameterMigration(state, edit, graph, shapes, moves_channels)
        migration.assign_slots()
    except CaffeLabError as error:
        error.args = (f"{error}{_find_pad_advice(old, old_nodes, shapes)}",)
        raise
    state.replace_graph(graph, migration.slots, modified_nodes)
    inputs = {value: _convert_input(state, value, shapes[value], edit) for value in graph.sources if value in shapes}
    state.resize({value: shape for value, shape in shapes.items() if value not in inputs})
    state.set_inputs(inputs)
    if edit.undo_delta:
        _restore_blob_state(state, edit.undo_delta, shapes)
    editor = ValueEditor(state)
    for value_edit in edit.value_edits:
        value_edit(editor)
    if preview:
        preview.try_send_before_rerun(state)
    editor.update_blobs()
    state.restore_progress()
    code = "\n    ".join(["with net.edits():"] * (len(edit.code) > 1) + edit.code)
    return EditResult(
        code, migration.changes, _find_reshaped_blobs(old, state), [node.name for node in editor.rerun_nodes]
    )


def _find_reshaped_blobs(old: StateView, new: StateView) -> dict[str, tuple[Shape, Shape]]:
    """Return the old and new shapes by blob name. Call it after the rerun: a detector's top depends on the data."""
    shapes, old_versions, old_shapes, new_shapes = {}, old.graph.versions, old.list_shapes(), new.list_shapes()
    for name, versions in new.graph.versions.items():
        if name in old_versions:
            before, after = old_shapes[old_versions[name][-1].index], new_shapes[versions[-1].index]
            if before != after and new.data[versions[-1]] is not UNSHAPED:
                shapes[name] = (before, after)
    return shapes


def _build_graph(edit: EditTransaction) -> Graph:
    old, delta = edit.base.graph, edit.undo_delta
    implementations = {node.key: node.implementation for node in old.nodes if node.implementation != DEFAULT}
    implementations |= {key[1]: name or DEFAULT for key, name in delta.items() if key[0] == "implementation"}
    original = old.original_definition
    if type(original.net) is not type(edit.base_net):
        original = replace(original, net=copy_to_current_schema(original.net))
    context = EditContext(
        edit.keys, edit.bypassed, original, _find_reusable_nodes(edit), implementations, edit.traced_definition
    )
    graph = build_checked_graph(edit.definition, edit.net_state, old.dtype, old.partial, context)
    for node in graph.nodes:
        old_node = old.nodes_by_key.get(node.key)
        if node.error_message and not (old_node and old_node.error_message) and not delta:
            raise CaffeLabError(f"{node.source_location}: {node.error_message}")
        if node.implementation != DEFAULT and node.implementation not in (*list_implementations(node), PLAIN):
            node.implementation = DEFAULT
        if isinstance(node.layer, Stream):
            old_layer = old_node.layer if old_node else delta.get(("stream", node.key))
            if isinstance(old_layer, Stream):
                node.layer.copy_position(old_layer)
    return graph


def _find_reusable_nodes(edit: EditTransaction) -> dict[int, Node]:
    """Return, by key, the old nodes whose layer objects the new graph can use."""
    old, reusable = edit.base.graph, {}
    old_specs = dict(zip(old.keys, edit.base_net.layer))
    for key, spec in zip(edit.keys, edit.layers):
        node = old.nodes_by_key.get(key)
        if node is None or node.error_message or edit.net_state.phase != old.phase or spec != old_specs[key]:
            continue
        is_reshaped = node.is_input and spec.input_param.SerializeToString() != node.layer.param.SerializeToString()
        depends_on_producers = type(node.layer).inspect_producers is not ArrayLayer.inspect_producers
        if not is_reshaped and not depends_on_producers:
            reusable[key] = node
    return reusable


def _infer_shapes(
    graph: Graph, shapes: Shapes, edit: EditTransaction, old_nodes: dict[Node, Node], has_stale_shapes: bool
) -> set[Node]:
    """Complete `shapes`, and set each node's `parameters`. Return the nodes with new settings, bottoms or shapes."""
    old_shapes, modified_nodes = dict(zip(edit.base.graph.values, edit.base.list_shapes())), set()
    for node in graph.nodes:
        old_node, bottoms = old_nodes.get(node), [shapes.get(bottom) for bottom in node.bottoms]
        is_reused = old_node is not None and old_node.layer is node.layer
        was_shaped = old_node is not None and old_node.parameters is not None and not has_stale_shapes
        if old_node and is_reused and was_shaped and bottoms == [old_shapes[value] for value in old_node.bottoms]:
            node.parameters = old_node.parameters
            if not node.is_input:
                for top, old_top in zip(node.tops, old_node.tops):
                    shapes[top] = old_shapes[old_top]
            if _has_same_bottoms(node, old_node):
                continue
        elif not node.error_message and None not in bottoms:
            with prefix_errors(node.source_location):
                if is_reused and isinstance(node.layer, LayerAdapter):  # Its `setup` may have read the shapes.
                    layer_class = resolve_layer_class(node.spec, node.implementation)
                    node.layer = create_layer(layer_class, node.spec, graph.phase, graph.dtype)
                _infer_node(node, old_node, shapes, graph.is_imported)
        elif old_node and old_node.parameters and not edit.undo_delta:
            raise CaffeLabError(
                f"{node.source_location}: its bottoms would have no shape, and it would lose its weights."
            )
        modified_nodes.add(node)
    return modified_nodes


def _infer_node(node: Node, old_node: Node | None, shapes: Shapes, is_imported: bool) -> None:
    bottoms, entries = [shapes[bottom] for bottom in node.bottoms], node.spec.param
    shapes.update({} if node.is_input else zip(node.tops, infer_top_shapes(node, bottoms)))
    node.parameters = node.layer.parameters(bottoms)
    if is_imported and old_node and list(map(str, old_node.spec.param)) == list(map(str, entries)):
        _realign_param_entries(node, old_node)
    if len(entries) > len(node.parameters):
        if not old_node or list(map(str, old_node.spec.param)) != list(map(str, entries)):
            raise CaffeLabError(f"it has {len(entries)} `param` entries for {len(node.parameters)} parameters.")
        del entries[len(node.parameters) :]  # as when `bias_term` becomes false


def _realign_param_entries(node: Node, old_node: Node) -> None:
    """Keep each state-dict key with the parameter that it names, if the edit has added or dropped others."""
    names, old_names = ([parameter.name for parameter in owner.parameters or []] for owner in (node, old_node))
    if old_names and names != old_names:
        old_entries = {name: entry.SerializeToString() for name, entry in zip(old_names, node.spec.param)}
        count = max((index + 1 for index, name in enumerate(names) if name in old_entries), default=0)
        del node.spec.param[:]
        for name in names[:count]:
            node.spec.param.add().MergeFromString(old_entries.get(name, b""))


def _has_same_bottoms(node: Node, old_node: Node) -> bool:
    return [value.key for value in node.bottoms] == [value.key for value in old_node.bottoms]


def _moves_channels(node: Node, old_node: Node | None, shapes: Shapes, old: StateView) -> bool:
    """Return whether `node` is new, has other bottoms, or has another number of output channels."""
    if old_node is None or not _has_same_bottoms(node, old_node):
        return True
    return [shapes.get(top, ())[1:2] for top in node.tops] != [old.data[top].shape[1:2] for top in old_node.tops]


def _find_pad_advice(old: StateView, old_nodes: dict[Node, Node], shapes: Shapes) -> str:
    """Return advice for the first edited layer whose output size changed while its input size did not."""
    for node, old_node in old_nodes.items():
        if node.layer is not old_node.layer and node.bottoms and old_node.bottoms and node.tops and old_node.tops:
            shape, old_shape = shapes.get(node.tops[0]), old.data[old_node.tops[0]].shape
            has_same_input = shapes.get(node.bottoms[0]) == old.data[old_node.bottoms[0]].shape
            if has_same_input and shape and shape[2:] != old_shape[2:]:
                return format_pad_advice(old, old_node, node.spec)
    return ""


def _convert_input(state: StateTransaction, value: Value, shape: Shape, edit: EditTransaction) -> LazyTensor:
    """Return the data of the source `value`, or what `edit` replaces it by, resampled to `shape`."""
    tensor = edit.input_arrays.get(value.name, state.data[value])
    if restoration := edit.undo_delta.get(("input", *value.key)):
        tensor = restore_input(state, tensor, restoration)
    if isinstance(tensor, ConstantTensor):
        is_unchanged = tensor.shape == shape and tensor is not UNSHAPED and tensor.dtype is value.own_dtype
        return tensor if is_unchanged else get_constant(shape, tensor.value, value.own_dtype)
    if tensor.dtype is not None and tensor.dtype != value.dtype:
        with np.errstate(all="ignore"):
            tensor = state.get_array(tensor).astype(value.dtype)
    return tensor if tensor.shape == shape else resample_input(state.get_array(tensor), shape)


def _restore_blob_state(state: StateTransaction, delta: UndoDelta, shapes: Shapes) -> None:
    """Restore the random states, patches and output diffs in `delta`."""
    graph = state.graph
    for key, random_state in delta.items():
        if key[0] == "random_state" and key[1] in graph.nodes_by_key:
            state.restore_random_state(graph.nodes_by_key[key[1]], random_state)
    state.retain_shapes(shapes)
    for value in graph.values:
        if ("patches", *value.key) in delta:
            state.set_patches(value, delta["patches", *value.key] or ())
        seed = delta.get(("seed", *value.key))
        if (
            not isinstance(seed, SparseUpdate | None)
            and seed.shape == shapes.get(value)
            and not state.is_diff_written(value)
        ):
            state.set_diff(value, seed)

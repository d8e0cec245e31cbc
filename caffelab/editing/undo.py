"""Computes the delta that reverses an edit, and applies one as an edit of its own."""

from google.protobuf import text_format

from ..graph.node import InactiveParameters, Node
from ..layer_types.data.stream import Stream
from ..layer_types.registry import DEFAULT
from ..runtime.transaction import StateTransaction
from ..runtime.view import StateView
from .bypassing import parse_layer
from .input_undo import record_input_change
from .statistics_undo import record_statistics, restore_statistics
from .transaction import EditTransaction
from .undo_delta import UndoDelta, compress_entry


def compute_undo_delta(edit: EditTransaction, new: StateTransaction) -> UndoDelta:
    """Return the delta that turns `new`, the result of `edit`, back into `edit.base`."""
    before, after = _list_entries(edit.base), _list_entries(new)
    delta = {
        key: compress_entry(entry, after.get(key))
        for key, entry in before.items()
        if entry is not after.get(key) and not (isinstance(entry, str | int | tuple) and entry == after.get(key))
    }
    delta |= {key: record_input_change(new, delta[key], after.get(key)) for key in delta if key[0] == "input"}
    delta |= dict.fromkeys(after.keys() - before.keys())
    new_specs = dict(zip(new.graph.keys, new.graph.definition.net.layer))
    for layer_key, spec in zip(edit.base.graph.keys, edit.base_net.layer):
        if layer_key not in new_specs or new_specs[layer_key] != spec:
            delta["layer", layer_key] = text_format.MessageToString(spec)
    for key in edit.undo_delta:  # A restored statistic is recorded below, and is not an edit of that parameter.
        if key[0] == "statistic" and (param_key := ("param", *key[1:])) not in edit.undo_delta:
            delta.pop(param_key, None)
    if delta or edit.undo_delta:
        delta |= record_statistics(edit.base, new, edit.undo_delta)
    removed_params = [key[1:] for key in delta if key[0] == "param" and key not in after]
    return delta | _record_removed(edit.base, new, removed_params)


def apply_undo_delta(edit: EditTransaction, delta: UndoDelta) -> None:
    """Make `edit` restore everything in `delta`."""
    graph, specs = edit.base.graph, dict(zip(edit.keys, edit.base_net.layer))
    specs |= {key[1]: parse_layer(text) for key, text in delta.items() if key[0] == "layer"}
    edit.keys = list(delta.get(("order",), graph.keys))
    del edit.layers[:]
    edit.layers.extend(specs[layer_key] for layer_key in edit.keys)
    edit.net_state.phase = delta.get(("phase",), graph.phase)
    edit.bypassed = dict(delta.get(("bypassed",), graph.bypassed.items()))
    edit.definition.unknown_fields = list(delta.get(("unknown",), graph.definition.unknown_fields))
    edit.definition.net.output[:] = delta.get(("outputs",), graph.definition.net.output)
    edit.traced_definition = delta.get(("trace",), graph.traced_definition)
    if delta.get(("name",), graph.name) != graph.name:
        edit.definition.net.name = delta["name",]
    edit.undo_delta = delta
    edit.value_edits.append(lambda editor: restore_statistics(editor.state, delta))


def _list_entries(state: StateView) -> UndoDelta:
    """Return everything in `state` that an edit can change, except for the layers' settings."""
    graph, params = state.graph, state.params
    entries: UndoDelta = {
        ("order",): tuple(graph.keys),
        ("phase",): graph.phase,
        ("name",): graph.name,
        ("outputs",): tuple(graph.definition.net.output),
        ("trace",): graph.traced_definition,
        ("bypassed",): tuple(graph.bypassed.items()),
        ("unknown",): tuple(graph.definition.unknown_fields),
    }
    owners: list[Node | InactiveParameters] = [*graph.nodes, *graph.inactive_parameters.values()]
    for owner in owners:
        for parameter, slot in zip(owner.parameters or [], owner.slots):
            entries["param", owner.key, parameter.name] = params[slot]
    entries |= {
        ("implementation", node.key): node.implementation for node in graph.nodes if node.implementation != DEFAULT
    }
    entries |= {("input", *value.key): state.data[value] for value in graph.sources}
    entries |= {("patches", *value.key): patches for value, patches in state.patches.items()}
    entries |= {("seed", *value.key): state.diff[value] for value in graph.outputs if state.is_diff_written(value)}
    return entries


def _record_removed(old: StateView, new: StateView, removed_params: list[tuple[int, str]]) -> UndoDelta:
    """Return what removed layers and parameters need to be restored: slots, stream positions and random states."""
    delta: UndoDelta = {}
    old_nodes = old.graph.nodes_by_key
    for layer_key, name in removed_params:
        owner = old.graph.inactive_parameters.get(layer_key) or old_nodes[layer_key]
        names = [parameter.name for parameter in owner.parameters or []]
        delta["slot", layer_key, name] = owner.slots[names.index(name)]
    for layer_key in old_nodes.keys() - new.graph.nodes_by_key.keys():
        node = old_nodes[layer_key]
        if isinstance(node.layer, Stream):
            delta["stream", layer_key] = node.layer
        if (random_state := old.get_random_state(node)) is not None:
            delta["random_state", layer_key] = random_state
    return delta

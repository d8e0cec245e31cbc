"""Follows a change of input size in a net whose settings were traced from a model at one size.

The model is traced again, and what differs between the two traces is merged into the edited definition.
"""

from collections.abc import Mapping
from typing import Protocol

from google.protobuf import text_format

from ..arrays import Shape
from ..errors import CaffeLabError
from ..formats.blobs import SavedLayer
from ..formats.prototxt import Definition
from ..formats.schema import Message, copy_to_current_schema, new_message
from .bypassing import parse_layer, replace_bypassed_spec
from .transaction import EditTransaction, create_layer_key


class Retracer(Protocol):
    """The model that a net was imported from."""

    def retrace(self, input_shapes: Mapping[str, Shape]) -> tuple[Message, list[SavedLayer]]:
        """Return the unedited NetParameter for `input_shapes`, and its weights: at least those of each Constant."""


def read_input_shapes(net: Message) -> dict[str, Shape]:
    """Return the shapes that the Input layers of the NetParameter `net` declare, by blob name."""
    return {
        top: tuple(spec.input_param.shape[index % len(spec.input_param.shape)].dim)
        for spec in net.layer
        if not spec.bottom and spec.input_param.shape
        for index, top in enumerate(spec.top)
    }


def has_other_sample_shapes(old: Mapping[str, Shape], new: Mapping[str, Shape]) -> bool:
    """Return whether an input in both mappings differs in more than its batch size."""
    return any(shape[1:] != old[name][1:] for name, shape in new.items() if name in old)


def retrace_resized_inputs(edit: EditTransaction, retracer: Retracer) -> str:
    """If `edit` resizes an input, merge a new trace into it. Return why tracing failed, or "" if it did not."""
    shapes, old_trace = read_input_shapes(edit.definition.net), edit.traced_definition
    if not has_other_sample_shapes(read_input_shapes(edit.base.graph.definition.net), shapes):
        return ""
    traced_shapes = read_input_shapes(old_trace.net)
    # Keeping the traced batch size leaves only the differences that the new size causes.
    batch_sizes = {shapes[name][:1]: shape[:1] for name, shape in list(traced_shapes.items())[:1] if name in shapes}
    for name in traced_shapes.keys() & shapes.keys():
        traced_shapes[name] = batch_sizes.get(shapes[name][:1], shapes[name][:1]) + shapes[name][1:]
    try:
        net, weights = retracer.retrace(traced_shapes)
    except CaffeLabError as error:
        return str(error)
    _merge_traces(edit, _to_current_schema(old_trace.net), _to_current_schema(net), weights)
    edit.traced_definition = Definition(net, old_trace.source, [])
    return ""


def _to_current_schema(net: Message) -> Message:
    return net if type(net) is type(new_message("NetParameter")) else copy_to_current_schema(net)


def _merge_traces(edit: EditTransaction, old_net: Message, new_net: Message, weights: list[SavedLayer]) -> None:
    """Apply to `edit` the changes from `old_net` to `new_net`, except where the user has changed the same setting."""
    old_specs, new_specs = ({spec.name: spec for spec in net.layer} for net in (old_net, new_net))
    specs = dict(zip(edit.keys, map(_copy_message, edit.layers)))
    keys_by_name = _match_traced_layers(edit, old_specs)
    # By traced blob name, the blob that its consumers read since a layer was inserted or removed.
    redirected = {
        old: current
        for name, key in keys_by_name.items()
        for old, current in zip(old_specs[name].bottom, specs[key].bottom)
        if old != current and key not in edit.bypassed
    }
    # The user's own layers stay after the last preceding layer that both traces have.
    retained_keys = {key for name, key in keys_by_name.items() if name in new_specs}
    followers: dict[int | None, list[int]] = {}
    anchor, traced_keys = None, set(keys_by_name.values())
    for key in edit.keys:
        if key in retained_keys:
            anchor = key
        elif key not in traced_keys:
            followers.setdefault(anchor, []).append(key)
    keys, blobs_by_name = followers.get(None, []), dict(weights)
    for name, new in new_specs.items():
        if name not in old_specs:
            specs[key := create_layer_key()] = _copy_message(new)
            specs[key].bottom[:] = [redirected.get(bottom, bottom) for bottom in new.bottom]
        elif name in keys_by_name:
            _merge_layer(edit, key := keys_by_name[name], specs[key], old_specs[name], new, redirected)
        else:  # The user has removed it.
            continue
        edit.traced_weights[key] = blobs_by_name.get(name, [])
        keys += [key, *followers.get(key, ())]
    edit.keys, edit.bypassed = keys, {key: text for key, text in edit.bypassed.items() if key in keys}
    del edit.layers[:]
    edit.layers.extend(specs[key] for key in keys)
    outputs, renamed_outputs = edit.definition.net.output, dict(zip(old_net.output, new_net.output))
    outputs[:] = [renamed_outputs.get(name, name) for name in outputs]


def _match_traced_layers(edit: EditTransaction, old_specs: Mapping[str, Message]) -> dict[str, int]:
    """Return the key of each layer by its name in the trace. A renamed layer still has its key in the first trace."""
    original_names = [spec.name for spec in edit.base.graph.original_definition.net.layer]
    names = {
        key: original_names[key] if key < len(original_names) else spec.name
        for key, spec in zip(edit.keys, edit.layers)
    }
    return {name: key for key, name in names.items() if name in old_specs}


def _merge_layer(
    edit: EditTransaction, key: int, spec: Message, old: Message, new: Message, redirected: Mapping[str, str]
) -> None:
    if old == new or (not spec.bottom and spec.input_param.shape):  # An Input keeps the user's batch size.
        return
    target = parse_layer(edit.bypassed[key]) if key in edit.bypassed else spec
    _merge_fields(target, old, new)
    if old.bottom != new.bottom:
        target.bottom[:] = [redirected.get(bottom, bottom) for bottom in new.bottom]
        if key in edit.bypassed and spec.bottom[0] == redirected.get(old.bottom[0], old.bottom[0]):
            spec.bottom[0] = target.bottom[0]
    if key in edit.bypassed:
        edit.bypassed[key] = replace_bypassed_spec(edit.bypassed[key], text_format.MessageToString(target))


def _merge_fields(target: Message, old: Message, new: Message) -> None:
    """Give `target` each field of `new` that differs from `old`, if `target` still has the value in `old`."""
    old_values, new_values, values = (dict(message.ListFields()) for message in (old, new, target))
    for field in old_values.keys() | new_values.keys():
        old_value, new_value, value = old_values.get(field), new_values.get(field), values.get(field)
        if old_value == new_value:
            continue
        if value == old_value:
            target.ClearField(field.name)
            target.MergeFrom(type(target)(**{field.name: new_value}))
        elif all(hasattr(message, "ListFields") for message in (value, old_value, new_value)):
            _merge_fields(value, old_value, new_value)


def _copy_message(message: Message) -> Message:
    copy = type(message)()
    copy.CopyFrom(message)
    return copy

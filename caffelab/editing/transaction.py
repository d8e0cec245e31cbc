"""The pending changes to a net's definition. Each layer has a key that is stable across all edits."""

from collections.abc import Callable, Collection, Mapping
from itertools import chain, count, zip_longest
from typing import Any

from ..arrays import Array
from ..errors import UnknownNameError, prefix_errors
from ..formats.blobs import SavedBlob
from ..formats.prototxt import Definition
from ..formats.schema import Message, copy_to_current_schema, new_message
from ..graph.graph import MAX_LAYERS, is_included
from ..layer_types.base import require
from ..layer_types.registry import get_layer_class
from ..runtime.lazy_tensors import UNSHAPED
from ..runtime.view import StateView
from .bypassing import IDENTITY_TYPE, rename_bypassed_bottoms, replace_by_identity, replace_names, restore_layer
from .inputs import declare_shapes, declares_shapes
from .modules import adopt_scope, find_module_input, list_module_layers, rename_outputs, transfer_module_outputs
from .padding import choose_pad, create_pad_settings
from .settings import apply_settings
from .undo_delta import UndoDelta
from .value_edits import ValueEditor

_new_keys = count(MAX_LAYERS)  # The file's own layers have their indices as keys.


class EditTransaction:
    """An editable copy of the definition of `base`, and the value edits to apply once it is built."""

    def __init__(self, base: StateView) -> None:
        graph, self.base = base.graph, base
        self.base_net = _get_current_net_parameter(base)  # read-only
        self.definition = Definition(
            _copy_net_parameter(self.base_net), graph.definition.source, [], graph.definition.unknown_fields
        )
        self.keys = list(graph.keys)
        self.net_state = new_message(
            "NetState", phase=graph.phase, level=graph.net_state.level, stage=graph.net_state.stage
        )
        self.bypassed = dict(graph.bypassed)
        self.traced_definition = graph.traced_definition
        self.traced_weights: dict[int, list[SavedBlob]] = {}  # by layer key, if the model was traced again
        # By layer key and parameter name, oldest first: arrays that a parameter can take instead of being resized.
        self.earlier_weights: dict[tuple[int, str], list[Array]] = {}
        self.input_arrays: dict[str, Array] = {}  # by blob name; the other inputs keep their data
        self.undo_delta: UndoDelta = {}  # what it restores, if it is an undo or a redo
        self.value_edits: list[Callable[[ValueEditor], None]] = []
        self.code: list[str] = []  # one entry for each operation
        self.edited_layer_keys: list[int] = []  # of the layers whose settings `edit_layer` has changed

    @property
    def layers(self) -> Message:
        return self.definition.net.layer

    def find_index(self, layer: str | int) -> int:
        """Return the index of `layer` in the definition. An integer `layer` is an index in the graph of `base`."""
        if isinstance(layer, str):
            indices = [index for index, spec in enumerate(self.layers) if spec.name == layer]
            indices = indices or [index for index, spec in enumerate(self.layers) if layer in spec.output_of]
            if indices:
                return max(indices, key=lambda index: (is_included(self.layers[index], self.net_state), index))
        if (key := self.base.graph.get_node(layer).key) not in self.keys or isinstance(layer, str):
            raise UnknownNameError(
                f"The layer {layer!r} has been removed or renamed by an earlier line of these edits."
            )
        return self.keys.index(key)

    def edit_layer(self, layer: str | int, settings: Mapping[str, Any], keep_size: bool = False) -> dict[str, Any]:
        """Apply `settings` to `layer`. Return them, with the pad that `keep_size` added."""
        if isinstance(layer, str) and list(settings) == ["shape"] and self._reshape_input(layer, settings["shape"]):
            return dict(settings)
        spec, key = self.layers[index := self.find_index(layer)], self.keys[index]
        self.edited_layer_keys.append(key)
        with prefix_errors(self.definition.get_location(index)):
            if settings.get("name", spec.name) != spec.name:
                self._check_name_unused(settings["name"])
            require(key not in self.bypassed, "it is bypassed. Restore it first, with net.bypass(layer, False).")
            old_tops = list(spec.top)
            apply_settings(spec, settings)
            self._follow_renamed_outputs(old_tops, spec)
            node = self.base.graph.nodes_by_key.get(key)
            changes_window = any(name.startswith(("kernel", "dilation")) for name in settings)
            if keep_size and node and changes_window and (choice := choose_pad(self.base, node, spec)):
                settings = {**settings, **create_pad_settings(node, choice.pad)}
                apply_settings(spec, create_pad_settings(node, choice.pad))
        if "type" in settings:
            self._drop_unknown_fields(spec.name)
        return dict(settings)

    def insert_layer(self, after: str | int, layer_type: str, settings: Mapping[str, Any]) -> None:
        """Insert a layer between the first top of `after` and its consumers, unless `settings` name its blobs."""
        source = self.layers[index := self.find_index(after)]
        top = source.top[0] if source.top else None
        require(top or "bottom" in settings, f"{source.name!r} has no top to read. Give the new layer a `bottom`.")
        index += 1
        while index < len(self.keys) and top in self.layers[index].top and top not in self.layers[index].bottom:
            index += 1  # Skip another phase's producer of the same blob.
        spec = new_message("LayerParameter", name=self._create_unique_name(str(layer_type).lower()))
        with prefix_errors(f"the new layer after {source.name!r}"):
            apply_settings(spec, {"type": layer_type, **settings})
            self._check_name_unused(spec.name)
        if not spec.bottom and top and "bottom" not in settings:
            spec.bottom.append(top)
        takes_over = False
        if not spec.top and "top" not in settings:
            layer_class = get_layer_class(layer_type)
            in_place = source.bottom and getattr(layer_class, "runs_in_place", False)
            spec.top.append(
                top if in_place and top in spec.bottom else self._create_unique_name(spec.name, blobs_only=True)
            )
            if top is not None and top in spec.bottom and not getattr(layer_class, "default_loss_weight", 0):
                takes_over = True
                rename_outputs(self.definition.net, [top], spec.top[0])
                for key, later in zip(self.keys[index:], self.layers[index:]):
                    self._rename_bottoms(key, later, [top], spec.top[0])
                    later.top[:] = replace_names(later.top, [top], spec.top[0])
        elif outputs := self.definition.net.output:
            outputs.extend(name for name in spec.top if name not in outputs)
        adopt_scope(spec, source, after, takes_over or (top in spec.top and top in spec.bottom))
        self.layers.insert(index, spec)
        self.keys.insert(index, create_layer_key())

    def remove_layer(self, layer: str | int) -> None:
        """Remove `layer`, and connect its consumers to its first bottom. A module's path removes all its layers."""
        spec = self.layers[index := self.find_index(layer)]
        indices, module_input = self._find_module(layer, index)
        bottom = module_input or next(iter(spec.bottom), None)
        tops, is_rewritten = set(spec.top) - {bottom}, False
        for key, later in zip(self.keys[index + 1 :], self.layers[index + 1 :]) if bottom else ():
            if tops.intersection(later.bottom):
                require(
                    not is_rewritten,
                    f"{self.definition.get_location(index)}: {later.name!r} cannot read {bottom!r} instead, because "
                    "an in-place layer has rewritten that by then. Bypass this layer.",
                )
            self._rename_bottoms(key, later, tops, str(bottom))
            if is_included(later, self.net_state):
                tops -= set(later.top)
                is_rewritten = is_rewritten or bottom in later.top
        rename_outputs(self.definition.net, tops, bottom)
        if bottom and spec.output_of:
            transfer_module_outputs(spec, self.layers[:index], bottom)
        self._delete_layer(index)
        for inner_index in reversed(indices[:-1]):  # A layer stays if one outside the module reads it.
            readers = (later.bottom for later in self.layers[inner_index + 1 :])
            if set(self.layers[inner_index].top).isdisjoint(chain(self.definition.net.output, *readers)):
                self._delete_layer(inner_index)

    def bypass_layer(self, layer: str | int, on: bool) -> None:
        """Replace `layer` by an identity layer, so that saved files are valid Caffe. Without `on`, restore it.

        For a module's path, the identity reads the module's input.
        """
        spec, key = self.layers[index := self.find_index(layer)], self.keys[index]
        if on and key not in self.bypassed:
            require(
                spec.bottom and len(spec.top) == 1,
                f"{self.definition.get_location(index)}: only a layer with a bottom and one top can be bypassed.",
            )
            self.bypassed[key] = replace_by_identity(spec, self._find_module(layer, index)[1])
            self._drop_unknown_fields(spec.name)
        elif not on and key in self.bypassed:
            restore_layer(spec, self.bypassed.pop(key))

    def replace_definition(self, definition: Definition) -> None:
        """Adopt `definition`. Layers are matched by name, and a renamed one by its predecessor and type."""
        keys_by_name: dict[str, list[int]] = {}
        for key, spec in zip(self.keys, self.layers):
            keys_by_name.setdefault(spec.name, []).append(key)
        specs = dict(zip(self.keys, self.layers))
        matched_keys = [
            keys_by_name[spec.name].pop(0) if keys_by_name.get(spec.name) else None for spec in definition.net.layer
        ]
        unmatched_keys = {key for keys in keys_by_name.values() for key in keys}
        successors: dict[int | None, int] = dict(zip([None, *self.keys], self.keys))
        self.keys = []
        for matched_key, spec in zip(matched_keys, definition.net.layer):
            if matched_key is not None:
                key = matched_key
            else:
                key = successors.get(self.keys[-1] if self.keys else None, -1)
                key = key if key in unmatched_keys and specs[key].type == spec.type else create_layer_key()
                unmatched_keys.discard(key)
            self.keys.append(key)
        types = {key: spec.type for key, spec in zip(self.keys, definition.net.layer)}
        self.bypassed = {key: text for key, text in self.bypassed.items() if types.get(key) == IDENTITY_TYPE}
        self.definition = definition

    def _reshape_input(self, name: str, shape: object) -> bool:
        """Reshape the input blob `name`, unless it is the only top of a layer of that name. Return whether it did."""
        value = next((value for value in self.base.graph.inputs if value.name == name), None)
        if (
            value is None
            or value.producer.key not in self.keys
            or [name] == [value.producer.name] * len(value.producer.tops)
        ):
            return False
        spec = self.layers[index := self.keys.index(value.producer.key)]
        shapes: list[dict[str, Any]] = [{"dim": list(blob_shape.dim)} for blob_shape in spec.input_param.shape] or [{}]
        shapes = shapes * len(spec.top) if len(shapes) == 1 else shapes
        shapes[value.key[1]] = {"dim": shape}
        with prefix_errors(self.definition.get_location(index)):
            apply_settings(spec, {"shape": shapes})
        return True

    def _find_module(self, layer: str | int, index: int) -> tuple[list[int], str | None]:
        """Return the layer indices and the input of the module `layer`, or `index` and None if that is one layer."""
        if not isinstance(layer, str) or layer == self.layers[index].name:
            return [index], None
        indices = list_module_layers(self.layers, index, layer)
        return indices, find_module_input(self.layers, indices, layer) if len(indices) > 1 else None

    def _rename_bottoms(self, key: int, spec: Message, old_names: Collection[str], new_name: str) -> None:
        spec.bottom[:] = replace_names(spec.bottom, old_names, new_name)
        if key in self.bypassed:
            self.bypassed[key] = rename_bypassed_bottoms(self.bypassed[key], old_names, new_name)

    def _follow_renamed_outputs(self, old_tops: list[str], spec: Message) -> None:
        for old, new in zip_longest(old_tops, spec.top):
            if old != new and old in self.definition.net.output and all(old not in other.top for other in self.layers):
                rename_outputs(self.definition.net, [old], new)

    def _delete_layer(self, index: int) -> None:
        self._drop_unknown_fields(self.layers[index].name)
        self.bypassed.pop(self.keys.pop(index), None)
        del self.layers[index]

    def _check_name_unused(self, name: object) -> None:
        require(all(spec.name != name for spec in self.layers), f"the name {name!r} is taken.")

    def _create_unique_name(self, stem: str, blobs_only: bool = False) -> str:
        used_names = {
            name for spec in self.layers for name in [*spec.top, *[spec.name, *spec.output_of] * (not blobs_only)]
        }
        return next(name for number in count(1) if (name := stem + f"_{number}" * (number > 1)) not in used_names)

    def _drop_unknown_fields(self, name: str) -> None:
        self.definition.unknown_fields = [field for field in self.definition.unknown_fields if field.layer != name]


def create_layer_key() -> int:
    """Return a key that no layer has had."""
    return next(_new_keys)


def _get_current_net_parameter(view: StateView) -> Message:
    """Return the definition of `view`, or a copy if its schema or the shapes that it declares are out of date."""
    graph, net = view.graph, view.graph.definition.net
    if type(net) is not type(new_message("NetParameter")):
        net = _copy_net_parameter(net)
    for node in {value.producer for value in graph.inputs}:  # They may have been reshaped since the file was read.
        shapes = [view.data[top].shape for top in node.tops]
        if all(view.data[top] is not UNSHAPED for top in node.tops) and not declares_shapes(node.spec, shapes):
            net = _copy_net_parameter(net) if net is graph.definition.net else net
            declare_shapes(net.layer[graph.keys.index(node.key)], shapes)
    return net


def _copy_net_parameter(net: Message) -> Message:
    copy = new_message("NetParameter")
    if type(copy) is not type(net):  # Classes with fields of their own have been registered since.
        return copy_to_current_schema(net)
    copy.CopyFrom(net)
    return copy

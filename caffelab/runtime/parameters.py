"""Creates a net's parameters: from saved weights, from fillers, or by sharing."""

import copy
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from math import prod
from typing import NamedTuple

import numpy as np

from ..arrays import Array, format_shape, validate_shape
from ..errors import CaffeLabError, prefix_errors
from ..formats.blobs import SavedBlob, SavedLayer, decode_blob
from ..formats.schema import Message
from ..graph.graph import Graph
from ..graph.node import Node, Shapes
from ..layer_types.base import Parameter, require
from ..layer_types.fillers import fill
from ..machine import check_memory
from ..proto.caffe_pb2 import FillerParameter
from .filled_arrays import mark_as_filled
from .slots import SlotTable
from .state import State
from .weight_matching import match_layers

DEFAULT_WEIGHT_FILLER = FillerParameter(type="xavier")


def lacks_filler(parameter: Parameter) -> bool:
    """Return whether `parameter` holds weights for which the definition sets no filler, so that they start at zero."""
    filler = parameter.filler
    return parameter.name.endswith("weights") and hasattr(filler, "ListFields") and not filler.ListFields()


def get_shared_name(node: Node, index: int) -> str:
    """Return the name by which the parameter at `index` is shared, or "" if it has none."""
    return node.spec.param[index].name if index < len(node.spec.param) else ""


def check_sharing(node: Node, index: int, parameter: Parameter, shared: Array) -> None:
    """Raise CaffeLabError unless the `shared` array can serve as the node's `parameter`, which is at `index`."""
    spec = node.spec.param[index]
    is_permissive = spec.HasField("share_mode") and spec.share_mode == spec.PERMISSIVE
    require(
        shared.size == prod(parameter.shape) if is_permissive else shared.shape == parameter.shape,
        f"it needs {parameter.name} of {format_shape(parameter.shape)}, but the shared parameter "
        f"{spec.name!r} is {format_shape(shared.shape)}. Rename this one, or change all its layers together.",
    )


def check_parameter_memory(graph: Graph, parameters: Iterable[Parameter]) -> None:
    """Raise CaffeLabError if these `parameters` of `graph` exceed the available memory."""
    element_count = sum(prod(parameter.shape) for parameter in parameters)
    check_memory(element_count * graph.dtype.itemsize, f"{graph.definition.source}: the parameters", is_total=True)


def _index_blobs(blobs: list[SavedBlob]) -> dict[int, SavedBlob]:
    return {index if blob.parameter_index is None else blob.parameter_index: blob for index, blob in enumerate(blobs)}


class _PendingWeights(NamedTuple):
    """Loaded weights of a layer that has no parameters yet: it is unshaped, faulty or inactive."""

    source: str
    blobs: list[SavedBlob]
    was_inactive: bool = False


class ParameterRegistry:
    """Which slots are shared, and the saved weights that no slot holds yet."""

    def __init__(self, dtype: np.dtype) -> None:
        self._dtype = dtype
        self._shared_slots: dict[str, int] = {}  # by the `name` in a layer's `param`
        self._pending: dict[int, _PendingWeights] = {}  # by layer key

    def copy(self) -> "ParameterRegistry":
        other = copy.copy(self)
        other._pending = dict(self._pending)
        return other

    def copy_for_edit(self, shared_slots: dict[str, int]) -> "ParameterRegistry":
        """Return a copy with the `shared_slots` that result from an edit."""
        other = self.copy()
        other._shared_slots = shared_slots
        return other

    def get_saved_arrays(self, node: Node, parameters: list[Parameter]) -> list[Array | None] | None:
        """Return the pending weights of `node`, or else those in its `blobs` field, converted for `parameters`."""
        if (pending := self._pending.get(node.key)) and parameters:
            # Edits may have changed an inactive layer's shapes. It then gets fillers, which the edit's result reports.
            with suppress(CaffeLabError) if pending.was_inactive else nullcontext():
                return self._convert_blobs(node, parameters, pending.source, pending.blobs)
        if not node.spec.blobs:
            return None
        with prefix_errors(node.source_location):
            blobs = list(map(decode_blob, node.spec.blobs))
        return self._convert_blobs(node, parameters, "its `blobs`", blobs)

    def get_pending_blobs(self, state: State, key: int, spec: Message) -> list[SavedBlob]:
        """Return the pending weights of the layer `key`, with each shared parameter at its current value."""
        if key not in self._pending:
            return []
        blobs = _index_blobs(self._pending[key].blobs)
        for index, entry in enumerate(spec.param):
            if entry.name in self._shared_slots:
                array, loaded = state.params[self._shared_slots[entry.name]], blobs.get(index)
                if loaded and loaded.values.size == array.size:  # Permissive sharing gives each layer its own shape.
                    blobs[index] = loaded._replace(values=array.reshape(loaded.values.shape))
                else:
                    blobs[index] = SavedBlob(array)
            elif entry.name and index not in blobs and (shared := self._find_pending_shared(state.graph, entry.name)):
                blobs[index] = shared  # An HDF5 file holds it only at its first layer.
        return [blobs[index] for index in sorted(blobs)]

    def load_weights(self, state: State, source: str, saved: list[SavedLayer]) -> list[str]:
        """Set all the matching parameters, or none. Return the names of the saved layers that the net lacks."""
        graph = state.graph
        active, inactive, unused = match_layers(graph, source, saved)
        arrays, pending = {}, {}
        for key, (name, blobs) in inactive.items():
            if not (owner := graph.inactive_parameters.get(key)):
                pending[key] = _PendingWeights(source, blobs, was_inactive=True)
            elif len(blobs) == len(owner.slots) and all(
                map(SavedBlob.matches_shape, blobs, (p.shape for p in owner.parameters))
            ):
                for slot, blob in zip(owner.slots, blobs):
                    arrays[slot] = np.asarray(blob.values, state.params[slot].dtype).reshape(state.params[slot].shape)
            else:
                unused.append(name)
        for node, blobs in active:
            if node.parameters is None:
                node.layer.configure_from_saved(blobs)
                pending[node.key] = _PendingWeights(source, blobs)
            else:
                for slot, array in zip(node.slots, self._convert_blobs(node, node.parameters, source, blobs)):
                    if array is not None:
                        arrays[slot] = array.reshape(state.params[slot].shape)
        state.set_params(arrays)
        self._pending.update(pending)
        return unused

    def _find_pending_shared(self, graph: Graph, name: str) -> SavedBlob | None:
        for key, spec in zip(graph.keys, graph.definition.net.layer):
            for index, blob in _index_blobs(self._pending[key].blobs).items() if key in self._pending else ():
                if index < len(spec.param) and spec.param[index].name == name:
                    return blob
        return None

    def create_parameters(self, state: State, nodes: list[Node], shapes: Shapes) -> None:
        """Give parameters to those of the nodes whose bottoms have shapes for the first time."""
        required = {
            node: node.layer.parameters([shapes[bottom] for bottom in node.bottoms])
            for node in nodes
            if node.parameters is None and not node.error_message and all(bottom in shapes for bottom in node.bottoms)
        }
        if not required:
            return
        check_parameter_memory(state.graph, (parameter for group in required.values() for parameter in group))
        table = SlotTable(state.params)
        table.shared_slots = dict(self._shared_slots)
        slots = {node: self._assign_slots(node, parameters, table) for node, parameters in required.items()}
        # Nothing fails from here on.
        for node, parameters in required.items():
            node.parameters, node.slots = parameters, slots[node]
        table.commit(state, list(required))
        self._shared_slots = table.shared_slots
        for node, parameters in required.items():
            if node.key not in state.graph.bypassed:
                self._pending.pop(node.key, None)
            for slot, parameter in zip(node.slots, parameters):
                if parameter.initial_diff is not None:
                    state.param_diffs[slot] = parameter.initial_diff.reshape(state.params[slot].shape)

    def _assign_slots(self, node: Node, parameters: list[Parameter], table: SlotTable) -> list[int]:
        """Store the node's saved or filled arrays in `table`, and return their slots."""
        saved, slots = self.get_saved_arrays(node, parameters) or [None] * len(parameters), []
        with prefix_errors(node.source_location):
            specs = node.spec.param
            require(
                len(specs) <= len(parameters), f"it has {len(specs)} `param` entries for {len(parameters)} parameters."
            )
            for index, parameter in enumerate(parameters):
                validate_shape(parameter.shape, f"its {parameter.name}")
                name, array = get_shared_name(node, index), saved[index]
                if (slot := table.shared_slots.get(name)) is None:
                    slot = table.append(
                        mark_as_filled(fill(parameter.filler, parameter.shape, parameter.get_dtype(self._dtype)))
                        if array is None
                        else array
                    )
                else:
                    check_sharing(node, index, parameter, table.arrays[slot])
                    if array is not None:
                        table.arrays[slot] = array.reshape(table.arrays[slot].shape)
                if name:
                    table.shared_slots[name] = slot
                slots.append(slot)
        return slots

    def _convert_blobs(
        self, node: Node, parameters: list[Parameter], source: str, blobs: list[SavedBlob]
    ) -> list[Array | None]:
        """HDF5 files hold a shared parameter only at its first layer, so it is None at the others."""
        with prefix_errors(node.source_location):
            blobs = node.layer.convert_saved_blobs(blobs)
        saved = _index_blobs(blobs)
        may_skip = any(blob.parameter_index is not None for blob in blobs)
        is_matching = (
            saved[index].matches_shape(parameter.shape) if index in saved else may_skip and get_shared_name(node, index)
            for index, parameter in enumerate(parameters)
        )
        if max(saved, default=-1) >= len(parameters) or not all(is_matching):
            expected = ", ".join(f"{p.name} {format_shape(p.shape)}" for p in parameters) or "no parameters"
            raise CaffeLabError(
                f"{node.source_location}: it has {expected}, but {source} holds "
                f"{', '.join(format_shape(blob.values.shape) for blob in blobs)}. "
                "Use the prototxt that belongs to these weights, or rename the layer to initialise it from its fillers."
            )
        return [
            np.asarray(saved[index].values, parameter.get_dtype(self._dtype)).reshape(parameter.shape)
            if index in saved
            else None
            for index, parameter in enumerate(parameters)
        ]

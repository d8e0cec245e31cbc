"""Edits of the numbers in parameters and blobs."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array, format_shape, is_valid_index
from ..errors import CaffeLabError, prefix_errors
from ..formats.tensors import unwrap_tensor
from ..graph.node import Node, Value
from ..layer_types.base import require
from ..runtime.lazy_tensors import UNSHAPED
from ..runtime.patches import Patch, apply_patches
from ..runtime.transaction import StateTransaction
from .input_scaling import InputScaling

_MAX_EXACT_INTEGER = 2**24  # in float32


def to_real_array(values: ArrayLike, dtype: np.dtype) -> Array:
    """Return a copy of `values` in `dtype`, unless that rounds integers. Raise CaffeLabError if they are not real."""
    try:
        array = np.asarray(unwrap_tensor(values))
        is_large = array.dtype.kind in "iu" and (abs(array) > _MAX_EXACT_INTEGER).any()
        return array.astype(array.dtype if is_large else dtype, casting="same_kind")
    except (TypeError, ValueError):
        raise CaffeLabError(f"Expected a real number or an array of them, got {values!r:.60}.") from None


class ValueEditor:
    """Edits the tensors of a net whose graph and shapes are final. A `blob` is a blob's name, or a layer."""

    def __init__(self, state: StateTransaction) -> None:
        self.state = state
        self.rerun_nodes: dict[Node, None] = {}  # an ordered set

    def update_blobs(self) -> None:
        """Rerun the nodes that depend on a change, and add them to `rerun_nodes`."""
        self.rerun_nodes |= dict.fromkeys(self.state.rerun_stale_nodes())

    def set_weights(self, layer: str | int, param: int, patch: Patch) -> None:
        """Apply `patch` to the parameter of `layer` at index `param`."""
        node, params = self.state.graph.get_node(layer), self.state.params
        with prefix_errors(node.source_location):
            count = len(node.slots)
            require(is_valid_index(param, count), f"it has {count} parameters, so param={param!r} is out of range.")
            slot, array = node.slots[param], node.reshape_params(params[slot] for slot in node.slots)[param]
            self.state.set_params({slot: apply_patches(array, [patch]).reshape(params[slot].shape)})

    def add_patch(self, blob: str | int, patch: Patch) -> None:
        """Apply `patch` to `blob`: directly if it is an input, and otherwise whenever its layer runs."""
        state, value = self.state, self._find_shaped_value(blob)
        with prefix_errors(value.producer.source_location):
            if value in state.graph.sources:
                message = f"{value.name!r} is an input, which keeps what is written to it. It needs no pin."
                require(not patch.pinned, message)
                state.set_inputs({value: apply_patches(state.get_array(state.data[value]), [patch])})
            else:
                others = [old for old in state.patches.get(value, ()) if not patch.overrides(old)]
                state.set_patches(value, (*others, patch))

    def scale_channel(self, blob: str | int, channel: int, factor: float, input_scaling: InputScaling) -> None:
        """Multiply a `channel` of the layer's output by `factor`, which replaces any earlier factor."""
        state, value = self.state, self._find_shaped_value(blob)
        shape, patches = state.data[value].shape, state.patches.get(value, ())
        if len(shape) < 2 or not is_valid_index(channel, shape[1]):
            raise CaffeLabError(f"The blob {value.name!r} is {format_shape(shape)}, so it has no channel {channel!r}.")
        if value in state.graph.sources:
            with prefix_errors(value.producer.source_location):
                array = state.get_array(state.data[value])
                state.set_inputs({value: input_scaling.scale_channel(value, array, int(channel), factor)})
            return
        replaced = [patch for patch in patches if patch.channel == channel]
        state.set_patches(value, tuple(patch for patch in patches if patch not in replaced))
        if factor != 1:
            self.add_patch(blob, Patch((slice(None), int(channel)), factor, pinned=any(old.pinned for old in replaced)))

    def pin(self, blob: str | int, at: Any) -> None:
        """Pin the patches of `blob`. If it has none, or `at` selects a part, pin its current values at that index."""
        state, value = self.state, self._find_shaped_value(blob)
        if at is ... and value in state.patches and not state.is_overwritten(value.producer):
            state.set_patches(value, tuple(replace(patch, pinned=True) for patch in state.patches[value]))
            return
        self.update_blobs()
        with prefix_errors(value.producer.source_location):
            apply_patches(array := state.get_array(state.data[value]), [Patch(at)])  # This validates the index.
        self.add_patch(blob, Patch(at, values=np.array(array[at]), pinned=True))

    def unpin(self, blob: str | int | None) -> None:
        """Remove the patches of `blob`, or if it is None, those of all blobs."""
        if isinstance(blob, str) and blob in self.state.graph.versions:
            values = self.state.graph.versions[blob]
        else:
            values = list(self.state.patches) if blob is None else [self._find_value(blob)]
        for value in values:
            self.state.set_patches(value, ())

    def _find_value(self, blob: str | int) -> Value:
        """Return the version of a blob that `net.blobs` exposes after a pass, or a layer's first top."""
        graph = self.state.graph
        if isinstance(blob, str) and (blob in graph.versions or all(node.name != blob for node in graph.nodes)):
            versions = graph.versions[graph.resolve_blob_name(blob)]
            return versions[0] if versions[0] in graph.sources else versions[-1]
        node = graph.get_node(blob)
        require(node.tops, f"{node.source_location}: it has no top.")
        return node.tops[0]

    def _find_shaped_value(self, blob: str | int) -> Value:
        value = self._find_value(blob)
        require(self.state.data[value] is not UNSHAPED, f"The blob {value.name!r} has no shape yet, and so no values.")
        return value

"""Undoes the running statistics that forward passes accumulate after an edit, as in TRAIN's BatchNorm."""

import numpy as np

from ..arrays import Array
from ..backends.device import to_host
from ..graph.graph import Graph
from ..layer_types.user_layer import LayerAdapter
from ..runtime.view import StateView
from ..runtime.writer import StateWriter
from .undo_delta import UndoDelta

ParameterId = tuple[int, str]  # the layer's key and the parameter's name
_SAMPLE_COUNT = 32  # elements of each learned parameter


def record_statistics(old: StateView, new: StateView, restored: UndoDelta) -> UndoDelta:
    """Return a delta with the statistics of `old` that `restored` replaced, or that passes of `new` will update."""
    updating = [node for node in new.graph.nodes if node.layer.updates_statistics()]
    names = {node.name for node in updating}  # Layers of one name in different phases share statistics.
    updating_keys = {node.key for node in (*updating, *old.graph.nodes) if node.name in names}
    delta: UndoDelta = {
        ("statistic", key, name): old.params[slot]
        for (key, name), slot in _get_slots(old.graph, learned=False).items()
        if key in updating_keys or ("statistic", key, name) in restored
    }
    return delta | {("weight_samples",): _sample_weights(old)} if delta else {}


def restore_statistics(state: StateWriter, delta: UndoDelta) -> None:
    """Write the statistics in `delta` to `state`, unless it has been trained since: they fit only the old weights."""
    if ("weight_samples",) not in delta:
        return
    recorded_samples = delta["weight_samples",]
    for name, samples in _sample_weights(state).items():
        recorded = recorded_samples.get(name)
        is_comparable = recorded is not None and recorded.shape == samples.shape and ("param", *name) not in delta
        if is_comparable and 2 * np.count_nonzero(recorded != samples) > samples.size:
            return
    arrays = {slot: delta.get(("statistic", *name)) for name, slot in _get_slots(state.graph, learned=False).items()}
    state.set_params(
        {
            slot: array
            for slot, array in arrays.items()
            if array is not None and array is not state.params[slot] and array.shape == state.params[slot].shape
        }
    )


def _get_slots(graph: Graph, learned: bool) -> dict[ParameterId, int]:
    """Return the slots of the learned parameters, or of the statistics, including those of inactive layers."""
    # A pycaffe-style layer marks a blob that it updates itself by `lr_mult: 0`.
    self_updated = {
        slot
        for node in graph.nodes
        if isinstance(node.layer, LayerAdapter)
        for slot, entry in zip(node.slots, node.spec.param)
        if not entry.lr_mult
    }
    return {
        (owner.key, parameter.name): slot
        for owners in (graph.nodes, graph.inactive_parameters.values())
        for owner in owners
        for parameter, slot in zip(owner.parameters or [], owner.slots)
        if (parameter.learned and slot not in self_updated) == learned
    }


def _sample_weights(state: StateView) -> dict[ParameterId, Array]:
    """Return evenly spaced elements of each learned parameter. Training changes most elements, so these detect it."""
    arrays = {name: state.params[slot] for name, slot in _get_slots(state.graph, learned=True).items()}
    return {
        name: np.array(to_host(array.ravel()[:: array.size // _SAMPLE_COUNT + 1])) for name, array in arrays.items()
    }

"""Matching saved weights to a graph's layers by name."""

from typing import NamedTuple

from ..errors import CaffeLabError
from ..formats.blobs import SavedBlob, SavedLayer
from ..graph.graph import Graph
from ..graph.node import Node

# Appended to the saved name of an inactive layer whose name an active layer has, so that Caffe ignores its weights.
INACTIVE_SUFFIX = " (inactive)"


class NoMatchingLayerError(CaffeLabError):
    pass


class LayerMatches(NamedTuple):
    active: list[tuple[Node, list[SavedBlob]]]
    inactive: dict[int, SavedLayer]  # by the key of a layer that is bypassed or excluded by its rules
    unmatched_names: list[str]


def match_layers(graph: Graph, source: str, saved: list[SavedLayer], requires_active: bool = False) -> LayerMatches:
    """Raise NoMatchingLayerError if no layer matches, or with `requires_active`, if only inactive ones do."""
    nodes: dict[str, list[Node]] = {}
    for node in graph.nodes:
        if (node.parameters is None or node.parameters) and node.key not in graph.bypassed:
            nodes.setdefault(node.name, []).append(node)
    inactive_keys: dict[str, list[int]] = {}
    for key, spec in sorted(graph.get_inactive_specs().items(), key=lambda item: item[0] not in graph.bypassed):
        inactive_keys.setdefault(spec.name, []).append(key)
    saved_names, matches = {layer.name for layer in saved}, LayerMatches([], {}, [])
    for layer in saved:
        name = layer.name if layer.name in nodes else layer.name.removesuffix(INACTIVE_SUFFIX)
        if name in nodes and (name == layer.name or name not in saved_names):
            # An HDF5 file has one entry for each name: that of its last layer.
            is_hdf5 = layer.blobs and layer.blobs[0].parameter_index is not None
            node = nodes[name].pop(0) if len(nodes[name]) > 1 and not is_hdf5 else nodes[name][-1]
            matches.active.append((node, layer.blobs))
        elif keys := inactive_keys.get(name):
            matches.inactive[keys.pop(0) if len(keys) > 1 else keys[0]] = layer
        elif name == layer.name:
            matches.unmatched_names.append(name)
    has_parameters = any(node.parameters for node in graph.nodes)
    is_mismatch = has_parameters and requires_active if matches.inactive else has_parameters or matches.unmatched_names
    if is_mismatch and not matches.active:
        raise NoMatchingLayerError(
            f"{source} matches no layer of {graph.definition.source}: it has weights for "
            f"{format_names([layer.name for layer in saved], 5) or 'no layer'}, and the net's layers are "
            f"{format_names(list(nodes), 5) or 'without parameters'}. Weights load by layer name: use the prototxt, "
            "phase and stages that belong to them."
        )
    return matches


def format_names(names: list[str], limit: int = 12) -> str:
    return ", ".join(map(repr, names[:limit])) + (f" and {len(names) - limit} more" if len(names) > limit else "")

"""Class labels through edits: they stay valid only while the same layer produces the same number of classes."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from ..errors import CaffeLabError, format_suggestion
from ..graph.geometry import get_channel_maps
from ..graph.graph import Graph
from ..graph.node import Value
from ..runtime.lazy_tensors import UNSHAPED
from ..runtime.view import StateView


def find_label_index(labels: Sequence[str] | None, name: str) -> int:
    """Return the index of the first label that equals `name`, or else that has it as a comma-separated synonym.

    Case is ignored only if neither matches exactly: ImageNet has both "cardigan" and "Cardigan, Cardigan Welsh corgi".
    """
    whole = [(str(label).strip(), index) for index, label in enumerate([] if labels is None else labels)]
    candidates = whole + [(synonym.strip(), index) for label, index in whole for synonym in label.split(",")]
    for normalize in (str, str.casefold):
        for candidate, index in candidates:
            if normalize(candidate) == normalize(name.strip()):
                return index
    suggestion = format_suggestion(name, dict(candidates)) or " Give its index, or set net.labels."
    raise CaffeLabError(f"No class is called {name!r}.{suggestion}")


class ClassSource(NamedTuple):
    """The layer whose output channels are the net's classes."""

    layer_key: int
    class_count: int


class ClassLabels(NamedTuple):
    names: Sequence[str] | None = None
    # The labels of layers that are no longer the class source, such as a bypassed classifier.
    inactive: Mapping[ClassSource, Sequence[str] | None] = MappingProxyType({})


def transfer_labels(labels: ClassLabels, old: StateView, new: StateView) -> ClassLabels:
    """Return the labels for `new`, given those of `old`. It is the same object if the classes are unchanged."""
    old_source, new_source = find_class_source(old), find_class_source(new)
    if old_source is None or new_source is None or old_source == new_source:
        return labels
    candidates = {**labels.inactive, old_source: labels.names}
    # Resizing a layer discards weights, so its earlier labels never become valid again.
    inactive = {source: names for source, names in candidates.items() if source.layer_key != new_source.layer_key}
    return ClassLabels(candidates.get(new_source), inactive)


def find_class_source(state: StateView) -> ClassSource | None:
    """Follow the prediction upstream through the layers that preserve its channels. None if it has no shape."""
    if not state.graph.values:
        return None
    value = _find_prediction(state.graph)
    while state.data[value] is not UNSHAPED:
        node, channels = value.producer, state.data[value].shape[1:2]
        if not node.error_message and (label_count := node.layer.get_detection_class_count()) is not None:
            # Saved models record the `num_classes` setting, which may not count the background.
            return ClassSource(node.key, getattr(node.layer.param, "num_classes", label_count))
        has_same_count = node.bottoms and state.data[node.bottoms[0]].shape[1:2] == channels
        if not has_same_count or not get_channel_maps(node, state.get_shapes(node.bottoms + node.tops))[value.key[1]]:
            return ClassSource(node.key, sum(channels))
        value = node.bottoms[0]
    return None


def _find_prediction(graph: Graph) -> Value:
    """Return the first bottom of the main loss or metric, or else the main output."""
    losses = [value for value in graph.values if value.loss_weight and value.producer.bottoms]
    value = max(losses, key=lambda value: (value.loss_weight, value.index)) if losses else graph.get_main_output()
    is_score = losses or value.producer.layer.summarizes_scores or value.producer.type == "DetectionEvaluate"
    return value.producer.bottoms[0] if is_score and value.producer.bottoms else value

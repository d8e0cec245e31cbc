"""What a saved net needs beyond Caffe's schema, as JSON in prototxt comments. docs/editing.md specifies the format."""

import json
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ..editing.labels import find_class_source
from ..errors import CaffeLabError, prefix_errors
from ..formats.preprocessing import Preprocessing
from ..formats.prototxt import Definition
from ..formats.prototxt_writer import format_net
from ..formats.schema import Message
from ..runtime.patches import Patch
from ..runtime.view import StateView
from ..runtime.writer import StateWriter
from .pin_codec import decode_pin, encode_pin

_PREFIX = "# caffelab-metadata:"


class _Labels(NamedTuple):
    names: list[str]
    # The layer that produces the classes, and their count. The labels do not apply once a text edit changes either.
    layer_name: str | None
    class_count: int | None


@dataclass
class Metadata:
    preprocessing: Preprocessing | None = None
    labels: _Labels | None = None
    default_stages: list[str] = field(default_factory=list)  # those of the file's `state` that `stages=` replaces
    bypassed: dict[int, str] = field(default_factory=dict)  # each original layer's text, by layer index
    pins: dict[tuple[int, int], tuple[Patch, ...]] = field(default_factory=dict)  # by layer index and top index

    def restore_pins(self, writer: StateWriter) -> None:
        for value in writer.graph.values:
            if value.key in self.pins:
                writer.set_patches(value, self.pins[value.key])

    def get_labels(self, view: StateView) -> list[str] | None:
        """Return the saved labels, unless the layer that scored them has been renamed or resized."""
        if self.labels is None:
            return None
        names, layer_name, class_count = self.labels
        if layer_name is None:
            return names
        is_defined = any(spec.name == layer_name for spec in view.graph.definition.net.layer)
        source = find_class_source(view)
        return names if is_defined and (source is None or source.class_count == class_count) else None

    def add_entry(self, entry: Any, layer_index: int | None, dtype: np.dtype) -> None:
        match entry, layer_index:
            case {"preprocessing": dict(arguments)}, None:
                self.preprocessing = Preprocessing(**arguments)
            case {"labels": list(names)}, None:
                self.labels = _Labels(list(map(str, names)), entry.get("layer"), entry.get("classes"))
            case {"default_stages": list(stages)}, None:
                self.default_stages = stages
            case {"bypassed": str(text)}, int(index):
                self.bypassed[index] = text
            case {"pin": dict(pin), "top": top_index}, int(index):
                key = (index, operator.index(top_index))
                self.pins[key] = (*self.pins.get(key, ()), decode_pin(pin, dtype))
            case _:
                raise ValueError(f"no such entry is known {'outside' if layer_index is None else 'inside'} a layer")


def extract_metadata(definition: Definition, dtype: np.dtype) -> tuple[Definition, Metadata]:
    """Split `definition` into one without metadata comments or default stages, and the metadata."""
    metadata = Metadata()
    if not (comments := [comment for comment in definition.comments if comment.text.startswith(_PREFIX)]):
        return definition, metadata
    for comment in comments:
        layer_index = definition.get_layer_index(comment.line) if comment.is_in_layer else None
        with prefix_errors(f"{definition.source}, line {comment.line}"):
            try:
                metadata.add_entry(json.loads(comment.text.removeprefix(_PREFIX)), layer_index, dtype)
            except (KeyError, OverflowError, RecursionError, TypeError, ValueError) as error:
                raise CaffeLabError(
                    f"the caffelab-metadata comment is invalid ({error}). Save the model again, or delete that line."
                ) from None
    net = type(definition.net)()
    net.CopyFrom(definition.net)
    metadata.default_stages = [stage for stage in net.state.stage if stage in metadata.default_stages]
    if metadata.default_stages:
        net.state.stage[:] = [stage for stage in net.state.stage if stage not in metadata.default_stages]
    metadata.bypassed = {index: text for index, text in metadata.bypassed.items() if net.layer[index].type == "Power"}
    return replace(definition, net=net, comments=[]), metadata


def format_with_metadata(
    net: Message, view: StateView, preprocessing: Preprocessing | None, labels: Sequence[str] | None
) -> str:
    """Format `net`, the NetParameter of `view`, with the comments that `extract_metadata` reads."""
    graph = view.graph
    layer_entries: dict[int, list[dict[str, Any]]] = {key: [{"bypassed": text}] for key, text in graph.bypassed.items()}
    for value, patches in view.patches.items():
        pins = ({"top": value.key[1], "pin": encode_pin(patch)} for patch in patches if patch.pinned)
        layer_entries.setdefault(value.producer.key, []).extend(pins)
    net_entries: list[dict[str, Any]] = []
    if stages := [stage for stage in net.state.stage if stage not in graph.original_definition.net.state.stage]:
        net_entries.append({"default_stages": stages})
    if preprocessing is not None:
        net_entries.append({"preprocessing": preprocessing.get_arguments()})
    if labels is not None:
        source = find_class_source(view)
        guard = {"layer": graph.nodes_by_key[source.layer_key].name, "classes": source.class_count} if source else {}
        net_entries.append({**guard, "labels": list(map(str, labels))})
    inside = {index: list(map(_format_entry, layer_entries.get(key, ()))) for index, key in enumerate(graph.keys)}
    return format_net(net, inside, after={len(net.layer) - 1: list(map(_format_entry, net_entries))})


def _format_entry(entry: dict[str, Any]) -> str:
    return f"{_PREFIX} {json.dumps(entry, default=np.generic.item)}"

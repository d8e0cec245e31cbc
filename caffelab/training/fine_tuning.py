"""Preparing a trained net for other classes: replacing its head, and freezing or slowing the other layers."""

from collections.abc import Iterable, Sequence

import numpy as np

from ..editing.modules import is_within
from ..errors import CaffeLabError, format_suggestion
from ..formats.prototxt import Definition
from ..graph.graph import Graph
from ..graph.node import Node, Value
from ..layer_types.base import require
from ..net.net import Net
from ..proto.caffe_pb2 import TEST
from .array_inputs import create_unique_name
from .outputs import find_losses

Freeze = bool | str | Sequence[str] | None
_HEAD_WEIGHT_DEVIATION = 0.001  # Every class starts with about the same probability.


def find_heads(graph: Graph) -> list[Node]:
    """Return the last layers with filters before the prediction. A distilled model has two."""
    upstream = find_upstream([find_prediction(graph).producer], stops_at_filters=True)
    heads = [node for node in graph.nodes if node in upstream and _has_filters(node)]
    require(heads, "The net has no layer with weights that computes its classes. Insert an InnerProduct.")
    return heads


def replace_head(net: Net, class_count: int, is_multi_label: bool, generator: np.random.Generator) -> None:
    """Give the head `class_count` outputs with new weights, as one edit. For multiple labels, end in a Sigmoid."""
    graph, output = net.graph, find_prediction(net.graph)
    require(
        output.producer.layer.get_detection_class_count() is None and not output.producer.layer.is_opaque,
        f"{output.producer.source_location}: fine-tuning needs a classifier whose last layer can be resized.",
    )
    heads = find_heads(graph)
    tail = find_upstream([output.producer], stops_at_filters=True)
    with net.edits():
        for node in graph.nodes:
            if node.layer.summarizes_scores and getattr(node.layer.param, "top_k", 1) > class_count:
                net.edit(node.index, top_k=class_count)
        for node in heads:
            net.edit(node.index, num_output=class_count)
            layout = node.layer.get_filter_layout([net.runtime.view.data[bottom].shape for bottom in node.bottoms])
            for index, parameter in enumerate(node.parameters or ()):
                axis = int(bool(layout and layout.is_transposed and not index))
                shape = (*parameter.shape[:axis], class_count, *parameter.shape[axis + 1 :])
                values = 0 if index else generator.normal(0, _HEAD_WEIGHT_DEVIATION, shape)
                net.set_weights(node.index, values, param=index)
        if is_multi_label:
            _end_in_sigmoid(net, output, [node for node in tail if node.layer.score_normalization])


def select_frozen_layers(graph: Graph, freeze: Freeze) -> set[Node]:
    """Return the layers that `freeze` names, and all that they depend on. True stands for all but the head."""
    if freeze is None or freeze is False:
        return set()
    if freeze is True:
        return find_upstream(bottom.producer for head in find_heads(graph) for bottom in head.bottoms)
    names = [freeze] if isinstance(freeze, str) else freeze
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise CaffeLabError(
            f"freeze must be True, the name of a layer or module, or a list of names, got {freeze!r:.60}."
        )
    named = [node for name in names for node in _find_named_layers(graph, name)]
    frozen = find_upstream(named) if isinstance(freeze, str) else set(named)
    require(
        any(node.slots and node not in frozen for node in graph.nodes),
        f"freeze={freeze!r} leaves no layer to train. Name an earlier layer, or use freeze=True to train the head.",
    )
    return frozen


def scale_learning_rates(definition: Definition, graph: Graph, frozen: set[Node], backbone_rate: float) -> None:
    """In `definition`, fix the `frozen` layers, and scale the `lr_mult` of the others but the head's."""
    heads = find_heads(graph) if backbone_rate != 1 else []
    nodes = {node.name: node for node in graph.nodes}
    for spec in definition.net.layer:
        if (node := nodes.get(spec.name)) is None or (node in heads and node not in frozen):
            continue
        factor = 0 if node in frozen else backbone_rate
        for index, parameter in enumerate(node.parameters or ()):
            if factor != 1 and parameter.learned:
                while len(spec.param) <= index:
                    spec.param.add()
                spec.param[index].lr_mult *= factor
        if node in frozen and not all(parameter.learned for parameter in node.parameters or ()):
            spec.phase = TEST  # It normalizes by its stored statistics, and keeps them.
            if spec.batch_norm_param.HasField("use_global_stats"):
                spec.batch_norm_param.use_global_stats = True


def _has_filters(node: Node) -> bool:
    return bool(node.slots) and hasattr(node.layer.param, "num_output")


def find_prediction(graph: Graph) -> Value:
    """Return what the main loss or metric reads, or else the main output."""
    losses = [value for value in find_losses(graph) if value.producer.bottoms]
    value = max(losses, key=lambda value: (value.loss_weight, value.index)) if losses else graph.get_main_output()
    return value.producer.bottoms[0] if losses or value.producer.layer.summarizes_scores else value


def find_upstream(nodes: Iterable[Node], stops_at_filters: bool = False) -> set[Node]:
    """Return `nodes` and those that they depend on; with `stops_at_filters`, none before a layer that has filters."""
    visited, pending = set[Node](), list(nodes)
    while pending:
        if (node := pending.pop()) not in visited:
            visited.add(node)
            if not (stops_at_filters and _has_filters(node)):
                pending += (bottom.producer for bottom in node.bottoms)
    return visited


def _find_named_layers(graph: Graph, name: str) -> list[Node]:
    """`name` is a layer, a module, or the part of several layers' names before a separator, such as "conv4"."""
    nodes = [node for node in graph.nodes if node.name == name or is_within(node.spec.scope, name)]
    nodes = nodes or [node for node in graph.nodes if node.name.startswith(tuple(name + mark for mark in "_/."))]
    suggestion = "" if nodes else format_suggestion(name, [node.name for node in graph.nodes])
    require(nodes, f"freeze names {name!r}, but the net has no such layer or module.{suggestion}")
    return nodes


def _end_in_sigmoid(net: Net, output: Value, normalizations: list[Node]) -> None:
    losses = {node.layer.loss_normalization for node in output.consumers} - {None, ""}
    require(losses <= {"sigmoid"}, "The net's softmax loss cannot learn multiple labels. Open its deploy prototxt.")
    for node in normalizations:
        net.edit(node.index, type="Sigmoid")
    if not normalizations and not losses:
        net.insert(output.producer.index, "Sigmoid", name=create_unique_name("prob", net.graph))

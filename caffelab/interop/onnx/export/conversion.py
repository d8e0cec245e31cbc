"""Converting the layers that some outputs need into an ONNX graph."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ....arrays import Array, Shape
from ....errors import CaffeLabError
from ....graph.graph import Graph
from ....graph.layer_classes import is_custom
from ....graph.node import Node, Shapes, Value
from ....runtime.patches import Patch, apply_patches
from .writer import CONVERTERS, LayerWriter, OnnxGraph, get_export_dtype

_MAX_LISTED_LAYERS = 20


@dataclass
class Subnet:
    """The part of a net that is exported, with its parameters and pins."""

    graph: Graph
    nodes: list[Node]
    inputs: list[Value]
    outputs: list[Value]
    params: Mapping[Node, list[Array]]
    pins: Mapping[Value, Sequence[Patch]]


@dataclass
class ConvertedGraph:
    graph: OnnxGraph
    inputs: dict[str, Value]
    outputs: dict[str, Value]
    shapes: Shapes


def list_required_nodes(graph: Graph, outputs: Iterable[Value]) -> list[Node]:
    """Return the nodes on which `outputs` depend, in execution order."""
    required = {value.producer for value in outputs}
    for node in reversed(graph.nodes):
        required.update(bottom.producer for bottom in node.bottoms if node in required)
    return [node for node in graph.nodes if node in required]


def convert_subnet(subnet: Subnet, input_shapes: Mapping[Value, Shape]) -> ConvertedGraph:
    """Return the ONNX graph for `input_shapes`. One CaffeLabError lists the layers that cannot be expressed."""
    reasons = {node: reason for node in subnet.nodes if (reason := _find_obstacle(node))}
    shapes = subnet.graph.infer_shapes(dict(input_shapes), (node for node in subnet.nodes if node not in reasons))
    graph = OnnxGraph()
    inputs = {graph.reserve_name(value.name): value for value in subnet.inputs}
    outputs = {graph.reserve_name(value.name): value for value in subnet.outputs}
    names, output_names = {value: name for name, value in inputs.items()}, {v: name for name, v in outputs.items()}
    for node in subnet.nodes:
        if node in reasons or not all(value in shapes for value in node.bottoms + node.tops):
            continue
        first_index = len(graph.nodes)
        bottoms = [names.get(bottom, "") for bottom in node.bottoms]
        writer = LayerWriter(graph, node, bottoms, shapes, subnet.params[node])
        try:
            results = (
                [names.get(top, "") for top in node.tops] if node.is_input else CONVERTERS[type(node.layer)](writer)
            )
        except CaffeLabError as error:
            reasons[node] = str(error)
            continue
        for top, result in zip(node.tops, [results] if isinstance(results, str) else results):
            if result:
                names[top] = _finish_top(writer, top, result, shapes[top], subnet.pins.get(top, ()))
                _name_top(writer, top, names[top], output_names.get(top), first_index)
    if reasons:
        raise CaffeLabError(_format_obstacles(subnet, reasons))
    return ConvertedGraph(graph, inputs, outputs, shapes)


def _find_obstacle(node: Node) -> str:
    """Return why `node` cannot be exported whatever its shapes are, or "" if it may be."""
    if node.error_message:
        return node.error_message
    if is_custom(node.layer):
        return "its class is your own, which ONNX cannot run."
    if node.layer.is_stochastic:
        return "it draws random numbers. Open the net in the TEST phase, or bypass this layer."
    if node.is_input or type(node.layer) in CONVERTERS:
        return ""
    if not node.bottoms:
        return "it produces data. To make its tops the model's inputs, open the net with Net(..., inputs={})."
    return "ONNX has no equivalent."


def _finish_top(writer: LayerWriter, top: Value, result: str, shape: Shape, pins: Sequence[Patch]) -> str:
    """Return `result` in the dtype that consumers expect, and with `pins` applied."""
    dtype = get_export_dtype(top)
    if top.producer.is_input and top.dtype != dtype:
        result = writer.cast(result, dtype)
    if not pins:
        return result
    factors = _collapse_axes(apply_patches(np.ones(shape, dtype), pins, is_gradient=True))
    if not np.isin(factors, (0, 1)).all():
        result = writer.add("Mul", result, factors)
    if factors.all():
        return result
    return writer.select(factors == 0, _collapse_axes(apply_patches(np.zeros(shape, dtype), pins)), result, dtype)


def _collapse_axes(values: Array) -> Array:
    """Return `values` with size 1 on each axis along which it is constant, so that it fits any batch."""
    for axis in range(values.ndim if values.size else 0):
        if (values == (first := values.take([0], axis))).all():
            values = first
    return values


def _name_top(writer: LayerWriter, top: Value, result: str, output_name: str | None, first_index: int) -> None:
    """Give `result` its blob's name if it is an output, or if a node from `first_index` on computes it."""
    graph = writer.graph
    is_new = result not in graph.final_names and any(result in node.outputs for node in graph.nodes[first_index:])
    if output_name and get_export_dtype(top) != top.dtype:
        result = writer.cast(result, top.dtype)
    elif output_name and not is_new:
        result = writer.add("Identity", result)
    if output_name or is_new:
        graph.final_names[result] = output_name or graph.reserve_name(top.name)


def _format_obstacles(subnet: Subnet, reasons: Mapping[Node, str]) -> str:
    listed = sorted(reasons, key=lambda node: node.index)
    lines = [f"ONNX cannot express {len(listed)} of the net's layers:"]
    lines += [f"  {node.source_location} ({node.type}): {reasons[node]}" for node in listed[:_MAX_LISTED_LAYERS]]
    if remaining := listed[_MAX_LISTED_LAYERS:]:
        lines.append(f"  and {len(remaining)} more, of the types {', '.join(sorted({n.type for n in remaining}))}.")
    blocked = set(reasons)
    for node in subnet.nodes:
        blocked.update([node] * any(bottom.producer in blocked for bottom in node.bottoms))
    frontier = [
        top
        for node in subnet.nodes
        if node not in blocked and node.bottoms
        for top in node.tops
        if top in subnet.outputs or not blocked.isdisjoint(top.consumers)
    ]
    if frontier:
        names = [top.name for top in frontier if subnet.graph.versions[top.name][-1] is top]
        options = [f"outputs={names}"] * bool(names) + [f"end={frontier[-1].producer.name!r}"]
        lines.append(f"To export what precedes them, pass {' or '.join(options)}.")
    return "\n".join(lines)

"""Operators that are defined by a body of other nodes: the model's own functions, and the standard's."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto

from ...errors import CaffeLabError
from ...formats.scanner import MAX_LAYERS
from ...layer_types.base import require
from .binding import BoundNode, normalize_domain
from .converters.registry import UnsupportedError, require_supported
from .ordering import list_subgraphs
from .reading import MAX_NESTING

type Schema = Any  # The stubs of onnx.defs.OpSchema lack its function bodies.

MAX_NODE_COUNT = MAX_LAYERS
TOO_MANY_NODES = f"it has more than the limit of {MAX_NODE_COUNT:,} nodes, with its functions and loops expanded."
TOO_DEEP = f"its functions and subgraphs are nested deeper than the limit of {MAX_NESTING}, or a function calls itself."


class FunctionTable:
    """The functions of one model."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._functions = {(normalize_domain(f.domain), f.name, f.overload): f for f in model.functions}
        self._node_counts: dict[int, int] = {}  # by the id of a function
        require(self._count_nodes(model.graph.node, 0) <= MAX_NODE_COUNT, TOO_MANY_NODES)

    def get_function(self, node: NodeProto) -> FunctionProto | None:
        return self._functions.get((normalize_domain(node.domain), node.op_type, node.overload))

    def _count_nodes(self, nodes: Sequence[NodeProto], depth: int) -> int:
        require(depth <= MAX_NESTING, TOO_DEEP)
        count = len(nodes)
        for node in nodes:
            if function := self.get_function(node):
                if id(function) not in self._node_counts:
                    self._node_counts[id(function)] = self._count_nodes(function.node, depth + 1)
                count += self._node_counts[id(function)]
            count += sum(self._count_nodes(graph.node, depth + 1) for graph in list_subgraphs(node))
        return count


def find_function_schema(node: BoundNode) -> Schema | None:
    """Return the schema of the operator of `node` if the standard defines that as a function."""
    arguments = (node.proto.op_type, node.frame.opsets.get(node.domain, 0), node.domain)
    if node.domain or not onnx.defs.has(*arguments):
        return None
    schema: Schema = onnx.defs.get_schema(*arguments)
    return schema if schema.has_function or schema.has_context_dependent_function else None


def create_standard_function(node: BoundNode, input_types: Sequence[TypeProto]) -> FunctionProto:
    """Return the body that the standard defines for `node`, with the defaults of its attributes."""
    if not (schema := find_function_schema(node)):
        raise UnsupportedError("in this opset")
    attributes = node.get_attributes()
    _check_signature(node.proto, attributes, schema)
    versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
    version = max((version for version in versions if version <= node.frame.opsets[""]), default=min(versions))
    if schema.has_function:
        content = schema.get_function_with_opset_version(version)
    else:
        used_outputs = [
            output.name if output.consumer_count or not index else "" for index, output in enumerate(node.outputs)
        ]
        proto = NodeProto(op_type=schema.name, input=node.proto.input, output=used_outputs)
        for name, attribute in attributes.items():
            proto.attribute.append(attribute)
            proto.attribute[-1].name = name
        types = [input_type.SerializeToString() for input_type in input_types]
        content = schema.get_context_dependent_function_with_opset_version(version, proto.SerializeToString(), types)
    function = FunctionProto.FromString(content)
    require_supported(function.node, "with these attributes and input types")
    for name, declaration in schema.attributes.items():
        if declaration.default_value.type:
            function.attribute_proto.append(declaration.default_value)
            function.attribute_proto[-1].name = name
    return function


def _check_signature(node: NodeProto, attributes: Mapping[str, AttributeProto], schema: Schema) -> None:
    """Check what the standard's C++ code assumes without checking."""
    is_complete = all(node.input[: schema.min_input]) and schema.min_input <= len(node.input) <= schema.max_input
    require(
        is_complete and schema.min_output <= len(node.output) <= schema.max_output,
        "it has the wrong inputs or outputs.",
    )
    declarations = schema.attributes
    for name, attribute in attributes.items():
        require_supported(name in declarations, f"with the attribute `{name:.60}`")
        require(attribute.type == int(declarations[name].type), f"its attribute `{name}` has the wrong type.")
    for name, declaration in declarations.items():
        if declaration.required and name not in attributes:
            raise CaffeLabError(f"it has no `{name}`.")

"""Resolving the names in a graph or a function body, so that each node refers to its inputs and outputs directly."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, OperatorSetIdProto, ValueInfoProto

from ...arrays import Array
from ...errors import CaffeLabError
from ...layer_types.base import require
from .converters.registry import Value
from .naming import Label, create_labels
from .ordering import sort_nodes
from .tensors import TensorReader


@dataclass(eq=False)
class Variable:
    """One value of the model. Each expansion of a body has its own variables."""

    name: str
    value: Value = None
    read: Callable[[], Array] | None = None  # of an initializer that has not been read yet
    element_type: int = 0  # as TensorProto.DataType, where the dtype of `value` may not tell it
    declaration: ValueInfoProto | None = None
    consumer_count: int = 0
    is_blocked: bool = False  # whether it depends on an unsupported node
    has_guessed_shape: bool = False
    holds_sizes: bool = False  # whether it is a constant that was computed from a shape


@dataclass(frozen=True)
class Frame:
    """What the nodes of one graph or function body share."""

    variables: ChainMap[str, Variable]
    opsets: Mapping[str, int]  # by domain
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)  # of the enclosing function's call
    depth: int = 0


@dataclass(frozen=True, eq=False)
class BoundNode:
    """A node with its variables. An absent input or output has a variable with no name."""

    proto: NodeProto
    frame: Frame
    label: Label
    inputs: list[Variable]
    outputs: list[Variable]
    dependencies: list[Variable]  # its inputs, and the variables that its subgraphs read
    finish: Callable[[list[Value]], Any] | None = None  # replaces the converter, after an expansion

    @property
    def domain(self) -> str:
        return normalize_domain(self.proto.domain)

    @property
    def operator(self) -> str:
        return f"{self.domain}.{self.proto.op_type}" if self.domain else self.proto.op_type

    @property
    def display_name(self) -> str:
        name = self.label.name if self.frame.depth else self.proto.name
        return name or self.label.path or next(iter(self.proto.output), "")

    def get_attributes(self) -> dict[str, AttributeProto]:
        """Return its attributes by name, with the references to those of the enclosing function resolved."""
        outer = self.frame.attributes
        has_reference = any(attribute.ref_attr_name for attribute in self.proto.attribute)
        require(self.frame.depth or not has_reference, "it refers to a function's attribute, but is in no function.")
        return {
            attribute.name: outer[attribute.ref_attr_name] if attribute.ref_attr_name else attribute
            for attribute in self.proto.attribute
            if not attribute.ref_attr_name or attribute.ref_attr_name in outer
        }


def normalize_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def read_opsets(imports: Sequence[OperatorSetIdProto]) -> dict[str, int]:
    return {normalize_domain(entry.domain): entry.version for entry in imports}


def bind_body(
    body: GraphProto | FunctionProto,
    frame: Frame,
    inputs: Mapping[str, Variable],
    tensors: TensorReader,
    caller: BoundNode | None = None,
) -> tuple[list[BoundNode], list[Variable]]:
    """Return the nodes that the outputs of `body` need, in execution order, and those outputs."""
    variables: dict[str, Variable] = {}
    declarations = list(body.value_info)
    if isinstance(body, GraphProto):
        output_names = [value.name for value in body.output]
        declarations += body.output
        for tensor in body.initializer:
            variables[tensor.name] = Variable(tensor.name, None, partial(tensors.read_array, tensor), tensor.data_type)
        for sparse in body.sparse_initializer:
            variables[sparse.values.name] = Variable(
                sparse.values.name, None, partial(tensors.read_sparse_array, sparse)
            )
    else:  # The standard's bodies leave the outputs that their node does not use undefined.
        used_flags = [bool(output.consumer_count) for output in caller.outputs] if caller else []
        output_names = [name if is_used else "" for name, is_used in zip(body.output, used_flags)]
    ordered = sort_nodes(body.node, output_names)
    labels = create_labels([proto for proto, _ in ordered], variables)
    variables |= inputs
    frame = replace(frame, variables=frame.variables.new_child(variables))
    declared = {value.name: value for value in declarations}
    nodes = []
    for (proto, names), label in zip(ordered, labels):
        dependencies = [_use_variable(frame, name) for name in names]
        node_inputs = [frame.variables[name] if name else Variable("") for name in proto.input]
        outputs = [Variable(name, declaration=declared.get(name)) for name in proto.output]
        variables |= {output.name: output for output in outputs if output.name}
        if caller:
            label = _nest_label(caller, label, proto, isinstance(body, GraphProto), output_names[:1])
        nodes.append(BoundNode(proto, frame, label, node_inputs, outputs, dependencies))
    return nodes, [_use_variable(frame, name) for name in output_names]


def _use_variable(frame: Frame, name: str) -> Variable:
    if not name:
        return Variable("")
    if name not in frame.variables:
        raise CaffeLabError(f"no node, input or initializer defines {name!r:.100}. The file is damaged.")
    frame.variables[name].consumer_count += 1
    return frame.variables[name]


def _nest_label(caller: BoundNode, label: Label, proto: NodeProto, is_subgraph: bool, result_names: list[str]) -> Label:
    """Return the label of `proto`, a node of a body that `caller` expands."""
    if label.is_module and (is_subgraph or label.path.startswith(caller.label.path)):
        return label
    if not caller.label.name or proto.output[:1] == result_names:
        return caller.label
    return Label(caller.label.path, f"{caller.label.name}.{proto.op_type.lower()}")

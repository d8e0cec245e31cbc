"""A layer's bottoms, parameters and tops at the stepper's position."""

from dataclasses import dataclass

from ..arrays import Shape
from ..debugger.selection import Role
from ..debugger.stepper import Stepper
from ..graph.graph import Graph
from ..graph.node import Node, Value
from ..runtime.lazy_tensors import UNSHAPED, LazyTensor


@dataclass(frozen=True)
class LayerTensor:
    """One of a layer's bottoms, parameters and tops."""

    role: Role
    index: int
    name: str
    shape: Shape | None
    storage: LazyTensor | None  # None until the stepper has computed it
    value: Value | None = None


def get_layer_reference(graph: Graph, node: Node) -> str | int:
    """Return the name of `node`, or its index if that name resolves to another layer of `graph`."""
    return node.name if graph.get_node(node.name) is node else node.index


def list_layer_tensors(stepper: Stepper, node: Node, diff: bool) -> list[LayerTensor]:
    """Return the data, or with `diff` the diffs, of the bottoms, parameters and tops of `node`."""
    view = stepper.net.runtime.view

    def describe_blob(role: Role, index: int, value: Value) -> LayerTensor:
        if diff:
            consumers = value.consumers or [stepper.graph.nodes[-1]]
            is_computed = stepper.has_run(node if role == "bottom" else consumers[0], backward=True)
        else:
            is_computed = value.producer.is_input or stepper.has_run(value.producer)
        shape = None if view.data[value] is UNSHAPED else view.data[value].shape
        storage = (view.diff if diff else view.data)[value] if is_computed and shape is not None else None
        return LayerTensor(role, index, value.name, shape, storage, value)

    params = view.param_diffs if diff else view.params
    is_computed = not diff or stepper.has_run(node, backward=True)
    return [
        *(describe_blob("bottom", *entry) for entry in enumerate(node.bottoms)),
        *(
            LayerTensor("param", index, parameter.name, parameter.shape, params[slot] if is_computed else None)
            for index, (parameter, slot) in enumerate(zip(node.parameters or [], node.slots))
        ),
        *(describe_blob("top", *entry) for entry in enumerate(node.tops)),
    ]

"""The ONNX graph under construction, the view of it that one layer's converter gets, and the table of converters."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from onnx import NodeProto, helper

from ....arrays import Array, Shape
from ....graph.node import Node, Value

FLOAT, INT64, BOOL = np.dtype(np.float32), np.dtype(np.int64), np.dtype(bool)
MAX_INDEX = np.iinfo(np.int64).max  # as the end of a Slice

# The name of a value; an array; a float32 scalar; a list of int64; or None for an omitted input.
type Argument = str | Array | np.generic | float | Sequence[int] | None


class OnnxNode(NamedTuple):
    op_type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]


@dataclass
class OnnxGraph:
    nodes: list[OnnxNode] = field(default_factory=list)
    constants: dict[str, Array] = field(default_factory=dict)
    parameter_names: dict[object, str] = field(default_factory=dict)  # by slot and layout
    reshape_targets: set[str] = field(default_factory=set)  # the constants in which one size may become -1
    final_names: dict[str, str] = field(default_factory=dict)  # the blob name that a node's output is written under
    _name_counts: Counter[str] = field(default_factory=Counter)

    def reserve_name(self, name: str) -> str:
        """Return `name`, with a numeric suffix if it is in use."""
        unique = name = name or "unnamed"
        while unique in self._name_counts:
            self._name_counts[name] += 1
            unique = f"{name}_{self._name_counts[name]}"
        self._name_counts[unique] = 0
        return unique


def create_node_protos(nodes: Iterable[OnnxNode], final_names: Mapping[str, str]) -> list[NodeProto]:
    """Return `nodes` as messages, with each value under its name in `final_names`, if it has one."""
    return [
        helper.make_node(
            node.op_type,
            [final_names.get(name, name) for name in node.inputs],
            [final_names.get(name, name) for name in node.outputs],
            name=node.outputs[0],
            **node.attributes,
        )
        for node in nodes
    ]


def get_export_dtype(value: Value) -> np.dtype:
    """Return the dtype of `value` inside the model. A float64 net computes in float32, which runtimes support."""
    return FLOAT if value.own_dtype is None else value.own_dtype


class LayerWriter:
    """Adds the nodes of one layer to `graph`. `inputs` has the name of each bottom."""

    def __init__(
        self, graph: OnnxGraph, node: Node, inputs: list[str], shapes: Mapping[Value, Shape], params: list[Array]
    ) -> None:
        self.graph, self.node, self.inputs, self.params = graph, node, inputs, params
        self.layer: Any = node.layer
        self.param = node.layer.param
        self.shapes, self.top_shapes = ([shapes[value] for value in values] for values in (node.bottoms, node.tops))
        self.dtypes, self.top_dtypes = (list(map(get_export_dtype, values)) for values in (node.bottoms, node.tops))
        if node.converts_bottoms:
            self.inputs, self.dtypes = [self.get_input(i, FLOAT) for i in range(len(inputs))], [FLOAT] * len(inputs)

    def add(self, op_type: str, *arguments: Argument, **attributes: Any) -> str:
        """Add a node with one output, and return its name."""
        return self.add_multi_output(op_type, 1, *arguments, **attributes)[0]

    def add_multi_output(self, op_type: str, output_count: int, *arguments: Argument, **attributes: Any) -> list[str]:
        """Add a node, and return the names of its outputs. Attributes that are None are omitted."""
        inputs = tuple(map(self._get_name, arguments))
        outputs = [self.graph.reserve_name(f"{self.node.name}/{op_type}") for _ in range(output_count)]
        attributes = {name: value for name, value in attributes.items() if value is not None}
        self.graph.nodes.append(OnnxNode(op_type, inputs, tuple(outputs), attributes))
        return outputs

    def add_constant(self, values: Array | np.generic, name: str = "") -> str:
        """Add an initializer, and return its name."""
        name = self.graph.reserve_name(name or f"{self.node.name}/constant")
        self.graph.constants[name] = np.asarray(values)
        return name

    def add_parameter(self, index: int, shape: Shape | None = None, is_transposed: bool = False) -> str:
        """Return the initializer that holds parameter `index`, in `shape` or transposed. Layers may share one."""
        node, values = self.node, self.params[index] if shape is None else self.params[index].reshape(shape)
        key, index = (node.slots[index], values.shape, is_transposed), index % len(self.params)
        if key not in self.graph.parameter_names:
            assert node.parameters
            name = node.spec.param[index].name if index < len(node.spec.param) else ""
            name = name or f"{node.name}.{node.parameters[index].name.replace(' ', '_')}"
            values = values.astype(FLOAT, copy=False) if values.dtype == node.layer.dtype else values
            self.graph.parameter_names[key] = self.add_constant(values.T if is_transposed else values, name)
        return self.graph.parameter_names[key]

    def get_input(self, index: int, dtype: DTypeLike) -> str:
        """Return bottom `index` as `dtype`."""
        return self.inputs[index] if self.dtypes[index] == dtype else self.cast(self.inputs[index], dtype)

    def cast(self, x: str, dtype: DTypeLike) -> str:
        return self.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def select(self, condition: Argument, first: Argument, second: str, dtype: np.dtype) -> str:
        """Return `first` where `condition` holds, and `second` elsewhere. Both have `dtype`."""
        if dtype != BOOL:
            return self.add("Where", condition, first, second)
        condition = self._get_name(condition)  # ONNX Runtime's Where takes no Booleans.
        return self.add("Or", self.add("And", condition, first), self.add("And", self.add("Not", condition), second))

    def reshape(self, x: str, shape: Sequence[int], present_shape: Shape | None = None) -> str:
        """Return `x` in the complete `shape`. A size that follows the batch is found and left open later."""
        if tuple(shape) == present_shape:
            return x
        target = self.add_constant(np.array(shape, INT64), f"{self.node.name}/shape")
        if 0 in shape:
            return self.add("Reshape", x, target, allowzero=1)
        self.graph.reshape_targets.add(target)
        return self.add("Reshape", x, target)

    def reduce(self, op_type: str, x: str, axes: Sequence[int], keep_dims: bool = True) -> str:
        """Return `x` reduced along `axes`. If there are none, each element is reduced alone."""
        if not len(axes):
            return self.reduce(op_type, self.add("Unsqueeze", x, [-1]), [-1], keep_dims=False)
        return self.add(op_type, x, list(axes), keepdims=int(keep_dims))

    def slice_axes(self, x: str, slices: Mapping[int, slice]) -> str:
        """Return `slices[axis]` of each axis of `x`. Bounds that are None stay open."""
        rows = []
        for axis, part in slices.items():
            first, last = (0, MAX_INDEX) if (step := part.step or 1) > 0 else (-1, -MAX_INDEX)
            bounds = (first if part.start is None else part.start, last if part.stop is None else part.stop)
            rows += [] if (*bounds, step) == (0, MAX_INDEX, 1) else [(*bounds, axis, step)]
        return self.add("Slice", x, *zip(*rows)) if rows else x

    def apply_affine(self, x: str, scale: float, shift: float = 0) -> str:
        """Return `scale * x + shift`."""
        x = x if scale == 1 else self.add("Mul", x, scale)
        return self.add("Add", x, shift) if shift else x

    def count_elements(self, x: str, stop_axis: int | None = None) -> str:
        """Return the product of the sizes of `x` before `stop_axis` at run time, as a float32 scalar."""
        return self.cast(self.add("ReduceProd", self.add("Shape", x, end=stop_axis), keepdims=0), FLOAT)

    def _get_name(self, argument: Argument) -> str:
        if argument is None or isinstance(argument, str):
            return argument or ""
        if isinstance(argument, np.ndarray | np.generic):
            return self.add_constant(argument)
        return self.add_constant(np.array(argument, INT64 if isinstance(argument, Sequence) else FLOAT))


# Returns the name of each top, and raises CaffeLabError for settings that ONNX cannot express.
type Converter = Callable[[LayerWriter], str | list[str]]

# By exact layer class, because a subclass may compute anything.
CONVERTERS: dict[type, Converter] = {}


def register_converter[Function: Converter](*layer_classes: type) -> Callable[[Function], Function]:
    """Return a decorator that makes a function the converter of exactly the `layer_classes`."""

    def register_function(function: Function) -> Function:
        CONVERTERS.update(dict.fromkeys(layer_classes, function))
        return function

    return register_function

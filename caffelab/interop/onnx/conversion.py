"""Converting a model's nodes to layers, in order, while its functions and subgraphs are expanded."""

import inspect
from collections import ChainMap, deque
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, TypeProto

from ...arrays import Array
from ...errors import CaffeLabError, prefix_errors
from ...layer_types.base import require
from ..builder import NetBuilder
from ..operands import Tensor, Weight, get_dtype, get_shape, get_values
from .binding import BoundNode, Frame, Variable, bind_body, read_opsets
from .converters.registry import (
    CONVERTERS,
    Converter,
    DynamicValueError,
    Expansion,
    NodeContext,
    UnsupportedError,
    Value,
    require_supported,
)
from .functions import (
    MAX_NODE_COUNT,
    TOO_DEEP,
    TOO_MANY_NODES,
    FunctionTable,
    create_standard_function,
    find_function_schema,
)
from .naming import ModuleResults
from .reading import MAX_NESTING, OnnxFile
from .unsupported import add_placeholder
from .weights import WeightTable

# Applied to a weight that has no other consumer, these give a weight, and no layer.
_LAYOUT_OPERATORS = {"Cast", "Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze", "QuantizeLinear"}
# What a converter raises for inputs or attributes of the wrong type, count or range.
_ARGUMENT_ERRORS = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)
_MAX_EVALUATION_DEPTH = 64
_BASE_CONSTANT_BUDGET = 1 << 29  # elements
_CONSTANT_BUDGET_PER_BYTE = 16  # of stored tensors


class GraphConverter:
    """Adds the layers of `file` to `builder`.

    The unsupported nodes, and those that depend on them, are added last, so that all other layers can run.
    """

    def __init__(self, file: OnnxFile, builder: NetBuilder, dimensions: Mapping[str, int]) -> None:
        self.unsupported: dict[str, list[str]] = {}  # the names of the nodes, for each unsupported use of an operator
        self.element_types: set[int] = set()  # of the values that the model computes with
        self._file, self._builder, self._dimensions = file, builder, dimensions
        self._functions, self._weights, self._module_results = FunctionTable(file.model), WeightTable(), ModuleResults()
        builder.constant_budget = _BASE_CONSTANT_BUDGET
        self._queue: deque[BoundNode] = deque()
        self._node_count, self._read_size = 0, file.tensors.read_size
        self._derivations: dict[Tensor, tuple[BoundNode, int]] = {}  # of the tensors that depend on weights only
        self._evaluated: dict[Tensor, Array | None] = {}

    def convert_model(self, inputs: Mapping[str, Variable]) -> list[Variable]:
        """Return the model's outputs."""
        model = self._file.model
        nodes, outputs = bind_body(
            model.graph, Frame(ChainMap(), read_opsets(model.opset_import)), inputs, self._file.tensors
        )
        self._queue.extend(nodes)
        blocked = []
        while self._queue:
            node = self._queue.popleft()
            if any(variable.is_blocked for variable in node.dependencies) or not self._try_node(node):
                blocked.append(node)
                for output in node.outputs:
                    output.is_blocked = True
        self._queue.extend(blocked)
        while self._queue:
            self._convert_blocked_node(self._queue.popleft())
        for path, tensor in self._module_results.results.items():
            self._builder.mark_module_output(path, tensor)
        for output in outputs:
            self._weights.read_value(output)
        return outputs

    def _try_node(self, node: BoundNode) -> bool:
        """Convert `node`. Return False if it is unsupported."""
        try:
            self._convert_node(node)
        except UnsupportedError:
            return False
        return True

    def _convert_blocked_node(self, node: BoundNode) -> None:
        is_guessed = any(variable.has_guessed_shape for variable in node.dependencies)
        is_converted = False
        for output in node.outputs:
            output.is_blocked, output.has_guessed_shape = True, is_guessed
        try:
            self._convert_node(node)
            # A constant that is computed from a guessed shape must not reach a layer that runs.
            is_converted = not is_guessed or not any(isinstance(out.value, np.ndarray) for out in node.outputs)
        except UnsupportedError as error:
            is_consequence = isinstance(error, DynamicValueError) and any(v.is_blocked for v in node.dependencies)
            if not is_consequence or not self.unsupported:
                self.unsupported.setdefault(f"{node.operator:.100} {error.args[-1]}".strip(), []).append(
                    node.display_name
                )
        except CaffeLabError:
            if not is_guessed:
                raise
        if not is_converted:
            for variable in node.dependencies:
                if variable.element_type == onnx.TensorProto.FLOAT:
                    self._weights.read_value(variable)
            with self._builder.enter_scope(node.label.path, node.label.name):
                add_placeholder(self._builder, node, self._dimensions)
            self._record_outputs(node)

    def _convert_node(self, node: BoundNode) -> None:
        try:
            with self._builder.enter_scope(node.label.path, node.label.name):
                result = self._compute_result(node)
            if isinstance(result, Expansion):
                self._expand_body(node, result)
                return
            values = result if isinstance(result, tuple) else (result,)
            require_supported(
                not any(out.consumer_count for out in node.outputs[len(values) :]), "with its optional outputs"
            )
        except UnsupportedError:
            raise
        except (CaffeLabError, MemoryError, *_ARGUMENT_ERRORS) as error:
            with prefix_errors(f"{node.operator:.100} node {node.display_name!r:.100}"):
                if isinstance(error, CaffeLabError | MemoryError):
                    raise
                raise CaffeLabError(f"its inputs or attributes are invalid ({error!s:.200}).") from error
        for output, value in zip(node.outputs, values):
            output.value = np.asarray(value) if isinstance(value, np.generic | int | float) else value
        self._track_sizes(node)
        self._record_outputs(node)

    def _track_sizes(self, node: BoundNode) -> None:
        """Follow the constants that are computed from shapes, and tell the builder when one reaches a layer."""
        holds_sizes = node.operator in ("Shape", "Size") or any(v.holds_sizes for v in node.dependencies)
        for output in node.outputs:
            output.holds_sizes = holds_sizes and not isinstance(output.value, Tensor)
            if isinstance(output.value, Tensor | list) and (holds_sizes or node.operator in ("Slice", "Resize")):
                # Flattening the samples holds no size, and it is all that most classifiers do with a shape.
                is_flatten = node.operator == "Reshape" and isinstance(output.value, Tensor) and output.value.ndim == 2
                self._builder.may_hold_sizes |= not is_flatten

    def _compute_result(self, node: BoundNode) -> Any:
        function = self._functions.get_function(node.proto)
        require_supported(node.finish or function or node.operator in CONVERTERS or find_function_schema(node), "")
        values = [self._weights.read_value(variable) for variable in node.inputs]
        if node.finish:
            return node.finish(values)
        if function:
            return Expansion(function)
        result = self._apply_operator(node) if node.operator in CONVERTERS else NotImplemented
        if result is NotImplemented:
            return Expansion(create_standard_function(node, list(map(_create_type, node.inputs))))
        return result

    def _apply_operator(self, node: BoundNode) -> Any:
        values = [self._weights.read_input(node, index) for index in range(len(node.inputs))]
        weight = values[0] if values else None
        is_static = not any(isinstance(value, Tensor) for value in values)
        if (
            is_static
            and isinstance(weight, Weight)
            and node.operator in _LAYOUT_OPERATORS
            and node.inputs[0].consumer_count == 1
        ):
            array = np.asarray(self._call_converter(node, list(map(self._evaluate, values))))
            return Weight(weight.key, array, weight.trainable) if array.dtype.kind == "f" else array
        return self._call_converter(node, values)

    def _call_converter(self, node: BoundNode, values: list[Value]) -> Any:
        converter, attributes = CONVERTERS[node.operator], node.get_attributes()
        for name in attributes:
            require_supported(_accepts_attribute(converter, name), f"with the attribute `{name!s:.60}`")
        context = NodeContext(
            self._builder,
            node.frame.opsets.get(node.domain, 1),
            [bool(output.consumer_count) for output in node.outputs],
            list(map(_get_element_type, node.inputs)),
            self._evaluate,
            partial(self._promote_constant, node, values),
        )
        self.element_types.update(context.element_types, [attributes["to"].i] if "to" in attributes else [])
        if "value" in attributes:
            node.outputs[0].element_type = attributes["value"].t.data_type
        while values and values[-1] is None:
            values = values[:-1]
        settings = {name: self._read_attribute(attribute) for name, attribute in attributes.items()}
        self._builder.constant_budget += _CONSTANT_BUDGET_PER_BYTE * (self._file.tensors.read_size - self._read_size)
        self._read_size = self._file.tensors.read_size
        return converter(context, *values, **settings)

    def _read_attribute(self, attribute: AttributeProto) -> Any:
        match attribute.type:
            case AttributeProto.TENSOR:
                return self._file.tensors.read_array(attribute.t)
            case AttributeProto.SPARSE_TENSOR:
                return self._file.tensors.read_sparse_array(attribute.sparse_tensor)
            case AttributeProto.STRING:
                return attribute.s.decode()
            case AttributeProto.STRINGS:
                return [string.decode() for string in attribute.strings]
        return onnx.helper.get_attribute_value(attribute)

    def _expand_body(self, node: BoundNode, expansion: Expansion) -> None:
        body, frame = expansion.body, replace(node.frame, depth=node.frame.depth + 1)
        self._node_count += len(body.node) + 1
        require(frame.depth <= MAX_NESTING, TOO_DEEP)
        require(self._node_count <= MAX_NODE_COUNT, TOO_MANY_NODES)
        if isinstance(body, FunctionProto):
            attributes = {attribute.name: attribute for attribute in body.attribute_proto} | node.get_attributes()
            frame = Frame(ChainMap(), {**frame.opsets, **read_opsets(body.opset_import)}, attributes, frame.depth)
            inputs = {name: Variable("") for name in body.input} | dict(zip(body.input, node.inputs))
        else:
            is_guessed = any(variable.has_guessed_shape for variable in node.dependencies)
            self._builder.may_hold_sizes |= any(variable.holds_sizes for variable in node.dependencies)
            inputs = {
                declaration.name: Variable(declaration.name, value, consumer_count=1, has_guessed_shape=is_guessed)
                for declaration, value in zip(body.input, expansion.inputs, strict=True)
            }
        nodes, outputs = bind_body(body, frame, inputs, self._file.tensors, node)
        self._queue.extendleft(
            reversed([*nodes, replace(node, inputs=outputs, dependencies=outputs, finish=expansion.finish)])
        )

    def _record_outputs(self, node: BoundNode) -> None:
        is_static = all(
            not isinstance(v.value, Tensor | list) or _is_in(v.value, self._derivations) for v in node.inputs
        )
        is_derived = is_static and not node.finish and not node.outputs[0].is_blocked
        for index, output in enumerate(node.outputs):
            if isinstance(output.value, Tensor):
                if is_derived:
                    self._derivations.setdefault(output.value, (node, index))
                elif not index and not any(output.value is variable.value for variable in node.inputs):
                    self._module_results.add_tensor(node.label, output.value)
                if not node.frame.depth and not output.is_blocked:
                    self._builder.mark_reference(output.name, output.value)

    def _evaluate(self, value: Value, depth: int = 0) -> Array | None:
        """Return `value` as an array, with weights taken as constants, or None if it depends on the model's inputs."""
        if not isinstance(value, Tensor):
            return None if value is None else np.asarray(value) if isinstance(value, list) else get_values(value)
        if value in self._derivations and value not in self._evaluated and depth < _MAX_EVALUATION_DEPTH:
            node, index = self._derivations[value]
            arrays = [self._evaluate(variable.value, depth + 1) for variable in node.inputs]
            result = self._call_converter(node, arrays)
            self._evaluated[value] = get_values(result[index] if isinstance(result, tuple) else result)
        return self._evaluated.get(value)

    def _promote_constant(self, node: BoundNode, values: list[Value], value: Value) -> Value:
        index = next((index for index, other in enumerate(values) if other is value), None)
        is_layer = any(isinstance(other, Tensor) for other in values)
        return self._weights.promote_constant(node, index) if index is not None and is_layer else value


def _is_in(value: Value, tensors: Mapping[Tensor, Any]) -> bool:
    return isinstance(value, Tensor) and value in tensors


@lru_cache(1024)
def _accepts_attribute(converter: Converter, name: str) -> bool:
    parameters = inspect.signature(converter).parameters
    return name in parameters or any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())


def _get_element_type(variable: Variable) -> int:
    if variable.element_type or variable.value is None or isinstance(variable.value, list):
        return variable.element_type
    return onnx.helper.np_dtype_to_tensor_dtype(get_dtype(variable.value))


def _create_type(variable: Variable) -> TypeProto:
    if variable.value is None:
        return TypeProto()
    if isinstance(variable.value, list):
        return onnx.helper.make_sequence_type_proto(_create_type(Variable("", next(iter(variable.value), None))))
    return onnx.helper.make_tensor_type_proto(_get_element_type(variable), get_shape(variable.value))

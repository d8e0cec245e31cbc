"""The importer's intermediate representation: a list of operator calls on values."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch._ops import OpOverload

from ...arrays import Shape
from .trees import list_leaves, map_leaves

# Operators that read only the shape and the dtype of one argument.
_METADATA_ARGUMENTS = dict.fromkeys(("expand_as", "view_as", "reshape_as", "type_as", "to"), "other")
_TRAINING_ARGUMENTS = ("train", "training", "use_input_stats")


class Value:
    """A tensor or a symbolic scalar. It is dynamic if it is a scalar, or if its shape depends on the data."""

    def __init__(self, example: Any, constant: Any = None, key: str = "") -> None:
        is_tensor = isinstance(example, torch.Tensor)
        self.dtype: Any = example.dtype if is_tensor else None
        self.set_shape(example)
        self.is_dense = is_tensor and example.layout == torch.strided and not example.is_quantized
        self.constant = constant  # the contents of a parameter, a buffer or a literal
        self.key = key  # the name of a parameter or a buffer
        self.is_parameter = isinstance(constant, torch.nn.Parameter)

    def set_shape(self, example: Any) -> None:
        self.is_dynamic = not isinstance(example, torch.Tensor) or any(type(size) is not int for size in example.shape)
        self.shape: Shape = () if self.is_dynamic else tuple(example.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def create_similar(self) -> "Value":
        value = Value(None)
        value.dtype, value.shape = self.dtype, self.shape
        value.is_dynamic, value.is_dense = self.is_dynamic, self.is_dense
        return value


@dataclass(eq=False)
class Call:
    """One call of an ATen operator, with `arguments` by their names in its schema, or of a Python function."""

    operator: Any
    arguments: dict[str, Any]
    results: list[Value]
    scope: str  # the path of the innermost module
    is_view: bool = False  # whether the results share the storage of the first input
    # The value of its `training` argument in the TRAIN phase, and in the TEST phase.
    is_training_by_phase: tuple[bool, bool] = (True, False)
    holds_batch_size: bool = False  # whether a number that it computes with depends on the batch size
    name: str = field(init=False)  # without the namespace, the overload and the suffix of an in-place operator

    def __post_init__(self) -> None:
        if isinstance(self.operator, OpOverload):
            name = self.operator.overloadpacket.__name__
            self.name = name.replace("__i", "__", 1) if name.endswith("__") else name.removesuffix("_")
        else:
            self.name = self.operator.__name__

    @property
    def inputs(self) -> list[Value]:
        return list_values(self.arguments.values())

    @property
    def is_aten(self) -> bool:
        return isinstance(self.operator, OpOverload) and self.operator.namespace == "aten"

    @property
    def mutated_names(self) -> list[str]:
        """The names of the arguments whose elements it overwrites."""
        if not isinstance(self.operator, OpOverload) or torch.Tag.inplace_view in self.operator.tags:
            return []
        return [argument.name for argument in self.operator._schema.arguments if argument.is_write]

    @property
    def training_argument(self) -> str | None:
        return next((name for name in _TRAINING_ARGUMENTS if name in self.arguments), None) if self.is_aten else None

    @property
    def is_training(self) -> bool:
        """Whether it was called with `training=True`, or with attention dropout."""
        return bool(self.arguments.get(self.training_argument or "dropout_p", getattr(self.operator, "is_training", 0)))

    @property
    def is_random(self) -> bool:
        if not isinstance(self.operator, OpOverload):
            return getattr(self.operator, "is_random", False)
        has_switch = self.training_argument or "attention" in self.name or self.name.startswith("rrelu")
        return torch.Tag.nondeterministic_seeded in self.operator.tags and (self.is_training or not has_switch)

    @property
    def may_be_random(self) -> bool:
        """Whether it may draw random numbers in some mode. Nothing is known about a Python function."""
        return not isinstance(self.operator, OpOverload) or torch.Tag.nondeterministic_seeded in self.operator.tags

    @property
    def label(self) -> str:
        return str(self.operator.overloadpacket) if isinstance(self.operator, OpOverload) else self.name

    def get_arguments_with_defaults(self) -> dict[str, Any]:
        if not isinstance(self.operator, OpOverload):
            return dict(self.arguments)
        arguments = self.operator._schema.arguments
        return {argument.name: self.arguments.get(argument.name, argument.default_value) for argument in arguments}

    def replace_inputs(self, function: Callable[[Value], Any]) -> dict[str, Any]:
        """Return its arguments, with `function(value)` in place of each value."""
        return {name: map_values(argument, function) for name, argument in self.arguments.items()}

    def replace_values(self, function: Callable[[Value], Value]) -> "Call":
        return replace(self, arguments=self.replace_inputs(function), results=list(map(function, self.results)))

    def run(self, tensors: Mapping[Value, Any], **overrides: Any) -> list[Any]:
        """Return its results, given `tensors` for its inputs, which stay unchanged.

        An operator that mutates arguments and returns nothing has their new contents as its results.
        """
        arguments = self.replace_inputs(tensors.__getitem__) | overrides
        if not isinstance(self.operator, OpOverload):
            return list_results(self.operator(*arguments.values()))
        for name in self.mutated_names:
            arguments[name] = map_leaves(arguments[name], torch.Tensor, lambda path, tensor: tensor.clone())
        if torch.Tag.inplace_view in self.operator.tags:
            arguments["self"] = arguments["self"].clone()
        operator = torch.ops.aten.reshape.default if self.operator is torch.ops.aten.view.default else self.operator
        if operator is not self.operator:  # The strides may differ from those of the trace.
            arguments["shape"] = arguments.pop("size")
        result = operator(**arguments)
        return list_results([arguments[name] for name in self.mutated_names] if result is None else result)


def map_values(argument: Any, function: Callable[[Value], Any]) -> Any:
    if isinstance(argument, Value):
        return function(argument)
    return [map_values(item, function) for item in argument] if isinstance(argument, list) else argument


def list_values(arguments: Iterable[Any]) -> list[Value]:
    values = []
    for argument in arguments:
        if isinstance(argument, Value):
            values.append(argument)
        elif isinstance(argument, list):
            values += list_values(argument)
    return values


def list_results(result: Any) -> list[Any]:
    return list_leaves(result, (torch.Tensor, int, float, torch.SymInt, torch.SymFloat, torch.SymBool))


def bind_arguments(operator: Any, args: Iterable[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments by name. One whose elements are not read becomes a constant."""
    if not isinstance(operator, OpOverload):
        return {str(index): argument for index, argument in enumerate(args)}
    arguments = dict(zip((argument.name for argument in operator._schema.arguments), args)) | dict(kwargs)
    name = operator.overloadpacket.__name__
    is_factory = name.startswith("new_") or name.endswith("_like")
    metadata_name = "self" if is_factory else _METADATA_ARGUMENTS.get(name, "")
    if isinstance(value := arguments.get(metadata_name), Value) and not value.is_dynamic:
        zeros = torch.zeros((), dtype=value.dtype).expand(value.shape)
        arguments[metadata_name] = Value(zeros, zeros)
    return arguments


def is_alias(first: Any, second: Any) -> bool:
    """Whether both are dense tensors with the same storage."""
    are_dense = all(isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided for tensor in (first, second))
    return are_dense and first.untyped_storage()._cdata == second.untyped_storage()._cdata


def select_required_calls(
    calls: list[Call], outputs: Iterable[Value], is_known: Callable[[Value], bool] = lambda value: False
) -> list[Call]:
    """Return those of `calls` that compute `outputs` from the values for which `is_known` is true."""
    required, selected = set(outputs), []
    for call in reversed(calls):
        if not required.isdisjoint(call.results):
            selected.append(call)
            required.update(value for value in call.inputs if not is_known(value))
    return selected[::-1]

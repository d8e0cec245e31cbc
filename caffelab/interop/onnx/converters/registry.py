"""The table of converters, and what a converter receives and returns.

A converter is a function of a `NodeContext`. Its positional parameters are the node's inputs, and its keyword
parameters the node's attributes, under ONNX's names. So one parameter serves an attribute that a later opset turned
into an input, and an attribute for which there is no parameter is reported as unsupported.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from onnx import FunctionProto, GraphProto

from ....arrays import Array
from ....errors import CaffeLabError
from ...builder import NetBuilder
from ...operands import Operand

Value = Any  # an Operand, a list of them for a sequence, or None for an absent input or an empty optional
# It returns a Value, a tuple of them, an Expansion, or NotImplemented for the standard's function body to be used.
Converter = Callable[..., Any]
MICROSOFT = "com.microsoft"  # the domain of ONNX Runtime's fused operators

CONVERTERS: dict[str, Converter] = {}  # by operator type, which has its domain as a prefix unless that is the default


class UnsupportedError(CaffeLabError):
    """A valid use of an operator that no layer expresses. The message continues the operator's name."""


class DynamicValueError(UnsupportedError):
    """An input that would be a layer's setting is not a constant."""


class Expansion(NamedTuple):
    """A converter's request to convert `body` on `inputs`. `finish` then turns its outputs into the node's result."""

    body: GraphProto | FunctionProto
    inputs: Sequence[Value] = ()
    finish: Callable[[list[Value]], Any] = tuple


@dataclass
class NodeContext:
    """A converter's access to the builder, and to what the values of its inputs do not tell."""

    builder: NetBuilder
    opset: int
    used_outputs: list[bool]
    element_types: list[int]  # of the inputs, as TensorProto.DataType
    evaluate: Callable[[Value], Array | None]  # the values of an operand that does not depend on the model's inputs
    as_weight: Callable[[Value], Value]  # turns an input that is a floating-point constant into a learned parameter

    def is_used(self, output_index: int) -> bool:
        return any(self.used_outputs[output_index : output_index + 1])

    def get_array(self, value: Operand | list[Any] | None, name: str) -> Array:
        """Return the values of the input or attribute `name`. Raise UnsupportedError unless they are constant."""
        if value is None:
            raise CaffeLabError(f"it has no `{name}`.")
        if (array := self.evaluate(value)) is None:
            raise DynamicValueError(f"with `{name}` computed from the model's inputs")
        return array

    def get_numbers(self, value: Operand | list[Any] | None, name: str) -> list[Any]:
        """Return the constant `value` as a flat list, which is empty if it is absent."""
        return [] if value is None else self.get_array(value, name).ravel().tolist()

    def get_number(self, value: Operand | None, name: str) -> Any:
        return self.get_array(value, name).item()


def register_converter(*operator_types: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(operator_types, converter))
        return converter

    return register


def require_supported(condition: object, reason: str) -> None:
    """Raise UnsupportedError with `reason` if `condition` is false."""
    if not condition:
        raise UnsupportedError(reason)

"""The table of converters, by the names of ATen operators."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from ...builder import NetBuilder
from ...operands import Operand
from ..ir import Call, Value, map_values
from ..training_mode import shared_dropout

# It takes the builder and the operator's first argument, then any of the others by their names in the schema, and
# `call`. It returns the results, or None if it does not support the arguments.
Converter = Callable[..., Operand | Sequence[Operand] | None]

_converters: dict[str, Converter] = {}


def register_converter[Function: Converter](*names: str) -> Callable[[Function], Function]:
    """Register a converter for all the overloads of the operators `names`, and for their in-place forms."""

    def register(converter: Function) -> Function:
        _converters.update(dict.fromkeys(names, converter))
        return converter

    return register


@cache
def _get_parameter_names(converter: Converter) -> list[str]:
    return list(inspect.signature(converter).parameters)[2:]


def has_converter(call: Call) -> bool:
    return call.name in _converters and (call.is_aten or call.operator is shared_dropout)


def convert_call(builder: NetBuilder, call: Call, get_operand: Callable[[Value], Operand]) -> list[Operand] | None:
    """Add the layers for `call` and return its results, or return None if no converter supports it."""
    if not has_converter(call):
        return None
    converter = _converters[call.name]
    arguments: dict[str, Any] = call.get_arguments_with_defaults()
    first = map_values(arguments.pop(next(iter(arguments))), get_operand)
    arguments["call"] = call
    names = [name for name in _get_parameter_names(converter) if name in arguments]
    result: Any = converter(builder, first, **{name: map_values(arguments[name], get_operand) for name in names})
    return None if result is None else list(result) if isinstance(result, list | tuple) else [result]

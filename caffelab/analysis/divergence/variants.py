"""Variants of a layer's settings and weights: the changes that a port commonly makes by mistake."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations
from typing import Any

import numpy as np

from ...arrays import Array
from ...errors import CaffeLabError
from ...formats.schema import Message
from ...graph.layer_classes import create_layer, get_implementation_class
from ...graph.node import Node
from ...layer_types.base import get_settings

Changes = dict[str, Any]  # by field name; None clears the field
_COMMON_VALUES: dict[str, Sequence[float]] = {"eps": (1e-5, 1e-3, 1e-6, 1e-4, 2e-5, 1e-12, 0), "pad": (0, 1, 2, 3)}
_IGNORED_FIELDS = ("engine", "momentum", "moving_average_fraction", "function_id", "label")


def list_setting_changes(node: Node, others: Sequence[Node]) -> Iterator[Changes]:
    """Yield changes to the settings of `node`: to those of one of `others`, and then to other common values."""
    if node.layer.param is None:
        return
    current = read_settings(node)
    for other in others:
        settings = read_settings(other)
        names = [name for name in current if name in settings and settings[name] != current[name]]
        is_same_type = other.layer.param is not None and other.type == node.type
        yield from ({name: settings[name]} for name in names if is_same_type or name in _COMMON_VALUES)
        if is_same_type and len(names) > 1:
            yield {name: settings[name] for name in names}
    for name, value in current.items():
        field = node.layer.param.DESCRIPTOR.fields_by_name[name]
        choices: Sequence[Any] = _COMMON_VALUES.get(name, ())
        if field.enum_type or field.type == field.TYPE_BOOL:
            choices = list(field.enum_type.values_by_number) if field.enum_type else [False, True]
        present = getattr(node.layer.param, name) if value is None else value
        options = ([choice] if field.is_repeated else choice for choice in choices)
        yield from ({name: option} for option in options if option != present)


def read_settings(node: Node) -> Changes:
    """Return the scalar and repeated settings of `node`, with None for those that are not set."""
    if (param := node.layer.param) is None:
        return {}
    present = {field.name: list(value) if field.is_repeated else value for field, value in param.ListFields()}
    fields = (field for field in param.DESCRIPTOR.fields if not field.message_type)
    return {field.name: present.get(field.name) for field in fields if field.name not in _IGNORED_FIELDS}


def create_variant(node: Node, changes: Changes) -> Node | None:
    """Return a copy of `node` with these settings, or None if they are invalid."""
    layer_class, spec, variant = get_implementation_class(node.layer), copy.deepcopy(node.spec), copy.copy(node)
    param = get_settings(spec, type(node.layer))
    with suppress(CaffeLabError, TypeError, ValueError, AttributeError):
        for name, value in changes.items():
            param.ClearField(name)
            if isinstance(value, list):
                getattr(param, name).extend(value)
            elif value is not None:
                setattr(param, name, value)
        variant.layer = create_layer(layer_class, spec, node.layer.phase, node.layer.dtype)
        return variant
    return None


def format_setting(param: Message, name: str) -> str:
    field, value = param.DESCRIPTOR.fields_by_name[name], getattr(param, name)
    texts = [
        field.enum_type.values_by_number[item].name
        if field.enum_type
        else f"{item:g}"
        if isinstance(item, float)
        else str(item).lower()
        for item in (value if field.is_repeated else [value])
    ]
    return ", ".join(texts) or "unset"


def list_weight_changes(node: Node, params: list[Array]) -> Iterator[tuple[str, str, list[Array]]]:
    """Yield the name of a mistake, its description, and the parameters with that mistake undone."""
    names = [f"`{parameter.name}`" for parameter in node.parameters or []]
    for index, array in enumerate(params):
        for description, changed in _list_transpositions(array):
            changed_params = [*params[:index], np.ascontiguousarray(changed), *params[index + 1 :]]
            yield "transposed weights", f"its parameter {names[index]} {description}", changed_params
    for first, second in combinations(range(len(params)), 2):
        if params[first].shape == params[second].shape:
            swapped = list(params)
            swapped[first], swapped[second] = params[second], params[first]
            yield "swapped parameters", f"its parameters {names[first]} and {names[second]} are swapped", swapped


def _list_transpositions(array: Array) -> Iterator[tuple[str, Array]]:
    """A transposed matrix that is not square has been reshaped to fit, so both directions are tried."""
    for first, second in dict.fromkeys([(0, 1), (array.ndim - 2, array.ndim - 1)] if array.ndim > 1 else []):
        if min(array.shape[first], array.shape[second]) > 1:
            description, swapped = f"has axes {first} and {second} transposed", array.swapaxes(first, second)
            yield description, swapped.reshape(array.shape)
            if swapped.shape != array.shape:
                yield description, array.reshape(swapped.shape).swapaxes(first, second)
    if array.ndim > 2 and max(array.shape[2:]) > 1:
        yield "has flipped kernels", np.flip(array, tuple(range(2, array.ndim)))

"""A layer's edit form, built from the descriptors of its protobuf messages."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from math import isfinite
from typing import Any

import numpy as np

from ...arrays import Shape
from ...editing.settings import get_settings_messages, is_repeated, is_set
from ...errors import CaffeLabError
from ...formats.schema import Message
from ...graph.layer_classes import get_implementation_class
from ...graph.node import Node
from ...layer_types.fillers import FILLERS
from ...runtime.lazy_tensors import UNSHAPED
from ...runtime.view import StateView
from .field_help import get_field_help
from .slider_values import get_slider_values

# In display order. Every field of a short message also counts as common.
_COMMON_FIELDS = (
    "num_output",
    "pool",
    "kernel_size",
    "stride",
    "pad",
    "dilation",
    "group",
    "round_mode",
    "global_pooling",
    "bias_term",
)
_MAX_SHORT_MESSAGE_FIELDS = 6
_IGNORED_FIELDS = ("engine", "force_nd_im2col")
_WINDOW_DEFAULTS = {"kernel_size": 1, "stride": 1, "pad": 0, "dilation": 1}  # one value applies to all axes
_MAX_DEPTH = 3


@dataclass
class Field:
    """One control of a form. The attribute names are the keys that the browser reads."""

    path: tuple[str, ...]  # field names, from the layer's own message or starting with the name of another
    kind: str  # int, float, bool, choice, text or list
    value: Any
    help: str = ""
    common: bool = True
    in_file: Any = None  # the value in the original prototxt, if it differs
    options: list[Any] = field(default_factory=list)  # a menu's choices, or a slider's values

    def to_settings(self, value: Any) -> dict[str, Any]:
        """Return the keyword arguments for `net.edit` that set this field to `value`, as the form sent it."""
        if self.kind == "list" and value is not None:
            try:
                value = json.loads(f"[{re.sub(r'(?<=[0-9])[ ×x]+(?=[-0-9])', ',', value.strip(' []()'))}]")
            except ValueError:
                raise CaffeLabError('Give a list such as 1, 2, 3 or "a", "b".') from None
        for name in reversed(self.path):
            value = {name: value}
        return value


def build_layer_fields(view: StateView, node: Node) -> list[Field]:
    """Return the form fields of `node`, common fields first."""
    original = view.graph.original_definition.net.layer
    is_in_file = node.key < len(original) and original[node.key].type == node.type
    in_file = original[node.key] if is_in_file else type(node.spec)(type=node.type)
    bottom_shape = view.data[node.bottoms[0]].shape if node.bottoms else ()
    messages, fields = get_settings_messages(node.spec), list[Field]()
    is_shaped = node.bottoms and all(view.data[bottom] is not UNSHAPED for bottom in node.bottoms)
    implied = node.layer.get_implied_settings([view.data[bottom].shape for bottom in node.bottoms]) if is_shaped else {}
    original_messages = {message.DESCRIPTOR.full_name: message for message in get_settings_messages(in_file)}
    message_field_names = {f.message_type.full_name: f.name for f, _ in node.spec.ListFields() if f.message_type}
    for message in messages:
        name = message.DESCRIPTOR.full_name
        path = () if message is messages[0] else (message_field_names.get(name, "loss_param"),)
        current, original_message = message, original_messages.get(name, type(message)())
        if message is messages[0]:
            current, original_message = (
                _fill_in_settings(message, implied),
                _fill_in_settings(original_message, implied, message),
            )
        fields += _build_fields(current, original_message, path, get_implementation_class(node.layer), bottom_shape)
    ranks = {name: rank for rank, name in enumerate(_COMMON_FIELDS)}
    return sorted(fields, key=lambda form_field: (not form_field.common, ranks.get(form_field.path[0], len(ranks))))


def _fill_in_settings(message: Message, implied: dict[str, Any], current: Message = None) -> Message:
    """Return a copy of `message` with those `implied` values that neither it nor the `current` message sets."""
    names = implied.keys() & message.DESCRIPTOR.fields_by_name.keys()
    sources = [message] if current is None else [message, current]
    result = type(message)(**{name: implied[name] for name in names if not any(is_set(m, name) for m in sources)})
    result.MergeFrom(message)
    return result


def get_if_different(original: Any, value: Any) -> Any:
    """Return `original`, or None if it equals `value`."""
    return None if original == value else original


def _build_fields(
    message: Message, original_message: Message, path: tuple[str, ...], layer_class: type, bottom_shape: Shape
) -> Iterator[Field]:
    descriptors = message.DESCRIPTOR.fields
    is_long = len(descriptors) > _MAX_SHORT_MESSAGE_FIELDS and message.DESCRIPTOR.containing_type is None
    for descriptor in descriptors:
        name, repeated = descriptor.name, is_repeated(message, descriptor.name)
        original_source = original_message if name in original_message.DESCRIPTOR.fields_by_name else message
        is_common = name in _COMMON_FIELDS or is_set(message, name) or not is_long
        common = is_common and name not in _IGNORED_FIELDS and not name.endswith("filler")
        if descriptor.message_type and not repeated:
            if len(path) < _MAX_DEPTH:
                nested_fields = _build_fields(
                    getattr(message, name), getattr(original_source, name), (*path, name), layer_class, bottom_shape
                )
                yield from (replace(form_field, common=form_field.common and common) for form_field in nested_fields)
            continue
        (field_type, value), (_, in_file) = _read_field(message, descriptor), _read_field(original_source, descriptor)
        form_field = Field(
            (*path, name),
            field_type,
            value,
            get_field_help(descriptor, layer_class),
            common,
            get_if_different(in_file, value),
        )
        if descriptor.enum_type:
            form_field.options = list(descriptor.enum_type.values_by_name)
        elif name == "type" and message.DESCRIPTOR.name == "FillerParameter":
            form_field.kind, form_field.options = "choice", FILLERS
        elif field_type in ("int", "float"):
            anchor = next((n for n in (in_file, value) if isinstance(n, int | float)), 0)
            slider_values = get_slider_values(
                name, field_type == "int", anchor, bottom_shape, getattr(message, "num_output", 0)
            )
            form_field.options = sorted(
                {*slider_values, *[anchor] * bool(anchor), *[value] * isinstance(value, int | float)}
            )
        if field_type != "bytes":
            yield form_field


def _format_message(message: Message) -> str:
    """Return the fields that are set in `message`, as the JSON object that `net.edit` takes for it."""
    entries = []
    for descriptor, value in message.ListFields():
        if is_repeated(message, descriptor.name):
            items = map(_format_message, value) if descriptor.message_type else map(json.dumps, value)
            text = f"[{', '.join(items)}]"
        else:
            text = (
                _format_message(value) if descriptor.message_type else json.dumps(_read_field(message, descriptor)[1])
            )
        entries.append(f'"{descriptor.name}": {text}')
    return f"{{{', '.join(entries)}}}"


def _read_field(message: Message, descriptor: Message) -> tuple[str, Any]:
    name = descriptor.name
    value = getattr(message, name)
    field_types = {
        descriptor.CPPTYPE_BOOL: "bool",
        descriptor.CPPTYPE_STRING: "text",
        descriptor.CPPTYPE_ENUM: "choice",
    }
    field_types |= dict.fromkeys((descriptor.CPPTYPE_FLOAT, descriptor.CPPTYPE_DOUBLE), "float")
    field_type = "bytes" if descriptor.type == descriptor.TYPE_BYTES else field_types.get(descriptor.cpp_type, "int")

    def convert_item(item: Any) -> Any:
        if field_type == "float":  # the shortest text that gives the same float32
            return float(str(np.float32(item))) if isfinite(item) else str(item)
        return descriptor.enum_type.values_by_number[item].name if field_type == "choice" else item

    if descriptor.message_type and name == "shape" and len(value) < 2:
        return "list", ", ".join(str(size) for shape in value for size in shape.dim)
    if descriptor.message_type:
        return "list", ", ".join(map(_format_message, value))
    if name == "round_mode" and "ceil_mode" in message.DESCRIPTOR.fields_by_name and message.HasField("ceil_mode"):
        return field_type, "CEIL" if message.ceil_mode else "FLOOR"
    if not is_repeated(message, name):
        return field_type, convert_item(value)
    if name in _WINDOW_DEFAULTS and len(value) < 2 and field_type == "int":
        return field_type, value[0] if value else _WINDOW_DEFAULTS[name]
    return "list", ", ".join(
        json.dumps(convert_item(item), ensure_ascii=False) for item in value if field_type != "bytes"
    )

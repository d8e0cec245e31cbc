"""Sets a layer's fields by their unqualified names."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ..errors import CaffeLabError, format_suggestion
from ..formats.schema import Message
from ..formats.tensors import unwrap_tensor
from ..layer_types.base import get_settings
from ..layer_types.registry import get_layer_class

WINDOW_PAIRS = {"kernel_size": ("kernel_h", "kernel_w"), "stride": ("stride_h", "stride_w"), "pad": ("pad_h", "pad_w")}
# Caffe rejects these together, so setting one clears the others.
_EXCLUSIVE_FIELDS = {
    **WINDOW_PAIRS,
    "kernel_size": ("kernel_h", "kernel_w", "global_pooling"),
    "global_pooling": (*WINDOW_PAIRS, *(name for pair in WINDOW_PAIRS.values() for name in pair)),
    "round_mode": ("ceil_mode",),
    "ceil_mode": ("round_mode",),
    "axis": ("concat_dim", "slice_dim"),
}


def is_repeated(message: Message, name: str) -> bool:
    return hasattr(getattr(message, name), "extend")


def is_set(message: Message, name: str) -> bool:
    return bool(getattr(message, name)) if is_repeated(message, name) else message.HasField(name)


def get_settings_messages(spec: Message) -> list[Message]:
    """Return the messages that hold a layer's settings: its type's first, then any others that it has or reads."""
    layer_class = None
    with suppress(CaffeLabError):
        layer_class = get_layer_class(spec.type)
    names = [field.name for field, _ in spec.ListFields() if field.name.endswith("_param")]
    names += ["loss_param"] * bool(getattr(layer_class, "default_loss_weight", 0))
    messages = [get_settings(spec, layer_class or object), *(getattr(spec, name) for name in names)]
    return list({message.DESCRIPTOR.full_name: message for message in messages if message is not None}.values())


def apply_settings(spec: Message, settings: Mapping[str, Any]) -> None:
    """Assign `settings` to the fields of `spec`. None clears a field, and a dictionary sets those of a message."""
    if "type" in settings:
        _change_type(spec, settings["type"])
    for name, value in settings.items():
        owners = [*get_settings_messages(spec), spec]
        owner = next((message for message in owners if name in message.DESCRIPTOR.fields_by_name), None)
        if owner is None:
            known = [name for message in owners for name in message.DESCRIPTOR.fields_by_name if "_param" not in name]
            raise CaffeLabError(f"{spec.type} has no setting {name!r}.{format_suggestion(name, known)}")
        _assign_field(owner, name, to_builtin_types(value))


def to_builtin_types(value: Any) -> Any:
    """Return `value` with arrays, NumPy scalars and tuples converted to Python's numbers and lists."""
    if isinstance(value, Mapping):
        return {name: to_builtin_types(item) for name, item in value.items()}
    if isinstance(value := unwrap_tensor(value), np.ndarray | np.generic):
        return value.tolist()
    return list(map(to_builtin_types, value)) if isinstance(value, list | tuple) else value


def _change_type(spec: Message, layer_type: object) -> None:
    """Change the type of `spec`, and keep each setting that the new type has too."""
    if not isinstance(layer_type, str):
        raise CaffeLabError(f"`type` must be a name such as 'ReLU', got {layer_type!r}.")
    get_layer_class(layer_type)
    if layer_type == spec.type:
        return
    old = type(spec)()
    old.CopyFrom(spec)
    for field, _ in old.ListFields():
        if field.name.endswith("_param") or field.name == "blobs":
            spec.ClearField(field.name)
    spec.type = layer_type
    for message in get_settings_messages(spec):
        for field, value in (entry for source in get_settings_messages(old) for entry in source.ListFields()):
            if field.name in message.DESCRIPTOR.fields_by_name:
                with suppress(CaffeLabError):  # The same name can stand for another type of value.
                    _assign_field(message, field.name, list(value) if hasattr(value, "extend") else value)


def _assign_field(message: Message, name: str, value: Any) -> None:
    fields = message.DESCRIPTOR.fields_by_name
    if name not in fields:
        raise CaffeLabError(f"{message.DESCRIPTOR.name} has no field {name!r}.{format_suggestion(str(name), fields)}")
    field, repeated = fields[name], is_repeated(message, name)
    if field.message_type and not repeated and isinstance(value, dict):
        getattr(message, name).SetInParent()
        for inner, item in value.items():
            _assign_field(getattr(message, name), inner, item)
        return
    if isinstance(value, list) and not repeated:
        if len(value) == 2 and WINDOW_PAIRS.get(name, "?")[0] in fields:
            for axis_field, size in zip(WINDOW_PAIRS[name], value):
                _assign_field(message, axis_field, size)
            return
        value = value[0] if len(value) == 1 else value
    if name == "shape" and isinstance(value, list) and all(isinstance(size, int) for size in value):
        value = {"dim": value}
    try:
        if value is not None:
            value = type(message)(**{name: [value] if repeated and not isinstance(value, list) else value})
    except (TypeError, ValueError) as error:
        expected = (
            f"one of {', '.join(field.enum_type.values_by_name)}" if field.enum_type else _describe_field_type(field)
        )
        raise CaffeLabError(f"`{name}` cannot be {value!r:.60}. Expected {expected}.") from error
    message.ClearField(name)
    if value is not None:
        _split_window_field(message, name)
        message.MergeFrom(value)
        for exclusive in _EXCLUSIVE_FIELDS.get(name, ()) if name != "global_pooling" or message.global_pooling else ():
            if exclusive in fields:
                message.ClearField(exclusive)


def _split_window_field(message: Message, axis_field: str) -> None:
    """Before kernel_h is set, kernel_size becomes kernel_h and kernel_w."""
    for name, pair in WINDOW_PAIRS.items():
        if axis_field in pair and name in message.DESCRIPTOR.fields_by_name and not any(map(message.HasField, pair)):
            sizes = np.ravel(getattr(message, name)).tolist() or [int(name != "pad")]
            message.ClearField(name)
            setattr(message, pair[0], sizes[0])
            setattr(message, pair[1], sizes[-1])


def _describe_field_type(field: Message) -> str:
    descriptions = {
        field.CPPTYPE_BOOL: "True or False",
        field.CPPTYPE_STRING: "a string",
        field.CPPTYPE_MESSAGE: "a dictionary of its fields",
        **dict.fromkeys((field.CPPTYPE_FLOAT, field.CPPTYPE_DOUBLE), "a number"),
        **dict.fromkeys((field.CPPTYPE_UINT32, field.CPPTYPE_UINT64), "a non-negative integer"),
    }
    return descriptions.get(field.cpp_type, "an integer")

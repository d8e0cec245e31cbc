"""The implementation of `net_spec`, `layers` and `params`. It is separate because `net_spec` exports the other two."""

import operator
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from google.protobuf import text_format

from .arrays import is_valid_index
from .errors import CaffeLabError, format_suggestion, prefix_errors
from .formats.scanner import MAX_LAYERS
from .formats.schema import Field, Message, new_message
from .layer_types.base import get_settings
from .layer_types.registry import DEFAULT, get_implementations, load_plugins
from .proto import caffe_pb2

_FLOAT_TYPES = (Field.TYPE_FLOAT, Field.TYPE_DOUBLE)


class InvalidTypeError(CaffeLabError, TypeError):
    """An argument has the wrong type. It is also a TypeError, as in pycaffe."""


class UnknownAttributeError(CaffeLabError, AttributeError, KeyError):
    """A top, field or enum value does not exist. It is also an AttributeError and a KeyError."""

    __str__ = Exception.__str__


class Top:
    """One of a layer's tops."""

    def __init__(self, fn: "Function", n: int) -> None:
        self.fn, self.n = fn, n

    def to_proto(self) -> Message:
        """Return a NetParameter of the layers that this top depends on."""
        return to_proto(self)


class Function:
    """A layer: its type, its bottoms as `inputs`, and its settings as `params`, including `ntop` and `in_place`."""

    def __init__(self, type_name: str, inputs: Iterable[Top], params: Mapping[str, Any]) -> None:
        self.type_name, self.inputs, self.params = type_name, tuple(inputs), dict(params)
        for index, bottom in enumerate(self.inputs):
            if not isinstance(bottom, Top):
                error = InvalidTypeError(f"{type_name} input {index} is not a Top (type is {type(bottom)})")
                error.add_note("Give each bottom as a layer's result, unpack several with *, and name all settings.")
                raise error
        self.ntop, self.in_place = self.params.pop("ntop", 1), self.params.pop("in_place", False)
        if not is_valid_index(self.ntop, MAX_LAYERS):
            raise InvalidTypeError(
                f"{type_name}'s `ntop` must be an integer in [0, {MAX_LAYERS:,}), got {self.ntop!r:.60}."
            )
        if not isinstance(self.in_place, int | np.bool_ | None):
            raise InvalidTypeError(f"{type_name}'s `in_place` must be True or False, not {self.in_place!r:.60}.")
        self.tops = tuple(Top(self, n) for n in range(self.ntop))


class NetSpec:
    """A net under construction. Assigning a top to an attribute or key names its blob and its layer."""

    tops: OrderedDict[str, Top | Function]

    def __init__(self) -> None:
        vars(self)["tops"] = OrderedDict()

    def __getitem__(self, name: str) -> Any:
        tops = vars(self).get("tops", {})  # `copy` looks up attributes before it sets `tops`.
        if name not in tops:
            raise UnknownAttributeError(f"The NetSpec has no top {name!r}.{format_suggestion(str(name), tops)}")
        return tops[name]

    def __setitem__(self, name: str, top: Any) -> None:
        self.tops[name] = top

    def __delitem__(self, name: str) -> None:
        del self.tops[name]

    __getattr__, __setattr__, __delattr__ = __getitem__, __setitem__, __delitem__

    def __iter__(self) -> Iterator[str]:
        return iter(self.tops)

    def keys(self) -> list[str]:
        """Return the names of the tops, in order of assignment."""
        return list(self.tops)

    def to_proto(self) -> Message:
        """Return the NetParameter, whose `str` is the prototxt."""
        for name, top in self.tops.items():
            if not isinstance(top, Top | Function):
                raise InvalidTypeError(
                    f"{name!r} is a {type(top).__name__}, not a top. Give each of a layer's tops a name."
                )
        return _build_net(list(self.tops.values()), {top: name for name, top in self.tops.items()})


def to_proto(*tops: Top) -> Message:
    """Return a NetParameter of the layers that `tops` depend on, with generated names such as Convolution1."""
    return _build_net(list(tops), {})


def create_layer_function(type_name: str) -> Callable[..., Any]:
    """Return a function that takes bottoms and settings, and returns the tops of a new `type_name` layer."""

    def layer(*bottoms: Top, **settings: Any) -> Any:
        function = Function(type_name, bottoms, settings)
        return function.tops[0] if function.ntop == 1 else function.tops or function

    layer.__name__ = layer.__qualname__ = type_name
    return layer


class EnumValues:
    """The enum values of a layer type's message, as in `params.Pooling.MAX`."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, value_name: str) -> Any:
        if value_name.startswith("_"):
            raise AttributeError(value_name)
        if hasattr(message_class := getattr(caffe_pb2, f"{self._name}Parameter", None), value_name):
            return getattr(message_class, value_name)
        # Forks declare an enum in one message and use it in another, as SSD does with PriorBox.CENTER_SIZE.
        all_messages = new_message("NetParameter").DESCRIPTOR.file.message_types_by_name.values()
        value_names = [
            name
            for message in ([message_class.DESCRIPTOR] if message_class else all_messages)
            for name in _iterate_enum_value_names(message)
        ]
        if value_name not in value_names:
            raise UnknownAttributeError(
                f"params.{self._name} has no {value_name!r}.{format_suggestion(value_name, value_names)}"
            )
        return value_name  # The number depends on the field, but every enum field accepts the name.


def _iterate_enum_value_names(message: Message) -> Iterator[str]:
    for enum in message.enum_types:
        yield from enum.values_by_name
    for nested in message.nested_types:
        yield from _iterate_enum_value_names(nested)


def _build_net(roots: list[Top | Function], names: dict[Any, str]) -> Message:
    load_plugins()
    functions = _sort_topologically(roots)
    # caffe_pb2's class is compatible with a script's other messages, but lacks the fields of users' layers.
    with suppress(UnknownAttributeError):
        return _add_layers(caffe_pb2.NetParameter(), functions, dict(names))
    return _add_layers(new_message("NetParameter"), functions, dict(names))


def _sort_topologically(roots: list[Top | Function]) -> list[Function]:
    """Return each layer after its inputs. It is iterative, since nets can exceed the recursion limit."""
    visited: dict[Function, None] = {}
    stack = [root if isinstance(root, Function) else root.fn for root in reversed(roots)]
    while stack:
        if unvisited := [top.fn for top in reversed(stack[-1].inputs) if top.fn not in visited]:
            stack += unvisited
        else:
            visited[stack.pop()] = None
    return list(visited)


def _add_layers(net: Message, functions: list[Function], names: dict[Any, str]) -> Message:
    counts: Counter[str] = Counter()
    blobs: dict[Top, str] = {}

    def assign_name(item: Top | Function, layer_type: str) -> str:
        if item not in names:
            counts[layer_type] += 1
            names[item] = f"{layer_type}{counts[layer_type]}"
        return names[item]

    for function in functions:
        layer_type, bottoms = function.type_name, [blobs[top] for top in function.inputs]
        tops = bottoms if function.in_place else [assign_name(top, layer_type) for top in function.tops]
        name = assign_name(function.tops[0] if function.tops else function, layer_type)
        try:
            layer = net.layer.add(name=name, type=layer_type, bottom=bottoms, top=tops)
        except (TypeError, ValueError):
            raise InvalidTypeError(
                f"A top's name must be a string, which one of {tops or [name]!a:.80} is not."
            ) from None
        settings = _get_layer_settings(layer)
        with prefix_errors(f"{layer_type} layer {name!r}"):
            if len(tops) < function.ntop:
                raise CaffeLabError("to work in place, it needs a bottom for each top.")
            for key, value in function.params.items():
                _assign_field([layer] if settings is None or key.endswith("param") else [settings, layer], key, value)
        blobs.update(zip(function.tops, tops))
    return net


def _get_layer_settings(layer: Message) -> Message:
    return get_settings(layer, get_implementations(layer.type).get(DEFAULT, object))


def _assign_field(messages: list[Message], name: str, value: Any) -> None:
    """Set the field in the first message that has it. Dictionaries become messages, and lists repeated fields."""
    message = next((message for message in messages if name in message.DESCRIPTOR.fields_by_name), None)
    if message is None:
        field_names = [field for message in messages for field in message.DESCRIPTOR.fields_by_name]
        raise UnknownAttributeError(
            f"{messages[0].DESCRIPTOR.name} has no field {name!r}.{format_suggestion(str(name), field_names)}"
        )
    field, target = message.DESCRIPTOR.fields_by_name[name], getattr(message, name)
    is_repeated = hasattr(target, "extend")
    is_sequence = isinstance(value, list | tuple | range) or hasattr(value, "extend") or getattr(value, "ndim", 0) > 0
    try:
        for item in value if is_repeated and is_sequence else [value]:
            if field.message_type:
                _fill_message(target.add() if is_repeated else target, item)
            elif is_repeated:
                target.append(_convert_scalar(field, item))
            else:
                setattr(message, name, _convert_scalar(field, item))
    except (TypeError, ValueError, OverflowError, text_format.ParseError) as error:
        if isinstance(error, CaffeLabError):
            raise
        raise InvalidTypeError(f"`{name}` cannot be {value!r:.80}: {error}") from None


def _fill_message(message: Message, value: Any) -> None:
    message.SetInParent()
    if hasattr(value, "DESCRIPTOR"):
        text_format.Merge(text_format.MessageToString(value), message)
    elif isinstance(value, Mapping):
        for name, item in value.items():
            _assign_field([message], name, item)
    else:
        raise TypeError(f"it takes a dict of the fields of {message.DESCRIPTOR.name}")


def _convert_scalar(field: Message, value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if field.type in _FLOAT_TYPES or isinstance(value, str | bytes):
        return value
    # Scripts from Python 2 divide integers with `/`.
    number = int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
    return bool(number) if field.type == Field.TYPE_BOOL else int(number)

"""The current schema: BVLC Caffe's, extended with the fields that layers declare in annotated classes."""

import enum
import keyword
import typing
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

from ..errors import CaffeLabError
from ..proto import caffe_pb2
from .field_numbers import get_field_number

Field = descriptor_pb2.FieldDescriptorProto
# Message classes are generated at run time, so they have no static type.
Message = Any
Unsigned = typing.Annotated[int, "unsigned"]  # for a field that rejects negative numbers
Int64 = typing.Annotated[int, "int64"]  # `int` has 32 bits
Double = typing.Annotated[float, "double"]  # `float` has 32 bits

_SCALAR_TYPES = {
    float: Field.TYPE_FLOAT,
    int: Field.TYPE_INT32,
    Unsigned: Field.TYPE_UINT32,
    Int64: Field.TYPE_INT64,
    Double: Field.TYPE_DOUBLE,
    bool: Field.TYPE_BOOL,
    str: Field.TYPE_STRING,
}


class SchemaExtension(NamedTuple):
    """A new field of one of Caffe's messages, or a new value of one of its enums, named as in Engine.MINE."""

    message: str
    name: str
    annotation: Any
    default: Any = None
    number: int | None = None


def list_declared_fields(message: str, declaration: type) -> list[SchemaExtension]:
    """Return an extension of `message` for each annotated attribute of the class `declaration`."""
    try:
        hints = typing.get_type_hints(declaration, localns=dict(vars(declaration)), include_extras=True)
    except NameError as error:
        raise CaffeLabError(f"{declaration.__qualname__} names a type that is not defined: {error}.") from None
    for name, value in vars(declaration).items():
        if not name.startswith("_") and name not in hints and not isinstance(value, type):
            raise CaffeLabError(f"{declaration.__qualname__}.{name} needs a type, as in `{name}: float = 0`.")
    return [
        SchemaExtension(message, _unescape_name(name), annotation, getattr(declaration, name, None))
        for name, annotation in hints.items()
    ]


def list_message_extensions(message: str, declaration: type) -> list[SchemaExtension]:
    """Return the fields that `declaration` adds to Caffe's `message`, and the values that its Enums add."""
    enums = caffe_pb2.DESCRIPTOR.message_types_by_name[message].enum_types_by_name
    return list_declared_fields(message, declaration) + [
        SchemaExtension(message, f"{name}.{value_name}", enum.Enum, number=number)
        for name in filter(dir(declaration).__contains__, enums)
        for value_name, number in _get_enum_values(name, getattr(declaration, name)).items()
    ]


def add_permanent_extensions(extensions: Iterable[SchemaExtension], trusted: bool) -> None:
    """Add `extensions` permanently. If `trusted`, they are validated on first use, which keeps imports fast."""
    global _permanent_extensions, _current_pool
    permanent = [*_permanent_extensions, *extensions]
    _current_pool, _permanent_extensions = (
        None if trusted else _build_pool(permanent + _replaceable_extensions),
        permanent,
    )


def set_replaceable_extensions(extensions: Iterable[SchemaExtension]) -> None:
    """Replace the extensions that are not permanent. If one is invalid, raise CaffeLabError and change nothing."""
    global _replaceable_extensions, _current_pool
    if (replaceable := list(extensions)) != _replaceable_extensions:
        _current_pool, _replaceable_extensions = _build_pool(_permanent_extensions + replaceable), replaceable


def get_message_class(name: str) -> Message:
    """Return the current class of the message `name`, such as "NetParameter"."""
    global _current_pool
    _current_pool = _current_pool or _build_pool(_permanent_extensions + _replaceable_extensions)
    return message_factory.GetMessageClass(_current_pool.FindMessageTypeByName(f"caffe.{name}"))


def new_message(name: str, /, **fields: object) -> Message:
    """Return a message of the current schema's class `name`, with `fields` set."""
    return get_message_class(name)(**fields)


def copy_to_current_schema(message: Message) -> Message:
    """Return a copy of `message` in the current schema. It is copied as text, since field numbers may have changed."""
    try:
        return text_format.Parse(text_format.MessageToString(message), new_message(message.DESCRIPTOR.name))
    except text_format.ParseError as error:
        reason = str(error).split(" : ", 1)[-1]
        raise CaffeLabError(f"its settings do not match the current class: {reason} Build the net again.") from None


def _unescape_name(name: str) -> str:
    """`lambda_` declares the field `lambda`."""
    return name[:-1] if name.endswith("_") and keyword.iskeyword(name[:-1]) else name


def _build_pool(extensions: list[SchemaExtension]) -> descriptor_pool.DescriptorPool:
    """Build a descriptor pool with `extensions`. Of two with the same name, the later takes precedence."""
    schema = descriptor_pb2.FileDescriptorProto.FromString(caffe_pb2.DESCRIPTOR.serialized_pb)
    messages, message_types = {message.name: message for message in schema.message_type}, dict[type, str]()
    for extension in {(extension.message, extension.name): extension for extension in extensions}.values():
        message, (enum_name, _, value_name) = messages[extension.message], extension.name.partition(".")
        if value_name:
            enum_type = next(candidate for candidate in message.enum_type if candidate.name == enum_name)
            enum_type.value.add(name=value_name, number=extension.number)
        elif any(field.name == extension.name for field in message.field):
            raise CaffeLabError(
                f"{message.name} already has {extension.name!r}. To add fields to a message that exists, declare "
                "them in a class with that message's name."
            )
        else:
            number = extension.number or get_field_number(message.name, extension.name)
            _add_field(message, f".caffe.{message.name}", extension, number, message_types)
    pool = descriptor_pool.DescriptorPool()
    try:
        pool.Add(schema)
    except TypeError as error:
        raise CaffeLabError(f"protobuf rejects the declared fields: {error}") from None
    return pool


def _get_enum_values(name: str, annotation: Any) -> dict[str, int]:
    """Return the numbers by name: an IntEnum's own values, and otherwise the members' indices."""
    if isinstance(annotation, type) and issubclass(annotation, enum.IntEnum):
        return {member.name: member.value for member in annotation}
    names = (
        list(annotation.__members__)
        if isinstance(annotation, enum.EnumType)
        else list(map(str, typing.get_args(annotation)))
    )
    if not all(value.isidentifier() for value in names):
        raise CaffeLabError(f"the choices of {name} must be identifiers, not {names}. For numbers, use int.")
    return {value: index for index, value in enumerate(names)}


def _add_field(
    message: Message, full_name: str, extension: SchemaExtension, number: int, message_types: dict[type, str]
) -> None:
    """Add a field to `message`. `message_types` caches each class's type name, so that fields share it."""
    annotation, default, name = extension.annotation, extension.default, extension.name
    if not isinstance(number, int) or not 0 < number < 2**29:
        raise CaffeLabError(f"`param_number` must be a positive integer, got {number!r}.")
    field = message.field.add(name=name, number=number, label=Field.LABEL_OPTIONAL)
    if typing.get_origin(annotation) is list and typing.get_args(annotation):
        field.label, (annotation,) = Field.LABEL_REPEATED, typing.get_args(annotation)
        if default:
            raise CaffeLabError(f"{name} is a list, which starts empty. Remove its default.")
        default = None
    type_name = name.title().replace("_", "").removesuffix("Param") + "Parameter"
    if annotation in _SCALAR_TYPES:
        field.type, python_type = _SCALAR_TYPES[annotation], (*typing.get_args(annotation), annotation)[0]
        if default is not None and not isinstance(default, (int, float) if python_type is float else python_type):
            raise CaffeLabError(f"{name} is declared as {python_type.__name__}, but its default is {default!r}.")
    elif typing.get_origin(annotation) is Literal or isinstance(annotation, enum.EnumType):
        # In a message of its own, so that two fields can have an enum value of the same name.
        values = [{"name": value, "number": index} for value, index in _get_enum_values(name, annotation).items()]
        message.nested_type.add(name=type_name).enum_type.add(name="Choice", value=values)
        field.type, field.type_name = Field.TYPE_ENUM, f"{full_name}.{type_name}.Choice"
        default = getattr(default, "name", default)
    elif isinstance(annotation, EnumTypeWrapper):
        field.type, field.type_name = Field.TYPE_ENUM, f".{annotation.DESCRIPTOR.full_name}"
        default = annotation.Name(default) if default in annotation.values() else default
    elif hasattr(annotation, "DESCRIPTOR"):
        field.type, field.type_name = Field.TYPE_MESSAGE, f".{annotation.DESCRIPTOR.full_name}"
    elif annotation in message_types:
        field.type, field.type_name = Field.TYPE_MESSAGE, message_types[annotation]
    elif (
        isinstance(annotation, type)
        and annotation.__module__ not in ("builtins", "numpy", "typing")
        and full_name.count(".") < 16
    ):
        nested = message.nested_type.add(name=type_name)
        field.type, field.type_name = (
            Field.TYPE_MESSAGE,
            message_types.setdefault(annotation, f"{full_name}.{type_name}"),
        )
        for index, nested_field in enumerate(list_declared_fields(type_name, annotation), 1):
            _add_field(nested, field.type_name, nested_field, index, message_types)
    else:
        raise CaffeLabError(
            f"{name} cannot be a {annotation!r}. Use float, int, Unsigned, bool, str, Double, Int64, Literal[...], "
            "an Enum, a class of such fields, one of caffe_pb2's messages or enums, or list[...] of one of those."
        )
    if default is not None:
        field.default_value = str(default).lower() if annotation is bool else str(default)


_permanent_extensions: list[SchemaExtension] = []
_replaceable_extensions: list[SchemaExtension] = []
_current_pool: descriptor_pool.DescriptorPool | None = None

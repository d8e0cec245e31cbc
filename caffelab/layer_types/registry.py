"""The registry of the classes that implement each layer type."""

import warnings
from collections.abc import Callable, Iterator
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from ..errors import CaffeLabError, CaffeLabWarning, format_suggestion, prefix_errors, sort_by_similarity
from ..formats import schema
from ..proto import caffe_pb2
from .base import DEFAULT, ArrayLayer, built_in_classes, get_settings_field
from .user_layer import Layer

# By type and implementation. A user's registration overrides a built-in one.
_user_classes: dict[tuple[str, str], type] = {}


def register_layer[Class: type](name: str, implementation: str = DEFAULT) -> Callable[[Class], Class]:
    """Return a class decorator that registers a Layer or ArrayLayer. Existing nets use it too.

    Args:
        name: The `type` of the layers that the class runs.
        implementation: A name for the class as an alternative implementation, which `net.use` selects.
    """
    if not isinstance(name, str) or not name:
        raise CaffeLabError('register_layer takes the type\'s name, as in @caffelab.register_layer("MyType").')

    def register(layer_class: Class) -> Class:
        if not isinstance(layer_class, type) or not issubclass(layer_class, Layer | ArrayLayer):
            raise CaffeLabError(f"{name}: {layer_class!r} must be a subclass of caffelab.Layer or caffelab.ArrayLayer.")
        entry = {(name, implementation): layer_class}
        is_built_in = (
            layer_class.__module__.startswith(f"{__package__}.") and not entry.keys() & built_in_classes.keys()
        )
        with prefix_errors(f"layer type {name!r}"):
            if is_built_in:
                schema.add_permanent_extensions(_iterate_additions(name, layer_class), trusted=True)
            else:
                _declare_fields(_user_classes | entry)
        (built_in_classes if is_built_in else _user_classes).update(entry)
        return layer_class

    return register


def unregister_layer(name: str, implementation: str = DEFAULT) -> None:
    """Remove the class that is registered as `implementation` of type `name`, and restore any built-in one."""
    if _user_classes.pop((name, implementation), None) is None:
        raise CaffeLabError(f"You have not registered {name!r} as {implementation!r}.")
    _declare_fields(_user_classes)


def add_fields[Class: type](declaration: Class) -> Class:
    """Permanently add the fields of the class `declaration` to Caffe's message of the same name, and return it."""
    name, messages = getattr(declaration, "__name__", repr(declaration)), caffe_pb2.DESCRIPTOR.message_types_by_name
    if name not in messages:
        raise CaffeLabError(
            f"add_fields takes a class named after a message of Caffe's.{format_suggestion(name, messages)}"
        )
    is_built_in = declaration.__module__.partition(".")[0] == __name__.partition(".")[0]
    schema.add_permanent_extensions(schema.list_message_extensions(name, declaration), trusted=is_built_in)
    return declaration


def layer_type_list() -> list[str]:
    """Return the sorted names of all registered layer types."""
    return sorted({name for name, implementation in built_in_classes | _user_classes if implementation == DEFAULT})


def get_implementations(name: str) -> dict[str, type]:
    return {
        implementation: layer_class
        for (layer_type, implementation), layer_class in (built_in_classes | _user_classes).items()
        if layer_type == name
    }


def get_type_name(layer_class: type) -> str:
    return next(
        (name for (name, _), other in (built_in_classes | _user_classes).items() if other is layer_class),
        layer_class.__name__,
    )


def get_layer_class(name: str, implementation: str = DEFAULT) -> type[Any]:
    for key in ((name, implementation), (name, DEFAULT)):
        if layer_class := _user_classes.get(key) or built_in_classes.get(key):
            return layer_class
    data_hint = " To open the net without its data, use Net(..., inputs={})." * name.endswith("Data")
    raise CaffeLabError(
        f"the type {name!r} is unknown to caffelab.{data_hint} If it is your own, first run its "
        f"@caffelab.register_layer({name!r}). Known types, nearest first: "
        f"{', '.join(sort_by_similarity(name, layer_type_list()))}."
    )


@cache
def load_plugins() -> None:
    """Import the modules that installed packages name under the entry point `caffelab.layers`."""
    for entry in entry_points(group="caffelab.layers"):
        try:
            entry.load()
        except Exception as error:  # One broken package must not stop every net.
            warnings.warn(f"Cannot load the layers of {entry.value}: {error!r}", CaffeLabWarning, stacklevel=2)


def _declare_fields(user_classes: dict[tuple[str, str], type]) -> None:
    schema.set_replaceable_extensions(
        addition
        for (name, _), layer_class in user_classes.items()
        for addition in _iterate_additions(name, layer_class)
    )
    ArrayLayer.registry_version += 1


def _iterate_additions(name: str, layer_class: type) -> Iterator[schema.SchemaExtension]:
    """Yield the class's own message, `Param`, and the fields of nested classes that are named after Caffe's."""
    if declaration := getattr(layer_class, "Param", None):
        field = getattr(layer_class, "param_field", "") or get_settings_field(name)
        yield schema.SchemaExtension(
            "LayerParameter", field, declaration, number=getattr(layer_class, "param_number", None)
        )
    for message in filter(caffe_pb2.DESCRIPTOR.message_types_by_name.__contains__, dir(layer_class)):
        yield from schema.list_message_extensions(message, getattr(layer_class, message))

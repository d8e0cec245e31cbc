"""Help text for a field, from its comment in caffe.proto or in the class that declares it."""

import inspect
import linecache
import re
from functools import cache, lru_cache
from pathlib import Path

from ...formats.schema import Message
from ...layer_types.base import is_built_in_module

_PACKAGE = Path(__file__).parents[2]
_PROTO_FIELD = re.compile(r"((?:^ *//.*\n)+) *(?:optional|repeated|required) [\w.]+ (\w+)", re.MULTILINE)
_PYTHON_FIELD = re.compile(r"((?:^ *#.*\n)*) +(\w+) *:[^#\n]+(#.*)?", re.MULTILINE)


def get_field_help(field: Message, layer_class: type) -> str:
    comments = (_read_class_comments(layer_class), _read_base_comments(getattr(layer_class, "Param", object)))
    schema_comment = _read_schema_comments().get((field.containing_type.name, field.name))
    return schema_comment or next(filter(None, (table.get(field.name) for table in comments)), "")


@cache
def _read_schema_comments() -> dict[tuple[str, str], str]:
    # The file is inside the package in a wheel, and next to it in a checkout.
    path = next(filter(Path.exists, (directory / "proto" / "caffe.proto" for directory in (_PACKAGE, _PACKAGE.parent))))
    messages = re.findall(r"^message (\w+) \{\n(.*?)^\}", path.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    return {
        (message, name): _strip_comment_markers(lines)
        for message, body in messages
        for lines, name in _PROTO_FIELD.findall(body)
    }


@lru_cache(64)
def _read_class_comments(layer_class: type) -> dict[str, str]:
    """Read the source through a method's code object, since `inspect` cannot find a class defined in a notebook."""
    methods = [item for item in vars(layer_class).values() if inspect.isfunction(item)]
    source = "".join(linecache.getlines(methods[0].__code__.co_filename)) if methods else ""
    fields = _PYTHON_FIELD.findall(source.partition(f"class {layer_class.__name__}(")[2].partition("\nclass ")[0])
    return {name: _strip_comment_markers(leading + trailing) for leading, name, trailing in reversed(fields)}


@lru_cache(64)
def _read_base_comments(declaration: type) -> dict[str, str]:
    """Return the comments of a built-in `Param` class and its bases, which several layer types may share."""
    classes = [base for base in declaration.__mro__ if is_built_in_module(base.__module__)]
    fields = _PYTHON_FIELD.findall("".join(map(inspect.getsource, reversed(classes))))
    return {
        name: comment for leading, name, trailing in fields if (comment := _strip_comment_markers(leading + trailing))
    }


def _strip_comment_markers(lines: str) -> str:
    return " ".join(re.sub(r"(?m)^ *(//|#)", "", lines).split())

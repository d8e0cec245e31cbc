"""Formatting nets and solvers as text, with comments."""

import io
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache

from google.protobuf import text_format

from .prototxt import Definition
from .scanner import ParsedText
from .schema import Message
from .text import HIDDEN_FIELD_PREFIX

Comments = Mapping[int, list[str]]  # lines that start with #, by layer index


def format_net(net: Message, inside: Comments | None = None, after: Comments | None = None) -> str:
    """Format a NetParameter with comments `inside` and `after` its layers. Those after layer -1 start the file."""
    inside, after = inside or {}, after or {}
    header = type(net)()
    header.CopyFrom(net)
    header.ClearField("layer")
    parts = [_join_lines(after.get(-1, ())), text_format.MessageToString(header, as_utf8=True)]
    for index, spec in enumerate(net.layer):
        fields = _format_layer_fields(spec.FromString, spec.SerializePartialToString())
        if "\n  output_of: " in fields and not spec.scope:  # A net of Caffe's own layers must still open in Caffe.
            fields = fields.replace("\n  output_of: ", f"\n  {HIDDEN_FIELD_PREFIX}output_of: ")
        parts += [
            "layer {\n",
            fields,
            _join_lines(inside.get(index, ()), "  "),
            "}\n",
            _join_lines(after.get(index, ())),
        ]
    return "".join(parts)


def format_definition(definition: Definition) -> str:
    """Format a net that was read from a file, keeping each comment in or next to its layer."""
    inside, after = defaultdict[int, list[str]](list), defaultdict[int, list[str]](list)
    for comment in definition.comments:
        (inside if comment.is_in_layer else after)[definition.get_layer_index(comment.line)].append(comment.text)
    return format_net(definition.net, inside, after)


def format_solver(solver: ParsedText) -> str:
    """Format a solver that was read from a file, keeping each comment above the field that followed it."""
    field_lines = {"type" if name == "solver_type" else name: line for name, line in solver.lines.items()}
    names, comments = list(field_lines), defaultdict[str | None, list[str]](list)
    lines = list(field_lines.values())
    for comment in solver.comments:
        index = bisect_left(lines, comment.line)
        comments[names[index] if index < len(names) else None].append(comment.text)
    output = io.StringIO()
    for field, value in solver.message.ListFields():
        output.write(_join_lines(comments.pop(field.name, ())))
        for item in value if field.is_repeated else [value]:
            text_format.PrintField(field, item, output, as_utf8=True)
    return output.getvalue() + "".join(map(_join_lines, comments.values()))


def _join_lines(lines: Iterable[str], indent: str = "") -> str:
    return "".join(f"{indent}{line}\n" for line in lines)


@lru_cache(4096)
def _format_layer_fields(parse: Callable[[bytes], Message], content: bytes) -> str:
    """Cached, because protobuf formats slowly and an edit leaves most layers unchanged."""
    return text_format.MessageToString(parse(content), indent=2, as_utf8=True)

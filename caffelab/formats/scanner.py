"""A prototxt scanner for what protobuf's parser does not report: layers' lines, comments and unknown fields."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from ..errors import CaffeLabError, format_suggestion
from .files import BACKSLASH_ADVICE
from .schema import Message

MAX_NESTING = 32
MAX_LAYERS = 100_000
MAX_UNKNOWN_FIELDS = 100_000
_MAX_REPORTED_FIELDS = 200
_V1, _V2 = "V1LayerParameter", "LayerParameter"
_V1_FIELD_REPLACEMENTS = {"blobs_lr": "param { lr_mult: ... }", "weight_decay": "param { decay_mult: ... }"}

_TOKEN = re.compile(r"""\#.*|(["'])(?:[^\\\n"']++|\\.|(?!\1)["'])*+(\1)?|[\w.+-]+|[{}<>\[\]:]|\n+""")


@dataclass(eq=False)
class UnknownField:
    """A field that the schema lacks, or a value that an enum field lacks."""

    line: int
    name: str
    descriptor: Message  # of the enclosing message
    enum_value: str = ""
    layer: str | None = None
    integer_values: dict[str, int] = field(default_factory=dict)  # the integers nested in it, by field name

    def __str__(self) -> str:
        start = f"line {self.line}" + ("" if self.layer is None else f", layer {self.layer!r}")
        fields = self.descriptor.fields_by_name
        if self.enum_value:
            valid_values = ", ".join(fields[self.name].enum_type.values_by_name)
            return f"{start}: `{self.name}` cannot be {self.enum_value}. Choose from {valid_values}."
        advice = _V1_FIELD_REPLACEMENTS.get(self.name) if self.descriptor.name == _V2 else None
        advice = f" It is for the older `layers`: write {advice}." if advice else format_suggestion(self.name, fields)
        return f"{start}: {self.descriptor.name} has no field {self.name!r}.{advice}"


@dataclass
class LayerLocation:
    net_key: tuple[str, int]  # the solver field that holds its net, and the index in that field; ("", 0) in a net file
    line: int
    last_line: int | None = None
    name: str = ""
    fork_type: str = ""  # a V1 type that BVLC's list lacks


class Comment(NamedTuple):
    line: int
    text: str  # from its # to the end of the line
    is_in_layer: bool


@dataclass
class ParsedText:
    """A parsed message, and the source locations of its parts."""

    message: Message
    source: str
    lines: dict[str, int] = field(default_factory=dict)  # of the top-level fields
    layers: list[LayerLocation] = field(default_factory=list)
    unknown_fields: list[UnknownField] = field(default_factory=list)
    comments: list[Comment] = field(default_factory=list)

    def get_location(self, name: str) -> str:
        """Return the file and line of the top-level field `name`, for an error message."""
        return self.source + (f", line {self.lines[name]}" if name in self.lines else "")

    def get_line_location(self, line: int) -> str:
        """Return the file, `line` and enclosing layer, for an error message."""
        enclosing = [layer for layer in self.layers if layer.line <= line <= (layer.last_line or line)]
        return f"{self.source}, line {line}" + (
            f", layer {enclosing[-1].name!r}" if enclosing and enclosing[-1].name else ""
        )

    def check_unknown_fields(self) -> None:
        """Raise CaffeLabError if the text has unknown fields."""
        if self.unknown_fields:
            raise CaffeLabError("\n".join(format_unknown_fields(self.source, self.unknown_fields)))


def format_unknown_fields(source: str, fields: list[UnknownField]) -> list[str]:
    """Return an error message line for each of `fields`, up to a limit."""
    lines = [f"{source}, {unknown}" for unknown in fields[:_MAX_REPORTED_FIELDS]]
    return lines + [f"... and {len(fields) - len(lines)} more unknown fields."] * (len(fields) > len(lines))


class _OpenMessage(NamedTuple):
    """A message whose closing brace has not been reached."""

    descriptor: Message  # None inside an unknown field
    name: str
    line: int
    type_name: str = ""


class Scanner:
    """A single pass over the tokens that fills in `result`."""

    def __init__(self, result: ParsedText) -> None:
        self._result, root = result, result.message.DESCRIPTOR
        self._stack = [_OpenMessage(root, "", 1, root.name)]
        self._line, self._field_name = 1, ""
        self._net_counts: Counter[str] = Counter()
        self._net_key = ("", 0)
        self._layer: LayerLocation | None = None
        self._unknown_field_layers: list[LayerLocation | None] = []  # A layer's name may follow its unknown fields.

    def scan(self, text: str) -> str:
        """Return `text` with each unknown enum value replaced by a valid one, so that protobuf can parse it."""
        chunks, copied_length, after_colon, list_depths = [], 0, False, list[int]()
        for match in _TOKEN.finditer(text):
            token = match[0]
            if token[0] == "\n":
                self._line += len(token)
                continue
            if token[0] == "#":
                is_in_layer = any(layer.last_line in (None, self._line) for layer in self._result.layers[-1:])
                self._result.comments.append(Comment(self._line, token, is_in_layer))
                continue
            if token in "{<":
                self._open_message()
            elif token in "}>":
                self._close_message(token)
            elif token == "[":
                list_depths.append(len(self._stack))
            elif token == "]":
                del list_depths[-1:]
            elif match[1]:
                self._scan_string(token, is_closed=bool(match[2]))
            elif token != ":" and not after_colon and list_depths[-1:] != [len(self._stack)]:
                self._scan_field_name(token)
            elif token != ":" and (replacement := self._scan_value(token)) != token:
                chunks.append(text[copied_length : match.start()] + replacement.ljust(len(token)))
                copied_length = match.end()
            after_colon = token == ":"
            if len(self._stack) + len(list_depths) > MAX_NESTING:
                raise self._create_error(f"nested deeper than the limit of {MAX_NESTING}.")
        if len(self._stack) > 1:
            raise self._create_unclosed_error()
        for unknown, layer in zip(self._result.unknown_fields, self._unknown_field_layers):
            unknown.layer = layer.name if layer else None
        return "".join([*chunks, text[copied_length:]])

    def _open_message(self) -> None:
        field_descriptor = self._get_field_descriptor()
        descriptor = field_descriptor and field_descriptor.message_type
        type_name = descriptor.name if descriptor else ""
        if type_name == "NetParameter":
            self._net_key = (self._field_name, self._net_counts[self._field_name])
            self._net_counts[self._field_name] += 1
        elif type_name in (_V1, _V2):
            self._layer = LayerLocation(self._net_key, self._line)
            self._result.layers.append(self._layer)
            if len(self._result.layers) > MAX_LAYERS:
                raise CaffeLabError(f"{self._result.source}: it has more than the limit of {MAX_LAYERS:,} layers.")
        elif self._layer and not field_descriptor and self._field_name in ("layer", "layers"):
            raise self._create_unclosed_error()
        self._stack.append(_OpenMessage(descriptor, self._field_name, self._line, type_name))

    def _close_message(self, token: str) -> None:
        if len(self._stack) == 1:
            raise self._create_error(f"this {token} closes nothing. Remove it.")
        self._field_name = self._stack.pop().name
        if self._layer and self._stack[-1].type_name == "NetParameter":
            self._layer.last_line, self._layer = self._line, None

    def _scan_field_name(self, name: str) -> None:
        self._field_name = name
        if len(self._stack) == 1:
            self._result.lines.setdefault(name, self._line)
        if self._stack[-1].descriptor and not self._get_field_descriptor():
            self._record_unknown_field()

    def _scan_string(self, token: str, is_closed: bool) -> None:
        type_name = self._stack[-1].type_name
        if not is_closed:
            advice = (
                f"A backslash escapes its closing quote: {BACKSLASH_ADVICE}"
                if f"\\{token[0]}" in token
                else "Add a quote"
            )
            raise self._create_error(f"the string in `{self._field_name}` does not end on its line. {advice}.")
        if self._layer and self._field_name == "name" and type_name.endswith(_V2):
            self._layer.name = token[1:-1]
        elif (type_name, self._field_name) == (_V1, "type"):
            raise self._create_error(
                "a `type` in quotes belongs to the current format. Write `layer {` for `layers {`."
            )
        elif (field_descriptor := self._get_field_descriptor()) and field_descriptor.enum_type:
            raise self._create_error(
                f"`{self._field_name}` takes its enum value without quotes. Write {token[1:-1]:.40}."
            )

    def _scan_value(self, token: str) -> str:
        """Return the token that protobuf should parse instead of `token`."""
        field_descriptor, type_name, unknown = (
            self._get_field_descriptor(),
            self._stack[-1].type_name,
            self._result.unknown_fields,
        )
        if not field_descriptor:
            if unknown and token.isdecimal() and len(token) < 10:
                unknown[-1].integer_values.setdefault(self._field_name, int(token))
        elif (type_name, self._field_name) == (_V2, "type") and token.isascii() and token.isidentifier():
            raise self._create_error(
                f'a `layer` has its type in quotes, as in "ReLU". {token:.40} is for the older `layers`.'
            )
        elif (
            field_descriptor.enum_type
            and token.isidentifier()
            and token not in field_descriptor.enum_type.values_by_name
        ):
            if self._layer and (type_name, self._field_name) == (_V1, "type"):
                self._layer.fork_type = token
            else:
                self._record_unknown_field(token)
            return str(field_descriptor.enum_type.values[0].number)
        return token

    def _get_field_descriptor(self) -> Message:
        descriptor = self._stack[-1].descriptor
        return descriptor and descriptor.fields_by_name.get(self._field_name)

    def _record_unknown_field(self, enum_value: str = "") -> None:
        self._result.unknown_fields.append(
            UnknownField(self._line, self._field_name, self._stack[-1].descriptor, enum_value)
        )
        self._unknown_field_layers.append(self._layer)
        if len(self._unknown_field_layers) > MAX_UNKNOWN_FIELDS:
            raise self._create_error(f"more than {MAX_UNKNOWN_FIELDS:,} unknown fields. Check that this is a prototxt.")

    def _create_unclosed_error(self) -> CaffeLabError:
        message = self._stack[-1]
        return self._create_error(f"`{message.name} {{` is never closed. Add the missing }}.", message.line)

    def _create_error(self, reason: str, line: int = 0) -> CaffeLabError:
        return CaffeLabError(f"{self._result.get_line_location(line or self._line)}: {reason}")

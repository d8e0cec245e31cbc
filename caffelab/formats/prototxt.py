"""Reading a net's definition, and upgrading it to the current format."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from math import inf
from operator import attrgetter

from google.protobuf import text_format

from ..errors import CaffeLabError, prefix_errors
from .files import FilePath
from .legacy import upgrade_net
from .scanner import Comment, ParsedText, UnknownField
from .schema import Message
from .text import parse_text, read_text

_get_line = attrgetter("line")
_SOLVER_FIELDS = {"base_lr", "net", "train_net", "net_param", "train_net_param"}


@dataclass
class Definition:
    """A NetParameter in the current format, and the source locations of its parts."""

    net: Message
    source: str
    lines: list[int] = field(default_factory=list)  # empty for a net that was built by code
    unknown_fields: list[UnknownField] = field(default_factory=list)
    comments: list[Comment] = field(default_factory=list)
    _unknown_field_index: "_UnknownFieldIndex | None" = field(default=None, init=False, repr=False, compare=False)

    def get_location(self, index: int) -> str:
        """Return the file, line and name of layer `index`, for an error message."""
        line = f", line {self.lines[index]}" if self.lines else ""
        return f"{self.source}{line}, layer {self.net.layer[index].name!r}"

    def get_layer_index(self, line: int) -> int:
        """The index of the last layer that starts on or before `line`, or -1 if there is none."""
        # An Input made from net-level `input` fields is layer 0 on any line, so the search skips it.
        index = bisect_right(self.lines, line, lo=min(len(self.lines), 1)) - 1
        return -1 if index == 0 and line < self.lines[0] else index

    def get_unknown_fields(self, spec: Message) -> list[UnknownField]:
        """Return the unknown fields of the layer `spec`, whose name need not be unique."""
        if not self.unknown_fields:
            return []
        index = self._unknown_field_index
        if index is None or index.fields is not self.unknown_fields:
            index = self._unknown_field_index = _UnknownFieldIndex(self)
        fields = index.by_layer_name.get(spec.name, [])
        _, first_line, last_line = index.lines.get(id(spec), (spec, 0, inf))
        return fields[bisect_left(fields, first_line, key=_get_line) : bisect_right(fields, last_line, key=_get_line)]


class _UnknownFieldIndex:
    """A lookup table, since a net may have thousands of layers with unknown fields."""

    def __init__(self, definition: Definition) -> None:
        self.fields, starts = definition.unknown_fields, definition.lines
        # Each entry references its layer's message, which keeps the message's id valid.
        self.lines = {id(entry[0]): entry for entry in zip(definition.net.layer, starts, [*starts[1:], inf])}
        self.by_layer_name: dict[str | None, list[UnknownField]] = {}
        for unknown in sorted(self.fields, key=_get_line):
            self.by_layer_name.setdefault(unknown.layer, []).append(unknown)


def read_definition(path: FilePath) -> Definition:
    """Read and upgrade the prototxt at `path`."""
    return _create_file_definition(read_text(path, "NetParameter"))


def parse_definition(text: str, source: str = "<text>") -> Definition:
    """Parse and upgrade a prototxt's `text`. `source` names it in error messages."""
    return _create_file_definition(parse_text(text, "NetParameter", source))


def create_definition(net: Message, source: str = "<message>") -> Definition:
    """Return an upgraded copy of `net`, a NetParameter of any schema."""
    definition = parse_definition(text_format.MessageToString(net), source)
    definition.lines = []
    return definition


def extract_definition(solver: ParsedText, name: str, index: int = 0) -> Definition:
    """Return the net in the solver's field `name`, such as `net_param`. `index` applies if it is repeated."""
    field_value = getattr(solver.message, name)
    original = field_value if hasattr(field_value, "DESCRIPTOR") else field_value[index]
    net = type(original)()
    net.CopyFrom(original)
    return _create_upgraded_definition(net, solver, (name, index))


def is_solver_text(text: ParsedText) -> bool:
    """Return whether `text`, which was parsed as a NetParameter, is a solver's."""
    return not text.layers and not _SOLVER_FIELDS.isdisjoint(text.lines)


def _create_file_definition(text: ParsedText) -> Definition:
    if is_solver_text(text):
        raise CaffeLabError(f"{text.source} describes a solver, not a net. Open the file that its `net` field names.")
    definition = _create_upgraded_definition(text.message, text, ("", 0))
    definition.unknown_fields, definition.comments = text.unknown_fields, text.comments
    return definition


def _create_upgraded_definition(net: Message, text: ParsedText, net_key: tuple[str, int]) -> Definition:
    with prefix_errors(text.source):
        original_indices = upgrade_net(net)
    locations = [layer for layer in text.layers if layer.net_key == net_key]
    if not locations:  # It was built by code, or has only inputs.
        return Definition(net, text.source)
    for layer, index in zip(net.layer, original_indices):
        if index is not None and locations[index].fork_type:
            layer.type = locations[index].fork_type
    first_line = text.lines.get(net_key[0] or "input", 1)
    return Definition(
        net, text.source, [first_line if index is None else locations[index].line for index in original_indices]
    )

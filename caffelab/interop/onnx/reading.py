"""Reading an ONNX file's structure. Large tensors stay in the file, and are read one at a time."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

import onnx
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import DecodeError

from ...errors import CaffeLabError, prefix_errors
from ...formats.files import HEADER_SIZE, FilePath, check_not_archive, get_path_string, read_file
from ...formats.wire import Extent, encode_delimited_field, get_file_extent, iterate_fields, read_extent
from ...layer_types.base import require
from ...machine import check_memory
from .tensors import MODEL_FILE, TensorReader

MAX_FILE_SIZE = 2**31  # protobuf's limit
MAX_STRUCTURE_SIZE = 64 << 20  # of everything but tensors
MAX_FIELD_COUNT = 1_000_000
MAX_NESTING = 16  # of subgraphs and function calls
_PARSED_BYTES_PER_BYTE = 100  # An empty attribute has 2 bytes in the file, and about 200 in memory.
_MIN_SPLIT_SIZE = 4096  # Smaller messages are passed to protobuf whole.
# For each message type, the types of the fields that can contain tensors, by field number.
_CHILD_TYPES = {
    "model": {7: "graph", 25: "function"},
    "graph": {1: "node", 5: "tensor"},
    "function": {7: "node"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
}
_TENSOR_FIELDS = onnx.TensorProto.DESCRIPTOR.fields_by_name
# Packed floating-point fields have the same bytes as `raw_data`. The integer fields hold varints.
_RAW_FIELDS = {_TENSOR_FIELDS[name].number for name in ("raw_data", "float_data", "double_data")}
_VARINT_FIELDS = {_TENSOR_FIELDS[name].number for name in ("int32_data", "int64_data", "uint64_data")}
_MAX_TENSOR_FIELD_COUNT = 100
_DAMAGED = "it is not an ONNX model, or it is truncated or damaged. Download or export it again."


@dataclass(frozen=True)
class OnnxFile:
    """A model, and the reader of its tensors."""

    name: str  # for error messages
    model: onnx.ModelProto
    tensors: TensorReader


def read_onnx(source: FilePath | onnx.ModelProto) -> OnnxFile:
    """Return the model at the path `source`, or wrap the ModelProto `source`."""
    if isinstance(source, onnx.ModelProto):
        result = OnnxFile("the ONNX model", source, TensorReader(None))
    else:
        name = get_path_string(source)
        check_not_archive(name, read_file(name, MAX_FILE_SIZE, HEADER_SIZE))
        with prefix_errors(name), open(name, "rb") as file:
            try:
                model = onnx.ModelProto.FromString(_StructureReader(file).read_model())
            except DecodeError:
                raise CaffeLabError(_DAMAGED) from None
        result = OnnxFile(name, model, TensorReader(Path(os.path.abspath(name))))
    with prefix_errors(result.name):
        require(result.model.graph.output and _has_valid_text(result.model), _DAMAGED)
    return result


def iterate_messages(message: Any) -> Iterator[Any]:
    """Yield the protobuf `message` and every message inside it."""
    pending = [message]
    while pending:
        yield (message := pending.pop())
        for name, is_repeated in _list_fields(message.DESCRIPTOR, FieldDescriptor.TYPE_MESSAGE):
            if is_repeated:
                pending.extend(getattr(message, name))
            elif message.HasField(name):
                pending.append(getattr(message, name))


@cache
def _list_fields(descriptor: Descriptor, field_type: int) -> list[tuple[str, bool]]:
    """Return the name of each field of `field_type`, and whether it is repeated. ListFields would copy `raw_data`."""
    return [(field.name, field.is_repeated) for field in descriptor.fields if field.type == field_type]


def _has_valid_text(model: onnx.ModelProto) -> bool:
    """Return whether each string is UTF-8. Protobuf returns bytes for any other."""
    return all(
        isinstance(text, str)
        for message in iterate_messages(model)
        for name, is_repeated in _list_fields(message.DESCRIPTOR, FieldDescriptor.TYPE_STRING)
        if name != "doc_string"
        for text in (getattr(message, name) if is_repeated else [getattr(message, name)])
    )


class _StructureReader:
    """Rewrites a serialized model so that each large tensor is external data at an offset in the model's own file."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._field_counter, self._structure_size = file, count(), 0

    def read_model(self) -> bytes:
        chunks = self._read_message(get_file_extent(self._file), "model", 0)
        check_memory(_PARSED_BYTES_PER_BYTE * self._structure_size, "Parsing its graph")
        return b"".join(chunks)

    def _read_message(self, extent: Extent, message_type: str, depth: int) -> list[bytes | memoryview]:
        require(depth < 3 * (MAX_NESTING + 2), f"its subgraphs are nested deeper than the limit of {MAX_NESTING}.")
        if message_type == "tensor":
            return self._read_tensor(extent)
        chunks: list[bytes | memoryview] = []
        start = extent.start
        for number, child in self._iterate_fields(extent):
            if child and child.size >= _MIN_SPLIT_SIZE and number in _CHILD_TYPES[message_type]:
                chunks.append(self._read_structure(start, child.tag_start))
                content = self._read_message(child, _CHILD_TYPES[message_type][number], depth + 1)
                chunks += encode_delimited_field(number, content)
                start = child.stop
        return [*chunks, self._read_structure(start, extent.stop)]

    def _read_tensor(self, extent: Extent) -> list[bytes | memoryview]:
        for _, (number, data) in zip(range(_MAX_TENSOR_FIELD_COUNT), self._iterate_fields(extent)):
            if data and data.size > extent.size // 2 and number in _RAW_FIELDS | _VARINT_FIELDS:
                header = self._read_structure(extent.start, data.tag_start) + self._read_structure(
                    data.stop, extent.stop
                )
                if number in _VARINT_FIELDS:
                    check_memory(16 * data.size, "Parsing one of its tensors")
                    return [read_extent(self._file, extent)]
                reference = onnx.TensorProto(data_location=onnx.TensorProto.EXTERNAL)
                for key, value in {"location": MODEL_FILE, "offset": data.start, "length": data.size}.items():
                    reference.external_data.add(key=key, value=str(value))
                return [header, reference.SerializeToString()]
        return [self._read_structure(extent.start, extent.stop)]

    def _iterate_fields(self, extent: Extent) -> Iterator[tuple[int, Extent | None]]:
        for field in iterate_fields(self._file, extent):
            if next(self._field_counter) > MAX_FIELD_COUNT:
                raise CaffeLabError(
                    f"it has more than the limit of {MAX_FIELD_COUNT:,} nodes, tensors and other fields."
                )
            yield field

    def _read_structure(self, start: int, stop: int) -> bytes:
        self._structure_size += stop - start
        limit = f"{MAX_STRUCTURE_SIZE >> 20} MB"
        require(
            self._structure_size <= MAX_STRUCTURE_SIZE, f"its graph, without weights, exceeds the limit of {limit}."
        )
        return read_extent(self._file, Extent(start, stop))

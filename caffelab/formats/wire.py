"""Protobuf's wire format, for files too large to pass through its parser, which would copy them three times."""

import os
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

from google.protobuf.message import DecodeError

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}  # in bytes, by wire type


class Extent(NamedTuple):
    """The byte range of a field's payload in a file. The field's tag and length lie in [tag_start, start)."""

    start: int
    stop: int
    tag_start: int = 0

    @property
    def size(self) -> int:
        return self.stop - self.start


def iterate_fields(file: BinaryIO, message: Extent) -> Iterator[tuple[int, Extent | None]]:
    """Yield the number of each field of `message`, and its extent if it is length-delimited. Raise DecodeError."""
    offset = message.start
    while offset < message.stop:
        file.seek(offset)
        field_number, wire_type = divmod(_read_varint(file), 8)
        if not field_number or wire_type not in (_VARINT, _DELIMITED, *_FIXED_SIZES):
            raise DecodeError
        size = _FIXED_SIZES.get(wire_type) or _read_varint(file) * (wire_type == _DELIMITED)
        extent = Extent(file.tell(), file.tell() + size, offset)
        if (offset := extent.stop) > message.stop:
            raise DecodeError
        yield field_number, extent if wire_type == _DELIMITED else None


def get_file_extent(file: BinaryIO) -> Extent:
    return Extent(0, file.seek(0, os.SEEK_END))


def read_extent(file: BinaryIO, extent: Extent) -> bytes:
    file.seek(extent.start)
    return file.read(extent.size)


def encode_delimited_field(field_number: int, chunks: Sequence[bytes | memoryview]) -> list[bytes | memoryview]:
    """Return `chunks`, uncopied, preceded by the tag and length that make them a length-delimited field."""
    return [_encode_varint(field_number * 8 + _DELIMITED) + _encode_varint(sum(map(len, chunks))), *chunks]


def _read_varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return value
    raise DecodeError


def _encode_varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _encode_varint(value >> 7)

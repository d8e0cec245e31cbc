"""Argument records: a NamedTuple that Python builds, and that a kernel receives as a pointer to a C struct.

A record's fields are annotated `int`, `float`, `Address`, `SupportsIndex` (a `jit.FunctionAddress` or 0)
or another record.
"""

from functools import cache
from typing import Annotated, Any, SupportsIndex, get_type_hints

import numba
import numpy as np

# A BufferOffset in Python. In a kernel, it is an integer address in units of 4 bytes, and 0 for NULL_OFFSET.
Address = Annotated[Any, "address"]

_BUFFER_OFFSET = np.dtype([("buffer", np.int64), ("offset", np.int64)], align=True)
_SCALAR_DTYPES = {int: np.int64, SupportsIndex: np.int64, float: np.float32}


def encode_record(record: tuple[Any, ...]) -> bytes:
    """Return the struct for `record`, as 64-bit words. Each address takes two: its buffer index and its offset."""
    return np.array(record, _get_dtype(type(record), False)).tobytes()


@cache
def get_address_mask(record_type: type) -> bytes:
    """Return a byte for each word of the struct: 1 if it is the offset of an address, and otherwise 0."""
    dtype = _get_dtype(record_type, False)
    mask = bytearray(dtype.itemsize // 8)
    for name, hint in _get_field_types(record_type).items():
        index = dtype.fields[name][1] // 8
        field_mask = b"\0\1" if hint == Address else b"" if hint in _SCALAR_DTYPES else get_address_mask(hint)
        mask[index : index + len(field_mask)] = field_mask
    return bytes(mask)


def get_numba_type(record_type: type) -> Any:
    """Return the type with which kernels read the struct, after each offset has been replaced by its address."""
    return numba.from_dtype(_get_dtype(record_type, True))


@cache
def _get_dtype(record_type: type, is_relocated: bool) -> Any:
    fields: list[tuple[str, Any]] = []
    for name, hint in _get_field_types(record_type).items():
        if hint == Address:
            fields += [(f"{name}_buffer", np.int64), (name, np.int64)] if is_relocated else [(name, _BUFFER_OFFSET)]
        else:
            fields.append((name, _SCALAR_DTYPES.get(hint) or _get_dtype(hint, is_relocated)))
    return np.dtype(fields, align=True)


def _get_field_types(record_type: type) -> dict[str, Any]:
    return get_type_hints(record_type, include_extras=True)

"""Pins as JSON values. docs/editing.md specifies the format."""

import base64
import operator
from typing import Any

import numpy as np

from ..arrays import Array
from ..editing.value_edits import to_real_array
from ..runtime.patches import Patch


def encode_pin(patch: Patch) -> dict[str, Any]:
    if patch.values is None:
        return {"channel": patch.channel, "factor": float(patch.factor)}
    return {"at": _encode_index(patch.at), "values": _encode_array(patch.values)}


def decode_pin(entry: dict[str, Any], dtype: np.dtype) -> Patch:
    """Raise KeyError, TypeError or ValueError if `entry` is malformed."""
    if "factor" in entry:
        return Patch((slice(None), operator.index(entry["channel"])), float(entry["factor"]), pinned=True)
    return Patch(_decode_index(entry["at"]), values=to_real_array(_decode_array(entry["values"]), dtype), pinned=True)


def _encode_index(index: Any) -> Any:
    if index is ...:
        return "..."
    if index is None or isinstance(index, int):
        return index
    if isinstance(index, np.integer):
        return int(index)
    if isinstance(index, slice):
        return {
            "slice": [None if end is None else operator.index(end) for end in (index.start, index.stop, index.step)]
        }
    if isinstance(index, tuple):
        return {"tuple": list(map(_encode_index, index))}
    return list(map(_encode_index, index)) if isinstance(index, list | range) else _encode_array(np.asarray(index))


def _decode_index(entry: Any) -> Any:
    match entry:
        case "...":
            return ...
        case None | int():
            return entry
        case list():
            return list(map(_decode_index, entry))
        case {"slice": ends}:
            return slice(*ends)
        case {"tuple": items}:
            return tuple(map(_decode_index, items))
    return _decode_array(entry)


def _encode_array(array: Array) -> dict[str, Any]:
    return {"dtype": array.dtype.str, "shape": array.shape, "base64": base64.b64encode(array.tobytes()).decode()}


def _decode_array(entry: dict[str, Any]) -> Array:
    if (dtype := np.dtype(entry["dtype"])).kind not in "biuf":
        raise ValueError(f"dtype must be a real number type, got {dtype}")
    return np.frombuffer(base64.b64decode(entry["base64"], validate=True), dtype).reshape(entry["shape"])

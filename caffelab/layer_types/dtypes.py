"""The `DataType` setting, and its conversion to and from NumPy's dtypes."""

from typing import Literal, get_args

import numpy as np
from numpy.typing import DTypeLike

from ..arrays import Array
from ..errors import CaffeLabError

# FLOAT is the net's own dtype. Saved files hold the indices, so new choices go at the end.
DataType = Literal[
    "FLOAT", "FLOAT16", "DOUBLE", "INT64", "INT32", "INT16", "INT8", "UINT64", "UINT32", "UINT16", "UINT8", "BOOL"
]
_DTYPES = {name: np.dtype("float32" if name == "FLOAT" else name.lower()) for name in get_args(DataType)}


def to_numpy_dtype(data_type: int, net_dtype: np.dtype) -> np.dtype:
    """Return the dtype for the value of a `DataType` field, in a net whose float dtype is `net_dtype`."""
    return list(_DTYPES.values())[data_type] if data_type else net_dtype


def get_data_type_name(dtype: DTypeLike) -> str:
    """Return the `DataType` choice for `dtype`, such as "INT64". That of float32 is "FLOAT"."""
    for name, candidate in _DTYPES.items():
        if candidate == dtype:
            return name
    supported = ", ".join(map(str, _DTYPES.values()))
    raise CaffeLabError(f"the dtype {np.dtype(dtype)} is not supported. Use one of {supported}.")


def convert_exactly(array: Array, dtype: np.dtype) -> Array:
    """Return a copy of `array` in the integer or boolean `dtype`. Raise ValueError if that would change a value."""
    if array.dtype.kind not in "biuf":
        raise ValueError(f"they are {array.dtype}")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    if (is_changed := converted != array).any():
        raise ValueError(f"{dtype} cannot hold {array[is_changed][0]}")
    return converted


def promote_dtypes(dtypes: list[np.dtype]) -> np.dtype:
    """Return the dtype that holds all of `dtypes`. As in PyTorch, an integer never widens a float."""
    return np.result_type(*([dtype for dtype in dtypes if dtype.kind == "f"] or dtypes))

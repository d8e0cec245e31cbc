"""Each kernel's argument record, as a NumPy dtype from which its C++ struct is generated."""

from functools import cache
from typing import Any

import numpy as np

from ...arrays import MAX_AXES, Array

BUFFER_OFFSET = np.dtype([("buffer", "i8"), ("offset", "i8")], align=True)
DIVISOR = np.dtype([("value", "i4"), ("multiplier", "u4"), ("shift", "u4")], align=True)
_SCALAR_TYPES = {"long long": "i8", "int": "i4", "unsigned": "u4", "float": "f4", "double": "f8"}
C_TYPES: dict[object, str] = {np.dtype(code): name for name, code in _SCALAR_TYPES.items()}
C_TYPES |= {BUFFER_OFFSET: "BufferOffset", DIVISOR: "Divisor"}
WORKSPACE_COUNT = 2  # The address table starts with the workspaces, whose buffer indices are negative.

Fields = list[tuple[str, Any]]


def _declare(buffers: str = "", integers: str = "", divisors: str = "", floats: str = "") -> Fields:
    groups = {BUFFER_OFFSET: buffers, "i4": integers, DIVISOR: divisors, "f4": floats}
    return [(name, dtype) for dtype, names in groups.items() for name in names.split()]


def _make_record(*groups: Fields) -> np.dtype:
    return np.dtype([field for group in groups for field in group], align=True)


_SOURCE = _declare("src", "src_pitch")
_DESTINATION = _declare("dst", "dst_pitch accumulate")
_OUTPUT_GRADIENT = _declare("dy", "dy_pitch")
_FUSED_OP = _declare("coefficients", "coefficient_pitch activation", floats="clip_max")
_EPILOGUE = _DESTINATION + _declare("bias forward_input partial_sums", "forward_input_pitch", floats="factor")
# `height` and `width` are those of src.
_WINDOW = _declare(
    integers="height width kernel_h stride_h stride_w pad_h pad_w dilation_h dilation_w",
    divisors="kernel_w out_height out_width",
)
# `rows` counts the pixels that the window visits. `columns` and `channels` are one group's outputs and inputs.
_GEMM = _SOURCE + _FUSED_OP + _WINDOW + _declare(integers="rows columns groups split_size", divisors="channels")
_GRID = _declare(integers="rows columns lane_count block_rows")  # of `ThreadRange`
_STATISTICS = _GRID + _declare("coefficients dst", "sample_count")

CONVOLVE = _make_record(_GEMM, _EPILOGUE, _declare("weights", "weights_pitch"))
WEIGHT_GRADIENT = _make_record(_GEMM, _OUTPUT_GRADIENT, _declare("dst", "accumulate"))
PIXELS = _make_record(
    *(_SOURCE, _FUSED_OP, _WINDOW, _GRID, _EPILOGUE),
    _declare("weights argmax_indices", "argmax_pitch split_count", "channels"),
)
REDUCTIONS = {
    "add_rows": _make_record(_SOURCE, _GRID, _DESTINATION),
    "pool_global_mean": _make_record(_SOURCE, _FUSED_OP, _GRID, _declare("dst", "dst_pitch")),
    "depthwise_gradient": _make_record(_SOURCE, _FUSED_OP, _WINDOW, _GRID, _OUTPUT_GRADIENT, _declare("dst")),
    "compute_moments": _make_record(_SOURCE, _GRID, _declare("moments")),
    "normalise": _make_record(_STATISTICS, _declare("moments", floats="eps")),
    "reduce_fused_gradients": _make_record(
        _SOURCE, _STATISTICS, _declare("scale_gradient bias_gradient slope_gradient")
    ),
}
GEOMETRY = _make_record(
    [("count", "i8"), ("fill", "f8")],
    _declare(integers="axes taps area positions"),
    [(name, ("i4", MAX_AXES)) for name in ("size", "output", "kernel", "stride", "pad", "dilation")],
)


def encode_arguments(record: np.dtype, arguments: dict[str, Any]) -> Array:
    """Return one `record`. An omitted buffer is absent, an omitted divisor or `factor` is 1, and the rest are 0."""
    values = dict(_get_defaults(record))
    for name, value in arguments.items():
        if (dtype := record[name]) is BUFFER_OFFSET:
            values[name] = (value.buffer + WORKSPACE_COUNT, value.offset) if value else values[name]
        else:
            values[name] = make_divisor(value) if dtype is DIVISOR else value
    return np.array([tuple(values.values())], record)


def make_divisor(value: int) -> tuple[int, int, int]:
    """Return (value, multiplier, shift), where n // value = ((n · multiplier >> 32) + n) >> shift for n < 2³¹."""
    shift = (value - 1).bit_length()
    return value, (2**32 * (2**shift - value)) // value + 1, shift


@cache
def declare_struct(name: str, record: np.dtype) -> str:
    members = (
        f"{C_TYPES[record[field].base]} {field}{''.join(f'[{size}]' for size in record[field].shape)};"
        for field in record.names or ()
    )
    assertion = f'static_assert(sizeof({name}) == {record.itemsize}, "the layout differs from that of the dtype");'
    return f"struct {name} {{ {' '.join(members)} }};\n{assertion}\n"


@cache
def _get_defaults(record: np.dtype) -> dict[str, Any]:
    by_dtype: dict[object, Any] = {BUFFER_OFFSET: (-1, 0), DIVISOR: make_divisor(1)}
    return {name: by_dtype.get(record[name], int(name == "factor")) for name in record.names or ()}

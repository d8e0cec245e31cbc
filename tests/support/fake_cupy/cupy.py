"""The part of CuPy that caffelab and its tests use. A test holds each name and parameter here against the real one."""

from types import SimpleNamespace

import numpy as np
from numpy import finfo, float32, float64, inf, int32, ndindex  # noqa: F401

from . import hardware
from .arrays import Ufunc, create_array, ndarray, wrap_function
from .kernels import CompileException, RawKernel  # noqa: F401

__version__ = "14.2.0"

cuda = SimpleNamespace(
    Device=hardware.Device,
    Stream=hardware.Stream,
    get_current_stream=hardware.get_current_stream,
    runtime=hardware.runtime,
    driver=SimpleNamespace(CUDADriverError=hardware.CUDADriverError),
    memory=SimpleNamespace(OutOfMemoryError=hardware.OutOfMemoryError),
    compiler=SimpleNamespace(CompileException=CompileException),
)
lib = SimpleNamespace(
    stride_tricks=SimpleNamespace(
        sliding_window_view=wrap_function(np.lib.stride_tricks.sliding_window_view, "x, window_shape, axis=None")
    )
)

_UFUNCS = "add ceil divmod exp expm1 floor isfinite log log1p maximum minimum multiply sign sqrt square tanh trunc"
_UFUNCS += " subtract divide floor_divide fmod remainder power rint exp2 log2 log10 isnan isinf"
_UFUNCS += " sin cos tan arcsin arccos arctan arctan2 sinh cosh arcsinh arccosh arctanh"
_UFUNCS += " equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor logical_not"
_UFUNCS += " bitwise_and bitwise_or bitwise_xor left_shift right_shift"
globals().update({name: Ufunc(getattr(np, name)) for name in _UFUNCS.split()})
# Each with its parameters, and how many of the first must be arrays.
_FUNCTIONS = {
    "arange": ("start, stop=None, step=1, dtype=None", 0),
    "eye": ("N, *, dtype=float", 0),
    "full": ("shape, fill_value, dtype=None", 0),
    "ones": ("shape, dtype=float", 0),
    "zeros": ("shape, dtype=float", 0),
    "argsort": ("a, axis=-1, kind=None", 1),
    "array_equal": ("a1, a2, equal_nan=False", 2),
    "bincount": ("x, weights=None, minlength=None", 1),
    "broadcast_to": ("array, shape", 1),
    "clip": ("a, a_min, a_max", 1),
    "concatenate": ("tup, axis=0", 1),
    "copyto": ("dst, src, casting='same_kind', where=None", 1),
    "count_nonzero": ("a, axis=None", 1),
    "einsum": ("*operands, optimize=False", 1),
    "expand_dims": ("a, axis", 1),
    "flip": ("a, axis=None", 1),
    "moveaxis": ("a, source, destination", 1),
    "ones_like": ("a", 1),
    "outer": ("a, b", 2),
    "put_along_axis": ("arr, indices, values, axis", 2),
    "ravel": ("a", 1),
    "searchsorted": ("a, v", 2),
    "split": ("ary, indices_or_sections, axis=0", 1),
    "stack": ("tup, axis=0", 1),
    "take_along_axis": ("a, indices, axis", 2),
    "where": ("condition, x=None, y=None", 1),
    "zeros_like": ("a", 1),
}
globals().update({name: wrap_function(getattr(np, name), *specification) for name, specification in _FUNCTIONS.items()})
_pad = wrap_function(np.pad, "array, pad_width, *, constant_values=0")


def pad(array, pad_width, **kwargs):
    return _pad(array, pad_width, **kwargs)


def shape(a):
    return a.shape


def empty(shape, dtype=float):
    return ndarray(shape, dtype)


def empty_like(prototype):
    return ndarray(prototype.shape, prototype.dtype)


def array(obj, dtype=None, copy=True, order="K", *, blocking=False):
    if isinstance(obj, ndarray):
        return obj.astype(dtype or obj.dtype, order, copy)
    hardware.counts["up"] += (values := np.array(obj, dtype, order="C")).nbytes
    return create_array(values)


def from_dlpack(array):
    return create_array(np.from_dlpack(array))


def asarray(a, dtype=None):
    return array(a, dtype, copy=False)


def ascontiguousarray(a, dtype=None):
    if not isinstance(a, ndarray):
        raise TypeError(f"Argument 'a' has incorrect type {type(a)}")
    return a.astype(dtype or a.dtype, "C", copy=not a.flags.c_contiguous)

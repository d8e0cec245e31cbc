"""An array that is as strict as CuPy's: it does not mix with NumPy's, and has only CuPy's methods and keywords."""

import inspect
import operator
from math import prod
from types import SimpleNamespace

import numpy as np

from .hardware import Device, Memory, MemoryPointer, counts, current, require_no_capture

_SCALARS = (bool, int, float, np.generic)


class ndarray:
    __array_priority__ = 100
    __hash__ = None
    base = None

    def __init__(self, shape, dtype=float, memptr=None, strides=None):
        shape, dtype = tuple(map(operator.index, shape if np.iterable(shape) else [shape])), np.dtype(dtype)
        if dtype.kind not in "biuf":
            raise ValueError(f"Unsupported dtype {dtype}")
        self.data = memptr or MemoryPointer(Memory(prod(shape) * dtype.itemsize), 0)
        self._values = np.ndarray(shape, dtype, self.data.mem.bytes, self.data.ptr - self.data.mem.ptr, strides)

    shape, dtype, ndim, size, strides, nbytes, itemsize = (
        property(operator.attrgetter(f"_values.{name}"))
        for name in ("shape", "dtype", "ndim", "size", "strides", "nbytes", "itemsize")
    )
    T = property(lambda self: self._create_view(self._values.T))
    mT = property(lambda self: self._create_view(self._values.mT))
    device = property(lambda self: Device(self.data.mem.device_id))
    flags = property(lambda self: SimpleNamespace(c_contiguous=self._values.flags.c_contiguous))

    def get(self):
        require_no_capture("copy to the host")
        counts["down"] += self.nbytes
        return np.array(self._values, order="C")

    def set(self, arr):
        require_no_capture("copy from the host")
        if (type(arr), arr.dtype, arr.shape, True) != (np.ndarray, self.dtype, self.shape, self.flags.c_contiguous):
            raise TypeError("set takes a NumPy array of the same type and shape")
        counts["tables"] += self.nbytes
        self._values[...] = arr

    def view(self, dtype=None, type=None):
        return self._create_view(self._values.view(dtype or self.dtype), type)

    def fill(self, value):
        if np.ndim(value):
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        unwrap_operand(self)[...] = unwrap_operand(value) if isinstance(value, ndarray) else value

    def astype(self, dtype, order="K", copy=True):
        return self if self.dtype == dtype and not copy else create_array(unwrap_operand(self).astype(dtype, order))

    def __getitem__(self, key):
        key = key if isinstance(key, tuple) else (key,)
        if _is_basic(key):
            return self._create_view(self._values[key if any(part is ... for part in key) else (*key, ...)])
        return create_array(np.array(unwrap_operand(self)[_unwrap_indices(key)], order="C"))

    def __setitem__(self, key, values):
        key = key if isinstance(key, tuple) else (key,)
        if _is_basic(key):
            if not isinstance(values, ndarray):
                return ndarray.fill(self[key], values)
            if values.ndim > self[key].ndim:
                raise ValueError("Shape mismatch")
            unwrap_operand(self)[key] = unwrap_operand(values)
            return None
        # Where an index comes twice, a GPU keeps either value. NumPy keeps the last, and this keeps the first.
        indices = np.arange(self.size).reshape(self.shape)[_unwrap_indices(key)]
        unwrap_operand(self).flat[indices.ravel()[::-1]] = np.broadcast_to(
            unwrap_operand(values), indices.shape
        ).ravel()[::-1]
        return None

    def __dlpack__(self, **options):
        """PyTorch has no fake GPU, so it gets this memory as a host tensor."""
        return self._values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._values.__dlpack_device__()

    def __deepcopy__(self, memo):
        return self.copy()

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, function, method, *inputs, out=(None,)):
        return Ufunc(function)(*inputs, out=out[0]) if method == "__call__" else NotImplemented

    def __array_function__(self, function, types, args, kwargs):
        from . import cupy

        return getattr(cupy, function.__name__)(*args, **kwargs) if hasattr(cupy, function.__name__) else NotImplemented

    def _create_view(self, values, array_class=None):
        view, memory = object.__new__(array_class or type(self)), self.data.mem
        view._values, view.base = values, self if self.base is None else self.base
        view.data = MemoryPointer(memory, values.__array_interface__["data"][0] - memory.ptr if values.size else 0)
        return view


def check_current_device(array):
    if array.data.mem.device_id != current.device:
        raise ValueError("The device where the array resides is different from the current device.")
    return array


def unwrap_operand(value):
    """The values for a kernel to work on."""
    if isinstance(value, ndarray):
        require_no_capture("run array code")
        return check_current_device(value)._values
    if not isinstance(value, _SCALARS):
        raise TypeError(f"Unsupported type {type(value)}")
    return value


def create_array(values):
    """A new array, with its axes in memory in the order that `values` has them."""
    values = np.asarray(values)
    dense = np.empty_like(values) if values.size else values
    array = ndarray(values.shape, values.dtype, strides=dense.strides if values.size else None)
    array._values[...] = values
    return array


def _is_basic(key):
    return all(part is None or part is ... or isinstance(part, slice | int | np.integer) for part in key)


def _unwrap_indices(key):
    return tuple(unwrap_operand(part) if isinstance(part, ndarray) else part for part in key)


def wrap_result(result, sources=()):
    """A view if it lies in the memory of one of the sources, and otherwise a new array."""
    if isinstance(result, list | tuple):
        return type(result)(wrap_result(part, sources) for part in result)
    for source in sources:
        if isinstance(source, ndarray) and np.may_share_memory(result, source.data.mem.bytes):
            return source._create_view(result)
    return create_array(np.array(result, order="C"))


def wrap_function(function, parameters, arrays=1, scalars=()):
    """NumPy's function with these of CuPy's parameters. The first `arrays` of them must be on the device."""
    signature = inspect.signature(eval(f"lambda {parameters}: None"))

    def unwrap_argument(name, value, must_be_array):
        if isinstance(value, list | tuple) and name in ("tup", "operands"):
            return [part if isinstance(part, str) else unwrap_argument("", part, True) for part in value]
        if isinstance(value, ndarray):
            return unwrap_operand(value)
        if isinstance(value, np.ndarray) or (must_be_array and not (name in scalars and isinstance(value, _SCALARS))):
            raise TypeError(f"{function.__name__}: unsupported type {type(value)} for {name}")
        return value

    def call(*args, **kwargs):
        bound = signature.bind(*args, **kwargs)
        for index, (name, value) in enumerate(bound.arguments.items()):
            bound.arguments[name] = unwrap_argument(name, value, index < arrays)
        positional = bound.arguments["operands"] if parameters.startswith("*") else bound.args[: len(args)]
        with np.errstate(all="ignore"):
            result = function(*positional, **{name: bound.arguments[name] for name in kwargs})
        return None if result is None else wrap_result(result, args[:1])

    call.__signature__ = signature
    return call


class Ufunc:
    def __init__(self, function):
        self._function = function

    def __call__(self, *inputs, out=None):
        with np.errstate(all="ignore"):
            if out is None:
                return wrap_result(self._function(*map(unwrap_operand, inputs)))
            self._function(*map(unwrap_operand, inputs), out=unwrap_operand(out))
        return out

    def at(self, a, indices, b):
        self._function.at(unwrap_operand(a), unwrap_operand(indices), unwrap_operand(b))


def _wrap_method(name):
    def call(values, *args, **kwargs):
        return getattr(values, name)(*args, **kwargs)

    call.__name__ = name
    return call


METHODS = {
    "sum": "self, axis=None, dtype=None, *, keepdims=False",
    "mean": "self, axis=None, dtype=None, *, keepdims=False",
    **dict.fromkeys(("max", "min", "all", "any", "argmax", "argmin", "prod"), "self, axis=None, *, keepdims=False"),
    **dict.fromkeys(("cumsum", "squeeze"), "self, axis=None"),
    **dict.fromkeys(("ravel", "flatten", "copy"), "self, order='C'"),
    "argsort": "self, axis=-1, kind=None",
    "clip": "self, min=None, max=None",
    "repeat": "self, repeats, axis=None",
    "swapaxes": "self, axis1, axis2",
    "take": "self, indices, axis=None",
}
for _name, _parameters in METHODS.items():
    setattr(ndarray, _name, wrap_function(_wrap_method(_name), _parameters))
ndarray.reshape = lambda self, *shape: wrap_result(self._values.reshape(*shape), [self])
ndarray.transpose = lambda self, *axes: self._create_view(self._values.transpose(*axes))

for _name in ("item", "tolist", "__bool__", "__int__", "__float__", "__format__", "__repr__"):
    setattr(ndarray, _name, lambda self, *args, name=_name: getattr(self.get(), name)(*args))
_BINARY = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide"}
_BINARY |= {"mod": "remainder", "pow": "power", "matmul": "matmul", "and": "bitwise_and", "or": "bitwise_or"}
_COMPARISONS = {
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "eq": "equal",
    "ne": "not_equal",
}
for _name, _function in (_BINARY | _COMPARISONS | {"neg": "negative", "abs": "absolute", "invert": "invert"}).items():
    _ufunc = Ufunc(getattr(np, _function))
    setattr(ndarray, f"__{_name}__", lambda *inputs, f=_ufunc: f(*inputs))
    if _name in _BINARY:
        setattr(ndarray, f"__r{_name}__", lambda self, other, f=_ufunc: f(other, self))
        setattr(ndarray, f"__i{_name}__", lambda self, other, f=_ufunc: f(self, other, out=self))

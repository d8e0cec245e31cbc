"""A stand-in for an array, with which a backend translates an elementwise NumPy function into its own code."""

from collections.abc import Callable, Sequence
from typing import Any

from numpy.lib.mixins import NDArrayOperatorsMixin

# Called with the name of a NumPy function and its operands, which are symbols or numbers.
Recorder = Callable[[str, Sequence[Any]], "Symbol"]


class Symbol(NDArrayOperatorsMixin):
    """One element of an array. `value` is the backend's handle for it. NumPy's operations on it go to `record`."""

    shape = ()

    def __init__(self, record: Recorder, value: Any) -> None:
        self._record, self.value = record, value

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any) -> "Symbol":
        return self._record(ufunc.__name__, operands)

    def __array_function__(self, function: Any, types: object, operands: Sequence[Any], _: object) -> "Symbol":
        return self._record(function.__name__, operands)

    def __bool__(self) -> bool:
        raise TypeError("A traced function cannot branch on an element's value. Use np.where.")

    def reshape(self, *shape: object) -> "Symbol":
        return self

    ravel = reshape

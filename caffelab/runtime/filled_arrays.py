"""Tracks the parameter arrays that still hold the values of their fillers.

Parameter arrays are immutable: loading, training and users' writes all replace them. So the identity of an array tells
its origin in every net, fork and undo entry that holds it, at no cost to a pass.
"""

from weakref import WeakValueDictionary

import numpy as np

from ..arrays import Array

_filled_arrays: WeakValueDictionary[int, np.ndarray] = WeakValueDictionary()  # by `id`


def mark_as_filled(array: Array) -> Array:
    """Record that a filler produced `array`, and return it."""
    base = _get_base(array)
    _filled_arrays[id(base)] = base
    return array


def is_filled(array: object) -> bool:
    """Return whether `array` is, or is a view of, an array that was passed to `mark_as_filled`."""
    return isinstance(array, np.ndarray) and id(_get_base(array)) in _filled_arrays


def _get_base(array: np.ndarray) -> np.ndarray:
    return array.base if isinstance(array.base, np.ndarray) else array

"""Undoing an edit's change to an input, unless the user has written other data to that input since."""

import zlib
from typing import Any

import numpy as np

from ..arrays import Shape
from ..runtime.lazy_tensors import ConstantTensor, LazyTensor
from ..runtime.transaction import StateTransaction
from .undo_delta import InputRestoration, SparseUpdate


def record_input_change(state: StateTransaction, earlier: Any, result: LazyTensor | None) -> InputRestoration:
    """Return the entry that replaces the input `result` by `earlier`. `result` is None if the input was removed."""
    return InputRestoration([(None if result is None else _compute_checksum(state, result), earlier)])


def restore_input(state: StateTransaction, tensor: LazyTensor, restoration: InputRestoration) -> LazyTensor:
    """Return `tensor` after each step of `restoration` whose edit produced it."""
    for checksum, earlier in restoration:
        if checksum is None or checksum == _compute_checksum(state, tensor):
            tensor = earlier.apply_to(state.get_array(tensor)) if isinstance(earlier, SparseUpdate) else earlier
    return tensor


def _compute_checksum(state: StateTransaction, tensor: LazyTensor) -> tuple[Shape, float]:
    if isinstance(tensor, ConstantTensor):
        return tensor.shape, tensor.value
    return tensor.shape, zlib.crc32(np.ascontiguousarray(state.get_array(tensor)).data)

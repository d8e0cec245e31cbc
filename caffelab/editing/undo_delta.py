"""The record that reverses an edit: the earlier value of each thing that the edit changed."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, Shape
from ..runtime.filled_arrays import is_filled

# Each key starts with its category. A value of None means that the entry did not exist.
#   ("order",), ("phase",), ("name",), ("outputs",), ("trace",), ("bypassed",), ("unknown",), ("labels",),
#   ("weight_samples",)
#   ("layer" | "implementation" | "stream" | "random_state", layer key)
#   ("param" | "slot" | "statistic", layer key, parameter name)
#   ("input" | "patches" | "seed", layer key, top index)
UndoDelta = dict[tuple[Any, ...], Any]


class SparseUpdate(NamedTuple):
    """The values to assign at some flat indices of an array of `shape`."""

    shape: Shape
    indices: Array
    values: Array

    def apply_to(self, array: Array) -> Array:
        """Return an updated copy of `array`, or `array` itself if it has another shape."""
        if array.shape == self.shape:
            array = array.copy()
            array.flat[self.indices] = self.values
        return array

    def compose_after(self, other: Any) -> Any:
        """Return the delta entry that is equivalent to restoring the entry `other` and then this one."""
        if isinstance(other, SparseUpdate) and other.shape == self.shape:
            survives = ~np.isin(other.indices, self.indices)
            indices, values = np.r_[other.indices[survives], self.indices], np.r_[other.values[survives], self.values]
            return SparseUpdate(self.shape, indices, values)
        return self.apply_to(other) if isinstance(other, np.ndarray) else self if other is None else other


class InputRestoration(list[tuple[Any, Any]]):
    """An "input" entry. For each edit, latest first: a checksum of the input after it, and the input before it."""


def compress_entry(before: Any, after: Any) -> Any:
    """Return `before`, or a SparseUpdate from `after` to it if they are arrays that differ in few elements."""
    if (
        isinstance(before, np.ndarray)
        and not is_filled(before)  # A copy would count as assigned weights.
        and isinstance(after, np.ndarray)
        and (before.shape, before.dtype) == (after.shape, after.dtype)
    ):
        bits = f"u{before.itemsize}"
        indices = np.flatnonzero(before.view(bits) != after.view(bits))
        if len(indices) < before.size // 4:
            return SparseUpdate(before.shape, indices, before.flat[indices])
    return before


def merge_deltas(latest_first: Iterable[UndoDelta]) -> UndoDelta:
    """Return one delta that reverses all these consecutive edits."""
    merged: UndoDelta = {}
    for delta in latest_first:
        for key, entry in delta.items():
            if isinstance(entry, InputRestoration):
                merged[key] = InputRestoration([*(merged.get(key) or ()), *entry])
            else:
                merged[key] = entry.compose_after(merged.get(key)) if isinstance(entry, SparseUpdate) else entry
    return merged


def estimate_byte_count(entry: Any) -> int:
    """Return the approximate memory use of a delta, or of one of its entries."""
    if isinstance(entry, dict):
        return sum(map(estimate_byte_count, entry.values()))
    if isinstance(entry, InputRestoration):
        return sum(estimate_byte_count(earlier) for _, earlier in entry)
    if isinstance(entry, tuple):
        return sum(estimate_byte_count(getattr(item, "values", item)) + 8 for item in entry)
    return len(entry) if isinstance(entry, str) else getattr(entry, "nbytes", 0)

"""The undo and redo stacks."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ..arrays import Array
from .undo_delta import UndoDelta, estimate_byte_count

MAX_STEPS = 200
MAX_BYTES = 256 << 20  # The latest entry is retained whatever its size.


@dataclass(frozen=True, eq=False)
class HistoryEntry:
    """An edit's Python code, and the delta that undoes it (or on the redo stack, redoes it)."""

    code: str
    delta: UndoDelta

    @cached_property
    def byte_count(self) -> int:
        return estimate_byte_count(self.delta)

    @cached_property
    def edit_targets(self) -> frozenset[tuple[str, int]]:
        """("layer", key) for each layer whose settings it changed, and ("param", key) for each whose weights."""
        return frozenset(key[:2] for key in self.delta if key[0] in ("layer", "param"))


@dataclass
class History:
    undo_stack: list[HistoryEntry] = field(default_factory=list)
    redo_stack: list[HistoryEntry] = field(default_factory=list)
    # Of the entries that were evicted from the undo stack:
    evicted_code: tuple[str, ...] = ()
    evicted_targets: frozenset[tuple[str, int]] = frozenset()

    def push(self, entry: HistoryEntry) -> None:
        """Push `entry` on the undo stack, and evict the oldest entries beyond MAX_STEPS or MAX_BYTES."""
        self.undo_stack.append(entry)
        byte_count = sum(item.byte_count for item in self.undo_stack)
        while len(self.undo_stack) > 1 and (len(self.undo_stack) > MAX_STEPS or byte_count > MAX_BYTES):
            oldest = self.undo_stack.pop(0)
            byte_count -= oldest.byte_count
            self.evicted_code += (oldest.code,)
            self.evicted_targets |= oldest.edit_targets

    def collect_earlier_weights(self) -> dict[tuple[int, str], list[Array]]:
        """Return the arrays that changes of settings replaced, oldest first, by layer key and parameter name."""
        weights: dict[tuple[int, str], list[Array]] = {}
        for entry in self.undo_stack:
            if any(category == "layer" for category, _ in entry.edit_targets):
                for key, array in entry.delta.items():
                    if key[0] == "param" and isinstance(array, np.ndarray):
                        weights.setdefault(key[1:], []).append(array)
        return weights

    def copy(self) -> "History":
        return replace(self, undo_stack=list(self.undo_stack), redo_stack=list(self.redo_stack))

"""The result of an edit, as it is reported to the user."""

from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

from ..arrays import Shape, format_shape

_MAX_LISTED_LINES = 8


class ParameterChange(NamedTuple):
    """The shapes of a parameter, and counts of its elements. `before` is None if it is new, and `after` if removed."""

    layer: str
    name: str
    before: Shape | None
    after: Shape | None
    kept: int = 0
    zeros: int = 0  # added around kernels

    @property
    def filled(self) -> int:
        return 0 if self.after is None else prod(self.after) - self.kept - self.zeros

    @property
    def dropped(self) -> int:
        return 0 if self.before is None else max(prod(self.before) - self.kept, 0)

    @property
    def counts(self) -> str:
        counts = {"kept": self.kept, "zeros added": self.zeros, "filled": self.filled, "dropped": self.dropped}
        return ", ".join(f"{count:,} {label}" for label, count in counts.items() if count)

    def __str__(self) -> str:
        shapes = " → ".join(format_shape(shape) for shape in (self.before, self.after) if shape is not None)
        return f"{self.layer} {self.name} {shapes}: {self.counts}"


@dataclass(repr=False)
class EditResult:
    """What an edit changed.

    Attributes:
        code: The Python that repeats the edit.
        parameters: A change for each parameter that was not kept whole.
        shapes: The old and new shapes of the reshaped blobs, by name.
        recomputed: The names of the layers that ran again.
    """

    code: str = ""
    parameters: list[ParameterChange] = field(default_factory=list)
    shapes: dict[str, tuple[Shape, Shape]] = field(default_factory=dict)
    recomputed: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        if not self.code:
            return "No edit has been made yet."
        shapes = [f"{name} {format_shape(old)} → {format_shape(new)}" for name, (old, new) in self.shapes.items()]
        lines = [
            *(_truncate_lines(list(map(str, self.parameters)), "parameters") or ["All weights are kept."]),
            *(_truncate_lines(shapes, "blobs") or ["No blob changed its shape."]),
            f"Layers run again: {len(self.recomputed)}.",
        ]
        return "\n  ".join([f"{self.code:.400}", *lines])


def _truncate_lines(lines: list[str], label: str) -> list[str]:
    omitted_count = len(lines) - _MAX_LISTED_LINES
    return [*lines[:_MAX_LISTED_LINES], f"... and {omitted_count} more {label}"] if omitted_count > 1 else lines

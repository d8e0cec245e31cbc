"""One array of a diagram."""

from dataclasses import dataclass
from enum import IntFlag
from typing import Literal

from ...arrays import Array, format_shape

# "rounded" is a pooling's output with the other round mode. "forward_input" is what MAX pooling selected from.
PanelType = Literal[
    "image", "columns", "weights", "kernels", "bias", "matrix", "grid", "coverage", "rounded", "forward_input"
]
Slot = Literal["source", "right", "left", "result", "sink"]


class ElementFlag(IntFlag):
    """Properties of an element that affect how it is drawn."""

    GAP = 1  # between maps
    PADDING = 2
    EXTRA = 4  # present only because a size was rounded up
    ARGMAX = 8
    BLANK = 16  # it has no value


@dataclass
class Panel:
    """One named array of a diagram, with its role and its slot in the layout."""

    name: str
    panel_type: PanelType
    slot: Slot
    values: Array  # maps × rows × columns, as shown; a matrix is a single map
    is_result: bool = False
    transposed: bool = False
    flags: Array | None = None
    note: str = ""

    @property
    def is_maps(self) -> bool:
        return self.panel_type in ("image", "grid", "kernels", "coverage", "rounded", "forward_input")

    @property
    def array(self) -> Array:
        """The values in the shape that the label gives."""
        if self.panel_type == "bias":
            return self.values.ravel()
        return self.values if self.is_maps and self.panel_type != "coverage" else self.values[0]

    @property
    def title(self) -> str:
        return self.name + "ᵀ" * self.transposed + self.note

    @property
    def shape(self) -> str:
        return format_shape(self.array.shape)

    @property
    def fill_axis(self) -> str:
        """The axis along which playback fills the panel: "rows", "columns", "both", or "" for none."""
        if not self.is_result or self.panel_type not in ("columns", "matrix", "grid"):
            return ""
        return "both" if self.panel_type == "grid" else "rows" if self.transposed else "columns"

"""The selection that the views of a net share."""

from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np

from ..errors import CaffeLabError

Role = Literal["bottom", "param", "top"]

_INDICES = range(2**31)
_VALID_VALUES = {"role": get_args(Role), "diff": (False, True), "cell": range(-1, _INDICES.stop)}


@dataclass(frozen=True)
class Cursor:
    """The selected layer, and the selected blob, sample, channel and element of it."""

    layer: int = 0
    role: Role = "top"
    item: int = 0  # the index among the layer's bottoms, parameters or tops
    diff: bool = False
    sample: int = 0
    channel: int = 0
    cell: int = -1  # the selected element, as row * width + column in the channel's map; -1 for none

    def select_fields(self, fields: dict[str, Any]) -> "Cursor":
        """Return a copy with `fields` replaced. Raise CaffeLabError for an unknown field or an invalid value."""
        for name, value in fields.items():
            is_field = name in vars(self) and isinstance(value, str | int | np.integer)
            if not is_field or value not in _VALID_VALUES.get(name, _INDICES):
                raise CaffeLabError(f"A cursor cannot have {name}={value!r}. The current one is {self}.")
        return replace(self, **{name: type(getattr(self, name))(value) for name, value in fields.items()})

    def select_step_result(self, layer_index: int, has_bottoms: bool, backward: bool) -> "Cursor":
        """Return a copy on the array that a step of this layer writes."""
        role: Role = "bottom" if backward and has_bottoms else "top"
        return replace(self, layer=layer_index, role=role, item=0, diff=backward, cell=-1)

    def select_step_input(self, layer_index: int, backward: bool) -> "Cursor":
        """Return a copy on the array that a step of this layer reads."""
        return replace(self, layer=layer_index, role="top" if backward else "bottom", item=0, diff=backward)

    def remap_layer(self, new_indices: dict[int, int]) -> "Cursor":
        """Return a copy on the same layer after an edit, or on the nearest earlier one if it was removed."""
        remaining = (new_indices[index] for index in range(self.layer, -1, -1) if index in new_indices)
        return replace(self, layer=next(remaining, 0))

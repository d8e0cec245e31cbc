"""A small window into a parameter array, for editing single elements."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...arrays import Array

_MAX_ROWS, _MAX_COLUMNS = 7, 7


@dataclass(frozen=True)
class WeightWindow:
    """A window that starts at `corner` and spans the last two axes of `array` that are longer than 1."""

    array: Array
    corner: tuple[int, ...]

    @classmethod
    def from_corner(cls, array: Array, corner: list[int]) -> "WeightWindow":
        """Return the window nearest to `corner` that lies inside `array`."""
        window = cls(array, (0,) * array.ndim)
        last = [size - length for size, length in zip(array.shape, window.lengths)]
        return cls(
            array, tuple(min(max(int(start), 0), limit) for start, limit in zip([*corner, *[0] * len(last)], last))
        )

    @property
    def axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.array.shape) if size > 1][-2:]

    @property
    def lengths(self) -> list[int]:
        limit = dict(zip(self.axes[::-1], (_MAX_COLUMNS, _MAX_ROWS) if len(self.axes) == 2 else (_MAX_COLUMNS * 4,)))
        return [min(size, limit.get(axis, 1)) for axis, size in enumerate(self.array.shape)]

    @property
    def column_count(self) -> int:
        return min(self.lengths[self.axes[-1]], _MAX_COLUMNS) if self.axes else 1

    def get_elements(self) -> Array:
        index: Any = (*(slice(start, start + length) for start, length in zip(self.corner, self.lengths)), ...)
        return self.array[index].ravel()

    def get_array_index(self, elements: list[int]) -> Any:
        """Return the shortest NumPy index into `array` that selects these flat indices of the window."""
        if not self.array.ndim:
            return ...
        coordinates = np.transpose(np.unravel_index(elements, self.lengths)) + self.corner
        if len(elements) == 1 or not self.axes:
            return tuple(coordinates[0].tolist())
        return tuple(
            axis_indices if axis in self.axes else axis_indices[0]
            for axis, axis_indices in enumerate(coordinates.T.tolist())
        )

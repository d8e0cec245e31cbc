"""A diagram's panel as a grid of elements: its bounds in the layout, and the colour and text of each element."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from math import ceil

import numpy as np

from ..analysis.im2col.dependencies import Region
from ..analysis.im2col.number_text import format_elements
from ..analysis.im2col.panel import ElementFlag, Panel
from ..arrays import Array
from .text import estimate_text_width

TITLE_HEIGHT, TITLE_SIZE = 20, 12
TEXT_MARGIN = 3  # pixels of an element's width that its text leaves free
MAX_OVERVIEW_ELEMENTS = 50_000  # A larger panel's overview is subsampled.
_NAN_LEVEL = 255
_HUES = np.array([[40, 125, 225], [235, 85, 50]], np.uint8)  # below and above zero
# In ems of DejaVu Sans, which the exports use and which is wider than the browsers' fonts.
_DIGIT_WIDTH, _CHARACTER_WIDTHS = 0.636, {"−": 0.838, "≈": 0.838, ".": 0.318}


@dataclass
class TileGrid:
    """A panel's maps tiled into one grid, with gaps between them, and its pixel bounds in the layout."""

    panel: Panel
    maps_per_row: int = 1
    x: float = 0
    y: float = 0
    width: float = 0
    height: float = 0
    text_width: float = 0  # of the longest number, in ems; 0 if the panel is too large for its overview to show any
    font_size: int = 0  # of the overview's numbers, of which long ones shrink; 0 if it shows none

    @property
    def gap(self) -> int:
        return max(1, self.panel.values.shape[2] // 16)

    @property
    def pitch(self) -> tuple[int, int]:
        return self.panel.values.shape[1] + self.gap, self.panel.values.shape[2] + self.gap

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and columns, including gaps."""
        row_count = ceil(len(self.panel.values) / self.maps_per_row)
        return row_count * self.pitch[0] - self.gap, self.maps_per_row * self.pitch[1] - self.gap

    @cached_property
    def title_width(self) -> float:
        return estimate_text_width(f"{self.panel.title}  {self.panel.shape}", TITLE_SIZE)

    @cached_property
    def has_rings(self) -> bool:
        return self.panel.flags is not None and bool((self.panel.flags & ElementFlag.ARGMAX).any())

    @property
    def outer_width(self) -> float:
        """The width in pixels, including the title."""
        return max(self.width, self.title_width)

    @cached_property
    def overview(self) -> "Patch":
        """The whole grid. Read it only after the layout has set the bounds."""
        return self.get_overview(self.panel.values)

    @cached_property
    def limit(self) -> float:
        """The magnitude at the end of the colour scale: the maximum, or for a large panel the 99th percentile."""
        sizes = abs(self.overview.values[self.overview.has_value])
        sizes = sizes[(sizes > 0) & (sizes < 1e38)]
        rank = (sizes.size - 1) * 99 // 100 if sizes.size > 2000 else -1  # np.quantile would import numpy.ma.
        return float(np.partition(sizes, rank)[rank]) if sizes.size else 1.0

    def compute_levels(self, values: Array) -> Array:
        """Return the index in the palette of each of `values`."""
        with np.errstate(all="ignore"):
            levels = 127.5 + 127 * (values / self.limit).clip(-1, 1)
        return np.where(np.isnan(levels), _NAN_LEVEL, levels).astype(np.uint8)

    def get_grid_index(self, index: int, y: int, x: int) -> tuple[int, int]:
        """Return the row and column in the grid of element (`y`, `x`) of map `index`."""
        map_row, map_column = divmod(index, self.maps_per_row)
        return map_row * self.pitch[0] + y, map_column * self.pitch[1] + x

    def get_key(self, row: int, column: int) -> str:
        """Return "panel:map:row:column" for an index of the grid."""
        (map_row, y), (map_column, x) = divmod(row, self.pitch[0]), divmod(column, self.pitch[1])
        return f"{self.panel.name}:{map_row * self.maps_per_row + map_column}:{y}:{x}"

    def get_overview(self, values: Array) -> "Patch":
        """Return the whole grid with `values`, which have the shape of the panel's."""
        rows, columns = self.shape
        fit = (rows, columns) if values.size <= MAX_OVERVIEW_ELEMENTS else (max(self.height, 1), max(self.width, 1))
        # Odd strides do not alias a checkerboard pattern.
        return self.get_patch(
            range(0, rows, ceil(rows / fit[0]) | 1), range(0, columns, ceil(columns / fit[1]) | 1), values
        )

    def get_patch(self, rows: range, columns: range, values: Array | None = None) -> "Patch":
        panel = self.panel
        count, height, width = panel.values.shape
        (map_row, y), (map_column, x) = (
            np.divmod(np.array(rows)[:, None], self.pitch[0]),
            np.divmod(columns, self.pitch[1]),
        )
        maps = map_row * self.maps_per_row + map_column
        indices = (maps.clip(max=count - 1), y.clip(max=height - 1), x.clip(max=width - 1))
        flags = np.where(
            (maps >= count) | (y >= height) | (x >= width),
            ElementFlag.GAP,
            0 if panel.flags is None else panel.flags[indices],
        )
        return Patch(rows, columns, (panel.values if values is None else values)[indices], flags.astype(np.uint8))


@dataclass
class Patch:
    rows: range
    columns: range
    values: Array
    flags: Array

    @property
    def has_value(self) -> Array:
        return self.flags & (ElementFlag.GAP | ElementFlag.BLANK) == 0

    def format_texts(self) -> list[str]:
        """Return the text of each element in row-major order, which is "" if it has no value."""
        has_value = self.has_value
        texts = iter(format_elements(self.values[has_value]))
        return [next(texts) if is_shown else "" for is_shown in has_value.ravel().tolist()]


def iterate_rectangles(regions: list[Region]) -> Iterator[tuple[int, int, int, int, int]]:
    """Yield the map, row, column, height and width of each area of `regions`, or a large sparse one's bounds."""
    for maps, rows, columns in regions:
        if rows.step == columns.step == 1 and len(maps) == 1:  # A page's export has millions of these.
            yield maps.start, rows.start, columns.start, len(rows), len(columns)
            continue
        is_dense = len(maps) * len(rows) * len(columns) > 4096
        runs = [
            [(axis.start, axis[-1] + 1 - axis.start)] if axis.step == 1 or is_dense else [(start, 1) for start in axis]
            for axis in (rows, columns)
        ]
        yield from ((index, y, x, height, width) for index in maps for y, height in runs[0] for x, width in runs[1])


@cache
def get_signed_palette(is_intensity: bool = False) -> Array:
    """Return 255 RGBA colours from most negative to most positive, and magenta for NaN.

    Zero is transparent, or black if `is_intensity`.
    """
    levels = np.linspace(-1, 1, 255)
    if is_intensity:
        colours = np.column_stack([*[255 * levels.clip(0)] * 3, np.full(255, 255)])
    else:
        colours = np.column_stack([_HUES[(levels > 0).astype(int)], 255 * abs(levels) ** 0.8])
    return np.vstack([colours, (255, 0, 255, 255)]).astype(np.uint8)


def measure_number(text: str) -> float:
    """Return the width of `text` in ems."""
    return sum(_CHARACTER_WIDTHS.get(character, _DIGIT_WIDTH) for character in text)

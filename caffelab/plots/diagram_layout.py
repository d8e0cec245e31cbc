"""Chooses the size of a diagram's elements, so that its numbers are legible in any viewport."""

from collections.abc import Iterator
from math import ceil
from typing import Literal
from weakref import WeakKeyDictionary

import numpy as np

from ..analysis.im2col.diagram import MAX_SMALL_ELEMENTS, Diagram
from ..analysis.im2col.number_text import format_elements
from ..analysis.im2col.panel import Panel, Slot
from .diagram_grid import TEXT_MARGIN, TITLE_HEIGHT, TileGrid, measure_number

# What gives way if the numbers do not fit: the "arrangement" of the panels, the layout's "size", or the "numbers".
Concession = Literal["arrangement", "size", "numbers"]

MIN_FONT_SIZE = 9  # pixels, to which a panel's longest numbers may shrink
MIN_BIAS_WIDTH = 60  # pixels, in which a zoomed number fits
_MIN_NUMBERED_SIZE = 15  # pixels of an element whose digits are 10 pixels high
MAX_ELEMENT_SIZE = 34
# In ems. Longer numbers that fill their elements run into their neighbors. The second applies at MIN_FONT_SIZE.
_MAX_UNPADDED_WIDTH, _MAX_CROWDED_WIDTH = 1.8, 2.5
_RING_WIDTH = 6  # pixels that a ring around a maximum takes from its element's width
GAP = 8
_SCROLLBAR_WIDTH = 16
_MAX_UNSCROLLED_HEIGHT = 640
_MAX_SCROLLED_AREA = 4_000_000  # pixels. Larger canvases are slow to redraw.
_MIN_OVERVIEW_WIDTH = 470  # A narrower view shows the layout for this width, scaled down.
# A diagram is read as numbers if it has few elements, or if it is about as small as what the sliders reach.
_FEW_ELEMENTS, _MAX_NUMBERED_SIDE, _MAX_NUMBERED_CHANNELS = 2000, 16, 8
_MAX_MEASURED_ELEMENTS = 1000  # of a panel of any other diagram
_MEASURED_POSITION_COUNT = 16  # of playback, at which the partial sums' widths are measured

_text_widths = WeakKeyDictionary[Diagram, dict[str, float]]()  # A diagram is laid out for many sizes.


class DiagramLayout:
    """Gives all elements the largest uniform height that fits, and each panel's the width that its numbers need.

    If a small example does not fit with legible numbers, `concession` applies. Any other is shown as colours.
    """

    operator_size = 15
    stacked_operator_width = 0  # pixels before each stacked panel but the first
    element_sizes = range(MAX_ELEMENT_SIZE, 6, -1)  # in pixels, in order of preference
    comfortable_size = 21  # Rather than go below it, the layout takes `extra_height` and shrinks long numbers.

    def __init__(
        self, diagram: Diagram, width: int, height: int, extra_height: int = 0, concession: Concession = "arrangement"
    ) -> None:
        self.diagram, self.width, self.height, self.scale = diagram, width, height, 1.0
        self.grids = self._create_grids()
        self.is_stacked = False
        self.is_crowded = False  # whether a small example's numbers needed the `concession`
        is_numeric = _is_read_as_numbers(diagram)
        if diagram not in _text_widths:
            _text_widths[diagram] = _measure_panels(
                diagram, MAX_SMALL_ELEMENTS if is_numeric else _MAX_MEASURED_ELEMENTS
            )
        for grid in self.grids:
            grid.text_width = _text_widths[diagram].get(grid.panel.name, 0)
        if not (is_numeric and self._lay_out_numbers(extra_height, concession)):
            self._lay_out_overview(extra_height)
        for grid in self.grids:
            font_size = _get_font_size(grid.height / grid.shape[0])
            fitting_size = (grid.width / grid.shape[1] - TEXT_MARGIN) / (grid.text_width or np.inf)
            grid.font_size = font_size if min(font_size, fitting_size + 1e-6) * self.scale >= MIN_FONT_SIZE else 0

    def list_operators(self) -> list[tuple[float, float, str]]:
        """Return (x, y, symbol) of the signs between the panels."""
        raise NotImplementedError

    def list_dividers(self, panel: Panel) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
        """Return (index, line width) of the row dividers and the column dividers: 1 for channels, 2 for groups."""
        example, taps = self.diagram.example, self.diagram.window.taps
        if panel.is_maps or panel.panel_type == "bias":
            return [], []
        rows, columns = self.diagram.get_matrix(panel.panel_type).shape
        horizontal = dict.fromkeys(range(taps, rows, taps) if panel.panel_type == "columns" and taps > 1 else (), 1)
        horizontal |= dict.fromkeys(range(rows // example.groups, rows, rows // example.groups), 2)
        vertical = dict.fromkeys(range(taps, columns, taps) if panel.panel_type == "weights" and taps > 1 else (), 1)
        lines = (list(horizontal.items()), list(vertical.items()))
        return lines[::-1] if panel.transposed else lines

    def _create_grids(self) -> list[TileGrid]:
        return [TileGrid(panel) for panel in self.diagram.panels]

    def _lay_out_numbers(self, extra_height: int, concession: Concession) -> bool:
        """Lay the diagram out with every number legible. Return False, with the size unchanged, if they give way."""
        if self._fit_uniform(self.comfortable_size if concession == "size" else _MIN_NUMBERED_SIZE, extra_height):
            return True
        self.is_crowded = True
        if concession == "numbers":
            return False
        if concession == "size":
            size = self.comfortable_size
            self._center(*self._lay_out_uniform(size, _get_font_size(size), _MAX_UNSCROLLED_HEIGHT))
            return True
        width, max_height = self.width - _SCROLLBAR_WIDTH, self.height + extra_height
        used = self._find_arrangement(width, max(max_height, _MAX_UNSCROLLED_HEIGHT))
        if used[0] * used[1] > _MAX_SCROLLED_AREA:
            self.is_stacked = self.is_crowded = False
            return False
        self.width, self.height = width, 0  # With no blank rows, since a narrow window is also short of height.
        self._center(*used)
        return True

    def _find_arrangement(self, width: int, height: int) -> tuple[float, float]:
        """Apply the first arrangement that fits, or else the smallest. Return the width and height that it uses."""
        candidates = [
            (is_stacked, *sizes)
            for is_stacked in (False, True)
            for sizes in self._iterate_sizes(_MIN_NUMBERED_SIZE)
            if sizes[0] <= self.comfortable_size
        ]
        for self.is_stacked, size, font_size in candidates:
            used = (
                self._stack(size, font_size, width)
                if self.is_stacked
                else self._lay_out_uniform(size, font_size, height)
            )
            if used[0] <= width and used[1] <= height:
                return used
        used = self._lay_out_uniform(_MIN_NUMBERED_SIZE, MIN_FONT_SIZE, height)
        self.is_stacked = used[0] > width
        return self._stack(_MIN_NUMBERED_SIZE, MIN_FONT_SIZE, width) if self.is_stacked else used

    def _lay_out_overview(self, extra_height: int) -> None:
        self.scale = min(self.width / _MIN_OVERVIEW_WIDTH, 1)
        self.width, self.height = max(self.width, _MIN_OVERVIEW_WIDTH), int(self.height / self.scale)
        if not self._fit_uniform(0, extra_height):
            self._lay_out_stretched(self.height + extra_height)

    def _iterate_sizes(self, min_size: int) -> Iterator[tuple[int, int]]:
        """Yield an element's height, and the font size at which its width holds the longest number (0 for none)."""
        for size in self.element_sizes:
            font_size = _get_font_size(size) * (size >= _MIN_NUMBERED_SIZE)
            if size >= min_size:
                yield size, font_size
                if size <= self.comfortable_size and font_size > MIN_FONT_SIZE:
                    yield size, max(font_size - 3, MIN_FONT_SIZE)

    def _fit_uniform(self, min_size: int, extra_height: int) -> bool:
        """Apply the largest element size from `min_size` up that fits. Return whether there is one."""
        for size, font_size in self._iterate_sizes(min_size):
            available = self.height + extra_height * (size <= self.comfortable_size)
            used = self._lay_out_uniform(size, font_size, available)
            if used[0] <= self.width and used[1] <= available:
                self._center(*used)
                return True
        return False

    def _center(self, used_width: float, used_height: float) -> None:
        self.width, self.height = max(self.width, ceil(used_width)), max(self.height, ceil(used_height))
        for grid in self.grids:
            grid.x += (self.width - used_width) // 2
            grid.y += (self.height - used_height) // 2

    def _get_element_width(self, grid: TileGrid, element_size: int, font_size: int) -> int:
        is_aligned = self.diagram.unfolded and grid.panel.slot in ("right", "result")  # They share their columns.
        grids = [*self._get_grids("right"), *self._get_grids("result")] if is_aligned else [grid]
        return max(element_size, *(_get_number_width(other, font_size) for other in grids))

    def _resize(self, grid: TileGrid, element_size: int, font_size: int, maps_per_row: int = 1) -> None:
        grid.maps_per_row = max(1, min(maps_per_row, len(grid.panel.values)))
        rows, columns = grid.shape
        grid.height, grid.width = element_size * rows, self._get_element_width(grid, element_size, font_size) * columns

    def _stack(self, element_size: int, font_size: int, width: int) -> tuple[float, float]:
        """Arrange the panels in rows, which wrap at `width`. Return the width and height that they use."""
        bottom, indent = -float(GAP), 0
        for row in self._list_stacked_rows():
            x, y = 0.0, bottom + GAP + TITLE_HEIGHT
            for grid in row:
                column_count = (width - indent) // self._get_element_width(grid, element_size, font_size)
                self._resize(grid, element_size, font_size, (column_count + grid.gap) // grid.pitch[1])
                if x and x + max(indent, 2 * GAP) + grid.outer_width > width:
                    x, y = 0, bottom + GAP + TITLE_HEIGHT
                grid.x, grid.y = x + max(indent, 2 * GAP) if x else indent, y
                x, bottom, indent = grid.x + grid.outer_width, max(bottom, y + grid.height), self.stacked_operator_width
        return max(grid.x + grid.outer_width for grid in self.grids), bottom

    def _get_grids(self, slot: Slot) -> list[TileGrid]:
        return [grid for grid in self.grids if grid.panel.slot == slot]

    def _list_stacked_rows(self) -> list[list[TileGrid]]:
        """Return the panels of each row of the stacked arrangement."""
        raise NotImplementedError

    def _lay_out_uniform(self, element_size: int, font_size: int, height: int) -> tuple[float, float]:
        """Arrange the panels from the origin, within `height` if possible. Return the width and height used."""
        raise NotImplementedError

    def _lay_out_stretched(self, height: int) -> None:
        """Fit the panels into the layout's width and `height`, each with its own element size."""
        raise NotImplementedError


def _is_read_as_numbers(diagram: Diagram) -> bool:
    example = diagram.example
    if example.is_photo or diagram.element_count > MAX_SMALL_ELEMENTS:
        return False
    channel_count = max(len(example.x), example.top_shape[0])
    is_small = max(example.x.shape[1:]) <= _MAX_NUMBERED_SIDE and channel_count <= _MAX_NUMBERED_CHANNELS
    return is_small or diagram.element_count <= _FEW_ELEMENTS


def _measure_panels(diagram: Diagram, max_element_count: int) -> dict[str, float]:
    """Return, by name, the width in ems of the longest number of each panel with at most `max_element_count`."""
    arrays = {panel.name: [panel.values] for panel in diagram.panels if panel.values.size <= max_element_count}
    if diagram.element_count <= max_element_count:
        for count in np.unique(np.linspace(1, diagram.position_count, _MEASURED_POSITION_COUNT, dtype=int)).tolist():
            for name, sums in diagram.compute_partial_sums(count).items():
                arrays[name].append(sums)
    return {name: max(map(measure_number, format_elements(np.unique(values)))) for name, values in arrays.items()}


def _get_number_width(grid: TileGrid, font_size: int) -> int:
    """Return the width in pixels of an element that holds any number of `grid`. Long numbers get more space around."""
    is_padded = grid.text_width > (_MAX_UNPADDED_WIDTH if font_size > MIN_FONT_SIZE else _MAX_CROWDED_WIDTH)
    # A ring would otherwise cross a minus sign.
    ring_width = _RING_WIDTH * (font_size > MIN_FONT_SIZE and grid.text_width > 1 and grid.has_rings)
    return ceil((grid.text_width + 0.5 * is_padded) * font_size) + ring_width + TEXT_MARGIN


def _get_font_size(element_height: float) -> int:
    return int(min(max(16, 0.45 * element_height), 0.67 * element_height))


def get_stack_height(column: list[TileGrid]) -> float:
    return sum(TITLE_HEIGHT + grid.height + GAP for grid in column) - GAP


def fit_maps(grid: TileGrid, width: float, height: float) -> None:
    def get_element_size(maps_per_row: int) -> float:
        grid.maps_per_row = maps_per_row
        return min(height / grid.shape[0], width / grid.shape[1], MAX_ELEMENT_SIZE)

    size = get_element_size(max(range(1, min(len(grid.panel.values), 96) + 1), key=get_element_size))
    grid.height, grid.width = (size * count for count in grid.shape)
    widen_for_numbers(grid, width)


def widen_for_numbers(grid: TileGrid, max_width: float) -> None:
    """Widen `grid` until its numbers fit, if its elements are high enough for them and `max_width` allows it."""
    rows, columns = grid.shape
    if (
        grid.height / rows >= _MIN_NUMBERED_SIZE
        and columns * (grid.text_width * MIN_FONT_SIZE + TEXT_MARGIN) <= max_width
    ):
        grid.width = max(
            grid.width, min(columns * _get_number_width(grid, _get_font_size(grid.height / rows)), max_width)
        )

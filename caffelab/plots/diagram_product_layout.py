"""Lays out a diagram's panels as a matrix product is written.

The top row has the slots source, right and sink, and the bottom row has left and result.
"""

from .diagram_grid import TITLE_HEIGHT, TileGrid
from .diagram_layout import (
    GAP,
    MAX_ELEMENT_SIZE,
    MIN_BIAS_WIDTH,
    DiagramLayout,
    fit_maps,
    get_stack_height,
    widen_for_numbers,
)

_GUTTER = 26
_ARROW_HEIGHT = 14


class ProductLayout(DiagramLayout):
    """The layout of a diagram with im2col. A row on the left and a column above meet at their result."""

    def list_operators(self) -> list[tuple[float, float, str]]:
        """Return (x, y, symbol) of the arrows from the maps to their matrix, and from the result to its maps."""
        if self.is_stacked:
            return []
        source, right, result = (self._get_grids(slot)[0] for slot in ("source", "right", "result"))
        operators = [(right.x - _GUTTER / 2, *_align_arrow(source, right))]
        if self.diagram.flow != "outer":
            sink = self._get_grids("sink")[0]
            operators.append((sink.x - _GUTTER / 2, *_align_arrow(result, sink)))
        return operators

    def _list_stacked_rows(self) -> list[list[TileGrid]]:
        operands = self._get_grids("source") + self._get_grids("left")
        return [operands, self._get_grids("right"), self._get_grids("result"), self._get_grids("sink")]

    def _lay_out_uniform(self, element_size: int, font_size: int, height: int) -> tuple[float, float]:
        def resize(grid: TileGrid, maps_per_row: int = 1) -> None:
            self._resize(grid, element_size, font_size, maps_per_row)

        for grid in self.grids:
            resize(grid)
        left = sum(grid.outer_width + GAP for grid in self._get_grids("left"))
        above = height - get_stack_height(self._get_grids("left")[:1])
        for grid in self._get_grids("source"):
            resize(grid, int(left // (self._get_element_width(grid, element_size, font_size) * grid.pitch[1])))
        for column, available in ((self._get_grids("source"), above), (self._get_grids("sink"), height)):
            while get_stack_height(column) > available and (
                crowded := [s for s in column if s.maps_per_row < len(s.panel.values)]
            ):
                tallest = max(crowded, key=lambda grid: grid.height)
                resize(tallest, tallest.maps_per_row + 1 + tallest.maps_per_row // 4)
        return self._arrange()

    def _lay_out_stretched(self, height: int) -> None:
        self.height = height
        for grid in self.grids:
            grid.width = MIN_BIAS_WIDTH * (grid.panel.panel_type == "bias")
        sources, sinks, maps_width = (
            self._get_grids("source"),
            self._get_grids("sink"),
            (self.width - 2 * _GUTTER) * 0.27,
        )
        side = max(
            maps_width,
            sum(grid.outer_width + GAP for grid in self._get_grids("left")),
            *(grid.outer_width for grid in sources),
        )
        far_side = max([maps_width * any(grid.panel.is_maps for grid in sinks), *(grid.outer_width for grid in sinks)])
        middle = max(self.width - side - _GUTTER - (far_side + _GUTTER) * bool(sinks), 60)
        (right,), (result,) = self._get_grids("right"), self._get_grids("result")
        inner = self.height - 2 * TITLE_HEIGHT - GAP
        below = min(
            inner * min(max(result.shape[0] / (result.shape[0] + right.shape[0]), 0.36), 0.56),
            result.shape[0] * MAX_ELEMENT_SIZE,
        )
        biases = [grid for grid in self._get_grids("left") if grid.panel.panel_type == "bias"]
        for grid in self.grids:
            match grid.panel.slot:
                case "source":
                    available = (side, (inner - below + TITLE_HEIGHT + GAP) / len(sources) - TITLE_HEIGHT - GAP)
                case "sink":
                    available = (far_side, (self.height + GAP) / len(sinks) - TITLE_HEIGHT - GAP)
                case "left":
                    available = (side - sum(bias.outer_width + GAP for bias in biases), below)
                case slot:
                    available = (middle, below if slot == "result" else inner - below)
            if grid.panel.is_maps:
                fit_maps(grid, *available)
            else:
                grid.width, grid.height = (
                    min(max_size, count * MAX_ELEMENT_SIZE) for max_size, count in zip(available, grid.shape[::-1])
                )
                if grid.panel.panel_type == "bias":
                    grid.width, grid.height = MIN_BIAS_WIDTH, min(grid.height, below)
                elif grid.panel.slot == "left":
                    widen_for_numbers(grid, available[0])
        self._arrange()

    def _arrange(self) -> tuple[float, float]:
        (right,), (result,) = self._get_grids("right"), self._get_grids("result")
        sources, lefts, sinks = self._get_grids("source"), self._get_grids("left"), self._get_grids("sink")
        left_width = sum(grid.outer_width + GAP for grid in lefts) - GAP
        right.x = result.x = max(left_width, *(grid.outer_width for grid in sources)) + _GUTTER
        result.y = max(get_stack_height(sources) if lefts else 0, get_stack_height([right])) + GAP + TITLE_HEIGHT
        right.y = TITLE_HEIGHT if not lefts else result.y - TITLE_HEIGHT - GAP - right.height
        x = result.x - _GUTTER - left_width
        for grid in lefts:
            grid.x, grid.y, x = x, result.y, x + grid.outer_width + GAP
        bottom = max(
            result.y + result.height,
            get_stack_height(sinks),
            get_stack_height(sources),
            *(s.y + s.height for s in lefts),
        )
        sink_x = result.x + max(right.outer_width, result.outer_width) + _GUTTER
        source_x = result.x - _GUTTER - max(grid.outer_width for grid in sources)
        for column, x, y in (
            (sources, source_x, 0.0),
            (sinks, sink_x, max(result.y + result.height - get_stack_height(sinks), 0)),
        ):
            for grid in column:
                grid.x, grid.y = x, y + TITLE_HEIGHT
                y += TITLE_HEIGHT + grid.height + GAP
        return max(grid.x + grid.outer_width for grid in self.grids), bottom


def _align_arrow(source: TileGrid, target: TileGrid) -> tuple[float, str]:
    """Return the y and the symbol of an arrow from `source` to `target`. It is diagonal if their rows don't overlap."""
    top, bottom = max(source.y, target.y), min(source.y + source.height, target.y + target.height)
    if bottom - top >= min(_ARROW_HEIGHT, source.height, target.height) - 1e-6:
        return (top + bottom) / 2, "→"
    if source.y < target.y:
        return source.y + source.height - _ARROW_HEIGHT / 2, "↘"
    return source.y + _ARROW_HEIGHT / 2, "↗"

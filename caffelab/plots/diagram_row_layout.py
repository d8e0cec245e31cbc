"""Lays out a diagram's panels in one row: input, kernels, output."""

from math import ceil, sqrt

from .diagram_grid import TITLE_HEIGHT, TileGrid
from .diagram_layout import GAP, MIN_BIAS_WIDTH, Concession, DiagramLayout, fit_maps, get_stack_height

_GUTTER = 52
_MAX_PHONE_WIDTH = 470
_MIN_TOUCH_SIZE = 24  # pixels of an element that a finger can select


class RowLayout(DiagramLayout):
    """The layout of a diagram without im2col. Its columns are the input, the other operands, and the results."""

    operator_size = 24
    stacked_operator_width = 34
    element_sizes = range(46, 14, -1)  # Below these, the kernels keep a size of their own.
    comfortable_size = 28

    def _create_grids(self) -> list[TileGrid]:
        grids = sorted(super()._create_grids(), key=lambda grid: grid.panel.panel_type == "bias")
        first, *operands = (grid for grid in grids if not grid.panel.is_result)
        self._columns = list(filter(None, ([first], operands, [grid for grid in grids if grid.panel.is_result])))
        return grids

    def list_operators(self) -> list[tuple[float, float, str]]:
        """Return a star for cross-correlation, and an ampersand for the passes that are not one."""
        is_plain = self.diagram.flow == "unfold"
        operators = ["⋆" if is_plain else "&", "=" if is_plain else "→"] if len(self._columns) == 3 else ["→"]
        if self.is_stacked:
            signs = zip((column[0] for column in self._columns[1:]), operators)
            return [(grid.x - self.stacked_operator_width / 2, grid.y + grid.height / 2, sign) for grid, sign in signs]
        middle = (self.height + TITLE_HEIGHT) / 2
        return [(column[0].x - _GUTTER / 2, middle, sign) for column, sign in zip(self._columns[1:], operators)]

    def _lay_out_numbers(self, extra_height: int, concession: Concession) -> bool:
        """On a phone, stack the panels if only that keeps the elements at `_MIN_TOUCH_SIZE` or more."""
        if concession == "arrangement" and self.width <= _MAX_PHONE_WIDTH:
            if self._fit_uniform(_MIN_TOUCH_SIZE, extra_height):
                return True
            for size, font_size in self._iterate_sizes(_MIN_TOUCH_SIZE):
                width, height = self._stack(size, font_size, self.width)
                if size <= self.comfortable_size and width <= self.width and height <= self.height + extra_height:
                    self.is_stacked, self.height = True, 0
                    self._center(width, height)
                    return True
        return super()._lay_out_numbers(extra_height, concession)

    def _list_stacked_rows(self) -> list[list[TileGrid]]:
        return [[grid for column in self._columns[:-1] for grid in column], self._columns[-1]]

    def _lay_out_uniform(self, element_size: int, font_size: int, height: int) -> tuple[float, float]:
        for grid in self.grids:
            count, rows, _ = grid.panel.values.shape
            maps_per_row = 1 if count * (rows + 1) * element_size <= height else ceil(sqrt(count))
            if grid.panel.panel_type == "kernels" and (channels := self.diagram.example.params[0].shape[1]) > 1:
                maps_per_row = channels  # A filter is a row.
            self._resize(grid, element_size, font_size, maps_per_row)
        return self._arrange()

    def _lay_out_stretched(self, height: int) -> None:
        fractions = (0.39, 0.22, 0.39) if len(self._columns) == 3 else (0.5, 0.5)
        for column, fraction in zip(self._columns, fractions):
            weights = [1 if grid.panel.is_maps else 0.3 for grid in column]
            for grid, weight in zip(column, weights):
                available = (height + GAP) * weight / sum(weights) - TITLE_HEIGHT - GAP
                fit_maps(grid, fraction * (self.width - _GUTTER * (len(fractions) - 1)), available)
                grid.width = grid.width if grid.panel.is_maps else MIN_BIAS_WIDTH
        self._center(*self._arrange())

    def _arrange(self) -> tuple[float, float]:
        x, height = 0.0, max(map(get_stack_height, self._columns))
        for column in self._columns:
            y = (height - get_stack_height(column)) // 2
            for grid in column:
                grid.x, grid.y, y = x, y + TITLE_HEIGHT, y + TITLE_HEIGHT + grid.height + GAP
            x += max(grid.outer_width for grid in column) + _GUTTER
        return x - _GUTTER, height

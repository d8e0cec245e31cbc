"""The dependencies between the elements of a diagram.

Every pass is a sum of products, one for each filter, row of the column matrix and window position.
Two elements are related if they occur in the same product.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from .diagram import Diagram
from .panel import Panel, PanelType

ElementIndex = tuple[int, int, int]  # map, row and column in a panel
Region = tuple[range, range, range]


class Products(NamedTuple):
    """A Cartesian product of indices. `rows` is one row or whole channels, and `positions` is one or all."""

    filters: range
    rows: range
    positions: range


def _make_range(index: int) -> range:
    return range(index, index + 1)


def _make_region(element: ElementIndex) -> Region:
    return _make_range(element[0]), _make_range(element[1]), _make_range(element[2])


class Dependencies:
    """Finds the regions of a diagram's panels that are related to an element or to a window position."""

    def __init__(self, diagram: Diagram) -> None:
        example = diagram.example
        self.diagram, self.window = diagram, diagram.window
        self.filters, *self.grid = example.grid_shape
        self.rows = example.image_shape[0] * self.window.taps
        self.group_filters, self.group_rows = self.filters // example.groups, self.rows // example.groups
        self.positions = range(diagram.position_count)
        self._shown_panels = {panel.panel_type: panel for panel in diagram.panels}
        # A deconvolution's bias belongs to its output, which is the image.
        self.biased_panel_types: tuple[PanelType, ...] = ("image",) if diagram.is_deconvolution else ("grid", "matrix")

    def find_element_regions(self, panel: Panel, element: ElementIndex) -> dict[str, list[Region]]:
        """Return, by panel name, the regions that are related to `element` of `panel`."""
        is_pixel = panel.panel_type in ("image", "coverage", "forward_input")  # Its image region is set below.
        regions = self._find_regions(list(self.iterate_products(panel, element)), with_image=not is_pixel)
        panels = self.diagram.panels_by_type
        if panel.panel_type == "coverage":
            regions["image"] = [(range(len(panels["image"].values)), _make_range(element[1]), _make_range(element[2]))]
        elif panel.panel_type == "image":
            regions["coverage"] = [(_make_range(0), _make_range(element[1]), _make_range(element[2]))]
        if panel.panel_type in ("image", "forward_input"):  # They have the same indices.
            regions["image"] = regions["forward_input"] = [_make_region(element)]
        elif panel.panel_type == "coverage":
            regions["forward_input"] = regions["image"]
        if panel.panel_type == "bias":
            for panel_type in self.biased_panel_types:
                _, height, width = panels[panel_type].values.shape
                maps = (
                    (_make_range(0), _make_range(element[1]))
                    if panel_type == "matrix"
                    else (_make_range(element[1]), range(height))
                )
                regions[panel_type] = [(*maps, range(width))]
        elif panel.panel_type in self.biased_panel_types:
            regions["bias"] = [
                (
                    _make_range(0),
                    _make_range(element[1] if panel.panel_type == "matrix" else element[0]),
                    _make_range(0),
                )
            ]
        regions[panel.panel_type] = [_make_region(element)]
        return {
            panels[panel_type].name: panel_regions
            for panel_type, panel_regions in regions.items()
            if panel_type in self._shown_panels
        }

    def find_position_regions(self, position: int) -> dict[str, list[Region]]:
        """Return, by panel name, the regions that the window reads and writes at `position`."""
        regions, panels = (
            self._find_regions([Products(range(self.filters), range(self.rows), _make_range(position))]),
            self.diagram.panels_by_type,
        )
        return {
            panels[panel_type].name: panel_regions
            for panel_type, panel_regions in regions.items()
            if panel_type not in ("weights", "kernels")
        }

    def iterate_products(self, panel: Panel, element: ElementIndex) -> Iterator[Products]:
        """Yield the products in which `element` of `panel` occurs."""
        index, row_index, column_index = (element[0], element[2], element[1]) if panel.transposed else element
        match panel.panel_type:
            case "image" | "coverage" | "forward_input":
                channels = (
                    range(self.rows // self.window.taps) if panel.panel_type == "coverage" else _make_range(index)
                )
                for channel, (tap, position) in product(channels, self.find_covering_windows(row_index, column_index)):
                    row = channel * self.window.taps + tap
                    if panel.panel_type == "coverage" or self._is_routed(row, position):
                        yield Products(self._get_group_filters(row), _make_range(row), _make_range(position))
            case "columns" if self._is_routed(row_index, column_index):
                yield Products(self._get_group_filters(row_index), _make_range(row_index), _make_range(column_index))
            case "weights":
                yield Products(
                    _make_range(row_index), _make_range(self._get_group_rows(row_index)[column_index]), self.positions
                )
            case "kernels":
                filter_index, channel = divmod(index, self.group_rows // self.window.taps)
                column = channel * self.window.taps + row_index * self.window.kernel[1] + column_index
                yield Products(
                    _make_range(filter_index), _make_range(self._get_group_rows(filter_index)[column]), self.positions
                )
            case "matrix":
                yield self._get_window_products(row_index, column_index)
            case "grid" | "rounded" if row_index < self.grid[0] and column_index < self.grid[1]:
                yield self._get_window_products(index, row_index * self.grid[1] + column_index)

    def find_covering_windows(self, y: int, x: int) -> list[tuple[int, int]]:
        """Return (kernel offset, window position) for each window that covers (`y`, `x`) of the padded image."""
        window, matches = self.window, []
        for coordinate, kernel, stride, dilation, count in zip(
            (y, x), window.kernel, window.stride, window.dilation, self.grid
        ):
            starts = ((tap, *divmod(coordinate - tap * dilation, stride)) for tap in range(kernel))
            matches.append([(tap, position) for tap, position, rest in starts if not rest and 0 <= position < count])
        return [(ky * window.kernel[1] + kx, oy * self.grid[1] + ox) for (ky, oy), (kx, ox) in product(*matches)]

    def _get_window_products(self, filter_index: int, position: int) -> Products:
        rows = self._get_group_rows(filter_index)
        return Products(
            _make_range(filter_index), self._get_argmax_row(filter_index, position) or rows, _make_range(position)
        )

    def _get_argmax_row(self, channel: int, position: int) -> range | None:
        """Return the only row that contributes in MAX pooling's backward pass, or None in any other pass."""
        argmax_indices = self.diagram.argmax_indices
        if argmax_indices is None or self.diagram.flow == "unfold":
            return None
        return _make_range(channel * self.window.taps + int(argmax_indices[channel, position]))

    def _is_routed(self, row: int, position: int) -> bool:
        return row in (self._get_argmax_row(row // self.window.taps, position) or _make_range(row))

    def _get_group_filters(self, row: int) -> range:
        first = row // self.group_rows * self.group_filters
        return range(first, first + self.group_filters)

    def _get_group_rows(self, filter_index: int) -> range:
        first = filter_index // self.group_filters * self.group_rows
        return range(first, first + self.group_rows)

    def _find_regions(self, all_products: list[Products], with_image: bool = True) -> dict[PanelType, list[Region]]:
        regions: dict[PanelType, dict[Region, None]] = {}
        for filters, rows, positions in all_products:
            ys, xs = (
                map(_make_range, divmod(positions.start, self.grid[1]))
                if len(positions) == 1
                else map(range, self.grid)
            )
            parts: dict[PanelType, Region] = {"grid": (filters, ys, xs)}
            if with_image:
                parts["image"] = self._get_image_region(rows, ys, xs)
            if self.diagram.unfolded:
                first = rows.start % self.group_rows
                parts["columns"] = (range(1), rows, positions)
                parts["weights"] = (range(1), filters, range(first, first + min(len(rows), self.group_rows)))
                parts["matrix"] = (range(1), filters, positions)
            if "kernels" in self.diagram.panels_by_type:
                parts["kernels"] = self._get_kernel_region(filters, rows)
            if "forward_input" in self.diagram.panels_by_type:  # The whole window decides which element is selected.
                taps = self.window.taps
                window_rows = range(rows.start // taps * taps, (rows[-1] // taps + 1) * taps)
                parts["forward_input"] = self._get_image_region(window_rows, ys, xs)
            other = self.diagram.panels_by_type.get("rounded")
            if other and ys.stop <= other.values.shape[1] and xs.stop <= other.values.shape[2]:
                parts["rounded"] = parts["grid"]
            for panel_type, region in parts.items():
                if panel := self._shown_panels.get(panel_type):
                    key = (region[0], region[2], region[1]) if panel.transposed else region
                    regions.setdefault(panel_type, {})[key] = None
        return {panel_type: list(panel_regions) for panel_type, panel_regions in regions.items()}

    def _get_kernel_region(self, filters: range, rows: range) -> Region:
        kernel, taps = self.window.kernel, self.window.taps
        channels = self.group_rows // taps
        if len(rows) > 1:
            return range(filters.start * channels, filters.stop * channels), range(kernel[0]), range(kernel[1])
        channel, tap = divmod(rows.start % self.group_rows, taps)
        y, x = divmod(tap, kernel[1])
        return (
            range(filters.start * channels + channel, filters.stop * channels, channels),
            _make_range(y),
            _make_range(x),
        )

    def _get_image_region(self, rows: range, ys: range, xs: range) -> Region:
        window, axes = self.window, []
        taps = (
            map(_make_range, divmod(rows.start % window.taps, window.kernel[1]))
            if len(rows) == 1
            else map(range, window.kernel)
        )
        for tap, position, stride, dilation in zip(taps, (ys, xs), window.stride, window.dilation):
            start = position.start * stride + tap.start * dilation
            count, step = (len(tap), dilation) if len(tap) > 1 else (len(position), stride)
            axes.append(range(start, start + (count - 1) * step + 1, step if count > 1 else 1))
        return range(rows.start // window.taps, rows[-1] // window.taps + 1), axes[0], axes[1]

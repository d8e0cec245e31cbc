"""The view state of ConvExplorer, the highlights of each element and window position, and the same as a frame."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from ..analysis.im2col import captions, remarks
from ..analysis.im2col.dependencies import Dependencies, ElementIndex, Region
from ..analysis.im2col.derivation import derive_element, pose_question
from ..analysis.im2col.diagram import FORWARD, MAX_SMALL_ELEMENTS, Diagram, list_modes
from ..analysis.im2col.equation import Derivation
from ..analysis.im2col.number_text import format_elements, get_rounding_interval
from ..analysis.im2col.panel import Panel
from ..arrays import Array
from .diagram_grid import Patch, TileGrid, get_signed_palette, iterate_rectangles
from .diagram_layout import Concession, DiagramLayout
from .diagram_product_layout import ProductLayout
from .diagram_row_layout import RowLayout
from .diagram_shapes import Frame
from .view_state import ViewState

_BATCH_SIZE = 100  # small enough not to delay a slider's request
_INITIAL_BATCH_SIZE = 330
_TEXTS_PER_HIGHLIGHT = 100  # as many partial sums take about as long to format as one highlight
_MAX_PATCH_TEXTS = 10_000  # More elements than this are too small on screen for numbers.


class DiagramViewState:
    """What a laid-out diagram shows. An element's key is "panel:map:row:column", and a position's "play:position"."""

    def __init__(
        self, diagram: Diagram, width: int, height: int, extra_height: int = 0, concession: Concession = "arrangement"
    ) -> None:
        layout_class = ProductLayout if diagram.unfolded else RowLayout
        layout: DiagramLayout = layout_class(diagram, width, height, extra_height, concession)
        self.layout, self.diagram = layout, diagram
        self.dependencies = Dependencies(self.diagram)
        self.grids = {grid.panel.name: grid for grid in layout.grids}
        # If so, every highlight is prefetched, so that hovering and playback need no kernel.
        self.is_small = self.diagram.element_count <= MAX_SMALL_ELEMENTS
        # Forward, the rings of MAX pooling are the answers. Backward, they are given.
        self._quiz_hides_rings = self.diagram.mode == FORWARD

    def serialize_layout(self, with_all_texts: bool = False) -> ViewState:
        """Return the part of the view state that depends on the view's size. The highlights do not.

        `with_all_texts` adds the numbers that only zooming shows.
        """
        layout = self.layout
        return {
            **{name: getattr(layout, name) for name in ("width", "height", "scale", "is_crowded", "operator_size")},
            "grids": [self._serialize_grid(grid, with_all_texts) for grid in layout.grids],
            "operators": layout.list_operators(),
        }

    def serialize_content(self) -> ViewState:
        """Return the rest of the view state, except the highlights."""
        diagram = self.diagram
        all_remarks = remarks.list_remarks(diagram)
        centre = (0, *(count // 2 for count in self.dependencies.grid))
        return {
            "mode": diagram.mode,
            "modes": list_modes(diagram.example),
            "result_name": "output" if diagram.mode == FORWARD else diagram.mode,
            "has_partial_sums": diagram.shows_partial_sums and diagram.flow != "unfold",
            "position_count": diagram.position_count,
            "grid_width": self.dependencies.grid[1],
            "equation": captions.format_equation(diagram),
            "formula": captions.format_size_formula(diagram),
            "remarks": all_remarks,
            "quiz_remarks": [text for text in all_remarks if text != remarks.RING_REMARK or not self._quiz_hides_rings],
            "quiz_hides_rings": self._quiz_hides_rings,
            "code": captions.annotate_source(diagram),
            "centre_key": format_key(diagram.panels_by_type["grid"], centre),
        }

    def get_patch(self, name: str, rows: range, columns: range) -> ViewState:
        """Return the part of the grid `name` that a zoomed view shows."""
        grid = self.grids[name]
        with_texts = rows.step == columns.step == 1 and len(rows) * len(columns) <= _MAX_PATCH_TEXTS
        return _serialize_patch(grid, grid.get_patch(rows, columns), with_texts)

    def get_highlight_batch(self, start: int, count: int = _BATCH_SIZE) -> ViewState:
        """Return up to `count` prefetched highlights from index `start`, and the index of the next batch or None."""
        highlights: dict[str, ViewState] = {}
        cost = 0.0
        for key in islice(self.iterate_keys(), start, None) if self.is_small else ():
            if cost >= count:
                return {"highlights": highlights, "next": start + len(highlights)}
            highlights[key] = highlight = self.get_highlight(key)
            partial_sum_count = sum(len(levels) // 2 for levels, _ in highlight.get("partial_sums", {}).values())
            cost += 1 + (10 * len(highlight.get("stages", ())) + partial_sum_count) // _TEXTS_PER_HIGHLIGHT
        return {"highlights": highlights, "next": None}

    def get_initial_highlights(self, is_dragging: bool) -> ViewState:
        """Return the batch that is sent with the view state, in case the kernel is busy afterwards."""
        return self.get_highlight_batch(0, 1 if is_dragging else _INITIAL_BATCH_SIZE)

    def get_highlight(self, key: str) -> ViewState:
        """Return what the view shows for an element or a window position."""
        if not key.startswith("play:"):
            panel, element = self.parse_key(key)
            regions = self.dependencies.find_element_regions(panel, element)
            return self._describe_element(panel, element, regions) | self._list_twins(panel, regions)
        position = int(key.removeprefix("play:"))
        panel, element = self._get_played_element(position)
        partial_sums = {  # Strings, since ipywidgets searches each item of a list for buffers.
            name: (self.grids[name].compute_levels(values).tobytes().hex(), " ".join(format_elements(values)))
            for name, values in self.diagram.compute_partial_sums(position + 1).items()
        }
        highlight = self._describe_element(panel, element, self.dependencies.find_position_regions(position))
        return highlight | {"element": format_key(panel, element), "partial_sums": partial_sums}

    def parse_key(self, key: str) -> tuple[Panel, ElementIndex]:
        name, index, row, column = key.split(":")
        return self.diagram.get_panel(name), (int(index), int(row), int(column))

    def derive_element(self, panel: Panel, element: ElementIndex, position: int | None) -> Derivation:
        """Return the derivation of the value that `element` shows while playback is at `position`."""
        derivation = derive_element(self.dependencies, panel, element)
        if position is None or not derivation.term_positions:
            return derivation
        return derivation.truncate(
            position, float(self.diagram.compute_partial_sums(position + 1)[panel.name][element])
        )

    def build_frame(self, pinned: str, position: int | None, revealed: list[str] | None) -> Frame:
        """Return the displayed state for an export. `revealed` lists the unmasked elements of a quiz, or is None."""
        diagram, grid_width = self.diagram, self.dependencies.grid[1]
        highlights: dict[str, list[Region]] = {}
        subject, values, hidden, masked = None, {}, {}, {} if revealed is None else self._compute_masks(revealed)
        if position is not None:
            subject, highlights = self._get_played_element(position), self.dependencies.find_position_regions(position)
            values = diagram.compute_partial_sums(position + 1)
            filled = [panel for panel in diagram.panels if panel.fill_axis]
            hidden = {panel.name: _get_window_positions(panel, grid_width) > position for panel in filled}
        if pinned:
            subject = self.parse_key(pinned)
            highlights = self.dependencies.find_element_regions(*subject)
        if subject is None:
            lines = [captions.format_equation(diagram), *captions.format_size_formula(diagram)]
            lines.append(remarks.describe_empty_windows(diagram))
        elif subject[0].name in masked and masked[subject[0].name][subject[1]]:
            derivation = derive_element(self.dependencies, *subject)
            lines = [str(pose_question(diagram, subject[0], derivation, derivation.caption))]
        else:
            lines = [str(self.derive_element(*subject, position))]
        if masked:  # A handout has no sliders or notes to give the settings and conventions.
            lines = [captions.describe_operation(diagram), *lines, remarks.describe_conventions(diagram)]
        caption = "\n".join(dict.fromkeys(lines))
        return Frame(highlights, caption, values, hidden, masked, bool(masked) and self._quiz_hides_rings)

    def _compute_masks(self, revealed: list[str]) -> dict[str, Array]:
        masks = {panel.name: np.ones(panel.values.shape, bool) for panel in self.diagram.panels if panel.is_result}
        for panel, element in map(self.parse_key, revealed):
            if panel.is_result:
                masks[panel.name][element] = False
        return masks

    def _describe_element(self, panel: Panel, element: ElementIndex, regions: dict[str, list[Region]]) -> ViewState:
        derivation = derive_element(self.dependencies, panel, element)
        caption = derivation.caption
        highlight: ViewState = {
            "rectangles": {name: list(iterate_rectangles(parts)) for name, parts in regions.items()},
            "derivation": caption,
        }
        if panel.is_result:
            question = pose_question(self.diagram, panel, derivation, caption)
            if (question.expansion, question.remark) != (caption.expansion, caption.remark):
                highlight["question"] = (question.expansion, question.remark)
        if derivation.full_result:
            highlight |= {"exact": derivation.full_result, "answer": get_rounding_interval(caption.result)}
        if derivation.term_positions:
            highlight["stages"] = list(derivation.iterate_stages())
        return highlight

    def _list_twins(self, panel: Panel, regions: dict[str, list[Region]]) -> ViewState:
        """Return the keys of the other results that are the same window's sum, which one answer reveals too."""
        outputs = [p for p in self.diagram.panels if p.is_result and p.panel_type in ("matrix", "grid", "rounded")]
        if not any(other is panel for other in outputs):
            return {}
        others = [other for other in outputs if other is not panel and other.name in regions]
        return {"twins": [format_key(other, tuple(axis.start for axis in regions[other.name][0])) for other in others]}

    def iterate_keys(self) -> Iterator[str]:
        """Yield every key, in the order of prefetching."""
        yield from (f"play:{position}" for position in range(self.diagram.position_count))
        for panel in sorted(self.diagram.panels, key=lambda panel: panel.panel_type == "columns"):
            yield from (f"{panel.name}:{i}:{y}:{x}" for i, y, x in np.ndindex(panel.values.shape))

    def _get_played_element(self, position: int) -> tuple[Panel, ElementIndex]:
        """Return the first filter's element at `position`."""
        return self.diagram.panels_by_type["grid"], (0, *divmod(position, self.dependencies.grid[1]))

    def _serialize_grid(self, grid: TileGrid, with_texts: bool) -> ViewState:
        panel = grid.panel
        return {
            **{name: getattr(panel, name) for name in ("name", "title", "shape", "is_result", "is_maps", "fill_axis")},
            **{
                name: getattr(grid, name)
                for name in ("x", "y", "width", "height", "pitch", "maps_per_row", "font_size")
            },
            "grid_shape": grid.shape,
            "maps": panel.values.shape,
            "dividers": self.layout.list_dividers(panel),
            "palette": get_signed_palette(self.diagram.is_intensity(panel)).tobytes(),
            "overview": _serialize_patch(grid, grid.overview, with_texts or grid.font_size > 0),
        }


def format_key(panel: Panel, element: tuple[int, ...]) -> str:
    return ":".join(map(str, (panel.name, *element)))


def _serialize_patch(grid: TileGrid, patch: Patch, with_texts: bool) -> ViewState:
    return {
        "rows": [patch.rows.start, len(patch.rows), patch.rows.step],
        "columns": [patch.columns.start, len(patch.columns), patch.columns.step],
        "levels": grid.compute_levels(patch.values).tobytes(),
        "flags": patch.flags.tobytes(),
        "texts": patch.format_texts() if with_texts else None,
    }


def _get_window_positions(panel: Panel, grid_width: int) -> Array:
    y, x = np.arange(panel.values.shape[1])[:, None], np.arange(panel.values.shape[2])
    return np.broadcast_to({"both": y * grid_width + x, "rows": y, "columns": x}[panel.fill_axis], panel.values.shape)

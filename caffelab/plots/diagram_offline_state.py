"""The view states of ConvExplorer for a page with no kernel: every pass, highlight and number, for several widths."""

from contextlib import suppress

from ..analysis.im2col.diagram import MAX_SMALL_ELEMENTS, Diagram, list_modes
from ..errors import CaffeLabError
from .diagram_grid import MAX_OVERVIEW_ELEMENTS
from .diagram_view_state import DiagramViewState
from .view_state import ViewState

_WIDTHS = (1000, 860, 760, 660, 560, 470, 400, 345, 320, 290)  # pixels, in descending order


def build_offline_view_states(
    diagram: Diagram, title: str, height: int, extra_height: int
) -> dict[str, dict[str, ViewState]]:
    """Return the view states of `diagram`'s example by mode, and then by form: "im2col" or "plain".

    Another pass or form is left out if it is too large. Raise CaffeLabError if `diagram` itself is.
    """
    if not _is_complete(diagram):
        raise CaffeLabError(
            f"A page holds at most {MAX_OVERVIEW_ELEMENTS:,} elements of a pass, and this one has "
            f"{diagram.element_count:,}. Use im2col=False, a smaller size= for a photo, or a crop of a real layer "
            "as ConvExplorer(input=..., weights=...). Or export .png or .gif."
        )
    example, diagrams = diagram.example, list[Diagram]()
    for mode in list_modes(example):
        with suppress(CaffeLabError):  # A real layer may have no top diff.
            diagrams += filter(_is_complete, [Diagram(example, mode, diagram.unfolded)])
    modes = [other.mode for other in diagrams]
    other_forms = [Diagram(example, mode, not diagram.unfolded) for mode in modes]
    # The matrices of a large example would multiply the page's size and export time, unrequested.
    is_small = diagram.unfolded or all(other.element_count <= MAX_SMALL_ELEMENTS for other in other_forms)
    if can_toggle_im2col := is_small and all(map(_is_complete, other_forms)):
        diagrams += other_forms
    common = {"modes": modes, "title": title, "is_offline": True, "can_toggle_im2col": can_toggle_im2col}
    view_states: dict[str, dict[str, ViewState]] = {mode: {} for mode in modes}
    for other in diagrams:
        form = "im2col" if other.unfolded else "plain"
        view_states[other.mode][form] = _build_view_state(other, height, extra_height) | common
    return view_states


def _is_complete(diagram: Diagram) -> bool:
    """Return whether no overview of `diagram` is subsampled."""
    return diagram.element_count <= MAX_OVERVIEW_ELEMENTS


def _build_view_state(diagram: Diagram, height: int, extra_height: int) -> ViewState:
    """Return the view state for the greatest width. Each of its `layouts` has what differs from that at one width."""
    states = [DiagramViewState(diagram, width, height, extra_height) for width in _WIDTHS]
    widest = states[0].serialize_layout(with_all_texts=True)
    layouts = []
    for width, state in zip(_WIDTHS, states):
        layout = state.serialize_layout(with_all_texts=True)
        layout["grids"] = [
            {name: value for name, value in grid.items() if value != widest_grid[name]}
            for grid, widest_grid in zip(layout["grids"], widest["grids"])
        ]
        layouts.append(layout | {"min_width": width})
    highlights = {key: states[0].get_highlight(key) for key in states[0].iterate_keys()}
    return widest | states[0].serialize_content() | {"layouts": layouts, "highlights": highlights, "sandbox": None}

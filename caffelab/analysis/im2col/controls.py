"""The sandbox's controls: its sliders, and the panels whose elements can be typed in."""

from typing import Any

import numpy as np

from ...arrays import format_shape
from .arguments import PAIR_SETTINGS, SLIDER_RANGES
from .dependencies import ElementIndex
from .diagram import Diagram
from .panel import Panel
from .sandbox import KINDS, PRESETS, Sandbox

_ARRAYS_BY_PANEL = {
    "input": "input",
    "weights": "weights",
    "kernels": "weights",
    "bias": "bias",
    "top diff": "top_diff",
}


def describe_controls(sandbox: Sandbox, diagram: Diagram, is_rectangular: bool) -> dict[str, Any]:
    """Return the state of the controls. With `is_rectangular`, height and width have separate sliders."""
    sliders = []
    for name in sandbox.list_sliders():
        value = getattr(sandbox, name)
        sizes = value if name in PAIR_SETTINGS else (value,)
        parts = [(0,), (1,)] if name in PAIR_SETTINGS and (is_rectangular or len(set(sizes)) > 1) else [(0, 1)]
        tracks = [
            {"axes": axes, "value": sizes[axes[0]], "allowed": sandbox.list_allowed_values(name, axes)}
            for axes in parts
        ]
        text = format_shape(sizes[: len(parts)])
        sliders.append({"name": name, "text": text, "range": SLIDER_RANGES[name], "tracks": tracks})
    return {
        "kind": sandbox.kind,
        "kinds": KINDS,
        "presets": list(PRESETS),
        "rectangular": is_rectangular,
        "round_mode": sandbox.round_mode if sandbox.is_pooling else None,
        "sliders": sliders,
        "editable": [panel.name for panel in diagram.panels if panel.name in _ARRAYS_BY_PANEL],
    }


def set_panel_element(sandbox: Sandbox, panel: Panel, element: ElementIndex, text: str) -> Sandbox:
    """Return a copy of `sandbox` in which `element` of `panel` is the number or fraction in `text`."""
    index, row, column = element
    if panel.panel_type in ("image", "forward_input"):
        row, column = row - sandbox.pad[0], column - sandbox.pad[1]
    if panel.transposed:
        row, column = column, row
    array_index: tuple[int, ...] = (index, row, column) if panel.is_maps else (row,)
    if panel.name == "weights":
        array_index += tuple(map(int, np.unravel_index(column, sandbox.get_shapes()["weights"][1:])))
    elif panel.name == "kernels":
        array_index = (*divmod(index, sandbox.get_shapes()["weights"][1]), row, column)
    return sandbox.set_element(_ARRAYS_BY_PANEL[panel.name], array_index, text)

"""Detects the views and nets that running a notebook cell again has replaced.

A saved notebook refers to a view by its model ID, so after a reload the page would reconnect to a replaced view. Such a
view is therefore disconnected: the page shows its static preview, and it is freed unless a variable refers to it.
"""

import gc
from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import ipywidgets
from IPython import get_ipython
from ipywidgets.widgets.widget import _instances as open_widgets

from ..net.net import Net


class DisplayRegistry:
    """Records which cells display each view, and disconnects a view when the last of them no longer does."""

    def __init__(self) -> None:
        self._new_displays: WeakSet[ipywidgets.Widget] = WeakSet()  # since a cell last began or ended
        # None stands for a display outside any cell, or by a front end that sends no IDs. It is never removed.
        self._cell_ids: WeakKeyDictionary[ipywidgets.Widget, set[str | None]] = WeakKeyDictionary()
        self._disconnected: WeakSet[ipywidgets.Widget] = WeakSet()

    def register_display(self, view: ipywidgets.Widget) -> None:
        """Record that the running cell displays `view`. If it was disconnected, connect it under a new model ID."""
        for widget in _iterate_widgets(view):
            if widget in self._disconnected:
                self._disconnected.remove(widget)
                vars(widget).pop("_repr_mimebundle_", None)  # `close` has set it to None.
                widget._model_id = None
                widget.open()
        self._new_displays.add(view)

    def begin_cell(self, info: object) -> None:
        self._assign_new_displays(None)

    def end_cell(self, result: Any) -> None:
        """The cell's new outputs have replaced its old ones. `begin_cell` misses the cell that imports caffelab."""
        cell_id = result and result.info.cell_id
        for cell_ids in self._cell_ids.values() if cell_id else ():
            cell_ids.discard(cell_id)
        self._assign_new_displays(cell_id)
        if self._disconnect_replaced_views():
            gc.collect()  # A view has reference cycles, and Python does not weigh the size of its net's arrays.

    def _assign_new_displays(self, cell_id: str | None) -> None:
        while self._new_displays:
            self._cell_ids.setdefault(self._new_displays.pop(), set()).add(cell_id)

    def _disconnect_replaced_views(self) -> bool:
        """Return whether there were any. A view stays if a container has it, or a cell displays one of its parts."""
        replaced = [view for view, cell_ids in self._cell_ids.items() if not cell_ids and view.comm is not None]
        if not replaced:
            return False
        contained = {child for widget in list(open_widgets.values()) for child in getattr(widget, "children", ())}
        replaced = [
            view
            for view in replaced
            if view not in contained and not any(map(self._cell_ids.get, _iterate_widgets(view)))
        ]
        for view in replaced:
            _remove_from_output_cache(view)
            for widget in reversed(list(_iterate_widgets(view))):
                self._disconnected.add(widget)
                ipywidgets.Widget.close(widget)
        return bool(replaced)


class NetVariables:
    """The notebook's variables that refer to one net."""

    def __init__(self, net: Net) -> None:
        self._net, self._names = net, list[str]()
        self.find_reassigned_name()

    def find_reassigned_name(self) -> str:
        """If no variable refers to the net any longer, return one that did and now refers to another. Else ""."""
        variables = shell.user_ns if (shell := get_ipython()) else {}
        if names := [
            name for name, value in list(variables.items()) if value is self._net and not name.startswith("_")
        ]:
            self._names = names
            return ""
        return next((name for name in self._names if isinstance(variables.get(name), Net)), "")


def _iterate_widgets(widget: ipywidgets.Widget) -> Iterator[ipywidgets.Widget]:
    """Yield the widgets that the state of `widget` refers to, and then itself."""
    for child in getattr(widget, "children", ()):
        yield from _iterate_widgets(child)
    yield from (widget.layout, widget)


def _remove_from_output_cache(view: ipywidgets.Widget) -> None:
    """IPython retains the value of every cell, in `Out`, `_1` and the like."""
    if shell := get_ipython():
        for number in [number for number, value in shell.user_ns["_oh"].items() if value is view]:
            del shell.user_ns["_oh"][number]
        for namespace in (shell.user_ns, shell.user_ns_hidden, vars(shell.displayhook)):
            for name in [
                name for name, value in namespace.items() if value is view and name.strip("_0123456789") == ""
            ]:
                namespace[name] = ""  # IPython's initial value of `_`


display_registry = DisplayRegistry()
if _shell := get_ipython():
    _shell.events.register("pre_run_cell", display_registry.begin_cell)
    _shell.events.register("post_run_cell", display_registry.end_cell)

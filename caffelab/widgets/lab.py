"""The lab: all the views of one net, in one cell."""

from typing import Any

import ipywidgets

from ..debugger.stepper import Stepper
from ..net.net import Net
from ..plots.static_preview import StaticPreview, render_lab_preview
from .cell_runs import display_registry
from .controls import Controls
from .graph_view import GraphView
from .pane import Pane
from .preview_display import PaneContainer
from .tabs import MAPS, Tabs, get_tab


class Lab(PaneContainer):
    """The graph, stepping controls and tabs of `net`, a Net or a Stepper.

    Every click has a Python equivalent on the lab, `lab.stepper` or `lab.graph`.
    """

    def __init__(self, net: Net | Stepper) -> None:
        self.controls = Controls(net)
        self.stepper = self.controls.stepper
        self.graph = GraphView(self.stepper)
        self.tabs = Tabs(self.stepper)
        self._pages = ipywidgets.Box().add_class("cl-pages")
        self._views: dict[object, Pane] = {}
        self._active_tab = ""
        super().__init__([self.controls, self.graph, self.tabs, self._pages])
        self.add_class("cl-lab")
        self.stepper.add_observer(self._show_tab)  # First, so that each tab's view knows if it is visible.
        self.tabs.observe(self._on_page_change, "on_page")
        self._show_tab()
        self.controls.maps_view = self.blobs

    def view(self, tab: str) -> Any:
        """Return the view of the tab named `tab`, creating it if necessary."""
        create_view = get_tab(tab).create_view
        if create_view not in self._views:
            self._views[create_view] = view = create_view(self.stepper)
            if not view.view_state:
                with view.isolate_errors():
                    view.refresh()
            view.layout.display = "none"
            self._pages.children += (view,)
        return self._views[create_view]

    blobs = property(lambda self: self.view(MAPS))
    explorer = property(lambda self: self.view("im2col"))
    reports = property(lambda self: self.view("Health"))

    @property
    def tab(self) -> str:
        """The name of the active tab. It is "Maps" if the requested tab does not apply to the selected layer."""
        return self.tabs.active

    @tab.setter
    def tab(self, name: str) -> None:
        self.tabs.handle_select_tab(name)

    @property
    def net(self) -> Net:
        return self.stepper.net

    def show_graph(self, on: bool | None = True) -> None:
        """Show or hide the graph. With `on=None`, it is shown if the active tab leaves enough width."""
        self.tabs.shows_graph = on

    def play(self) -> None:
        """Start stepping automatically."""
        self.controls.playing = True

    def pause(self) -> None:
        """Stop stepping automatically."""
        self.controls.playing = False

    def close(self) -> None:
        """Close the lab and all its views."""
        pages = self._pages.children if hasattr(self, "_pages") else ()  # It is also called if __init__ has failed.
        for widget in (*pages, *self.children, self):
            if getattr(widget, "comm", None) is not None:
                widget.layout.close()
                ipywidgets.Widget.close(widget)

    def render_static_preview(self) -> StaticPreview:
        page = self.view(self.tab).render_static_preview() or self.blobs.render_static_preview()
        return render_lab_preview(self.controls.view_state, self.graph.render_static_preview(), page)

    def _ipython_display_(self) -> None:
        display_registry.register_display(self)  # A disconnected lab does not refresh.
        self.tabs.on_page = True
        self.stepper.notify_observers()
        super()._ipython_display_()

    def _on_page_change(self, change: dict[str, Any]) -> None:
        """Suspend a lab that no page displays, such as that of a re-executed cell, so that it does not slow others."""
        for pane in (self.controls, self.graph, *self._views.values()):
            pane.is_detached = not change["new"]
        if change["new"]:
            self.stepper.notify_observers()
        else:
            self.pause()

    def _show_tab(self) -> None:
        if self.comm is None or self._active_tab == (tab := self.tabs.active):
            return
        self._active_tab, view = tab, None
        with self.tabs.isolate_errors("open_tab"):
            view = self.view(tab)
        for other in self._pages.children:
            other.layout.display = None if other is view else "none"
        if view is None:
            self._active_tab = ""  # The next change retries.
        else:
            with view.isolate_errors("open_tab"):
                get_tab(tab).on_open(view)

"""Displays a live view together with a static preview, for GitHub, exported HTML and notebooks without a kernel.

A view has three outputs, since updating an output recreates the widget in it:
1. the image, in the MIME bundle of an empty widget, so that only a page without widgets shows it;
2. the live view, which is never updated;
3. the image as HTML, for a page that supports widgets but has no kernel. CSS hides it otherwise.
"""

import weakref
from functools import cache
from pathlib import Path
from typing import Any

import anywidget
import ipywidgets
from IPython.display import DisplayHandle, display

from ..plots.static_preview import PNG, SVG, StaticPreview, compress_svg, encode_compact_url
from .cell_runs import display_registry

MimeBundle = tuple[dict[str, Any], dict[str, Any]]  # data and metadata

_FALLBACK_HTML = '<style>{}</style><div class="cl-static-preview" hidden>{}Run the cell for the live view.</p></div>'
_FALLBACK_IMAGE = '<img alt="A saved picture of the view" src="{}"><p>A saved picture. '
_FALLBACK_CSS = Path(__file__).with_name("static").joinpath("static-preview.css").read_text("utf-8")
_displayed_views: "weakref.WeakSet[PreviewedWidget]" = weakref.WeakSet()


def update_next_preview() -> bool:
    """Update one outdated static preview, and return whether there was one. Requests can run between the calls."""
    return any(view.update_static_preview() for view in list(_displayed_views))


class PreviewedWidget(ipywidgets.Widget):
    """A widget whose notebook outputs include a static preview."""

    _preview_handles: tuple[DisplayHandle, ...] = ()  # from the last time that it was displayed
    _preview_key: object = None

    def render_static_preview(self) -> StaticPreview:
        """Return an image of the view for a saved notebook, by MIME type. It is empty if there is nothing to show."""
        return {}

    def update_static_preview(self) -> bool:
        """Replace the preview in the cell that last displayed the view, and return True, if it is outdated."""
        if self.comm is None or not self._preview_handles or self._preview_key == self._get_preview_key():
            return False
        for handle, (data, metadata) in zip(self._preview_handles, self._build_preview_outputs()):
            handle.update(data, metadata=metadata, raw=True)
        return True

    def _get_preview_key(self) -> object:
        """Return a value that changes when the preview does. By default, everything that the browser draws."""
        return [getattr(self, name) for name in self.keys if not name.startswith("_") and name != "layout"]

    def _build_preview_outputs(self) -> list[MimeBundle]:
        self._preview_key = self._get_preview_key()
        data, metadata = _build_mime_bundle(_get_empty_widget(), self.render_static_preview())
        urls = [encode_compact_url(mime_type, data[mime_type]) for mime_type in data.keys() & {PNG, SVG}]
        html = _FALLBACK_HTML.format(_FALLBACK_CSS, _FALLBACK_IMAGE.format(urls[0]) if urls else "<p>")
        return [(data | {"text/plain": repr(self)}, metadata), ({"text/html": html, "text/plain": ""}, {})]

    def _repr_mimebundle_(self, **options: Any) -> MimeBundle:
        return _build_mime_bundle(self, self.render_static_preview())

    def _ipython_display_(self) -> None:
        display_registry.register_display(self)
        image, fallback = self._build_preview_outputs()
        live_data, live_metadata = _build_mime_bundle(self, {})
        self._preview_handles = image_handle, fallback_handle = DisplayHandle(), DisplayHandle()
        image_handle.display(image[0], metadata=image[1], raw=True)
        display(live_data | {"text/plain": ""}, metadata=live_metadata, raw=True)
        fallback_handle.display(fallback[0], raw=True)
        _displayed_views.add(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class PaneContainer(PreviewedWidget, ipywidgets.Box):
    """A view that consists of several panes, and has one static preview of them all."""

    def _get_preview_key(self) -> object:
        return _collect_preview_keys(self)


def _collect_preview_keys(box: ipywidgets.Box) -> list[object]:
    return [
        child._get_preview_key() if isinstance(child, PreviewedWidget) else _collect_preview_keys(child)
        for child in box.children
    ]


@cache
def _create_empty_widget() -> ipywidgets.Box:
    return ipywidgets.Box()


def _get_empty_widget() -> ipywidgets.Box:
    if _create_empty_widget().comm is None:  # `Widget.close_all` has closed it.
        _create_empty_widget.cache_clear()
    return _create_empty_widget()


def _build_mime_bundle(widget: ipywidgets.Widget, preview: StaticPreview) -> MimeBundle:
    """Return the MIME bundle of `widget`, with the images of `preview` added."""
    # anywidget's method is used for a plain Box too, because Colab needs the metadata that it adds.
    data, metadata = anywidget.AnyWidget._repr_mimebundle_(widget)
    images = {mime_type: compress_svg(image) if mime_type == SVG else image for mime_type, image in preview.items()}
    return data | images, metadata

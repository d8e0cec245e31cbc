"""A lesson as one HTML file that needs no kernel, server or network."""

import base64
import gzip
import json
from collections.abc import Iterable, Mapping
from html import escape
from typing import Any, Protocol, runtime_checkable

from ..errors import CaffeLabError
from ..formats.files import FilePath, expand_path, write_file
from ..plots.page.items import find_figure, render_preview, render_static_item
from ..plots.page.markdown import MarkdownRenderer
from ..plots.static_preview import StaticPreview
from .kernel_sync import sync_steppers
from .pane import read_static_file
from .preview_display import PreviewedWidget

# The browser blocks every request, also one from the HTML of another library's object.
_CONTENT_SECURITY_POLICY = "default-src data: 'unsafe-inline' 'unsafe-eval'"
_DOCUMENT = """<!doctype html>
<html>
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="generator" content="caffelab">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>{style}</style>
</head>
<body>
<main class="cl-lesson">
{content}
</main>
{script}
</body>
</html>
"""


@runtime_checkable
class OfflineView(Protocol):
    """A view that stays interactive in a page."""

    def build_offline_state(self) -> dict[str, Any]: ...

    def render_static_preview(self) -> StaticPreview: ...


def export_lesson(path: FilePath, items: Iterable[object], title: str | None = None) -> None:
    """Write `items`, in order, to one self-contained HTML page.

    Args:
        path: The file to write, with the suffix .html. It is replaced atomically.
        items: ConvExplorers, which stay interactive; Markdown text; matplotlib figures; images; paths of Markdown
            or image files; other views, as images; and objects that a notebook displays, such as reports and nets.
            A tuple `(item, caption)` adds a caption in Markdown. A list adds each of its items.
        title: The page's heading. Without it, the browser's tab shows the first Markdown heading or the file's name.
    """
    if (path := expand_path(path)).suffix.lower() not in (".html", ".htm"):
        raise CaffeLabError(f"path must end in .html, got {str(path)!r:.300}.")
    if not isinstance(title, str | None):
        raise CaffeLabError(f"title must be a string, got {type(title).__name__}.")
    if isinstance(items, str | bytes | Mapping | set) or not isinstance(items, Iterable) or hasattr(items, "shape"):
        raise CaffeLabError(f"items must be a list, got {type(items).__name__}. For a single item, write [item].")
    if not (items := list(items)):
        raise CaffeLabError("items is empty. Give at least one explorer, figure or text.")
    write_file(path, render_lesson(items, title, path.stem))


def render_lesson(items: list[object], title: str | None, default_title: str = "") -> bytes:
    """Return the page of `items`. `default_title` names the browser's tab if the page has no heading."""
    sync_steppers()  # The current cell may have changed a net that a view shows.
    markdown = MarkdownRenderer()
    sections = [f'<h1 class="cl-title" dir="auto">{escape(title)}</h1>'] if title else []
    for index, item in enumerate(items):
        try:
            parts = item if isinstance(item, list) and not find_figure(item) else [item]
            sections += [_render_section(part, markdown) for part in parts]
        except CaffeLabError as error:
            raise CaffeLabError(f"items[{index}]: {error}" if len(items) > 1 else str(error)) from None
    content = "\n".join(sections)
    document = _DOCUMENT.format(
        policy=_CONTENT_SECURITY_POLICY,
        title=escape(title or next(iter(markdown.headings), default_title)),
        style=read_static_file("bundles/lesson.css"),
        content=content,
        script=f'<script type="module">{read_static_file("bundles/lesson.js")}</script>',
    )
    return document.encode(errors="replace")  # A string may hold an unpaired surrogate.


def _render_section(item: object, markdown: MarkdownRenderer) -> str:
    match item:
        case tuple((content, str(caption))):
            caption_html = f'<figcaption dir="auto">{markdown.render_markdown(caption)}</figcaption>'
            return f"<figure>{_render_item(content, caption, markdown)}{caption_html}</figure>"
        case _:
            return _render_item(item, "", markdown)


def _render_item(item: object, description: str, markdown: MarkdownRenderer) -> str:
    if isinstance(item, OfflineView):
        return _render_offline_view(item)
    if not isinstance(item, PreviewedWidget):
        return render_static_item(item, description, markdown)
    if plot_figure := getattr(item, "figure", None):  # It is sharper than the preview, and finishes a running job.
        return render_static_item(plot_figure(), description or type(item).__name__, markdown)
    if not (preview := item.render_static_preview()):
        raise CaffeLabError(f"The {type(item).__name__} has no image to export. Display it, and resolve its message.")
    return render_preview(preview, description or type(item).__name__)


def _render_offline_view(view: OfflineView) -> str:
    """Return an element that views/lesson.js fills. Where scripts are disabled, it shows the static preview."""
    state = json.dumps(view.build_offline_state(), default=_encode_buffer, separators=(",", ":"), allow_nan=False)
    payload = base64.b64encode(gzip.compress(state.encode(), 6, mtime=0)).decode()
    return (
        f'<div class="cl-interactive" lang="en"><script type="application/gzip">{payload}</script>'
        f"<noscript>{render_preview(view.render_static_preview(), 'The im2col explorer')}"
        "<p>This is a static image. To interact with it, open the page in a browser with JavaScript enabled.</p>"
        "</noscript></div>"
    )


def _encode_buffer(buffer: bytes) -> dict[str, str]:
    return {"base64": base64.b64encode(buffer).decode()}

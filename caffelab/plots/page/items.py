"""The HTML of a page's static items: text, files, figures, images and objects that a notebook can display."""

import os
from base64 import b64decode
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from IPython.core.formatters import DisplayFormatter
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from PIL import Image

from ...errors import CaffeLabError
from ...formats.files import expand_path
from ...formats.image_paths import has_image_suffix
from ..static_preview import PNG, SVG
from ..text import encode_data_url
from .images import encode_file_url, render_figure_image, render_image_element, render_raster_image
from .markdown import MarkdownRenderer

_MARKDOWN_SUFFIXES = (".md", ".markdown")
_MIME_TYPES = [SVG, PNG, "image/jpeg", "text/html", "text/markdown", "text/latex"]


def render_static_item(item: Any, description: str, markdown: MarkdownRenderer) -> str:
    """Return the HTML of `item`. `description` is the alternative text, if it is an image."""
    if isinstance(item, os.PathLike) or (isinstance(item, str) and _is_file_name(item)):
        return _render_file(expand_path(item), description, markdown)
    if isinstance(item, str):
        return _render_text(item, Path(), markdown)
    if figure := find_figure(item):
        return _wrap_image(render_figure_image(figure, description))
    if isinstance(item, Image.Image | np.ndarray):
        return _wrap_image(render_raster_image(item, description))
    return _render_displayable(item, description, markdown)


def find_figure(item: object, depth: int = 2) -> Figure | None:
    """Return the figure of an artist, or the one of a collection such as `plt.subplots` and `plt.plot` return."""
    if isinstance(item, Artist):
        return figure if isinstance(figure := item.get_figure(root=True), Figure) else None
    if isinstance(item, np.ndarray) and item.dtype == object:
        item = item.ravel().tolist()
    if depth and isinstance(item, list | tuple):
        figures = {find_figure(part, depth - 1) for part in item}
        return figures.pop() if len(figures) == 1 else None
    return None


def render_preview(preview: dict[str, Any], description: str) -> str:
    """Return the HTML of a view's static preview."""
    mime_type = SVG if SVG in preview else PNG
    return _wrap_image(render_image_element(encode_data_url(mime_type, preview[mime_type]), description))


def _is_file_name(text: str) -> bool:
    """Return whether `text` names a Markdown or image file. With a space in it, the file must also exist."""
    has_suffix = has_image_suffix(text) or text.lower().endswith((*_MARKDOWN_SUFFIXES, ".svg"))
    return has_suffix and "://" not in text and (len(text.split()) == 1 or os.path.isfile(expand_path(text)))


def _render_file(path: Path, description: str, markdown: MarkdownRenderer) -> str:
    if not os.path.isfile(path):
        raise CaffeLabError(f"The file {str(path.absolute())!r:.300} does not exist. Check its path.")
    if path.suffix.lower() not in _MARKDOWN_SUFFIXES:
        return _wrap_image(render_image_element(encode_file_url(path), description))
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise CaffeLabError(f"{path} is not UTF-8 at byte {error.start}. Save it as UTF-8.") from None
    return _render_text(text, path.parent, markdown)


def _render_text(text: str, image_directory: Path, markdown: MarkdownRenderer) -> str:
    return f'<div class="cl-text" dir="auto">{markdown.render_markdown(text, image_directory)}</div>'


def _render_displayable(item: Any, description: str, markdown: MarkdownRenderer) -> str:
    """Render `item` through IPython's display protocol, as a notebook would."""
    data, _ = DisplayFormatter().format(item, include=_MIME_TYPES)
    if SVG in data:
        return render_preview(data, description)
    if content := data.get(PNG) or data.get("image/jpeg"):
        return _wrap_image(
            render_raster_image(b64decode(content) if isinstance(content, str) else content, description)
        )
    if "text/html" in data:
        return f'<div class="cl-output">{data["text/html"]}</div>'
    if text := data.get("text/markdown") or data.get("text/latex"):
        return _render_text(text, Path(), markdown)
    if hasattr(item, "_repr_html_"):  # It displays as text.
        return f'<div class="cl-text"><pre>{escape(repr(item))}</pre></div>'
    raise CaffeLabError(
        f"A page cannot show a value of type {type(item).__name__}. Give Markdown text, a ConvExplorer, a view, a "
        "figure, an image or a report, or a tuple of one of these and its caption."
    )


def _wrap_image(element: str) -> str:
    return f'<div class="cl-image">{element}</div>'

"""Rendering pages of a diagram's shapes as PDF, and finding fonts for their text."""

import io
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from functools import lru_cache
from typing import Any

from matplotlib import font_manager, rc_context
from matplotlib.artist import Artist
from matplotlib.backend_bases import GraphicsContextBase, RendererBase
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path
from matplotlib.transforms import Affine2D

from .diagram_shapes import Box, Text

_DEFAULT_FAMILY = "DejaVu Sans"
_BASELINE_OFFSET = 0.35  # from the middle of a digit, in font sizes
_RUN_SPACING = 0.07  # in font sizes, so that a minus sign does not touch its digit
# Laying out and embedding a font takes most of the time, for each file. PDF's standard fonts need neither.
_SETTINGS: dict[Any, Any] = {
    "pdf.fonttype": 3,
    "pdf.use14corefonts": True,
    "savefig.bbox": None,
    "path.sketch": None,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
}

_Run = tuple[str, tuple[str, ...]]  # text and font families


class _ShapeArtist(Artist):
    """Draws the texts and the boxes' square outlines of a page, without the cost of an artist for each."""

    def __init__(self, shapes: Iterable[Box | Text], page_height: float, families: tuple[str, ...]) -> None:
        super().__init__()
        self._shapes, self._page_height, self._families = shapes, page_height, families

    def draw(self, renderer: RendererBase) -> None:
        context, transform = renderer.new_gc(), Affine2D().scale(1, -1).translate(0, self._page_height)
        context.set_joinstyle("miter")
        for shape in self._shapes:
            context.set_foreground(shape.colour)
            if isinstance(shape, Text):
                runs = _split_into_standard_fonts(shape.text)
                with nullcontext() if runs else rc_context({"pdf.use14corefonts": False}):
                    self._draw_runs(renderer, context, shape, runs or [(shape.text, self._families)])
            else:
                context.set_linewidth(shape.line_width)
                renderer.draw_path(context, _create_outline(*shape[:4]), transform)

    def _draw_runs(self, renderer: RendererBase, context: GraphicsContextBase, shape: Text, runs: list[_Run]) -> None:
        fonts = [(text, _get_font(shape.size, families)) for text, families in runs]
        is_measured = shape.centred or len(runs) > 1
        widths = [renderer.get_text_width_height_descent(*run, False)[0] if is_measured else 0 for run in fonts]
        x, y = shape.x - shape.centred * sum(widths) / 2, self._page_height - shape.y - _BASELINE_OFFSET * shape.size
        for (text, font), width in zip(fonts, widths):
            renderer.draw_text(context, x, y, text, font, 0)
            x += width + _RUN_SPACING * shape.size


def render_pdf_pages(
    pages: Iterable[Iterable[Box | Text]], page_size: tuple[float, float], families: Sequence[str]
) -> bytes:
    """Return a PDF with pages of `page_size` points. Equal arguments give equal bytes, since it holds no date."""
    file = io.BytesIO()
    with rc_context(_SETTINGS), PdfPages(file, metadata={"CreationDate": None}) as document:
        figure = Figure(figsize=(page_size[0] / 72, page_size[1] / 72), frameon=False)
        for shapes in pages:
            artist = figure.add_artist(_ShapeArtist(shapes, page_size[1], tuple(families)))
            document.savefig(figure)
            artist.remove()
    return file.getvalue()


def find_font_families(text: str) -> tuple[list[str], set[str]]:
    """Return installed font families that together can print `text`, and the characters that none of them has."""
    families, default_path = [_DEFAULT_FAMILY], font_manager.findfont(_get_font(10, (_DEFAULT_FAMILY,)))
    visible = {char for char in text if unicodedata.category(char) != "Cf"}
    missing = visible - _select_covered_characters(visible, default_path)
    # matplotlib's own list of fonts is cached, and lacks those that were installed since.
    for path in sorted(font_manager.findSystemFonts(), key=_rank_font_file) if missing else ():
        with suppress(OSError, RuntimeError):  # FreeType cannot scale a font of color bitmaps.
            if missing and (covered := _select_covered_characters(missing, path)):
                font_manager.fontManager.addfont(path)
                families.append(font_manager.get_font(path).family_name)
                missing -= covered
    return families, missing


def _rank_font_file(path: str) -> tuple[bool, int, str]:
    """Prefer a sans-serif font, and then a short name, which the regular weight has."""
    return "sans" not in path.lower(), len(path), path


def _select_covered_characters(characters: set[str], font_path: str) -> set[str]:
    font = font_manager.get_font(font_path)
    charmap = {} if "lastresort" in font.family_name.lower().replace(" ", "") else font.get_charmap()
    return {char for char in characters if ord(char) in charmap}


@lru_cache(256)
def _get_font(size: float, families: tuple[str, ...]) -> FontProperties:
    weight = "normal" if _DEFAULT_FAMILY in families else "medium"  # the standard fonts' name for it
    return FontProperties(
        family=list(families), style="normal", variant="normal", weight=weight, stretch="normal", size=size
    )


def _split_into_standard_fonts(text: str) -> list[_Run]:
    """Return `text` as runs of Helvetica, with minus signs from Symbol, or [] if it needs an embedded font."""
    if not re.fullmatch("[ -~×−]+", text):
        return []
    return [("-", ("Symbol",)) if run == "−" else (run, ("Helvetica",)) for run in re.findall("−|[^−]+", text)]


@lru_cache(1024)
def _create_outline(x: float, y: float, width: float, height: float) -> Path:
    if not width or not height:
        return Path([(x, y), (x + width, y + height)])
    return Path.unit_rectangle().transformed(Affine2D().scale(width, height).translate(x, y))

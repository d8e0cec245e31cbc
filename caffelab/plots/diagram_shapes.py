"""A frame of a diagram as boxes and texts, which each export format draws."""

import re
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from math import ceil
from pathlib import Path
from textwrap import wrap
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFont

from ..analysis.im2col.dependencies import Region
from ..analysis.im2col.panel import ElementFlag
from ..arrays import Array
from .diagram_grid import (
    TEXT_MARGIN,
    TITLE_HEIGHT,
    TITLE_SIZE,
    Patch,
    TileGrid,
    get_signed_palette,
    iterate_rectangles,
    measure_number,
)
from .diagram_layout import DiagramLayout
from .text import estimate_text_width

_LINE_HEIGHT, _CAPTION_SIZE = 18, 13
_MIN_CAPTION_LINES = 3  # so that a series of slides has one size
_TEXT_COLOUR, _FAINT_COLOUR, _GRID_COLOUR = "#111111", "#666666", "#b0b0b0"
_HIGHLIGHT_COLOUR, _EXTRA_COLOUR = "#e6a100", "#9b4fd1"


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    colour: str
    line_width: float = 1
    radius: float = 0
    pixels: Image.Image | None = None


class Text(NamedTuple):
    x: float
    y: float  # of its middle
    text: str
    size: float
    colour: str = _TEXT_COLOUR
    centred: bool = False
    key: str = ""  # of the element that it is the number of


class Frame(NamedTuple):
    """The highlights, caption and values of one exported frame. The dicts are keyed by panel name."""

    highlights: dict[str, list[Region]]
    caption: str
    values: dict[str, Array]  # overrides of the panels' values
    hidden: dict[str, Array]  # masks of the elements that are blank
    masked: dict[str, Array]  # masks of the elements that show a question mark
    hides_rings: bool


@cache
def load_font(size: int) -> ImageFont.FreeTypeFont:
    """Return matplotlib's DejaVu Sans without importing matplotlib."""
    package = find_spec("matplotlib")
    assert package
    return ImageFont.truetype(Path(str(package.origin)).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)


def measure_height(layout: DiagramLayout, frame: Frame) -> int:
    """Return the height in pixels of the panels and the caption."""
    top, bottom = _get_vertical_extent(layout)
    return bottom - top + _LINE_HEIGHT * max(len(_wrap_caption(layout, frame)), _MIN_CAPTION_LINES)


def iterate_shapes(layout: DiagramLayout, frame: Frame) -> Iterator[Box | Text]:
    """Yield the shapes in drawing order, with the highest title at y = 0."""
    top, bottom = _get_vertical_extent(layout)
    for grid in layout.grids:
        yield from _iterate_panel_shapes(layout, frame, grid, grid.y - top)
    for x, y, sign in layout.list_operators():
        yield Text(x, y - top, sign, layout.operator_size, _FAINT_COLOUR, centred=True)
    for index, line in enumerate(_wrap_caption(layout, frame)):
        yield Text(layout.width / 2, bottom - top + _LINE_HEIGHT * (index + 0.9), line, _CAPTION_SIZE, centred=True)


def _wrap_caption(layout: DiagramLayout, frame: Frame) -> list[str]:
    """Return the caption's lines. Those of one paragraph are about equally long, so that no result stands alone."""
    lines = []
    for part in filter(None, frame.caption.splitlines()):
        max_length = len(part) * 0.9 * layout.width / estimate_text_width(part, _CAPTION_SIZE)
        line_length = ceil(min(len(part) / ceil(len(part) / max_length) + 10, max_length))
        lines += _split_equation(part, max_length) or wrap(part, line_length)
    return lines


def _split_equation(text: str, max_length: float) -> list[str] | None:
    """Return `text` as two lines if it exceeds `max_length` and can break at an equals sign near its middle."""
    if len(text) > max_length:
        for match in re.finditer(" = ", text):
            lines = [text[: match.start()], text[match.start() + 1 :]]
            if max(map(len, lines)) <= min(max_length, 0.7 * len(text)):
                return lines
    return None


def _get_vertical_extent(layout: DiagramLayout) -> tuple[int, int]:
    """Return the top of the highest title and the bottom of the lowest panel."""
    top = min(grid.y for grid in layout.grids) - TITLE_HEIGHT
    return int(top), int(max(grid.y + grid.height for grid in layout.grids)) + 8


def _iterate_panel_shapes(layout: DiagramLayout, frame: Frame, grid: TileGrid, top: float) -> Iterator[Box | Text]:
    panel, left = grid.panel, grid.x
    element_height, element_width = grid.height / grid.shape[0], grid.width / grid.shape[1]
    yield Text(left, top - 10, panel.title, TITLE_SIZE)
    shape_x = left + load_font(TITLE_SIZE).getlength(panel.title) + 6
    yield Text(shape_x, top - 10, panel.shape, TITLE_SIZE - 1, _FAINT_COLOUR)
    patch, is_masked = _build_patch(grid, frame)
    pixels = _paint_patch(grid, patch, is_masked, get_signed_palette(layout.diagram.is_intensity(panel)))
    yield Box(left, top, grid.width, grid.height, "#ffffff" if grid.font_size else _GRID_COLOUR, pixels=pixels)
    if grid.font_size:
        yield from _iterate_grid_lines(grid, top)
        yield from _iterate_element_shapes(grid, top, patch, is_masked)
    for axis, lines in enumerate(layout.list_dividers(panel)):
        for position, weight in lines if len(lines) * 6 < (grid.height, grid.width)[axis] else ():
            colour = _TEXT_COLOUR if weight == 2 else _FAINT_COLOUR
            if axis:
                yield Box(left + position * element_width, top, 0, grid.height, colour, weight)
            else:
                yield Box(left, top + position * element_height, grid.width, 0, colour, weight)
    for *element, height, width in iterate_rectangles(frame.highlights.get(panel.name, [])):
        row, column = grid.get_grid_index(*element)
        grow_x, grow_y = (max(4 - size, 0) / 2 for size in (width * element_width, height * element_height))
        x, y = left + column * element_width - grow_x, top + row * element_height - grow_y
        yield Box(
            x, y, width * element_width + 2 * grow_x, height * element_height + 2 * grow_y, _HIGHLIGHT_COLOUR, 2.5
        )


def _build_patch(grid: TileGrid, frame: Frame) -> tuple[Patch, Array]:
    """Return the overview of `grid` as `frame` shows it, and the mask of its question marks."""
    name = grid.panel.name
    patch = grid.get_overview(frame.values[name]) if name in frame.values else grid.overview
    flags = patch.flags & ~np.uint8(ElementFlag.ARGMAX * frame.hides_rings)
    if name in frame.hidden:
        flags |= grid.get_overview(frame.hidden[name]).values * np.uint8(ElementFlag.BLANK)
    is_masked = grid.get_overview(frame.masked[name]).values if name in frame.masked else np.zeros(flags.shape, bool)
    return Patch(patch.rows, patch.columns, patch.values, flags), is_masked


def _paint_patch(grid: TileGrid, patch: Patch, is_masked: Array, palette: Array) -> Image.Image:
    colours = palette[grid.compute_levels(patch.values)].astype(np.float32)
    alpha = colours[..., 3:] / 255 * (0.42 if grid.font_size else 1) * (patch.has_value & ~is_masked)[..., None]
    is_padding = patch.flags & (ElementFlag.PADDING | ElementFlag.GAP) == ElementFlag.PADDING
    background = np.where(is_padding, np.float32(232), np.float32(255))[..., None]
    return Image.fromarray((colours[..., :3] * alpha + background * (1 - alpha)).astype(np.uint8))


def _iterate_grid_lines(grid: TileGrid, top: float) -> Iterator[Box]:
    """Yield a box around each row and each column of each map."""
    element_height, element_width = grid.height / grid.shape[0], grid.width / grid.shape[1]
    map_count, row_count, column_count = grid.panel.values.shape
    for index in range(map_count):
        first_row, first_column = grid.get_grid_index(index, 0, 0)
        x, y = grid.x + first_column * element_width, top + first_row * element_height
        for row in range(row_count):
            yield Box(x, y + row * element_height, column_count * element_width, element_height, _GRID_COLOUR)
        for column in range(column_count):
            yield Box(x + column * element_width, y, element_width, row_count * element_height, _GRID_COLOUR)


def _iterate_element_shapes(grid: TileGrid, top: float, patch: Patch, is_masked: Array) -> Iterator[Box | Text]:
    height, width = grid.height / grid.shape[0], grid.width / grid.shape[1]
    elements = zip(np.ndindex(grid.shape), patch.format_texts(), patch.flags.ravel().tolist(), is_masked.flat)
    for (row, column), text, flags, is_question in elements:
        x, y = grid.x + column * width, top + row * height
        if flags & ElementFlag.EXTRA:
            yield Box(x + 1.5, y + 1.5, width - 3, height - 3, _EXTRA_COLOUR, 1.5)
        if not text:
            continue
        if flags & ElementFlag.ARGMAX and not is_question:
            yield Box(x + 2, y + 2, width - 4, height - 4, _TEXT_COLOUR, 1.2, min(height, width) / 2 - 2)
        text = "?" if is_question else text
        size = min(grid.font_size, (width - TEXT_MARGIN) / measure_number(text))
        colour = _FAINT_COLOUR if is_question or flags & ElementFlag.PADDING else _TEXT_COLOUR
        yield Text(x + width / 2, y + height / 2, text, size, colour, centred=True, key=grid.get_key(row, column))

"""Layout of maps in a scrolling grid, grouped by the layers that produced them."""

from dataclasses import dataclass
from functools import cache
from math import ceil
from typing import NamedTuple

from matplotlib import colormaps
from matplotlib.colors import to_hex

from ..arrays import Array

GAP, HEADING = 4, 20  # pixels
_MIN_TILE_WIDTH = 58
_SOURCE_COLORMAP = colormaps["plasma"]


class ChannelGroup(NamedTuple):
    channels: Array
    heading: dict[str, object] | None = None


@dataclass
class GalleryPage:
    """The part of the grid that is sent to the browser, which reads these attribute names as keys.

    `places` are (x, y) offsets from the top left of the whole grid.
    """

    channels: list[int]
    places: list[tuple[int, int]]
    headings: list[dict[str, object]]
    pitch: tuple[int, int]
    total: int
    scroll: int


def lay_out_page(
    groups: list[ChannelGroup], aspect: float, size: tuple[int, int], scroll: int | None, selected: int
) -> GalleryPage:
    """Return the page at `scroll`, plus one viewport above and below. With None, return the viewport of `selected`."""
    (width, height), count = size, sum(len(group.channels) for group in groups)
    column_count = _count_columns(count, aspect, width, height - HEADING * sum(bool(group.heading) for group in groups))
    pitch = (width // column_count, round((width // column_count - GAP) * aspect) + GAP)
    if count == 1 and pitch[1] > height:
        pitch = (round((height - GAP) / aspect) + GAP, height)
    tops, total, selected_top = [], 0, 0
    for channels, heading in groups:
        tops.append(total := total + HEADING * bool(heading))
        for position in (channels == selected).nonzero()[0].tolist():
            selected_top = total + position // column_count * pitch[1]
        total += ceil(len(channels) / column_count) * pitch[1]
    margin = 0 if scroll is None else height
    if scroll is None:
        scroll = 0 if selected_top + pitch[1] <= height else selected_top - (height - pitch[1]) // 2
    page = GalleryPage([], [], [], pitch, total, scroll := max(min(scroll, total - height), 0))
    low, high = scroll - margin, scroll + height + margin
    for (channels, heading), top in zip(groups, tops):
        bottom = top + ceil(len(channels) / column_count) * pitch[1]
        if heading and low < bottom and top < high + HEADING:
            page.headings.append(heading | {"top": top - HEADING, "height": bottom - top + HEADING})
        first, stop = max((low - top) // pitch[1], 0) * column_count, ceil((high - top) / pitch[1]) * column_count
        for position in range(first, min(stop, len(channels))):
            page.channels.append(int(channels[position]))
            page.places.append((position % column_count * pitch[0], top + position // column_count * pitch[1]))
    return page


@cache
def get_source_color(position: int, count: int) -> str:
    """Return the color of source `position` of `count`, from blue for the first to orange for the last."""
    return to_hex(_SOURCE_COLORMAP(0.16 + 0.56 * position / max(count - 1, 1)))


def _count_columns(count: int, aspect: float, width: int, height: int) -> int:
    """Return the fewest columns with which all maps fit the viewport, limited by the minimum tile width."""
    maximum = max(width // _MIN_TILE_WIDTH, 1)
    return next(
        (n for n in range(1, maximum) if n >= count or ceil(count / n) * (width / n * aspect) <= height), maximum
    )

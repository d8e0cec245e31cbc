"""Titled images and class scores, which a view sends to the browser and exports as a figure."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from textwrap import fill, wrap

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .annotated_image import AnnotatedImage
from .figures import NotebookFigure, add_colorbar_axes, draw_colorbar
from .view_state import ViewState

_ROW_INCHES, _CHARACTERS_PER_INCH = 0.22, 15


@dataclass(frozen=True)
class Panel:
    title: str
    image: AnnotatedImage | None = None
    classes: Sequence[ViewState] = ()  # from `build_class_rows`; they are drawn below the image
    bar_label: str = ""

    def to_view_state(self) -> ViewState:
        return {"title": self.title, "image": self.image and self.image.to_view_state(), "classes": list(self.classes)}


def plot_panels(panels: Sequence[Panel], title: str = "", note: str = "", max_columns: int = 3) -> Figure:
    """Return a figure with `panels` in rows, below `title` and above `note`. At least one panel must have an image."""
    images = [panel.image for panel in panels if panel.image]
    (height, width), column_count = images[0].pixels.shape[:2], min(len(panels), max_columns)
    side, row_count = (4.2, 3.0, 2.4)[min(column_count, 3) - 1], ceil(len(panels) / column_count)
    class_count = max((len(panel.classes) for panel in panels if panel.image), default=0)
    heights = [side * min(max(height / width, 0.3), 1.5), *[_ROW_INCHES * class_count] * bool(class_count)]
    bar_count = min(sum(image.heatmap is not None for image in images), column_count)
    figure_width = side * column_count + 0.3 + 0.6 * bar_count + bool(images[0].legend)
    note_line_count = len(wrap(note, int(_CHARACTERS_PER_INCH * figure_width)))
    figure_height = row_count * (sum(heights) + 0.45) + 0.3 * bool(title) + 0.17 * note_line_count
    figure = NotebookFigure(figsize=(figure_width, figure_height), layout="constrained")
    grid = figure.add_gridspec(row_count * len(heights), column_count, height_ratios=heights * row_count)
    positions = [(index // column_count * len(heights), index % column_count) for index in range(len(panels))]
    for panel, (row, column) in zip(panels, positions):
        axes = figure.add_subplot(grid[row, column])
        panel_title = "\n".join(fill(line, int(_CHARACTERS_PER_INCH * side)) for line in panel.title.splitlines())
        if not panel.image:
            axes.set_title(panel_title, fontsize=9, parse_math=False)
            draw_class_rows(axes, panel.classes, heights[0])
        elif heatmap := panel.image.draw(axes, panel_title):
            draw_colorbar(heatmap, add_colorbar_axes(axes), panel.bar_label)
    for panel, (row, column) in zip(panels, positions):
        if panel.image and panel.classes:
            draw_class_rows(figure.add_subplot(grid[row + 1, column]), panel.classes, heights[1])
    add_captions(figure, title, note)
    return figure


def add_captions(figure: Figure, title: str, note: str) -> None:
    """Put `title` above `figure` and `note` below it, unless they are empty."""
    if title:
        figure.suptitle(title, fontsize=10, parse_math=False)
    if note:
        text = fill(note, int(_CHARACTERS_PER_INCH * figure.get_figwidth()))
        figure.supxlabel(text, fontsize=8, color="#555555", parse_math=False)


def draw_class_rows(axes: Axes, rows: Sequence[ViewState], inches: float) -> None:
    """Draw a bar with the name and the value of each of `rows`, from the top of `axes`, which is `inches` high."""
    axes.barh(range(len(rows)), 1, 0.85, color="#f0f0f0")
    axes.barh(range(len(rows)), [row["fraction"] for row in rows], 0.85, color="#b6d3ea")
    for index, row in enumerate(rows):
        axes.text(0.02, index, row["name"], va="center", size=8, parse_math=False, clip_on=True)
        axes.text(0.98, index, row["value"], va="center", ha="right", size=8)
    axes.set(xlim=(0, 1), ylim=(max(inches / _ROW_INCHES, len(rows)) - 0.5, -0.5))
    axes.set_axis_off()

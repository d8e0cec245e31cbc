"""The SVG of a dense block as a matplotlib figure, so that an export has the screen's geometry."""

import re
from xml.etree import ElementTree

import numpy as np
from matplotlib.collections import PatchCollection
from matplotlib.figure import Figure
from matplotlib.patches import Arc, Circle, Rectangle

from .figures import NotebookFigure

_PIXELS_PER_INCH, _MARGIN, _TITLE_HEIGHT = 80, 10, 26
_POINTS_PER_PIXEL = 72 / _PIXELS_PER_INCH
_ALIGNMENTS = {"start": "left", "middle": "center", "end": "right"}


def plot_dense_svg(svg: str, title: str) -> Figure:
    """Return a figure of `svg`, a result of `render_dense_svg`."""
    root = ElementTree.fromstring(svg)
    width, height = int(root.attrib["width"]), int(root.attrib["height"])
    size = (width + 2 * _MARGIN, height + _MARGIN + _TITLE_HEIGHT)
    figure = NotebookFigure(figsize=(size[0] / _PIXELS_PER_INCH, size[1] / _PIXELS_PER_INCH))
    axes, arcs, shapes = figure.add_axes((0, 0, 1, 1)), [], list[Rectangle | Circle]()
    for element in root:
        tag, attributes = element.tag.partition("}")[2], element.attrib
        fill = attributes.get("fill", "")
        if tag == "text":
            is_heading = attributes.get("class") == "cl-part"
            x, y = _get_numbers(element, "x", "y")
            axes.text(
                x,
                y,
                element.text or "",
                ha=_ALIGNMENTS[attributes["text-anchor"]],
                size=(11 if is_heading else 8.5) * _POINTS_PER_PIXEL,
                weight="bold" if is_heading else "normal",
                parse_math=False,
            )
        elif tag == "path":  # the upper half of an ellipse
            x, y, x_radius, y_radius = map(float, re.findall(r"[-\d.]+", attributes["d"])[:4])
            line_width, opacity = _get_numbers(element, "stroke-width", "stroke-opacity")
            arc = Arc((x + x_radius, y), 2 * x_radius, 2 * y_radius, theta1=180, theta2=360, alpha=opacity)
            arc.set(edgecolor=attributes["stroke"], linewidth=line_width * _POINTS_PER_PIXEL)
            arcs.append(arc)
        elif tag == "circle":
            x, y, radius = _get_numbers(element, "cx", "cy", "r")
            shapes.append(Circle((x, y), radius, facecolor=_parse_color(fill), linewidth=0))
        elif tag == "rect" and fill != "transparent":
            x, y, box_width, box_height = _get_numbers(element, "x", "y", "width", "height")
            if fill.startswith("url"):  # the color bar
                axes.imshow(np.linspace([1], [0], 64), "viridis", extent=(x, x + box_width, y + box_height, y))
            else:
                shapes.append(Rectangle((x, y), box_width, box_height, facecolor=_parse_color(fill), linewidth=0))
    for patches in (arcs, shapes):
        axes.add_collection(PatchCollection(patches, match_original=True))
    axes.set(xlim=(-_MARGIN, width + _MARGIN), ylim=(height + _MARGIN, -_TITLE_HEIGHT))
    axes.set_axis_off()
    figure.suptitle(title, y=1 - 5 / size[1], fontsize=10, parse_math=False)
    return figure


def _get_numbers(element: ElementTree.Element, *names: str) -> list[float]:
    return [float(element.attrib[name]) for name in names]


def _parse_color(color: str) -> str:
    if color.startswith("rgb"):
        return "#" + bytes(map(int, re.findall(r"\d+", color))).hex()
    return "black" if color == "currentColor" else color

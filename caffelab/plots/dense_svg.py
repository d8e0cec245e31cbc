"""A dense block in three rows that share their columns: connections, growth in channels, and the reuse map."""

from bisect import bisect_right

import numpy as np
from matplotlib import colormaps

from ..analysis.features.origins import Reuse
from ..analysis.formatting import format_number
from .annotated_image import compute_color_limit
from .gallery import get_source_color
from .graph_labels import shorten_names
from .text import escape_markup

_LEFT_MARGIN, _RIGHT_MARGIN = 96, 50  # for the sources' names and the colour bar
_TITLE_HEIGHT = 18
_LABEL_WIDTH = 145  # as `shorten_names` estimates it, for a larger font


def render_dense_svg(block: Reuse, width: int, height: int) -> str:
    """Return an SVG of `block`. An element's `data-columns` highlight it, and a click selects its `data-layer`."""
    producers = [bisect_right(block.target_layers, index) - 1 for index in block.source_layers]
    input_count = producers.count(-1)  # sources that precede the first target
    source_column = [row if producer < 0 else input_count + producer for row, producer in enumerate(producers)]
    names = [*block.sources[:input_count], *block.targets]
    layers = [*block.source_layers[:input_count], *block.target_layers]
    step, plot_height = (width - _LEFT_MARGIN - _RIGHT_MARGIN) / len(names), height - 3 * _TITLE_HEIGHT - 16
    arc_baseline = _TITLE_HEIGHT + 0.25 * plot_height
    bar_baseline, top = (
        arc_baseline + _TITLE_HEIGHT + 0.25 * plot_height + 8,
        arc_baseline + 2 * _TITLE_HEIGHT + 0.25 * plot_height + 14,
    )
    row_height, max_weight = (height - top - 2) / len(block.sources), compute_color_limit(block.weights)
    colours = [get_source_color(row, len(block.sources)) for row in range(len(block.sources))]
    widths = np.array(block.channels) @ ~np.isnan(block.weights)
    unit = (0.25 * plot_height - 12) / max(widths.max(), 1)
    shades = colormaps["viridis"](np.nan_to_num(block.weights / max_weight), bytes=True)[..., :3].tolist()

    def get_centre_x(column: float) -> float:
        return _LEFT_MARGIN + (column + 0.5) * step

    def render_rectangle(
        x: float, y: float, box_width: float, box_height: float, fill: str, attributes: str = ""
    ) -> str:
        size = f'width="{box_width + 0.02:.2f}" height="{box_height + 0.02:.2f}"'  # the overlap hides rounding gaps
        return f'<rect x="{x:.2f}" y="{y:.2f}" {size} fill="{fill}" {attributes}/>'

    def render_text(x: float, y: float, label: str, anchor: str = "start", attributes: str = "") -> str:
        return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {attributes}>{escape_markup(label)}</text>'

    parts = [
        render_text(0, y, label, attributes='class="cl-part"')
        for y, label in (
            (12, "connections"),
            (arc_baseline + _TITLE_HEIGHT + 8, "channels read"),
            (top - 6, "mean absolute weight"),
        )
    ]
    columns = [
        render_rectangle(
            get_centre_x(column - 0.5),
            0,
            step,
            height,
            "transparent",
            _format_attributes([column], layer, label, "cl-column"),
        )
        for column, (layer, name) in enumerate(zip(layers, names))
        for label in [f"{name} reads {widths[column - input_count]} channels" if column >= input_count else name]
    ]
    for target, name in enumerate(block.targets):
        column, bar_top = input_count + target, bar_baseline
        for row in np.flatnonzero(~np.isnan(block.weights[:, target])).tolist():
            weight, start = block.weights[row, target], source_column[row]
            label = f"{block.sources[row]} → {name}: {block.channels[row]} channels, "
            label += f"mean |weight| {format_number(weight)}"
            columns_attribute, fraction = f'data-columns="{start} {column}"', min(weight / max_weight, 1)
            radii = (
                f"{(column - start) * step / 2:.1f} {(arc_baseline - 8) * ((column - start) / len(names)) ** 0.7:.1f}"
            )
            stroke = f'stroke="{colours[row]}" stroke-width="{0.4 + 2 * fraction:.2f}"'
            stroke += f' stroke-opacity="{0.2 + 0.7 * fraction:.2f}"'
            arc = f"M{get_centre_x(start):.1f} {arc_baseline:.1f}"
            arc += f"A{radii} 0 0 1 {get_centre_x(column):.1f} {arc_baseline:.1f}"
            parts.append(f'<path d="{arc}" {stroke} {columns_attribute}/>')
            bar_top -= (box_height := block.channels[row] * unit)
            attributes = _format_attributes([start, column], block.source_layers[row], label)
            parts.append(
                render_rectangle(
                    get_centre_x(column - 0.4),
                    bar_top,
                    0.8 * step,
                    max(box_height - 0.5, 0.6 * box_height),
                    colours[row],
                    attributes,
                )
            )
            shade, attributes = (
                f"rgb{tuple(shades[row][target])}",
                _format_attributes([start, column], layers[column], label, "cl-element"),
            )
            parts.append(
                render_rectangle(
                    get_centre_x(column - 0.5), top + row * row_height, step, row_height, shade, attributes
                )
            )
        if (len(block.targets) - 1 - target) % int(np.ceil(28 / step)) == 0:
            parts.append(render_text(get_centre_x(column), bar_top - 3, str(widths[target]), "middle"))
    fills = dict(zip(source_column, colours))
    for column in range(len(names)):
        fill, radius = fills.get(column, "currentColor"), min(5, step * 0.4)
        parts.append(
            f'<circle cx="{get_centre_x(column):.1f}" cy="{arc_baseline:.1f}" r="{radius:.1f}" fill="{fill}"/>'
        )
    labels = shorten_names(block.sources, _LABEL_WIDTH)
    for row in range(0, len(block.sources), int(np.ceil(9.5 / row_height))):
        attributes = _format_attributes([source_column[row]], block.source_layers[row], block.sources[row])
        left, y = get_centre_x(max(source_column[row], input_count - 1) + 0.5) - 4, top + (row + 0.5) * row_height + 3.5
        parts.append(render_text(left, y, labels[row], "end", attributes))
    stops = "".join(
        f'<stop offset="{index / 8}" stop-color="rgb{tuple(colour[:3])}"/>'
        for index, colour in enumerate(colormaps["viridis"](np.linspace(1, 0, 9), bytes=True).tolist())
    )
    bar = width - _RIGHT_MARGIN + 8
    parts += [
        f'<linearGradient id="cl-reuse" x2="0" y2="1">{stops}</linearGradient>',
        render_rectangle(bar, top + 13, 9, height - top - 28, "url(#cl-reuse)"),
        render_text(bar, top + 8, format_number(max_weight, 2)),
        render_text(bar, height - 3, "0"),
    ]
    return f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}">{"".join(columns + parts)}</svg>'


def _format_attributes(columns: list[int], layer: int, label: str, css_class: str = "") -> str:
    return (
        f'class="{css_class}" data-columns="{" ".join(map(str, columns))}" data-layer="{layer}" '
        f'data-description="{escape_markup(label)}"'
    )

"""One figure with an image's feature maps at several depths of a net."""

from collections.abc import Mapping, Sequence
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..analysis.features.alignment import compute_grids, map_grid
from ..analysis.features.attention import find_attentions
from ..analysis.features.maps import channel_order, feature_maps, input_picture
from ..analysis.features.probe import Probe, copy_with_picture
from ..analysis.features.targets import LayerReference, Target, check_channel, require_image_input, resolve_value
from ..analysis.formatting import format_number
from ..arrays import Array, format_shape, is_valid_index
from ..errors import CaffeLabError
from ..formats.images.decoding import ImageSource
from ..graph.node import Value
from ..net.net import Net
from .annotated_image import AnnotatedImage, compute_color_limit
from .figures import NotebookFigure, check_scale, draw_colorbar, draw_tile_label
from .text import format_path

_MAX_MAPS = 400
_TRANSFORMER_ROW_COUNT = 4
_NARROW_WIDTH = 4.5  # inches; wider than one column of a two-column paper


class Row(NamedTuple):
    title: str
    channels: list[int]
    images: list[AnnotatedImage]


def plot_layers(
    net: Net,
    layers: LayerReference | Sequence[LayerReference] | Mapping[LayerReference, Sequence[int]] | None = None,
    count: int = 6,
    by: str = "contrast",
    target: Target = None,
    scale: str | float = "map",
    overlay: bool = False,
    width: float = 7,
    sample: int = 0,
    titles: Sequence[str] | None = None,
    numbered: bool = True,
    *,
    picture: ImageSource | None = None,
) -> Figure:
    """Plot the input image, and a row of feature maps for each of several layers.

    Args:
        net: The net.
        layers: The layers, or a mapping from layer to channels. By default, the last activation at each map size.
        count: The number of channels in a row, unless `layers` lists them.
        by: The order in which those channels are selected, as for `channel_order`.
        target: The class for `by="class"`.
        scale: "map" for one color scale per map, "layer" for one per row, or the limit of a fixed scale.
        overlay: Whether to draw each map over the input image.
        width: The figure's width in inches.
        sample: The batch index.
        titles: A title for each row. By default, the layer's name and shape.
        numbered: Whether to label each map with its channel index.
        picture: An image to use instead of the sample.

    Returns:
        The matplotlib figure.
    """
    net = copy_with_picture(net, picture, sample)
    check_scale(scale)
    require_image_input(net)
    if not is_valid_index(count, _MAX_MAPS + 1) or not count:
        raise CaffeLabError(f"count must be an integer from 1 to {_MAX_MAPS}, got {count!r}.")
    selection = _resolve_layers(net, layers)
    if not 0 < sum(count if channels is None else len(channels) for _, channels in selection) <= _MAX_MAPS:
        raise CaffeLabError(f"A figure holds from 1 to {_MAX_MAPS} maps. Choose other layers or channels.")
    if titles is not None and (isinstance(titles, str) or len(titles) != len(selection)):
        raise CaffeLabError(f"Give a list of {len(selection)} titles, one for each row.")
    # One forward pass computes the maps of all rows.
    probe = Probe(net, max((value for value, _ in selection), key=lambda value: value.index), sample)
    probe.run()
    net, pixels, rows = probe.net, input_picture(net, sample), list[Row]()
    for value, channels in selection:
        grid, maps = map_grid(net, value), feature_maps(net, value, sample=sample)
        channels = channel_order(net, value, by, target, sample)[:count].tolist() if channels is None else channels
        for channel in channels:
            check_channel(value, (1, *maps.shape), channel)
        limit = None if scale == "map" else compute_color_limit(maps[channels]) if isinstance(scale, str) else scale
        signed = bool((maps < 0).any())
        images = [
            AnnotatedImage(pixels, maps[channel], grid, limit, signed, hides_image=not overlay) for channel in channels
        ]
        default_title = f"{format_path(value.producer.name, 24)}\n{format_shape(maps.shape)}"
        rows.append(Row(default_title if titles is None else str(titles[len(rows)]), channels, images))
    return _draw_rows(pixels, rows, scale == "map", width, numbered)


def _resolve_layers(net: Net, layers: object) -> list[tuple[Value, list[int] | None]]:
    if layers is None:
        sized_values = [(grid.size, value) for value, grid in compute_grids(net).items() if value.producer.bottoms]
        by_size = dict(sized_values) | {
            size: value for size, value in sized_values if value.producer.layer.family == "activation"
        }
        layers = [value for size, value in by_size.items() if max(size) > 1]
        if len(layers) == 1 and find_attentions(net):  # A transformer keeps one size, so sample its depth instead.
            activations = [value for _, value in sized_values if value.producer.layer.family == "activation"]
            layers = activations[:: -ceil(len(activations) / _TRANSFORMER_ROW_COUNT) or 1][::-1] or layers
    if isinstance(layers, Mapping):
        return [(resolve_value(net, layer), np.ravel(channels).tolist()) for layer, channels in layers.items()]
    return [(resolve_value(net, layer), None) for layer in np.ravel(np.array(layers, object))]


def _draw_rows(pixels: Array, rows: list[Row], per_map: bool, width: float, numbered: bool) -> Figure:
    """Position the Axes manually, in units of a map's width. A layout engine is slow and leaves uneven gaps."""
    aspect, columns = min(max(pixels.shape[0] / pixels.shape[1], 0.3), 2), max(len(row.images) for row in rows)
    if is_narrow := width < _NARROW_WIDTH:  # The input and the titles go above the maps.
        inch = columns * 1.05 / max(width - 0.55, 0.5)
        side, first, step = min(columns * 1.05 - 0.05, 1.5), 0.05 * inch, aspect + 0.17 * inch
        corner, top = (first, 0.22 * inch), 0.39 * inch + side * aspect
        total = (columns * 1.05 + 0.55 * inch, top + len(rows) * step - 0.1 * inch)
    else:
        inch = (columns * 1.05 + min(len(rows), 2) * 1.05) / (width - 1.5)
        side, step = min(len(rows), 2) * 1.05 - 0.05, aspect + 0.05
        first, top = side + 0.95 * inch, 0.22 * inch
        total = (first + columns * 1.05 + 0.6 * inch, top + max(len(rows) * step, side * aspect + 0.05))
        corner = (0.05 * inch, (top + total[1] - 0.05 - side * aspect) / 2)
    figure = NotebookFigure(figsize=(width, width * total[1] / total[0]))

    def add_axes(x: float, y: float, axes_width: float, axes_height: float) -> Axes:
        return figure.add_axes(
            (x / total[0], 1 - (y + axes_height) / total[1], axes_width / total[0], axes_height / total[1])
        )

    AnnotatedImage(pixels).draw(add_axes(*corner, side, side * aspect), "input")
    for index, row in enumerate(filter(lambda row: row.images, rows)):
        for column, (channel, annotated) in enumerate(zip(row.channels, row.images)):
            axes = add_axes(first + column * 1.05, top + index * step, 1, aspect)
            image = annotated.draw(axes)
            if numbered:
                draw_tile_label(axes, str(channel), (0, 1), "axes fraction")
            if not column:
                text_style: dict[str, Any] = {"transform": axes.transAxes, "size": 7, "parse_math": False}
                if is_narrow:
                    axes.text(0, 1.02, row.title.replace("\n", "  "), va="bottom", **text_style)
                else:
                    axes.text(-0.06, 0.5, row.title, ha="right", va="center", **text_style)
        assert image
        bar = add_axes(first + columns * 1.05, top + index * step + 0.1 * aspect, 0.06 * inch, 0.8 * aspect)
        ends = image.get_clim()
        draw_colorbar(
            image,
            bar,
            end_labels=["−max" if ends[0] else "0", "max"] if per_map else [format_number(end, 2) for end in ends],
        )
    return figure

"""Blobs and filters as matplotlib figures, and rendering of figures to bytes."""

import io
import os
from collections.abc import Sequence
from math import ceil, prod, sqrt
from pathlib import Path
from typing import Any, cast

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.transforms import ScaledTranslation, blended_transform_factory
from PIL import Image

from ..analysis.features.filters import colour_filters, filters, reads_color_image
from ..arrays import Array, is_valid_index
from ..errors import CaffeLabError
from ..formats.files import write_file
from ..formats.tensors import unwrap_tensor
from ..net.net import Net
from .text import format_label
from .tiles import Tiles, compute_colour_limits, get_colour_map_name, subsample_maps


class NotebookFigure(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        return render_figure(self, "png", dpi=100)

    def savefig(self, fname: Any, **options: Any) -> None:
        """Save at 300 dpi, with TrueType fonts since publishers reject Type 3. A path is written atomically."""
        if not isinstance(fname, str | os.PathLike):
            with rc_context({"pdf.fonttype": 42, "ps.fonttype": 42, "savefig.dpi": 300}):
                super().savefig(fname, **options)
            return
        if not (file_format := options.pop("format", None) or Path(fname).suffix[1:]):  # As matplotlib does.
            file_format = self.canvas.get_default_filetype()
            fname = f"{os.fspath(fname).rstrip('.')}.{file_format}"
        self.savefig(buffer := io.BytesIO(), format=file_format, **options)
        write_file(fname, buffer.getvalue())


def get_figure(axes: Axes) -> Figure:
    """Return the root figure of `axes`, or raise CaffeLabError if it is not an Axes."""
    if not isinstance(axes, Axes):
        raise CaffeLabError(f"`ax` is one matplotlib Axes, not {type(axes).__name__}.")
    return cast(Figure, axes.figure.figure)  # also from a subfigure


def plot_maps(
    array: Array,
    sample: int | None = None,
    title: str = "",
    most: int = 64,
    scale: str | float = "layer",
    channels: Sequence[int] | Array | None = None,
    max_elements_per_row: int = 2048,
    *,
    columns: int | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot the maps of an array as a grid of tiles.

    Args:
        array: The maps, such as the result of `feature_maps`.
        sample: A batch index. If it is given, the first axis of `array` is the batch.
        title: The figure's title.
        most: The maximum number of maps.
        scale: "layer" for one color scale, "map" for one per map, or the limit of a fixed scale.
        channels: The indices of the maps to plot. By default, all of them in order.
        max_elements_per_row: The figure's resolution, above which the maps are subsampled.
        columns: The number of tiles in a row.
        ax: The Axes to draw into. By default, those of a new figure.

    Returns:
        The matplotlib figure.
    """
    check_scale(scale)
    if (array := np.asarray(unwrap_tensor(array))).dtype.kind not in "fiub":
        raise CaffeLabError("plot_maps draws an array, such as feature_maps(net, layer). plot_layers takes a net.")
    if sample is not None and not is_valid_index(sample, 2**31):
        raise CaffeLabError(f"sample must be an index into the batch, not {sample!r}.")
    tiles = Tiles.from_array(array[0] if sample is None and array.ndim > 3 and len(array) == 1 else array, sample)
    indices = list(range(len(tiles.maps)) if channels is None else channels)[:most]
    if not indices or not all(is_valid_index(channel, len(tiles.maps)) for channel in indices):
        raise CaffeLabError(f"channels must be indices below {len(tiles.maps)}, got {indices!r:.60}.")
    maps, _ = subsample_maps(tiles.maps[indices], max_elements_per_row // ceil(sqrt(len(indices))))
    signed, per_map = bool((tiles.maps < 0).any()), scale == "map" and len(indices) > 1
    maps = maps / compute_colour_limits(maps, signed)[:, 1:, None] if per_map else maps.astype(float)
    if tiles.is_vector:
        maps.flat[tiles.values.size :] = np.nan
    high = float(1 if per_map else compute_colour_limits(tiles.maps, signed).max() if isinstance(scale, str) else scale)
    count_note = f"{len(indices)} of {len(tiles.maps)} maps" if len(indices) < len(tiles.maps) else ""
    sample_note = f"sample {tiles.offset // tiles.values.size}" if tiles.values.size < prod(tiles.shape) else ""
    title = (
        format_label(title, 60)
        if ax and title
        else ", ".join(filter(None, (format_label(title, 60), sample_note, count_note)))
    )
    axes, mosaic = _tile_maps(maps, np.nan, list(map(tiles.format_index, indices)), title, columns, ax)
    if mosaic.size:
        image = axes.imshow(
            mosaic, cmap=get_colour_map_name(signed), vmin=-high * signed, vmax=high, interpolation="nearest"
        )
        draw_colorbar(image, add_colorbar_axes(axes), "of each map's largest" * per_map)
    return get_figure(axes)


def plot_filters(
    net: Net, layer: str | int, most: int = 64, *, columns: int | None = None, ax: Axes | None = None
) -> Figure:
    """Plot a layer's filters: in color if it reads a color image, or else with labels "filter, channel".

    Args:
        net: The net.
        layer: The name or index of a convolution or an InnerProduct.
        most: The maximum number of tiles.
        columns: The number of tiles in a row.
        ax: The Axes to draw into. By default, those of a new figure.

    Returns:
        The matplotlib figure.
    """
    weights, node = filters(net, layer), net.graph.get_node(layer)
    if not reads_color_image(net, node):
        return plot_maps(weights, None, f"{node.name} filters", most, columns=columns, ax=ax)
    colors = colour_filters(net, layer)[:most]
    count_note = f", {len(colors)} of {len(weights)}" * (len(colors) < len(weights))
    title = f"{format_label(node.name, 40)} filters{count_note}"
    axes, mosaic = _tile_maps(colors, 255, list(map(str, range(len(colors)))), title, columns, ax)
    axes.imshow(mosaic, interpolation="nearest")
    bar = add_colorbar_axes(axes, 0.24)
    ramp = np.full((255, 3, 3), 0.5)
    ramp[:, range(3), range(3)] = np.linspace(1, 0, 255)[:, None]
    bar.imshow(ramp, extent=(-0.5, 2.5, -1, 1), aspect="auto", interpolation="nearest")
    bar.set_xticks(range(3), "RGB", fontsize=6)
    bar.xaxis.set_ticks_position("top")
    bar.set_yticks([-1, 0, 1])
    bar.tick_params("y", labelsize=7)
    bar.set_ylabel("of each filter's largest", fontsize=8)
    bar.yaxis.set(ticks_position="right", label_position="right")
    return get_figure(axes)


def add_colorbar_axes(axes: Axes, inches: float = 0.12) -> Axes:
    """Return new Axes for a colorbar, `inches` wide, to the right of `axes` and of the same height."""
    right_edge = ScaledTranslation(1, 0, axes.transAxes)  # type: ignore[arg-type]
    return axes.inset_axes(
        (0.08, 0, inches, 1),
        transform=blended_transform_factory(axes.figure.dpi_scale_trans + right_edge, axes.transAxes),
    )


def draw_colorbar(
    image: ScalarMappable | AxesImage, colorbar_axes: Axes, label: str = "", end_labels: Sequence[str] | None = None
) -> None:
    """Draw the colorbar of `image`, with an arrow at each end that is exceeded. `end_labels` replace the ticks."""
    values: Array = np.ma.asarray(image.get_array())
    low, high = image.get_clim()
    extend = ["neither", "max", "min", "both"][2 * bool((values < low).any()) + bool((values > high).any())]
    bar = colorbar_axes.figure.colorbar(image, colorbar_axes, extend=extend)
    bar.set_label(label, fontsize=8, parse_math=False)
    if end_labels:
        bar.set_ticks([low, high], labels=end_labels)
    colorbar_axes.tick_params(labelsize=7, length=2, pad=2)
    colorbar_axes.yaxis.get_offset_text().set_fontsize(7)
    if bar.solids:
        bar.solids.set_alpha(1)


def draw_tile_label(axes: Axes, text: str, corner: tuple[float, float], coordinates: str = "data") -> None:
    background = {"facecolor": "black", "alpha": 0.55, "pad": 1, "linewidth": 0}
    text_style = {"va": "top", "size": 6, "color": "w", "annotation_clip": False}
    axes.annotate(text, corner, (1, -1), coordinates, "offset points", bbox=background, **text_style)  # type: ignore[arg-type]


def check_scale(scale: str | float) -> None:
    if scale not in ("map", "layer") and not (isinstance(scale, int | float | np.number) and 0 < scale < np.inf):
        raise CaffeLabError(f'scale must be "map", "layer" or a positive number, got {scale!r}.')


def render_figure(figure: Figure, file_format: str, dpi: int = 300) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=file_format, dpi=dpi)
    return file.getvalue()


def render_png(figure: Figure, dpi: int = 90) -> bytes:
    """Return `figure` as a 256-color PNG, which takes a third of the space in a saved notebook."""
    image, buffer = Image.open(io.BytesIO(render_figure(figure, "png", dpi))).convert("RGB"), io.BytesIO()
    image.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(buffer, "png")
    return buffer.getvalue()


def _tile_maps(
    maps: Array, fill_value: float, names: list[str], title: str, columns: int | None, ax: Axes | None
) -> tuple[Axes, Array]:
    """Return the Axes and one mosaic of all `maps`, since matplotlib is slow with many Axes.

    Small maps are upsampled, to keep the gaps thin.
    """
    zoom = max(24 // max(*maps.shape[1:3], 1), 1) if len(maps) > 1 else 1
    maps = maps.repeat(zoom, axis=1).repeat(zoom, axis=2)
    count, height, width, *colors = maps.shape
    if columns is not None and not (columns and is_valid_index(columns, 4097)):
        raise CaffeLabError(f"columns must be an integer from 1 to 4096, got {columns!r}.")
    columns, gap = (
        min(columns or (count if count <= 4 else ceil(sqrt(count))), count),
        max(1, width // 20) * (count > 1),
    )
    mosaic = np.full((ceil(count / columns) * columns, height + gap, width + gap, *colors), fill_value, maps.dtype)
    mosaic[:count, :height, :width] = maps
    figure_height = min(max(4.9 * len(mosaic) * (height + gap) / max(columns**2 * (width + gap), 1), 0.8), 4.9)
    axes = (
        NotebookFigure(figsize=(6, figure_height + 0.45)).add_axes(
            (0.02, 0.1 / (figure_height + 0.45), 0.81, figure_height / (figure_height + 0.45))
        )
        if ax is None
        else ax
    )
    get_figure(axes)
    for index, name in enumerate(names):
        corner = (index % columns * (width + gap) - 0.5, index // columns * (height + gap) - 0.5)
        draw_tile_label(axes, name, corner)
    axes.set_title(title, fontsize=10, parse_math=False)
    axes.set_axis_off()
    return axes, np.vstack(
        [np.hstack(list(mosaic[start : start + columns])) for start in range(0, len(mosaic), columns)]
    )

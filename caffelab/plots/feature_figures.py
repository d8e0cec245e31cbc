"""Publication figures from the results of `analysis.features`."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Colormap
from matplotlib.figure import Figure

from ..analysis.features.alignment import align_attribution, compute_grids
from ..analysis.features.attribution import Ablation
from ..analysis.features.dense_predictions import DEFAULT_THRESHOLD
from ..analysis.features.maps import ImageComparison, argsort_descending, input_picture, rank_predictions
from ..analysis.features.origins import Reuse
from ..analysis.features.patches import Patches
from ..analysis.features.probe import copy_with_picture
from ..analysis.features.targets import LayerReference, check_channel, get_class_label, resolve_value
from ..analysis.formatting import format_number
from ..arrays import Array
from ..errors import CaffeLabError
from ..formats.images.decoding import ImageSource
from ..formats.tensors import unwrap_tensor
from ..net.net import Net
from .annotated_image import (
    AnnotatedImage,
    annotate_attribution,
    annotate_predictions,
    compute_color_limit,
    format_class_name,
)
from .figures import NotebookFigure, add_colorbar_axes, draw_colorbar, get_figure
from .panels import Panel, plot_panels
from .text import format_label

_MAX_TICKS = 33


def plot_overlay(
    net: Net,
    values: Array,
    layer: LayerReference | None = None,
    title: str = "",
    sample: int = 0,
    *,
    smooth: bool = False,
    cmap: str | Colormap | None = None,
    opacity: float | None = None,
    scale: float | None = None,
    signed: bool | None = None,
    ax: Axes | None = None,
    picture: ImageSource | None = None,
) -> Figure:
    """Plot the input image, and next to it the same image under a heatmap.

    Args:
        net: The net.
        values: One map of a layer's size, or an array of the input's size, whose channels are summed.
        layer: The layer of that map. By default, the last layer with maps of this size.
        title: The heatmap's title. By default, the layer's name.
        sample: The batch index.
        smooth: Whether to interpolate the map bilinearly.
        cmap: A matplotlib color map or its name. By default viridis, or for signed values a diverging one.
        opacity: The heatmap's opacity, from 0 to 1. By default it grows with the absolute value, from transparent.
        scale: The value at the end of the color scale. Figures with the same `scale` and `signed` share their colors.
        signed: Whether the scale starts at `-scale`, not at 0. By default, whether any value is negative.
        ax: The Axes to draw the heatmap into, without the plain input. By default, those of a new figure.
        picture: An image to use instead of the sample.

    Returns:
        The matplotlib figure.
    """
    net = copy_with_picture(net, picture, sample)
    if not (cmap is None or isinstance(cmap, Colormap) or (isinstance(cmap, str) and cmap in colormaps)):
        raise CaffeLabError(f"cmap must be a matplotlib color map or its name, such as 'inferno', got {cmap!r}.")
    if opacity is not None and not (isinstance(opacity, int | float | np.number) and 0 <= opacity <= 1):
        raise CaffeLabError(f"opacity must be a number from 0 to 1, got {opacity!r}.")
    if scale is not None and not (isinstance(scale, int | float | np.number) and 0 < scale < np.inf):
        raise CaffeLabError(f"scale must be a positive number, got {scale!r}.")
    pixels, is_gradient = input_picture(net, sample), np.ndim(unwrap_tensor(values)) > 2
    annotated = annotate_attribution(pixels, *align_attribution(net, values, layer), is_gradient)
    annotated = replace(annotated, is_smooth=smooth, color_map=cmap, limit=scale or annotated.limit, signed=signed)
    if opacity is not None:
        annotated = replace(annotated, opacity=float(opacity), fades=False)
    title = format_label(title or ("" if layer is None else resolve_value(net, layer).producer.name), 90)
    return (
        plot_annotated_images([AnnotatedImage(pixels), annotated], ["input", title])
        if ax is None
        else _draw_in_axes(annotated, title, ax)
    )


def plot_picture(
    net: Net,
    sample: int = 0,
    threshold: float = DEFAULT_THRESHOLD,
    *,
    ax: Axes | None = None,
    picture: ImageSource | None = None,
) -> Figure:
    """Plot the input image, with a detector's boxes or a segmentation mask.

    Args:
        net: The net.
        sample: The batch index.
        threshold: The minimum score of a box.
        ax: The Axes to draw into. By default, those of a new figure.
        picture: An image to use instead of the sample.

    Returns:
        The matplotlib figure.
    """
    net = copy_with_picture(net, picture, sample)
    annotated = annotate_predictions(net, sample, threshold)
    return (
        plot_annotated_images([annotated], [format_label(net.name, 60)])
        if ax is None
        else _draw_in_axes(annotated, "input", ax)
    )


def plot_annotated_images(images: Sequence[AnnotatedImage], titles: Sequence[str], label: str = "") -> Figure:
    """Return a figure with `images` in a row, and a colorbar titled `label` for each heatmap."""
    return plot_panels([Panel(title, image, bar_label=label) for image, title in zip(images, titles)])


def annotate_comparison(net: Net, layer: LayerReference, result: ImageComparison, channel: int) -> list[AnnotatedImage]:
    """Return both images under `channel`, on one color scale, or the plain images if `layer` has no maps."""
    value = resolve_value(net, layer)
    grid = compute_grids(net).get(value)
    if not grid or max(grid.size) == 1:
        return list(map(AnnotatedImage, result.pictures))
    check_channel(value, result.maps.shape, channel)
    maps = result.maps[:, channel]
    return [
        AnnotatedImage(pixels, heatmap, grid, compute_color_limit(maps), bool((maps < 0).any()))
        for pixels, heatmap in zip(result.pictures, maps)
    ]


def plot_comparison(net: Net, layer: LayerReference, found: ImageComparison, channel: int | None = None) -> Figure:
    """Plot one channel over each of two images.

    Args:
        net: The net.
        layer: The layer that was passed to `compare_pictures`.
        found: The result of `compare_pictures`.
        channel: The channel's index. By default, the channel that differs most.

    Returns:
        The matplotlib figure.
    """
    channel = int(found.most_different[0]) if channel is None else channel
    if np.ndim(channel):
        raise CaffeLabError("plot_comparison draws one channel. Call it once for each.")
    tops = [rank_predictions(net, probabilities, 1)[0] for probabilities in found.probabilities]
    titles = [f"{format_class_name(top.label)} {format_number(top.probability, 2)}" for top in tops]
    label = f"{format_label(resolve_value(net, layer).producer.name, 30)}, channel {channel}"
    return plot_annotated_images(annotate_comparison(net, layer, found, channel), titles, label)


def select_ablation_classes(result: Ablation, count: int = 5) -> list[int]:
    """Return the top `count` classes before the ablation, then any other of the top three after it."""
    return list(
        dict.fromkeys(
            [*argsort_descending(result.before)[:count].tolist(), *argsort_descending(result.after)[:3].tolist()]
        )
    )


def plot_ablation(net: Net, found: Ablation, title: str = "", *, ax: Axes | None = None) -> Figure:
    """Plot the top classes' probabilities before and after an ablation.

    Args:
        net: The net, for its labels.
        found: The result of `switch_off`.
        title: The figure's title.
        ax: The Axes to draw into. By default, those of a new figure.

    Returns:
        The matplotlib figure.
    """
    classes = select_ablation_classes(found)
    axes = (
        NotebookFigure(figsize=(5.5, 1.2 + 0.4 * len(classes)), layout="constrained").subplots() if ax is None else ax
    )
    figure, rows = get_figure(axes), np.arange(len(classes))
    for name, shift, color in (("before", -0.19, "#999999"), ("after", 0.19, "#d55e00")):
        bars = axes.barh(rows + shift, getattr(found, name)[classes], 0.36, color=color, label=name)
        axes.bar_label(bars, fmt=lambda value: format_number(value, 3), fontsize=7, padding=2)
    axes.set_yticks(
        rows, [format_class_name(get_class_label(net, index)) for index in classes], fontsize=9, parse_math=False
    )
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("prediction")
    axes.set_title(format_label(title, 70), fontsize=10, parse_math=False)
    axes.legend(frameon=False)
    return figure


def plot_reuse(blocks: Reuse | Sequence[Reuse], *, ax: Axes | None = None) -> Figure:
    """Plot the feature reuse of dense blocks, each in a panel with its own colorbar.

    Args:
        blocks: The result of `feature_reuse`, or one of its items.
        ax: The Axes to draw a single block into. By default, those of a new figure.

    Returns:
        The matplotlib figure.
    """
    blocks = [blocks] if isinstance(blocks, Reuse) else blocks
    if not blocks:
        raise CaffeLabError("The net has no dense block, so there is no reuse to draw.")
    if ax is not None and len(blocks) > 1:
        raise CaffeLabError("One Axes holds one block. Choose it, as in feature_reuse(net)[0].")
    column_count = min(len(blocks), 2)
    size = (4.8 * column_count, 4.2 * ceil(len(blocks) / column_count))
    figure = NotebookFigure(figsize=size, layout="constrained") if ax is None else get_figure(ax)
    for position, block in enumerate(blocks, 1):
        axes = ax or figure.add_subplot(ceil(len(blocks) / column_count), column_count, position)
        image = axes.imshow(block.weights, "viridis", vmin=0, interpolation="nearest")
        for axis, names, rotation in ((axes.xaxis, block.targets, 90), (axes.yaxis, block.sources, 0)):
            ticks = range(0, len(names), ceil(len(names) / _MAX_TICKS))
            axis.set_ticks(
                ticks, [format_label(names[t], 24) for t in ticks], fontsize=6.5, rotation=rotation, parse_math=False
            )
        axes.set(xlabel="target layer", ylabel="source layer")
        axes.set_title(f"dense block {position}" * (len(blocks) > 1), fontsize=10)
        axes.spines[:].set_visible(False)
        draw_colorbar(image, add_colorbar_axes(axes), "mean absolute weight")
    return figure


def plot_patches(found: Patches, channels: int | Sequence[int]) -> Figure:
    """Plot a row of top patches for each channel, with a ring on each patch's maximum.

    Args:
        found: The result of `top_patches`.
        channels: One channel index, or several.

    Returns:
        The matplotlib figure.
    """
    rows = [channels] if isinstance(channels, int | np.integer) else list(channels)
    if not rows or not found.scanned:
        raise CaffeLabError(
            "There are no patches to draw. Choose a channel, and scan a directory that contains images."
        )
    count = found.values.shape[1]
    figure = NotebookFigure(figsize=(max(1.05 * count + 0.4, 3), 1.35 * len(rows) + 0.35), layout="constrained")
    for channel, row in zip(rows, figure.subplots(len(rows), count, squeeze=False)):
        for axes, patch, value, path in zip(row, found.pictures(channel), found.values[channel], found.paths[channel]):
            axes.imshow(patch, interpolation="nearest")
            axes.set(xticks=[], yticks=[])
            axes.set_xlabel(
                f"{format_number(value)}\n{format_label(Path(path).name, 18)}", fontsize=6, labelpad=2, parse_math=False
            )
        for axes, (y, x) in zip(row, found.get_peaks(channel)):
            axes.plot(x, y, "o", mfc="none", mec="white", ms=7, scalex=False, scaley=False)
        row[0].set_ylabel(f"channel {channel}", fontsize=8)
    title = f"{format_label(found.layer, 40)}: the strongest of {found.scanned:,} images"
    figure.suptitle(title, fontsize=10, parse_math=False)
    return figure


def _draw_in_axes(annotated: AnnotatedImage, title: str, axes: Axes) -> Figure:
    figure = get_figure(axes)
    if image := annotated.draw(axes, title):
        draw_colorbar(image, add_colorbar_axes(axes))
    return figure

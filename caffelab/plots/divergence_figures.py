"""Figures of two models: where they diverge, and how similar their layers are."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..analysis.divergence.report import ModelComparison
from ..analysis.similarity import Similarity
from ..errors import CaffeLabError
from .divergence import MIN_ERROR, SERIES, compare_maps, get_chart_values
from .figures import NotebookFigure, add_colorbar_axes, draw_colorbar, get_figure
from .text import format_label
from .tiles import get_colour_map_name

_MAX_TICKS = 24
_FAULT_COLOR = "#e0431f"


def plot_divergence(
    report: ModelComparison,
    layer: str | int | None = None,
    channel: int | None = None,
    sample: int = 0,
    diff: bool = False,
) -> Figure:
    """Plot error against depth, and below it one map of a layer in both models and their difference.

    Args:
        report: The result of `compare_models`.
        layer: A name or an index in `report.layers`. By default, the first that is at fault, or else the last.
        channel: The index of the map. By default, the one that differs most.
        sample: A batch index.
        diff: Whether the maps are gradients.

    Returns:
        The matplotlib figure.
    """
    if not isinstance(report, ModelComparison):
        raise CaffeLabError(f"plot_divergence takes the result of compare_models, not {type(report).__name__}.")
    index = report.find_layer(layer)
    maps, row = compare_maps(report, index, channel, sample, diff), report.layers[index]
    figure = NotebookFigure((8, 5), layout="constrained")
    grid = figure.add_gridspec(2)
    upper, lower = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    _draw_errors(upper.subplots(), report, index)
    subject = f"{'Gradient' if diff else 'Values'} of {format_label(row.name, 60)}"
    lower.suptitle(f"{subject}, map {maps.channel}, sample {maps.sample}", fontsize=9, parse_math=False)
    for axes, (title, array, low, high) in zip(lower.subplots(1, len(maps.panels)), maps.panels):
        image = axes.imshow(array, get_colour_map_name(low < 0), vmin=low, vmax=high, interpolation="nearest")
        axes.set(xticks=[], yticks=[])
        axes.set_title(title, fontsize=8)
        draw_colorbar(image, add_colorbar_axes(axes, 0.08))
    return figure


def _draw_errors(axes: Axes, report: ModelComparison, selected_index: int) -> None:
    series, limit = get_chart_values(report)
    for name, values in series.items():
        label, _, color = SERIES[name]
        axes.plot(values, "." if name == "own_error" else "-", color=color, label=label, markersize=4, linewidth=1.3)
    if faulty := [index for index, row in enumerate(report.layers) if row.status == "fault"]:
        axes.plot(faulty, series["own_error"][faulty], "o", color=_FAULT_COLOR, label="at fault", markersize=5)
    axes.axvline(selected_index, color="#8885", linewidth=3, zorder=0)
    axes.set(yscale="log", ylim=(MIN_ERROR / 2, limit * 2))
    axes.set_xlabel("matched layer", fontsize=8)
    axes.set_ylabel("relative error", fontsize=8)
    axes.set_title(format_label(report.headline, 120), fontsize=9, parse_math=False)
    axes.tick_params(labelsize=7)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(fontsize=7, frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))


def plot_similarity(similarity: Similarity, *, ax: Axes | None = None) -> Figure:
    """Plot the result of `compute_similarity` as a heat map.

    Args:
        similarity: The result of `compute_similarity`.
        ax: The Axes to draw into. By default, those of a new figure.

    Returns:
        The matplotlib figure.
    """
    if not isinstance(similarity, Similarity):
        raise CaffeLabError(f"plot_similarity takes the result of compute_similarity, not {type(similarity).__name__}.")
    axes = ax or NotebookFigure((6.4, 5.6), layout="constrained").subplots()
    figure = get_figure(axes)
    image = axes.imshow(
        similarity.matrix, "magma", vmin=0, vmax=1, origin="lower", aspect="auto", interpolation="nearest"
    )
    for axis, names, title in ((axes.yaxis, similarity.layers_a, "net A"), (axes.xaxis, similarity.layers_b, "net B")):
        ticks = np.unique(np.linspace(0, len(names) - 1, _MAX_TICKS).round().astype(int))
        labels = [format_label(names[index], 28) for index in ticks]
        axis.set_ticks(ticks, labels, fontsize=7, rotation=90 * (axis is axes.xaxis), parse_math=False)
        axis.set_label_text(f"layers of {title}", fontsize=8)
    axes.set_title(f"Linear CKA on {similarity.image_count:,} images", fontsize=9)
    draw_colorbar(image, add_colorbar_axes(axes))
    return figure

"""The figure of a dataset's predictions: the confusion matrix beside the most confident mistakes."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from ..analysis.datasets.evaluation import DatasetPredictions
from ..analysis.features.alignment import get_image_shape
from ..analysis.features.targets import convert_to_image, require_preprocessing
from ..arrays import Array, is_valid_index
from ..errors import CaffeLabError
from ..formats.image_loading import load_images
from .annotated_image import format_class_name
from .confusion_table import (
    ConfusionTable,
    Selection,
    build_confusion_table,
    describe_counts,
    describe_metrics,
    get_label_name,
    select_rows,
)
from .figures import NotebookFigure
from .text import format_label

PAGE_SIZE = 9
_COLORS = {1: "#0f7fd6", -1: "#d95f02", 0: "#777777"}  # by `ConfusionTable.correctness`
_MAX_CLASS_COUNT = 100


class Thumbnail(NamedTuple):
    path: str
    pixels: Array  # as the net got them
    label: str
    predicted: str
    confidence: str
    is_mistake: bool


def load_thumbnails(result: DatasetPredictions, rows: Sequence[int]) -> list[Thumbnail]:
    """Read the images at `rows` again. One that has become unreadable is blank."""
    net, entries = result.net, list(map(result.describe_row, rows))
    paths = [entry.path for entry in entries]
    images, _ = load_images(paths, require_preprocessing(net), get_image_shape(net)[1:], np.float32)
    return [
        Thumbnail(
            entry.path,
            convert_to_image(net, image),
            (entry.label or "none") if result.is_multi_label else get_label_name(result, result.rows.labels[entry.row]),
            (entry.predicted or "none") if result.is_multi_label else format_class_name(entry.predicted),
            "" if result.is_multi_label else _format_confidence(entry.confidence),
            bool(result.is_mistake[entry.row]),
        )
        for entry, image in zip(entries, images)
    ]


def plot_predictions(result: DatasetPredictions, max_classes: int = 12) -> Figure:
    """Plot the accuracy, the confusion matrix and the most confident mistakes.

    Args:
        result: The result of `predict_dataset`.
        max_classes: The size of the matrix. Of more classes, it has those that are confused most.

    Returns:
        The matplotlib figure.
    """
    if not isinstance(result, DatasetPredictions):
        raise CaffeLabError(f"result must be what predict_dataset returns, got a {type(result).__name__}.")
    if not is_valid_index(max_classes, _MAX_CLASS_COUNT + 1) or max_classes < 3:
        raise CaffeLabError(f"max_classes must be an integer from 3 to {_MAX_CLASS_COUNT}, got {max_classes!r}.")
    table = build_confusion_table(result, max_count=max_classes)
    rows, title = select_rows(result, table, Selection())
    return draw_predictions(result, table, load_thumbnails(result, rows[:PAGE_SIZE].tolist()), title, result.notes)


def draw_predictions(
    result: DatasetPredictions, table: ConfusionTable, thumbnails: list[Thumbnail], title: str, notes: list[str]
) -> Figure:
    side = max(4.4, 0.27 * len(table.columns) + 1.2)
    figure = NotebookFigure(figsize=(side + 4, side + 0.4), layout="constrained")
    metrics = [f"{value} {name}" for value, name in describe_metrics(result)]
    figure.suptitle(" · ".join([*metrics, describe_counts(result)]), fontsize=11)
    if notes:
        figure.supxlabel(textwrap.fill(" ".join(notes), 130), fontsize=8, color=_COLORS[-1], parse_math=False)
    left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=(side, 4))[0]
    _draw_table(left.subplots(), table, result.is_multi_label)
    right.suptitle(format_label(title, 50) if thumbnails else "No mistakes", fontsize=9, parse_math=False)
    grid = right.subplots(3, 3).ravel()
    for axes in grid:
        axes.set_axis_off()
    for axes, thumbnail in zip(grid, thumbnails):
        axes.imshow(thumbnail.pixels)
        confidence = thumbnail.confidence and f" ({thumbnail.confidence})"
        lines = (thumbnail.label, f"→ {format_label(thumbnail.predicted, 13)}{confidence}")
        text = "\n".join(format_label(line, 22) for line in (*lines, Path(thumbnail.path).name))
        axes.set_title(text, y=0, pad=-3, va="top", fontsize=7, parse_math=False)
    return figure


def _draw_table(axes: Axes, table: ConfusionTable, is_multi_label: bool) -> None:
    colors = np.array([[to_rgb(_COLORS[value]) for value in row] for row in table.correctness])
    opacities = compute_opacities(table)[..., None]
    axes.imshow(1 - opacities * (1 - colors), aspect="auto" if is_multi_label else "equal", interpolation="nearest")
    for row, column in zip(*np.nonzero(table.counts)):
        axes.text(column, row, f"{table.counts[row, column]:,}", ha="center", va="center", fontsize=7)
    for axis, names in ((axes.xaxis, table.columns), (axes.yaxis, table.rows)):
        axis.set_ticks(range(len(names)), [format_label(name, 20) for name in names.values()], parse_math=False)
    is_rotated = max(map(len, table.columns.values())) * len(table.columns) > 36
    axes.tick_params(length=0, labelsize=8)
    axes.tick_params("x", labelrotation=90 * is_rotated)
    axes.spines[:].set_color("#ccc")
    axes.set_title(table.caption, fontsize=9)
    axes.set(xlabel="" if is_multi_label else "predicted", ylabel="true class")


def compute_opacities(table: ConfusionTable) -> Array:
    """Return the opacity of each entry's color. A square root keeps a rare mistake visible."""
    return 0.7 * np.sqrt(table.fractions)


def _format_confidence(confidence: float) -> str:
    return f"{confidence:.0%}" if 0 <= confidence <= 1 else f"{confidence:.3g}"

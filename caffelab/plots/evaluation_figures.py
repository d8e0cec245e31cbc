"""The checks of an attribution, as the view state of WhyView and as figures."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from ..analysis.features.alignment import align_attribution
from ..analysis.features.evaluation import AttributionCurves, WeightRandomization
from ..analysis.features.maps import input_picture
from ..analysis.features.targets import LayerReference
from ..analysis.formatting import format_number
from ..arrays import Array
from ..formats.images.decoding import ImageSource
from ..net.net import Net
from .annotated_image import annotate_attribution
from .figures import NotebookFigure
from .panels import Panel, add_captions, plot_panels
from .text import format_label, format_path
from .view_state import ViewState


class Curve(NamedTuple):
    label: str
    scores: Array
    is_random: bool


@dataclass(frozen=True)
class CurveChart:
    title: str
    x_label: str
    y_label: str
    fractions: Array
    curves: list[Curve]
    limits: tuple[float, float]  # of the scores

    def to_view_state(self) -> ViewState:
        """Return the labels, and each curve as an SVG path in a unit square."""
        low, high = self.limits
        curves = []
        for label, scores, is_random in self.curves:
            points = zip(self.fractions, (high - _get_finished_scores(scores)) / (high - low))
            path = "".join(f"{'L' if index else 'M'}{x:.4f} {y:.4f}" for index, (x, y) in enumerate(points))
            curves.append({"label": label, "path": path, "is_random": is_random})
        labels = {"title": self.title, "x_label": self.x_label, "y_label": self.y_label}
        return labels | {"curves": curves, "ends": [format_number(end, 2) for end in self.limits]}


def build_curve_charts(result: AttributionCurves, name: str = "attribution") -> list[CurveChart]:
    """Return the deletion chart and the insertion chart, on one scale. `name` labels the attribution's curves."""
    pairs = {
        ("Deletion: lower is better", "pixels deleted"): (result.deletion, result.random_deletion),
        ("Insertion: higher is better", "pixels inserted"): (result.insertion, result.random_insertion),
    }
    scores = np.nan_to_num(list(pairs.values()), posinf=0, neginf=0)
    low, high = min(float(scores.min()), 0), max(float(scores.max()), 0)

    def create_curve(label: str, values: Array, is_random: bool) -> Curve:
        area = result.compute_area(values)
        return Curve(f"{label}: area {format_number(area)}" if np.isfinite(area) else label, values, is_random)

    return [
        CurveChart(
            title,
            x_label,
            result.score_name,
            result.fractions,
            [create_curve(name, own, False), create_curve("random map", random, True)],
            (low, high if high > low else 1),
        )
        for (title, x_label), (own, random) in pairs.items()
    ]


def plot_curve_charts(charts: list[CurveChart], title: str = "", note: str = "") -> Figure:
    figure = NotebookFigure(figsize=(7.5, 3.6), layout="constrained")
    for axes, chart in zip(figure.subplots(1, len(charts)), charts):
        for label, scores, is_random in chart.curves:
            scores = _get_finished_scores(scores)
            style = {"color": "#777777", "linestyle": "--"} if is_random else {"color": "#0d6db8"}
            axes.plot(chart.fractions[: len(scores)], scores, label=label, clip_on=False, **style)
        axes.set(xlim=(0, 1), ylim=chart.limits)
        axes.set_title(chart.title, fontsize=9)
        axes.set_xlabel(chart.x_label, fontsize=8)
        axes.set_ylabel(chart.y_label, fontsize=8)
        axes.xaxis.set_major_formatter("{x:.0%}")
        axes.tick_params(labelsize=7)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, fontsize=8, loc="upper center", bbox_to_anchor=(0.5, -0.2))
    add_captions(figure, title, note)
    return figure


def plot_attribution_curves(curves: AttributionCurves, title: str = "") -> Figure:
    """Plot the deletion and insertion curves of an attribution and of a random map, with their areas.

    Args:
        curves: The result of `evaluate_attribution`.
        title: The figure's title.

    Returns:
        The matplotlib figure.
    """
    return plot_curve_charts(build_curve_charts(curves), format_label(title, 90))


def build_randomization_panels(
    net: Net, pixels: Array, result: WeightRandomization, layer: LayerReference | None, smooth: bool
) -> list[Panel]:
    """Return a panel for the original map and one for each stage. Each has its own color scale."""
    names = ["the net's own weights", *(f"random from {format_path(name, 24)}" for name in result.layers)]
    notes = [
        f"rank correlation {format_number(value, 2)}" if np.isfinite(value) else "constant or not finite"
        for value in result.correlations
    ]
    panels = []
    for name, note, values in zip(names, ["", *notes], [result.original, *result.maps]):
        image = annotate_attribution(pixels, *align_attribution(net, values, layer), values.ndim > 2)
        panels.append(Panel(f"{name}\n{note}".strip(), replace(image, is_smooth=smooth)))
    return panels


def plot_weight_randomization(
    net: Net,
    result: WeightRandomization,
    layer: LayerReference | None = None,
    title: str = "",
    sample: int = 0,
    *,
    smooth: bool = False,
    picture: ImageSource | None = None,
) -> Figure:
    """Plot an attribution at each stage of weight randomization, with its rank correlation with the original.

    Args:
        net: The net.
        result: The result of `check_weight_randomization`.
        layer: As for `plot_overlay`.
        title: The figure's title.
        sample: The batch index.
        smooth: Whether to interpolate the maps bilinearly.
        picture: An image to use instead of the sample.

    Returns:
        The matplotlib figure.
    """
    panels = build_randomization_panels(net, input_picture(net, sample, picture=picture), result, layer, smooth)
    return plot_panels(panels, format_label(title, 90))


def _get_finished_scores(scores: Array) -> Array:
    """Return the `scores` before the first that is not finite."""
    return scores[np.logical_and.accumulate(np.isfinite(scores))]

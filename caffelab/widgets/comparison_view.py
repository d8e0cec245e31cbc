"""Two models side by side: error against depth, and one layer's maps."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ..analysis.divergence.report import ModelComparison
from ..analysis.formatting import format_number
from ..arrays import Array, format_shape
from ..errors import CaffeLabError
from ..plots import reports
from ..plots.divergence import compare_maps, describe_layer, encode_map, render_error_chart
from ..plots.divergence_figures import plot_divergence
from ..plots.figures import render_figure, render_png
from ..plots.static_preview import PNG, StaticPreview
from ..plots.text import format_label
from .pane import Pane


class ComparisonView(Pane):
    """Shows the result of `compare_models`, starting at `layer`: by default, the first that is at fault."""

    bundle_name = "comparison"
    extra_css = reports.STYLE.read_text()

    def __init__(self, report: ModelComparison, layer: str | int | None = None) -> None:
        if not isinstance(report, ModelComparison):
            raise CaffeLabError(f"ComparisonView takes the result of compare_models, not {type(report).__name__}.")
        self.report, index = report, report.find_layer(layer)
        super().__init__()
        self._selection: dict[str, Any] = {"layer": index, "channel": None, "sample": 0, "diff": False}
        self._summary, self._chart = reports.render_comparison_summary(report), render_error_chart(report, 860)
        self._layer_names = [format_label(row.name, 48) + " ✗" * (row.status == "fault") for row in report.layers]
        self.select(index)

    def select(self, layer: str | int, channel: int | None = None, sample: int = 0, diff: bool = False) -> None:
        """Show a map of `layer`, or with `diff` of its gradient. By default, the channel that differs most."""
        index = self.report.find_layer(layer)
        maps, row = compare_maps(self.report, index, channel, sample, diff), self.report.layers[index]
        self._selection = {"layer": index, "channel": maps.channel, "sample": maps.sample, "diff": diff}
        self.view_state = self._selection | {
            "summary": self._summary,
            "chart": self._chart,
            "layers": self._layer_names,
            "channel_count": maps.channel_count,
            "sample_count": maps.sample_count,
            "has_gradient": row.gradient_error is not None,
            "description": f"Matched with {format_label(row.reference, 48)}. {describe_layer(row)}",
            "panels": [
                {"title": title, "url": encode_map(array, low, high), "note": _describe_map(array)}
                for title, array, low, high in maps.panels
            ],
            "code": f"expected, actual = report.get_arrays({row.name!r}{', diff=True' * diff})",
        }

    def figure(self) -> Figure:
        """Return a matplotlib figure of what the view shows."""
        return plot_divergence(self.report, **self._selection)

    def render_static_preview(self) -> StaticPreview:
        return {PNG: render_png(self.figure())}

    def handle_select(self, layer: int) -> None:
        """Keep the sample and the choice of gradients where `layer` has them."""
        index = self.report.find_layer(layer)
        shape = self.report.candidate.runtime.view.data[self.report.pairs[index][0]].shape
        sample = self._selection["sample"] if len(shape) > 1 and self._selection["sample"] < shape[0] else 0
        self.select(
            index, None, sample, self._selection["diff"] and self.report.layers[index].gradient_error is not None
        )

    def handle_show(self, **changes: Any) -> None:
        self.select(**self._selection | changes)

    def handle_export(self, file_format: str) -> dict[str, bytes]:
        return {"content": render_figure(self.figure(), file_format)}


def _describe_map(array: Array) -> str:
    finite = array[np.isfinite(array)]
    extent = f"{format_number(finite.min())} to {format_number(finite.max())}" if finite.size else "not finite"
    return f"{format_shape(array.shape)}, {extent}"

"""The size of values and gradients along the depth of several nets, side by side."""

from collections.abc import Mapping

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..analysis.health import health
from ..errors import CaffeLabError
from ..net.net import Net
from .curves import add_comparison_legend, check_line_count, get_line_style, style_axes
from .figures import NotebookFigure


def plot_gradient_flow(nets: Net | Mapping[str, Net]) -> Figure:
    """Plot the root mean square of the top, and of the top's diff, of each layer that has weights.

    The numbers are the `rms` and `gradient_rms` of `health(net).layers`, so normalization layers are omitted.
    A value that is zero or not finite leaves a gap in its line.

    Args:
        nets: A net, or a dictionary of nets by their labels. They are not modified.

    Returns:
        A matplotlib figure with two panels, on logarithmic scales.
    """
    nets = {nets.name: nets} if isinstance(nets, Net) else nets
    if not isinstance(nets, Mapping) or not all(isinstance(net, Net) for net in nets.values()):
        raise CaffeLabError(f"plot_gradient_flow takes a net or a dictionary of nets by label, got {nets!r:.60}.")
    check_line_count(len(nets), "nets")
    figure = NotebookFigure(figsize=(9, 3.4), layout="constrained")
    panels = figure.subplots(1, 2)
    for index, (label, net) in enumerate(nets.items()):
        rows = [row for row in health(net).layers if row.gradient_rms is not None]
        if not rows:
            raise CaffeLabError(f"The net {label!r} has no layer with weights. Use caffe.health(net) for its values.")
        series: list[list[float | None]] = [[row.rms for row in rows], [row.gradient_rms for row in rows]]
        for axes, sizes in zip(panels, series):
            axes.plot([size or float("nan") for size in sizes], marker=".", markersize=4, **get_line_style(index))
    for axes, title in zip(panels, ("Values, forward →", "← Gradients, backward")):
        axes.set(title=title, xlabel="layer with weights", yscale="log")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        style_axes(axes)
    panels[0].set_ylabel("root mean square")
    add_comparison_legend(figure, nets)
    return figure

"""A solver's training curves, as charts for the training view and as a matplotlib figure."""

from collections.abc import Iterable, Mapping
from math import ceil, floor, log10
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ..analysis.formatting import format_number
from ..arrays import Array
from ..errors import CaffeLabError
from ..training.curves import Curves
from ..training.solver import Solver
from .figures import NotebookFigure
from .text import format_label

_MAX_POINTS = 160  # per line; each is the mean over a range of iterations
_MAX_LINES = 4
_MAX_LOSS_GROWTH = 4  # A comparison's axis ends at this multiple of the largest initial loss.
_COLORS = {False: "#0f7fd6", True: "#e0680b"}  # by `Line.is_test`
_COMPARISON_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")  # Okabe and Ito's
_DASHES = ("-", "--", ":", "-.")


class Line(NamedTuple):
    name: str
    iterations: Array
    values: Array

    @property
    def is_test(self) -> bool:
        return self.name.startswith("test")


class Chart(NamedTuple):
    title: str
    lines: list[Line]

    @property
    def finite_values(self) -> Array:
        values = np.concatenate([[], *(line.values for line in self.lines)])
        return values[np.isfinite(values)]

    @property
    def is_logarithmic(self) -> bool:
        values = self.finite_values
        return self.title != "Accuracy" and bool(values.size) and 0 < 20 * values.min() < values.max()


def build_charts(curves: Curves) -> list[Chart]:
    """Return the loss chart, and one of the accuracy, or else of the other outputs, or else of the learning rate."""
    losses = [name for name in curves if name.partition(" ")[2] == "loss"]
    others = [name for name in curves if name not in losses and name != "learning rate"]
    accuracies = [name for name in others if "acc" in name.lower() or "top" in name.lower()]
    title = "Accuracy" if accuracies or not curves else "Outputs" if others else "Learning rate"
    groups = {"Loss": losses, title: accuracies or others or [name for name in curves if name == "learning rate"]}
    return [
        Chart(
            title,
            [Line(name, *curves[name].downsample(_MAX_POINTS)) for name in sorted(names, reverse=True)[:_MAX_LINES]],
        )
        for title, names in groups.items()
    ]


def build_chart_state(chart: Chart, iteration: int) -> dict[str, Any]:
    """Return the view state of `chart`. Positions are percentages of the plot area, from its top left corner."""
    first = min((line.iterations[0] for line in chart.lines), default=0)
    x_ticks = _compute_ticks(first, max(iteration, first + 10))
    transform = np.log10 if chart.is_logarithmic else np.asarray
    values = chart.finite_values if chart.finite_values.size else np.array([0, 1])
    if chart.is_logarithmic:
        low, high = floor(log10(values.min())), ceil(log10(values.max()))
        stride = ceil((high - low) / 5)
        y_ticks = 10.0 ** np.arange(high, low - stride, -stride)[::-1]
    else:
        is_fraction = chart.title == "Accuracy" and values.max() <= 1
        y_ticks = _compute_ticks(min(values.min(), 0), 1 if is_fraction else values.max())

    def scale_x(iterations: Array) -> Array:
        return 100 * (iterations - x_ticks[0]) / (x_ticks[-1] - x_ticks[0])

    def scale_y(values: Array) -> Array:
        return 100 * (transform(y_ticks[-1]) - transform(values)) / (transform(y_ticks[-1]) - transform(y_ticks[0]))

    def build_line_state(line: Line) -> dict[str, Any]:
        is_finite = np.isfinite(line.values)
        points = [
            f"{x:.2f} {y:.1f}"
            for x, y in zip(scale_x(line.iterations[is_finite]).tolist(), scale_y(line.values[is_finite]).tolist())
        ]
        same_phase_names = [other.name for other in chart.lines if other.is_test == line.is_test]
        matches_title = line.name.partition(" ")[2].lower() == chart.title.lower()
        return {
            "label": format_label(line.name.partition(" ")[0] if matches_title else line.name, 24),
            "value": format_number(line.values[-1], 3),
            "path": "M" + "L".join(points) + "h0" if points else "",
            "is_test": line.is_test,
            "is_dashed": same_phase_names.index(line.name) % 2 == 1,
        }

    return {
        "title": chart.title,
        "lines": list(map(build_line_state, chart.lines)),
        "across": [[position, f"{tick:,.0f}"] for position, tick in zip(scale_x(x_ticks).tolist(), x_ticks)],
        "down": [[position, format_number(tick, 3)] for position, tick in zip(scale_y(y_ticks).tolist(), y_ticks)],
    }


def _compute_ticks(low: float, high: float) -> Array:
    return np.asarray(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high))


def get_line_style(index: int) -> dict[str, Any]:
    """Return the color and the dashes of line `index` in a figure that compares several runs or nets."""
    cycle, color_index = divmod(index, len(_COMPARISON_COLORS))
    return {"color": _COMPARISON_COLORS[color_index], "linestyle": _DASHES[cycle]}


def check_line_count(count: int, parameter_name: str) -> None:
    """Raise CaffeLabError unless `get_line_style` has `count` distinct styles."""
    limit = len(_COMPARISON_COLORS) * len(_DASHES)
    if not 1 <= count <= limit:
        raise CaffeLabError(f"{parameter_name} must have 1 to {limit} entries, got {count}.")


def style_axes(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def plot_training(solver: Solver | Mapping[str, Solver]) -> Figure:
    """Plot a solver's loss and accuracy against the iteration.

    Args:
        solver: A solver, such as the one that `train` returns; or a dictionary of solvers by their labels, to
            compare the first curve of each panel, such as the training loss and accuracy.

    Returns:
        A matplotlib figure with two panels.
    """
    for item in solver.values() if isinstance(solver, Mapping) else [solver]:
        if not isinstance(item, Solver):
            raise CaffeLabError(f"plot_training takes a solver or a dictionary of them, not {type(item).__name__}.")
    figure = NotebookFigure(figsize=(9, 3.2), layout="constrained")
    if isinstance(solver, Mapping):
        _draw_comparison(figure, solver)
        return figure
    for axes, chart in zip(figure.subplots(1, 2), build_charts(solver.curves)):
        for line in chart.lines:
            style_index = [other.name for other in chart.lines if other.is_test == line.is_test].index(line.name)
            label = f"{format_label(line.name, 30)} {format_number(line.values[-1], 3)}".replace("$", r"\$")
            _draw_line(axes, line, color=_COLORS[line.is_test], linestyle=_DASHES[style_index], label=label)
        axes.set(title=chart.title, xlabel="iteration", yscale="log" if chart.is_logarithmic else "linear")
        style_axes(axes)
        if chart.lines:
            axes.legend(frameon=False)
    return figure


def _draw_line(axes: Axes, line: Line, **style: Any) -> None:
    axes.plot(line.iterations, line.values, marker="." if len(line.values) < 30 else "", **style)


def _draw_comparison(figure: Figure, solvers: Mapping[str, Solver]) -> None:
    """Draw one curve of each solver in each panel. A solver that lacks the panel's curve has no line there."""
    check_line_count(len(solvers), "The dictionary of solvers")
    charts = zip(*(build_charts(solver.curves) for solver in solvers.values()))
    for axes, solver_charts in zip(figure.subplots(1, 2), charts):
        first = next((chart for chart in solver_charts if chart.lines), solver_charts[0])
        name = first.lines[0].name if first.lines else first.title
        lines = {index: line for index, chart in enumerate(solver_charts) for line in chart.lines if line.name == name}
        for index, line in lines.items():
            _draw_line(axes, line, **get_line_style(index))
        chart = Chart(first.title, list(lines.values()))
        is_logarithmic = chart.is_logarithmic
        axes.set(xlabel="iteration", yscale="log" if is_logarithmic else "linear")
        limit = _MAX_LOSS_GROWTH * max((line.values[0] for line in lines.values()), default=0)
        if first.title == "Loss" and is_logarithmic and 0 < limit < chart.finite_values.max():
            axes.set_ylim(chart.finite_values.min() / 1.5, limit)  # A diverging run would flatten the other lines.
        axes.set_title(format_label(name, 40), parse_math=False)
        style_axes(axes)
    add_comparison_legend(figure, solvers)


def add_comparison_legend(figure: Figure, labels: Iterable[object]) -> None:
    """Add a legend to the right of the panels, in the styles of `get_line_style`."""
    texts = [format_label(str(label), 30).replace("$", r"\$") for label in labels]
    handles = [Line2D([], [], **get_line_style(index)) for index in range(len(texts))]
    figure.legend(handles, texts, loc="outside right center", frameon=False)

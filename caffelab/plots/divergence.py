"""What the view and the figure of a model comparison show: error against depth, and one layer's maps."""

import io
from math import ceil, floor, log10
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..analysis.divergence.report import MatchedLayer, ModelComparison, format_error
from ..arrays import Array, is_valid_index
from ..errors import CaffeLabError
from .text import encode_data_url, escape_markup
from .tiles import NON_FINITE_COLOUR, Tiles, compute_colour_limits, get_palette, subsample_maps

# For each field of MatchedLayer: its label, its CSS class and its color in figures.
SERIES = {
    "error": ("values", "cl-primary", "#1f86d6"),
    "gradient_error": ("gradients", "cl-secondary", "#e0780b"),
    "own_error": ("each layer alone", "cl-measured", "#9a9fa8"),
}
MIN_ERROR = 1e-8  # Smaller errors, including zero, are drawn at this level.
_STYLE = Path(__file__).with_name("divergence.css")
_MAX_MAP_SIZE = 256
_LEFT, _TOP, _BOTTOM = 42, 8, 20


class MapComparison(NamedTuple):
    """One map of a layer in both models."""

    panels: list[tuple[str, Array, float, float]]  # title, map, and the limits of its colors
    channel: int
    channel_count: int
    sample: int
    sample_count: int


def get_chart_values(report: ModelComparison) -> tuple[dict[str, Array], float]:
    """Return each series within the chart's range, with NaN where it has no value, and the upper limit."""
    series = {name: np.array([getattr(row, name) for row in report.layers], float) for name in SERIES}
    largest = max(values[np.isfinite(values)].max(initial=1) for values in series.values())
    limit = 10.0 ** min(ceil(log10(largest)), 8)
    return {name: values.clip(MIN_ERROR, limit) for name, values in series.items() if not np.isnan(values).all()}, limit


def describe_layer(row: MatchedLayer) -> str:
    status = {"equal": "equal up to rounding", "inherited": "inherits its error", "fault": "at fault"}[row.status]
    errors = ", ".join(f"{label} {format_error(getattr(row, name))}" for name, (label, *_) in SERIES.items())
    return f"{status.capitalize()}. Errors: {errors}."


def render_error_chart(report: ModelComparison, width: int = 700, height: int = 170) -> str:
    """Return a legend and an SVG of the errors against depth, with a `data-index` target for each layer."""
    series, limit = get_chart_values(report)
    pitch, low, high = (width - _LEFT) / max(len(report.layers), 1), log10(MIN_ERROR), log10(limit)
    positions, plot_height = _LEFT + (np.arange(len(report.layers)) + 0.5) * pitch, height - _TOP - _BOTTOM

    def get_y(values: Array | float) -> Array:
        return _TOP + plot_height * (high - np.log10(values)) / (high - low)

    marks = []
    for exponent in range(floor(low), ceil(high) + 1, 2):
        y = get_y(10.0**exponent)
        label = f"{'≤' * (exponent == low)}{format_error(10.0**exponent) if exponent != -4 else '1e−4'}"
        marks.append(f'<path class="cl-grid" d="M{_LEFT} {y:.1f}H{width}"/>')
        marks.append(f'<text x="{_LEFT - 4}" y="{y + 3.5:.1f}" text-anchor="end">{label}</text>')
    for name, values in reversed(series.items()):
        points = [f"{x:.1f} {y:.1f}" for x, y in zip(positions, get_y(values)) if not np.isnan(y)]
        is_dotted = name == "own_error" or len(points) == 1
        path = "".join(f"M{point}h0" for point in points) if is_dotted else f"M{'L'.join(points)}"
        marks.append(f'<path class="{SERIES[name][1]} cl-{"dots" if is_dotted else "curve"}" d="{path}"/>')
    for index, (x, row) in enumerate(zip(positions, report.layers)):
        if row.status == "fault":
            y = get_y(series["own_error"][index])
            marks.append(f'<circle class="cl-mismatch" cx="{x:.1f}" cy="{y:.1f}" r="{min(max(pitch, 2.5), 4.5):.1f}"/>')
        tooltip = escape_markup(f"{row.name}: {describe_layer(row)}")
        marks.append(
            f'<rect class="cl-target" data-index="{index}" x="{x - pitch / 2:.2f}" y="0" width="{pitch:.2f}" '
            f'height="{height - _BOTTOM + 4}"><title>{tooltip}</title></rect>'
        )
    for x, anchor, text in ((_LEFT, "start", "input"), (width, "end", "output")):
        marks.append(f'<text x="{x}" y="{height - 4}" text-anchor="{anchor}">{text}</text>')
    keys = [SERIES[name][:2] for name in series] + [("at fault", "cl-mismatch")] * (not report.ok)
    legend = "".join(f'<span class="cl-key {style}">{label}</span>' for label, style in keys)
    svg = f'<svg class="cl-errors" viewBox="0 0 {width} {height}" role="img">{"".join(marks)}</svg>'
    return f"<style>{_STYLE.read_text()}</style><h5>Relative error against depth <small>{legend}</small></h5>{svg}"


@np.errstate(all="ignore")
def compare_maps(
    report: ModelComparison, layer: str | int | None, channel: int | None, sample: int = 0, diff: bool = False
) -> MapComparison:
    """Return one map of `layer` in both models, and their difference. By default, the map that differs most."""
    expected, actual = report.get_arrays(layer, diff)
    sample_count = len(actual) if actual.ndim > 1 else 1
    if not is_valid_index(sample, max(sample_count, 1)):
        raise CaffeLabError(f"sample must be an integer in [0, {sample_count - 1}], got {sample!r}.")
    value = report.pairs[report.find_layer(layer)][0]
    first, second = (Tiles.from_value(report.candidate, value, array, sample).maps for array in (expected, actual))
    count, is_same_shape = min(len(first), len(second)), first.shape == second.shape
    if channel is None:
        distances = np.nan_to_num(abs(second - first), nan=np.inf).sum((1, 2)) if is_same_shape else [0]
        channel = int(np.argmax(distances)) if count else 0
    if not is_valid_index(channel, count):
        raise CaffeLabError(f"channel must be an integer in [0, {count - 1}], got {channel!r}.")
    maps = [first[channel], second[channel]]
    is_signed = any((array < 0).any() for array in maps)
    high = max(float(compute_colour_limits(array, is_signed)[1]) for array in maps)
    panels = [(title, array, -high * is_signed, high) for title, array in zip(("Reference", "Candidate"), maps)]
    if is_same_shape:
        difference = np.where(maps[0] == maps[1], 0, maps[1] - maps[0])
        minimum, maximum = compute_colour_limits(difference, True).tolist()
        panels.append(("Candidate − reference", difference, minimum, maximum))
    return MapComparison(panels, int(channel), count, int(sample), sample_count)


def encode_map(array: Array, low: float, high: float) -> str:
    """Return a data URL of `array` in the palette for the range from `low` to `high`."""
    array, _ = subsample_maps(array if array.size else np.zeros((1, 1)), _MAX_MAP_SIZE)
    palette, is_finite = np.frombuffer(get_palette(low < 0), np.uint8).reshape(-1, 4), np.isfinite(array)
    levels = (np.where(is_finite, array, 0).astype(float) - low) / (high - low) * (len(palette) - 1)
    pixels = np.where(is_finite[..., None], palette[levels.round().astype(int)], NON_FINITE_COLOUR)
    Image.fromarray(pixels).save(file := io.BytesIO(), "png")
    return encode_data_url("image/png", file.getvalue())

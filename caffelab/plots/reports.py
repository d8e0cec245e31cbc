"""HTML for the debugging reports, shared by the lab's tabs and by cell output."""

from collections.abc import Iterable, Sequence
from functools import singledispatch
from html import escape
from pathlib import Path

import numpy as np

from ..analysis.checking.check import GradientReport
from ..analysis.checking.differences import MeasuredGradient
from ..analysis.comparison import Comparison
from ..analysis.divergence.report import MAX_LISTED_FAULTS, ModelComparison, format_error, format_fault_note
from ..analysis.formatting import format_number
from ..analysis.health import HealthReport
from ..analysis.timing import Profile
from ..arrays import format_shape
from .divergence import render_error_chart
from .text import escape_markup, format_byte_count, format_duration, format_label

STYLE = Path(__file__).with_name("reports.css")
_WIDTH, _HEIGHT = 540, 84
_MAX_TABLE_ROWS = 12


def render_standalone(report: object) -> str:
    """Return the HTML of `report` together with its style sheet."""
    return f"<style>{STYLE.read_text()}</style>{render_report(report)}"


@singledispatch
def render_report(report: object) -> str:
    """Return the HTML of `report`, which needs the style sheet `STYLE`."""
    raise NotImplementedError


@render_report.register
def _(report: GradientReport) -> str:
    items = (f"<b>{escape_markup(mistake.name)}</b>: {escape_markup(mistake.advice)}" for mistake in report.mistakes)
    legend_labels = {"measured": "measured", "primary": "backward", "mismatch": "differs"}
    key = "".join(f'<span class="cl-key cl-{style}">{label}</span>' for style, label in legend_labels.items())
    return _render_card(
        report.ok,
        report.headline,
        _render_list(items),
        key * bool(report.gradients),
        *map(_render_gradient, report.gradients),
    )


@render_report.register
def _(report: Comparison) -> str:
    rows = (
        [
            escape_markup(d.name),
            format_number(d.error),
            f"{list(d.element)}",
            format_number(d.first, 6),
            format_number(d.second, 6),
        ]
        for d in report.differences
    )
    return _render_card(
        report.ok, report.headline, _render_table(["", "largest error", "at", *report.implementations], rows)
    )


@render_report.register
def _(report: HealthReport) -> str:
    items = [
        f"{_render_link(f.layer, f.name)}: <b>{escape_markup(f.problem)}</b>. {escape_markup(f.cause)}"
        for f in report.findings
    ]
    rows = report.layers
    names = [(row.layer, f"{row.name}: {format_number(row.minimum)} to {format_number(row.maximum)}") for row in rows]
    return _render_card(
        report.ok,
        report.headline,
        _render_list(items[:40] + [f"and {len(items) - 40} more"] * (len(items) > 40)),
        _render_bars(
            "Size of values (root mean square)", names, [row.rms for row in rows], "cl-primary", logarithmic=True
        ),
        _render_bars(
            "Size of gradients, at layers with weights",
            names,
            [row.gradient_rms or 0 for row in rows],
            "cl-secondary",
            logarithmic=True,
        ),
        _render_bars("Dead channels, %", names, [100 * row.dead_fraction for row in rows], "cl-measured"),
    )


@render_report.register
def _(report: Profile) -> str:
    costs = report.layers
    names = [(cost.layer, cost.name) for cost in costs]
    rows = (
        [
            _render_link(c.layer, c.name)
            + f" <small>fused {escape_markup(format_label(c.fused, 30))}</small>" * bool(c.fused),
            format_duration(c.forward),
            format_duration(c.backward),
            format_byte_count(c.stored_bytes),
            f"{c.multiply_adds:,}",
        ]
        for c in sorted(costs, key=lambda cost: -cost.forward - cost.backward)[:_MAX_TABLE_ROWS]
    )
    return _render_card(
        None,
        report.headline,
        _render_bars("Forward, each layer alone, ms", names, [1000 * cost.forward for cost in costs], "cl-primary"),
        _render_bars("Backward, each layer alone, ms", names, [1000 * cost.backward for cost in costs], "cl-secondary"),
        _render_bars(
            f"Stored, MB ({format_byte_count(sum(c.stored_bytes for c in costs))} in all)",
            names,
            [c.stored_bytes / 1e6 for c in costs],
            "cl-measured",
        ),
        _render_bars("Multiply-adds, millions", names, [cost.multiply_adds / 1e6 for cost in costs], "cl-measured"),
        _render_bars(
            "Copied for layers that run on the CPU, MB",
            names,
            [cost.copied_bytes / 1e6 for cost in costs],
            "cl-secondary",
        )
        if any(cost.copied_bytes for cost in costs)
        else "",
        _render_table(["Slowest layers", "forward", "backward", "stored", "multiply-adds"], rows),
    )


@render_report.register
def _(report: ModelComparison) -> str:
    first = max(report.find_layer() - (_MAX_TABLE_ROWS // 4 if report.faults else _MAX_TABLE_ROWS // 2 - 1), 0)
    rows = (
        [
            *(escape_markup(format_label(name, 40)) for name in (row.name, row.reference)),
            *map(format_error, (row.error, row.gradient_error, row.own_error)),
            row.status,
        ]
        for row in report.layers[first : first + _MAX_TABLE_ROWS // 2]
    )
    table = _render_table(["Candidate", "reference", "values", "gradients", "alone", ""], rows)
    return render_comparison_summary(report, render_error_chart(report), table)


def render_comparison_summary(report: ModelComparison, *parts: str) -> str:
    """Return a card with the headline and the faults of `report`, followed by the HTML `parts`."""
    items = [
        f'<a data-index="{report.find_layer(fault.layer)}" tabindex="0">{escape_markup(format_label(fault.layer, 60))}'
        f"</a>, <b>{escape_markup(fault.cause)}</b>: {escape_markup(fault.explanation + format_fault_note(fault))}"
        for fault in report.faults[:MAX_LISTED_FAULTS]
    ]
    remainder = [f"and {len(report.faults) - len(items):,} more"] * (len(report.faults) > len(items))
    return _render_card(report.ok, report.headline, _render_list(items + remainder), *parts)


def render_failure(text: str) -> str:
    """Return the HTML for a layer's error, whose traceback is `text`."""
    return _render_card(False, "A layer raised an error.", f"<pre>{escape(text)}</pre>")


def _render_card(ok: bool | None, headline: str, *parts: str) -> str:
    status_mark = "" if ok is None else "✓ " if ok else "✗ "
    return (
        f'<div class="cl-report" data-ok="{ok}"><h4>{status_mark}{escape_markup(headline)}</h4>{"".join(parts)}</div>'
    )


def _render_link(layer: int, name: str) -> str:
    return f'<a data-layer="{layer}" tabindex="0">{escape_markup(format_label(name, 40))}</a>'


def _render_list(items: Iterable[str]) -> str:
    return f"<ul>{''.join(f'<li>{item}</li>' for item in items)}</ul>"


def _render_table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f"<table><tr>{''.join(f'<th>{escape_markup(title)}</th>' for title in titles)}</tr>{body}</table>"


def _render_chart(title: str, note: str, marks: Iterable[str], height: int = _HEIGHT) -> str:
    caption = f"<h5>{escape_markup(title)} <small>{escape_markup(note)}</small></h5>"
    return f'{caption}<svg viewBox="0 0 {_WIDTH} {height}" role="img">{"".join(marks)}</svg>'


def _render_gradient(measured: MeasuredGradient) -> str:
    """Return a chart of the analytic and numeric gradients, element by element."""
    values = np.nan_to_num([measured.numeric, measured.analytic], posinf=0, neginf=0)
    heights = _HEIGHT / 2 * (1 - 0.88 * values / (abs(values).max() or 1))
    pitch = min(_WIDTH / len(measured.elements), 40)
    radius, is_mismatch = min(max(pitch / 3, 1.2), 4), measured.is_mismatch
    marks = [f'<path class="cl-axis" d="M0 {_HEIGHT / 2}H{_WIDTH}"/>']
    for position, (numeric, analytic) in enumerate(heights.T):
        x = (position + 0.5) * pitch
        style = "cl-mismatch" if is_mismatch[position] else "cl-primary"
        tooltip = f"backward {format_number(measured.analytic[position], 6)}, "
        tooltip += f"measured {format_number(measured.numeric[position], 6)}"
        marks.append(
            f"<g><title>{measured.get_index(position)}: {tooltip}</title>"
            + f'<path class="cl-mismatch" d="M{x:.1f} {numeric:.1f}V{analytic:.1f}"/>' * bool(is_mismatch[position])
            + f'<circle class="cl-measured" cx="{x:.1f}" cy="{numeric:.1f}" r="{radius * 1.7:.1f}"/>'
            f'<circle class="{style}" cx="{x:.1f}" cy="{analytic:.1f}" '
            f'r="{radius:.1f}"/></g>'
        )
    largest = float(abs(values).max())
    summary = f"{is_mismatch.sum()} of {len(measured.elements)} elements differ. "
    summary += f"The largest gradient is {format_number(largest)}"
    return _render_chart(f"{measured.name}, {format_shape(measured.shape)}", summary, marks)


def _render_bars(
    title: str, names: list[tuple[int, str]], amounts: list[float], style: str, logarithmic: bool = False
) -> str:
    """Return a chart with one bar for each layer, in layer order."""
    values, height = np.array(amounts, float), 44
    is_valid = np.isfinite(values) & (values > 0)
    low, high = (values[is_valid].min(), values[is_valid].max()) if is_valid.any() else (1, 1)
    with np.errstate(all="ignore"):
        fractions = np.log(values / low * 2) / np.log(high / low * 2) if logarithmic else values / high
    pitch = min(_WIDTH / max(len(values), 1), 40)
    marks = [f'<path class="cl-axis" d="M0 {height}H{_WIDTH}"/>']
    for index in np.flatnonzero(values != 0):
        bar_height, (layer, name) = height * (fractions[index] if is_valid[index] else 1), names[index]
        marks.append(
            f'<rect class="{style if is_valid[index] else "cl-mismatch"}" data-layer="{layer}" '
            f'x="{index * pitch:.1f}" y="{height - bar_height:.1f}" '
            f'width="{max(pitch * 0.8, 1):.1f}" height="{bar_height:.1f}">'
            f"<title>{escape_markup(name)}; {format_number(values[index])}</title></rect>"
        )
    note = (
        "none"
        if not is_valid.any()
        else f"{format_number(low)} to {format_number(high)}, log scale"
        if logarithmic
        else f"up to {format_number(high)}"
    )
    return _render_chart(title, note, marks, height + 1)

"""Gradients by finite differences, with tolerance for kinks and for float32.

Each output's slope is measured on both sides of the input. At a kink the two differ, and any gradient
between them is correct, so a measurement is an interval and not a number.
"""

from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ..formatting import format_number
from .probe import LayerProbe

_MIN_ELEMENTS, _MAX_ELEMENTS = 16, 400  # measured singly in one array
_RETRY_COUNT = 4
_OPERATION_BUDGET = 8e7  # values processed to measure one array


@dataclass(frozen=True)
class Precision:
    name: str
    step: float  # relative to the size of the input
    tolerance: float  # relative to the size of the gradient
    rounding: float


DOUBLE = Precision("float64", step=1e-6, tolerance=1e-4, rounding=1e-15)
SINGLE = Precision("float32", step=4e-3, tolerance=5e-3, rounding=2e-7)


@dataclass
class MeasuredGradient:
    """The gradient for one bottom or parameter, at some of its elements."""

    name: str
    shape: tuple[int, ...]
    elements: Array  # flat indices
    analytic: Array
    numeric: Array
    low: Array
    high: Array
    matches_random_direction: bool = True  # a direction through all the elements
    # Along the gradient's own signs, where the terms of all elements add up and a small factor exceeds the noise.
    overall_factor: float = 1.0

    @property
    def resolution(self) -> float:
        """The median relative error that the interval of one element admits."""
        sizes = abs(self.numeric)
        return float(np.median((self.high - self.low)[sizes > 0] / 2 / sizes[sizes > 0])) if sizes.any() else 0.0

    def contains(self, analytic: Array) -> Array:
        return (self.low <= analytic) & (analytic <= self.high)

    @property
    def is_mismatch(self) -> Array:
        return ~self.contains(self.analytic)

    @property
    def factor(self) -> float:
        """The least-squares ratio of `analytic` to `numeric`, over the precisely measured elements."""
        analytic, numeric = self._get_precise_values()
        return float(analytic @ numeric / norm) if (norm := numeric @ numeric) else 1.0

    @property
    def is_scaled(self) -> bool:
        """A small constant factor can lie within each element's interval, and still show in the fit to all."""
        analytic, numeric = self._get_precise_values()
        residual, error = np.linalg.norm(analytic - self.factor * numeric), np.linalg.norm(analytic - numeric)
        return bool(abs(self.factor - 1) > 0.012 and len(numeric) > 3 and residual < error / 2)

    @property
    def ok(self) -> bool:
        return (
            self.matches_random_direction
            and self.overall_factor == 1
            and not (self.is_mismatch.any() or self.is_scaled)
        )

    @property
    def worst_position(self) -> int:
        """The position in `elements` of the largest error."""
        errors = np.nan_to_num(abs(self.analytic - self.numeric), nan=np.inf)
        return int(
            np.argmax(errors * self.is_mismatch if self.is_mismatch.any() and np.isfinite(errors).all() else errors)
        )

    def get_index(self, position: int) -> list[int]:
        return [int(coordinate) for coordinate in np.unravel_index(self.elements[position], self.shape)]

    def describe_element(self, position: int) -> str:
        analytic, numeric = format_number(self.analytic[position], 5), format_number(self.numeric[position], 5)
        return f"At {self.get_index(position)}, backward gives {analytic} against {numeric} measured."

    def _get_precise_values(self) -> tuple[Array, Array]:
        is_precise = (self.high - self.low) < 0.2 * abs(self.numeric)
        return self.analytic[is_precise], self.numeric[is_precise]


def detect_precision(probe: LayerProbe) -> Precision:
    """A computation in float32 does not respond to a change that is far below float32's resolution."""
    random = np.random.default_rng(1)
    scales = [1 + 1e-3 * random.uniform(0.5, 1, x.shape) for x in probe.inputs]
    start = [x * scale if flag else x for x, scale, flag in zip(probe.inputs, scales, probe.is_checked)]

    def compute_outputs(index: int, change: Array) -> Array:
        tops = probe.replace_inputs(
            {**dict(enumerate(start)), index: start[index] + change}
        ).compute_differentiable_tops()
        return np.concatenate([y.ravel() for y in tops])

    for index in np.flatnonzero(probe.is_checked).tolist():
        direction = start[index] * random.uniform(0.5, 1, start[index].shape)
        base = compute_outputs(index, 0 * direction)
        tiny, small, large = ((compute_outputs(index, step * direction) - base) / step for step in (1e-11, 3e-6, 1e-3))
        is_unresponsive = np.count_nonzero(tiny) < np.count_nonzero(large) / 4
        if is_unresponsive or np.linalg.norm(tiny - small) > 0.05 * np.linalg.norm(small) + 1e-3 * np.linalg.norm(base):
            return SINGLE
    return DOUBLE


class Slope(NamedTuple):
    value: float
    curvature_error: float  # half the difference between the one-sided slopes
    rounding_error: float

    @property
    def uncertainty(self) -> float:
        return self.curvature_error + self.rounding_error if np.isfinite(self.value) else np.inf


class SlopeMeter:
    """Measures derivatives of sum(top_diffs × tops) with respect to the input at `index`."""

    def __init__(self, probe: LayerProbe, index: int, top_diffs: list[Array], precision: Precision) -> None:
        self.probe, self.index, self.top_diffs, self.precision = probe, index, top_diffs, precision
        self.x, self.tops = probe.inputs[index], probe.compute_differentiable_tops()
        self.input_rms = float(np.sqrt(np.mean(self.x * self.x))) or 1.0

    def measure_direction(self, direction: Array, step: float) -> Slope:
        tops_after, tops_before = (
            self.probe.replace_inputs({self.index: self.x + offset * direction}).compute_differentiable_tops()
            for offset in (step, -step)
        )
        value = curvature = size = 0.0
        for y, after, before, diff in zip(self.tops, tops_after, tops_before, self.top_diffs):
            changed = np.flatnonzero((after != y) | (before != y))
            if not changed.size:  # The step may be below the resolution of `y`.
                size += float(abs(diff * y).max(initial=0))
            y, after, before, diff = (array.ravel()[changed] for array in (y, after, before, diff))
            value += (diff * (after - before)).sum()
            curvature += abs(diff * (after - 2 * y + before)).sum()
            size += float(np.linalg.norm(diff * y))
        return Slope(value / (2 * step), curvature / (2 * step), 4 * size * self.precision.rounding / step)

    def measure_element(self, element: int, relative_step: float) -> Slope:
        direction = np.zeros(self.x.shape)
        direction.flat[element] = 1
        return self.measure_direction(direction, relative_step * self._get_scale(element))

    def measure_adaptively(self, element: int, analytic_value: float) -> Slope:
        """The step shrinks at high curvature or at the domain's boundary, and grows where rounding dominates."""
        step, max_step = self.precision.step, 0.05 * max(self.input_rms, 1) / self._get_scale(element)
        best = self.measure_element(element, step)
        for _ in range(_RETRY_COUNT):
            is_imprecise = not best.uncertainty <= 0.004 * abs(best.value)
            disagrees = not abs(analytic_value - best.value) <= best.uncertainty + self.precision.tolerance * abs(
                best.value
            )
            if not (is_imprecise or disagrees) or analytic_value == best.value:
                break
            grows = is_imprecise and best.rounding_error > best.curvature_error / 2
            step = min(step * 8, max_step) if grows else step / 8
            other = self.measure_element(element, step)
            corrects = not grows and other.uncertainty < min(0.02 * abs(other.value), abs(other.value - best.value))
            if not (other.uncertainty < 0.7 * best.uncertainty or best.uncertainty == np.inf or corrects):
                break
            best = other
        return best

    def _get_scale(self, element: int) -> float:
        return max(abs(self.x.flat[element]), self.input_rms)


def count_affordable_elements(probe: LayerProbe, tops: list[Array]) -> float:
    return _OPERATION_BUDGET / max(
        probe.multiply_adds / 12 + sum(array.size for array in (*probe.inputs, *tops)) * 8, 1
    )


def measure_gradient(
    probe: LayerProbe,
    index: int,
    top_diffs: list[Array],
    analytic: Array,
    precision: Precision,
    max_elements: int = _MAX_ELEMENTS,
) -> MeasuredGradient:
    """Measure each element of a small array. Sample a large one, and also measure directions through all of it."""
    meter, x, random = SlopeMeter(probe, index, top_diffs, precision), probe.inputs[index], np.random.default_rng(index)
    count = int(np.clip(count_affordable_elements(probe, meter.tops), _MIN_ELEMENTS, max_elements))
    elements = np.arange(x.size)
    if x.size > count:
        largest = np.argpartition(-abs(analytic).ravel(), count // 4)[: count // 4]
        elements = np.union1d(largest, random.choice(x.size, count - count // 4, replace=False))
    analytic_values = analytic.ravel()[elements]
    slopes = list(map(meter.measure_adaptively, elements.tolist(), analytic_values))
    # On the boundary of the domain the uncertainty is infinite, so any gradient passes.
    numeric = np.nan_to_num([slope.value for slope in slopes])
    floor = max(
        float(np.median(abs(numeric[numeric != 0]))) if numeric.any() else 0,
        1e-6 * max(float(abs(y).max(initial=0)) for y in meter.tops) / max(meter.input_rms, 1),
    )
    margin = np.array([slope.uncertainty for slope in slopes]) + precision.tolerance * (abs(numeric) + 0.3 * floor)
    measured = MeasuredGradient(
        probe.names[index], x.shape, elements, analytic_values, numeric, numeric - margin, numeric + margin
    )
    steps = [precision.step * meter.input_rms / divisor for divisor in (1, 16)]
    if x.size > count:
        direction = random.choice([-1.0, 1.0], x.shape)
        expected, tolerance = (
            (analytic * direction).sum(),
            10 * precision.tolerance * (np.linalg.norm(analytic) + floor),
        )
        trials = (meter.measure_direction(direction, step) for step in steps)
        measured.matches_random_direction = any(not abs(expected - s.value) > s.uncertainty + tolerance for s in trials)
    if (total := float(abs(analytic).sum())) and measured.ok:
        trials = (meter.measure_direction(np.sign(analytic), step) for step in steps)
        mismatches = list(takewhile(lambda slope: abs(total - slope.value) > slope.uncertainty + 0.008 * total, trials))
        if len(mismatches) == len(steps):
            measured.overall_factor = total / min(mismatches, key=lambda slope: slope.uncertainty).value
    return measured

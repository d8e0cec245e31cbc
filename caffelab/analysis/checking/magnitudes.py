"""Repeating the gradient check on scaled bottoms, so that each branch of a piecewise function is reached.

These trials look for gross errors only. The check on the unscaled inputs is the precise one.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ..formatting import format_number
from .differences import MeasuredGradient, Precision, Slope, SlopeMeter, count_affordable_elements
from .mistakes import Mistake
from .probe import LayerProbe

_MAGNITUDES = (0.01, 0.2, 2, 4, 8, 30, 100, 1000)  # root mean squares
_MIN_ELEMENTS, _MAX_ELEMENTS = 4, 16  # measured in each input at each magnitude
_RELATIVE_STEPS = (1e-2, 1e-3, 1e-4, 1e-5)
_TOLERANCE = 0.02
# Bottoms within [-1, 1] may be probabilities or cosines. A trial with this peak tests whether the domain ends at 1.
_UNIT_DOMAIN_PEAK = 2.5
# Layers guard exp and log with epsilons and clamps that their backward omits. These take effect only beyond the limits.
_EXPONENTIAL_LOSS_LIMIT, _EXPONENTIAL_LIMIT, _EPSILON_LIMIT = 5.0, 12.0, 1e-3


class MagnitudeResult(NamedTuple):
    input_range: tuple[float, float]  # of the scaled bottoms, over all the trials
    gradients: list[MeasuredGradient]  # of the trial that failed
    mistakes: list[Mistake]


def get_range(arrays: list[Array]) -> tuple[float, float]:
    return min(float(x.min()) for x in arrays), max(float(x.max()) for x in arrays)


def check_magnitudes(
    probe: LayerProbe, indices: list[int], is_generated: bool, top_diffs: list[Array], precision: Precision
) -> MagnitudeResult:
    """Scale the bottoms at `indices` together. Those that are not generated keep their signs, unless they have both."""
    bottoms = {index: probe.inputs[index] for index in indices}
    input_range = get_range(list(bottoms.values()))
    peak = max(map(abs, input_range))
    is_exponential = _is_exponential(probe.replace_inputs({i: x * (1e4 / peak) for i, x in bottoms.items()}))
    is_loss = probe.bottom_count > 1 or sum(diff.size for diff in top_diffs) < probe.inputs[0].size
    limit = _EXPONENTIAL_LOSS_LIMIT if is_exponential and is_loss else np.inf
    gradient_sizes = list(map(_compute_rms, probe.compute_gradients(top_diffs)))

    def measure_trial(arrays: dict[int, Array]) -> list[MeasuredGradient] | None:
        trial = probe.replace_inputs(arrays)
        if not trial.has_finite_tops() or [y.shape for y in trial.compute_tops()] != [d.shape for d in top_diffs]:
            return None
        gradients = trial.compute_gradients(top_diffs)
        return [
            _measure_coarsely(
                trial, index, top_diffs, gradients[index], gradient_sizes[index], precision, is_exponential
            )
            for index in trial.checked_indices
        ]

    if not is_generated and peak <= 1:
        out_of_range = measure_trial({index: x * (_UNIT_DOMAIN_PEAK / peak) for index, x in bottoms.items()})
        if out_of_range is None or any(gradient.is_mismatch.any() for gradient in out_of_range):
            limit = peak
    for arrays in _scale_bottoms(bottoms, is_generated or input_range[0] < 0 < input_range[1], limit):
        if (gradients := measure_trial(arrays)) is None:
            continue
        input_range = get_range([np.array(input_range), *arrays.values()])
        failures = [gradient for gradient in gradients if gradient.is_mismatch.any()]
        if failures:
            return MagnitudeResult(input_range, gradients, [_describe_failure(probe, arrays, g) for g in failures])
    return MagnitudeResult(input_range, [], [])


def _scale_bottoms(bottoms: dict[int, Array], may_negate: bool, limit: float) -> Iterator[dict[int, Array]]:
    """Yield the bottoms at each magnitude, with no absolute value above `limit`."""
    random = np.random.default_rng(3)
    is_small = min(x.size for x in bottoms.values()) < _MAX_ELEMENTS  # One draw may then miss a branch.
    rms = max(_compute_rms(x[x != 0]) for x in bottoms.values())
    for magnitude in _MAGNITUDES:
        is_limited = False
        for sign in (1, -1 if may_negate else 1) if is_small else (1,):
            arrays = {i: x * random.uniform(0.6, 1.4, x.shape) * (sign * magnitude / rms) for i, x in bottoms.items()}
            peak = max(map(abs, get_range(list(arrays.values()))))
            is_limited = peak > limit
            yield {index: x * min(limit / peak, 1) for index, x in arrays.items()}
        if is_limited:
            return


def _is_exponential(probe: LayerProbe) -> bool:
    """Return whether forward overflows or underflows on the probe's inputs, which are very large."""
    try:
        probe.run_forward(on_overflow="raise")
    except Exception as error:  # Others mean that the inputs are outside the layer's domain.
        return isinstance(error, FloatingPointError | OverflowError)
    return False


def _measure_coarsely(
    probe: LayerProbe,
    index: int,
    top_diffs: list[Array],
    gradient: Array,
    unscaled_size: float,
    precision: Precision,
    is_exponential: bool,
) -> MeasuredGradient:
    """Measure random elements and the two extreme ones. `numeric` differs from `analytic` only at confirmed errors.

    `unscaled_size` is the root mean square of the gradient at the unscaled inputs.
    """
    meter, x = SlopeMeter(probe, index, top_diffs, precision), probe.inputs[index]
    count = int(np.clip(count_affordable_elements(probe, meter.tops) / len(_MAGNITUDES), _MIN_ELEMENTS, _MAX_ELEMENTS))
    sampled = np.random.default_rng(index).choice(x.size, min(x.size, count - 2), replace=False)
    elements = np.union1d(sampled, [x.argmin(), x.argmax()])
    analytic = gradient.ravel()[elements]
    numeric = analytic.copy()
    floor = 1e-3 * max(unscaled_size, _compute_rms(gradient[np.isfinite(gradient)]))
    for position, (element, analytic_value) in enumerate(zip(elements.tolist(), analytic)):
        size = abs(x.flat[element])
        if np.isfinite(analytic_value) and not 0 < size < _EPSILON_LIMIT:
            slope = _find_contradiction(meter, element, analytic_value, floor)
            is_guarded = (
                slope and is_exponential and size > _EXPONENTIAL_LIMIT and abs(slope.value) < abs(analytic_value)
            )
            if slope and not is_guarded:
                numeric[position] = slope.value
    analytic, numeric = np.nan_to_num(analytic, posinf=0, neginf=0), np.nan_to_num(numeric, posinf=0, neginf=0)
    return MeasuredGradient(probe.names[index], x.shape, elements, analytic, numeric, numeric, numeric)


def _find_contradiction(meter: SlopeMeter, element: int, analytic_value: float, floor: float) -> Slope | None:
    """Return a slope on which two step sizes agree, unless it or any other supports `analytic_value`."""

    def contradicts(slope: Slope) -> bool:
        return abs(analytic_value - slope.value) > 4 * slope.uncertainty + _TOLERANCE * abs(analytic_value) + floor

    def measure_slope(relative_step: float) -> Slope:
        try:
            return meter.measure_element(element, relative_step)
        except Exception:  # The step has left the layer's domain, or changed the shape of a top.
            return Slope(np.nan, 0, 0)

    first_estimate = measure_slope(meter.precision.step)
    if abs(analytic_value - first_estimate.value) <= _TOLERANCE * abs(analytic_value) + floor:
        return None
    slopes = list(map(measure_slope, _RELATIVE_STEPS))
    for first, second in combinations(filter(contradicts, slopes), 2):
        error = abs(analytic_value - second.value)
        is_supported = any(abs(analytic_value - slope.value) + slope.uncertainty < error / 2 for slope in slopes)
        if abs(first.value - second.value) < error / 10 and not is_supported:
            return min(first, second, key=lambda slope: slope.uncertainty)
    return None


def _describe_failure(probe: LayerProbe, arrays: dict[int, Array], measured: MeasuredGradient) -> Mistake:
    low, high = get_range(list(arrays.values()))
    index, worst_position = probe.names.index(measured.name), measured.worst_position
    value = arrays.get(index, probe.inputs[index]).flat[measured.elements[worst_position]]
    return Mistake(
        "wrong branch",
        f"the gradient of {measured.name} is wrong for inputs from {format_number(low)} to {format_number(high)}. "
        f"{measured.describe_element(worst_position)} That element is {format_number(value)}. "
        "Give backward each case of forward.",
    )


def _compute_rms(x: Array) -> float:
    return float(np.sqrt(np.mean(x * x))) if x.size else 0.0

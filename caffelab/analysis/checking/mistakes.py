"""The common mistakes in one pass of a layer, each detected by its own experiment."""

import inspect
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...layer_types.user_layer import LayerAdapter
from ..formatting import format_number
from .differences import MeasuredGradient
from .probe import LayerProbe

_SENTINEL = 1.2345e30


class Mistake(NamedTuple):
    name: str
    advice: str

    def __str__(self) -> str:
        return f"{self.name}: {self.advice}"


def find_forward_mistakes(probe: LayerProbe) -> Iterator[Mistake]:
    layer, run = probe.run_forward(initial_tops=_SENTINEL)
    spec = probe.spec
    for name, top, expected in zip(spec.top, run.tops, probe.compute_tops()):
        if (is_unwritten := (top == _SENTINEL) | (top == np.float32(_SENTINEL))).all() and top.size:
            yield Mistake("top never written", f"forward leaves {name!r} as it was. Assign to top[i].data[...].")
        elif is_unwritten.any() or (abs(top) > 1e25).any() > (abs(expected) > 1e25).any():
            yield Mistake("top partly written", f"forward keeps some of what {name!r} held before. Write all of it.")
        elif not np.array_equal(top, expected, equal_nan=True):
            yield Mistake("not repeatable", "forward changes from call to call. Make its random generator in `setup`.")
        elif not np.isfinite(top).all():
            yield Mistake("not finite", f"forward gives NaN or infinity in {name!r} for these inputs.")
    bottoms = [blob.data for blob in layer.bottom] if isinstance(layer, LayerAdapter) else run.bottoms
    for name, current, original in zip(spec.bottom, bottoms, probe.inputs):
        if name not in spec.top and not np.array_equal(current, original.astype(current.dtype), equal_nan=True):
            yield describe_overwritten_bottom(name)


def describe_overwritten_bottom(name: str) -> Mistake:
    return Mistake("bottom changed by forward", f"it writes to {name!r}, which others read. Work on a copy.")


def find_backward_mistakes(probe: LayerProbe, top_diffs: list[Array], gradients: list[Array]) -> Iterator[Mistake]:
    """Yield the mistakes that can be detected without finite differences."""
    for name, gradient, doubled in zip(probe.names, gradients, probe.compute_gradients([2 * d for d in top_diffs])):
        if gradient.any() and np.array_equal(gradient, doubled):
            yield Mistake("top diff ignored", f"the gradient of {name} does not depend on it. Multiply by top[0].diff.")
    if not isinstance(probe.layer, LayerAdapter):
        return  # An ArrayLayer returns its gradients, and the engine accumulates or discards them.
    totals = probe.compute_gradients(top_diffs, initial_param_diff=1)
    for name, gradient, total in list(zip(probe.names, gradients, totals))[probe.bottom_count :]:
        if gradient.any() and np.array_equal(gradient, total):
            yield Mistake("parameter diff overwritten", f"the diff of {name} must add up over passes. Use `+=`.")
    for index, initial_diff in enumerate(_get_initial_diffs(probe, top_diffs)):
        flags = [flag and other != index for other, flag in enumerate(probe.is_checked)]
        layer, diffs = probe.run_pass(top_diffs, propagate_down=flags)
        assert isinstance(layer, LayerAdapter)
        # Forward has no `propagate_down`, so a diff that it fills is written in any case.
        if ("bottom_diff", index) not in layer.forward_diffs and not np.allclose(diffs[index], initial_diff, atol=0):
            advice = f"the diff of {probe.names[index]} is written unasked. Do it under `if propagate_down[{index}]:`."
            yield Mistake("propagate_down ignored", advice)


def find_swapped_arguments(probe: LayerProbe) -> list[Mistake]:
    names = (
        list(inspect.signature(probe.layer.user.backward).parameters) if isinstance(probe.layer, LayerAdapter) else []
    )
    if names and names[0].startswith("bottom") and names[-1].startswith("top"):
        return [Mistake("arguments swapped", "write `def backward(self, top, propagate_down, bottom)`.")]
    return []


def describe_accumulation(name: str) -> Mistake:
    advice = f"backward adds to the diff of {name}, which Caffe does not clear first. Assign with `=`, not `+=`."
    return Mistake("bottom diff accumulated", advice)


def diagnose_gradient(
    probe: LayerProbe, index: int, top_diffs: list[Array], analytic: Array, measured: MeasuredGradient
) -> Mistake:
    """Return the most likely cause of the difference between `analytic` and `measured`."""
    name, factor, example = measured.name, measured.factor, measured.describe_element(measured.worst_position)
    if not np.isfinite(analytic).all():
        return Mistake("not finite", f"the gradient of {name} has NaN or infinity. {example}")
    initial_diff = _get_initial_diffs(probe, top_diffs)[index] if index < probe.bottom_count else np.zeros(())
    if np.allclose(analytic, initial_diff, atol=0):
        return Mistake("gradient never written", f"backward leaves that of {name} as it was. {example}")
    if initial_diff.any() and measured.contains((analytic - initial_diff).ravel()[measured.elements]).all():
        return describe_accumulation(name)
    if measured.overall_factor != 1:
        ratio = format_number(measured.overall_factor)
        return Mistake("constant factor", f"the gradient of {name} is about {ratio} times the true one.")
    if measured.contains(-measured.analytic).all() and not measured.contains(measured.analytic).all():
        return Mistake("wrong sign", f"the gradient of {name} is negated. {example}")
    is_small_factor = measured.is_scaled and abs(factor - 1) < 0.2  # A larger factor would fit each element.
    if abs(factor - 1) > 1e-3 and factor and (measured.contains(measured.analytic / factor).all() or is_small_factor):
        ratio = format_number(factor, 4)
        return Mistake("constant factor", f"the gradient of {name} is {ratio} times the true one. {example}")
    if not measured.is_mismatch.any():
        return Mistake("wrong gradient", f"that of {name} is correct in the sampled elements, but not in all together.")
    candidates = _transpose_gradient(probe, index, top_diffs, analytic)
    if any(measured.contains(candidate.ravel()[measured.elements]).all() for candidate in candidates):
        advice = f"the gradient of {name} is correct once it, or a matrix that makes it, is transposed. {example}"
        return Mistake("transposed", advice)
    fraction = f"{measured.is_mismatch.sum()} of {len(measured.elements)} elements measured"
    return Mistake("wrong gradient", f"that of {name} is wrong in {fraction}. {example}")


def _get_initial_diffs(probe: LayerProbe, top_diffs: list[Array]) -> list[Array]:
    """Return each bottom's diff before backward: zero, or for an in-place pycaffe layer its top's diff."""
    diffs = [np.zeros(())] * probe.bottom_count
    for top, bottom in probe.layer.in_place_pairs if isinstance(probe.layer, LayerAdapter) else ():
        if top_diffs[top].shape == probe.inputs[bottom].shape:
            diffs[bottom] = top_diffs[top]
    return diffs


def _transpose_gradient(probe: LayerProbe, index: int, top_diffs: list[Array], analytic: Array) -> Iterator[Array]:
    """Yield the gradient with each possible transposition undone."""
    for first, second in combinations(range(analytic.ndim), 2):
        yield analytic.reshape(analytic.swapaxes(first, second).shape).swapaxes(first, second)
    yield analytic.reshape(analytic.shape[::-1]).T
    for other, x in enumerate(probe.inputs):
        if other != index and x.ndim == 2 and x.shape == x.T.shape:
            yield probe.compute_gradients(top_diffs, backward_inputs=probe.replace_inputs({other: x.T}).inputs)[index]

"""The mistakes that appear only after a layer has run a pass on other inputs.

State is legitimate in itself, as in a running mean or a random generator. It is a mistake if it makes backward
disagree with forward, or if it makes forward ignore its labels.
"""

import copy
from collections.abc import Iterator

import numpy as np

from ...arrays import Array
from ...layer_types.user_layer import LayerAdapter
from .degenerate import is_integer_valued
from .differences import Precision, measure_gradient
from .mistakes import Mistake, describe_accumulation
from .probe import LayerProbe

_MAX_ELEMENTS = 32
_CACHE_ADVICE = "Compute what depends on the bottoms or parameters in every forward, not only in the first."


def find_second_pass_mistakes(
    probe: LayerProbe, bottom_indices: list[int], top_diffs: list[Array], gradients: list[Array], precision: Precision
) -> Iterator[Mistake]:
    """`gradients` are the correct ones of a first pass. The bottoms at `bottom_indices` hold continuous values."""
    yield from _find_cached_labels(probe, bottom_indices)
    varied_indices = [
        index for index in probe.checked_indices if index in bottom_indices or index >= probe.bottom_count
    ]
    first_pass = _make_first_pass(probe, varied_indices, top_diffs)
    if first_pass is None:
        return
    layer, previous_gradients = first_pass.run_pass([diff if diff.size == 1 else -0.7 * diff for diff in top_diffs])
    second_pass = probe.replace_layer(layer)
    tops = second_pass.compute_tops()
    if [top.shape for top in tops] != [diff.shape for diff in top_diffs]:
        return
    second_gradients = second_pass.compute_gradients(top_diffs)
    if not _are_equal([*tops, *second_gradients], [*probe.compute_tops(), *gradients]):
        for index in probe.checked_indices:
            gradient = second_gradients[index]
            measured = measure_gradient(second_pass, index, top_diffs, gradient, precision, _MAX_ELEMENTS)
            if measured.ok:
                continue
            if index < probe.bottom_count and _is_sum(gradient, gradients[index], previous_gradients[index]):
                yield describe_accumulation(measured.name)
            else:
                problem = f"the gradient of {measured.name} is correct in the first pass, but not in the second."
                yield Mistake(
                    "stale cache", f"{problem} {measured.describe_element(measured.worst_position)} {_CACHE_ADVICE}"
                )
            return
    if isinstance(layer, LayerAdapter):
        caffe_layer = copy.copy(layer)
        caffe_layer.keeps_previous_gradients = True
        caffe_gradients = probe.replace_layer(caffe_layer).compute_gradients(top_diffs)
        for index in range(probe.bottom_count):
            name, gradient, expected = probe.names[index], caffe_gradients[index], second_gradients[index]
            if not probe.is_checked[index] or _are_equal([gradient], [expected]):
                continue
            if _is_sum(gradient, expected, previous_gradients[index]):
                yield describe_accumulation(name)
            else:
                advice = f"in Caffe, the diff of {name} keeps values from the previous pass. Assign to all of it."
                yield Mistake("bottom diff partly written", advice)


def _make_first_pass(probe: LayerProbe, indices: list[int], top_diffs: list[Array]) -> LayerProbe | None:
    """Return a probe with other inputs at `indices`, in the layer's domain and with tops of the same shapes."""
    for shift in (1, 0):  # A rotation changes masks and argmax indices, which scaling alone does not.
        other = probe.replace_inputs({index: 0.8 * np.roll(probe.inputs[index], shift) for index in indices})
        if other.has_finite_tops() and [top.shape for top in other.compute_tops()] == [d.shape for d in top_diffs]:
            return other
    return None


def _find_cached_labels(probe: LayerProbe, continuous_indices: list[int]) -> Iterator[Mistake]:
    """Labels have no gradient, so finite differences cannot show that a layer keeps those of its first batch."""
    for index, labels in enumerate(probe.inputs[: probe.bottom_count]):
        has_batch_axis = labels.ndim and labels.shape[:1] == probe.inputs[0].shape[:1]
        if index in continuous_indices or not has_batch_axis or not is_integer_valued(labels):
            continue
        other = probe.replace_inputs({index: np.roll(labels, 1, axis=0)})
        if other.has_finite_tops():
            layer, run = other.run_forward()
            # A stateful layer, such as a delay, gives other tops in its second pass whatever the labels are.
            second_tops = [source.replace_layer(layer).compute_tops() for source in (probe, other)]
            if not _are_equal(run.tops, probe.compute_tops()) and all(_are_equal(run.tops, y) for y in second_tops):
                yield Mistake("stale cache", f"the second forward ignores {probe.names[index]}. {_CACHE_ADVICE}")


def _are_equal(first: list[Array], second: list[Array]) -> bool:
    return all(np.array_equal(a, b, equal_nan=True) for a, b in zip(first, second))


def _is_sum(total: Array, first: Array, second: Array) -> bool:
    return bool(np.allclose(total, first + second, rtol=1e-4, atol=1e-6 * abs(total).max()))

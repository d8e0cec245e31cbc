"""Comparing the backward passes of layers whose values agree.

Built-in layers have exact gradients, so where their values agree, their gradients do. Only a segment with custom code,
a pin, batch statistics or a blocked gradient is run backward.
"""

from collections.abc import Iterator

import numpy as np

from ...arrays import Array
from ...graph.node import Node, Value
from ...layer_types.randomness import use_fixed_seed
from ...runtime.layer_calls import run_backward
from ..formatting import format_number
from .causes import Fault
from .distances import compute_error, fit_factor
from .pairing import Pairing
from .recorded_pass import Boundary, RecordedPass
from .segments import Segment

_GRADIENT_TOLERANCE = 1e-4
_MAX_BOUNDARY_ROUNDS = 8


def find_gradient_faults(pairing: Pairing) -> Iterator[Fault]:
    """Yield the faults in the order in which a backward pass meets them."""
    for value in sorted(pairing.counterparts, key=lambda value: -value.index):
        counterpart = pairing.counterparts[value]
        is_compared = counterpart.is_equal and value.is_differentiable and value in pairing.candidate.variables
        if is_compared and value.producer.bottoms and (segments := _find_segments(pairing, value)):
            own, others = ([x for x in item.nodes if _may_change_gradient(item.model, x)] for item in segments)
            if (own or others) and (difference := _compare_gradients(pairing, *segments)):
                suspects = tuple(node.name for node in own) if len(own) > 1 else ()
                yield Fault((own or [value.producer])[0].name, "backward", *difference, True, suspects)


def _may_change_gradient(model: RecordedPass, node: Node) -> bool:
    return not model.is_standard(node) or not all(node.spec.propagate_down) or node.layer.uses_batch_statistics


def _find_segments(pairing: Pairing, value: Value) -> tuple[Segment, Segment] | None:
    """Return the candidate's and the reference's layers that compute `value` from the same pairs, if there are any."""
    other = pairing.counterparts[value].value
    own_boundary = Boundary(pairing.counterparts, excluded=[value])
    other_boundary = Boundary(pairing.paired, excluded=[other] * (pairing.paired[other] is value))
    for _ in range(_MAX_BOUNDARY_ROUNDS):
        own = Segment(pairing.candidate, value, own_boundary, pairing.arrays)
        theirs = Segment(pairing.reference, other, other_boundary, pairing.reference.data)
        own_inputs = {pairing.counterparts[x].value: x for x in own.inputs if x in pairing.candidate.variables}
        unshared = own_inputs.keys() ^ (pairing.reference.variables & set(theirs.inputs))
        if not unshared:
            return own, theirs
        latest = max(unshared, key=lambda x: x.index)
        if latest in own_inputs:
            own_boundary.excluded.add(own_inputs[latest])
        else:
            other_boundary.excluded.add(latest)
    return None


def _compare_gradients(pairing: Pairing, own: Segment, theirs: Segment) -> tuple[str, float] | None:
    """Return the explanation and the error of the first gradient that differs, for the same random top diff."""
    top_diff = np.random.default_rng(0).standard_normal(theirs.arrays[theirs.top].shape)
    own_results = _run_backward(own, pairing.counterparts[own.top].arrangement.apply(top_diff))
    other_results = _run_backward(theirs, top_diff)
    if own_results is None or other_results is None:
        return None
    pairs = []
    for value in (x for x in own.inputs if x in own.model.variables):
        other, arrangement, *_ = pairing.counterparts[value]
        pairs.append((repr(value.name), own_results[0][value], arrangement.apply(other_results[0][other])))
    for name, param, gradient in own_results[1]:
        matches = [diff for _, other, diff in other_results[1] if np.array_equal(param, other)]
        if matches:
            pairs.append((name, gradient, min(matches, key=lambda diff: compute_error(gradient, diff))))
    for name, actual, expected in pairs:
        if (error := compute_error(actual, expected)) > max(_GRADIENT_TOLERANCE, pairing.tolerance):
            return f"its values agree, but the gradient of {name} {_describe_gradient(actual, expected)}.", error
    return None


def _describe_gradient(actual: Array, expected: Array) -> str:
    if not actual.any():
        return "is zero, as after detach() or `propagate_down: false`"
    if not expected.any():
        return "is zero only in the reference"
    if compute_error((factor := fit_factor(actual, expected)) * expected, actual) < _GRADIENT_TOLERANCE:
        return f"is {format_number(factor, 4)} times the reference's"
    return "differs. check_gradient tells which model is right"


def _run_backward(
    segment: Segment, top_diff: Array
) -> tuple[dict[Value, Array], list[tuple[str, Array, Array]]] | None:
    """Return the gradients of the values, and the name, array and gradient of each learned parameter.

    Return None if the segment has a layer that was paired in spite of its shapes, and so cannot run.
    """
    model, dtype = segment.model, segment.model.net.dtype
    arrays = model.run_nodes(segment.nodes, {value: segment.arrays[value] for value in segment.inputs})
    if arrays is None or arrays[segment.top].shape != top_diff.shape:
        return None
    diffs = {value: np.zeros(array.shape, dtype) for value, array in arrays.items()}
    diffs[segment.top] += top_diff
    param_diffs = []
    for node in reversed([node for node in segment.nodes if node.bottoms]):
        bottoms, params, parameters = [arrays[x] for x in node.bottoms], model.get_params(node), node.parameters or []
        run, flags = model.call_layer(node, bottoms), [*node.propagate_down, *(item.learned for item in parameters)]
        top_diffs = [model.apply_pins(top, diffs[top], is_gradient=True) for top in node.tops]
        with use_fixed_seed():
            results = run_backward(node, [*bottoms, *params, *run.tops, *top_diffs], run.memo, flags, dtype)
        for bottom, gradient in zip(node.bottoms, results):
            diffs[bottom] += 0 if gradient is None else gradient
        for parameter, array, gradient in zip(parameters, params, results[len(bottoms) :]):
            if gradient is not None:
                param_diffs.append((f"its parameter `{parameter.name}`", array, gradient))
    return diffs, param_diffs

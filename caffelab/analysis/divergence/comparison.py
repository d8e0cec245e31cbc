"""Comparing two nets that hold their inputs."""

import numpy as np

from ...graph.node import Value
from ...net.net import Net
from .causes import Fault
from .distances import compute_error
from .gradients import find_gradient_faults
from .matching import Matcher
from .pairing import Pairing
from .recorded_pass import RecordedPass, find_segment
from .report import MatchedLayer, ModelComparison, Status


@np.errstate(all="ignore")
def compare_nets(reference: Net, candidate: Net, tolerance: float, gradients: bool) -> ModelComparison:
    """Run both nets, which the report takes ownership of, and compare them layer by layer."""
    pairing = Pairing(RecordedPass(reference), RecordedPass(candidate), tolerance)
    outputs, missing_outputs = _pair_outputs(pairing)
    matcher = Matcher(pairing)
    matcher.match_values(outputs)
    order = {node.name: node.index for node in pairing.candidate.graph.nodes}
    faults = sorted(matcher.faults, key=lambda fault: order[fault.layer])
    last_name = pairing.candidate.graph.get_main_output().producer.name
    for output in (output for output in missing_outputs if output not in pairing.paired):
        faults.append(Fault(last_name, "missing output", f"the reference also returns {output.name!r}.", np.inf))
    faults += find_gradient_faults(pairing) if gradients else ()
    has_gradients = gradients and _run_backward_passes(pairing, outputs)

    values = [x for x, other in pairing.counterparts.items() if x in pairing.candidate.variables or not other.is_equal]
    values.sort(key=lambda value: value.index)
    statuses = _assign_statuses(pairing, faults)
    layers = [_measure_layer(pairing, value, statuses[value], has_gradients) for value in values]
    errors = dict(zip(values, (layer.error for layer in layers)))
    unmatched = [
        node.name for node in pairing.candidate.graph.nodes if pairing.counterparts.keys().isdisjoint(node.tops)
    ]
    output_error = max((errors.get(value, 0.0) for value, _ in outputs), default=0.0)
    pairs = [(value, pairing.counterparts[value].value, pairing.counterparts[value].arrangement) for value in values]
    return ModelComparison(reference, candidate, layers, faults, unmatched, output_error, pairs)


def _pair_outputs(pairing: Pairing) -> tuple[list[tuple[Value, Value]], list[Value]]:
    """Return (candidate, reference) outputs, by name or else by similarity, and the reference's other outputs."""
    own, others = (
        [value for value in model.graph.outputs if not value.producer.is_input] or model.graph.outputs
        for model in (pairing.candidate, pairing.reference)
    )

    def rank_pair(pair: tuple[Value, Value]) -> tuple[bool, bool, float]:
        actual, expected = pairing.candidate.data[pair[0]], pairing.reference.data[pair[1]]
        error = compute_error(actual.ravel(), expected.ravel())
        is_same_position = own.index(pair[0]) == others.index(pair[1])
        return pair[0].name != pair[1].name, not is_same_position or not np.isfinite(error), error

    pairs: dict[Value, Value] = {}
    for value, other in sorted(((value, other) for value in own for other in others), key=rank_pair):
        if value not in pairs and other not in pairs.values():
            pairs[value] = other
    return sorted(pairs.items(), key=lambda pair: others.index(pair[1])), [x for x in others if x not in pairs.values()]


def _run_backward_passes(pairing: Pairing, outputs: list[tuple[Value, Value]]) -> bool:
    """Send the same random gradient back from the first pair of float outputs. Return whether there is such a pair."""
    for value, other in outputs:
        seed = np.random.default_rng(0).standard_normal(pairing.reference.data[other].shape)
        own_seed = pairing.counterparts[value].arrangement.apply(seed)
        if (
            value.is_differentiable
            and other.is_differentiable
            and own_seed.shape == pairing.candidate.data[value].shape
        ):
            for model, top, diff in ((pairing.reference, other, seed), (pairing.candidate, value, own_seed)):
                runtime, last = model.net.runtime, len(model.graph.nodes) - 1
                span = runtime.get_span(0, last)
                with runtime.write() as writer:
                    writer.seed_diff(span, top, np.array(diff, model.net.dtype, order="C"), source=top)
                runtime.backward(0, last, params=frozenset())
            return True
    return False


def _assign_statuses(pairing: Pairing, faults: list[Fault]) -> dict[Value, Status]:
    """A fault in a layer without a counterpart marks the next paired value."""
    faulty_names = {fault.layer for fault in faults}
    wrong_names = {fault.layer for fault in faults if not fault.is_in_gradient}
    statuses: dict[Value, Status] = {}
    affected: set[Value] = set()
    for node in pairing.candidate.graph.nodes:
        if node.name in wrong_names or not affected.isdisjoint(node.bottoms):
            affected.update(node.tops)
        for top in (top for top in node.tops if top in pairing.counterparts):
            is_faulty = bool(faults) and any(x.name in faulty_names for x in find_segment(top, pairing.counterparts)[0])
            statuses[top] = "fault" if is_faulty else "inherited" if top in affected else "equal"
    return statuses


def _measure_layer(pairing: Pairing, value: Value, status: Status, has_gradients: bool) -> MatchedLayer:
    other, arrangement, own_error, _ = pairing.counterparts[value]
    reference, candidate = pairing.reference.net.runtime, pairing.candidate.net.runtime
    error, gradient_error = compute_error(candidate.get_data(value), pairing.arrays[value]), None
    if has_gradients and value.is_differentiable and other.is_differentiable:
        gradient_error = compute_error(candidate.get_diff(value), arrangement.apply(reference.get_diff(other)))
    return MatchedLayer(value.producer.name, other.producer.name, error, gradient_error, own_error, status)

"""The layers of two models that start from equal values and end in a pair of values."""

from collections.abc import Container, Mapping, Sequence
from functools import cached_property

from ...arrays import Array
from ...graph.node import Node, Value
from .distances import Arrangement, compute_error
from .pairing import Counterpart, Pairing
from .recorded_pass import RecordedPass, find_segment


class Segment:
    """The `nodes` of `model` that compute `top` from `inputs`, which are in `boundary`."""

    def __init__(
        self, model: RecordedPass, top: Value, boundary: Container[Value], arrays: Mapping[Value, Array]
    ) -> None:
        self.model, self.top, self.arrays = model, top, arrays
        self.nodes, self.inputs = ([], [top]) if top in boundary else find_segment(top, boundary)

    def run(
        self,
        inputs: Mapping[Value, Array] | None = None,
        replacement: Node | None = None,
        params: Mapping[Node, Sequence[Array]] | None = None,
    ) -> Array | None:
        """Return `top` with some `inputs`, one node or some `params` replaced, or None if a layer then fails."""
        nodes = [replacement if replacement and node.index == replacement.index else node for node in self.nodes]
        arrays = self.model.run_nodes(nodes, {x: self.arrays[x] for x in self.inputs} | dict(inputs or {}), params)
        return arrays[self.top] if arrays else None

    def run_without(self, node: Node, bottom: Value) -> Array | None:
        """Return `top` with `bottom` as the top of `node`, or None if a layer then fails."""
        inputs = {x: self.arrays[x] for x in self.inputs} | {node.tops[0]: self.arrays[bottom]}
        arrays = self.model.run_nodes([other for other in self.nodes if other is not node], inputs)
        return arrays[self.top] if arrays else None


class Mismatch:
    """The candidate's `value`, which should equal the reference's `other` in that `arrangement`."""

    def __init__(self, pairing: Pairing, value: Value, other: Value, arrangement: Arrangement) -> None:
        self._pairing, self.arrangement = pairing, arrangement
        self.candidate = Segment(pairing.candidate, value, pairing.counterparts, pairing.arrays)
        self.reference = Segment(pairing.reference, other, pairing.paired, pairing.reference.data)
        self.actual, self.expected = pairing.arrays[value], arrangement.apply(pairing.reference.data[other])
        self.error = compute_error(self.actual, self.expected)

    @cached_property
    def is_rounding(self) -> bool:
        counterpart = Counterpart(self.reference.top, self.arrangement, self.error)
        return self._pairing.is_rounding(self.candidate.top, self._pairing.arrays, counterpart)

    def is_explained(self, segment: Segment, result: Array | None) -> bool:
        """Return whether `result`, from a changed run of `segment`, equals the other model's value."""
        if result is None:
            return False
        if segment is self.candidate:
            error = compute_error(result, self.expected)
        else:
            is_same_shape = result.shape == segment.arrays[segment.top].shape
            error = compute_error(self.actual, self.arrangement.apply(result) if is_same_shape else result)
        return error <= min(2e-5, 0.2 * self.error)

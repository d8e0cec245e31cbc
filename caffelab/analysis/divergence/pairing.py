"""The correspondence between the values of two models, and the search for a value's counterpart."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...graph.node import Node, Value
from .distances import Arrangement, compute_error, compute_norm, list_arrangements, squeeze_shape
from .recorded_pass import Boundary, RecordedPass, find_segment

# A relative error up to the first bound is rounding, and one above the second is not. Between them, it is rounding if
# it is at most ROUNDING_MARGIN times the error of the layers against float64 arithmetic.
ALWAYS_ROUNDING, NEVER_ROUNDING, ROUNDING_MARGIN = 1e-6, 2e-3, 4
_CUSTOM_ROUNDING = 1e-5  # allowed for code that cannot be run in float64
_MAX_SEARCHED_VALUES, _MAX_PROPOSALS = 64, 4


class Counterpart(NamedTuple):
    """The reference's `value` for one of the candidate's, and the latter's `error` on the reference's inputs."""

    value: Value
    arrangement: Arrangement
    error: float
    is_equal: bool = True


class Pairing:
    """The pairs found so far. `arrays` has the candidate's values, with each paired one replaced by its counterpart."""

    def __init__(self, reference: RecordedPass, candidate: RecordedPass, tolerance: float = 0.0) -> None:
        self.reference, self.candidate, self.tolerance = reference, candidate, max(tolerance, ALWAYS_ROUNDING)
        self.counterparts: dict[Value, Counterpart] = {}
        self.paired: dict[Value, Value] = {}  # the candidate's value for each of the reference's
        self.arrays: dict[Value, Array] = {}
        self._norms: dict[int, list[tuple[float, int]]] = {}  # by size: the sorted (norm, value index) pairs
        self._values_by_size: dict[int, list[Value]] = {}
        for value, shape in reference.net.runtime.view.get_shapes(reference.graph.values).items():
            self._values_by_size.setdefault(int(np.prod(shape)), []).append(value)

    def add_pair(self, value: Value, counterpart: Counterpart) -> None:
        self.counterparts[value] = counterpart
        self.paired.setdefault(counterpart.value, value)
        self.arrays[value] = counterpart.arrangement.apply(self.reference.data[counterpart.value])

    def find_equal(
        self, value: Value, arrays: Mapping[Value, Array], assumed: tuple[Value, Value] | None = None
    ) -> Counterpart | None:
        """Return the unpaired value of the reference that equals `arrays[value]` up to rounding, or None.

        `assumed` is a pair (candidate, reference) that is on trial. The result must then come after its second value.
        """
        array, best = arrays[value], None
        for other in sorted(self._find_by_norm(array), key=lambda other: self._rank_tie(value, other)):
            if other in self.paired or (assumed and other.index <= assumed[1].index) or self._is_namesake(value, other):
                continue
            expected = self.reference.data[other]
            # A rearranging layer computes nothing but its layout, so that must be the reference's.
            if value.producer.layer.rearranges_values and squeeze_shape(array.shape) != squeeze_shape(expected.shape):
                continue
            for arrangement in list_arrangements(expected.shape, array.shape):
                error = compute_error(array, arrangement.apply(expected))
                if error <= ALWAYS_ROUNDING:
                    return Counterpart(other, arrangement, error)
                if best is None or error < best.error:
                    best = Counterpart(other, arrangement, error)
        return best if best and self.is_rounding(value, arrays, best, assumed) else None

    def is_rounding(
        self,
        value: Value,
        arrays: Mapping[Value, Array],
        other: Counterpart,
        assumed: tuple[Value, Value] | None = None,
    ) -> bool:
        """Return whether rounding explains the error of `other` as the counterpart of `arrays[value]`."""
        if other.error <= self.tolerance or other.error > NEVER_ROUNDING:
            return other.error <= self.tolerance
        added = assumed or ()
        sides = [
            (self.reference, other.value, self.reference.data, Boundary(self.paired, added[1:])),
            (self.candidate, value, arrays, Boundary(self.counterparts, added[:1])),
        ]
        # A layer that is nearly the identity may explain the error with which its bottom was paired.
        _, inputs = find_segment(value, sides[1][3], _MAX_SEARCHED_VALUES)
        pairs = [self.counterparts[x] for x in inputs if x in self.counterparts]
        accepted = (pair.error for pair in pairs if pair.is_equal and ALWAYS_ROUNDING < pair.error <= NEVER_ROUNDING)
        allowed = ALWAYS_ROUNDING + 2 * max(accepted, default=0)
        for model, top, data, boundary in sides:
            is_standard = model.is_standard(top.producer)
            allowed += (
                ROUNDING_MARGIN * model.measure_rounding(top, data, boundary) if is_standard else _CUSTOM_ROUNDING
            )
            if other.error <= allowed:
                return True
        return False

    def find_twins(self, node: Node) -> list[Node]:
        """Return the reference's unpaired nodes that read exactly the counterparts of the bottoms of `node`."""
        if not node.bottoms or not all(bottom in self.counterparts for bottom in node.bottoms):
            return []
        bottoms = [self.counterparts[bottom].value for bottom in node.bottoms]
        twins = (other for other in dict.fromkeys(bottoms[0].consumers) if other.bottoms == bottoms)
        return sorted(
            (other for other in twins if self.paired.keys().isdisjoint(other.tops)),
            key=lambda other: other.name != node.name,
        )

    def find_identical(self, node: Node) -> Node | None:
        """Return a twin with the settings and the parameters of `node`. Its tops are equal without being computed."""
        for twin in self.find_twins(node) if self.candidate.is_standard(node) else ():
            if (
                self.reference.settings[twin] == self.candidate.settings[node]
                and self.reference.is_standard(twin)
                and len(twin.tops) == len(node.tops)
                and all(self.arrays[x] is self.reference.data[y] for x, y in zip(node.bottoms, twin.bottoms))
                and not any(map(self._is_namesake, node.tops, twin.tops))
                and all(map(np.array_equal, self.candidate.get_params(node), self.reference.get_params(twin)))
            ):
                return twin
        return None

    def propose_counterparts(self, value: Value) -> Iterator[tuple[Value, Arrangement]]:
        """Yield the reference's values that `value` may stand for although it differs, the most likely first."""
        _, inputs = find_segment(value, self.counterparts, _MAX_SEARCHED_VALUES)
        starts = [
            self.counterparts[x].value for x in inputs if x in self.counterparts and x in self.candidate.variables
        ]
        nearby = starts or list(self.reference.graph.inputs)
        for other in nearby:
            if len(nearby) < _MAX_SEARCHED_VALUES:
                nearby += [top for node in other.consumers for top in node.tops if top not in nearby]
        namesake = self.reference.nodes_by_name.get(value.producer.name)
        shape, readers = self.arrays[value].shape, {self._identify_node(self.candidate, x) for x in value.consumers}
        ranks: dict[Value, tuple[float, ...]] = {}
        for distance, other in enumerate([*nearby, *(namesake.tops if namesake else ())]):
            array, is_namesake = self.reference.data[other], other.producer is namesake
            has_same_reader = not readers.isdisjoint(self._identify_node(self.reference, x) for x in other.consumers)
            is_similar = other.producer.layer.family == value.producer.layer.family and array.ndim == len(shape)
            is_available = other not in self.paired or self.paired[other] in inputs
            if is_available and (array.size == np.prod(shape) or is_namesake or has_same_reader or is_similar):
                is_near = distance < 3 + len(inputs)
                ranks.setdefault(other, (not has_same_reader, not is_namesake, not is_near, array.shape != shape))
        for other in sorted(ranks, key=ranks.__getitem__)[:_MAX_PROPOSALS]:
            arrangements = [Arrangement(), *list_arrangements(self.reference.data[other].shape, shape)]
            yield from ((other, arrangement) for arrangement in dict.fromkeys(arrangements))

    def _find_by_norm(self, array: Array) -> list[Value]:
        if array.size not in self._norms:
            values = self._values_by_size.get(array.size, [])
            self._norms[array.size] = sorted((compute_norm(self.reference.data[x]), x.index) for x in values)
        norms, norm, margin = self._norms[array.size], compute_norm(array), 2 * max(NEVER_ROUNDING, self.tolerance)
        start, stop = bisect_left(norms, (norm * (1 - margin), -1)), bisect_right(norms, (norm * (1 + margin), np.inf))
        return [self.reference.graph.values[index] for _, index in norms[start:stop]]

    def _rank_tie(self, value: Value, other: Value) -> tuple[bool, int]:
        return other.producer.name != value.producer.name or other.producer.type != value.producer.type, other.index

    def _is_namesake(self, value: Value, other: Value) -> bool:
        """Return whether the two layers have weights, and each has the name of a sibling of the other."""
        node, other_node = value.producer, other.producer
        sibling = self.reference.nodes_by_name.get(node.name)
        if sibling is None or sibling is other_node or other_node.name not in self.candidate.nodes_by_name:
            return False
        return bool(node.slots) and sibling.type == other_node.type and sibling.bottoms == other_node.bottoms

    @staticmethod
    def _identify_node(model: RecordedPass, node: Node) -> bytes | str:
        """Return some weights of `node`, which identify it under any name, or its name if they are constant."""
        params = model.get_params(node)
        sample = params[0].flat[:8] if params else np.zeros(0)
        return sample.astype(np.float32).tobytes() if len(np.unique(sample)) > 1 else node.name

"""Walking the candidate with each layer on the reference's values, to pair the values and to find the faults.

A top that equals a value of the reference is paired with it. Any other top is pending: it is either an intermediate
result, such as a convolution before a normalization that the reference has folded, or wrong. It is wrong if a later
layer equals the reference once that top is replaced by one of the reference's values, and not otherwise.
"""

from collections import ChainMap, Counter
from collections.abc import Mapping

import numpy as np

from ...arrays import Array
from ...graph.node import Node, Value
from .blame import select_faulty_node
from .causes import Fault, describe_difference, find_cause
from .distances import Arrangement, compute_error, list_arrangements
from .pairing import NEVER_ROUNDING, Counterpart, Pairing
from .recorded_pass import count_multiply_adds, find_segment
from .segments import Mismatch

_MAX_REPAIR_DISTANCE = 8  # layers between a replaced value and the one that confirms the replacement
_MAX_PENDING_DEPTH = 24  # layers after the last pair, beyond which only a layer's name proposes a counterpart
_MAX_LOOKAHEAD, _MAX_LOOKAHEAD_PRODUCTS = 32, 2  # layers, and matrix products, within which a difference may cancel
_MAX_DIAGNOSED_FAULTS = 4  # Later faults get no experiments, so that unrelated weights compare quickly.
_MAX_CACHED_RUNS = 48


class Matcher:
    """Fills `pairing`, and lists the `faults` in the values."""

    def __init__(self, pairing: Pairing) -> None:
        self.pairing, self.reference, self.candidate = pairing, pairing.reference, pairing.candidate
        self.faults: list[Fault] = []
        self._depths: dict[Value, int] = {}  # of the pending values, in layers after the last pair
        self._cancelled: set[Value] = set()
        # By node and the identities of its bottoms, which an entry keeps alive.
        self._runs: dict[tuple[int, ...], tuple[list[Array], list[Array] | None]] = {}

    def match_values(self, output_pairs: list[tuple[Value, Value]]) -> None:
        """`output_pairs` are the (candidate, reference) outputs that must be equal."""
        nodes, index = self.candidate.graph.nodes, 0
        while index < len(nodes):
            node, index = nodes[index], index + 1
            if not self._visit_node(node) and (repaired := self._repair_ancestor(node)):
                index = repaired.producer.index + 1
        for value, other in output_pairs:
            self._match_output(value, other)

    def _run_node(self, node: Node, arrays: Mapping[Value, Array]) -> dict[Value, Array] | None:
        bottoms = [arrays[bottom] for bottom in node.bottoms]
        key = (node.index, *map(id, bottoms))
        run = self._runs.pop(key) if key in self._runs else (bottoms, self.candidate.run_node(node, bottoms))
        _, tops = self._runs[key] = run
        if len(self._runs) > _MAX_CACHED_RUNS:
            del self._runs[next(iter(self._runs))]
        return None if tops is None else dict(zip(node.tops, tops))

    def _visit_node(self, node: Node) -> bool:
        """Compute the tops of `node`, and pair those that equal the reference's. Return whether all are paired."""
        pairing = self.pairing
        if not (tops := [top for top in node.tops if top not in pairing.counterparts]):
            return True
        if len(tops) == len(node.tops) and (twin := pairing.find_identical(node)):
            for top, other in zip(tops, twin.tops):
                pairing.add_pair(top, Counterpart(other, Arrangement(), 0.0))
            return True
        results = self._run_node(node, pairing.arrays) or self.candidate.data
        depths = (self._depths[x] for x in node.bottoms if x not in pairing.counterparts)
        depth = 1 + max(depths, default=0)
        for top in tops:
            pairing.arrays[top], self._depths[top] = results[top], depth
            if counterpart := pairing.find_equal(top, pairing.arrays):
                pairing.add_pair(top, counterpart)
            elif node.slots and len(node.tops) == 1 and len(self.faults) >= _MAX_DIAGNOSED_FAULTS:
                self._pair_retrained_layer(node)
        return all(top in pairing.counterparts for top in tops)

    def _repair_ancestor(self, node: Node) -> Value | None:
        """Find the earliest pending value whose replacement makes `node` equal the reference, pair it and return it."""
        pairing = self.pairing
        nodes, _ = find_segment(node.tops[0], pairing.counterparts, _MAX_REPAIR_DISTANCE)
        pending = {x for member in nodes for x in member.bottoms if x not in pairing.counterparts}
        for suspect in sorted((pending & self.candidate.variables) - self._cancelled, key=lambda value: value.index):
            if self._depths[suspect] > _MAX_PENDING_DEPTH and suspect.producer.name not in self.reference.nodes_by_name:
                continue
            if self._is_copy(suspect):
                continue
            for other, arrangement in pairing.propose_counterparts(suspect):
                expected = arrangement.apply(self.reference.data[other])
                if not self._is_repaired(nodes, suspect, other, expected):
                    continue
                error = compute_error(pairing.arrays[suspect], expected)
                if error > NEVER_ROUNDING and self._is_cancelled(suspect):
                    self._cancelled.add(suspect)
                    break
                self._resolve_mismatch(suspect, other, arrangement)
                return suspect
        return None

    def _is_repaired(self, nodes: list[Node], suspect: Value, other: Value, expected: Array) -> bool:
        """Return whether a top of the last of `nodes` equals the reference, with `expected` as `suspect`."""
        replaced = {suspect: expected}
        arrays = ChainMap(replaced, self.pairing.arrays)
        for node in nodes:
            if not replaced.keys().isdisjoint(node.bottoms):
                if (tops := self._run_node(node, arrays)) is None:
                    return False
                replaced.update(tops)
        # A top that is zero, or that merely repeats `expected`, confirms nothing.
        return any(
            arrays[top].any() and self.pairing.find_equal(top, arrays, (suspect, other))
            for top in nodes[-1].tops
            if top not in self.pairing.counterparts and not np.array_equal(arrays[top], expected)
        )

    def _is_copy(self, value: Value) -> bool:
        """Return whether `value` repeats its layer's bottom, and no layer of the reference has that layer's name."""
        node, arrays = value.producer, self.pairing.arrays
        is_named = node.name in self.reference.nodes_by_name
        return bool(node.bottoms) and not is_named and np.array_equal(arrays[value], arrays[node.bottoms[0]])

    def _pair_retrained_layer(self, node: Node) -> None:
        """Pair `node` with a twin of its name and settings, without a search. Fine-tuning changes every such layer."""
        for twin in self.pairing.find_twins(node)[:1]:
            if twin.name == node.name and self.reference.settings[twin] == self.candidate.settings[node]:
                error = compute_error(self.pairing.arrays[node.tops[0]], self.reference.data[twin.tops[0]])
                self.pairing.add_pair(node.tops[0], Counterpart(twin.tops[0], Arrangement(), error, is_equal=False))
                self.faults.append(Fault(node.name, "weights", "its parameters differ from the reference's.", error))

    def _is_cancelled(self, suspect: Value) -> bool:
        """Return whether all paths from `suspect` soon equal the reference again, as after a rescaling of weights."""
        if len(self.faults) >= _MAX_DIAGNOSED_FAULTS:
            return False
        pairing, graph, start = self.pairing, self.candidate.graph, suspect.producer.index + 1
        arrays, depths = ChainMap({}, pairing.arrays), {suspect: 0}  # The depths count matrix products.
        for node in graph.nodes[start : start + _MAX_LOOKAHEAD]:
            if (tops := self._run_node(node, arrays)) is None:
                return False
            arrays.update({top: array for top, array in tops.items() if top not in pairing.counterparts})
            if reached := [depths[bottom] for bottom in node.bottoms if bottom in depths]:
                # A sum with a much larger branch hides a difference, and does not cancel it.
                if node.layer.is_elementwise and sum(x in self.candidate.variables for x in node.bottoms) > len(
                    reached
                ):
                    return False
                depth = max(reached) + bool(count_multiply_adds(node, arrays))
                for top in (top for top in node.tops if top not in pairing.counterparts):
                    # A slice may equal another of the reference's, as when queries and keys are swapped.
                    is_slice = node.layer.rearranges_values and arrays[top].size < arrays[suspect].size
                    is_evidence = arrays[top].any() and not (is_slice and suspect.producer.slots and top.consumers)
                    if not (is_evidence and pairing.find_equal(top, arrays)):
                        depths[top] = depth
                if depth > _MAX_LOOKAHEAD_PRODUCTS:
                    return False
            if all(x not in graph.outputs and all(y.index <= node.index for y in x.consumers) for x in depths):
                return True
        return False

    def _match_output(self, value: Value, other: Value) -> None:
        if value not in self.pairing.counterparts or self.pairing.counterparts[value].value is not other:
            expected, actual = self.reference.data[other], self.pairing.arrays[value]
            arrangements = [*list_arrangements(expected.shape, actual.shape)] or [Arrangement()]
            arrangement = min(arrangements, key=lambda item: compute_error(actual, item.apply(expected)))
            self._resolve_mismatch(value, other, arrangement)

    def _resolve_mismatch(self, value: Value, other: Value, arrangement: Arrangement) -> None:
        """Pair `value` with `other`, and record the faults among the pending layers that compute it."""
        mismatch = Mismatch(self.pairing, value, other, arrangement)
        is_diagnosed = len(self.faults) < _MAX_DIAGNOSED_FAULTS
        fault = find_cause(mismatch) if is_diagnosed and not mismatch.is_rounding else None
        if not fault and not mismatch.is_rounding and self._pair_twins(mismatch):
            mismatch = Mismatch(self.pairing, value, other, arrangement)
            fault = find_cause(mismatch) if is_diagnosed and not mismatch.is_rounding else None
        if not mismatch.is_rounding:
            self.faults.append(fault or describe_difference(mismatch, select_faulty_node(mismatch)))
        self.pairing.add_pair(value, Counterpart(other, arrangement, mismatch.error, mismatch.is_rounding))

    def _pair_twins(self, mismatch: Mismatch) -> bool:
        """Pair the earlier layers of `mismatch` that have the same type and wiring in both. Return whether any do."""
        pairing, has_changed = self.pairing, False
        nodes, others = mismatch.candidate.nodes, mismatch.reference.nodes
        is_same_structure = Counter(node.type for node in nodes) == Counter(node.type for node in others)
        available = set(others[:-1])
        for node in nodes[:-1]:
            if not node.tops or (has_changed and self._visit_node(node)) or node.tops[0] in pairing.counterparts:
                continue
            twins = pairing.find_twins(node) if node.bottoms else sorted(available, key=lambda x: x.name != node.name)
            for twin in twins:
                if twin in available and twin.type == node.type and len(twin.tops) == len(node.tops):
                    has_same_shape = self.reference.data[twin.tops[0]].shape == pairing.arrays[node.tops[0]].shape
                    if is_same_structure or (has_same_shape and not node.layer.rearranges_values):
                        available.remove(twin)
                        for top, other in zip(node.tops, twin.tops):
                            self._resolve_mismatch(top, other, Arrangement())
                        has_changed = True
                        break
        if has_changed and (tops := self._run_node(nodes[-1], pairing.arrays)):
            pairing.arrays[mismatch.candidate.top] = tops[mismatch.candidate.top]
        return has_changed

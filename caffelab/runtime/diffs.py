"""Binding the diffs of a backward pass to the state, including those that the kernels never stored."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache, partial

import numpy as np

from ..arrays import Array
from ..backends.device import select_device
from ..compiler.backward import CompiledBackward, Segment
from ..compiler.constants import PackedWeightCache
from ..compiler.layout import Layout
from ..compiler.lowering import LOWERING_RULES, ViewLowering, is_fusable
from ..compiler.memory_plan import DATA_BUFFER, DIFF_BUFFER
from ..graph.node import Node, Value
from ..graph.span import Span
from . import layer_calls
from .lazy_tensors import DeferredTensor, Evaluator, LazyTensor, get_constant
from .plan import Frame
from .replay import BackwardReplay, ForwardReplay, ReplayCompiler
from .state import State

_PartialGradients = list[tuple[int, LazyTensor]]


class DiffBinder:
    """Stores the results of `compiled`. A diff that is not in the arena becomes a sum of its consumers' gradients."""

    def __init__(self, layout: Layout, compiled: CompiledBackward, weight_cache: PackedWeightCache) -> None:
        span, shapes = layout.span, layout.shapes
        self._span, self._shapes, self._device = span, shapes, layout.device
        self._initial_diffs = {value: get_constant(shapes[value], value.loss_weight) for value in span.consumed}
        # The arena has no valid diff for a value that contains others, since their other consumers add to its slices.
        invalid = set(layout.fusion.concatenations)
        for view, bottom in layout.memory.aliases.items():  # Nor has it for a view whose bottom has another use.
            if _has_other_use(bottom, view.producer, span) or bottom in invalid:
                invalid.add(view)
        self._deferred = (layout.fusion.unstored | invalid).intersection(span.consumed)
        self._stored = {
            value: tensor
            for value, tensor in compiled.stored_diffs.items()
            if value in self._initial_diffs and value not in self._deferred
        }
        self._multi_consumer = dict.fromkeys(value for value in span.consumed if value.use_count > 1)
        self._transient = _find_transient_values(span)
        is_replayable = compiled.reused_diff_size > 0 or not self._deferred <= self._transient
        self._replay_compiler = ReplayCompiler(layout, compiled, weight_cache) if is_replayable else None
        self._values = dict.fromkeys(span.consumed + [top for node in span.nodes for top in node.tops])
        self._nodes_reading_top = {node for node, rule in layout.rules.items() if rule.backward_reads_top}
        # For each node that runs, the bottoms whose gradient from that node is needed separately. A kernel stores
        # only the sum, so for a lowered node there is also a function that computes the gradient.
        tracked = self._deferred.union(self._multi_consumer)
        self._edges = [
            (
                node,
                [
                    (index, bottom, partial(_compute_gradient, node, index) if node in layout.rules else None)
                    for index, bottom in enumerate(node.bottoms)
                    if bottom in tracked and flags[index]
                ],
            )
            for node, flags in compiled.bottom_gradient_flags.items()
        ]

    def release_diffs(self, state: State) -> None:
        """Reset the diffs that this pass replaces, which frees their memory."""
        state.diff.defer_entries(self._initial_diffs, self._initial_diffs.__getitem__)
        state.cleared_diff_lookup = None
        state.written_diff = state.written_diff.difference(self._initial_diffs)
        later_terms = {
            value: [entry for entry in terms if entry[0] > self._span.last]
            for value, terms in state.partial_gradients.copy(self._multi_consumer).items()
            if value in self._multi_consumer
        }
        state.partial_gradients.defer_entries(self._multi_consumer, lambda value: later_terms.setdefault(value, []))

    def bind_diffs(self, frame: Frame) -> None:
        """Store the diffs of the pass that ran in `frame`. Their tensors are created when they are first read."""
        state = frame.state
        known = state.diff.get_assigned(self._values)
        known |= {value: total for value, total in frame.external_diffs.items() if value in self._initial_diffs}
        views: dict[Value, LazyTensor] = {}
        replayed_diffs: dict[Value, LazyTensor] = {}
        arena, params = frame.buffers[DIFF_BUFFER], state.params
        seed_diffs, bottom_gradients = frame.seed_diffs, frame.bottom_gradients
        if compiler := self._replay_compiler:
            forward = ForwardReplay(compiler, state.data, params, frame.buffers[DATA_BUFFER])
            backward = BackwardReplay(compiler, forward, arena, bottom_gradients)

        def get_computed(value: Value) -> LazyTensor:
            if value not in self._stored:
                return known[value] if value in known else self._initial_diffs[value]
            if value not in views:
                source = self._stored[value]
                views[value] = (
                    DeferredTensor(self._shapes[value], partial(backward.compute_diff, source, value), [])
                    if isinstance(source, Segment)
                    else self._device.view_tensor(source, arena)
                )
            return views[value]

        create_deferred = partial(self._create_deferred, params, get_computed, seed_diffs, bottom_gradients)
        get_deferred = cache(
            partial(create_deferred, state.data.copy(self._values), state.partial_gradients.copy(self._multi_consumer))
        )
        if compiler:
            get_replayed = cache(lambda: create_deferred(forward.compute_results(), defaultdict(list))[0])

        def get_without_data(value: Value) -> LazyTensor:
            if value in self._transient:
                return self._initial_diffs[value]
            if value not in self._deferred:
                return get_computed(value)
            replayed = DeferredTensor(self._shapes[value], lambda: _evaluate_float32(get_replayed()[value]), [])
            return replayed_diffs.setdefault(value, replayed)

        state.diff.defer_entries(
            self._initial_diffs,
            lambda value: get_deferred()[0][value] if value in self._deferred else get_computed(value),
        )
        state.cleared_diff_lookup = get_without_data
        state.partial_gradients.defer_entries(self._multi_consumer, lambda value: get_deferred()[1][value])
        state.transient_diffs |= self._transient
        state.visible_diff.update(self._span.first_versions)

    def _create_deferred(
        self,
        params: tuple[Array, ...],
        get_computed: Callable[[Value], LazyTensor],
        seed_diffs: dict[Value, list[LazyTensor]],
        bottom_gradients: dict[Node, list[Array | None]],
        data: Mapping[Value, LazyTensor],
        later_terms: Mapping[Value, _PartialGradients],
    ) -> tuple[dict[Value, LazyTensor], dict[Value, _PartialGradients]]:
        """Return the diffs that are not in the arena, and the terms of each value that has several consumers."""
        diffs = {value: get_computed(value) for value in self._deferred}
        partial_gradients = {value: list(later_terms[value]) for value in self._multi_consumer}
        terms = defaultdict(list, {value: list(seeds) for value, seeds in seed_diffs.items()})
        for node, edges in self._edges:
            for top in node.tops:
                if top in self._deferred:
                    diffs[top] = self._sum_terms(top, terms[top])
            inputs: list[LazyTensor] = []
            for index, bottom, compute in edges:
                gradient: LazyTensor | None
                if compute:
                    inputs = inputs or [
                        *map(data.__getitem__, node.bottoms),
                        *map(params.__getitem__, node.slots),
                        *map(data.__getitem__ if node in self._nodes_reading_top else self._get_zeros, node.tops),
                        *(diffs[top] if top in diffs else get_computed(top) for top in node.tops),
                    ]
                    gradient = DeferredTensor(self._shapes[bottom], compute, inputs)
                elif (gradient := bottom_gradients[node][index]) is None:
                    continue
                terms[bottom].append(gradient)
                if bottom in partial_gradients:
                    partial_gradients[bottom].append((node.index, gradient))
        return diffs, partial_gradients

    def _get_zeros(self, value: Value) -> LazyTensor:
        return get_constant(self._shapes[value])

    def _sum_terms(self, value: Value, terms: list[LazyTensor]) -> LazyTensor:
        if len(terms) == 1:
            return terms[0]
        return DeferredTensor(self._shapes[value], _add_arrays, terms) if terms else self._initial_diffs[value]


def _has_other_use(bottom: Value, view_node: Node, span: Span) -> bool:
    """Return whether the diff of `bottom` has other terms than the diff of one top of `view_node`."""
    return bottom.use_count > 1 or span.is_live_out(bottom) or (len(view_node.tops) > 1 and view_node.layer.is_reshape)


def _find_transient_values(span: Span) -> set[Value]:
    """Return the values whose diffs any layout may derive from the forward pass's data, and so keep that alive."""
    shared = set[Value]()  # those whose memory in the diff arena may hold other terms too
    for node in span.nodes:
        if node.layer.is_deferrable and node.layer.merge_mode == "concat":
            shared.update(node.tops)
        elif any(issubclass(rule, ViewLowering) for rule in LOWERING_RULES.get(type(node.layer), ())):
            shared.update(node.tops if node.bottoms[0] in shared or _has_other_use(node.bottoms[0], node, span) else ())
    return {
        value
        for value in span.consumed
        if value in shared or value.producer.layer.is_deferrable or is_fusable(type(value.producer.layer))
    }


def _evaluate_float32(tensor: LazyTensor) -> Array:
    return Evaluator(np.dtype(np.float32)).evaluate_on_device(tensor)


def _add_arrays(first: Array, *others: Array) -> Array:
    return sum(others, first)


def _compute_gradient(node: Node, bottom_index: int, *arrays: Array) -> Array:
    needs_gradient = [index == bottom_index for index in range(len(node.bottoms) + len(node.slots))]
    gradients = layer_calls.run_backward(node, arrays, {}, needs_gradient, arrays[0].dtype, select_device(arrays))
    gradient = gradients[bottom_index]
    assert gradient is not None
    return gradient

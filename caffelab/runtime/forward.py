"""Executing a compiled forward pass, and binding its results to the state."""

import operator
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..arrays import Array
from ..backends.memory import ArrayView
from ..compiler.compaction import compact_kernel_pass
from ..compiler.constants import BoundConstants, PackedWeightCache
from ..compiler.forward import compile_forward
from ..compiler.kernel_pass import KernelPass, merge_kernel_steps
from ..compiler.layout import Layout
from ..compiler.memory_plan import FIRST_CONSTANT_BUFFER
from ..compiler.steps import (
    BindResults,
    ComputeInvariants,
    ForwardStep,
    LoadValue,
    ReferenceForward,
    RunProgram,
    UpdateRunningStatistics,
)
from ..errors import prefix_errors
from ..graph.node import Node, Value
from ..layer_types.base import Run
from ..layer_types.randomness import get_generator
from . import layer_calls
from .forward_results import Buffers, ForwardResults, ResultSources, add_result_sources
from .lazy_tensors import Evaluator, LazyTensor, get_constant
from .patches import apply_patches
from .plan import Frame, Plan, StepFunction, run_program
from .running_statistics import update_running_statistics
from .shared_buffers import share_buffers
from .state import State


class _TopShapeChanged(Exception):
    """A layer returned a top with a new shape, so the layers after it need another plan."""


class ForwardPlan(Plan):
    """A forward pass over `layout`."""

    def __init__(self, layout: Layout, weight_cache: PackedWeightCache) -> None:
        super().__init__(layout, weight_cache)
        self._sources: ResultSources = {}
        self.read_values: list[Value] = []  # those that no kernel produces, and that a kernel or a recomputation reads
        steps = self._compiled_steps = compile_forward(layout, self._constants)
        self._steps = [self._create_step_function(index, step) for index, step in enumerate(steps)]
        # Constants may be packed from the invariant tops.
        self._steps.insert(any(isinstance(step, ComputeInvariants) for step in steps[:1]), self._bind_buffers)
        self.step_count, self.replay_count = len(steps), 0
        self.has_only_kernels = not any(isinstance(step, ReferenceForward | UpdateRunningStatistics) for step in steps)
        self.placeholders = {
            value: get_constant(layout.shapes[value], np.nan, value.own_dtype) for value in layout.span.produced
        }
        self._coefficients: tuple[object, dict[Value, Array]] = (None, {})  # with the parameters that they are for
        self._invalidated_indices = layout.span.indices | {
            node.index for value in layout.span.outgoing if value in self.placeholders for node in value.consumers
        }

    def release_data(self, state: State) -> None:
        """Replace the values that this pass produces with NaN placeholders, which frees their memory."""
        span, shapes = self.layout.span, self.layout.shapes
        if state.data.deferred_keys is self.placeholders:  # The deferred entries have this layout's shapes.
            shapes = {value: shapes[value] for value in state.data.get_assigned() if value in shapes}
        state.resize(shapes)
        state.clear_transient_diffs()
        state.data.defer_entries(self.placeholders, self.placeholders.__getitem__)
        state.arena, state.progress = None, span.first
        state.stale |= self._invalidated_indices
        state.overwritten = state.overwritten - self._invalidated_indices
        state.unpatched = {value: array for value, array in state.unpatched.items() if value not in self.placeholders}
        state.visible_data.update(span.last_versions)
        state.written_data = state.written_data.difference(span.last_versions)

    def run(self, state: State, evaluate: Evaluator, arena: Array, is_replay: bool) -> None:
        """Run the pass in `arena`. It stops after a top that changes shape, as `state.progress` then shows.

        With `is_replay`, layers get the same random numbers and recurrent state as in the last pass.
        """
        frame, span = self._create_frame(state, evaluate, [arena] * FIRST_CONSTANT_BUFFER), self.layout.span
        frame.is_replay, params = is_replay, state.params
        frame.results = self.create_results(frame.buffers, params)
        state.data.lookup = frame.results.__getitem__
        try:
            self._run_steps(frame)
            state.progress, state.arena = span.last + 1, (self.layout, frame.results)
        except _TopShapeChanged:
            state.progress += 1
        finally:  # After an error, the tops of earlier layers are still valid.
            completed = span.indices if state.progress > span.last else span.indices.intersection(range(state.progress))
            state.stale -= completed
        if frame.has_new_params or state.params is not params:
            state.set_params({slot: new for slot, new in enumerate(frame.params) if new is not state.params[slot]})
            state.stale -= completed

    @cached_property
    def kernel_pass(self) -> KernelPass:
        """The whole pass as one program, if it `has_only_kernels`."""
        return merge_kernel_steps(self.layout, self._compiled_steps)

    @cached_property
    def compact_pass(self) -> KernelPass | None:
        return compact_kernel_pass(self.layout, self.kernel_pass)

    @cached_property
    def boundary_values(self) -> set[Value]:
        """The values that a compact pass keeps."""
        return {*self.read_values, *self.layout.span.outgoing}

    def bind_constants(self, state: State, evaluate: Evaluator) -> BoundConstants:
        return self._constants.bind_constants(
            state.params, lambda value: evaluate.evaluate_on_device(state.data[value])
        )

    def create_results(self, buffers: Buffers, params: tuple[Array, ...]) -> ForwardResults:
        if self._coefficients[0] is not params:
            self._coefficients = params, {}
        return ForwardResults(self._sources, self.placeholders, self.device, buffers, params, self._coefficients[1])

    def _create_step_function(self, index: int, step: ForwardStep) -> StepFunction:
        match step:
            case RunProgram(program):
                program.compile()  # The kernels that pack its weights share functions with it, and come next.
                return partial(run_program, program)
            case LoadValue(value, tensor):
                self.read_values.append(value)
                return partial(_load_value, value, tensor)
            case ComputeInvariants(calls):
                return _InvariantCalls(calls)
            case ReferenceForward():
                return _ReferenceCall(step)
            case BindResults():
                self.read_values += (external_bottoms := add_result_sources(self._sources, index, step))
                return partial(_publish_results, index, external_bottoms)
            case UpdateRunningStatistics(updates):
                return partial(update_running_statistics, updates)


def _load_value(value: Value, tensor: ArrayView, frame: Frame) -> None:
    frame.device.copy_into(frame.view_tensor(tensor), frame.get_data(value))


def _publish_results(step_index: int, external_bottoms: list[Value], frame: Frame) -> None:
    assert frame.results is not None
    frame.results.last_step_index = step_index
    for value in external_bottoms:
        frame.results[value] = frame.state.data[value]


class _InvariantCalls:
    """Runs the layers whose tops depend on parameters alone, or reuses those tops if no such parameter has changed."""

    def __init__(self, steps: list[ReferenceForward]) -> None:
        self._nodes, self._calls = [step.node for step in steps], list(map(_ReferenceCall, steps))
        self._slots = [slot for node in self._nodes for slot in node.slots]
        self._params: list[Array] | None = None
        self._tops: dict[Value, LazyTensor] = {}
        self._memos: dict[Node, dict[str, Any]] = {}

    def __call__(self, frame: Frame) -> None:
        state, params = frame.state, [frame.params[slot] for slot in self._slots]
        if self._params is not None and all(map(operator.is_, params, self._params)):
            state.data.update(self._tops)
            state.memos.update(self._memos)
            return
        self._params, progress = None, state.progress
        try:
            for call in self._calls:
                call(frame)
        finally:  # The nodes between these have not run.
            state.progress = progress
        self._tops = {top: state.data[top] for node in self._nodes for top in node.tops}
        self._memos, self._params = {node: state.memos[node] for node in self._nodes}, params


class _ReferenceCall:
    """Runs a layer's reference forward, applies any patches, and stores its tops, memo and parameters."""

    def __init__(self, step: ReferenceForward) -> None:
        self._node, self._top_shapes, self._is_small = step
        self._may_use_rng = not step.node.layer.is_built_in or step.node.layer.is_stochastic

    def __call__(self, frame: Frame) -> None:
        node, state = self._node, frame.state
        state.progress = node.index
        run = self._run_with_rng_state(frame) if self._may_use_rng else self._run_layer(frame)
        for index, top in enumerate(node.tops if state.patches else ()):
            if top in state.patches:
                with prefix_errors(node.source_location):
                    original = state.unpatched[top] = run.tops[index]
                    run.tops[index] = apply_patches(original, state.patches[top])
        state.memos[node] = run.memo
        for slot, array in zip(node.slots, run.params):
            if array is not frame.params[slot]:
                frame.params[slot], frame.has_new_params = array, True
        if node.layer.may_reshape and [top.shape for top in run.tops] != self._top_shapes:
            state.resize({top: array.shape for top, array in zip(node.tops, run.tops)})
            state.data.update(zip(node.tops, run.tops))
            raise _TopShapeChanged
        for top, array in zip(node.tops, run.tops):
            if top.initial_value is None:
                state.data[top] = array

    def _run_with_rng_state(self, frame: Frame) -> Run:
        """Record the generator's state. A replay uses the recorded state, and leaves the generator unchanged."""
        recorded, node, bit_generator = frame.state.random_states, self._node, get_generator().bit_generator
        current = bit_generator.state
        if frame.is_replay and node in recorded:
            bit_generator.state = recorded[node]
        else:
            recorded[node] = current
        try:
            return self._run_layer(frame)
        finally:
            if recorded[node] is not current:
                bit_generator.state = current

    def _run_layer(self, frame: Frame) -> Run:
        node, state, evaluate = self._node, frame.state, frame.evaluate
        bottoms = [evaluate.evaluate_on_device(state.data[bottom]) for bottom in node.bottoms]
        params = [frame.params[slot] for slot in node.slots]
        memo = layer_calls.move_memo_for_forward(state.memos.get(node, {}), frame.device, node)
        memo = memo.get("earlier", {}) if frame.is_replay else memo
        with share_buffers(node, frame) as shared:
            return layer_calls.run_forward(
                node, bottoms, params, self._top_shapes, evaluate.dtype, memo, frame.device, self._is_small, shared
            )

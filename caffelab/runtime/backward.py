"""Executing a compiled backward pass."""

from functools import partial
from math import prod

import numpy as np

from ..arrays import Array
from ..backends.device import select_device
from ..backends.memory import ArrayView
from ..compiler.backward import compile_backward
from ..compiler.constants import PackedWeightCache
from ..compiler.layout import Layout
from ..compiler.memory_plan import DIFF_BUFFER, PARAM_DIFF_BUFFER, REUSED_DIFF_BUFFER, WORKSPACE_BUFFER
from ..compiler.steps import BackwardStep, DiffDestination, ReferenceBackward, RunProgram, SeedDiff
from ..graph.node import Value
from . import layer_calls
from .diffs import DiffBinder
from .lazy_tensors import Evaluator, LazyTensor, get_constant, is_zero
from .patches import apply_patches
from .plan import Frame, Plan, StepFunction, run_program
from .replay import store_gradient
from .shared_buffers import share_buffers
from .state import State


class BackwardPlan(Plan):
    """A backward pass over `layout`. `compile_backward` describes the last four parameters."""

    def __init__(
        self,
        layout: Layout,
        weight_cache: PackedWeightCache,
        seeds: tuple[Value, ...],
        learned_slots: frozenset[int] | None,
        needs_input_gradients: bool,
        reuses_diffs: bool,
    ) -> None:
        super().__init__(layout, weight_cache)
        options = (seeds, learned_slots, needs_input_gradients, reuses_diffs)
        self._compiled = compile_backward(layout, self._constants, *options)
        self._steps = [_create_step_function(step) for step in self._compiled.steps]
        self.buffer_sizes = {
            DIFF_BUFFER: self._compiled.diff_size,
            WORKSPACE_BUFFER: self._compiled.workspace_size,
            REUSED_DIFF_BUFFER: self._compiled.reused_diff_size,
        }
        self.binder = DiffBinder(layout, self._compiled, weight_cache)

    def allocate_param_diffs(self, dtype: np.dtype) -> tuple[Array, dict[int, Array]]:
        """Return an uninitialized buffer for the parameters' gradients, and a view of it for each slot."""
        buffer, views = self.device.allocate(self._compiled.param_diff_size, dtype), {}
        for slot, (start, shape, axis_order) in self._compiled.param_diffs.items():
            stored = buffer[start.offset : start.offset + prod(shape)].reshape([shape[axis] for axis in axis_order])
            views[slot] = stored.transpose(np.argsort(axis_order).tolist()) if axis_order else stored
        return buffer, views

    def run(
        self,
        state: State,
        evaluate: Evaluator,
        arenas: list[Array],
        param_diffs: dict[int, Array],
        seed_diffs: dict[Value, list[LazyTensor]],
    ) -> None:
        """Run the pass, and store its diffs in `state`.

        `arenas` are the buffers before FIRST_CONSTANT_BUFFER. `param_diffs` are the views from
        `allocate_param_diffs`. `seed_diffs` has the terms of each gradient that enters the span.
        """
        frame = self._create_frame(state, evaluate, arenas)
        self._bind_buffers(frame)
        frame.param_diffs, frame.seed_diffs = param_diffs, seed_diffs
        if is_cleared := all(is_zero(state.param_diffs[slot]) for slot in param_diffs):
            arenas[PARAM_DIFF_BUFFER].view(np.uint8).fill(0)
        for slot, view in param_diffs.items():
            if state.param_diffs[slot] is not view:
                if not is_cleared:
                    view[...] = self.device.to_device(evaluate.evaluate_on_device(state.param_diffs[slot])).reshape(
                        view.shape
                    )
                state.param_diffs[slot] = view
        if self._compiled.recompute_program and not (state.arena and state.arena[0] is self.layout):
            self._compiled.recompute_program.run(frame.addresses)
        self._run_steps(frame)
        self.binder.bind_diffs(frame)


def _create_step_function(step: BackwardStep) -> StepFunction:
    match step:
        case RunProgram(program):
            return partial(run_program, program)
        case SeedDiff(value, destination):
            return partial(_add_seed_diff, value, destination)
        case ReferenceBackward():
            return partial(_run_reference_backward, step)


def _add_gradient(value: Value, destination: DiffDestination | None, gradient: Array, frame: Frame) -> None:
    if destination is None:
        diffs = frame.external_diffs
        diffs[value] = _sum_arrays([diffs[value], gradient]) if value in diffs else gradient
    else:
        store_gradient(frame.device, frame.view_tensor(destination.view), gradient, destination.accumulate)


def _sum_arrays(arrays: list[Array]) -> Array:
    with (device := select_device(arrays)):
        first, *others = map(device.to_device, arrays)
        return device.xp.asarray(sum(others, first))


def _add_seed_diff(value: Value, destination: DiffDestination | None, frame: Frame) -> None:
    _add_gradient(
        value, destination, _sum_arrays(list(map(frame.evaluate.evaluate_on_device, frame.seed_diffs[value]))), frame
    )


def _run_reference_backward(step: ReferenceBackward, frame: Frame) -> None:
    node, top_diffs, destinations, needs_gradient = step
    state, evaluate = frame.state, frame.evaluate.evaluate_on_device

    def get_zeros(value: Value) -> Array:
        return evaluate(get_constant(state.data[value].shape))

    def get_top_diff(view: ArrayView) -> Array:
        diff = frame.view_tensor(view)
        # A gradient may be a view of the top's diff, and outlives memory that is reused.
        return diff.copy(order="K") if view.start.buffer == REUSED_DIFF_BUFFER else diff

    arrays = [
        *(evaluate(state.data[bottom]) for bottom in node.bottoms),
        *(state.params[slot] for slot in node.slots),
        *(evaluate(state.unpatched.get(top, state.data[top])) for top in node.tops),
        *(
            get_top_diff(tensor) if tensor else frame.external_diffs.get(top, get_zeros(top))
            for top, tensor in zip(node.tops, top_diffs)
        ),
    ]
    for index, top in enumerate(node.tops, -len(node.tops)):
        if top in state.patches:
            arrays[index] = apply_patches(arrays[index], state.patches[top], is_gradient=True)
    with share_buffers(node, frame) as shared:
        memo, dtype = state.memos.get(node, {}), frame.evaluate.dtype
        diffs = [frame.param_diffs[slot] for slot in node.slots if slot in frame.param_diffs]
        gradients = layer_calls.run_backward(node, arrays, memo, needs_gradient, dtype, frame.device, shared, diffs)
    frame.bottom_gradients[node] = gradients[: len(node.bottoms)]
    for bottom, is_needed, destination, gradient in zip(node.bottoms, needs_gradient, destinations, gradients):
        if is_needed:
            _add_gradient(bottom, destination, get_zeros(bottom) if gradient is None else gradient, frame)
    for slot, gradient in zip(node.slots, gradients[len(node.bottoms) :]):
        if gradient is not None:
            frame.param_diffs[slot] += frame.device.to_device(gradient).reshape(frame.param_diffs[slot].shape)

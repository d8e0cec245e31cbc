"""The short path of a forward pass that differs from the previous one only in its inputs' values.

A second pass would leave the shapes, the stale nodes and the visible versions as the first did. So if nothing has
changed the state in between, and no reference code runs, only the inputs and the arena need to be replaced.

While nothing but the outputs is read, the pass is compact: it reuses the memory of its blobs, which keeps them in the
cache. The first read of another blob then replays it.

The kernels leave the caches cold, so each object and each NumPy function that this path uses costs several misses.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from ..arrays import Array, Shape
from ..backends.host_memory import BufferPool, allocate_aligned
from ..compiler.constants import BoundConstants
from ..graph.node import Value
from .forward import ForwardPlan
from .lazy_tensors import Evaluator, LazyTensor
from .replay import run_kernel_pass
from .state import State

# After this many passes of which only the outputs were read, the next is compact. Each replay doubles the number.
MIN_UNINSPECTED_COUNT = 3


@dataclass(slots=True)
class RepeatableForward:
    """A completed pass of `plan`, which `has_only_kernels`, and the store's `change_count` after it."""

    plan: ForwardPlan
    input_shapes: dict[Value, Shape]
    pool: BufferPool
    change_count: int
    uninspected_count: int = 0  # of the latest passes, from which only the outputs were read

    def matches(self, first: int, last: int, inputs: Mapping[Value, Array]) -> bool:
        """Return whether it ran the nodes from `first` to `last`, after writing these `inputs` in the same shapes."""
        span, shapes = self.plan.layout.span, self.input_shapes
        for value, array in inputs.items():
            if shapes.get(value) != array.shape:
                return False
        return len(inputs) == len(shapes) and first == span.first and last == span.last

    def run(self, state: State, evaluate: Evaluator, inputs: Mapping[Value, Array]) -> None:
        """Write `inputs`, and run the pass again. If that fails, its tops are stale, as after any failed pass."""
        plan, data = self.plan, state.data
        is_inspected = not state.arena or not state.arena[1].keys() <= plan.boundary_values
        self.uninspected_count = 0 if is_inspected else self.uninspected_count + 1
        try:
            data.update(inputs)
            data.lookup, state.arena = plan.placeholders.__getitem__, None  # The pool can then reuse the arena.
            compact_pass = self.uninspected_count >= MIN_UNINSPECTED_COUNT << plan.replay_count and plan.compact_pass
            kernel_pass, loaded = compact_pass or plan.kernel_pass, {value: data[value] for value in plan.read_values}
            constants = plan.bind_constants(state, evaluate)  # An input may be a convolution's weights.
            arena = self.pool.acquire(kernel_pass.arena_size)
            if compact_pass:
                results = plan.create_results(partial(_replay, plan, loaded, constants), state.params)
            else:
                results = plan.create_results(partial(constants.list_buffers, arena), state.params)
            results.update(loaded)
            for value, view in kernel_pass.outputs.items():
                results[value] = view.as_numpy(arena)
            run_kernel_pass(kernel_pass, loaded, arena, constants)
            results.last_step_index = plan.step_count
            data.lookup, state.arena = results.__getitem__, (plan.layout, results)
        except BaseException:
            plan.release_data(state)
            raise
        self.change_count += 1


def _replay(plan: ForwardPlan, loaded: Mapping[Value, LazyTensor], constants: BoundConstants) -> list[Array]:
    """Run a compact pass again in a complete arena. Its reader may hold no lock, so that is not from the pool."""
    plan.replay_count += 1
    run_kernel_pass(plan.kernel_pass, loaded, arena := allocate_aligned(plan.kernel_pass.arena_size), constants)
    return constants.list_buffers(arena)

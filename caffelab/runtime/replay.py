"""Running the kernels of an earlier pass again, to restore results whose memory has been reused.

A replay runs no reference code. It uses the arrays that such code returned in the pass, so it is deterministic.
"""

import weakref
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from ..arrays import Array
from ..backends.device import CPU
from ..backends.host_memory import allocate_aligned, get_address
from ..backends.memory import ArrayView
from ..backends.protocol import Device
from ..compiler.backward import CompiledBackward, Segment, compile_segment
from ..compiler.constants import BoundConstants, ConstantTable, PackedWeightCache
from ..compiler.forward import compile_forward
from ..compiler.kernel_pass import KernelPass, merge_kernel_steps
from ..compiler.layout import Layout
from ..compiler.memory_plan import DATA_BUFFER, FIRST_CONSTANT_BUFFER
from ..compiler.steps import BindResults, ForwardStep, ReferenceBackward, RunProgram
from ..graph.node import Node, Value
from .forward_results import ForwardResults, ResultSources, add_result_sources
from .lazy_tensors import Evaluator, LazyTensor

MAX_CACHED_SEGMENT_SIZE = 1 << 25  # floats, besides the two segments that were replayed last
_FLOAT32 = np.dtype(np.float32)


class ReplayCompiler:
    """Compiles the replays of one backward plan, and of its forward pass, when they are first needed."""

    def __init__(self, layout: Layout, backward: CompiledBackward, weight_cache: PackedWeightCache) -> None:
        self.layout, self._backward, self._weight_cache = layout, backward, weight_cache
        self.loaded_values = [value for value in layout.memory.arrays if value.producer not in layout.rules]
        self._segments: dict[Segment, tuple[CompiledBackward, ConstantTable]] = {}

    @cached_property
    def forward(self) -> tuple[list[ForwardStep], ConstantTable]:
        constants = ConstantTable(self.layout.device, {})
        return compile_forward(self.layout, constants), constants

    def get_segment(self, segment: Segment) -> tuple[CompiledBackward, ConstantTable]:
        if segment not in self._segments:
            constants = ConstantTable(self.layout.device, {})
            self._segments[segment] = compile_segment(self.layout, constants, self._backward, segment), constants
        return self._segments[segment]

    @cached_property
    def kernel_pass(self) -> KernelPass:
        return merge_kernel_steps(self.layout, self.forward[0])

    def copy_table(self, constants: ConstantTable) -> ConstantTable:
        """Return a table that reuses the net's packed weights where it can, and leaves the net's cache unchanged."""
        table = ConstantTable(self.layout.device, dict(self._weight_cache))
        table.offsets = constants.offsets
        return table


class ForwardReplay:
    """The data of one forward pass. It retains `params` and what the pass loaded, but not the pass's `arena`."""

    def __init__(
        self, compiler: ReplayCompiler, data: Mapping[Value, LazyTensor], params: tuple[Array, ...], arena: Array
    ) -> None:
        self._compiler, self.params = compiler, params
        self._loaded = {value: data[value] for value in compiler.loaded_values}
        self._original_arena = weakref.ref(arena)

    def get_arena(self) -> Array:
        """Return the pass's arena if it still exists, and otherwise an equal one."""
        arena = self._original_arena()
        return self._replayed_arena if arena is None else arena

    def bind_buffers(self, constants: ConstantTable, arenas: list[Array]) -> tuple[list[Array], Array]:
        """Return `arenas` followed by `constants` as they were in the pass, and their addresses."""
        return self._compiler.copy_table(constants).bind_buffers(self.params, self._get_loaded, arenas)

    def compute_results(self) -> ForwardResults:
        """Return the data of every bottom and top of a lowered node."""
        (steps, constants), sources = self._compiler.forward, ResultSources()
        for step in steps:
            if isinstance(step, BindResults):
                add_result_sources(sources, -1, step)
        buffers, _ = self.bind_buffers(constants, [self.get_arena()] * FIRST_CONSTANT_BUFFER)
        results = ForwardResults(sources, {}, self._compiler.layout.device, buffers, self.params, {})
        results.update(self._loaded)
        return results

    @cached_property
    def _replayed_arena(self) -> Array:
        kernel_pass, table = self._compiler.kernel_pass, self._compiler.copy_table(self._compiler.forward[1])
        arena = allocate_aligned(kernel_pass.arena_size)
        run_kernel_pass(kernel_pass, self._loaded, arena, table.bind_constants(self.params, self._get_loaded))
        return arena

    def _get_loaded(self, value: Value) -> Array:
        return _evaluate(self._loaded[value])


def run_kernel_pass(
    kernel_pass: KernelPass, loaded: Mapping[Value, LazyTensor], arena: Array, constants: BoundConstants
) -> None:
    """Fill `arena`, on the CPU. `loaded` has the values that no kernel produces."""
    arrays = [_make_contiguous(loaded[value]) for value in kernel_pass.sources]
    addresses = np.concatenate((constants.addresses, [*map(get_address, arrays), 0]))
    addresses[DATA_BUFFER] = get_address(arena)
    kernel_pass.program.run(addresses)


def _make_contiguous(tensor: LazyTensor) -> Array:
    if type(tensor) is np.ndarray and tensor.dtype is _FLOAT32 and tensor.flags.carray:
        return tensor
    return np.require(CPU.to_device(_evaluate(tensor)), _FLOAT32, ["C", "A"])


def _evaluate(tensor: LazyTensor) -> Array:
    return tensor if type(tensor) is np.ndarray else Evaluator(_FLOAT32).evaluate_on_device(tensor)


class BackwardReplay:
    """The diffs of one backward pass, from its `checkpoints` and the `bottom_gradients` of its reference code."""

    def __init__(
        self,
        compiler: ReplayCompiler,
        forward: ForwardReplay,
        checkpoints: Array,
        bottom_gradients: dict[Node, list[Array | None]],
    ) -> None:
        self._compiler, self._forward = compiler, forward
        self._checkpoints, self._bottom_gradients = checkpoints, bottom_gradients
        self._buffers: dict[Segment, Array] = {}  # in the order of their replays

    def compute_diff(self, segment: Segment, value: Value) -> Array:
        """Return the diff of `value`, which `segment` completes. It is a copy, so it keeps no segment alive."""
        if (buffer := self._buffers.get(segment)) is None:
            cached = list(self._buffers.items())
            while len(cached) > 1 and sum(len(entry[1]) for entry in cached) > MAX_CACHED_SEGMENT_SIZE:
                del cached[0]
            self._buffers = dict(cached)
            buffer = self._buffers[segment] = self._run_segment(segment)
        view = self._compiler.get_segment(segment)[0].stored_diffs[value]
        assert isinstance(view, ArrayView)
        return self._compiler.layout.device.view_tensor(view, buffer).copy(order="K")

    def _run_segment(self, segment: Segment) -> Array:
        (compiled, constants), device = self._compiler.get_segment(segment), self._compiler.layout.device
        sizes = (compiled.param_diff_size, compiled.workspace_size, compiled.reused_diff_size)
        arenas = [self._forward.get_arena(), self._checkpoints, *map(device.allocate, sizes)]
        _buffers, addresses = self._forward.bind_buffers(constants, arenas)
        for step in compiled.steps:
            if isinstance(step, RunProgram):
                step.program.run(addresses)
            elif isinstance(step, ReferenceBackward):
                for destination, gradient in zip(step.destinations, self._bottom_gradients[step.node]):
                    if destination:
                        target = device.view_tensor(destination.view, arenas[-1])
                        store_gradient(device, target, gradient, destination.accumulate)
        return arenas[-1]


def store_gradient(device: Device, target: Array, gradient: Array | None, accumulate: bool) -> None:
    """Copy `gradient` to `target` or, with `accumulate`, add it. None stands for zeros."""
    if gradient is None:
        gradient = np.broadcast_to(np.float32(0), target.shape)
    if accumulate:
        with np.errstate(all="ignore"):
            target += device.to_device(gradient)
    else:
        device.copy_into(target, gradient)

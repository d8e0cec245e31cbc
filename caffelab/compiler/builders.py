"""What a lowering rule emits into: the current program, and the operands of its kernels."""

from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from itertools import compress
from math import prod
from typing import Any, cast

import numpy as np

from ..arrays import Shape
from ..backends.memory import ArenaAllocator, ArrayView, BufferOffset, TensorView
from ..backends.operands import PARTIAL_SUM_ROW_COUNT, Formula, KernelInput, KernelOutput, PartialSums
from ..backends.protocol import Device, Program, StridedProgram
from ..graph.node import Node, Value
from .constants import ConstantTable, PackingKey, create_coefficient_key
from .diff_memory import DiffMemory
from .fusion_plan import FusedElementwise, FusionPlan
from .memory_plan import PARAM_DIFF_BUFFER, WORKSPACE_BUFFER, MemoryPlan, ValueCopy
from .steps import BackwardStep, DiffDestination, ForwardStep, ParamDiffView, RunProgram

_ZERO_ROW_LENGTH = 128


class Builder[Step]:
    """Collects the steps of one pass."""

    def __init__(self, device: Device, fusion: FusionPlan, memory: MemoryPlan, constants: ConstantTable) -> None:
        self.device, self.fusion, self.memory, self.constants = device, fusion, memory, constants
        self.steps: list[Step | RunProgram] = []
        self.normalized: dict[Node, FusedElementwise] = {}  # those whose batch statistics are emitted, by last node
        self._program: Program | None = None

    @property
    def program(self) -> Program:
        """The program to append kernels to. Consecutive kernels share one, and so one launch."""
        if self._program is None:
            self._program = self.device.create_program()
            self.steps.append(RunProgram(self._program))
        return self._program

    @property
    def strided_program(self) -> StridedProgram:
        """`program`, for a rule that `needs_strided_kernels`."""
        return cast(StridedProgram, self.program)

    @property
    def saved_data_program(self) -> Program:
        """The program for kernels whose results forward saves for backward, such as batch statistics."""
        return self.program

    def add_step(self, step: Step) -> None:
        """Append `step`, which ends the current program."""
        self.steps.append(step)
        self._program = None

    @contextmanager
    def substitute_copies(self, copies: Mapping[Value, ValueCopy]) -> Iterator[None]:
        """Make the kernels that are emitted inside the block load and store these values' `copies`."""
        original, self.memory = self.memory, self.memory.substitute_copies(copies)
        yield
        self.memory = original

    def get_input(self, value: Value) -> KernelInput:
        """Return the operand that loads `value`. It has a fused operation only if the rule `can_fuse_input`."""
        return self.get_fused_input(self.fusion.get_source(value))

    def get_fused_input(self, fused: FusedElementwise) -> KernelInput:
        """Return the operand that loads `fused`. On first use, emit the batch statistics that it needs."""
        tensor = self.memory.tensors[fused.source]
        if not fused.ops:
            return KernelInput(tensor)
        coefficients = self.constants.add_constant(create_coefficient_key(fused.ops, tensor.channels, self.device))
        last_op = fused.ops[-1]
        x = KernelInput(tensor, coefficients, tensor.channels, last_op.activation, last_op.clip_max, last_op.formula)
        if fused.batch_norm is None:
            return x
        statistics = self.memory.batch_statistics[last_op.node]
        if last_op.node not in self.normalized:
            self.normalized[last_op.node] = fused
            self.saved_data_program.compute_batch_statistics(x, fused.batch_norm.eps, statistics)
        return x._replace(coefficients=statistics)

    def apply_formula(self, tensor: TensorView, function: Callable[..., Any]) -> KernelInput:
        """Return the operand that loads `function(xp, tensor)`."""
        coefficients = self.constants.add_constant(create_coefficient_key((), tensor.channels, self.device))
        return KernelInput(tensor, coefficients, tensor.channels, formula=Formula(function))

    def pack_parameter(self, slot: int, pack: Callable[..., Any] = np.ravel, *arguments: Any) -> BufferOffset:
        """Return the offset of `pack(*arguments, parameter)`, which is recomputed when the parameter changes."""
        return self.constants.add_constant(PackingKey(pack, arguments, (slot,), self.device))

    def pack_value(self, value: Value, pack: Callable[..., Any], *arguments: Any) -> BufferOffset:
        """Return the offset of `pack(*arguments, the data of value)`, for one of a rule's `packed_bottoms`."""
        return self.constants.add_constant(PackingKey(pack, arguments, (), self.device, (value,)))


class ForwardBuilder(Builder[ForwardStep]):
    """The argument of `LoweringRule.emit_forward`."""

    def get_output(self, value: Value, accumulate: bool = False) -> KernelOutput:
        """Return the operand that stores `value` or, with `accumulate`, adds to it."""
        return KernelOutput(self.memory.tensors[value], accumulate)


class BackwardBuilder(Builder[BackwardStep]):
    """The argument of `LoweringRule.emit_backward`.

    Only the slots in `learned_slots` get gradients; None stands for all. `get_axis_order(node, slot)` gives the order
    of a gradient's axes in memory.
    """

    def __init__(
        self,
        device: Device,
        fusion: FusionPlan,
        memory: MemoryPlan,
        constants: ConstantTable,
        diffs: DiffMemory,
        learned_slots: Container[int] | None,
        get_axis_order: Callable[[Node, int], tuple[int, ...]],
    ) -> None:
        super().__init__(device, fusion, memory, constants)
        self._learned_slots, self._get_axis_order = learned_slots, get_axis_order
        self._diffs = diffs
        self._copy_diffs: Mapping[Value, ArrayView] = {}
        self.bottom_gradient_flags: dict[Node, list[bool]] = {}  # for each node, whether each bottom needs a gradient
        self.reached_values: set[Value] = set()  # those that a gradient has reached so far
        # For a node that has yet to be emitted, a term of its bottom's gradient that its kernel adds to its own.
        self.deferred_terms: dict[Node, KernelInput] = {}
        self.recompute_program: Program | None = None
        self.workspace = ArenaAllocator(WORKSPACE_BUFFER)  # temporary memory, valid until `release_workspace`
        self.workspace_size = self._held_size = self._released_size = 0
        self.param_diff_allocator = ArenaAllocator(PARAM_DIFF_BUFFER)
        self.param_diffs: dict[int, ParamDiffView] = {}

    @property
    def saved_data_program(self) -> Program:
        """A program that runs before the pass, and only if forward's arena is no longer available."""
        if self.recompute_program is None:
            self.recompute_program = self.device.create_program()
        return self.recompute_program

    def get_diff(self, value: Value) -> TensorView:
        """Return the diff of the stored `value`."""
        return self.map_to_diff(value, self.memory.tensors[value])

    def get_diff_view(self, value: Value) -> ArrayView:
        """Return the diff of the stored `value`, in the value's own shape."""
        return self.map_to_diff(value, self.memory.arrays[value])

    def map_to_diff[View: (ArrayView, TensorView)](self, value: Value, data: View) -> View:
        """Return the part of the diff of `value` that corresponds to `data`, which is a part of its data."""
        if diff := self._copy_diffs.get(value):
            return data._replace(start=diff.start.offset_by(data.start.offset - self.memory.arrays[value].start.offset))
        return self.memory.relocate(value, data, self._diffs.get_tensor(self.memory.owners[value]))

    @contextmanager
    def substitute_diffs(self, diffs: Mapping[Value, ArrayView]) -> Iterator[None]:
        """Inside `substitute_copies`, give the copies these `diffs`. Gradients are added to them."""
        self._copy_diffs = diffs
        yield
        self._copy_diffs = {}

    def needs_gradient(self, node: Node, bottom_index: int) -> bool:
        """Return whether the pass computes the gradient of `node` for its bottom at `bottom_index`."""
        return node in self.bottom_gradient_flags and self.bottom_gradient_flags[node][bottom_index]

    def get_param_gradient_flags(self, node: Node) -> list[bool]:
        """Return whether each parameter of `node` needs a gradient."""
        slots = self._learned_slots
        pairs = zip(node.slots, node.parameters or [])
        return [parameter.learned and (slots is None or slot in slots) for slot, parameter in pairs]

    def reserve_param_diff(self, node: Node, slot: int) -> BufferOffset:
        """Return the offset that kernels add the gradient of `slot` to."""
        if slot not in self.param_diffs:
            shape = node.stored_shapes[slot]
            start = self.param_diff_allocator.reserve(prod(shape))
            self.param_diffs[slot] = ParamDiffView(start, shape, self._get_axis_order(node, slot))
        return self.param_diffs[slot].start

    def acquire_diff(self, value: Value, element_count: int | None = None) -> DiffDestination:
        """Return where the next gradient of the stored `value` goes. The first is stored, and later ones are added.

        If the first covers only part of its buffer, the buffer is zeroed and the gradient is added. `element_count` is
        the gradient's size, if that is not the value's.
        """
        owner, accumulate = self.memory.owners[value], True
        if owner not in self._diffs.initialized_owners and value not in self._copy_diffs:
            self._diffs.initialized_owners.add(owner)
            arrays = self.memory.arrays
            accumulate = (element_count or prod(arrays[value].shape)) != prod(arrays[owner].shape)
            if accumulate:
                self.program.fill_zeros(self._diffs.get_tensor(owner))
        return DiffDestination(self.get_diff_view(value), accumulate)

    @contextmanager
    def write_gradient(self, target: Value | FusedElementwise) -> Iterator[KernelOutput]:
        """Yield the operand to which one kernel writes a gradient of `target`.

        On exit, emit the parameter gradients of any ops that are fused into `target`, and release the workspace.
        """
        fused = self.fusion.get_source(target) if isinstance(target, Value) else target
        tensor, accumulate = self.get_diff(fused.source), self.acquire_diff(fused.source).accumulate
        if fused.ops:
            x, sums = self.get_fused_input(fused), PartialSums(self.workspace)
            yield KernelOutput(tensor, accumulate, x, sums)
            self._emit_fused_gradients(fused, x, sums, tensor)
        else:
            yield KernelOutput(tensor, accumulate)
        self.release_workspace()

    def copy_gradient(self, dy: TensorView, target: Value | FusedElementwise, factor: float = 1.0) -> None:
        """Emit `factor · dy` as a gradient of `target`."""
        with self.write_gradient(target) as dx:
            self.program.copy(KernelInput(dy), dx, factor)

    def release_workspace(self) -> None:
        """Let later kernels reuse the memory that `workspace` has allocated."""
        self.workspace_size = max(self.workspace_size, self.workspace.size)
        self._released_size = self.workspace.size
        self.workspace = ArenaAllocator(WORKSPACE_BUFFER, self._held_size)

    def overlap_next_kernel(self) -> None:
        """Call `Program.overlap_next_kernel`, and keep the next kernel out of the workspace that was released last."""
        self.workspace = ArenaAllocator(WORKSPACE_BUFFER, max(self._released_size, self.workspace.size))
        self.program.overlap_next_kernel()

    @contextmanager
    def hold_tensor(self, shape: Shape) -> Iterator[TensorView]:
        """Yield a tensor of the N×C×H×W `shape` in the workspace, which is not released before the block ends.

        Nor is it released while there are `deferred_terms`.
        """
        tensor, previous_size = self.workspace.reserve_tensor(shape), self._held_size
        self._held_size = self.workspace.size
        yield tensor
        if not self.deferred_terms:
            self._held_size = previous_size

    @contextmanager
    def hold_zeros(self, count: int) -> Iterator[BufferOffset]:
        """Yield `count` zeros, as `hold_tensor` would. The workspace is released when the block ends."""
        row_length = min(count, _ZERO_ROW_LENGTH)
        with self.hold_tensor((-(-count // row_length), row_length, 1, 1)) as tensor:
            self.program.fill_zeros(tensor._replace(pitch=row_length))
            yield tensor.start
        self.release_workspace()

    def take_deferred_term(self, node: Node) -> KernelInput | None:
        """Remove and return the entry of `node` in `deferred_terms`. It is valid until `release_workspace`."""
        term = self.deferred_terms.pop(node, None)
        if term and not self.deferred_terms:
            self._held_size = 0
        return term

    def _emit_fused_gradients(self, fused: FusedElementwise, x: KernelInput, sums: PartialSums, dx: TensorView) -> None:
        """Emit the gradients of the fused parameters, and the term of `dx` that passes through batch statistics."""
        gradients: list[BufferOffset | None] = [None] * PARTIAL_SUM_ROW_COUNT
        scalar_gradients = {}  # of a parameter that all channels share, by the address of its terms
        for op in fused.ops:
            needed_slots = compress(op.node.slots, self.get_param_gradient_flags(op.node))
            for slot in filter(op.gradient_rows.__contains__, needed_slots):
                dst = self.reserve_param_diff(op.node, slot)
                if prod(op.node.stored_shapes[slot]) < dx.channels:
                    self.program.fill_zeros(terms := self.workspace.reserve_tensor((1, dx.channels, 1, 1)))
                    scalar_gradients[terms.start], dst = dst, terms.start
                gradients[op.gradient_rows[slot]] = dst
        if fused.batch_norm or any(gradients):
            self.program.add_fused_gradients(x, sums, gradients, dx if fused.batch_norm else None)
        for src, dst in scalar_gradients.items():
            self.program.add_rows(src, dx.channels, 1, 1, dst)

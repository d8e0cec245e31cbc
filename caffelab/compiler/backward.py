"""Compiling a layout into the steps of a backward pass."""

from collections.abc import Container, Sequence
from itertools import compress
from typing import NamedTuple

from ..backends.memory import ArenaAllocator, ArrayView, TensorView
from ..backends.operands import KernelInput, KernelOutput
from ..backends.protocol import Program
from ..graph.node import Node, Value
from .builders import BackwardBuilder
from .constants import ConstantTable
from .diff_memory import DiffMemory, ReusedDiffMemory
from .layout import Layout
from .lowering.rule import find_gradient_axis_order
from .memory_plan import DIFF_BUFFER
from .steps import BackwardStep, DiffDestination, ParamDiffView, ReferenceBackward, SeedDiff

# A segment ends once its diffs are this many times as large as the checkpoint that the next one needs.
SEGMENT_TO_CHECKPOINT_RATIO = 8


class Segment:
    """Consecutive `nodes` of a backward pass, last first. They can run again from the diffs in `checkpoint`."""

    def __init__(self, checkpoint: dict[Value, TensorView]) -> None:
        self.checkpoint = checkpoint  # by owner, in DIFF_BUFFER
        self.nodes: list[Node] = []


class CompiledBackward(NamedTuple):
    """The steps of a backward pass, and where they leave their results. Sizes count elements."""

    steps: list[BackwardStep]
    # Restores what forward saves for backward. It must run first, unless the data arena is the one that forward wrote.
    recompute_program: Program | None
    diff_size: int
    reused_diff_size: int
    workspace_size: int
    param_diff_size: int
    param_diffs: dict[int, ParamDiffView]  # by slot
    bottom_gradient_flags: dict[Node, list[bool]]  # the nodes that run, last first, and which bottoms get gradients
    reached_values: set[Value]
    # The diff of each stored value that a gradient reaches or, if its memory is reused, the segment that computes it.
    stored_diffs: dict[Value, ArrayView | Segment]


def compile_backward(
    layout: Layout,
    constants: ConstantTable,
    seeds: Sequence[Value],
    learned_slots: Container[int] | None,
    needs_input_gradients: bool,
    reuses_diffs: bool,
) -> CompiledBackward:
    """Compile the backward pass of `layout`, and add the constants that it addresses to `constants`.

    Gradients enter at `seeds`, and nodes that none of them reaches are skipped. Only `learned_slots` get gradients,
    or all slots if that is None. Without `needs_input_gradients`, a value gets one only if such a slot depends on it.
    With `reuses_diffs`, the pass keeps only the diffs of its inputs, and a checkpoint for each segment.
    """
    memory = layout.memory
    diffs = ReusedDiffMemory(memory, layout.span) if reuses_diffs else DiffMemory(memory)
    builder = BackwardBuilder(
        layout.device, layout.fusion, memory, constants, diffs, learned_slots, find_gradient_axis_order
    )
    _mark_needed_gradients(builder, layout, needs_input_gradients)
    for value in seeds:
        builder.add_step(SeedDiff(value, _acquire_destination(builder, value)))
    reached, executed = builder.reached_values, {}
    reached.update(seeds)
    for node, flags in reversed(builder.bottom_gradient_flags.items()):
        if not reached.isdisjoint(node.tops):
            reached.update(compress(node.bottoms, flags))
            executed[node] = flags
    stored_diffs: dict[Value, ArrayView | Segment]
    if isinstance(diffs, ReusedDiffMemory):
        checkpoints = ArenaAllocator(DIFF_BUFFER)
        stored_diffs = _emit_segments(builder, layout, list(executed), diffs, checkpoints)
        sizes = checkpoints.size, diffs.size
    else:
        # The invariant nodes run last, since reference code between launches would find the caches cold.
        for node in sorted(executed, key=layout.invariant_nodes.__contains__):
            _emit_node(builder, layout, node)
        stored_diffs = {value: builder.get_diff_view(value) for value in reached if value in memory.arrays}
        sizes = memory.size, 0
    return _collect_results(builder, sizes, executed, stored_diffs)


def compile_segment(
    layout: Layout, constants: ConstantTable, whole: CompiledBackward, segment: Segment
) -> CompiledBackward:
    """Compile a pass that leaves the diffs of `segment` in REUSED_DIFF_BUFFER, and computes no parameter's gradient.

    It reads the DIFF_BUFFER that `whole` wrote.
    """
    diffs = ReusedDiffMemory(layout.memory, layout.span)
    builder = BackwardBuilder(
        layout.device, layout.fusion, layout.memory, constants, diffs, (), find_gradient_axis_order
    )
    builder.bottom_gradient_flags, builder.reached_values = whole.bottom_gradient_flags, whole.reached_values
    diffs.initialized_owners.update(segment.checkpoint)
    for owner, tensor in segment.checkpoint.items():
        builder.program.copy(KernelInput(tensor), KernelOutput(diffs.get_tensor(owner)))
    for node in segment.nodes:
        _emit_node(builder, layout, node)
    stored_diffs: dict[Value, ArrayView | Segment] = {
        value: builder.get_diff_view(value) for value, source in whole.stored_diffs.items() if source is segment
    }
    return _collect_results(builder, (0, diffs.size), whole.bottom_gradient_flags, stored_diffs)


def _collect_results(
    builder: BackwardBuilder,
    diff_sizes: tuple[int, int],
    executed: dict[Node, list[bool]],
    stored_diffs: dict[Value, ArrayView | Segment],
) -> CompiledBackward:
    return CompiledBackward(
        builder.steps,
        builder.recompute_program,
        *diff_sizes,
        builder.workspace_size,
        builder.param_diff_allocator.size,
        builder.param_diffs,
        executed,
        builder.reached_values,
        stored_diffs,
    )


def _emit_node(builder: BackwardBuilder, layout: Layout, node: Node) -> None:
    if node not in layout.rules:
        _emit_reference_call(builder, node, builder.reached_values)
    elif node.tops[0] not in layout.fusion.unstored:  # Otherwise its consumers' kernels include its backward.
        layout.rules[node].emit_backward(builder)
        builder.release_workspace()


def _emit_segments(
    builder: BackwardBuilder, layout: Layout, nodes: list[Node], diffs: ReusedDiffMemory, checkpoints: ArenaAllocator
) -> dict[Value, ArrayView | Segment]:
    """Emit `nodes` with a checkpoint before each segment, and one at the end. Return where each diff is found."""

    def emit_checkpoint() -> dict[Value, TensorView]:
        copies = {}
        for owner, tensor in diffs.live_tensors.items():
            if owner in diffs.initialized_owners:
                copies[owner] = tensor._replace(start=checkpoints.reserve(tensor.pixel_count * tensor.pitch))
                builder.program.copy(KernelInput(tensor), KernelOutput(copies[owner]))
        diffs.allocated_size = 0
        return copies

    segment: Segment | None = None
    segments_by_owner: dict[Value, Segment] = {}
    for node in nodes:
        is_full = diffs.allocated_size > SEGMENT_TO_CHECKPOINT_RATIO * diffs.live_size
        if segment is None or (is_full and not builder.deferred_terms):  # No checkpoint holds those terms.
            segment = Segment(emit_checkpoint())
        _emit_node(builder, layout, node)
        segment.nodes.append(node)
        segments_by_owner |= dict.fromkeys(diffs.free_dead_diffs(node.index), segment)
    memory, kept = layout.memory, emit_checkpoint()
    sources: dict[Value, ArrayView | Segment] = {}
    for value in builder.reached_values.intersection(memory.arrays):
        owner = memory.owners[value]
        if owner in kept:
            sources[value] = memory.relocate(value, memory.arrays[value], kept[owner])
        else:
            sources[value] = segments_by_owner[owner]
    return sources


def _mark_needed_gradients(builder: BackwardBuilder, layout: Layout, needs_input_gradients: bool) -> None:
    """Add to `builder.bottom_gradient_flags` each node that has a gradient to compute, in graph order."""
    flags_by_node = builder.bottom_gradient_flags
    for node in layout.span.nodes:
        flags = [
            propagates and (needs_input_gradients or bottom.producer in flags_by_node)
            for bottom, propagates in zip(node.bottoms, node.propagate_down)
        ]
        if needs_input_gradients or any(flags) or any(builder.get_param_gradient_flags(node)):
            rule = layout.rules.get(node)
            flags_by_node[node] = flags if rule is None or rule.skips_unneeded_gradients else node.propagate_down


def _acquire_destination(builder: BackwardBuilder, value: Value) -> DiffDestination | None:
    return builder.acquire_diff(value) if value in builder.memory.arrays else None


def _emit_reference_call(builder: BackwardBuilder, node: Node, reached: set[Value]) -> None:
    bottom_flags, param_flags = builder.bottom_gradient_flags[node], builder.get_param_gradient_flags(node)
    for slot in compress(node.slots, param_flags):
        builder.reserve_param_diff(node, slot)
    top_diffs = [
        builder.get_diff_view(top) if top in builder.memory.arrays and top in reached else None for top in node.tops
    ]
    destinations = [
        _acquire_destination(builder, bottom) if flag else None for bottom, flag in zip(node.bottoms, bottom_flags)
    ]
    builder.add_step(ReferenceBackward(node, top_diffs, destinations, bottom_flags + param_flags))

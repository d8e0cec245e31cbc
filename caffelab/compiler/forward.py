"""Compiling a layout into the steps of a forward pass."""

from collections.abc import Iterator
from itertools import groupby

from ..backends.operands import MEAN_ROW, VARIANCE_ROW
from ..graph.node import Node, Value
from ..machine import MAX_UNCHECKED_BYTES
from .builders import ForwardBuilder
from .constants import ConstantTable, create_coefficient_key
from .layout import Layout
from .memory_estimates import estimate_working_size
from .steps import (
    BindResults,
    ComputeInvariants,
    ForwardStep,
    KernelRecomputation,
    LoadValue,
    ReferenceForward,
    ReferenceRecomputation,
    StatisticsUpdate,
    UpdateRunningStatistics,
)

_MAX_ITEMSIZE = 8  # of float64


def compile_forward(layout: Layout, constants: ConstantTable) -> list[ForwardStep]:
    """Return the steps of a forward pass over `layout`, and add the constants that they address to `constants`."""
    builder = ForwardBuilder(layout.device, layout.fusion, layout.memory, constants)
    if invariant_nodes := layout.invariant_nodes:
        builder.add_step(ComputeInvariants([_create_reference_call(layout, node) for node in invariant_nodes]))
    _emit_loads(builder, layout, layout.span.incoming + [top for node in invariant_nodes for top in node.tops])
    other_nodes = (node for node in layout.span.nodes if node not in invariant_nodes)
    for is_lowered, nodes in groupby(other_nodes, layout.rules.__contains__):
        if is_lowered:
            _emit_kernels(builder, layout, list(nodes))
        else:
            for node in nodes:
                builder.add_step(_create_reference_call(layout, node))
                _emit_loads(builder, layout, node.tops)
    if builder.normalized:
        builder.add_step(UpdateRunningStatistics(list(_create_statistics_updates(builder))))
    return builder.steps


def _emit_loads(builder: ForwardBuilder, layout: Layout, values: list[Value]) -> None:
    for value in values:
        if value in layout.kernel_inputs and value in builder.memory.arrays:
            builder.add_step(LoadValue(value, builder.memory.arrays[value]))


def _create_reference_call(layout: Layout, node: Node) -> ReferenceForward:
    bottom_shapes, top_shapes = ([layout.shapes[value] for value in values] for values in (node.bottoms, node.tops))
    size = _MAX_ITEMSIZE * estimate_working_size(node, bottom_shapes, top_shapes, is_forward=True)
    return ReferenceForward(node, top_shapes, is_small=size < MAX_UNCHECKED_BYTES)


def _emit_kernels(builder: ForwardBuilder, layout: Layout, nodes: list[Node]) -> None:
    stored, unstored_nodes = [], []
    for node in nodes:
        if node.tops[0] in layout.fusion.unstored:
            unstored_nodes.append(node)
        else:
            layout.rules[node].emit_forward(builder)
            stored += [(top, layout.memory.arrays[top]) for top in node.tops]
    builder.add_step(BindResults(stored, [_plan_recomputation(builder, layout, node) for node in unstored_nodes]))


def _plan_recomputation(
    builder: ForwardBuilder, layout: Layout, node: Node
) -> ReferenceRecomputation | KernelRecomputation:
    shape, (value, gate) = layout.shapes[node.tops[0]], layout.rules[node].get_gated_factors(node) or (None, None)
    fused = layout.fusion.elementwise.get(value.producer if value else node)
    if not fused or fused.batch_norm or not (len(shape) == 4 or layout.device.has_strided_kernels):
        return ReferenceRecomputation(node, shape, layout.rules[node].create_evaluator(node))
    source, axis, last_op = layout.memory.arrays[fused.source], layout.memory.channel_axes[fused.source], fused.ops[-1]
    evaluate = layout.device.create_fused_evaluator(last_op.activation, last_op.clip_max, last_op.formula, axis)
    key = create_coefficient_key(fused.ops, shape[axis], layout.device)
    offset, gate_view = builder.constants.offsets.get(key), layout.memory.arrays[gate] if gate else None
    return KernelRecomputation(node.tops[0], shape, evaluate, source, key, offset, gate_view)


def _create_statistics_updates(builder: ForwardBuilder) -> Iterator[StatisticsUpdate]:
    """Yield one update for each normalization, even if several fused operations start with it."""
    for node, fused in {fused.ops[0].node: fused for fused in builder.normalized.values()}.items():
        assert fused.batch_norm
        x, start = builder.memory.tensors[fused.source], builder.memory.batch_statistics[fused.ops[-1].node].offset
        offsets = (start + row * x.channels for row in (MEAN_ROW, VARIANCE_ROW))
        ranges = (slice(offset, offset + x.channels) for offset in offsets)
        if indices := [index for index, slot in enumerate(node.slots) if slot not in fused.ops[0].gradient_rows]:
            yield StatisticsUpdate(fused.batch_norm, x.pixel_count, node.slots, indices, *ranges)

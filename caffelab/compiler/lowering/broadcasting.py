"""Lowering sums, products and quotients in which one operand may be broadcast."""

from collections.abc import Container
from math import prod

from ...backends.memory import ArenaAllocator, TensorView
from ...backends.operands import (
    COMBINE_ADD,
    COMBINE_DIVIDE,
    COMBINE_MULTIPLY,
    COMBINE_REPLACE,
    KernelInput,
    KernelOutput,
    RowPattern,
    find_row_pattern,
)
from ...graph.node import Node, Value
from ...layer_types.arithmetic import Add, Div, Mul, Sub
from ...layer_types.base import ArrayLayer
from ...layer_types.copying import Expand
from ...layer_types.eltwise import Eltwise
from ...layer_types.scale import BaseBroadcast, Bias, Scale
from ..builders import BackwardBuilder, Builder, ForwardBuilder
from ..memory_plan import MemoryPlan
from .broadcast_emitter import Broadcast, find_broadcast
from .rule import ANY_RANK, LoweringRule, register_lowering


@register_lowering(Add, Div, Eltwise, Mul, Sub)
class BinaryLowering[Layer: ArrayLayer](LoweringRule[Layer]):
    """A sum, difference, product or quotient of two bottoms, of which one has the top's shape. A numerator must."""

    supported_ranks = ANY_RANK
    shares_layout = skips_unneeded_gradients = True

    def needs_strided_kernels(self) -> bool:
        return True

    def is_applicable(self) -> bool:
        if isinstance(self.layer, Eltwise) and self.layer.operation != "PROD":
            return False
        if isinstance(self.layer, Div) and (self.layer.rounding != "NONE" or self.bottom_shapes[0] != self.top_shape):
            return False
        return len(self.bottom_shapes) == 2 and self.top_shape in self.bottom_shapes

    @property
    def _operation(self) -> int:
        if isinstance(self.layer, Div):
            return COMBINE_DIVIDE
        return COMBINE_MULTIPLY if isinstance(self.layer, Eltwise | Mul | Scale) else COMBINE_ADD

    def _get_sign(self, bottom_index: int) -> float:
        return -1.0 if bottom_index and isinstance(self.layer, Sub) else 1.0

    def supports_axis(self, axis: int) -> bool:
        broadcasts = [find_broadcast(shape, self.top_shape, axis) for shape in self.bottom_shapes]
        self._broadcasts = [broadcast for broadcast in broadcasts if broadcast]
        return all(broadcasts)

    def reserve_workspace(self, memory: MemoryPlan) -> None:
        memory.request_scratch(max(broadcast.get_scratch_size() for broadcast in self._broadcasts))

    def is_broadcast(self, value: Value) -> bool:
        return value is not self.top and self.bottom_shapes[self.node.bottoms.index(value)] != self.top_shape

    def find_gate(self) -> int | None:
        """If this multiplies N×C×H×W by a factor for each sample and channel, return the index of the factors."""
        if self._operation != COMBINE_MULTIPLY or len(self.top_shape) != 4 or (area := prod(self.top_shape[2:])) == 1:
            return None
        gate = Broadcast(RowPattern(inner_rows=self.top_shape[0], inner_repeats=area))
        return self._broadcasts.index(gate) if gate in self._broadcasts else None

    def can_fuse_input(self, bottom: Value, is_formula: bool) -> bool:
        return self.bottom_shapes[self.node.bottoms.index(bottom)] == self.top_shape

    def emit_forward(self, builder: ForwardBuilder) -> None:
        full, y = self.bottom_shapes.index(self.top_shape), builder.get_output(self.top)
        x, allocator = builder.get_input(self.node.bottoms[full]), builder.memory.create_scratch_allocator()
        operand, pattern = self._emit_operand(builder, 1 - full, allocator)
        if isinstance(self.layer, Sub):
            builder.program.copy(x, y, self._get_sign(full))
            y, sign = y._replace(accumulate=True), self._get_sign(1 - full)
            builder.strided_program.combine(COMBINE_REPLACE, operand, operand, pattern, y, sign)
        else:
            builder.strided_program.combine(self._operation, x, operand, pattern, y, is_forward=True)

    def emit_backward(self, builder: BackwardBuilder) -> None:
        self.emit_bottom_gradients(builder, builder.get_diff(self.top))

    def emit_bottom_gradients(self, builder: BackwardBuilder, dy: TensorView, skipped_index: int | None = None) -> None:
        for index, is_needed in enumerate(builder.bottom_gradient_flags[self.node]):
            if is_needed and index != skipped_index:
                with builder.write_gradient(self.node.bottoms[index]) as dx:
                    self._emit_gradient(builder, index, dy, dx)

    def _emit_gradient(self, builder: BackwardBuilder, index: int, dy: TensorView, dx: KernelOutput) -> None:
        program, workspace, sign = builder.strided_program, builder.workspace, self._get_sign(index)
        is_broadcast, operation = self.bottom_shapes[index] != self.top_shape, self._operation
        if operation == COMBINE_ADD and is_broadcast:
            self._broadcasts[index].emit_sum(builder, KernelInput(dy), None, dx, sign, workspace)
        elif operation == COMBINE_ADD:
            program.copy(KernelInput(dy), dx, sign)
        elif operation == COMBINE_DIVIDE and index:  # The denominator's gradient is -Σ dy · y / denominator.
            y, total = KernelInput(builder.memory.tensors[self.top]), workspace.reserve_tensor(dx.tensor.shape)
            self._broadcasts[index].emit_sum(builder, y, dy, KernelOutput(total), 1.0, workspace)
            denominator, pattern = builder.get_input(self.node.bottoms[index]), RowPattern(inner_rows=total.pixel_count)
            program.combine(operation, KernelInput(total), denominator, pattern, dx, -1.0)
        elif is_broadcast:
            other = builder.get_input(self.node.bottoms[1 - index])
            self._broadcasts[index].emit_sum(builder, other, dy, dx, 1.0, workspace)
        else:
            program.combine(operation, KernelInput(dy), *self._emit_operand(builder, 1 - index, workspace), dx)

    def _emit_operand(self, builder: Builder, index: int, allocator: ArenaAllocator) -> tuple[KernelInput, RowPattern]:
        """Return the bottom at `index` with the top's columns, and the pattern that gives it the top's rows."""
        broadcast, operand = self._broadcasts[index], builder.get_input(self.node.bottoms[index])
        return broadcast.emit_widening(builder, operand, allocator), broadcast.pattern


@register_lowering(Bias, Scale)
class AlignedOperandLowering(BinaryLowering[BaseBroadcast]):
    """The second bottom matches a range of the first one's axes, such as N×C. Its last axis has the channels."""

    shares_layout = False

    def is_applicable(self) -> bool:
        if len(self.bottom_shapes) != 2 or self.node.slots or self.node.bottoms[0] is self.node.bottoms[1]:
            return False
        axes, shape = self.layer.get_operand_axes(self.bottom_shapes), self.top_shape
        self._axis = 1 - len(shape) if len(axes) == len(shape) > 3 else axes.stop - 1 - len(shape)
        aligned_shape = self.bottom_shapes[1] + (1,) * (len(shape) - axes.stop)
        pattern = find_row_pattern(aligned_shape, shape, self._axis)
        if self._axis not in (1 - len(shape), -1):
            return False
        patterns = RowPattern(inner_rows=prod(shape) // shape[self._axis]), pattern or RowPattern()
        self._broadcasts = list(map(Broadcast, patterns))
        return pattern is not None

    def get_channel_axes(self) -> dict[Value, int]:
        x, operand = self.node.bottoms
        is_whole = self.bottom_shapes[1] == self.top_shape
        return {x: self._axis, operand: self._axis if is_whole else -1, self.top: self._axis}


@register_lowering(Expand)
class ExpandLowering(LoweringRule[Expand]):
    supported_ranks = ANY_RANK
    shares_layout = True
    backward_reads_top = False

    def needs_strided_kernels(self) -> bool:
        return True

    def is_worthwhile(self, lowered_nodes: Container[Node]) -> bool:
        return self.node.bottoms[0].producer in lowered_nodes

    def supports_axis(self, axis: int) -> bool:
        broadcast = find_broadcast(self.bottom_shapes[0], self.top_shape, axis)
        self._broadcast = broadcast or Broadcast()
        return broadcast is not None

    def emit_forward(self, builder: ForwardBuilder) -> None:
        source, target = builder.memory.arrays[self.node.bottoms[0]], builder.memory.arrays[self.top]
        builder.strided_program.copy_strided(source.broadcast_to(target.shape), target)

    def emit_backward(self, builder: BackwardBuilder) -> None:
        with builder.write_gradient(self.node.bottoms[0]) as dx:
            self._broadcast.emit_sum(builder, KernelInput(builder.get_diff(self.top)), None, dx, 1.0, builder.workspace)

"""Emitting the broadcast of an operand to a result's shape, and the sum that is its adjoint."""

from math import prod
from typing import NamedTuple

from ...arrays import Shape
from ...backends.memory import CACHE_LINE_FLOATS, ArenaAllocator, TensorView
from ...backends.operands import MAX_ROW_LENGTH, KernelInput, KernelOutput, RowPattern, find_row_pattern
from ..builders import Builder


class Broadcast(NamedTuple):
    """The kernels repeat an operand's rows as they load it. An operand of one column is widened first."""

    pattern: RowPattern = RowPattern()
    column_repeats: int = 1

    def get_scratch_size(self) -> int:
        """Return the floats that `emit_widening` or `emit_sum` may allocate."""
        row_count = self.pattern.outer_rows * self.pattern.inner_rows
        return 0 if self.column_repeats == 1 else (row_count + 1) * (self.column_repeats + CACHE_LINE_FLOATS)

    def emit_widening(self, builder: Builder, operand: KernelInput, allocator: ArenaAllocator) -> KernelInput:
        """Return `operand` with the result's columns. It may have a fused operation only if it has those already."""
        if self.column_repeats == 1:
            return operand
        wide = self._reserve_wide(operand.tensor, allocator)
        source, target = operand.tensor.as_array(), wide.as_array()
        builder.strided_program.copy_strided(source.broadcast_to(target.shape), target)
        return KernelInput(wide)

    def emit_sum(
        self,
        builder: Builder,
        x: KernelInput,
        weights: TensorView | None,
        y: KernelOutput,
        factor: float,
        allocator: ArenaAllocator,
    ) -> None:
        """Compute each element of `y` as factor · the sum of x · weights over the elements that it is broadcast to."""
        program = builder.strided_program
        if self.column_repeats == 1:
            program.sum_repeats(x, weights, self.pattern, y, factor)
            return
        rows = x.tensor
        if x.coefficients or rows.pixel_count > y.tensor.pixel_count:
            rows = self._reserve_wide(y.tensor, allocator)
            program.sum_repeats(x, weights, self.pattern, KernelOutput(rows))
            weights = None
        program.sum_columns(rows, weights, y, factor)

    def _reserve_wide(self, column: TensorView, allocator: ArenaAllocator) -> TensorView:
        return allocator.reserve_tensor((column.shape[0], self.column_repeats, *column.shape[2:]))


def find_broadcast(operand_shape: Shape, result_shape: Shape, channel_axis: int) -> Broadcast | None:
    """Return how `operand_shape` is broadcast to `result_shape`, or None if the kernels cannot do that."""
    if prod(operand_shape) == 1:  # One element is the same matrix along any axis.
        operand_shape = (1,) * len(result_shape)
    if len(operand_shape) < -channel_axis:
        return None
    wide_shape = list(operand_shape)
    wide_shape[channel_axis] = result_shape[channel_axis]
    pattern = find_row_pattern(tuple(wide_shape), result_shape, channel_axis)
    column_repeats = prod(wide_shape) // prod(operand_shape)
    return Broadcast(pattern, column_repeats) if pattern and column_repeats <= MAX_ROW_LENGTH else None

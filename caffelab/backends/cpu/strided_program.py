"""The CPU's implementation of `StridedProgram`, which builds the arguments of those kernels."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from math import ceil, lcm, prod
from typing import Any

from ...arrays import Array
from ..memory import (
    CACHE_LINE_FLOATS,
    NULL_OFFSET,
    ArenaAllocator,
    ArrayView,
    BufferOffset,
    TensorView,
    merge_copy_axes,
)
from ..operands import REDUCE_MEAN, Attention, AxisTable, KernelInput, KernelOutput, RowNormalization, RowPattern
from ..protocol import Program, StridedProgram
from ..window import Window
from . import (
    batched_matmul,
    blocking,
    broadcasting,
    group_normalization,
    narrow_groups,
    resampling,
    row_normalization,
    temporaries,
    transposition,
)
from .arguments import BatchGrid, Matrix, TaskGrid, make_input, make_matrix, make_output
from .attention_program import append_attention, append_attention_backward
from .fused_combination import fuse_combination
from .group_microkernels import get_identity, get_line_convolution, get_product_sum, get_tap_batch_size
from .interleaving import match_interleaving
from .program import ELEMENT_COST, CpuProgram, estimate_memory_work
from .simd import LANES
from .sizes import BLOCK_ROWS, PANEL_WIDTH
from .tiles import MATRIX_RANK, make_matrices

_COPY_TASK_SIZE = 1 << 14  # elements
_COPY_RANK = 5  # The program loops over any further axes.
_MAX_GRADIENT_TILES = 8  # whose weight gradients one task sums in float32
_MIN_GROUP_TASKS = 4
_TRANSCENDENTAL_COST = 4  # relative to a copy


class CpuStridedProgram(CpuProgram, StridedProgram):
    def list_references(self, buffer: int) -> tuple[Array, Array]:
        return self._table.list_references(buffer)

    def fuse_temporaries(self, count_references: Callable[[BufferOffset], int]) -> "CpuStridedProgram":
        program = CpuStridedProgram()
        program._table.calls = temporaries.rewrite_calls(self._table.calls, count_references)
        return program

    def relocate(self, buffer: int, offsets: Array) -> CpuProgram:
        program = CpuProgram()
        program._table = self._table.relocate(buffer, offsets)
        return program

    def extend(self, other: Program) -> None:
        assert isinstance(other, CpuProgram)
        for index, call in enumerate(other._table.calls):
            self._table.append(*call._replace(concurrent=call.concurrent and index > 0))

    def copy_strided(
        self, source: ArrayView, target: ArrayView, accumulate: bool = False, is_non_temporal: bool = False
    ) -> None:
        """With `is_non_temporal`, the stores of a transposition bypass the cache."""
        source, target = merge_copy_axes(source, target)
        if not accumulate and (interleaving := match_interleaving(source, target)):
            self._table.append(*interleaving, 2 * ELEMENT_COST * prod(source.shape))
            return
        if not accumulate and (operands := transposition.match_transposition(source, target)):
            tensor, pitch = operands
            self.copy_to_nchw(KernelInput(tensor), target.start, pitch, is_non_temporal)
            return
        axes = list(map(broadcasting.Axis, target.shape, source.strides, target.strides))
        if len(axes) > 1 and axes[-1].size < min(axes[-2].size, LANES // 2):  # The innermost loop should be long.
            axes[-2:] = axes[-1], axes[-2]
        elif len(axes) > 2 and axes[-1] == (PANEL_WIDTH, 1, 1) and axes[-3].source_stride == PANEL_WIDTH:
            axes[-3:-1] = axes[-2], axes[-3]  # Panels are whole cache lines, so the order of the loads matters more.
        if len(axes) == 1 and axes[0].size > _COPY_TASK_SIZE:  # A task takes whole rows.
            size = next(size for size in range(_COPY_TASK_SIZE, 0, -1) if axes[0].size % size == 0)
            total, *strides = axes[0]
            axes = [broadcasting.Axis(total // size, *(size * s for s in strides)), broadcasting.Axis(size, *strides)]
        looped, axes = axes[:-_COPY_RANK], [broadcasting.Axis()] * (_COPY_RANK - len(axes)) + axes[-_COPY_RANK:]
        *outer, row, column = (axis.size for axis in axes)
        grid = TaskGrid(
            prod(outer), row, ceil(_COPY_TASK_SIZE / (row * column)), min(row, ceil(_COPY_TASK_SIZE / column))
        )
        for index in product(*(range(axis.size) for axis in looped)):
            starts = (
                source.start.offset_by(sum(i * axis.source_stride for i, axis in zip(index, looped))),
                target.start.offset_by(sum(i * axis.target_stride for i, axis in zip(index, looped))),
            )
            arguments = broadcasting.CopyStridedArguments(grid, *axes, *starts, accumulate)  # type: ignore[arg-type, call-arg]
            work = 2 * ELEMENT_COST * prod(outer) * row * column
            self._table.append(broadcasting.copy_strided, arguments, work, concurrent=any(index))

    def convolve_narrow_groups(
        self,
        x: KernelInput,
        y: KernelOutput,
        window: Window,
        groups: int,
        weights: BufferOffset,
        bias: BufferOffset | None,
        is_transposed: bool,
    ) -> None:
        source, group_size, spacing = make_input(x, y.tensor.shape, window), x.tensor.channels // groups, (1, 1)
        if is_transposed:  # That is a convolution at stride 1, of an `x` that has zeros between its pixels.
            pad_h, pad_w = (span - 1 - pad for span, pad in zip(window.span, window.pad))
            geometry = source.geometry._replace(stride_h=1, stride_w=1, pad_h=pad_h, pad_w=pad_w)
            source, spacing = source._replace(geometry=geometry), (window.stride[0], window.stride[1])
            window = replace(window, stride=(1, 1))
        grid, tiling = blocking.make_group_tiling(window, y.tensor.shape, group_size)
        microkernel = get_line_convolution(group_size, window, tiling.run_length)
        arguments = narrow_groups.ConvolveArguments(
            grid, tiling, source, *spacing, group_size, microkernel, weights, make_output(y, grid, bias), 0.0
        )
        work = 2 * window.taps * group_size * prod(y.tensor.shape) + estimate_memory_work(x.tensor, y.tensor)
        self._table.append(narrow_groups.convolve_groups, arguments, work)

    def reduce_windows(
        self,
        x: KernelInput,
        y: KernelOutput,
        window: Window,
        reduction: int,
        weights: BufferOffset | None = None,
        bias: BufferOffset | None = None,
        argmax_indices: TensorView | None = None,
    ) -> None:
        if argmax_indices or not blocking.prefers_staged_pooling(window, reduction, x.tensor.shape, y.tensor.shape):
            super().reduce_windows(x, y, window, reduction, weights, bias, argmax_indices)
            return
        grid, tiling = blocking.make_group_tiling(window, y.tensor.shape)
        source = make_input(x, y.tensor.shape, window)
        microkernel = get_line_convolution(1, window, tiling.run_length, reduction)
        output = make_output(y, grid, bias, 1 / window.taps if reduction == REDUCE_MEAN else 1.0)
        arguments = narrow_groups.ConvolveArguments(
            grid, tiling, source, 1, 1, 1, microkernel, NULL_OFFSET, output, get_identity(reduction)
        )
        self._table.append(narrow_groups.convolve_groups, arguments, estimate_memory_work(x.tensor, y.tensor))

    def add_narrow_group_weight_gradient(
        self, x: KernelInput, dy: TensorView, window: Window, groups: int, dst: BufferOffset, workspace: ArenaAllocator
    ) -> None:
        (grid, tiling), group_size = blocking.make_group_tiling(window, dy.shape), dy.channels // groups
        grid = grid._replace(block_rows=min(ceil(grid.row_count / _MAX_GRADIENT_TILES), _MAX_GRADIENT_TILES))
        size = window.taps * group_size * dy.channels
        partial_gradients = workspace.reserve(grid.row_block_count * size)
        arguments = narrow_groups.WeightGradientArguments(
            grid,
            tiling,
            make_input(x, dy.shape, window),
            make_input(KernelInput(dy), dy.shape),
            group_size,
            get_tap_batch_size(group_size),
            get_product_sum(group_size),
            partial_gradients,
        )
        self._table.append(narrow_groups.compute_weight_gradient, arguments, 2 * dy.pixel_count * size)
        self.add_rows(partial_gradients, grid.row_block_count, size, size, dst)

    def combine(
        self,
        operation: int,
        x: KernelInput,
        operand: KernelInput,
        pattern: RowPattern,
        y: KernelOutput,
        factor: float = 1.0,
        is_forward: bool = False,
    ) -> None:
        grid = blocking.make_streaming_grid(y.tensor.pixel_count, y.tensor.channels)
        inputs = (make_input(x, x.tensor.shape), make_input(operand, operand.tensor.shape))
        arguments = broadcasting.CombineArguments(grid, operation, *inputs, pattern, make_output(y, grid, None, factor))
        work = estimate_memory_work(y.tensor, y.tensor)
        if is_forward and (fused := fuse_combination(self._table.last_arguments, arguments, x.tensor, operand.tensor)):
            self._table.replace_last(*fused, work)
        else:
            self._table.append(broadcasting.combine, arguments, work)

    def sum_repeats(
        self, x: KernelInput, weights: TensorView | None, pattern: RowPattern, y: KernelOutput, factor: float = 1.0
    ) -> None:
        maximum_rows = max(BLOCK_ROWS // pattern.inner_repeats, 1)
        block_rows = next(rows for rows in range(maximum_rows, 0, -1) if pattern.inner_rows % rows == 0)
        grid = blocking.make_reduction_grid(y.tensor.pixel_count, y.tensor.channels, block_rows)
        arguments = broadcasting.SumRepeatsArguments(
            grid, make_input(x, x.tensor.shape), make_matrix(weights), pattern, make_output(y, grid, None, factor)
        )
        self._table.append(broadcasting.sum_repeats, arguments, estimate_memory_work(x.tensor, y.tensor))

    def sum_columns(self, x: TensorView, weights: TensorView | None, y: KernelOutput, factor: float) -> None:
        matrices = make_matrix(x), make_matrix(weights), make_matrix(y.tensor)
        arguments = broadcasting.SumColumnsArguments(_make_row_grid(x), *matrices, factor, y.accumulate)
        self._table.append(broadcasting.sum_columns, arguments, estimate_memory_work(x, y.tensor))

    def resample(self, x: TensorView, table: AxisTable, inner_rows: int, y: KernelOutput) -> None:
        merged = inner_rows if x.pitch == y.tensor.pitch == x.channels else 1  # Rows that abut are one long row.
        grid = blocking.make_pixel_grid(y.tensor.pixel_count // merged, x.channels * merged)
        arguments = resampling.ResampleArguments(
            grid,
            Matrix(x.start, x.pitch * merged),
            table.input_length,
            table.output_length,
            inner_rows // merged,
            table.start,
            table.tap_count,
            Matrix(y.tensor.start, y.tensor.pitch * merged),
            y.accumulate,
        )
        self._table.append(resampling.resample, arguments, table.tap_count * estimate_memory_work(x, y.tensor))

    def normalize_rows(self, norm: RowNormalization, bias: BufferOffset | None, y: TensorView) -> None:
        fields, work = (*_make_normalization(norm), bias or NULL_OFFSET, make_matrix(y)), 2 * estimate_memory_work(y, y)
        if norm.group_size:
            self._table.append(
                group_normalization.normalize_groups, group_normalization.NormalizeGroupsArguments(*fields), work
            )
        else:
            self._table.append(
                row_normalization.normalize_rows, row_normalization.NormalizeRowsArguments(*fields), work
            )

    def normalize_rows_backward(
        self,
        norm: RowNormalization,
        dy: TensorView,
        dx: KernelOutput,
        gradients: list[BufferOffset | None],
        workspace: ArenaAllocator,
    ) -> None:
        (grid, record), columns, work = _make_normalization(norm), dy.channels, 3 * estimate_memory_work(dy, dy)
        sums = workspace.reserve(2 * grid.row_block_count * columns)
        fields = (grid, record, make_matrix(dy), make_matrix(dx.tensor), dx.accumulate, sums)
        if norm.group_size:
            group_arguments = group_normalization.NormalizeGroupsBackwardArguments(*fields)
            self._table.append(group_normalization.normalize_groups_backward, group_arguments, work)
        else:
            arguments = row_normalization.NormalizeRowsBackwardArguments(*fields)
            self._table.append(row_normalization.normalize_rows_backward, arguments, work)
        for row, dst in enumerate(gradients):
            if dst:
                src = sums.offset_by(row * columns)
                self.add_rows(src, grid.row_block_count, columns, 2 * columns, dst, concurrent=any(gradients[:row]))

    def compute_softmax(self, x: TensorView, y: TensorView, is_log: bool) -> None:
        arguments = row_normalization.SoftmaxArguments(_make_row_grid(y), make_matrix(x), make_matrix(y), is_log)
        work = _TRANSCENDENTAL_COST * estimate_memory_work(x, y)
        self._table.append(row_normalization.compute_softmax, arguments, work)

    def compute_softmax_backward(self, y: TensorView, dy: TensorView, dx: KernelOutput, is_log: bool) -> None:
        arguments = row_normalization.SoftmaxBackwardArguments(
            _make_row_grid(y), make_matrix(y), make_matrix(dy), make_matrix(dx.tensor), dx.accumulate, is_log
        )
        self._table.append(row_normalization.compute_softmax_backward, arguments, estimate_memory_work(y, y))

    def compute_attention(self, attention: Attention) -> None:
        append_attention(self._table, attention)

    def compute_attention_backward(
        self,
        attention: Attention,
        dy: ArrayView,
        gradients: Sequence[tuple[ArrayView, bool] | None],
        score_gradient: TensorView | None,
        workspace: ArenaAllocator,
    ) -> None:
        for term in append_attention_backward(self._table, attention, dy, gradients, score_gradient, workspace):
            assert gradients[0]
            self.copy_strided(term, gradients[0][0], accumulate=True)

    def multiply_batches(self, a: ArrayView, b: ArrayView, c: ArrayView, scale: float, accumulate: bool) -> None:
        if len(c.shape) > MATRIX_RANK:
            for index in range(c.shape[0]):
                a_part, b_part, c_part = (view.select(0, index) for view in (a, b, c))
                self.multiply_batches(a_part, b_part, c_part, scale, accumulate)
            return
        if not c.has_unit_stride(-1):
            a, b, c = b.transpose(), a.transpose(), c.transpose()
        *batch, rows, columns = c.shape
        block = blocking.make_product_grid(rows, columns, prod(batch))
        grid, depth = BatchGrid(block, prod(batch)), a.shape[-1]
        arguments = batched_matmul.MultiplyBatchesArguments(
            grid, block.task_count, depth, make_matrices(a), make_matrices(b), make_matrices(c), scale, accumulate
        )
        self._table.append(batched_matmul.multiply_batches, arguments, prod(c.shape) * depth)


def _make_row_grid(tensor: TensorView) -> TaskGrid:
    return TaskGrid(
        tensor.pixel_count, tensor.channels, blocking.choose_block_rows(tensor.pixel_count), tensor.channels
    )


def _make_normalization(norm: RowNormalization) -> tuple[TaskGrid, Any]:
    """Return the grid and the record of a layer normalization or of a group normalization."""
    x, scale = make_matrix(norm.x), norm.scale or NULL_OFFSET
    if not norm.group_size:
        return _make_row_grid(norm.x), row_normalization.LayerNormalization(x, norm.eps, norm.subtracts_mean, scale)
    batch, channels, height, width = norm.x.shape
    unit = lcm(norm.group_size, CACHE_LINE_FLOATS)  # Tasks share no cache line of a row.
    block_channels = unit * ceil(channels / unit / ceil(_MIN_GROUP_TASKS / batch))
    record = group_normalization.GroupNormalization(x, height * width, norm.group_size, norm.eps, scale)
    return TaskGrid(batch, channels, 1, block_channels), record

"""The CPU's implementation of `Program`: it chooses a kernel for each operation, and builds its arguments."""

from math import ceil, prod

from ...arrays import Array
from ..memory import CACHE_LINE_FLOATS, NULL_OFFSET, ArenaAllocator, BufferOffset, TensorView
from ..operands import (
    COEFFICIENT_ROW_COUNT,
    INVERSE_STD_ROW,
    MOMENT_BLOCK_ROWS,
    PARTIAL_SUM_ROW_COUNT,
    REDUCE_MAX,
    KernelInput,
    KernelOutput,
    PartialSums,
)
from ..protocol import Program
from ..summation import MAX_FLOAT32_TERMS
from ..window import POINTWISE_WINDOW, Window
from . import (
    batch_statistics,
    blocking,
    convolution,
    elementwise,
    transposition,
    weight_gradient,
    window_reductions,
    winograd,
)
from .arguments import Matrix, Output, TaskGrid, make_geometry, make_input, make_matrix, make_output
from .group_microkernels import get_identity
from .instruction_table import InstructionTable
from .sizes import BLOCK_DEPTH, PANEL_WIDTH, RESULT_OFFSET, ROW_GROUP_SIZE, WORKSPACE_SIZE

_MIN_SAMPLE_TASKS = 8  # the batch size from which one task for each sample is enough
ELEMENT_COST = 8  # of loading or storing one element, in multiply-adds
_UNCACHED_COST = 4  # of an element that is not in the cache, relative to one that is


class CpuProgram(Program):
    def __init__(self) -> None:
        self._table = InstructionTable()

    def run(self, addresses: Array) -> None:
        self._table.run(addresses)

    def compile(self) -> None:
        self._table.compile_calls()

    def overlap_next_kernel(self) -> None:
        self._table.is_next_concurrent = True

    def convolve(
        self,
        x: KernelInput,
        y: KernelOutput,
        window: Window,
        groups: int,
        weights: BufferOffset,
        bias: BufferOffset | None = None,
    ) -> None:
        channels, filters = x.tensor.channels // groups, y.tensor.channels // groups
        packed_size = ceil(filters / PANEL_WIDTH) * PANEL_WIDTH * channels * window.taps
        is_short_sum = channels * window.taps <= MAX_FLOAT32_TERMS * BLOCK_DEPTH
        is_direct = is_short_sum and not y.forward_input and not (bias and y.accumulate)
        is_in_place = convolution.can_read_in_place(make_input(x, y.tensor.shape, window))
        grid = blocking.make_convolution_grid(y.tensor.pixel_count, filters, is_direct, is_in_place)
        grid = grid if y.forward_input else blocking.split_tails(grid)
        for group in range(groups):
            group_x, group_y = x, y
            if groups > 1:
                group_x, group_y = (
                    x.slice_channels(group * channels, channels),
                    y.slice_channels(group * filters, filters),
                )
            arguments = convolution.ConvolveArguments(
                grid,
                x=make_input(group_x, y.tensor.shape, window),
                weights=weights.offset_by(group * packed_size),
                y=make_output(group_y, grid, bias and bias.offset_by(group * filters)),
                is_direct=is_direct,
                is_in_place=is_in_place,
            )
            work = grid.row_count * packed_size + estimate_memory_work(group_x.tensor, group_y.tensor)
            self._table.append(convolution.convolve, arguments, work, concurrent=group > 0)

    def convolve_winograd(
        self, x: KernelInput, y: KernelOutput, window: Window, weights: BufferOffset, bias: BufferOffset | None = None
    ) -> None:
        grid = blocking.make_winograd_grid(y.tensor.shape, x.tensor.channels)
        arguments = winograd.WinogradArguments(
            grid, make_input(x, y.tensor.shape, window), weights, make_output(y, grid, bias)
        )
        work = 4 * prod(y.tensor.shape) * x.tensor.channels + estimate_memory_work(x.tensor, y.tensor)
        self._table.append(winograd.convolve_winograd, arguments, work)

    def convolve_transposed(
        self,
        dy: TensorView,
        dx: KernelOutput,
        window: Window,
        groups: int,
        weights: BufferOffset,
        workspace: ArenaAllocator,
        bias: BufferOffset | None = None,
    ) -> None:
        (batch, all_channels, height, width), area = dx.tensor.shape, dy.shape[2] * dy.shape[3]
        # The product's columns run over (group, ky, kx, channel).
        columns_shape, channels = (batch, all_channels * window.taps, *dy.shape[2:]), all_channels // groups
        line_size = (width + 2 * window.pad[1] + window.kernel[1] + PANEL_WIDTH) * channels
        # The kernels that sum by lines do not spill: neither the overlapping windows, nor a task's partial sums.
        can_sum_lines = window.dilation[1] == 1 and window.max_overlap <= MAX_FLOAT32_TERMS
        max_line_count = 2 * MAX_FLOAT32_TERMS // ceil(width / ROW_GROUP_SIZE) if dx.forward_input else height
        scratch_pitch = PANEL_WIDTH * ceil(columns_shape[1] / PANEL_WIDTH) + CACHE_LINE_FLOATS
        fits_scratch = RESULT_OFFSET + area * scratch_pitch + line_size <= WORKSPACE_SIZE // 2
        if can_sum_lines and groups == 1 and batch >= _MIN_SAMPLE_TASKS and fits_scratch and height <= max_line_count:
            self._convolve_transposed_by_sample(
                dy, dx, window, weights, bias, TensorView(NULL_OFFSET, columns_shape, scratch_pitch)
            )
            return
        columns = workspace.reserve_tensor(columns_shape)
        self.convolve(KernelInput(dy), KernelOutput(columns), POINTWISE_WINDOW, groups, weights)
        for group in range(groups):
            group_columns = columns.slice_channels(group * channels * window.taps, channels * window.taps)
            group_dx, group_bias = (
                dx.slice_channels(group * channels, channels),
                bias and bias.offset_by(group * channels),
            )
            if can_sum_lines and line_size < WORKSPACE_SIZE and max_line_count > 0:
                block_lines = ceil(blocking.choose_block_rows(dx.tensor.pixel_count) / width)
                arguments = _make_col2im_arguments(group_columns, group_dx, window, group_bias, block_lines)
                work = estimate_memory_work(group_columns, group_dx.tensor)
                self._table.append(convolution.compute_col2im_lines, arguments, work, concurrent=group > 0)
            else:
                self.reduce_windows_backward(
                    group_columns, group_dx, window, window_reductions.COL2IM, bias=group_bias, concurrent=group > 0
                )

    def _convolve_transposed_by_sample(
        self,
        dy: TensorView,
        dx: KernelOutput,
        window: Window,
        weights: BufferOffset,
        bias: BufferOffset | None,
        columns: TensorView,
    ) -> None:
        """Compute the product and col2im in one kernel. `columns` has the product's shape and its pitch in scratch."""
        product_grid = blocking.make_pixel_grid(dy.pixel_count, columns.channels)
        arguments = convolution.ConvolveTransposedArguments(
            product=convolution.ConvolveArguments(
                product_grid, make_input(KernelInput(dy), dy.shape), weights, Output()
            ),
            col2im=_make_col2im_arguments(columns, dx, window, bias, block_lines=dx.tensor.shape[2]),
        )
        work = prod(dy.shape) * columns.channels + estimate_memory_work(columns, dx.tensor)
        self._table.append(convolution.convolve_transposed, arguments, work)

    def add_weight_gradient(
        self,
        x: KernelInput,
        dy: TensorView,
        window: Window,
        groups: int,
        use_winograd: bool,
        dst: BufferOffset,
        workspace: ArenaAllocator,
    ) -> None:
        channels, filters = x.tensor.channels // groups, dy.channels // groups
        filter_size, size = channels * window.taps, filters * channels * window.taps
        if use_winograd:
            line_count = dy.shape[0] * ceil(dy.shape[2] / 2)
            tile_grid = blocking.make_weight_gradient_grid(line_count, channels, dy.pixel_count, groups)
            block_count = tile_grid.row_block_count
        else:
            grid, pixels_per_range = blocking.make_filter_grid(filters, filter_size, dy.pixel_count, groups)
            block_count = grid.matrix_count
        partial_gradients = dst if block_count == 1 else workspace.reserve(groups * block_count * size)
        for group in range(groups):
            operands = weight_gradient.WeightGradientOperands(
                x=make_input(x.slice_channels(group * channels, channels), dy.shape, window),
                dy=Matrix(dy.start.offset_by(group * filters), dy.pitch),
                filter_count=filters,
                dw=Matrix(partial_gradients.offset_by(group * block_count * size), filter_size),
                accumulate=block_count == 1,
            )
            work = dy.pixel_count * size
            if use_winograd:
                tile_arguments = winograd.WinogradWeightGradientArguments(tile_grid, operands)
                self._table.append(winograd.compute_winograd_weight_gradient, tile_arguments, work, group > 0)
            else:
                arguments = weight_gradient.WeightGradientArguments(
                    grid, grid.block.task_count, dy.pixel_count, pixels_per_range, operands
                )
                self._table.append(weight_gradient.compute_weight_gradient, arguments, work, group > 0)
        for group in range(groups if block_count > 1 else 0):
            src = partial_gradients.offset_by(group * block_count * size)
            self.add_rows(src, block_count, size, size, dst.offset_by(group * size), concurrent=group > 0)

    def add_depthwise_weight_gradient(
        self, x: KernelInput, dy: TensorView, window: Window, dst: BufferOffset, workspace: ArenaAllocator
    ) -> None:
        size = window.taps * dy.channels
        grid = blocking.make_weight_gradient_grid(dy.pixel_count, dy.channels, dy.pixel_count, window.taps)
        partial_gradients = workspace.reserve(grid.row_block_count * size)
        arguments = window_reductions.DepthwiseWeightGradientArguments(
            grid, x=make_input(x, dy.shape, window), dy=make_matrix(dy), dw=partial_gradients
        )
        self._table.append(window_reductions.compute_depthwise_weight_gradient, arguments)
        self.add_rows(partial_gradients, grid.row_block_count, size, size, dst)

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
        grid = blocking.make_pixel_grid(y.tensor.pixel_count, y.tensor.channels)
        arguments = window_reductions.ForwardArguments(
            grid,
            x=make_input(x, y.tensor.shape, window),
            weights=weights or NULL_OFFSET,
            y=make_output(y, grid, bias),
            argmax_indices=make_matrix(argmax_indices),
            identity=get_identity(reduction),
        )
        kernel = window_reductions.ARGMAX_KERNEL if argmax_indices else window_reductions.FORWARD_KERNELS[reduction]
        self._table.append(kernel, arguments, estimate_memory_work(x.tensor, y.tensor))

    def max_pool_with_indices(
        self, x: KernelInput, y: TensorView, window: Window, argmax_indices: TensorView, reduction: int = REDUCE_MAX
    ) -> None:
        self.reduce_windows(x, KernelOutput(y), window, reduction, argmax_indices=argmax_indices)

    def reduce_windows_backward(
        self,
        dy: TensorView,
        dx: KernelOutput,
        window: Window,
        reduction: int,
        argmax_indices: TensorView | None = None,
        weights: BufferOffset | None = None,
        bias: BufferOffset | None = None,
        concurrent: bool = False,
    ) -> None:
        grid = blocking.make_pixel_grid(dx.tensor.pixel_count, dx.tensor.channels)
        arguments = window_reductions.BackwardArguments(
            grid,
            dy=make_matrix(dy),
            geometry=make_geometry(dx.tensor.shape, dy.shape, window),
            weights=weights or NULL_OFFSET,
            argmax_indices=make_matrix(argmax_indices),
            dx=make_output(dx, grid, bias),
        )
        work = estimate_memory_work(dy, dx.tensor)
        self._table.append(window_reductions.BACKWARD_KERNELS[reduction], arguments, work, concurrent)

    def copy(self, x: KernelInput, y: KernelOutput, factor: float = 1.0) -> None:
        grid = blocking.make_streaming_grid(y.tensor.pixel_count, y.tensor.channels)
        arguments = elementwise.CopyArguments(grid, make_input(x, y.tensor.shape), make_output(y, grid, factor=factor))
        self._table.append(elementwise.copy, arguments, estimate_memory_work(x.tensor, y.tensor))

    def copy_to_nchw(self, x: KernelInput, dst: BufferOffset, pitch: int = 0, is_non_temporal: bool = False) -> None:
        """Copy `x` to `dst` in N×C×H×W order. `pitch` is from one channel to the next, and defaults to H · W."""
        (batch, channels, height, width), work = x.tensor.shape, estimate_memory_work(x.tensor, x.tensor)
        grid = transposition.make_transposition_grid(batch, channels, height * width)
        y = Matrix(dst, pitch or height * width)
        arguments = transposition.CopyToNchwArguments(grid, make_input(x, x.tensor.shape), y, is_non_temporal)
        self._table.append(transposition.copy_to_nchw, arguments, work * (_UNCACHED_COST if is_non_temporal else 1))

    def flatten(self, x: KernelInput, dst: BufferOffset) -> KernelInput:
        batch, size = x.tensor.shape[0], prod(x.tensor.shape[1:])
        if size == x.tensor.channels:
            return x
        self.copy_to_nchw(x, dst)
        return KernelInput(TensorView(dst, (batch, size, 1, 1), size))

    def unflatten(self, flat: BufferOffset, y: KernelOutput, workspace: ArenaAllocator) -> None:
        batch, channels, height, width = y.tensor.shape
        # With its channels and pixels exchanged, an N×C×H×W array is channels-last, and the reverse.
        transposed = TensorView(flat, (batch, height * width, channels, 1), height * width)
        channels_last = TensorView(workspace.reserve(prod(y.tensor.shape)), y.tensor.shape, channels)
        self.copy_to_nchw(KernelInput(transposed), channels_last.start)
        self.copy(KernelInput(channels_last), y)

    def fill_zeros(self, tensor: TensorView) -> None:
        grid = blocking.make_pixel_grid(tensor.pixel_count, tensor.channels)
        arguments = elementwise.FillZerosArguments(grid, make_matrix(tensor))
        self._table.append(elementwise.fill_zeros, arguments, estimate_memory_work(tensor, tensor))

    def compute_batch_statistics(self, x: KernelInput, eps: float, dst: BufferOffset) -> None:
        tensor, moments = x.tensor, dst.offset_by(COEFFICIENT_ROW_COUNT * x.tensor.channels)
        grid = blocking.make_pixel_grid(tensor.pixel_count, tensor.channels)._replace(block_rows=MOMENT_BLOCK_ROWS)
        arguments = batch_statistics.MomentsArguments(grid, make_matrix(tensor), moments)
        self._table.append(batch_statistics.compute_moments, arguments, estimate_memory_work(tensor, tensor))
        merge_arguments = batch_statistics.MergeMomentsArguments(
            blocking.make_channel_grid(tensor.channels),
            moments=moments,
            pixel_count=tensor.pixel_count,
            pixels_per_block=grid.block_rows,
            eps=eps,
            coefficients=x.coefficients,
            dst=dst,
        )
        self._table.append(batch_statistics.merge_moments, merge_arguments)

    def add_fused_gradients(
        self, x: KernelInput, sums: PartialSums, gradients: list[BufferOffset | None], dx: TensorView | None
    ) -> None:
        assert x.coefficients
        channels = x.tensor.channels
        for row, dst in enumerate(gradients):
            if dst:
                src, pitch = sums.start.offset_by(row * channels), PARTIAL_SUM_ROW_COUNT * channels
                scale = None if row else x.coefficients.offset_by(INVERSE_STD_ROW * channels)
                self.add_rows(src, sums.block_count, channels, pitch, dst, scale=scale, concurrent=any(gradients[:row]))
        if dx:
            gradient_coefficients = sums.allocator.reserve(COEFFICIENT_ROW_COUNT * channels)
            arguments = batch_statistics.StatisticsGradientArguments(
                blocking.make_channel_grid(channels),
                partial_sums=sums.start,
                block_count=sums.block_count,
                pixel_count=x.tensor.pixel_count,
                coefficients=x.coefficients,
                dst=gradient_coefficients,
            )
            self._table.append(batch_statistics.compute_statistics_gradient, arguments)
            self.copy(KernelInput(x.tensor, gradient_coefficients, channels), KernelOutput(dx, accumulate=True))

    def add_rows(
        self,
        src: BufferOffset,
        rows: int,
        columns: int,
        pitch: int,
        dst: BufferOffset,
        *,
        concurrent: bool = False,
        scale: BufferOffset | None = None,
    ) -> None:
        grid = TaskGrid(rows, columns, block_rows=rows, block_columns=256 if rows > 256 else 2048)
        arguments = elementwise.AddRowsArguments(grid, Matrix(src, pitch), scale or NULL_OFFSET, dst)
        self._table.append(elementwise.add_rows, arguments, concurrent=concurrent)


def _make_col2im_arguments(
    columns: TensorView, dx: KernelOutput, window: Window, bias: BufferOffset | None, block_lines: int
) -> convolution.Col2imLinesArguments:
    batch, channels, height, _ = dx.tensor.shape
    grid, geometry = (
        TaskGrid(batch * height, channels, block_lines, channels),
        make_geometry(dx.tensor.shape, columns.shape, window),
    )
    return convolution.Col2imLinesArguments(grid, make_matrix(columns), geometry, make_output(dx, grid, bias))


def estimate_memory_work(source: TensorView, destination: TensorView) -> int:
    return ELEMENT_COST * (prod(source.shape) + prod(destination.shape))

"""A plan's operations, as launches of the GPU's kernels."""

from dataclasses import dataclass
from functools import lru_cache
from math import ceil, prod
from typing import Any, NamedTuple

import numpy as np

from ...arrays import Array, Shape
from ..memory import ArenaAllocator, BufferOffset, TensorView
from ..operands import (
    COEFFICIENT_ROW_COUNT,
    PARTIAL_SUM_ROW_COUNT,
    REDUCE_MAX,
    REDUCE_MEAN,
    REDUCE_WEIGHTED,
    KernelInput,
    KernelOutput,
    PartialSums,
)
from ..protocol import Program
from ..window import POINTWISE_WINDOW, Window
from . import kernels
from .context import GpuContext
from .kernels import THREADS
from .launching import MAIN_BRANCH, SIDE_BRANCH, LaunchList
from .packing import pad_to_vector
from .tiling import choose_tiling

_REDUCTION_NAMES = {REDUCE_MAX: "MAX", REDUCE_MEAN: "MEAN", REDUCE_WEIGHTED: "WEIGHTED"}
_MAX_LANES = 16
_MAX_PIXELS_PER_THREAD = 8
_SUMMED_ROWS_PER_THREAD = 32
_MAX_SINGLE_PASS_ROWS = 2048  # that one block sums
_MOMENTS_SIZE = 4  # float32 elements that hold one channel's two float64 sums


class _Grid(NamedTuple):
    """The blocks of a kernel that uses `ThreadRange`."""

    arguments: dict[str, int]
    row_block_count: int
    block_count: int


class GpuProgram(Program):
    def __init__(self, gpu: GpuContext) -> None:
        self._launches, self._sm_count = LaunchList(gpu), gpu.sm_count

    def run(self, addresses: Array) -> None:
        self._launches.run(addresses)

    def convolve(
        self,
        x: KernelInput,
        y: KernelOutput,
        window: Window,
        groups: int,
        weights: BufferOffset,
        bias: BufferOffset | None = None,
    ) -> None:
        rows, filters, is_vectorized = y.tensor.pixel_count, y.tensor.channels // groups, _can_vectorize(x, groups)
        terms = x.tensor.channels // groups * window.taps
        tile, split_count, split_size = choose_tiling(rows, filters, terms, groups, is_vectorized, self._sm_count)
        arguments = _get_gemm_arguments(x, y.tensor, window, groups, split_size)
        arguments |= {"weights": weights, "weights_pitch": pad_to_vector(filters)}
        kernel = kernels.get_gemm_kernel("convolve", tile, is_vectorized)
        block_count = tile.count_blocks(rows, filters) * groups * split_count
        if split_count == 1:
            self._launches.add(
                kernel, block_count, arguments | y.make_arguments(ceil(rows / tile.rows)) | {"bias": bias}
            )
            return
        workspace = self._launches.reserve_workspace(split_count * rows * y.tensor.channels)
        partial_sums = TensorView(workspace, y.tensor.shape, y.tensor.channels)
        self._launches.add(kernel, block_count, arguments | KernelOutput(partial_sums).make_arguments(0))
        self._map_pixels("ADD_SPLITS", KernelInput(partial_sums), y, split_count=split_count, bias=bias)

    def convolve_winograd(
        self, x: KernelInput, y: KernelOutput, window: Window, weights: BufferOffset, bias: BufferOffset | None = None
    ) -> None:
        """The GPU has no Winograd kernels, so this is a direct convolution."""
        self.convolve(x, y, window, 1, weights, bias)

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
        filter_size, filters = x.tensor.channels // groups * window.taps, dy.channels // groups
        is_vectorized, size = _can_vectorize(x, groups), filter_size * dy.channels
        tile, split_count, split_size = choose_tiling(
            filter_size, filters, dy.pixel_count, groups, is_vectorized, self._sm_count
        )
        result = dst if split_count == 1 else self._launches.reserve_workspace(split_count * size, SIDE_BRANCH)
        arguments = _get_gemm_arguments(x, dy, window, groups, split_size)
        arguments |= {"dy": dy.start, "dy_pitch": dy.pitch, "dst": result, "accumulate": split_count == 1}
        block_count = tile.count_blocks(filter_size, filters) * groups * split_count
        kernel = kernels.get_gemm_kernel("weight_gradient", tile, is_vectorized)
        self._launches.add(kernel, block_count, arguments, SIDE_BRANCH)
        if split_count > 1:
            self.add_rows(result, split_count, size, size, dst)

    def add_depthwise_weight_gradient(
        self, x: KernelInput, dy: TensorView, window: Window, dst: BufferOffset, workspace: ArenaAllocator
    ) -> None:
        grid, size = _make_grid(dy.pixel_count, dy.channels, _SUMMED_ROWS_PER_THREAD), window.taps * dy.channels
        partial_sums = self._launches.reserve_workspace(grid.row_block_count * size, SIDE_BRANCH)
        arguments = _get_window_arguments(x, dy, window) | grid.arguments
        arguments |= {"dy": dy.start, "dy_pitch": dy.pitch, "dst": partial_sums}
        self._launches.add(
            kernels.get_reduction_kernel("depthwise_gradient"), grid.block_count * window.taps, arguments, SIDE_BRANCH
        )
        self.add_rows(partial_sums, grid.row_block_count, size, size, dst)

    def reduce_windows(
        self,
        x: KernelInput,
        y: KernelOutput,
        window: Window,
        reduction: int,
        weights: BufferOffset | None = None,
        bias: BufferOffset | None = None,
    ) -> None:
        is_global = window.kernel == x.tensor.shape[2:] and not any(window.pad)
        if reduction == REDUCE_MEAN and is_global and not (y.accumulate or y.forward_input or bias):
            grid = _make_grid(window.taps, x.tensor.channels)
            arguments = _get_input_arguments(x) | grid.arguments | {"rows": x.tensor.pixel_count}
            arguments |= {"dst": y.tensor.start, "dst_pitch": y.tensor.pitch}
            self._launches.add(
                kernels.get_reduction_kernel("pool_global_mean"), y.tensor.pixel_count * grid.block_count, arguments
            )
        else:
            self._map_pixels(f"POOL_{_REDUCTION_NAMES[reduction]}", x, y, window, weights=weights, bias=bias)

    def max_pool_with_indices(self, x: KernelInput, y: TensorView, window: Window, argmax_indices: TensorView) -> None:
        self._map_pixels("POOL_MAX", x, KernelOutput(y), window, **_get_argmax_arguments(argmax_indices))

    def reduce_windows_backward(
        self,
        dy: TensorView,
        dx: KernelOutput,
        window: Window,
        reduction: int,
        argmax_indices: TensorView | None = None,
        weights: BufferOffset | None = None,
        bias: BufferOffset | None = None,
    ) -> None:
        operation = f"GATHER_{_REDUCTION_NAMES[reduction]}"
        self._map_pixels(
            operation, KernelInput(dy), dx, window, weights=weights, bias=bias, **_get_argmax_arguments(argmax_indices)
        )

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
        # The columns run over (group, ky, kx, channel).
        shape = (dy.shape[0], dx.tensor.channels * window.taps, *dy.shape[2:])
        columns = TensorView(
            workspace.reserve(dy.pixel_count * pad_to_vector(shape[1])), shape, pad_to_vector(shape[1])
        )
        self.convolve(KernelInput(dy), KernelOutput(columns), POINTWISE_WINDOW, groups, weights)
        self._map_pixels(
            "GATHER_COLUMNS", KernelInput(columns), dx, window, channels=dx.tensor.channels // groups, bias=bias
        )

    def copy(self, x: KernelInput, y: KernelOutput, factor: float = 1.0) -> None:
        self._map_pixels("COPY", x, y, factor=factor)

    def flatten(self, x: KernelInput, dst: BufferOffset) -> KernelInput:
        if x.tensor.pixel_count == x.tensor.shape[0]:
            return x
        flat = TensorView(dst, (x.tensor.shape[0], size := prod(x.tensor.shape[1:]), 1, 1), size)
        self._map_pixels("FLATTEN", x, KernelOutput(flat))
        return KernelInput(flat)

    def unflatten(self, flat: BufferOffset, y: KernelOutput, workspace: ArenaAllocator) -> None:
        self._map_pixels("UNFLATTEN", KernelInput(TensorView(flat, y.tensor.shape, 0)), y)

    def fill_zeros(self, tensor: TensorView) -> None:
        self._map_pixels("FILL_ZEROS", KernelInput(tensor), KernelOutput(tensor))

    def compute_batch_statistics(self, x: KernelInput, eps: float, dst: BufferOffset) -> None:
        tensor = x.tensor
        grid = _make_grid(
            tensor.pixel_count, tensor.channels, self._get_rows_per_thread(tensor, _SUMMED_ROWS_PER_THREAD, 2)
        )
        moments = self._launches.reserve_workspace(
            grid.row_block_count * pad_to_vector(tensor.channels) * _MOMENTS_SIZE
        )
        arguments = {"src": tensor.start, "src_pitch": tensor.pitch, "moments": moments}
        self._launches.add(
            kernels.get_reduction_kernel("compute_moments"), grid.block_count, arguments | grid.arguments
        )
        self._reduce_by_channel(
            kernels.get_reduction_kernel("normalise"), x, grid.row_block_count, moments=moments, dst=dst, eps=eps
        )

    def add_fused_gradients(
        self, x: KernelInput, sums: PartialSums, gradients: list[BufferOffset | None], dx: TensorView | None
    ) -> None:
        channels, pitch = x.tensor.channels, PARTIAL_SUM_ROW_COUNT * x.tensor.channels
        correction = dx and sums.allocator.reserve(COEFFICIENT_ROW_COUNT * channels)
        source, rows, pitch = self._reduce_rows(sums.start, sums.block_count, pitch, pitch, MAIN_BRANCH)
        outputs = dict(zip(("scale_gradient", "bias_gradient", "slope_gradient"), gradients), dst=correction)
        self._reduce_by_channel(
            kernels.get_reduction_kernel("reduce_fused_gradients"), x, rows, src=source, src_pitch=pitch, **outputs
        )
        if dx:
            self.copy(KernelInput(x.tensor, correction, channels), KernelOutput(dx, accumulate=True))

    def add_rows(
        self, src: BufferOffset, rows: int, columns: int, pitch: int, dst: BufferOffset, *, concurrent: bool = False
    ) -> None:
        # `dst` is a parameter's gradient, and no later launch overwrites `src`.
        src, rows, pitch = self._reduce_rows(src, rows, columns, pitch, SIDE_BRANCH)
        grid, arguments = _make_grid(rows, columns), {"src": src, "src_pitch": pitch, "dst": dst, "accumulate": True}
        self._launches.add(
            kernels.get_reduction_kernel("add_rows"), grid.block_count, arguments | grid.arguments, SIDE_BRANCH
        )

    def _reduce_rows(
        self, src: BufferOffset, rows: int, columns: int, pitch: int, branch: int
    ) -> tuple[BufferOffset, int, int]:
        """Sum blocks of rows until one block can sum the rest. Return the remaining matrix, its rows and its pitch."""
        while rows > _MAX_SINGLE_PASS_ROWS:
            grid, dst_pitch = _make_grid(rows, columns, _SUMMED_ROWS_PER_THREAD), pad_to_vector(columns)
            offset = pad_to_vector(src.offset + rows * pitch) if src.buffer == branch else 0
            dst = self._launches.reserve_workspace(offset + grid.row_block_count * dst_pitch, branch).offset_by(offset)
            arguments = {"src": src, "src_pitch": pitch, "dst": dst, "dst_pitch": dst_pitch}
            self._launches.add(
                kernels.get_reduction_kernel("add_rows"), grid.block_count, arguments | grid.arguments, branch
            )
            src, rows, pitch = dst, grid.row_block_count, dst_pitch
        return src, rows, pitch

    def _reduce_by_channel(self, kernel: kernels.Kernel, x: KernelInput, rows: int, **arguments: Any) -> None:
        grid = _make_grid(rows, x.tensor.channels)
        arguments |= {"coefficients": x.coefficients, "sample_count": x.tensor.pixel_count}
        self._launches.add(kernel, grid.block_count, arguments | grid.arguments)

    def _map_pixels(
        self, operation: str, x: KernelInput, y: KernelOutput, window: Window = POINTWISE_WINDOW, **arguments: Any
    ) -> None:
        grid = _make_grid(
            y.tensor.pixel_count, y.tensor.channels, self._get_rows_per_thread(y.tensor, _MAX_PIXELS_PER_THREAD, 8)
        )
        arguments = (
            _get_window_arguments(x, y.tensor, window)
            | grid.arguments
            | y.make_arguments(grid.row_block_count)
            | arguments
        )
        self._launches.add(
            kernels.get_pixel_kernel(operation, "forward_input" in arguments), grid.block_count, arguments
        )

    def _get_rows_per_thread(self, tensor: TensorView, maximum: int, blocks_per_sm: int) -> int:
        return min(
            max(tensor.pixel_count * tensor.channels // (4 * THREADS * blocks_per_sm * self._sm_count), 1), maximum
        )


def _make_grid(rows: int, columns: int, rows_per_thread: int | None = None) -> _Grid:
    """Each thread takes four columns of `rows_per_thread` rows. Without that, one block takes all the rows."""
    if rows_per_thread:
        max_lanes = max(_MAX_LANES, THREADS >> (rows - 1).bit_length())
    else:  # Few lanes make many blocks, and leave each thread about four rows.
        max_lanes = min(max(4 * THREADS >> (rows - 1).bit_length(), 2), THREADS)
    lane_count = min(1 << (ceil(columns / 4) - 1).bit_length(), max_lanes)
    block_rows = THREADS // lane_count * rows_per_thread if rows_per_thread else rows
    arguments = {"rows": rows, "columns": columns, "lane_count": lane_count, "block_rows": block_rows}
    row_block_count = ceil(rows / block_rows)
    return _Grid(arguments, row_block_count, row_block_count * ceil(columns / (4 * lane_count)))


def _can_vectorize(x: KernelInput, groups: int) -> bool:
    """Return whether every four channels start at a multiple of 16 bytes, as each buffer does."""
    coefficient_offset = x.coefficients.offset if x.coefficients else 0
    sizes = (
        x.tensor.start.offset,
        x.tensor.pitch,
        x.tensor.channels // groups,
        x.coefficient_pitch,
        coefficient_offset,
    )
    return not any(size % 4 for size in sizes)


def _get_input_arguments(x: KernelInput) -> dict[str, Any]:
    return {"src": x.tensor.start, "src_pitch": x.tensor.pitch, **x.get_fusion_arguments()}


def _get_window_arguments(x: KernelInput, result: TensorView, window: Window) -> dict[str, Any]:
    arguments = _get_input_arguments(x)
    for name in ("kernel", "stride", "pad", "dilation"):
        arguments[f"{name}_h"], arguments[f"{name}_w"] = getattr(window, name)
    return arguments | dict(zip(("height", "width", "out_height", "out_width"), x.tensor.shape[2:] + result.shape[2:]))


def _get_gemm_arguments(
    x: KernelInput, result: TensorView, window: Window, groups: int, split_size: int
) -> dict[str, Any]:
    sizes = {"rows": result.pixel_count, "columns": result.channels // groups, "channels": x.tensor.channels // groups}
    return _get_window_arguments(x, result, window) | sizes | {"groups": groups, "split_size": split_size}


def _get_argmax_arguments(indices: TensorView | None) -> dict[str, Any]:
    return {"argmax_indices": indices.start, "argmax_pitch": indices.pitch} if indices else {}


@dataclass(frozen=True)
class FusedEvaluator:
    """Computes a fused operation's unstored output from its input and coefficients, rounding as the kernels do."""

    gpu: GpuContext
    activation: int
    clip_max: float

    def __call__(self, tensor: Array, coefficients: Array) -> Array:
        gpu, result = self.gpu, self.gpu.allocate(tensor.size)
        program = _build_fused_program(self, tensor.shape, tensor.strides[3] // 4)
        program.run(np.array([*map(gpu.get_address, (tensor, result, coefficients))]))
        return gpu.view_tensor(TensorView(BufferOffset(1), tensor.shape, tensor.shape[1]).as_array(), result)


@lru_cache(1024)
def _build_fused_program(evaluator: FusedEvaluator, shape: Shape, pitch: int) -> GpuProgram:
    program = GpuProgram(evaluator.gpu)
    source = KernelInput(
        TensorView(BufferOffset(0), shape, pitch), BufferOffset(2), shape[1], evaluator.activation, evaluator.clip_max
    )
    program.copy(source, KernelOutput(TensorView(BufferOffset(1), shape, shape[1])))
    return program

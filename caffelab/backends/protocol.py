"""The interface that the CPU and GPU backends implement. The compiler and the runtime use nothing else of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import DTypeLike

from ..arrays import Array, Shape
from .elementwise import ElementwiseCall
from .memory import ArenaAllocator, ArrayView, BufferOffset, TensorView
from .operands import (
    Attention,
    AxisTable,
    Formula,
    KernelInput,
    KernelOutput,
    PartialSums,
    RowNormalization,
    RowPattern,
)
from .window import Window

PackedWeights = Array | ElementwiseCall  # `Device.prepare_constants` turns either into an array.


class Program(Protocol):
    """A sequence of kernel calls, recorded once and run many times. Its operations append to it.

    `x` and `y` are an operation's input and output, and `dx` and `dy` their gradients. `weights` is a result of
    `WeightPacking`. `workspace` allocates temporary memory.
    """

    def run(self, addresses: Array) -> None:
        """Run the kernels. `addresses` has the `Device.get_address` of each buffer, followed by a 0."""

    def compile(self) -> None:
        """Do now any compilation that the first `run` would do. No operation may follow."""
        return

    def overlap_next_kernel(self) -> None:
        """Let the next kernel start before the last operation ends. Neither may write what the other accesses."""
        return

    def convolve(
        self,
        x: KernelInput,
        y: KernelOutput,
        window: Window,
        groups: int,
        weights: BufferOffset,
        bias: BufferOffset | None = None,
    ) -> None:
        """Convolve `x` with `weights` from `pack_forward`, `pack_matmul` or `pack_flipped`, and add `bias`."""

    def convolve_winograd(
        self, x: KernelInput, y: KernelOutput, window: Window, weights: BufferOffset, bias: BufferOffset | None = None
    ) -> None:
        """As `convolve`, with `weights` from `pack_winograd` or `pack_flipped_winograd`."""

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
        """Compute dx = col2im(dy · weights) + bias, with `weights` from `pack_transposed`."""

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
        """Add a convolution's weight gradient to `dst`, which is filters × kh × kw × channels."""

    def add_depthwise_weight_gradient(
        self, x: KernelInput, dy: TensorView, window: Window, dst: BufferOffset, workspace: ArenaAllocator
    ) -> None:
        """Add a depthwise convolution's weight gradient to `dst`, which is kh × kw × channels."""

    def reduce_windows(
        self,
        x: KernelInput,
        y: KernelOutput,
        window: Window,
        reduction: int,
        weights: BufferOffset | None = None,
        bias: BufferOffset | None = None,
    ) -> None:
        """Pool with REDUCE_MAX or REDUCE_MEAN, or convolve with REDUCE_WEIGHTED and `weights` from `pack_depthwise`."""

    def max_pool_with_indices(self, x: KernelInput, y: TensorView, window: Window, argmax_indices: TensorView) -> None:
        """Max-pool `x`, and write each maximum's index in its window to `argmax_indices`, as a float."""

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
        """Compute the input gradient of `reduce_windows`. REDUCE_MAX needs `argmax_indices`."""

    def copy(self, x: KernelInput, y: KernelOutput, factor: float = 1.0) -> None:
        """Compute y = factor · x."""

    def flatten(self, x: KernelInput, dst: BufferOffset) -> KernelInput:
        """Return `x` as N × (C·H·W) × 1 × 1, in (channel, y, x) order. It is copied to `dst` unless H = W = 1."""

    def unflatten(self, flat: BufferOffset, y: KernelOutput, workspace: ArenaAllocator) -> None:
        """Copy the contiguous N×C×H×W array at `flat` to `y`."""

    def fill_zeros(self, tensor: TensorView) -> None:
        """Set every element of `tensor` to 0."""

    def compute_batch_statistics(self, x: KernelInput, eps: float, dst: BufferOffset) -> None:
        """Write `x`'s coefficients to `dst`, normalised by the mean and variance (plus `eps`) of `x.tensor`.

        For each channel, `dst` has COEFFICIENT_ROW_COUNT floats, and two more for each MOMENT_BLOCK_ROWS pixels.
        """

    def add_fused_gradients(
        self, x: KernelInput, sums: PartialSums, gradients: list[BufferOffset | None], dx: TensorView | None
    ) -> None:
        """Add `sums` to the `gradients` of the scale, bias and slope of `x`'s fused operation. None skips one.

        With `dx`, also add to it the gradient that reaches `x` through the batch statistics.
        """

    def add_rows(
        self, src: BufferOffset, rows: int, columns: int, pitch: int, dst: BufferOffset, *, concurrent: bool = False
    ) -> None:
        """Add the sum of the rows of the matrix `src` to `dst`. With `concurrent`, it may overlap the previous call."""


class StridedProgram(Program, Protocol):
    """The further operations of a device that `has_strided_kernels`. On any other, their layers run reference code."""

    def fuse_temporaries(self, count_references: Callable[[BufferOffset], int]) -> "StridedProgram":
        """Return a program that computes the same bits in the tensors that must be kept, and may store no others.

        `count_references` returns how often kernels address the block of memory that holds an offset, or 0 to keep it.
        """

    def list_references(self, buffer: int) -> tuple[Array, Array]:
        """Return each offset in `buffer` that a kernel is given, and that kernel's stage. Stages run in order."""

    def relocate(self, buffer: int, offsets: Array) -> Program:
        """Return a copy that can only be run, with `offsets` in place of those from `list_references`."""

    def extend(self, other: Program) -> None:
        """Append the kernels of `other`."""

    def copy_strided(self, source: ArrayView, target: ArrayView, accumulate: bool = False) -> None:
        """Copy or add `source` to `target`, which has the same shape."""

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
        """As `convolve`, with `weights` from `pack_narrow_groups`. With `is_transposed`, compute its input gradient
        from the output gradient `x`, with `weights` from `pack_flipped_narrow_groups`."""

    def add_narrow_group_weight_gradient(
        self, x: KernelInput, dy: TensorView, window: Window, groups: int, dst: BufferOffset, workspace: ArenaAllocator
    ) -> None:
        """As `add_depthwise_weight_gradient` for groups of one channel, and otherwise as `add_weight_gradient`."""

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
        """Compute y = factor · (x + operand, x · operand, x / operand or operand), as `operation` says.

        `operand` is broadcast by `pattern`. It may have a fused operation only if the pattern has no repeats. In a
        sum whose `operand` has a row for each sample, `x` may have a gate. With `is_forward`, `y` reuses no memory
        of an earlier operation and has no `forward_input`, so this may run in the tasks of the operation before it.
        """

    def sum_repeats(
        self, x: KernelInput, weights: TensorView | None, pattern: RowPattern, y: KernelOutput, factor: float = 1.0
    ) -> None:
        """Compute each row of `y` as factor · the sum of x · weights over the rows to which `pattern` broadcasts it."""

    def max_pool_with_indices(
        self, x: KernelInput, y: TensorView, window: Window, argmax_indices: TensorView, reduction: int = ...
    ) -> None:
        """As in `Program`, where `reduction` is REDUCE_MAX or REDUCE_UNBOUNDED_MAX."""

    def sum_columns(self, x: TensorView, weights: TensorView | None, y: KernelOutput, factor: float) -> None:
        """Compute the one column of `y`, which has no fused operation, as factor · each row's sum of x · weights."""

    def resample(self, x: TensorView, table: AxisTable, inner_rows: int, y: KernelOutput) -> None:
        """Filter `x` along the axis whose indices are `inner_rows` rows apart. `y` has no fused operation."""

    def normalize_rows(self, norm: RowNormalization, bias: BufferOffset | None, y: TensorView) -> None:
        """Compute y = norm + bias."""

    def normalize_rows_backward(
        self,
        norm: RowNormalization,
        dy: TensorView,
        dx: KernelOutput,
        gradients: list[BufferOffset | None],
        workspace: ArenaAllocator,
    ) -> None:
        """Compute `dx`, and add to the `gradients` of the scale and the bias. None skips one."""

    def compute_softmax(self, x: TensorView, y: TensorView, is_log: bool) -> None:
        """Compute the softmax of each row or, with `is_log`, its logarithm."""

    def compute_softmax_backward(self, y: TensorView, dy: TensorView, dx: KernelOutput, is_log: bool) -> None:
        """Compute the input gradient of `compute_softmax`."""

    def compute_attention(self, attention: Attention) -> None:
        """Compute `attention.y` and `attention.statistics`."""

    def compute_attention_backward(
        self,
        attention: Attention,
        dy: ArrayView,
        gradients: Sequence[tuple[ArrayView, bool] | None],
        score_gradient: TensorView | None,
        workspace: ArenaAllocator,
    ) -> None:
        """Store or add, as their flags say, the disjoint `gradients` of the queries, keys and values. None skips one.

        The pitch of `score_gradient`, which has a row for each query, is a multiple of 16.
        """

    def multiply_batches(self, a: ArrayView, b: ArrayView, c: ArrayView, scale: float, accumulate: bool) -> None:
        """Compute c (+)= scale · a @ b. All have the same leading axes, and a unit stride on one of the last two."""


class WeightPacking(Protocol):
    """Reorders `weights`, of shape filters × channels per group × kh × kw, into the layouts that kernels read."""

    def pack_forward(self, groups: int, weights: Array) -> PackedWeights:
        """For a convolution's forward pass."""

    def pack_matmul(self, groups: int, weights: Array) -> PackedWeights:
        """As `pack_forward`, for an outputs × inputs matrix."""

    def pack_flipped(self, groups: int, weights: Array) -> PackedWeights:
        """For the input gradient at stride 1, which is a convolution of the output gradient."""

    def pack_transposed(self, groups: int, weights: Array) -> PackedWeights:
        """For `Program.convolve_transposed`."""

    def pack_depthwise(self, groups: int, weights: Array) -> PackedWeights:
        """For REDUCE_WEIGHTED: taps × channels."""

    def pack_narrow_groups(self, groups: int, weights: Array) -> PackedWeights:
        """As `pack_forward`, for `StridedProgram.convolve_narrow_groups`."""

    def pack_flipped_narrow_groups(self, groups: int, weights: Array) -> PackedWeights:
        """As `pack_flipped`, for `StridedProgram.convolve_narrow_groups`."""

    def pack_winograd(self, groups: int, weights: Array) -> PackedWeights:
        """As `pack_forward`, for `Program.convolve_winograd`."""

    def pack_flipped_winograd(self, groups: int, weights: Array) -> PackedWeights:
        """As `pack_flipped`, for `Program.convolve_winograd`."""


class AlgorithmSelection(Protocol):
    """Chooses among convolution algorithms, from shapes alone."""

    def prefers_winograd(self, window: Window, groups: int, channels: int, output_shape: Shape, /) -> bool:
        """Return whether Winograd's algorithm applies to `channels` input channels, and is the fastest."""

    def prefers_narrow_groups(self, window: Window, group_size: int, /) -> bool:
        """Return whether `convolve_narrow_groups` applies to groups of `group_size` channels and as many filters."""

    def prefers_wide_groups(self, window: Window, group_size: int, is_gradient: bool, /) -> bool:
        """As `prefers_narrow_groups`, but only for the output or, with `is_gradient`, for the input gradient."""

    def prefers_col2im(self, window: Window, groups: int, input_shape: Shape, output_shape: Shape, /) -> bool:
        """Return whether `convolve_transposed` computes the input gradient faster than flipped weights do."""

    def prefers_packed_product(self, row_count: int, weight_count: int, /) -> bool:
        """Return whether `convolve` suits an InnerProduct better than BLAS, which does not copy the weights."""


class HostFusedEvaluator(ABC):
    """The CPU's result of `Device.create_fused_evaluator`, which can also write to a given array."""

    @abstractmethod
    def __call__(self, x: Array, coefficients: Array, gate: Array | None = None, out: Array | None = None) -> Array:
        """Return the fused operation of the channels-last `x`, in the contiguous array `out` if that is given.

        `gate` is a further factor for each sample and channel.
        """


class Device(Protocol):
    """A backend bound to one processor. As a context manager, it makes that processor current for array code."""

    name: str  # "cpu" or "gpu:0"
    xp: Any  # the array module: NumPy or CuPy
    transferred_bytes: int  # between this device and the host, in total
    has_strided_kernels: bool  # whether its programs are `StridedProgram`s, and apply a `Formula`

    @property
    def packing(self) -> WeightPacking: ...

    @property
    def algorithms(self) -> AlgorithmSelection: ...

    def __enter__(self) -> None: ...

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object, /) -> None: ...

    def __repr__(self) -> str:
        return self.name

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def describe(self) -> str:
        """Return the processor's name, for messages."""

    def create_program(self) -> Program:
        """Return an empty program."""

    def create_fused_evaluator(
        self, activation: int, clip_max: float, formula: Formula | None, channel_axis: int
    ) -> Callable[[Array, Array], Array]:
        """Return a function of (x, coefficients) that computes the fused operation, rounding as the kernels do.

        Unless the device `has_strided_kernels`, x is N×C×H×W and its `channel_axis` is C.
        """

    def check_memory(self, size: int, description: str, /) -> None:
        """Raise CaffeLabError, starting with `description`, if a pass cannot have `size` bytes in total."""

    def allocate(self, count: int, dtype: DTypeLike = np.float32) -> Array:
        """Return an uninitialised array of `count` elements, aligned for the kernels."""

    def view_tensor(self, view: ArrayView, buffer: Array, /) -> Array:
        """Return `view` as a strided view of `buffer`."""

    def get_address(self, array: Array, /) -> int:
        """Return the address of `array`, in units of 4 bytes."""

    def to_device(self, array: Array) -> Array:
        """Return an immutable `array` on this device. A copy is cached for as long as `array` lives."""

    def copy_to_device(self, array: Array, dtype: np.dtype) -> Array:
        """Return a new copy of `array` on this device, in `dtype`. Raise TypeError if the cast changes its kind."""

    def download(self, array: Array, /) -> Array:
        """Return this device's `array` as a NumPy array."""

    def download_cached(self, array: Array, /) -> Array:
        """As `download`, for an immutable `array`. A copy is cached for as long as `array` lives."""

    def clear_copy_cache(self, uploads: bool = True) -> None:
        """Drop the cached downloads and, with `uploads`, the cached uploads."""

    def copy_into(self, destination: Array, values: Array, /, is_streamed: bool = False) -> None:
        """Copy `values`, from any device, into this device's `destination`. Either may be channels-last.

        `is_streamed` is a hint that `destination` is not in the cache, and that no kernel reads it next.
        """

    def prepare_constants(self, sources: Sequence[PackedWeights]) -> list[Array]:
        """Return each of `sources` as a contiguous float32 array on this device."""

    def map_elementwise(self, calls: Sequence[ElementwiseCall]) -> list[Any]:
        """Return the outputs of each of `calls`, whose arrays must be on this device."""

    def synchronize(self) -> None:
        """Wait until all queued work has finished."""


DeviceLookup = Callable[[Array], Device]  # returns the device that holds an array

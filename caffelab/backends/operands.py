"""The inputs and outputs of kernels, and the elementwise operation that every kernel can fuse into them.

The fused operation is `activation((x - mean) · scale + bias)`. Its coefficients are a matrix with a column for each
channel. A kernel applies it as it loads an input, and applies its derivative as it stores a gradient.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import nan
from typing import Any, NamedTuple

from ..arrays import Shape
from .memory import NULL_OFFSET, ArenaAllocator, ArrayView, BufferOffset, TensorView

# The constants are plain integers because they are compiled into Numba and CUDA kernels.
REDUCE_MAX, REDUCE_MEAN, REDUCE_WEIGHTED = range(3)  # of a window. The weighted sum is a depthwise convolution.
# Caffe's REDUCE_MAX starts from the lowest finite float, and this from -∞. It needs a `StridedProgram`.
REDUCE_UNBOUNDED_MAX = 3
ACTIVATION_NONE, ACTIVATION_RELU, ACTIVATION_LEAKY_RELU = range(3)  # Only the last uses the slope and `clip_max`.
MEAN_ROW, SCALE_ROW, BIAS_ROW, INVERSE_STD_ROW, SLOPE_ROW, VARIANCE_ROW, COEFFICIENT_ROW_COUNT = range(7)
PARTIAL_SUM_ROW_COUNT = 3  # for each block; see `PartialSums`
MOMENT_BLOCK_ROWS = 512  # pixels that share one partial mean and variance in `Program.compute_batch_statistics`
COMBINE_ADD, COMBINE_MULTIPLY, COMBINE_DIVIDE, COMBINE_REPLACE = range(4)  # of `StridedProgram.combine`
MAX_ROW_LENGTH = 1 << 14  # that a kernel normalizes or sums. It sums a row in float32.
MAX_ATTENTION_FEATURES, MAX_ATTENTION_BIASES, MAX_ATTENTION_RANK = 128, 2, 5


class Formula(NamedTuple):
    """An activation as two functions of (xp, x, *settings), which a backend translates. It has up to two settings."""

    value: Callable[..., Any]
    derivative: Callable[..., Any] | None = None  # None if no gradient passes through it
    settings: tuple[float, ...] = ()


class RowPattern(NamedTuple):
    """How a matrix's rows are broadcast: the result's rows are a grid of these five sizes, outermost first."""

    outer_repeats: int = 1
    outer_rows: int = 1
    middle_repeats: int = 1
    inner_rows: int = 1
    inner_repeats: int = 1


def find_row_pattern(operand_shape: Shape, result_shape: Shape, channel_axis: int) -> RowPattern | None:
    """Return how `operand_shape` is broadcast to `result_shape`, or None if that is not a pattern of whole rows."""
    operand_sizes, sizes = [1] * (len(result_shape) - len(operand_shape)) + list(operand_shape), list(result_shape)
    if len(operand_shape) < -channel_axis or operand_sizes.pop(channel_axis) != sizes.pop(channel_axis):
        return None
    pattern, index = list(RowPattern()), len(RowPattern._fields) - 1
    for operand_size, size in zip(reversed(operand_sizes), reversed(sizes)):
        if size > 1:
            index -= index % 2 != (operand_size > 1)
            if index < 0:
                return None
            pattern[index] *= size
    return RowPattern(*pattern)


class AxisTable(NamedTuple):
    """A filter along one axis. For each output index and tap, `start` has an input index and a weight."""

    start: BufferOffset
    input_length: int
    output_length: int
    tap_count: int


class RowNormalization(NamedTuple):
    """Layer normalization of each row of `x`. Without `subtracts_mean`, it divides by the root mean square.

    With a `group_size`, it is group normalization: of that many channels in all the pixels of a sample.
    """

    x: TensorView
    eps: float
    subtracts_mean: bool
    scale: BufferOffset | None
    group_size: int = 0


class Attention(NamedTuple):
    """y = softmax(scale · queries · keysᵀ + biases) · values, for each matrix. A token is a row.

    The arrays have equally many matrices, and a unit stride on one of their last two axes; `y` has it on the last.
    """

    queries: ArrayView
    keys: ArrayView
    values: ArrayView
    scale: float
    biases: tuple[tuple[TensorView, RowPattern], ...]  # each broadcast over the rows of all the scores
    y: ArrayView
    statistics: BufferOffset  # two floats for each row of `y`, which forward saves for backward


class KernelInput(NamedTuple):
    """A tensor to load. If `coefficients` is set, the fused operation is applied to each element."""

    tensor: TensorView
    coefficients: BufferOffset | None = None
    coefficient_pitch: int = 0  # floats from one row of coefficients to the next
    activation: int = ACTIVATION_NONE
    clip_max: float = nan  # Every comparison with NaN is false, so NaN disables clipping.
    # An activation in place of `activation`, for a device that `has_strided_kernels`. Not every kernel applies one.
    formula: Formula | None = None
    # N×C×1×1 factors that apply last. Only `combine` and such a device's pointwise, ungrouped convolutions take them.
    gate: TensorView | None = None

    def slice_channels(self, first: int, count: int) -> "KernelInput":
        """Return the input for the `count` channels that start at channel `first`."""
        coefficients = self.coefficients and self.coefficients.offset_by(first)
        return KernelInput(self.tensor.slice_channels(first, count), coefficients, *self[2:])

    def get_fusion_arguments(self) -> dict[str, Any]:
        """Return the kernel arguments that describe the fused operation, if there is one."""
        return dict(zip(self._fields[1:-2], self[1:-2])) if self.coefficients else {}


@dataclass
class PartialSums:
    """Three rows for each block of a gradient: Σ gradient · (x - mean), Σ gradient, and the slope's gradient."""

    allocator: ArenaAllocator
    start: BufferOffset = NULL_OFFSET  # The first kernel that writes the sums sets `start` and `block_count`.
    block_count: int = 0


class KernelOutput(NamedTuple):
    """A tensor to store or, with `accumulate`, to add to.

    With `forward_input`, the result is a gradient. It is backpropagated through that input's fused operation before
    it is stored, and the terms of the coefficients' gradients go to `partial_sums`.
    """

    tensor: TensorView
    accumulate: bool = False
    forward_input: KernelInput | None = None
    partial_sums: PartialSums | None = None
    first_channel: int = 0  # the column of `partial_sums` that belongs to the tensor's channel 0

    def slice_channels(self, first: int, count: int) -> "KernelOutput":
        """Return the output for the `count` channels that start at channel `first`."""
        tensor = self.tensor.slice_channels(first, count)
        forward_input = self.forward_input and self.forward_input.slice_channels(first, count)
        return KernelOutput(tensor, self.accumulate, forward_input, self.partial_sums, first)

    def reserve_partial_sums(self, block_count: int) -> BufferOffset | None:
        """Return the start of this output's partial sums, if any. The first call reserves `block_count` blocks."""
        x, sums = self.forward_input, self.partial_sums
        if not (x and sums):
            return None
        if not sums.block_count:
            sums.start = sums.allocator.reserve(block_count * PARTIAL_SUM_ROW_COUNT * x.coefficient_pitch)
            sums.block_count = block_count
        return sums.start.offset_by(self.first_channel)

    def make_arguments(self, block_count: int) -> dict[str, Any]:
        """Return the kernel arguments for this output, after reserving partial sums for `block_count` blocks."""
        arguments = {"dst": self.tensor.start, "dst_pitch": self.tensor.pitch, "accumulate": self.accumulate}
        if (x := self.forward_input) and (partial_sums := self.reserve_partial_sums(block_count)):
            forward_input = {"forward_input": x.tensor.start, "forward_input_pitch": x.tensor.pitch}
            return arguments | x.get_fusion_arguments() | forward_input | {"partial_sums": partial_sums}
        return arguments

"""The records that several kernels have among their arguments. Each kernel's own record is defined beside it.

A channels-last tensor is a matrix with a row for each pixel of each sample, and a column for each channel.
"""

from typing import NamedTuple

from ...arrays import Shape
from ..memory import NULL_OFFSET, BufferOffset, TensorView
from ..operands import KernelInput, KernelOutput
from ..window import POINTWISE_WINDOW, Window
from .formulas import get_formula_loop
from .fusion import Fusion
from .gating import Gate, apply_gate
from .jit import get_function_address
from .records import Address


class TaskGrid(NamedTuple):
    """A kernel's iteration space. Each task processes one block of it."""

    row_count: int
    column_count: int
    block_rows: int
    block_columns: int
    tail_rows: int = 0  # If it is not 0, these last rows of each block are a second task. No block may be that short.

    @property
    def row_block_count(self) -> int:
        return -(-self.row_count // self.block_rows)

    @property
    def task_count(self) -> int:
        return self.row_block_count * -(-self.column_count // self.block_columns) * (2 if self.tail_rows else 1)


class BatchGrid(NamedTuple):
    """`block` divides each of the results into tasks."""

    block: TaskGrid
    matrix_count: int

    @property
    def task_count(self) -> int:
        return self.matrix_count * self.block.task_count


class Matrix(NamedTuple):
    address: Address = NULL_OFFSET
    pitch: int = 0  # floats from one row to the next


class Geometry(NamedTuple):
    """A window over height × width pixels, with output_height × output_width positions. Backward uses the same."""

    height: int
    width: int
    output_height: int
    output_width: int
    kernel_h: int
    kernel_w: int
    stride_h: int
    stride_w: int
    pad_h: int
    pad_w: int
    dilation_h: int
    dilation_w: int


class Input(NamedTuple):
    """A tensor that is loaded through `fusion`, in the windows of `geometry`."""

    address: Address
    pitch: int
    channels: int
    fusion: Fusion
    geometry: Geometry
    gate: Gate = Gate()


class Output(NamedTuple):
    """A tensor in which the epilogue stores result · factor + bias. See `KernelOutput` for the other fields."""

    address: Address = NULL_OFFSET
    pitch: int = 0
    accumulate: int = False
    factor: float = 1.0
    bias: Address = NULL_OFFSET
    forward_input: Matrix = Matrix()
    fusion: Fusion = Fusion()  # of `forward_input`
    partial_sums: Address = NULL_OFFSET


def make_matrix(tensor: TensorView | None) -> Matrix:
    """Return the record for `tensor`, which is null for None."""
    return Matrix(tensor.start, tensor.pitch) if tensor else Matrix()


def make_geometry(input_shape: Shape, output_shape: Shape, window: Window) -> Geometry:
    """Return the record for `window`, given the N×C×H×W shapes of the forward operation."""
    return Geometry(*input_shape[2:], *output_shape[2:], *window.kernel, *window.stride, *window.pad, *window.dilation)


def make_input(x: KernelInput, output_shape: Shape, window: Window = POINTWISE_WINDOW) -> Input:
    """Return the record for `x`, to be read through `window` at the positions of `output_shape`."""
    tensor = x.tensor
    geometry = make_geometry(tensor.shape, output_shape, window)
    gate = Gate(x.gate.start, x.gate.pitch, get_function_address(apply_gate)) if x.gate else Gate()
    return Input(tensor.start, tensor.pitch, tensor.channels, _make_fusion(x, False), geometry, gate)


def make_output(y: KernelOutput, grid: TaskGrid, bias: BufferOffset | None = None, factor: float = 1.0) -> Output:
    """Return the record for `y`, after reserving its partial sums for each row block of `grid`."""
    fields = (y.tensor.start, y.tensor.pitch, y.accumulate, factor, bias or NULL_OFFSET)
    if y.forward_input and (partial_sums := y.reserve_partial_sums(grid.row_block_count)):
        return Output(*fields, make_matrix(y.forward_input.tensor), _make_fusion(y.forward_input, True), partial_sums)
    return Output(*fields)


def _make_fusion(x: KernelInput, is_gradient: bool) -> Fusion:
    if not x.coefficients:
        return Fusion()
    function, settings = (get_formula_loop(x.formula, is_gradient), x.formula.settings) if x.formula else (0, ())
    return Fusion(x.coefficients, x.coefficient_pitch, x.activation, x.clip_max, function, *settings)

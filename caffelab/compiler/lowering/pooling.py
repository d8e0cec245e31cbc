"""Lowering MAX and AVE pooling."""

from math import prod
from typing import NamedTuple

from ...arrays import Shape
from ...backends.memory import CACHE_LINE_FLOATS, TensorView
from ...backends.operands import REDUCE_MAX, REDUCE_MEAN, REDUCE_UNBOUNDED_MAX, KernelInput, KernelOutput
from ...backends.window import Window
from ...layer_types.nd_pooling import MaxPool
from ...layer_types.pooling import Pooling
from ...proto.caffe_pb2 import TRAIN
from ..builders import BackwardBuilder, ForwardBuilder
from ..memory_plan import MemoryPlan
from .rule import LoweringRule, register_lowering

_MAX_WINDOW_SIZE = 1 << 24  # Argmax indices are stored as float32.


@register_lowering(Pooling)
class PoolingLowering(LoweringRule[Pooling]):
    fuses_inputs = True
    backward_reads_top = False

    _saved_indices: TensorView | None = None

    def is_applicable(self) -> bool:
        window, method = self._get_window(), self.layer.method
        if not window.is_defined_by_start_padding(self.bottom_shapes[0][2:]):
            return False
        if method == "AVE" and not window.is_symmetric:
            # The kernels' divisor counts as much padding after an axis as there is before it.
            covered = window.get_input_size(self.top_shape[2:])
            axes = zip(covered, self.bottom_shapes[0][2:], window.extra_pad)
            if any(extra and required + max(extra, 0) > length for required, length, extra in axes):
                return False
        return method != "STOCHASTIC" and window.taps < _MAX_WINDOW_SIZE

    def reserve_workspace(self, memory: MemoryPlan) -> None:
        """In TRAIN a backward pass follows, so MAX pooling saves its argmax indices."""
        if self.layer.method == "MAX" and self.layer.phase == TRAIN:
            self._saved_indices = memory.allocator.reserve_tensor(self.top_shape)

    def emit_forward(self, builder: ForwardBuilder) -> None:
        x, y, window = builder.get_input(self.node.bottoms[0]), builder.get_output(self.top), self._get_window()
        if self._saved_indices:
            builder.program.max_pool_with_indices(x, y.tensor, window, self._saved_indices)
        else:
            builder.program.reduce_windows(x, y, window, REDUCE_MAX if self.layer.method == "MAX" else REDUCE_MEAN)

    def emit_backward(self, builder: BackwardBuilder) -> None:
        bottom, dy, window = self.node.bottoms[0], builder.get_diff(self.top), self._get_window()
        with builder.write_gradient(bottom) as dx:
            if self.layer.method == "AVE":
                builder.program.reduce_windows_backward(dy, dx, window, REDUCE_MEAN)
            else:
                argmax_program = builder.saved_data_program if self._saved_indices else builder.program
                argmax_indices = self._saved_indices or builder.workspace.reserve_tensor(dy.shape)
                maxima = builder.workspace.reserve_tensor(dy.shape)
                argmax_program.max_pool_with_indices(builder.get_input(bottom), maxima, window, argmax_indices)
                builder.program.reduce_windows_backward(dy, dx, window, REDUCE_MAX, argmax_indices)

    def _get_window(self) -> Window:
        return self.layer.get_window(self.bottom_shapes[0])


class _Stage(NamedTuple):
    """A two-dimensional window, and the N×C×H×W shapes in which it sees its input and its output."""

    window: Window
    input_shape: Shape
    output_shape: Shape


@register_lowering(MaxPool)
class MaxPoolLowering(LoweringRule[MaxPool]):
    """A volume is pooled in each plane, and then along the depth. Of equal maxima, the first is still chosen."""

    supported_ranks = (3, 4, 5)
    fuses_inputs = True

    def needs_strided_kernels(self) -> bool:
        return True

    def is_applicable(self) -> bool:
        shape, top_shape = self.bottom_shapes[0], self.top_shape
        window, (batch, channels), size = self.layer.get_window(shape), shape[:2], (1, *top_shape[2:])[-2:]
        planes = (batch * prod(shape[2:-2]), channels)
        self._stages = [_Stage(window.get_plane_window(), (*planes, *(1, *shape[2:])[-2:]), (*planes, *size))]
        if len(shape) == 5:
            depth_window = Window.from_sizes((window.kernel[0], 1), (window.stride[0], 1), (window.pad[0], 0))
            depth_window = depth_window.replace_padding(depth_window.pad, (window.pad_end[0], 0))
            if not depth_window.is_pointwise:
                shapes = ((batch, channels, depth, prod(size)) for depth in (shape[2], top_shape[2]))
                self._stages.append(_Stage(depth_window, *shapes))
        is_defined = all(stage.window.is_defined_by_start_padding(stage.input_shape[2:]) for stage in self._stages)
        return is_defined and window.taps < _MAX_WINDOW_SIZE and max(window.dilation) == 1

    def reserve_workspace(self, memory: MemoryPlan) -> None:
        for stage in self._stages[:-1]:
            memory.request_scratch(
                prod(stage.output_shape) // self.top_shape[1] * (self.top_shape[1] + CACHE_LINE_FLOATS)
            )

    def emit_forward(self, builder: ForwardBuilder) -> None:
        x, top = builder.get_input(self.node.bottoms[0]), builder.memory.tensors[self.top]
        for count, (window, input_shape, output_shape) in enumerate(self._stages, 1):
            y = top._replace(shape=output_shape)
            if count < len(self._stages):
                y = builder.memory.create_scratch_allocator().reserve_tensor(output_shape)
            builder.program.reduce_windows(
                _reshape_operand(x, input_shape), KernelOutput(y), window, REDUCE_UNBOUNDED_MAX
            )
            x = KernelInput(y)

    def emit_backward(self, builder: BackwardBuilder) -> None:
        x, program, workspace = builder.get_input(self.node.bottoms[0]), builder.strided_program, builder.workspace
        argmax_indices = [workspace.reserve_tensor(stage.output_shape) for stage in self._stages]
        for stage, indices in zip(self._stages, argmax_indices):
            maxima = workspace.reserve_tensor(stage.output_shape)
            program.max_pool_with_indices(
                _reshape_operand(x, stage.input_shape), maxima, stage.window, indices, REDUCE_UNBOUNDED_MAX
            )
            x = KernelInput(maxima)
        dy = builder.get_diff(self.top)
        with builder.write_gradient(self.node.bottoms[0]) as bottom_diff:
            for index, (window, input_shape, output_shape) in reversed(list(enumerate(self._stages))):
                dx = KernelOutput(workspace.reserve_tensor(input_shape)) if index else bottom_diff
                dy, dx = dy._replace(shape=output_shape), _reshape_operand(dx, input_shape)
                program.reduce_windows_backward(dy, dx, window, REDUCE_MAX, argmax_indices[index])
                dy = dx.tensor


def _reshape_operand[Operand: (KernelInput, KernelOutput)](operand: Operand, shape: Shape) -> Operand:
    return operand._replace(tensor=operand.tensor._replace(shape=shape))

"""Lowering the layers that normalize along one axis or in groups of it, which becomes the rows' contiguous axis."""

from abc import abstractmethod
from collections.abc import Callable

from ...arrays import Array
from ...backends.memory import ArrayView
from ...backends.operands import MAX_ROW_LENGTH, RowNormalization
from ...backends.protocol import StridedProgram
from ...graph.node import Node, Value
from ...layer_types.base import ArrayLayer
from ...layer_types.sample_norms import GroupNorm, LayerNorm, SampleNorm
from ...layer_types.softmax import LogSoftmax, Softmax
from ..builders import BackwardBuilder, Builder, ForwardBuilder
from .evaluation import KernelEvaluator
from .rule import ANY_RANK, LoweringRule, register_lowering


class RowLowering[Layer: ArrayLayer](LoweringRule[Layer]):
    supported_ranks = ANY_RANK

    @abstractmethod
    def get_axis(self) -> int:
        """Return the normalized axis, counted from the end."""

    def needs_strided_kernels(self) -> bool:
        return True

    def is_applicable(self) -> bool:
        return self.top_shape[self.get_axis()] <= MAX_ROW_LENGTH

    def get_channel_axes(self) -> dict[Value, int]:
        return dict.fromkeys([self.node.bottoms[0], self.top], self.get_axis())


@register_lowering(LogSoftmax, Softmax)
class SoftmaxLowering(RowLowering[Softmax]):
    @property
    def is_log(self) -> bool:
        return isinstance(self.layer, LogSoftmax)

    def get_axis(self) -> int:
        return self.layer.param.axis % -len(self.top_shape) or -len(self.top_shape)

    def emit_forward(self, builder: ForwardBuilder) -> None:
        tensors = builder.memory.tensors
        builder.strided_program.compute_softmax(tensors[self.node.bottoms[0]], tensors[self.top], self.is_log)

    def create_evaluator(self, node: Node) -> Callable[..., Array] | None:
        def emit(program: StridedProgram, x: ArrayView, y: ArrayView) -> None:
            x_rows, y_rows = x.as_tensor(-1), y.as_tensor(-1)
            assert x_rows and y_rows
            program.compute_softmax(x_rows, y_rows, self.is_log)

        return (
            KernelEvaluator(self.device, emit, self.top_shape, accepts_strides=False) if self.get_axis() == -1 else None
        )

    def emit_backward(self, builder: BackwardBuilder) -> None:
        y, dy = builder.memory.tensors[self.top], builder.get_diff(self.top)
        with builder.write_gradient(self.node.bottoms[0]) as dx:
            builder.strided_program.compute_softmax_backward(y, dy, dx, self.is_log)


@register_lowering(GroupNorm, LayerNorm)
class SampleNormLowering(RowLowering[SampleNorm]):
    backward_reads_top = False

    def get_axis(self) -> int:
        return self.layer.get_parameter_axes(self.top_shape).start - len(self.top_shape)

    def is_applicable(self) -> bool:
        return len(self.layer.get_parameter_axes(self.top_shape)) == 1 and super().is_applicable()

    def emit_forward(self, builder: ForwardBuilder) -> None:
        bias = builder.pack_parameter(self.node.slots[-1]) if self.layer.param.bias_term else None
        builder.strided_program.normalize_rows(self._get_normalization(builder), bias, builder.memory.tensors[self.top])

    def emit_backward(self, builder: BackwardBuilder) -> None:
        node, param = self.node, self.layer.param
        pairs = zip(node.slots, builder.get_param_gradient_flags(node))
        gradients = [builder.reserve_param_diff(node, slot) if is_needed else None for slot, is_needed in pairs]
        norm, dy = self._get_normalization(builder), builder.get_diff(self.top)
        with builder.write_gradient(node.bottoms[0]) as dx:
            gradients = gradients if param.scale_term else [None, *gradients]
            builder.strided_program.normalize_rows_backward(norm, dy, dx, gradients, builder.workspace)

    def _get_normalization(self, builder: Builder) -> RowNormalization:
        param, x = self.layer.param, builder.memory.tensors[self.node.bottoms[0]]
        scale = builder.pack_parameter(self.node.slots[0]) if param.scale_term else None
        group_size = x.channels // (param.group or x.channels) if isinstance(self.layer, GroupNorm) else 0
        return RowNormalization(x, param.eps, self.layer.subtracts_mean, scale, group_size)

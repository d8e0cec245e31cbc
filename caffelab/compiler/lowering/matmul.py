"""Lowering MatMul. It reads strided views, so attention's heads are never copied."""

from collections.abc import Callable
from typing import Any

from ...arrays import Array
from ...backends.memory import ArrayView, BufferOffset
from ...backends.protocol import StridedProgram
from ...backends.window import POINTWISE_WINDOW
from ...graph.node import Node, Value
from ...layer_types.matmul import MatMul
from ..builders import BackwardBuilder, Builder, ForwardBuilder
from ..invariants import is_invariant
from ..memory_plan import MemoryPlan
from .computed_weights import ComputedWeightsLowering
from .convolution_emitter import ConvolutionEmitter
from .evaluation import KernelEvaluator
from .linear import pack_transposed_matrix
from .rule import ANY_RANK, LoweringRule, register_lowering


@register_lowering(MatMul)
class MatMulLowering(LoweringRule[MatMul]):
    supported_ranks = ANY_RANK[1:]
    skips_unneeded_gradients = True
    backward_reads_top = False

    def needs_strided_kernels(self) -> bool:
        return True

    def is_applicable(self) -> bool:
        return self.bottom_shapes[0][:-2] == self.bottom_shapes[1][:-2]

    def get_channel_axes(self) -> dict[Value, int]:
        return dict.fromkeys([*self.node.bottoms, self.top], -1)

    def accepts_view(self, view: ArrayView, channel_axis: int) -> bool:
        return view.has_unit_stride(-1) or view.has_unit_stride(-2)

    def emit_forward(self, builder: ForwardBuilder) -> None:
        (a, b), y = self._get_operands(builder.memory), builder.memory.arrays[self.top]
        builder.strided_program.multiply_batches(a, b, y, self.layer.param.scale, False)

    def emit_backward(self, builder: BackwardBuilder) -> None:
        (a, b), dy = self._get_operands(builder.memory), builder.get_diff_view(self.top)
        for index, factors in enumerate([(dy, b.transpose()), (a.transpose(), dy)]):
            if builder.bottom_gradient_flags[self.node][index]:
                view, accumulate = builder.acquire_diff(self.node.bottoms[index])
                target = self._orient_operand(view, index)
                builder.strided_program.multiply_batches(*factors, target, self.layer.param.scale, accumulate)

    def create_evaluator(self, node: Node) -> Callable[..., Array]:
        def emit(program: StridedProgram, a: ArrayView, b: ArrayView, y: ArrayView) -> None:
            program.multiply_batches(
                self._orient_operand(a, 0), self._orient_operand(b, 1), y, self.layer.param.scale, False
            )

        return KernelEvaluator(self.device, emit, self.top_shape, accepts_strides=True)

    def _get_operands(self, memory: MemoryPlan) -> list[ArrayView]:
        return [self._orient_operand(memory.arrays[bottom], index) for index, bottom in enumerate(self.node.bottoms)]

    def _orient_operand(self, view: ArrayView, index: int) -> ArrayView:
        return view.transpose() if (self.layer.param.transpose_a, self.layer.param.transpose_b)[index] else view


@register_lowering(MatMul)
class LinearMatMulLowering(ComputedWeightsLowering[MatMul]):
    """A product with one matrix that depends on parameters alone is a 1×1 convolution."""

    supported_ranks = ANY_RANK[1:]

    def is_applicable(self) -> bool:
        param, (x, weights) = self.layer.param, self.node.bottoms
        is_linear = len(self.bottom_shapes[1]) == 2 and not param.transpose_a and param.scale == 1
        return is_linear and is_invariant(weights.producer) and not is_invariant(x.producer)

    def get_channel_axes(self) -> dict[Value, int]:
        return dict.fromkeys([self.node.bottoms[0], self.top], -1)

    def create_emitter(self, builder: Builder) -> ConvolutionEmitter:
        def pack_weights(pack: Callable[[int, Array], Any]) -> BufferOffset:
            if self.layer.param.transpose_b:
                return builder.pack_value(self.node.bottoms[1], pack, 1)
            return builder.pack_value(self.node.bottoms[1], pack_transposed_matrix, pack)

        return ConvolutionEmitter(POINTWISE_WINDOW, 1, pack_weights)

    def get_bottom_gradient_order(self, index: int) -> tuple[int, ...]:
        return (0, 1) if self.layer.param.transpose_b else (1, 0)

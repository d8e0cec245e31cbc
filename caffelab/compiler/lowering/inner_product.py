"""Lowering InnerProduct to a 1×1 convolution of the flattened bottom."""

from collections.abc import Callable
from math import prod
from typing import Any

from ...arrays import Array
from ...backends.memory import BufferOffset, TensorView
from ...backends.operands import KernelInput, KernelOutput
from ...backends.window import POINTWISE_WINDOW, Window
from ...graph.node import Node, Value
from ...layer_types.inner_product import InnerProduct
from ..builders import BackwardBuilder, Builder, ForwardBuilder
from ..memory_plan import MemoryPlan
from .linear import LinearLowering, pack_transposed_matrix
from .rule import ANY_RANK, register_lowering


@register_lowering(InnerProduct)
class InnerProductLowering(LinearLowering[InnerProduct]):
    """It works on the last axis, or on all axes of N×C×H×W but the first."""

    supported_ranks = ANY_RANK

    def is_applicable(self) -> bool:
        shape = self.bottom_shapes[0]
        axis = self.layer.param.axis % len(shape)
        self._flattens = axis < len(shape) - 1
        sizes = prod(shape[:axis]), prod(shape[axis:]) * self.top_shape[-1]
        is_supported = not self._flattens or (axis, len(shape)) == (1, 4)
        return is_supported and self.device.algorithms.prefers_packed_product(*sizes)

    def needs_strided_kernels(self) -> bool:
        return len(self.top_shape) != 2 or self.layer.param.transpose

    def get_channel_axes(self) -> dict[Value, int]:
        return {self.node.bottoms[0]: -3 if self._flattens else -1, self.top: -1}

    def get_window(self) -> Window:
        return POINTWISE_WINDOW

    def pack_weights(self, builder: Builder, pack: Callable[[int, Array], Any]) -> BufferOffset:
        if self.layer.param.transpose:
            return builder.pack_parameter(self.node.slots[0], pack_transposed_matrix, pack)
        return super().pack_weights(builder, pack)

    @classmethod
    def get_gradient_axis_order(cls, node: Node, slot: int) -> tuple[int, ...]:
        order = super().get_gradient_axis_order(node, slot)
        return order[::-1] if node.layer.param.transpose else order

    def reserve_workspace(self, memory: MemoryPlan) -> None:
        self._flattened_offset = memory.allocator.reserve(prod(self.bottom_shapes[0]) * self._flattens)

    def emit_forward(self, builder: ForwardBuilder) -> None:
        x, y = self._emit_flatten(builder), builder.get_output(self.top)
        weights = self.pack_weights(builder, builder.device.packing.pack_matmul)
        builder.program.convolve(x, y, POINTWISE_WINDOW, 1, weights, self.pack_bias(builder))

    def get_weight_gradient_operands(self, builder: BackwardBuilder, dy: TensorView) -> tuple[KernelInput, TensorView]:
        return self._emit_flatten(builder), dy

    def emit_input_gradient(self, builder: BackwardBuilder, dy: TensorView, dx: KernelOutput) -> None:
        if dx.tensor.pixel_count == dy.pixel_count:  # The bottom is flat already.
            super().emit_input_gradient(builder, dy, dx)
            return
        batch, size = dy.pixel_count, prod(dx.tensor.shape[1:])
        flat = TensorView(builder.workspace.reserve(batch * size), (batch, size, 1, 1), size)
        weights = self.pack_weights(builder, builder.device.packing.pack_flipped)
        builder.program.convolve(KernelInput(dy), KernelOutput(flat), POINTWISE_WINDOW, 1, weights)
        builder.program.unflatten(flat.start, dx, builder.workspace)

    def _emit_flatten(self, builder: Builder) -> KernelInput:
        x = builder.get_input(self.node.bottoms[0])
        return builder.program.flatten(x, self._flattened_offset) if self._flattens else x

"""Lowering one- and two-dimensional convolutions and deconvolutions."""

from collections.abc import Sequence
from math import prod
from typing import ClassVar

from ...backends.memory import CACHE_LINE_FLOATS, BufferOffset, TensorView
from ...backends.operands import REDUCE_WEIGHTED, KernelInput, KernelOutput
from ...backends.window import Window
from ...graph.node import Node
from ...layer_types.convolution import BaseConvolution, Convolution, Deconvolution
from ...layer_types.forks.mobile import ConvolutionDepthwise, DepthwiseConvolution
from ..builders import BackwardBuilder, ForwardBuilder
from ..memory_plan import MemoryPlan
from .convolution_emitter import ConvolutionEmitter
from .linear import LinearLowering, get_gradient_axis_order, is_depthwise
from .rule import register_lowering

# Windows that cover one element of a Deconvolution's top. Its column matrix is that many times as large as the top.
_MAX_WINDOW_OVERLAP = 9


@register_lowering(Convolution, DepthwiseConvolution, ConvolutionDepthwise)
class ConvolutionLowering(LinearLowering[BaseConvolution]):
    supported_ranks: ClassVar[Sequence[int]] = (3, 4)

    def is_applicable(self) -> bool:
        rank = len(self.top_shape)
        if self.layer.param.axis % rank != 1:
            return False
        image_shape = self.top_shape if self.layer.is_transposed else self.bottom_shapes[0]
        return self.get_window().is_defined_by_start_padding((1, *image_shape[2:])[-2:])

    def get_window(self) -> Window:
        return self.layer.get_window(self.bottom_shapes[0]).get_plane_window()

    def emit_forward(self, builder: ForwardBuilder) -> None:
        x, y = builder.get_input(self.node.bottoms[0]), builder.get_output(self.top)
        self.create_emitter(builder).emit_forward(builder, x, y, self.pack_bias(builder))

    @classmethod
    def get_gradient_axis_order(cls, node: Node, slot: int) -> tuple[int, ...]:
        return get_gradient_axis_order(len(node.stored_shapes[slot]), is_depthwise(node))


@register_lowering(Deconvolution)
class DeconvolutionLowering(ConvolutionLowering):
    """Its forward is a convolution's input gradient, and its input gradient is a convolution's forward."""

    fuses_inputs = False

    def is_applicable(self) -> bool:
        if not super().is_applicable():
            return False
        window, area_ratio = self.get_window(), prod(self.top_shape[2:][-2:]) / prod(self.bottom_shapes[0][2:][-2:])
        return window.taps <= _MAX_WINDOW_OVERLAP * max(prod(window.stride), area_ratio)

    def reserve_workspace(self, memory: MemoryPlan) -> None:
        if not is_depthwise(self.node):
            batch, _, *size = self.bottom_shapes[0]
            column_count = self.top_shape[1] * self.get_window().taps
            memory.request_scratch(batch * prod(size) * (column_count + CACHE_LINE_FLOATS))

    def emit_forward(self, builder: ForwardBuilder) -> None:
        x, y = builder.get_input(self.node.bottoms[0]).tensor, builder.get_output(self.top)
        self.emit_transposed(builder, self.create_emitter(builder), x, y, self.pack_bias(builder))

    def emit_transposed(
        self,
        builder: ForwardBuilder,
        emitter: ConvolutionEmitter,
        x: TensorView,
        y: KernelOutput,
        bias: BufferOffset | None,
    ) -> None:
        """Emit the transpose of the two-dimensional convolution of `emitter`."""
        (window, groups, pack_weights), packing = emitter, builder.device.packing
        if is_depthwise(self.node):
            weights = pack_weights(packing.pack_depthwise)
            builder.program.reduce_windows_backward(x, y, window, REDUCE_WEIGHTED, weights=weights, bias=bias)
        else:
            weights, scratch = pack_weights(packing.pack_transposed), builder.memory.create_scratch_allocator()
            builder.program.convolve_transposed(x, y, window, groups, weights, scratch, bias)

    def get_weight_gradient_operands(self, builder: BackwardBuilder, dy: TensorView) -> tuple[KernelInput, TensorView]:
        return KernelInput(dy), builder.get_input(self.node.bottoms[0]).tensor

    def emit_input_gradient(self, builder: BackwardBuilder, dy: TensorView, dx: KernelOutput) -> None:
        self.create_emitter(builder).emit_forward(builder, KernelInput(dy), dx, None)

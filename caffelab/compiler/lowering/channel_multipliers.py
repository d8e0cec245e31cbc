"""Lowering a convolution whose narrow groups have several filters for each input channel, as in MobileNet's multiplier.

With each group's channels repeated that many times, every group has as many filters as channels, and so fills vectors.
"""

from math import prod

from ...backends.memory import CACHE_LINE_FLOATS, ArenaAllocator, ArrayView, BufferOffset, TensorView, create_view
from ...backends.operands import KernelInput, KernelOutput
from ...layer_types.convolution import Convolution
from ...layer_types.forks.mobile import ConvolutionDepthwise, DepthwiseConvolution
from ..builders import BackwardBuilder, Builder, ForwardBuilder
from ..memory_plan import MemoryPlan
from .convolution import ConvolutionLowering
from .convolution_emitter import ConvolutionEmitter
from .linear import get_group_count
from .rule import register_lowering

_MAX_GROUP_FILTERS = 8  # With more, a product for each group is as fast.


@register_lowering(Convolution, DepthwiseConvolution, ConvolutionDepthwise)
class ChannelMultiplierLowering(ConvolutionLowering):
    fuses_inputs = False

    def needs_strided_kernels(self) -> bool:
        return True

    def is_applicable(self) -> bool:
        if not super().is_applicable():
            return False
        channels, filters, groups = self.bottom_shapes[0][1], self.top_shape[1], get_group_count(self.node)
        self._group_size, (self._multiplier, remainder) = channels // groups, divmod(filters, channels)
        is_multiple = groups > 1 and self._multiplier > 1 and not remainder and filters <= groups * _MAX_GROUP_FILTERS
        return is_multiple and self.device.algorithms.prefers_narrow_groups(self.get_window(), self._group_size)

    def reserve_workspace(self, memory: MemoryPlan) -> None:
        pixel_count = memory.tensors[self.node.bottoms[0]].pixel_count
        memory.request_scratch(pixel_count * (self.top_shape[1] + CACHE_LINE_FLOATS))

    def create_emitter(self, builder: Builder) -> ConvolutionEmitter:
        groups = self.top_shape[1] // self._group_size
        return ConvolutionEmitter(
            self.get_window(), groups, lambda pack: builder.pack_parameter(self.node.slots[0], pack, groups)
        )

    def emit_forward(self, builder: ForwardBuilder) -> None:
        x = self._emit_repeated_input(builder, builder.memory.create_scratch_allocator())
        self.create_emitter(builder).emit_forward(builder, x, builder.get_output(self.top), self.pack_bias(builder))

    def emit_weight_gradient(self, builder: BackwardBuilder, dy: TensorView, dst: BufferOffset) -> None:
        x, emitter = self._emit_repeated_input(builder, builder.workspace), self.create_emitter(builder)
        if self._group_size > 1:
            emitter.emit_weight_gradient(builder, x, dy, dst)
            return
        # A depthwise gradient has a row for each tap, and `dst` has one for each filter.
        shape = (self.get_window().taps, dy.channels)
        with builder.hold_zeros(prod(shape)) as gradient:
            emitter.emit_weight_gradient(builder, x, dy, gradient)
            target = create_view(dst, shape, channel_axis=0)
            builder.strided_program.copy_strided(create_view(gradient, shape), target, accumulate=True)

    def emit_input_gradient(self, builder: BackwardBuilder, dy: TensorView, dx: KernelOutput) -> None:
        terms = self._reserve_repeated(dx.tensor, builder.workspace)
        self.create_emitter(builder).emit_input_gradient(builder, dy, KernelOutput(terms))
        for index in range(self._multiplier):
            source, target = self._select_repeat(terms, index), self._select_repeat(dx.tensor, 0)
            builder.strided_program.copy_strided(source, target, dx.accumulate or index > 0)

    def _emit_repeated_input(self, builder: Builder, allocator: ArenaAllocator) -> KernelInput:
        x = builder.memory.tensors[self.node.bottoms[0]]
        repeated = self._reserve_repeated(x, allocator)
        for index in range(self._multiplier):
            builder.strided_program.copy_strided(self._select_repeat(x, 0), self._select_repeat(repeated, index))
        return KernelInput(repeated)

    def _reserve_repeated(self, x: TensorView, allocator: ArenaAllocator) -> TensorView:
        return allocator.reserve_tensor((x.shape[0], self.top_shape[1], *x.shape[2:]))

    def _select_repeat(self, tensor: TensorView, index: int) -> ArrayView:
        """Return the repeat at `index` of each group's channels, as pixels × groups × channels."""
        groups = get_group_count(self.node)
        shape, strides = (tensor.pixel_count, groups, self._group_size), (tensor.pitch, tensor.channels // groups, 1)
        return ArrayView(tensor.start.offset_by(index * self._group_size), shape, strides)

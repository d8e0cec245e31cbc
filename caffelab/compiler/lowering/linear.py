"""What Convolution, Deconvolution and InnerProduct share: weights, a bias, and a convolution's gradients."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

from ...arrays import Array
from ...backends.memory import BufferOffset, TensorView
from ...backends.operands import KernelInput, KernelOutput
from ...backends.window import Window
from ...graph.node import Node, Value
from ...layer_types.base import ArrayLayer
from ...layer_types.convolution import BaseConvolution
from ..builders import BackwardBuilder, Builder
from .convolution_emitter import ConvolutionEmitter
from .rule import LoweringRule

_MAX_FORMULA_OUTPUTS = 512  # The input is loaded again for each block of outputs, so with more, storing it costs less.


def get_group_count(node: Node) -> int:
    """Return the number of groups that the weights of `node` are split into."""
    assert node.parameters
    return node.layer.get_group_count(node.parameters[0].shape) if isinstance(node.layer, BaseConvolution) else 1


def is_depthwise(node: Node) -> bool:
    """Return whether `node` has several groups, each with one input channel and one output channel."""
    assert node.parameters
    return node.parameters[0].shape[:2] == (groups := get_group_count(node), 1) and groups > 1


def get_gradient_axis_order(rank: int, is_depthwise: bool) -> tuple[int, ...]:
    """Return the axes of the gradient of a 1-D or 2-D convolution's weights or bias, outermost first."""
    if rank < 3:
        return tuple(range(rank))
    return (*range(1, rank), 0) if is_depthwise else (0, *range(2, rank), 1)


def pack_transposed_matrix(pack: Callable[[int, Array], Any], weights: Array) -> Any:
    return pack(1, weights.T)


class LinearLowering[Layer: ArrayLayer](LoweringRule[Layer]):
    """A layer with one bottom, weights and an optional bias. By default, its backward is that of a convolution."""

    fuses_inputs = skips_unneeded_gradients = has_layout_priority = True
    backward_reads_top = False

    @abstractmethod
    def get_window(self) -> Window:
        """Return the convolution's geometry in two dimensions."""

    def can_fuse_input(self, bottom: Value, is_formula: bool) -> bool:
        if not is_formula or not self.fuses_inputs:
            return self.fuses_inputs
        if is_depthwise(self.node):
            return self.device.algorithms.prefers_narrow_groups(self.get_window(), 1)
        output_count = self.top_shape[self.get_channel_axes()[self.top]]
        return self.get_window().is_pointwise and output_count <= _MAX_FORMULA_OUTPUTS

    def create_emitter(self, builder: Builder) -> ConvolutionEmitter:
        return ConvolutionEmitter(self.get_window(), get_group_count(self.node), partial(self.pack_weights, builder))

    def pack_weights(self, builder: Builder, pack: Callable[[int, Array], Any]) -> BufferOffset:
        """Return the offset of the weights in the layout of `pack`, a method of `device.packing`."""
        return builder.pack_parameter(self.node.slots[0], pack, get_group_count(self.node))

    def pack_bias(self, builder: Builder) -> BufferOffset | None:
        """Return the offset of the bias, or None if the layer has none."""
        return builder.pack_parameter(self.node.slots[1]) if self.node.slots[1:] else None

    def emit_backward(self, builder: BackwardBuilder) -> None:
        dy = builder.get_diff(self.top)
        self.emit_parameter_gradients(builder, dy, partial(self.emit_weight_gradient, builder, dy))
        if builder.needs_gradient(self.node, 0):
            if any(builder.get_param_gradient_flags(self.node)):  # No thread waits for the last task of those kernels.
                builder.overlap_next_kernel()
            with builder.write_gradient(self.node.bottoms[0]) as dx:
                self.emit_input_gradient(builder, dy, dx)

    def emit_parameter_gradients(
        self, builder: BackwardBuilder, dy: TensorView, emit_weight_gradient: Callable[[BufferOffset], None]
    ) -> None:
        """Emit those that are needed. `emit_weight_gradient` takes the offset that it adds to."""
        node = self.node
        needs_weight_gradient, *needs_bias_gradient = builder.get_param_gradient_flags(node)
        if needs_weight_gradient:
            emit_weight_gradient(builder.reserve_param_diff(node, node.slots[0]))
        if any(needs_bias_gradient):
            dst = builder.reserve_param_diff(node, node.slots[1])
            builder.program.add_rows(
                dy.start, dy.pixel_count, dy.channels, dy.pitch, dst, concurrent=needs_weight_gradient
            )

    def emit_weight_gradient(self, builder: BackwardBuilder, dy: TensorView, dst: BufferOffset) -> None:
        """Emit the kernels that add the weights' gradient to `dst`."""
        self.create_emitter(builder).emit_weight_gradient(builder, *self.get_weight_gradient_operands(builder, dy), dst)

    def get_weight_gradient_operands(self, builder: BackwardBuilder, dy: TensorView) -> tuple[KernelInput, TensorView]:
        """Return the tensor that the window slides over, and the tensor with one pixel for each window position."""
        return builder.get_input(self.node.bottoms[0]), dy

    def emit_input_gradient(self, builder: BackwardBuilder, dy: TensorView, dx: KernelOutput) -> None:
        """Emit the kernels that compute `dx` from `dy`."""
        self.create_emitter(builder).emit_input_gradient(builder, dy, dx)

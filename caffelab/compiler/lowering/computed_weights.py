"""Lowering a product whose weights are a bottom, as with weight normalization or a tied embedding."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from ...arrays import Array
from ...backends.memory import BufferOffset, create_view
from ...backends.window import Window
from ...graph.node import Value
from ...layer_types.base import ArrayLayer
from ...layer_types.convolution_variants import DynamicConvolution
from ..builders import BackwardBuilder, Builder, ForwardBuilder
from .convolution_emitter import ConvolutionEmitter
from .linear import get_gradient_axis_order
from .rule import LoweringRule, register_lowering


class ComputedWeightsLowering[Layer: ArrayLayer](LoweringRule[Layer]):
    """Its bottoms are an input, weights and an optional bias. The last two are packed like parameters."""

    skips_unneeded_gradients = has_layout_priority = True
    backward_reads_top = False

    @abstractmethod
    def create_emitter(self, builder: Builder) -> ConvolutionEmitter:
        """Return the emitter of the equivalent two-dimensional convolution."""

    @abstractmethod
    def get_bottom_gradient_order(self, index: int) -> tuple[int, ...]:
        """Return the axes of the gradient of the packed bottom at `index`, as the kernels store them."""

    @property
    def packed_bottoms(self) -> Sequence[Value]:
        return self.node.bottoms[1:]

    def needs_strided_kernels(self) -> bool:
        return True

    def can_fuse_input(self, bottom: Value, is_formula: bool) -> bool:
        return bottom is self.node.bottoms[0] and not is_formula

    def emit_forward(self, builder: ForwardBuilder) -> None:
        x, _, *bias = self.node.bottoms
        packed_bias = builder.pack_value(bias[0], np.ravel) if bias else None
        self.create_emitter(builder).emit_forward(
            builder, builder.get_input(x), builder.get_output(self.top), packed_bias
        )

    def emit_backward(self, builder: BackwardBuilder) -> None:
        x, dy, emitter = self.node.bottoms[0], builder.get_diff(self.top), self.create_emitter(builder)
        needs_input_gradient, needs_weight_gradient, *needs_bias_gradient = builder.bottom_gradient_flags[self.node]
        if needs_weight_gradient:
            self._emit_sum(builder, 1, partial(emitter.emit_weight_gradient, builder, builder.get_input(x), dy))
        if any(needs_bias_gradient):
            self._emit_sum(
                builder, 2, partial(builder.program.add_rows, dy.start, dy.pixel_count, dy.channels, dy.pitch)
            )
        if needs_input_gradient:
            with builder.write_gradient(x) as dx:
                emitter.emit_input_gradient(builder, dy, dx)

    def _emit_sum(self, builder: BackwardBuilder, index: int, emit_addition: Callable[[BufferOffset], None]) -> None:
        """Emit the gradient of the bottom at `index`, which `emit_addition` adds to zeros as for a parameter."""
        with builder.hold_zeros(prod(self.bottom_shapes[index])) as start:
            emit_addition(start)
            target, accumulate = builder.acquire_diff(self.node.bottoms[index])
            target = target.permute(self.get_bottom_gradient_order(index))
            builder.strided_program.copy_strided(create_view(start, target.shape), target, accumulate)


@register_lowering(DynamicConvolution)
class DynamicConvolutionLowering(ComputedWeightsLowering[DynamicConvolution]):
    supported_ranks = (1, 3, 4)

    def is_applicable(self) -> bool:
        shape = self.bottom_shapes[0]
        if self.layer.param.axis % len(shape) != 1 or self.node.bottoms[0] in self.packed_bottoms:
            return False
        return self._get_window().is_defined_by_start_padding((1, *shape[2:])[-2:])

    def get_channel_axes(self) -> dict[Value, int]:
        return dict.fromkeys([self.node.bottoms[0], self.top], 1 - len(self.top_shape))

    def create_emitter(self, builder: Builder) -> ConvolutionEmitter:
        def pack_weights(pack: Callable[[int, Array], Any]) -> BufferOffset:
            return builder.pack_value(self.node.bottoms[1], pack, self.layer.param.group)

        return ConvolutionEmitter(self._get_window(), self.layer.param.group, pack_weights)

    def get_bottom_gradient_order(self, index: int) -> tuple[int, ...]:
        shape, groups = self.bottom_shapes[index], self.layer.param.group
        return get_gradient_axis_order(len(shape), groups > 1 and shape[:2] == (groups, 1))

    def _get_window(self) -> Window:
        return self.layer.delegate.get_window(self.bottom_shapes[0]).get_plane_window()

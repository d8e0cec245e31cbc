"""Choosing and emitting the algorithm for a two-dimensional convolution and for each of its gradients."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from ...arrays import Array
from ...backends.memory import BufferOffset, TensorView
from ...backends.operands import REDUCE_WEIGHTED, KernelInput, KernelOutput
from ...backends.window import Window
from ..builders import BackwardBuilder, Builder


class ConvolutionEmitter(NamedTuple):
    window: Window
    groups: int
    # Returns the offset of the weights in the layout of its argument, a method of `device.packing`.
    pack_weights: Callable[[Callable[[int, Array], Any]], BufferOffset]

    def emit_forward(self, builder: Builder, x: KernelInput, y: KernelOutput, bias: BufferOffset | None) -> None:
        (window, groups, pack_weights), program, packing = self, builder.program, builder.device.packing
        if self._stages_groups(builder, x.tensor, y.tensor, is_gradient=False):
            weights = pack_weights(packing.pack_narrow_groups)
            builder.strided_program.convolve_narrow_groups(x, y, window, groups, weights, bias, False)
        elif self._is_depthwise(x.tensor, y.tensor):
            program.reduce_windows(x, y, window, REDUCE_WEIGHTED, pack_weights(packing.pack_depthwise), bias)
        elif builder.device.algorithms.prefers_winograd(window, groups, x.tensor.channels, y.tensor.shape):
            program.convolve_winograd(x, y, window, pack_weights(packing.pack_winograd), bias)
        else:
            program.convolve(x, y, window, groups, pack_weights(packing.pack_forward), bias)

    def emit_input_gradient(self, builder: BackwardBuilder, dy: TensorView, dx: KernelOutput) -> None:
        window, groups, pack_weights = self
        program, packing, algorithms = builder.program, builder.device.packing, builder.device.algorithms
        # At stride 1, the gradient is a convolution of dy with flipped weights and the complementary padding.
        padding = tuple(span - 1 - pad for pad, span in zip(window.pad, window.span))
        flipped = replace(window, pad=padding) if window.stride == (1, 1) and min(padding) >= 0 else None
        if self._stages_groups(builder, dx.tensor, dy, is_gradient=True):
            weights = pack_weights(packing.pack_flipped_narrow_groups)
            builder.strided_program.convolve_narrow_groups(KernelInput(dy), dx, window, groups, weights, None, True)
        elif self._is_depthwise(dx.tensor, dy):
            weights = pack_weights(packing.pack_depthwise)
            program.reduce_windows_backward(dy, dx, window, REDUCE_WEIGHTED, weights=weights)
        elif flipped and algorithms.prefers_winograd(flipped, groups, dy.channels, dx.tensor.shape):
            program.convolve_winograd(KernelInput(dy), dx, flipped, pack_weights(packing.pack_flipped_winograd))
        elif flipped and not algorithms.prefers_col2im(window, groups, dx.tensor.shape, dy.shape):
            program.convolve(KernelInput(dy), dx, flipped, groups, pack_weights(packing.pack_flipped))
        else:
            weights = pack_weights(packing.pack_transposed)
            program.convolve_transposed(dy, dx, window, groups, weights, builder.workspace)

    def emit_weight_gradient(self, builder: BackwardBuilder, x: KernelInput, dy: TensorView, dst: BufferOffset) -> None:
        """Add to `dst`, which is kh × kw × channels if it is depthwise, and otherwise filters × kh × kw × channels."""
        window, groups, workspace = self.window, self.groups, builder.workspace
        if self._has_narrow_groups(builder, x.tensor, dy):
            builder.strided_program.add_narrow_group_weight_gradient(x, dy, window, groups, dst, workspace)
        elif self._is_depthwise(x.tensor, dy):
            builder.program.add_depthwise_weight_gradient(x, dy, window, dst, workspace)
        else:
            use_winograd = builder.device.algorithms.prefers_winograd(window, groups, x.tensor.channels, dy.shape)
            builder.program.add_weight_gradient(x, dy, window, groups, use_winograd, dst, workspace)
        builder.release_workspace()

    def _is_depthwise(self, x: TensorView, y: TensorView) -> bool:
        return x.channels == y.channels == self.groups > 1

    def _has_square_groups(self, x: TensorView, y: TensorView) -> bool:
        return self.groups > 1 and x.channels == y.channels

    def _has_narrow_groups(self, builder: Builder, x: TensorView, y: TensorView) -> bool:
        is_narrow = builder.device.algorithms.prefers_narrow_groups(self.window, x.channels // self.groups)
        return self._has_square_groups(x, y) and is_narrow

    def _stages_groups(self, builder: Builder, x: TensorView, y: TensorView, is_gradient: bool) -> bool:
        """Return whether `convolve_narrow_groups` computes the output or, with `is_gradient`, the input gradient."""
        is_wide = builder.device.algorithms.prefers_wide_groups(self.window, x.channels // self.groups, is_gradient)
        return self._has_narrow_groups(builder, x, y) or (self._has_square_groups(x, y) and is_wide)

"""Lowering a 3-D convolution or deconvolution to a sum of 2-D ones, one for each tap along the depth."""

from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from typing import Any

from ...arrays import Array, Shape
from ...backends.memory import BufferOffset, TensorView, create_view
from ...backends.operands import KernelInput, KernelOutput
from ...graph.node import Node
from ...layer_types.convolution import Convolution, Deconvolution
from ..builders import BackwardBuilder, Builder, ForwardBuilder
from .convolution import ConvolutionLowering, DeconvolutionLowering
from .convolution_emitter import ConvolutionEmitter
from .linear import get_group_count, is_depthwise
from .rule import register_lowering


def _pack_depth_tap(pack: Callable[[int, Array], Any], groups: int, tap: int, weights: Array) -> Any:
    return pack(groups, weights[:, :, tap].copy())


def _select_planes(tensor: TensorView, shape: Shape, planes: range) -> TensorView:
    """Return consecutive `planes` of a volume of `shape`, counted over all samples, as a batch of images."""
    start = tensor.start.offset_by(planes.start * prod(shape[3:]) * tensor.pitch)
    return TensorView(start, (len(planes), tensor.channels, *shape[3:]), tensor.pitch)


@register_lowering(Convolution)
class VolumeConvolutionLowering(ConvolutionLowering):
    supported_ranks = (5,)

    def is_applicable(self) -> bool:
        """One tap must reach every output plane, so that it can initialize them."""
        window, shapes = self.layer.get_window(self.bottom_shapes[0]), (self.bottom_shapes[0], self.top_shape)
        # Of the volume that the window slides over, and of the one with an element for each window position.
        self._input_shape, self._output_shape = shapes[::-1] if self.layer.is_transposed else shapes
        if len(window.kernel) != 3:
            return False
        self._stride = window.stride[0]
        self._offsets = [tap * window.dilation[0] - window.pad[0] for tap in range(window.kernel[0])]
        self._taps = sorted(range(window.kernel[0]), key=lambda tap: -len(self._get_output_planes(tap)))
        return len(self._get_output_planes(self._taps[0])) == self._output_shape[2] and super().is_applicable()

    def emit_forward(self, builder: ForwardBuilder) -> None:
        x, y = builder.get_input(self.node.bottoms[0]), builder.get_output(self.top)
        self._emit_convolution(builder, x, y, self.pack_bias(builder))

    def emit_weight_gradient(self, builder: BackwardBuilder, dy: TensorView, dst: BufferOffset) -> None:
        x, dy = self.get_weight_gradient_operands(builder, dy)
        tap_size = prod(self.node.stored_shapes[self.node.slots[0]]) // len(self._taps)
        for tap, x_planes, dy_planes in self._iterate_planes(x.tensor, dy):
            operands = (x._replace(tensor=x_planes), dy_planes, dst.offset_by(tap * tap_size))
            self._create_tap_emitter(builder, tap).emit_weight_gradient(builder, *operands)

    def emit_input_gradient(self, builder: BackwardBuilder, dy: TensorView, dx: KernelOutput) -> None:
        """The taps' terms are summed first, since a fused operation's gradient is taken by one kernel."""
        total, workspace = builder.workspace.reserve_tensor(dx.tensor.shape), builder.workspace
        builder.program.fill_zeros(total)
        for tap, dx_planes, dy_planes in self._iterate_planes(total, dy):
            with workspace.reuse_memory():
                output = KernelOutput(dx_planes, accumulate=True)
                self._create_tap_emitter(builder, tap).emit_input_gradient(builder, dy_planes, output)
        builder.program.copy(KernelInput(total), dx)

    @classmethod
    def get_gradient_axis_order(cls, node: Node, slot: int) -> tuple[int, ...]:
        if len(node.stored_shapes[slot]) != 5:
            return super().get_gradient_axis_order(node, slot)
        return (2, 1, 3, 4, 0) if is_depthwise(node) else (2, 0, 3, 4, 1)

    def _emit_convolution(self, builder: Builder, x: KernelInput, y: KernelOutput, bias: BufferOffset | None) -> None:
        """`y` must have no fused operation."""
        for tap, x_planes, y_planes in self._iterate_planes(x.tensor, y.tensor):
            is_first, emitter = tap == self._taps[0], self._create_tap_emitter(builder, tap)
            output = KernelOutput(y_planes, y.accumulate or not is_first)
            emitter.emit_forward(builder, x._replace(tensor=x_planes), output, bias if is_first else None)

    def _get_output_planes(self, tap: int) -> range:
        input_depth, output_depth, offset = self._input_shape[2], self._output_shape[2], self._offsets[tap]
        return range(max(-(offset // self._stride), 0), min(-((offset - input_depth) // self._stride), output_depth))

    def _iterate_planes(self, x: TensorView, y: TensorView) -> Iterator[tuple[int, TensorView, TensorView]]:
        """Yield a tap, a batch of input planes and the output planes that they contribute to, for all such batches."""
        input_depth, output_depth, batch = self._input_shape[2], self._output_shape[2], self.top_shape[0]
        for tap in self._taps:
            planes, offset = self._get_output_planes(tap), self._offsets[tap]
            if len(planes) == input_depth == output_depth and self._stride == 1:
                runs = [(0, 0, batch * len(planes))]
            else:
                count = len(planes) if self._stride == 1 else 1
                runs = [
                    (sample * input_depth + plane * self._stride + offset, sample * output_depth + plane, count)
                    for sample in range(batch)
                    for plane in planes[:: max(count, 1)]
                ]
            for input_start, output_start, count in runs:
                yield (
                    tap,
                    _select_planes(x, self._input_shape, range(input_start, input_start + count)),
                    _select_planes(y, self._output_shape, range(output_start, output_start + count)),
                )

    def _create_tap_emitter(self, builder: Builder, tap: int) -> ConvolutionEmitter:
        return self.create_emitter(builder)._replace(pack_weights=partial(self._pack_tap, builder, tap))

    def _pack_tap(self, builder: Builder, tap: int, pack: Callable[[int, Array], Any]) -> BufferOffset:
        return builder.pack_parameter(self.node.slots[0], _pack_depth_tap, pack, get_group_count(self.node), tap)


@register_lowering(Deconvolution)
class VolumeDeconvolutionLowering(VolumeConvolutionLowering, DeconvolutionLowering):
    def emit_forward(self, builder: ForwardBuilder) -> None:
        """No tap need reach every plane of the top, so it is initialized with the bias."""
        x, y = builder.get_input(self.node.bottoms[0]).tensor, builder.get_output(self.top).tensor
        if bias := self.pack_bias(builder):
            source = create_view(bias, (y.channels, 1, 1, 1)).broadcast_to(self.top_shape)
            builder.strided_program.copy_strided(source, builder.memory.arrays[self.top])
        else:
            builder.program.fill_zeros(y)
        for tap, y_planes, x_planes in self._iterate_planes(y, x):
            emitter = self._create_tap_emitter(builder, tap)
            self.emit_transposed(builder, emitter, x_planes, KernelOutput(y_planes, accumulate=True), None)

    def emit_input_gradient(self, builder: BackwardBuilder, dy: TensorView, dx: KernelOutput) -> None:
        self._emit_convolution(builder, KernelInput(dy), dx, None)

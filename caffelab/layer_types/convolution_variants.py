"""Convolutions whose weights are a bottom, and the adjoint of Im2col."""

from collections.abc import Sequence
from math import prod

from ..arrays import Array, Shape, format_shape
from ..backends.columns import col2im, im2col
from ..backends.window import Window
from ..formats.schema import Unsigned
from .base import ArrayLayer, BottomMismatchError, Gradients, Run, cache_last_shapes, require
from .convolution import BaseConvolution, Convolution, Deconvolution
from .mappings import CoordinateMap
from .registry import register_layer
from .window_settings import AutoPad, apply_padding_settings, check_padded_size, read_window_sizes


@register_layer("DynamicConvolution")
class DynamicConvolution(ArrayLayer):
    """A Convolution whose weights are its second bottom, and whose optional bias is its third."""

    family = "convolution"
    param_field = "convolution_param"
    bottom_count = (2, 3)
    channel_relation = None
    delegate_class: type[BaseConvolution] = Convolution

    def setup(self) -> None:
        spec = type(self.spec)(type=self.spec.type, bottom=self.spec.bottom[:1], top=self.spec.top)
        spec.convolution_param.CopyFrom(self.param)
        spec.convolution_param.bias_term = len(self.spec.bottom) == 3
        self.delegate = self.delegate_class(spec, self.phase)

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        tops = self.delegate.top_shapes(bottoms[:1])
        for index, (name, shape, *_) in enumerate(self.delegate.parameters(bottoms[:1]), 1):
            if bottoms[index] != shape:
                raise BottomMismatchError(0, index, f"with its settings, the {name} must be {format_shape(shape)}")
        return tops

    def forward(self, run: Run) -> list[Array]:
        return self.delegate.forward(Run(run.bottoms[:1], run.bottoms[1:]))

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        return self.delegate.backward(
            Run(run.bottoms[:1], run.bottoms[1:], needs_gradient=run.needs_gradient), top_diffs
        )

    def count_multiply_adds(self, bottoms: list[Shape], tops: list[Shape]) -> int:
        return self.delegate.count_multiply_adds(bottoms[:1], tops)

    def map_coordinates(self, bottoms: list[Shape]) -> Sequence[CoordinateMap | None]:
        return [*self.delegate.map_coordinates(bottoms[:1]), *[None] * len(bottoms[1:])]

    def describe(self, bottoms: list[Shape]) -> str:
        return self.delegate.describe(bottoms[:1])


@register_layer("DynamicDeconvolution")
class DynamicDeconvolution(DynamicConvolution):
    """A Deconvolution whose weights are its second bottom, and whose optional bias is its third."""

    delegate_class = Deconvolution


@register_layer("Col2im")
class Col2im(ArrayLayer):
    """Maps of `size`, in which each column of its bottom is added to its window, as PyTorch's Fold gives them."""

    family = "convolution"
    channel_relation = None

    class Param:
        size: list[Unsigned]
        kernel_size: list[Unsigned]
        stride: list[Unsigned]
        pad: list[Unsigned]
        pad_end: list[Unsigned]
        dilation: list[Unsigned]
        auto_pad: AutoPad

    def setup(self) -> None:
        self.size = tuple(self.param.size)
        require(self.size, "it has no `size`. Give the output's size on each spatial axis in `col2im_param`.")
        defaults = {"kernel_size": None, "stride": 1, "pad": 0, "dilation": 1}
        kernel, stride, pad, dilation = (
            read_window_sizes(self.param, field, len(self.size), default) for field, default in defaults.items()
        )
        self.window = apply_padding_settings(Window(kernel, stride, pad, dilation), self.param, self.size)

    @cache_last_shapes
    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        (shape,), taps, position_count = bottoms, self.window.taps, prod(self.window.get_output_size(self.size))
        require(
            len(shape) > 2 and shape[1] % taps == 0 and prod(shape[2:]) == position_count,
            f"its bottom must be N × a multiple of {taps} × {position_count} positions, not {format_shape(shape)}.",
        )
        check_padded_size(self.window, shape[1] // taps, self.size)
        return [(shape[0], shape[1] // taps, *self.size)]

    def forward(self, run: Run) -> list[Array]:
        (x,) = run.bottoms
        return [col2im(x.reshape(*x.shape[:2], prod(x.shape[2:])), self.top_shapes([x.shape])[0], self.window)]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        return [im2col(top_diffs[0], self.window).reshape(run.bottoms[0].shape)]

    def describe(self, bottoms: list[Shape]) -> str:
        return str(self.window)

"""Convolutions, transposed convolutions, and the unfolding of windows into columns."""

from collections.abc import Sequence
from typing import Any

from ...backends.window import Window
from ..builder import NetBuilder
from ..operands import Operand, Tensor, get_shape
from .shaping import flatten
from .windows import Sizes, apply_to_batch, compact_sizes, create_window_settings, expand_sizes


def convolve(
    builder: NetBuilder,
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    *,
    stride: Sizes = 1,
    pad: Sizes = 0,
    pad_end: Sizes = None,
    dilation: Sizes = 1,
    groups: int = 1,
    auto_pad: str | None = None,
) -> Operand:
    """Return `x` convolved with `weight`, which is outputs × inputs per group × kernel."""
    settings = create_window_settings(get_shape(weight)[2:], stride, pad, pad_end, dilation, auto_pad)
    settings["num_output"] = get_shape(weight)[0]
    return _add_convolution(builder, "Convolution", x, weight, bias, groups, settings)


def convolve_transposed(
    builder: NetBuilder,
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    *,
    stride: Sizes = 1,
    pad: Sizes = 0,
    pad_end: Sizes = None,
    dilation: Sizes = 1,
    groups: int = 1,
    output_padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
    auto_pad: str | None = None,
) -> Operand:
    """Return the transposed convolution with `weight`, which is inputs × outputs per group × kernel.

    If `output_size` is given, it determines the padding, by ONNX's rule.
    """
    kernel = get_shape(weight)[2:]
    axis_count = len(kernel)
    output_pad = expand_sizes(output_padding, "output_padding", axis_count, 0)
    if output_size is not None and len(output_size):
        strides, dilations = (expand_sizes(sizes, "stride or dilation", axis_count, 1) for sizes in (stride, dilation))
        covered = Window.from_sizes(kernel, strides, 0, dilations).get_input_size(get_shape(x)[-axis_count:])
        sizes = expand_sizes(output_size[-axis_count:], "output_shape", axis_count, 0)
        totals = [length + extra - size for length, extra, size in zip(covered, output_pad, sizes)]
        pad = [(max(total, 0) + (auto_pad != "SAME_UPPER")) // 2 for total in totals]
        pad_end = [max(total - begin, 0) for total, begin in zip(totals, pad)]
        output_pad, auto_pad = tuple(extra - min(total, 0) for extra, total in zip(output_pad, totals)), None
    settings = create_window_settings(kernel, stride, pad, pad_end, dilation, auto_pad)
    settings |= {"num_output": get_shape(weight)[1] * groups, "output_pad": compact_sizes(output_pad, 0)}
    return _add_convolution(builder, "Deconvolution", x, weight, bias, groups, settings)


def unfold(
    builder: NetBuilder, x: Operand, *, kernel: Sizes, stride: Sizes = 1, pad: Sizes = 0, dilation: Sizes = 1
) -> Operand:
    """Return each 2-D window of `x` as a column: N × (C · kernel elements) × positions."""
    settings = create_window_settings(expand_sizes(kernel, "kernel", 2, 1), stride, pad, None, dilation)
    return apply_to_batch(builder, x, 2, lambda x: [flatten(builder, builder.add_layer("Im2col", [x], settings), 2)])[0]


def fold(
    builder: NetBuilder,
    x: Operand,
    *,
    size: Sequence[int],
    kernel: Sizes,
    stride: Sizes = 1,
    pad: Sizes = 0,
    pad_end: Sizes = None,
    dilation: Sizes = 1,
) -> Operand:
    """Return maps of `size` in which each column of `x` is added to its window."""
    settings = create_window_settings(expand_sizes(kernel, "kernel", len(size), 1), stride, pad, pad_end, dilation)
    settings["size"] = list(map(int, size))
    return apply_to_batch(builder, x, 1, lambda x: [builder.add_layer("Col2im", [x], settings)])[0]


def _add_convolution(
    builder: NetBuilder,
    layer_type: str,
    x: Operand,
    weight: Operand,
    bias: Operand | None,
    groups: int,
    settings: dict[str, Any],
) -> Operand:
    params = [weight] if bias is None else [weight, bias]
    settings |= {"group": None if groups == 1 else groups, "bias_term": False if bias is None else None}

    def add_layer(x: Operand) -> list[Operand]:
        if any(isinstance(param, Tensor) for param in params):
            return [builder.add_layer(f"Dynamic{layer_type}", [x, *params], settings, operation=layer_type.lower())]
        return [builder.add_layer(layer_type, [x], settings, params)]

    return apply_to_batch(builder, x, len(get_shape(weight)) - 2, add_layer)[0]

"""Convolution and pooling."""

from collections.abc import Sequence
from math import prod
from typing import Any

from ...operands import Operand, get_shape
from ...operations.convolution import convolve, convolve_transposed, fold
from ...operations.pointwise import apply_binary, apply_unary
from ...operations.pooling import adaptive_pool, average_pool, max_pool, max_pool_with_indices, max_unpool
from ...operations.reductions import apply_reduce
from .pointwise import restore_integer_dtype
from .registry import NodeContext, register_converter, require_supported

Sizes = Sequence[int]


def _read_window(strides: Sizes, pads: Sizes, dilations: Sizes, auto_pad: str | None = None) -> dict[str, Any]:
    pads = list(pads) if auto_pad in (None, "NOTSET", "") else []
    pad, pad_end = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    window = {
        "stride": list(strides) or 1,
        "pad": pad or 0,
        "pad_end": pad_end or None,
        "dilation": list(dilations) or 1,
    }
    return window | ({"auto_pad": auto_pad} if auto_pad else {})


@register_converter("Conv")
def convert_conv(
    node: NodeContext,
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Operand:
    window = _read_window(strides, pads, dilations, auto_pad)
    return convolve(node.builder, x, node.as_weight(weight), node.as_weight(bias), groups=group, **window)


@register_converter("ConvTranspose")
def convert_conv_transpose(
    node: NodeContext,
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    output_padding: Sizes = (),
    output_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Operand:
    return convolve_transposed(
        node.builder,
        x,
        node.as_weight(weight),
        node.as_weight(bias),
        groups=group,
        output_padding=list(output_padding) or 0,
        output_size=list(output_shape)[2 - len(get_shape(x)) :] or None,
        **_read_window(strides, pads, dilations, auto_pad),
    )


@register_converter("MaxPool")
def convert_max_pool(
    node: NodeContext,
    x: Operand,
    *,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sizes = (),
    pads: Sizes = (),
    storage_order: int = 0,
    strides: Sizes = (),
) -> Operand | tuple[Operand, ...]:
    window = _read_window(strides, pads, dilations, auto_pad) | {"kernel": kernel_shape, "ceil_mode": bool(ceil_mode)}
    if not node.is_used(1):
        return restore_integer_dtype(node, max_pool(node.builder, x, **window), x)
    values, indices = max_pool_with_indices(
        node.builder, x, index_scope="TENSOR", column_major=bool(storage_order), **window
    )
    return restore_integer_dtype(node, values, x), indices


@register_converter("AveragePool")
def convert_average_pool(
    node: NodeContext,
    x: Operand,
    *,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Operand:
    window = _read_window(strides, pads, dilations, auto_pad) | {"kernel": kernel_shape, "ceil_mode": bool(ceil_mode)}
    # The standard's reference code counts the part of a window that `ceil_mode` adds, and ONNX Runtime and PyTorch do
    # not. Files from PyTorch have no dilated windows, so the standard decides only for those.
    divisor = prod(kernel_shape) if count_include_pad and ceil_mode and set(dilations) - {1} else None
    return average_pool(node.builder, x, count_include_pad=bool(count_include_pad), divisor=divisor, **window)


@register_converter("LpPool")
def convert_lp_pool(
    node: NodeContext,
    x: Operand,
    *,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sizes = (),
    p: int = 2,
    pads: Sizes = (),
    strides: Sizes = (),
) -> Operand:
    window, powers = _read_window(strides, pads, dilations, auto_pad), _raise_magnitude(node, x, p)
    total = average_pool(node.builder, powers, kernel=kernel_shape, ceil_mode=bool(ceil_mode), divisor=1, **window)
    return apply_binary(node.builder, "pow", total, 1 / p)


@register_converter("GlobalLpPool")
def convert_global_lp_pool(node: NodeContext, x: Operand, *, p: int = 2) -> Operand:
    axes = list(range(2, len(get_shape(x))))
    total = apply_reduce(node.builder, "sum", _raise_magnitude(node, x, p), axes, keepdims=True)
    return apply_binary(node.builder, "pow", total, 1 / p)


def _raise_magnitude(node: NodeContext, x: Operand, exponent: int) -> Operand:
    return apply_binary(node.builder, "pow", apply_unary(node.builder, "abs", x), exponent)


@register_converter("GlobalAveragePool")
def convert_global_average_pool(node: NodeContext, x: Operand) -> Operand:
    return adaptive_pool(node.builder, x, size=[1] * (len(get_shape(x)) - 2), method="AVE")


@register_converter("GlobalMaxPool")
def convert_global_max_pool(node: NodeContext, x: Operand) -> Operand:
    return adaptive_pool(node.builder, x, size=[1] * (len(get_shape(x)) - 2), method="MAX")


@register_converter("MaxUnpool")
def convert_max_unpool(
    node: NodeContext,
    x: Operand,
    indices: Operand,
    output_shape: Operand | None = None,
    *,
    kernel_shape: Sizes,
    pads: Sizes = (),
    strides: Sizes = (),
) -> Operand:
    rank = len(kernel_shape)
    margins = [sum(pads[axis::rank]) for axis in range(rank)]
    axes = zip(get_shape(x)[2:], strides or [1] * rank, kernel_shape, margins, strict=True)
    size = [(count - 1) * stride + kernel - margin for count, stride, kernel, margin in axes]
    # The standard's tests index into the default size, and runtimes into `output_shape`.
    require_supported(node.get_numbers(output_shape, "output_shape")[2:] in ([], size), "with another `output_shape`")
    return max_unpool(node.builder, x, indices, size=size, index_scope="TENSOR")


@register_converter("Col2Im")
def convert_col2im(
    node: NodeContext,
    x: Operand,
    image_shape: Operand,
    block_shape: Operand,
    *,
    dilations: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Operand:
    size, kernel = node.get_numbers(image_shape, "image_shape"), node.get_numbers(block_shape, "block_shape")
    return fold(node.builder, x, size=size, kernel=kernel, **_read_window(strides, pads, dilations))

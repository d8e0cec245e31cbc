"""Convolution, pooling, padding and resampling."""

from typing import Any

from ...builder import NetBuilder
from ...operands import Operand
from ...operations import convolution, pooling, resampling
from ..ir import Call
from .table import register_converter

Sizes = list[int]
_RANKS = (1, 2, 3)
_PAD_MODES = {"reflection": "reflect", "replication": "replicate"}
_INTERPOLATION_MODES = (
    {f"upsample_nearest{rank}d": "nearest" for rank in _RANKS}
    | {f"_upsample_nearest_exact{rank}d": "nearest-exact" for rank in _RANKS}
    | dict.fromkeys(("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"), "linear")
    | {"upsample_bicubic2d": "cubic", "_upsample_bilinear2d_aa": "linear", "_upsample_bicubic2d_aa": "cubic"}
)


def _list_names(*patterns: str) -> list[str]:
    return [pattern.format(rank) for pattern in patterns for rank in _RANKS]


def _get_rank(call: Call) -> int:
    """Return the number of spatial axes, which is the digit in the operator's name."""
    return int(next(filter(str.isdigit, call.name)))


def _broadcast_sizes(sizes: Sizes | int, rank: int) -> Sizes:
    sizes = [sizes] if isinstance(sizes, int) else sizes
    return sizes * rank if len(sizes) == 1 else sizes


@register_converter("convolution", "_convolution", *_list_names("conv{}d", "conv_transpose{}d"))
def convert_convolution(
    builder: NetBuilder,
    x: Operand,
    weight: Operand,
    bias: Operand | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
    call: Call,
    transposed: bool = False,
    output_padding: Sizes | int = 0,
) -> Operand:
    settings: dict[str, Any] = {"stride": stride, "dilation": dilation, "groups": groups}
    settings |= {"auto_pad": "SAME_UPPER"} if padding == "same" else {} if padding == "valid" else {"pad": padding}
    if transposed or "transpose" in call.name:
        return convolution.convolve_transposed(builder, x, weight, bias, output_padding=output_padding, **settings)
    return convolution.convolve(builder, x, weight, bias, **settings)


@register_converter("im2col", "col2im")
def convert_im2col(
    builder: NetBuilder,
    x: Operand,
    kernel_size: Sizes,
    dilation: Sizes,
    padding: Sizes,
    stride: Sizes,
    output_size: Any = None,
) -> Operand:
    settings: dict[str, Any] = {
        "kernel": _broadcast_sizes(kernel_size, 2),
        "stride": stride,
        "pad": padding,
        "dilation": dilation,
    }
    if output_size is None:
        return convolution.unfold(builder, x, **settings)
    return convolution.fold(builder, x, size=_broadcast_sizes(output_size, 2), **settings)


@register_converter(*_list_names("max_pool{}d", "max_pool{}d_with_indices"))
def convert_max_pool(
    builder: NetBuilder,
    x: Operand,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
    call: Call,
) -> Operand | tuple[Operand, Operand]:
    pool = pooling.max_pool_with_indices if len(call.results) == 2 else pooling.max_pool
    kernel = _broadcast_sizes(kernel_size, _get_rank(call))
    return pool(builder, x, kernel=kernel, stride=stride or None, pad=padding, dilation=dilation, ceil_mode=ceil_mode)


@register_converter(*_list_names("avg_pool{}d"))
def convert_average_pool(
    builder: NetBuilder,
    x: Operand,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    count_include_pad: bool,
    call: Call,
    divisor_override: int | None = None,
) -> Operand:
    return pooling.average_pool(
        builder,
        x,
        kernel=_broadcast_sizes(kernel_size, _get_rank(call)),
        stride=stride or None,
        pad=padding,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        divisor=divisor_override,
    )


@register_converter(*_list_names("adaptive_avg_pool{}d", "_adaptive_avg_pool{}d", "adaptive_max_pool{}d"))
def convert_adaptive_pool(builder: NetBuilder, x: Operand, call: Call) -> Operand | tuple[Operand, Operand]:
    size = call.results[0].shape[-_get_rank(call) :]
    if len(call.results) == 2:
        return pooling.adaptive_max_pool_with_indices(builder, x, size=size)
    return pooling.adaptive_pool(builder, x, size=size, method="MAX" if "max" in call.name else "AVE")


@register_converter("max_unpool2d", "max_unpool3d")
def convert_max_unpool(builder: NetBuilder, x: Operand, indices: Operand, output_size: Sizes) -> Operand:
    return pooling.max_unpool(builder, x, indices, size=output_size)


@register_converter("pad", "constant_pad_nd", *_list_names("reflection_pad{}d", "replication_pad{}d"))
def convert_pad(
    builder: NetBuilder,
    x: Operand,
    call: Call,
    pad: Any = None,
    padding: Any = None,
    mode: str = "constant",
    value: Any = None,
) -> Operand:
    sizes = padding if pad is None else pad
    pads = {-1 - index: pair for index, pair in enumerate(zip(sizes[::2], sizes[1::2])) if any(pair)}
    mode = _PAD_MODES.get(call.name.partition("_")[0], mode)
    return resampling.pad(builder, x, pads=pads, mode=mode, value=value or 0.0) if pads else x


@register_converter(*_INTERPOLATION_MODES)
def convert_interpolate(
    builder: NetBuilder,
    x: Operand,
    output_size: Any,
    call: Call,
    align_corners: bool = False,
    scale_factors: Any = None,
) -> Operand:
    axis_scales = [scale for name, scale in call.get_arguments_with_defaults().items() if name.startswith("scales")]
    return resampling.interpolate(
        builder,
        x,
        sizes=output_size,
        scales=axis_scales if axis_scales and all(axis_scales) else scale_factors,
        mode=_INTERPOLATION_MODES[call.name],
        align_corners=align_corners,
        antialias=call.name.endswith("_aa"),
    )


@register_converter("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def convert_grid_sample(
    builder: NetBuilder, x: Operand, grid: Operand, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Operand:
    mode, padding = ("linear", "nearest", "cubic")[interpolation_mode], ("zeros", "border", "reflection")[padding_mode]
    return resampling.sample_grid(builder, x, grid, mode=mode, padding=padding, align_corners=align_corners)


@register_converter("pixel_shuffle")
def convert_pixel_shuffle(builder: NetBuilder, x: Operand, upscale_factor: int) -> Operand:
    return resampling.move_depth_to_space(builder, x, block_size=upscale_factor)


@register_converter("pixel_unshuffle")
def convert_pixel_unshuffle(builder: NetBuilder, x: Operand, downscale_factor: int) -> Operand:
    return resampling.move_space_to_depth(builder, x, block_size=downscale_factor)

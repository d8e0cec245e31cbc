"""Padding, resizing, grid sampling, and moves between depth and space."""

from collections.abc import Sequence

from ....layer_types.base import normalize_axis
from ...operands import Operand, get_dtype, get_shape
from ...operations.resampling import move_depth_to_space, move_space_to_depth, pad, resize, sample_grid
from .registry import MICROSOFT, NodeContext, register_converter, require_supported


@register_converter("Pad")
def convert_pad(
    node: NodeContext,
    x: Operand,
    pads: Operand,
    value: Operand | None = None,
    axes: Operand | None = None,
    *,
    mode: str = "constant",
) -> Operand:
    shape, sizes = get_shape(x), node.get_numbers(pads, "pads")
    padded_axes = range(len(shape)) if axes is None else node.get_numbers(axes, "axes")
    margins = zip(padded_axes, sizes[: len(padded_axes)], sizes[len(padded_axes) :], strict=True)
    widths = {normalize_axis(shape, axis): (before, after) for axis, before, after in margins if before or after}
    fill_value = next(iter(node.get_numbers(value, "constant_value")), 0)
    if mode == "constant" and any(
        shape[axis] + min(pair[0], 0) + min(pair[1], 0) <= 0 for axis, pair in widths.items()
    ):
        # Nothing of x remains, so the padding must come before the cropping.
        x = pad(node.builder, x, pads={a: (max(p, 0), max(q, 0)) for a, (p, q) in widths.items()}, value=fill_value)
        widths = {axis: (min(before, 0), min(after, 0)) for axis, (before, after) in widths.items()}
    return pad(node.builder, x, pads=widths, mode=mode, value=fill_value) if widths else x


def _check_interpolation(node: NodeContext, x: Operand, mode: str) -> None:
    """Reject integers, and let verification allow for ONNX Runtime's float32 coordinates along long axes."""
    if mode != "nearest":
        require_supported(get_dtype(x).kind == "f", "interpolating integers")
        node.builder.source_epsilon = max(node.builder.source_epsilon, max(get_shape(x)[2:], default=0) * 2.0**-26)


@register_converter("Upsample")
def convert_upsample(node: NodeContext, x: Operand, scales: Operand, *, mode: str = "nearest") -> Operand:
    """This is also Resize in opset 10, which rounds up where it shrinks."""
    _check_interpolation(node, x, mode)
    factors = node.get_numbers(scales, "scales")
    mode = "linear" if mode == "bilinear" else mode
    if mode == "nearest" and min(factors) < 1:
        x = resize(node.builder, x, scales=[min(f, 1.0) for f in factors], coordinates="asymmetric", rounding="ceil")
        if max(factors := [max(factor, 1.0) for factor in factors]) == 1:
            return x
    return resize(node.builder, x, scales=factors, mode=mode, coordinates="asymmetric", rounding="floor")


@register_converter("Resize")
def convert_resize(
    node: NodeContext,
    x: Operand,
    roi: Operand | None = None,
    scales: Operand | None = None,
    sizes: Operand | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Operand:
    if node.opset < 11 and roi is not None:
        return convert_upsample(node, x, roi, mode=mode)
    _check_interpolation(node, x, mode)
    new_sizes = node.get_numbers(sizes, "sizes") or None
    is_cropping = coordinate_transformation_mode == "tf_crop_and_resize"
    return resize(
        node.builder,
        x,
        sizes=new_sizes,
        scales=None if new_sizes else node.get_numbers(scales, "scales"),
        axes=axes,
        mode=mode,
        coordinates=coordinate_transformation_mode,
        rounding=nearest_mode,
        cubic_coefficient=cubic_coeff_a,
        antialias=bool(antialias),
        exclude_outside=bool(exclude_outside),
        roi=node.get_numbers(roi, "roi") if is_cropping else None,
        extrapolation_value=extrapolation_value,
        aspect_policy=keep_aspect_ratio_policy,
    )


@register_converter("GridSample", f"{MICROSOFT}.GridSample")
def convert_grid_sample(
    node: NodeContext,
    x: Operand,
    grid: Operand,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Operand:
    require_supported(get_dtype(x).kind == "f", "on integers")
    return sample_grid(node.builder, x, grid, mode=mode, padding=padding_mode, align_corners=bool(align_corners))


@register_converter("DepthToSpace")
def convert_depth_to_space(node: NodeContext, x: Operand, *, blocksize: int, mode: str = "DCR") -> Operand:
    return move_depth_to_space(node.builder, x, block_size=blocksize, mode=mode)


@register_converter("SpaceToDepth")
def convert_space_to_depth(node: NodeContext, x: Operand, *, blocksize: int, mode: str = "DCR") -> Operand:
    return move_space_to_depth(node.builder, x, block_size=blocksize, mode=mode)

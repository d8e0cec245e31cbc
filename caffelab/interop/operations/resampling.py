"""Operations that pad, resize or resample maps."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from math import isfinite
from typing import Any

import numpy as np

from ...arrays import MAX_ELEMENT_COUNT
from ...layer_types.axis_filters import broadcast_setting, normalize_axes
from ...layer_types.base import require
from ...layer_types.resize import get_scaled_size
from ..builder import NetBuilder
from ..operands import Operand, get_shape

_MODE_SYNONYMS = {
    "bilinear": "linear",
    "trilinear": "linear",
    "bicubic": "cubic",
    "replicate": "edge",
    "circular": "wrap",
}
_RESIZE_DEFAULTS = {
    "coordinates": "HALF_PIXEL",
    "rounding": "ROUND_PREFER_FLOOR",
    "cubic_coefficient": -0.75,
    "antialias": False,
    "exclude_outside": False,
}


def pad(
    builder: NetBuilder, x: Operand, *, pads: Mapping[int, Sequence[int]], mode: str = "constant", value: float = 0.0
) -> Operand:
    """Return `x` with `pads[axis]` elements added before and after each axis. Negative numbers crop."""
    axes = normalize_axes(get_shape(x), pads)
    changes = sorted((axis, int(begin), int(end)) for axis, (begin, end) in zip(axes, pads.values()) if begin or end)
    if not changes:
        return x
    settings: dict[str, Any] = dict(zip(("axis", "begin", "end"), zip(*changes)))
    settings |= {"value": float(value or 0) or None} if mode == "constant" else {"mode": _convert_mode(mode)}
    return builder.add_layer("Pad", [x], settings)


def resize(
    builder: NetBuilder,
    x: Operand,
    *,
    sizes: Sequence[int] | None = None,
    scales: Sequence[float] | None = None,
    axes: Sequence[int] | None = None,
    mode: str = "nearest",
    coordinates: str = "half_pixel",
    rounding: str = "round_prefer_floor",
    cubic_coefficient: float = -0.75,
    antialias: bool = False,
    exclude_outside: bool = False,
    roi: Sequence[float] | None = None,
    extrapolation_value: float = 0.0,
    aspect_policy: str = "stretch",
) -> Operand:
    """Return `x` resized as by ONNX's Resize. By default, `axes` are the last ones, one for each size or scale.

    With both `sizes` and `scales`, the scales determine only the coordinates.
    """
    size_list, scale_list = [int(size) for size in _to_list(sizes)], list(map(_convert_scale, _to_list(scales)))
    require(count := len(size_list or scale_list), "it needs sizes or scales.")
    require(all(isfinite(value) and value > 0 for value in size_list + scale_list), "sizes and scales must be above 0.")
    shape = get_shape(x)
    axes = normalize_axes(shape, range(-count, 0) if axes is None else axes)
    lengths, is_cropped = [shape[axis] for axis in axes], coordinates == "tf_crop_and_resize"
    require(len(axes) == count and all(lengths), f"it needs one non-empty axis for each of {count} sizes or scales.")
    if size_list and aspect_policy != "stretch":
        require(aspect_policy in ("not_larger", "not_smaller"), f"the aspect policy cannot be {aspect_policy!r}.")
        scale = (min if aspect_policy == "not_larger" else max)(np.divide(size_list, lengths).tolist())
        size_list, scale_list = [int(scale * length + 0.5) for length in lengths], [scale] * count
    if scale_list:
        scale_list = broadcast_setting(scale_list, "scales", count)
        size_list = size_list or list(map(_multiply_in_float32, lengths, scale_list))
        size_list = [] if size_list == list(map(get_scaled_size, lengths, scale_list)) else size_list
    region = [float(value) for value in _to_list(roi)] * is_cropped or [0.0] * count + [1.0] * count
    require(len(region) == 2 * count, f"the region of interest needs {2 * count} values, not {len(region)}.")
    # A batch or channel axis that stays as it is must not enter the settings.
    is_unchanged = [
        size_list[i : i + 1] in ([], [lengths[i]]) and scale_list[i : i + 1] in ([], [1]) and region[i::count] == [0, 1]
        for i in range(count)
    ]
    if all(is_unchanged):
        return x
    kept = [i for i, axis in enumerate(axes) if not is_unchanged[i] or (axis >= 2 and axis > min(axes[0], 1))]
    per_axis: dict[str, Any] = {"axis": axes, "size": size_list, "scale": scale_list}
    per_axis |= {"roi_start": region[:count], "roi_end": region[count:]} if is_cropped else {}
    settings: dict[str, Any] = {field: [values[i] for i in kept] for field, values in per_axis.items() if values}
    if settings["axis"] == list(range(2, len(shape))):
        del settings["axis"]
    options: dict[str, Any] = {"mode": _convert_mode(mode), "coordinates": coordinates.upper()}
    if options["mode"] == "NEAREST":
        options["rounding"] = rounding.upper()
    else:
        options |= {"antialias": bool(antialias), "exclude_outside": bool(exclude_outside)}
        options |= {"cubic_coefficient": cubic_coefficient} if options["mode"] == "CUBIC" else {}
    options |= {"extrapolation_value": extrapolation_value} if is_cropped else {}
    settings |= {field: value for field, value in options.items() if value != _RESIZE_DEFAULTS.get(field)}
    return builder.add_layer("Resize", [x], settings)


def interpolate(
    builder: NetBuilder,
    x: Operand,
    *,
    sizes: Sequence[int] | None = None,
    scales: Sequence[float | None] | None = None,
    mode: str = "nearest",
    align_corners: bool = False,
    antialias: bool = False,
) -> Operand:
    """Return `x` resized along its spatial axes, as by PyTorch's `interpolate`."""
    lengths, factors = get_shape(x)[2:], _to_list(scales)
    require(any(factors) or _to_list(sizes), "it needs sizes or scales.")
    sizes = broadcast_setting(_to_list(sizes) or list(map(get_scaled_size, lengths, factors)), "size", len(lengths))
    if any(factors):
        factors = [scale or size / max(length, 1) for scale, size, length in zip(factors, sizes, lengths)]
    options: dict[str, Any] = {"sizes": sizes, "scales": factors if any(factors) else None}
    if mode.startswith("nearest"):
        coordinates = "asymmetric" if mode == "nearest" else "half_pixel"
        return resize(builder, x, coordinates=coordinates, rounding="pytorch", **options)
    if antialias:
        options |= {"antialias": True, "exclude_outside": True, "cubic_coefficient": -0.5}
        if align_corners:  # PyTorch then changes the scale, but not the offset.
            options["scales"] = [(size - 1) / max(length - 1, 1) or 1e9 for size, length in zip(sizes, lengths)]
    elif align_corners:
        options["coordinates"] = "align_corners"
    elif any(factors) and mode not in ("cubic", "bicubic"):  # It copies an axis whose size stays, whatever the scale.
        options["scales"] = [1 if size == length else scale for scale, size, length in zip(factors, sizes, lengths)]
    return resize(builder, x, mode=mode, **options)


def sample_grid(
    builder: NetBuilder,
    x: Operand,
    grid: Operand,
    *,
    mode: str = "linear",
    padding: str = "zeros",
    align_corners: bool = False,
) -> Operand:
    """Return `x` interpolated at the normalized coordinates in `grid`."""
    settings = {"mode": _convert_mode(mode), "padding": padding.upper(), "align_corners": bool(align_corners) or None}
    return builder.add_layer("GridSample", [x, grid], settings)


def move_depth_to_space(builder: NetBuilder, x: Operand, *, block_size: int, mode: str = "CRD") -> Operand:
    return builder.add_layer("DepthToSpace", [x], {"block_size": block_size, "mode": mode})


def move_space_to_depth(builder: NetBuilder, x: Operand, *, block_size: int, mode: str = "CRD") -> Operand:
    return builder.add_layer("SpaceToDepth", [x], {"block_size": block_size, "mode": mode})


def _convert_mode(mode: str) -> str:
    return _MODE_SYNONYMS.get(mode, mode).upper()


def _convert_scale(scale: float) -> float:
    """Return the simple fraction that a float32 `scale` stands for, so that 9 × 2.3333333 is 21 at any input size."""
    if not 0 < scale < 1e30 or float(np.float32(scale)) != scale:
        return float(scale)
    fraction = float(Fraction(float(scale)).limit_denominator(1000))
    return fraction if np.float32(fraction) == np.float32(scale) else float(scale)


def _multiply_in_float32(length: int, scale: float) -> int:
    """Return the output size as ONNX Runtime computes it."""
    return int(np.float32(length) * np.float32(min(scale, MAX_ELEMENT_COUNT)))


def _to_list(values: Sequence[Any] | None) -> list[Any]:
    return [] if values is None else list(values)

"""Pooling operations. Each gives Caffe's Pooling, which the kernels run, wherever that means the same."""

from collections.abc import Sequence
from typing import Any

from ..builder import NetBuilder
from ..operands import Operand, get_dtype, get_shape
from .shaping import unsqueeze
from .windows import Sizes, apply_to_batch, compact_sizes, create_window_settings, expand_sizes


def max_pool(builder: NetBuilder, x: Operand, **window: Any) -> Operand:
    """Return the maximum of each window. `window` has the arguments of `create_pooling_settings`."""
    return _add_window_pooling(builder, x, "MAX", len(window["kernel"]), create_pooling_settings(**window), {})


def max_pool_with_indices(
    builder: NetBuilder, x: Operand, *, index_scope: str = "MAP", column_major: bool = False, **window: Any
) -> tuple[Operand, Operand]:
    """Return the maxima, as `max_pool` does, and their flat indices in the "MAP" or the "TENSOR"."""
    settings = _keep_stride(create_pooling_settings(**window))
    settings |= {"index_scope": None if index_scope == "MAP" else index_scope, "column_major": column_major or None}
    maxima, indices = apply_to_batch(
        builder, x, len(window["kernel"]), lambda x: builder.add_multi_top_layer("MaxPool", [x], 2, settings)
    )
    return maxima, indices


def average_pool(
    builder: NetBuilder, x: Operand, *, count_include_pad: bool = True, divisor: int | None = None, **window: Any
) -> Operand:
    """Return the mean of each window, or its sum divided by `divisor`."""
    settings = create_pooling_settings(**window)
    divisor_settings: dict[str, Any] = {"divisor": divisor} if divisor else {}
    if not count_include_pad and settings.keys() & {"pad", "pad_end", "auto_pad"}:
        divisor_settings["count_include_pad"] = False
    return _add_window_pooling(builder, x, "AVE", len(window["kernel"]), settings, divisor_settings)


def adaptive_pool(builder: NetBuilder, x: Operand, *, size: Sequence[int | None], method: str = "AVE") -> Operand:
    """Return `x` pooled by "AVE" or "MAX" to the spatial `size`, in which None keeps an axis."""
    if list(size) == [1, 1] and builder.convert_dtype(get_dtype(x)) == builder.dtype:
        layer_type, settings = "Pooling", {"pool": method, "global_pooling": True}
    else:
        layer_type, settings = "AdaptivePool", _create_adaptive_settings(size, method)
    return apply_to_batch(builder, x, len(size), lambda x: [builder.add_layer(layer_type, [x], settings)])[0]


def adaptive_max_pool_with_indices(
    builder: NetBuilder, x: Operand, *, size: Sequence[int | None]
) -> tuple[Operand, Operand]:
    """Return the maxima, as `adaptive_pool` does, and their flat indices in each map."""
    settings = _create_adaptive_settings(size, "MAX")
    maxima, indices = apply_to_batch(
        builder, x, len(size), lambda x: builder.add_multi_top_layer("AdaptivePool", [x], 2, settings)
    )
    return maxima, indices


def max_unpool(
    builder: NetBuilder, x: Operand, indices: Operand, *, size: Sequence[int], index_scope: str = "MAP"
) -> Operand:
    """Return maps of zeros of the spatial `size`, with `x` at `indices`."""
    is_doubled = list(size) == [2 * length for length in get_shape(x)[-len(size) :]]
    settings = {"size": None if is_doubled else size, "index_scope": None if index_scope == "MAP" else index_scope}
    indices = unsqueeze(builder, indices, [0] * (len(get_shape(x)) == len(size) + 1))
    return apply_to_batch(builder, x, len(size), lambda x: [builder.add_layer("MaxUnpool", [x, indices], settings)])[0]


def create_pooling_settings(
    kernel: Sequence[int],
    stride: Sizes = None,
    pad: Sizes = 0,
    pad_end: Sizes = None,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    auto_pad: str | None = None,
) -> dict[str, Any]:
    """Return the settings of a window. `kernel` has a size for each axis, and is the default of `stride`."""
    settings = create_window_settings(kernel, stride or kernel, pad, pad_end, dilation, auto_pad)
    return settings | ({"ceil_mode": True} if ceil_mode and "auto_pad" not in settings else {})


def _keep_stride(settings: dict[str, Any]) -> dict[str, Any]:
    """MaxPool and AveragePool need a stride of 1 to be stated."""
    return {"stride": [1]} | settings


def _create_adaptive_settings(size: Sequence[int | None], method: str) -> dict[str, Any]:
    return {"pool": method, "size": compact_sizes(tuple(int(length or 0) for length in size), 1)}


def _add_window_pooling(
    builder: NetBuilder,
    x: Operand,
    method: str,
    axis_count: int,
    window: dict[str, Any],
    divisor_settings: dict[str, Any],
) -> Operand:
    layer_type = "MaxPool" if method == "MAX" else "AveragePool"
    settings, operation = _keep_stride(window) | divisor_settings, "max_pool" if method == "MAX" else "average_pool"
    is_float = builder.convert_dtype(get_dtype(x)) == builder.dtype
    if axis_count == 2 and is_float and not divisor_settings and (converted := _convert_to_caffe_pooling(window)):
        layer_type, settings = "Pooling", {"pool": method} | converted
    return apply_to_batch(
        builder, x, axis_count, lambda x: [builder.add_layer(layer_type, [x], settings, operation=operation)]
    )[0]


def _convert_to_caffe_pooling(window: dict[str, Any]) -> dict[str, Any] | None:
    """Return the 2-D `window` as the settings of Pooling, or None if that would differ at some input size."""
    kernel, stride, pad, pad_end = (
        expand_sizes(window.get(field), field, 2, default)
        for field, default in (("kernel_size", 1), ("stride", 1), ("pad", 0), ("pad_end", 0))
    )
    if "dilation" in window or any(max(pads) >= size for size, *pads in zip(kernel, pad, pad_end)):
        return None
    if "ceil_mode" in window and any(step > size for step, size in zip(stride, kernel)):
        return None  # Without padding, Caffe keeps a window that starts past the input.
    settings: dict[str, Any] = {field: window[field] for field in ("pad_end", "auto_pad") if field in window}
    for field, (height, width) in (("kernel_size", kernel), ("stride", stride), ("pad", pad)):
        if field in window:
            name = field.removesuffix("_size")
            settings |= {field: height} if height == width else {f"{name}_h": height, f"{name}_w": width}
    return settings | ({} if "ceil_mode" in window else {"round_mode": "FLOOR"})

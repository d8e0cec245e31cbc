"""im2col and col2im for NumPy and CuPy arrays."""

from math import prod
from typing import Any, cast

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..arrays import Array, Shape, format_shape
from ..errors import CaffeLabError
from .device import get_gpu
from .host_memory import is_on_gpu
from .summation import get_accumulator_dtype
from .window import Sizes, Window


def im2col(
    x: Array, kernel: Sizes | Window, stride: Sizes = 1, pad: Sizes = 0, dilation: Sizes = 1, fill: float = 0
) -> Array:
    """Copy each window of `x` into a column: (..., C, H, W) becomes (..., C·kh·kw, Ho·Wo).

    `kernel`, `stride`, `pad` and `dilation` are each one integer, or one for each of any number of spatial axes.
    `fill` is the value of the padding. Return the column matrix.
    """
    window = kernel if isinstance(kernel, Window) else Window.from_sizes(kernel, stride, pad, dilation)
    x = x if is_on_gpu(x) else np.asarray(x)
    outer, channels, size = _split_axes(x.shape, window)
    position_count = prod(window.get_output_size(size))
    if is_on_gpu(x) and not window.is_pointwise:
        x = get_gpu(cast(Any, x).device.id).unfold(x, window, size, fill)
    elif not window.is_pointwise:
        spatial = range(x.ndim - len(size), x.ndim)
        padded = np.pad(x, [(0, 0)] * spatial.start + window.get_margins(size), constant_values=fill)
        windows = sliding_window_view(padded, window.span, axis=tuple(spatial))
        starts = _make_strided_slices(window.stride, window.get_output_size(size))
        taps = _make_strided_slices(window.dilation, window.kernel)
        x = np.moveaxis(windows[..., *starts, *taps], spatial, range(-len(size), 0)).copy()
    return x.reshape(*outer, channels * window.taps, position_count)


def col2im(
    columns: Array, shape: Shape, kernel: Sizes | Window, stride: Sizes = 1, pad: Sizes = 0, dilation: Sizes = 1
) -> Array:
    """Return an array of `shape` in which each of `columns` is added to its window. This is the adjoint of im2col.

    `kernel`, `stride`, `pad` and `dilation` are those that were passed to `im2col`.
    """
    window = kernel if isinstance(kernel, Window) else Window.from_sizes(kernel, stride, pad, dilation)
    columns = columns if is_on_gpu(columns) else np.asarray(columns)
    outer, channels, size = _split_axes(tuple(shape), window)
    output = window.get_output_size(size)
    expected = (*outer, channels * window.taps, prod(output))
    if columns.shape != expected:
        raise CaffeLabError(
            f"The columns are {format_shape(columns.shape)}, but a {format_shape(shape)} input with a window of "
            f"{window} unfolds to {format_shape(expected)}."
        )
    if window.is_pointwise or (window.kernel == size and prod(output) == 1 and not any(window.pad)):
        return columns.reshape(shape)
    if is_on_gpu(columns):
        return get_gpu(cast(Any, columns).device.id).fold(columns, window, size).reshape(shape)
    margins = window.get_margins(size)
    map_count = prod(outer) * channels
    dtype = get_accumulator_dtype(window.max_overlap, columns.dtype)
    padded = np.zeros((map_count, *(length + sum(margin) for length, margin in zip(size, margins))), dtype)
    columns_by_tap = columns.reshape(map_count, window.taps, *output)
    for tap, kernel_index in enumerate(np.ndindex(window.kernel)):
        offsets: list[Any] = [slice(index * step, None) for index, step in zip(kernel_index, window.dilation)]
        padded[..., *offsets][..., *_make_strided_slices(window.stride, output)] += columns_by_tap[:, tap]
    unpadded: list[Any] = [slice(pad, pad + length) for pad, length in zip(window.pad, size)]
    return padded[..., *unpadded].reshape(shape).astype(columns.dtype, copy=False)


def _make_strided_slices(steps: Shape, counts: Shape) -> list[Any]:
    return [slice(0, step * count, step) for step, count in zip(steps, counts)]


def _split_axes(shape: Shape, window: Window) -> tuple[Shape, int, Shape]:
    channel_axis = len(shape) - len(window.kernel) - 1
    if channel_axis < 0:
        raise CaffeLabError(
            f"The input is {format_shape(shape)}, but needs a channel axis and {len(window.kernel)} spatial "
            "axes. For a single map, pass x[None]."
        )
    return shape[:channel_axis], shape[channel_axis], shape[channel_axis + 1 :]

"""Pooling over any number of spatial axes, by PyTorch's and ONNX's rules. Each axis is reduced in turn."""

from collections.abc import Sequence
from math import prod
from typing import Any, Literal

import numpy as np

from ..arrays import Array, Shape, format_shape, validate_shape
from ..backends.primitives import make_contiguous, scatter_last
from ..backends.window import Window
from ..formats.schema import Unsigned
from .axis_filters import AxisFilter, apply_adjoints, apply_filters, broadcast_setting, create_filter
from .base import Gradients, Run, cache_last_shapes, require, require_equal_shapes
from .choices import get_choice
from .lookup import BaseGather
from .mappings import CoordinateMap, WindowMap
from .registry import register_layer
from .window_settings import AutoPad, apply_padding_settings, check_padded_size, read_window_sizes

IndexScope = Literal["MAP", "TENSOR"]  # what a flat index counts from: its own map, or the whole bottom


class StrictWindow(Window):
    """Every window starts before the end of the input, and without `round_up`, ends within the padding."""

    def get_output_size(self, size: Shape) -> Shape:
        counts = []
        for length, span, stride, pad, pad_end in zip(size, self.span, self.stride, self.pad, self.pad_end):
            count = (length + pad + pad_end - span + (stride - 1) * self.round_up) // stride + 1
            counts.append(count - (self.round_up and (count - 1) * stride >= length + pad))
        require(
            min(*counts, *size) > 0,
            f"its {self} window does not fit the {format_shape(size)} input. Use a smaller kernel or more padding.",
        )
        return tuple(counts)


class SeparablePooling(BaseGather):
    """The maximum or the mean over a window that is a product of index sets, one for each spatial axis."""

    family = "pooling"
    channel_relation = "resampled"
    method = "MAX"

    def get_pooled_size(self, shape: Shape) -> Shape:
        raise NotImplementedError

    def create_axis_filter(self, shape: Shape, axis: int) -> AxisFilter:
        """Return the filter that averages each window along `axis`."""
        raise NotImplementedError

    @cache_last_shapes
    def get_filters(self, shape: Shape) -> dict[int, AxisFilter]:
        return {axis: self.create_axis_filter(shape, axis) for axis in range(2, len(shape))}

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        require_spatial_axes(shape := bottoms[0])
        return [shape[:2] + self.get_pooled_size(shape)] * 2

    def top_dtypes(self, bottoms: list[np.dtype]) -> list[np.dtype]:
        return [bottoms[0] if self.method == "MAX" else self.dtype, np.dtype(np.int64)]

    def forward(self, run: Run) -> list[Array]:
        (x,) = run.bottoms
        if self.method == "AVE":
            return [apply_filters(self.xp, x.astype(self.dtype, copy=False), self.get_filters(x.shape))]
        if len(self.spec.top) == 2:
            maxima, indices = self._find_maxima(x)
            indices = self.reorder_indices(indices, x.shape)
            return [maxima, indices + get_map_offsets(self.xp, x.shape) if self.has_tensor_indices() else indices]
        for axis, axis_filter in self.get_filters(x.shape).items():
            x = x.take(self.xp.asarray(axis_filter.indices.T), axis).max(axis)
        return [x]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        (x,), dy = run.bottoms, top_diffs[0]
        if self.method == "AVE":
            return [apply_adjoints(self.xp, dy, self.get_filters(x.shape))]
        indices = self._find_maxima(x)[1] + get_map_offsets(self.xp, x.shape)
        return [self.scatter_add(dy, indices, (x.size,)).reshape(x.shape)]

    def reorder_indices(self, indices: Array, shape: Shape) -> Array:
        """Convert row-major `indices` into a map to the order that the second top uses."""
        return indices

    def has_tensor_indices(self) -> bool:
        """Return whether the second top counts from the start of the bottom, and not from that of each map."""
        return False

    def _find_maxima(self, x: Array) -> tuple[Array, Array]:
        """Return each window's maximum, and the flat index in its map of its first occurrence."""
        xp, filters, area = self.xp, self.get_filters(x.shape), prod(x.shape[2:])
        # With the channels last, `take` copies whole rows. Narrow indices reduce the memory traffic.
        x = make_contiguous(xp.moveaxis(x, 1, -1))
        indices = xp.arange(area, dtype=np.min_scalar_type(2 * area)).reshape(1, *x.shape[1:-1], 1)
        for axis, axis_filter in reversed([(axis - 1, axis_filter) for axis, axis_filter in filters.items()]):
            table = np.where(axis_filter.weights == 0, axis_filter.indices.max(1, keepdims=True), axis_filter.indices)
            candidates, indices = (array.take(xp.asarray(table.T), axis) for array in (x, indices))
            x = candidates.max(axis, keepdims=True)
            is_smaller = (candidates != x) & (candidates == candidates)  # NaN is the maximum.
            x, indices = x.squeeze(axis), (indices + is_smaller * indices.dtype.type(area)).min(axis)
        return xp.moveaxis(x, -1, 1), xp.moveaxis(indices, -1, 1).astype(np.int64, order="C")


class WindowPoolParameter:
    kernel_size: list[Unsigned]  # 2 if it is not given
    stride: list[Unsigned]  # the kernel size if it is not given
    pad: list[Unsigned]
    pad_end: list[Unsigned]
    dilation: list[Unsigned]
    auto_pad: AutoPad
    ceil_mode: bool = False


class WindowPooling(SeparablePooling):
    @cache_last_shapes
    def get_window(self, shape: Shape) -> Window:
        require_spatial_axes(shape)
        param, defaults = self.param, {"kernel_size": 2, "stride": 1, "pad": 0, "dilation": 1}
        kernel, stride, pad, dilation = (
            read_window_sizes(param, field, len(shape) - 2, default) for field, default in defaults.items()
        )
        round_up = param.ceil_mode and not param.auto_pad
        window = StrictWindow(kernel, stride if param.stride else kernel, pad, dilation, round_up)
        return apply_padding_settings(window, param, shape[2:])

    def get_implied_settings(self, bottoms: list[Shape]) -> dict[str, Any]:
        kernel = list(self.param.kernel_size) or [2]
        return {"kernel_size": kernel, "stride": kernel}

    def get_pooled_size(self, shape: Shape) -> Shape:
        window = self.get_window(shape)
        check_padded_size(window, shape[1], shape[2:])
        size = window.get_output_size(shape[2:])
        for count, tap_count in zip(size, window.kernel):
            validate_shape((count, tap_count), "the table of its windows")
        return size

    def create_axis_filter(self, shape: Shape, axis: int) -> AxisFilter:
        window, length, i = self.get_window(shape), shape[axis], axis - 2
        starts = np.arange(self.get_pooled_size(shape)[i])[:, None] * window.stride[i] - window.pad[i]
        indices = starts + np.arange(window.kernel[i]) * window.dilation[i]
        is_inside = (indices >= 0) & (indices < length)
        divisors = self.get_divisors(is_inside, indices < length + window.pad_end[i], axis)
        return create_filter(indices, is_inside / divisors, length)

    def get_divisors(self, is_inside: Array, is_within_padding: Array, axis: int) -> Array | int:
        """Return the divisor of each window along `axis`, given two masks over windows × taps."""
        raise NotImplementedError

    def map_coordinates(self, bottoms: list[Shape]) -> Sequence[CoordinateMap | None]:
        return [WindowMap.from_window(self.get_window(bottoms[0]))]

    def describe(self, bottoms: list[Shape]) -> str:
        return str(self.get_window(bottoms[0]))


@register_layer("MaxPool")
class MaxPool(WindowPooling):
    """The maximum of each window. An optional second top has the flat index of each maximum."""

    top_count = (1, 2)

    class Param(WindowPoolParameter):
        index_scope: IndexScope
        column_major: bool = False

    def get_divisors(self, is_inside: Array, is_within_padding: Array, axis: int) -> int:
        require(is_inside.any(1).all(), f"one of its windows reads only padding on axis {axis}. Use less padding.")
        return 1

    def mixes_samples(self, bottoms: list[Shape]) -> bool:
        return not self.is_built_in or bool(self.param.index_scope)

    def reorder_indices(self, indices: Array, shape: Shape) -> Array:
        if not self.param.column_major:
            return indices
        return self.xp.arange(prod(shape[2:])).reshape(shape[:1:-1]).transpose().ravel()[indices]

    def has_tensor_indices(self) -> bool:
        return bool(self.param.index_scope)


@register_layer("AveragePool")
class AveragePool(WindowPooling):
    """The mean of each window, or its sum divided by `divisor`."""

    method = "AVE"

    class Param(WindowPoolParameter):
        count_include_pad: bool = True
        divisor: int = 0

    def get_divisors(self, is_inside: Array, is_within_padding: Array, axis: int) -> Array | int:
        if self.param.divisor:
            return self.param.divisor if axis == 2 else 1
        return (is_within_padding if self.param.count_include_pad else is_inside).sum(1, keepdims=True).clip(1)


@register_layer("AdaptivePool")
class AdaptivePool(SeparablePooling):
    """Pooling to a fixed output `size`, in which 0 keeps an axis. It is global pooling by default."""

    top_count = (1, 2)

    class Param:
        pool: Literal["AVE", "MAX"]
        size: list[Unsigned]

    def setup(self) -> None:
        self.method = get_choice(self.param, "pool")
        require(len(self.spec.top) == 1 or self.method == "MAX", "only MAX pooling has a second top.")

    def get_pooled_size(self, shape: Shape) -> Shape:
        require(all(shape[2:]), f"its {format_shape(shape)} bottom has empty maps.")
        sizes = broadcast_setting(self.param.size or [1], "size", len(shape) - 2)
        return tuple(size or length for size, length in zip(sizes, shape[2:]))

    def create_axis_filter(self, shape: Shape, axis: int) -> AxisFilter:
        length, count = shape[axis], self.get_pooled_size(shape)[axis - 2]
        edges = np.arange(count + 1)[:, None] * length
        starts, stops = edges[:-1] // count, -(-edges[1:] // count)
        indices = starts + np.arange((stops - starts).max())
        return create_filter(indices, (indices < stops) / (stops - starts), length)

    def map_coordinates(self, bottoms: list[Shape]) -> Sequence[CoordinateMap | None]:
        size, pooled = bottoms[0][2:], self.get_pooled_size(bottoms[0])
        return [CoordinateMap.from_sizes(size, pooled, radius=(np.divide(size, pooled) + 1) / 2)]

    def describe(self, bottoms: list[Shape]) -> str:
        size = self.get_pooled_size(bottoms[0])
        return f"{self.method.lower()} {'global' if prod(size) == 1 else f'to {format_shape(size)}'}"


@register_layer("MaxUnpool")
class MaxUnpool(BaseGather):
    """Maps of zeros, with each value of its first bottom at the flat index in its second. `size` defaults to double."""

    family = "pooling"
    bottom_count = 2
    channel_relation = "resampled"

    class Param:
        size: list[Unsigned]
        index_scope: IndexScope

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        require_equal_shapes(bottoms)
        require_spatial_axes(shape := bottoms[0])
        size = broadcast_setting(self.param.size or [2 * length for length in shape[2:]], "size", len(shape) - 2)
        require(all(size), "each `size` must be at least 1.")
        return [(*shape[:2], *size)]

    def has_gradient(self, bottom: int) -> bool:
        return bottom == 0

    def forward(self, run: Run) -> list[Array]:
        x, (shape,) = run.bottoms[0], self.top_shapes([run.bottoms[0].shape])
        y = self.xp.zeros(prod(shape), x.dtype)
        scatter_last(y, self._get_flat_indices(run.bottoms[1], shape).ravel(), make_contiguous(x).ravel())
        return [y.reshape(shape)]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        dy = make_contiguous(top_diffs[0])
        return [dy.ravel()[self._get_flat_indices(run.bottoms[1], dy.shape)], None]

    def mixes_samples(self, bottoms: list[Shape]) -> bool:
        return not self.is_built_in or bool(self.param.index_scope)

    def _get_flat_indices(self, indices: Array, top: Shape) -> Array:
        if self.param.index_scope:
            return self.validate_indices(indices, prod(top), "the size of its top")
        indices = self.validate_indices(indices, prod(top[2:]), "the size of its top's maps")
        return indices + get_map_offsets(self.xp, top)

    def map_coordinates(self, bottoms: list[Shape]) -> Sequence[CoordinateMap | None]:
        return [CoordinateMap.from_sizes(bottoms[0][2:], self.top_shapes(bottoms)[0][2:])]


def get_map_offsets(xp: Any, shape: Shape) -> Array:
    """Return the flat index of each map's first element in an array of `shape`, with size 1 on the spatial axes."""
    return xp.arange(prod(shape[:2])).reshape(*shape[:2], *[1] * len(shape[2:])) * prod(shape[2:])


def require_spatial_axes(shape: Shape) -> None:
    require(len(shape) > 2, f"it needs a bottom with a batch, channels and spatial axes, not {format_shape(shape)}.")

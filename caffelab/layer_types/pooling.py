"""Pooling: one value for each window of each channel."""

from collections.abc import Sequence
from functools import reduce
from math import prod

from ..arrays import Array, Shape, format_shape
from ..backends.columns import col2im, im2col
from ..backends.summation import compute_sum, get_accumulator_dtype
from ..backends.window import Window
from ..formats.schema import Unsigned
from ..proto.caffe_pb2 import TRAIN
from .base import ArrayLayer, Gradients, Run, cache_last_shapes, require, require_nchw
from .mappings import CoordinateMap, WindowMap
from .randomness import get_generator
from .registry import register_layer
from .window_settings import AutoPad, apply_padding_settings, check_padded_size, read_window_sizes, reject_shape_fields


@register_layer("Pooling")
class Pooling(ArrayLayer):
    """The maximum or the mean of each window, or a value drawn from it in proportion to its size.

    MAX can give a second top: the flat index in its map of each maximum.
    """

    family = "pooling"
    param_field = "pooling_param"
    top_count = (1, 2)
    channel_relation = "resampled"

    class PoolingParameter:
        ceil_mode: bool = True  # the DenseNet forks' name for `round_mode`
        pad_end: list[Unsigned]
        auto_pad: AutoPad

    def setup(self) -> None:
        param = self.param
        self.method = param.PoolMethod.Name(param.pool)
        self.is_stochastic = self.method == "STOCHASTIC" and self.phase == TRAIN
        self.round_up = param.ceil_mode if param.HasField("ceil_mode") else param.round_mode == param.CEIL
        require(
            not param.HasField("round_mode") or self.round_up == (param.round_mode == param.CEIL),
            "`ceil_mode` and `round_mode` contradict each other. Keep one.",
        )
        require(len(self.spec.top) == 1 or self.method == "MAX", "only MAX pooling has a second top.")

    @cache_last_shapes
    def get_window(self, shape: Shape) -> Window:
        require_nchw(shape)
        reject_shape_fields(self.param, "Pooling")
        stride, pad = read_window_sizes(self.param, "stride", 2, 1), read_window_sizes(self.param, "pad", 2, 0)
        if self.param.global_pooling:
            has_kernel = any(map(self.param.HasField, ("kernel_size", "kernel_h", "kernel_w")))
            require(
                not has_kernel and stride == (1, 1) and not any((*pad, *self.param.pad_end, self.param.auto_pad)),
                "`global_pooling` takes no kernel size, stride or pad. Remove them.",
            )
        kernel = shape[2:] if self.param.global_pooling else read_window_sizes(self.param, "kernel_size", 2, None)
        window = Window(kernel, stride, pad, (1, 1), self.round_up and not self.param.auto_pad)
        window = apply_padding_settings(window, self.param, shape[2:])
        axes = list(zip(kernel, shape[2:], window.pad, window.pad_end))
        require(all(max(pads) < k for k, _, *pads in axes), "its `pad` must be smaller than its kernel.")
        require(
            self.round_up or all(k <= length + sum(pads) for k, length, *pads in axes),
            f"its {window} window does not fit the {format_shape(shape[2:])} input. Use a smaller kernel.",
        )
        require(self.method != "STOCHASTIC" or not window.has_padding, "STOCHASTIC pooling takes no `pad`.")
        return window

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        (shape,), window = bottoms, self.get_window(bottoms[0])
        check_padded_size(window, shape[1], shape[2:])
        return [shape[:2] + window.get_output_size(shape[2:])] * 2

    def unfold_windows(self, x: Array) -> Array:
        """Return each window as a column: N × C × window elements × positions."""
        fill = self.xp.finfo(x.dtype).min if self.method == "MAX" else 0
        return im2col(x[:, :, None], self.get_window(x.shape), fill=fill)

    def compute_divisors(self, shape: Shape) -> Array:
        """Return the element count of each window. It includes padding, but no overhang beyond that."""
        window = self.get_window(shape)
        lengths = []
        for axis, count in enumerate(window.get_output_size(shape[2:])):
            padded_length = shape[2 + axis] + window.pad[axis] + window.pad_end[axis]
            remaining = padded_length - self.xp.arange(count) * window.stride[axis]
            lengths.append(remaining.clip(1, window.kernel[axis]))
        return reduce(self.xp.outer, lengths).ravel()

    def compute_max(self, x: Array) -> Array:
        columns = self.unfold_windows(x)
        return columns.max(axis=2)

    def compute_average(self, x: Array) -> Array:
        columns = self.unfold_windows(x)
        return compute_sum(columns, axis=2) / self.compute_divisors(x.shape).astype(x.dtype)

    def compute_max_gradient(self, x: Array, dy: Array) -> Array:
        argmax_indices = self.unfold_windows(x).argmax(axis=2, keepdims=True)
        return self._scatter_to_argmax(x, dy, argmax_indices)

    def compute_average_gradient(self, x: Array, dy: Array) -> Array:
        element_diff = dy / self.compute_divisors(x.shape).astype(x.dtype)
        return element_diff.repeat(self.get_window(x.shape).taps, axis=2)

    def fold_windows(self, column_diff: Array, shape: Shape) -> Array:
        return col2im(column_diff, (*shape[:2], 1, *shape[2:]), self.get_window(shape))[:, :, 0]

    def forward(self, run: Run) -> list[Array]:
        (x,) = run.bottoms
        if len(self.spec.top) == 2:
            return [top.transpose(0, 3, 1, 2) for top in self._compute_max_with_indices(x)]
        if self.method == "STOCHASTIC":
            y = self._sample_windows(self.unfold_windows(x), run)
        else:
            y = self.compute_max(x) if self.method == "MAX" else self.compute_average(x)
        return [y.reshape(self.top_shapes([x.shape])[0])]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        (x,) = run.bottoms
        if len(self.spec.top) == 2:
            return [self._scatter_to_indices(x, top_diffs[0])]
        dy = top_diffs[0].reshape(*x.shape[:2], 1, prod(top_diffs[0].shape[2:]))
        if self.method != "STOCHASTIC":
            column_diff = (
                self.compute_max_gradient(x, dy) if self.method == "MAX" else self.compute_average_gradient(x, dy)
            )
        elif run.memo:
            column_diff = self._scatter_to_argmax(x, dy, run.memo["selected_indices"])
        else:
            columns = self.unfold_windows(x)
            column_diff = dy * (2 * columns - run.tops[0].reshape(dy.shape)) / self._sum_windows(columns)
        return [self.fold_windows(column_diff, x.shape)]

    def map_coordinates(self, bottoms: list[Shape]) -> Sequence[CoordinateMap | None]:
        return [WindowMap.from_window(self.get_window(bottoms[0]))]

    def _compute_max_with_indices(self, x: Array) -> tuple[Array, Array]:
        """Return each maximum and its flat index in its map, channels last. The index is -1 for an empty window."""
        xp, window, size, lowest = self.xp, self.get_window(x.shape), x.shape[2:], self.xp.finfo(x.dtype).min
        margins, (height, width), (stride_h, stride_w) = (
            window.get_margins(size),
            window.get_output_size(size),
            window.stride,
        )
        flat_indices = xp.pad(xp.arange(prod(size), dtype=xp.int32).reshape(size) + 1, margins)[..., None]
        values = xp.ascontiguousarray(x.transpose(0, 2, 3, 1))
        if flat_indices.size > prod(size):
            values = xp.pad(values, [(0, 0), *margins, (0, 0)], constant_values=lowest)
        maxima = xp.full((len(x), height, width, x.shape[1]), lowest)
        argmax_indices = xp.zeros(maxima.shape, xp.int32)
        for i, j in xp.ndindex(window.kernel):
            tap = ..., slice(i, i + height * stride_h, stride_h), slice(j, j + width * stride_w, stride_w), slice(None)
            # Indices increase from tap to tap, so the last element to exceed the maximum has the largest.
            xp.maximum(
                argmax_indices, ((values[tap] > maxima) | (argmax_indices == 0)) * flat_indices[tap], out=argmax_indices
            )
            xp.maximum(maxima, values[tap], out=maxima)
        return maxima, argmax_indices - 1

    def _scatter_to_indices(self, x: Array, dy: Array) -> Array:
        (batch, channels, height, width), positions = x.shape, self._compute_max_with_indices(x)[1]
        dy = dy.astype(get_accumulator_dtype(self.get_window(x.shape).max_overlap, x.dtype), copy=False)
        dx = self.xp.zeros((batch, 1 + height * width, channels), dy.dtype)  # An extra first row receives index -1.
        starts = self.xp.arange(batch).reshape(-1, 1, 1, 1) * prod(dx.shape[1:]) + self.xp.arange(channels) + channels
        self.xp.add.at(dx.reshape(-1), (positions * channels + starts).ravel(), dy.transpose(0, 2, 3, 1).ravel())
        return dx[:, 1:].reshape(batch, height, width, channels).transpose(0, 3, 1, 2)

    def _sample_windows(self, columns: Array, run: Run) -> Array:
        """Sample one element of each window. In TEST, return the expected value."""
        if self.phase != TRAIN:
            return compute_sum(columns * columns, 2, keepdims=True) / self._sum_windows(columns)
        cumulative = columns.astype(get_accumulator_dtype(columns.shape[2], columns.dtype), copy=False).cumsum(axis=2)
        draws = self.xp.asarray(get_generator().random(cumulative[:, :, -1:].shape)) * cumulative[:, :, -1:]
        run.memo["selected_indices"] = (cumulative >= draws).argmax(axis=2, keepdims=True)
        return self.xp.take_along_axis(columns, run.memo["selected_indices"], axis=2)

    def _scatter_to_argmax(self, x: Array, dy: Array, argmax_indices: Array) -> Array:
        return self.xp.where(self.xp.arange(self.get_window(x.shape).taps)[:, None] == argmax_indices, dy, 0)

    def _sum_windows(self, columns: Array) -> Array:
        return compute_sum(columns, 2, keepdims=True) + self.xp.finfo(columns.dtype).tiny

    def describe(self, bottoms: list[Shape]) -> str:
        return f"{self.method.lower()} {'global' if self.param.global_pooling else self.get_window(bottoms[0])}"

"""The R-CNN family's pooling of regions, and its loss for boxes."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

from ...arrays import Array, Shape, format_shape
from ...backends.summation import compute_sum, get_accumulator_dtype
from ...formats.schema import Unsigned
from ..base import Gradients, Run, require, require_nchw
from ..lookup import BaseGather
from ..losses import Loss, get_batch_divisor, require_equal_sample_sizes
from ..mappings import CoordinateMap
from ..registry import register_layer


class Bins(NamedTuple):
    """The bins of all regions, largest first. Pixel indices are flat over the whole batch."""

    flat_indices: Array  # the flat index of each in regions × rows × columns
    corners: Array  # its first pixel
    widths: Array
    areas: Array


class RegionPooling(BaseGather):
    """Its bottoms are maps, and regions as rows of image, left, top, right and bottom. Each is divided into bins."""

    family = "pooling"
    bottom_count = 2
    grid: tuple[int, int]
    channel_relation = "resampled"

    def compute_bin_edges(self, low: Array, high: Array, bin_count: int) -> tuple[Array, Array]:
        """Return, for one axis, the start and stop of each region's bins."""
        raise NotImplementedError

    def has_gradient(self, bottom: int) -> bool:
        return bottom == 0

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        maps, regions = bottoms
        require_nchw(maps)
        require(prod(regions[1:]) == 5, f"its second bottom must be R×5 regions, not {format_shape(regions)}.")
        return [(regions[0], maps[1], *self.grid)]

    def round_half_away(self, x: Array) -> Array:
        """Round half away from zero, as in C."""
        truncated = self.xp.trunc(x)
        return truncated + self.xp.trunc(2 * (x - truncated))

    def compute_bins(self, run: Run) -> Bins:
        xp, (batch, _, height, width) = self.xp, run.bottoms[0].shape
        # In float32 for any net, since its rounding decides which pixels a bin has.
        regions = run.bottoms[1].reshape(-1, 5, 1).astype(xp.float32)
        require(xp.isfinite(regions).all(), "its regions have NaN or infinity.")
        images = self.validate_indices(regions[:, :1], batch, "the batch size")
        (top, bottom), (left, right) = (
            xp.stack(self.compute_bin_edges(regions[:, low], regions[:, low + 2], bin_count)).clip(0, size).astype(int)
            for low, bin_count, size in zip((2, 1), self.grid, (height, width))
        )
        corners = (images * height + top[:, :, None]) * width + left[:, None]
        widths = xp.broadcast_to((right - left)[:, None], corners.shape)
        areas = ((bottom - top)[:, :, None] * widths).ravel()
        flat_indices = xp.argsort(-areas)
        return Bins(flat_indices, corners.ravel()[flat_indices], widths.ravel()[flat_indices], areas[flat_indices])

    def iterate_pixels(self, bins: Bins, shape: Shape) -> Iterator[tuple[slice, Array]]:
        """Yield the first pixel of every bin, then the second of those that have two, and so on, row by row."""
        active_counts = self.xp.searchsorted(-bins.areas, -self.xp.arange(int(bins.areas[:1].sum())))
        for step, count in enumerate(active_counts.tolist()):
            row, column = self.xp.divmod(step, bins.widths[:count])
            yield slice(count), bins.corners[:count] + row * shape[3] + column

    def convert_to_top(self, rows: Array, bins: Bins) -> Array:
        """Convert a row for each of `bins`, in their order, to regions × channels × grid."""
        ordered = rows[self.xp.argsort(bins.flat_indices)]
        return ordered.reshape(len(rows) // prod(self.grid), *self.grid, rows.shape[1]).transpose(0, 3, 1, 2)

    def convert_to_rows(self, x: Array) -> Array:
        """Return a matrix with a row for each position."""
        return x.transpose(0, 2, 3, 1).reshape(len(x) * prod(x.shape[2:]), x.shape[1])

    def convert_to_nchw(self, rows: Array, shape: Shape) -> Array:
        return rows.reshape(shape[0], *shape[2:], shape[1]).transpose(0, 3, 1, 2)

    def map_coordinates(self, bottoms: list[Shape]) -> Sequence[CoordinateMap | None]:
        return [None] * len(bottoms)

    def describe(self, bottoms: list[Shape]) -> str:
        return format_shape(self.grid)


@register_layer("ROIPooling")
class ROIPooling(RegionPooling):
    """The maximum of each bin, or 0 if it is empty."""

    class Param:
        pooled_h: Unsigned
        pooled_w: Unsigned
        spatial_scale: float = 1

    def setup(self) -> None:
        self.grid = (self.param.pooled_h, self.param.pooled_w)
        require(all(self.grid), "give `pooled_h` and `pooled_w` in `roi_pooling_param`.")

    def compute_bin_edges(self, low: Array, high: Array, bin_count: int) -> tuple[Array, Array]:
        first, last = (self.round_half_away(end * self.param.spatial_scale) for end in (low, high))
        edges = self.xp.arange(bin_count + 1, dtype=low.dtype) * (self.xp.maximum(last - first + 1, 1) / bin_count)
        return first + self.xp.floor(edges[:, :-1]), first + self.xp.ceil(edges[:, 1:])

    def forward(self, run: Run) -> list[Array]:
        x, bins = self.xp.ascontiguousarray(self.convert_to_rows(run.bottoms[0])), self.compute_bins(run)
        maxima = self.xp.zeros((len(bins.areas), x.shape[1]), x.dtype)
        maxima[bins.areas > 0] = -self.xp.inf
        for active, pixels in self.iterate_pixels(bins, run.bottoms[0].shape):
            self.xp.maximum(maxima[active], x[pixels], out=maxima[active])
        return [self.convert_to_top(maxima, bins)]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        xp, shape, bins = self.xp, run.bottoms[0].shape, self.compute_bins(run)
        x, dy = (
            xp.ascontiguousarray(self.convert_to_rows(run.bottoms[0])),
            self.convert_to_rows(top_diffs[0])[bins.flat_indices],
        )
        maxima, argmax_indices = xp.full(dy.shape, -xp.inf, x.dtype), xp.zeros(dy.shape, xp.int32)
        for active, pixels in self.iterate_pixels(bins, shape):
            # Pixel indices increase, so the last element to exceed the maximum has the largest.
            values, flat_indices = x[pixels], pixels[:, None].astype(xp.int32) + 1
            xp.maximum(argmax_indices[active], (values > maxima[active]) * flat_indices, out=argmax_indices[active])
            xp.maximum(maxima[active], values, out=maxima[active])
        indices = argmax_indices * shape[1] + xp.arange(shape[1])  # Empty bins go to an extra first row.
        return [self.convert_to_nchw(self.scatter_add(dy, indices, (x.size + shape[1],))[shape[1] :], shape), None]


@register_layer("PSROIPooling")
class PSROIPooling(RegionPooling):
    """R-FCN's: the mean of each bin, over the channels that belong to that bin of the grid."""

    class Param:
        spatial_scale: float
        output_dim: int
        group_size: int

    def setup(self) -> None:
        self.grid = (self.param.group_size, self.param.group_size)
        require(
            self.param.HasField("spatial_scale") and self.param.output_dim > 0 and self.param.group_size > 0,
            "give `spatial_scale`, and a positive `output_dim` and `group_size`, in `psroi_pooling_param`.",
        )

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        (regions, channels, *_), expected = super().top_shapes(bottoms)[0], self.param.output_dim * prod(self.grid)
        require(channels == expected, f"it needs output_dim × group_size² = {expected} channels, but gets {channels}.")
        return [(regions, self.param.output_dim, *self.grid)]

    def compute_bin_edges(self, low: Array, high: Array, bin_count: int) -> tuple[Array, Array]:
        first, stop = (
            self.round_half_away(low) * self.param.spatial_scale,
            (self.round_half_away(high) + 1) * self.param.spatial_scale,
        )
        edges = (
            self.xp.arange(bin_count + 1, dtype=low.dtype) * (self.xp.maximum(stop - first, 0.1) / bin_count) + first
        )
        return self.xp.floor(edges[:, :-1]), self.xp.ceil(edges[:, 1:])

    def forward(self, run: Run) -> list[Array]:
        bins, pixels = self.compute_bins(run), self.convert_to_rows(run.bottoms[0])
        x = pixels.reshape(len(pixels), self.param.output_dim, prod(self.grid))
        dtype = get_accumulator_dtype(int(bins.areas[:1].sum()), x.dtype)  # The largest area is first.
        total, grid_indices = self.xp.zeros((len(bins.areas), x.shape[1]), dtype), bins.flat_indices % x.shape[2]
        for active, pixels in self.iterate_pixels(bins, run.bottoms[0].shape):
            total[active] += x[pixels, :, grid_indices[active]]
        return [self.convert_to_top(total / self._compute_divisors(bins, x.dtype), bins)]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        x, bins, bin_count = run.bottoms[0], self.compute_bins(run), prod(self.grid)
        element_diffs = self.convert_to_rows(top_diffs[0])[bins.flat_indices] / self._compute_divisors(bins, x.dtype)
        channels = self.xp.arange(self.param.output_dim) * bin_count + bins.flat_indices[:, None] % bin_count
        element_diffs = element_diffs.astype(get_accumulator_dtype(len(run.bottoms[1]), x.dtype), copy=False)
        dx = self.xp.zeros(x.size, element_diffs.dtype)
        for active, pixels in self.iterate_pixels(bins, x.shape):
            self.xp.add.at(dx, (pixels[:, None] * x.shape[1] + channels[active]).ravel(), element_diffs[active].ravel())
        return [self.convert_to_nchw(dx, x.shape), None]

    def _compute_divisors(self, bins: Bins, dtype: Any) -> Array:
        return self.xp.maximum(bins.areas[:, None], 1).astype(dtype)


@register_layer("SmoothL1Loss")
class SmoothL1Loss(Loss):
    """Quadratic near the target and linear beyond. Further bottoms weigh each difference, and then each loss."""

    bottom_count = (2, 4)

    class Param:
        sigma: float = 1

    def setup(self) -> None:
        self.sigma_squared = self.param.sigma**2
        require(self.sigma_squared > 0, "`sigma` cannot be 0.")

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        for index in range(1, len(bottoms)):
            require_equal_sample_sizes(bottoms, index)
        return [()]

    def has_gradient(self, bottom: int) -> bool:
        return bottom < 2

    def forward(self, run: Run) -> list[Array]:
        difference, derivative, _, outer = self._compute_terms(run)
        return [
            compute_sum(outer * derivative * (difference - derivative / (2 * self.sigma_squared)))
            / get_batch_divisor(difference)
        ]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        difference, derivative, inner, outer = self._compute_terms(run)
        dx = derivative * inner * outer * (top_diffs[0] / get_batch_divisor(difference))
        return [dx, -dx.reshape(run.bottoms[1].shape), *[None] * len(run.bottoms[2:])]

    def _compute_terms(self, run: Run) -> tuple[Array, Array, Array | int, Array | int]:
        x, target, *weights = (bottom.reshape(run.bottoms[0].shape) for bottom in run.bottoms)
        inner, outer = weights[0] if weights else 1, weights[1] if weights[1:] else 1
        difference = inner * (x - target)
        return difference, self.xp.clip(self.sigma_squared * difference, -1, 1), inner, outer

"""GridSample: interpolation at coordinates that a second bottom gives."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product
from math import prod
from operator import mul
from typing import Any, Literal, NamedTuple

from ..arrays import Array, Shape
from ..backends.summation import compute_sum
from .base import BottomMismatchError, Gradients, Run, require
from .choices import get_choice
from .lookup import BaseGather
from .mappings import CoordinateMap
from .registry import register_layer
from .resize import compute_cubic_weights

_CUBIC_COEFFICIENT = -0.75
_MAX_SPATIAL_AXES = 4  # The number of taps is exponential in it.


class _Tap(NamedTuple):
    """For each sample and output position: an index on one axis, its weight, and the weight's derivative."""

    indices: Array
    weights: Array
    slopes: Array


@register_layer("GridSample")
class GridSample(BaseGather):
    """Its first bottom, sampled at the coordinates in its second: N × H × W × (x, y), with the map from -1 to 1."""

    family = "pooling"
    bottom_count = 2
    channel_relation = "resampled"

    class Param:
        mode: Literal["LINEAR", "NEAREST", "CUBIC"]
        padding: Literal["ZEROS", "BORDER", "REFLECTION"]
        align_corners: bool = False

    def setup(self) -> None:
        self.mode, self.padding = get_choice(self.param, "mode"), get_choice(self.param, "padding")

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        shape, grid = bottoms
        require(
            0 < len(shape) - 2 <= _MAX_SPATIAL_AXES and all(shape[2:]),
            f"its first bottom needs 1 to {_MAX_SPATIAL_AXES} spatial axes that are not empty.",
        )
        if len(grid) != len(shape) or (grid[0], grid[-1]) != (shape[0], len(shape) - 2):
            raise BottomMismatchError(0, 1, "the grid must be N × the output size × the number of spatial axes")
        return [shape[:2] + grid[1:-1]]

    def forward(self, run: Run) -> list[Array]:
        x, grid = run.bottoms
        rows, y = self._to_rows(x), self.xp.zeros((*grid.shape[:-1], x.shape[1]), x.dtype)
        for indices, taps in self._iterate_taps(x.shape, grid):
            y += rows.take(indices, 0) * reduce(mul, (tap.weights for tap in taps))[..., None]
        return [self.xp.moveaxis(y, -1, 1)]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        (x, grid), xp, dy = run.bottoms, self.xp, self.xp.moveaxis(top_diffs[0], 1, -1)
        rows, grid_diff = self._to_rows(x), xp.zeros(grid.shape, x.dtype)
        row_diff = xp.zeros_like(rows)
        for indices, taps in self._iterate_taps(x.shape, grid):
            weights: list[Any] = [tap.weights for tap in taps]
            row_diff += self.scatter_add(dy * reduce(mul, weights)[..., None], indices, rows.shape)
            weight_diff = compute_sum(dy * rows.take(indices, 0), -1)
            for axis, tap in enumerate(taps):
                grid_diff[..., -1 - axis] += weight_diff * tap.slopes * prod(weights[:axis] + weights[axis + 1 :])
        return [xp.moveaxis(row_diff.reshape(len(x), *x.shape[2:], x.shape[1]), -1, 1), grid_diff]

    def _to_rows(self, x: Array) -> Array:
        return self.xp.moveaxis(x, 1, -1).reshape(len(x) * prod(x.shape[2:]), x.shape[1])

    def _iterate_taps(self, shape: Shape, grid: Array) -> Iterator[tuple[Array, tuple[_Tap, ...]]]:
        """Yield each combination of one tap for each axis, with the indices of the rows that it reads."""
        samples = self.xp.arange(shape[0]).reshape(-1, *[1] * (grid.ndim - 2))
        for taps in product(*(self._list_taps(grid[..., -1 - i], length) for i, length in enumerate(shape[2:]))):
            indices = samples
            for tap, length in zip(taps, shape[2:]):
                indices = indices * length + tap.indices
            yield indices, taps

    def _list_taps(self, coordinates: Array, length: int) -> list[_Tap]:
        xp, step = self.xp, (length - self.param.align_corners) / 2
        positions = xp.where(xp.isfinite(coordinates), ((coordinates + 1) * step).clip(-1e9, 1e9), -100)
        positions, slopes = positions - (0 if self.param.align_corners else 0.5), step
        if self.mode != "CUBIC":  # The cubic mode applies the padding to each tap instead.
            positions, directions = self._apply_padding(positions, length)
            slopes = directions * step
        lower = xp.floor(positions)
        fraction = positions - lower
        if self.mode == "NEAREST":  # Ties round to even.
            rounds_up = (fraction > 0.5) | ((fraction == 0.5) & (lower % 2 == 1))
            taps: list[tuple[Any, Any, Any]] = [(lower + rounds_up, 1, 0)]
        elif self.mode == "LINEAR":
            taps = [(lower, 1 - fraction, -slopes), (lower + 1, fraction, slopes)]
        else:
            taps = [
                (
                    self._apply_padding(lower + offset, length)[0],
                    compute_cubic_weights(abs(fraction - offset), _CUBIC_COEFFICIENT),
                    _differentiate_cubic(fraction, offset) * slopes,
                )
                for offset in range(-1, 3)
            ]
        masks = (((indices >= 0) & (indices < length)).astype(positions.dtype) for indices, _, _ in taps)
        return [
            _Tap(indices.clip(0, length - 1).astype(int), mask * weights, mask * tap_slopes)
            for (indices, weights, tap_slopes), mask in zip(taps, masks)
        ]

    def _apply_padding(self, positions: Array, length: int) -> tuple[Array, Any]:
        """Return `positions` moved into the map, and their derivative, which is 1, 0 or -1."""
        directions: Any = 1
        if self.padding == "ZEROS":
            return positions, directions
        if self.padding == "REFLECTION":
            start, extent = (0, max(length - 1, 1)) if self.param.align_corners else (-0.5, length)
            offsets = (positions - start) % (2 * extent) - extent
            positions, directions = start + extent - abs(offsets), -self.xp.sign(offsets)
        is_inside = (positions > 0) & (positions < length - 1)
        return positions.clip(0, length - 1), is_inside.astype(positions.dtype) * directions

    def map_coordinates(self, bottoms: list[Shape]) -> Sequence[CoordinateMap | None]:
        return [None, None]

    def describe(self, bottoms: list[Shape]) -> str:
        return self.mode.lower()


def _differentiate_cubic(fraction: Array, offset: int) -> Array:
    """Return the derivative, with respect to `fraction`, of the weight of the tap at `offset` from the lower index."""
    a, distances, sign = _CUBIC_COEFFICIENT, abs(fraction - offset), 1 if offset <= 0 else -1
    if offset in (0, 1):
        return sign * (3 * (a + 2) * distances - 2 * (a + 3)) * distances
    return sign * a * (distances - 2) * (3 * distances - 4)

"""The regular grid on which the elements of a map lie over the input image."""

from dataclasses import dataclass

import numpy as np

from ...arrays import Array, Shape


@dataclass(frozen=True)
class MapGrid:
    """The alignment of a map. Along each axis, element i is centered on the pixel `first + i * step`."""

    first: tuple[float, ...]
    step: tuple[float, ...]
    size: Shape

    @property
    def extent(self) -> tuple[float, float, float, float]:
        """Left, right, bottom and top, as matplotlib's imshow takes them."""
        (top, bottom), (left, right) = (
            (first - step / 2, first + (size - 0.5) * step)
            for first, step, size in zip(self.first, self.step, self.size)
        )
        return left, right, bottom, top

    def get_center(self, row: int, column: int) -> tuple[float, float]:
        """Return the (y, x) pixel coordinates of an element's center."""
        return self.first[0] + row * self.step[0], self.first[1] + column * self.step[1]

    def find_nearest_element(self, y: float, x: float) -> tuple[int, ...]:
        """Return the (row, column) of the element whose center is nearest to the pixel (`y`, `x`)."""
        axes = zip((y, x), self.first, self.step, self.size)
        return tuple(min(max(round((pixel - first) / step), 0), length - 1) for pixel, first, step, length in axes)

    def resample_nearest(self, maps: Array, size: Shape) -> Array:
        """Return `maps` at the image `size`, by nearest-neighbor interpolation."""
        rows, columns = (
            np.floor((np.arange(pixel_count) - first) / step + 0.5).astype(int).clip(0, length - 1)
            for pixel_count, first, step, length in zip(size, self.first, self.step, self.size)
        )
        return maps[..., rows[:, None], columns]

    def resample_bilinear(self, maps: Array, size: Shape) -> Array:
        """Return `maps` at the image `size`, by bilinear interpolation between the elements' centers."""
        row_weights, column_weights = (
            np.maximum(
                1 - abs(((np.arange(pixel_count) - first) / step).clip(0, length - 1)[:, None] - np.arange(length)), 0
            )
            for pixel_count, first, step, length in zip(size, self.first, self.step, self.size)
        )
        return row_weights @ maps @ column_weights.T

    def get_centers(self) -> Array:
        """Return the center of each element as the complex number y + xj."""
        rows, columns = np.indices(self.size)
        return self.first[0] + rows * self.step[0] + 1j * (self.first[1] + columns * self.step[1])

    def find_nearest_indices(self, centers: Array) -> Array:
        """Return the flat index of the element nearest to each of `centers`, which are complex numbers y + xj."""
        rows, columns = (
            np.floor((coordinates - first) / step + 0.5).clip(0, length - 1).astype(int)
            for coordinates, first, step, length in zip((centers.real, centers.imag), self.first, self.step, self.size)
        )
        return rows * self.size[1] + columns

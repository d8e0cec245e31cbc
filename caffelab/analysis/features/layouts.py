"""The arrangement of a value's elements as maps of the input image."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np

from ...arrays import Array, Shape
from .grids import MapGrid
from .placements import EXTRA_TOKEN, Placement, average_positions, collapse_axes, get_varying_axes, is_known


@dataclass(frozen=True, eq=False)
class ImageLayout:
    """Element [n, c, y, x] of the maps is at the flat index `offsets[n, y * w + x] + channel_offsets.flat[c]`."""

    shape: Shape  # of the value
    grid: MapGrid
    # The flat index of each channel, relative to channel 0. It has several axes for a per-head tensor.
    channel_offsets: Array | None = None
    # The flat indices of channel 0, for each sample: its map in row-major order, then its extra tokens.
    # Both are None if the value is N×C×H×W itself.
    offsets: Array | None = None

    @property
    def is_nchw(self) -> bool:
        return self.offsets is None

    @property
    def channel_shape(self) -> Shape:
        return self.shape[1:2] if self.channel_offsets is None else self.channel_offsets.shape

    @property
    def maps_shape(self) -> Shape:
        return self.shape if self.offsets is None else (len(self.offsets), prod(self.channel_shape), *self.grid.size)

    @property
    def extra_token_count(self) -> int:
        """The number of class, distillation and register tokens of one sample."""
        return 0 if self.offsets is None else self.offsets.shape[1] - prod(self.grid.size)

    def get_flat_indices(self, samples: slice = slice(None)) -> Array:
        """Return the flat index of each element of `samples`, as N × C × (the map's elements, then extra tokens)."""
        if self.offsets is None or self.channel_offsets is None:
            return np.arange(prod(self.shape)).reshape(*self.shape[:2], -1)[samples]
        return self.offsets[samples, None] + self.channel_offsets.reshape(-1, 1)

    def gather_maps(self, array: Array, samples: slice = slice(None)) -> Array:
        """Return `samples` of `array`, which has the value's shape, as N×C×h×w."""
        return array[samples] if self.is_nchw else array.ravel()[self._get_map_indices(samples)]

    def write_maps(self, array: Array, maps: Array, samples: slice = slice(None)) -> None:
        """Write N×C×h×w `maps` to `samples` of `array`, which has the value's shape."""
        if self.is_nchw:
            array[samples] = maps
        else:
            np.put(array, self._get_map_indices(samples), maps)

    def _get_map_indices(self, samples: slice) -> Array:
        indices = self.get_flat_indices(samples)[..., : prod(self.grid.size)]
        return indices.reshape(*indices.shape[:2], *self.grid.size)


def fit_grid(positions: Array, image_size: Shape) -> MapGrid | None:
    """Return the regular grid of the known `positions`, or None if they are fewer than two, or irregular."""
    centers, axes = np.unique(positions[is_known(positions)].round(3)), []
    if len(centers) < 2:
        return None
    for coordinates, length in zip((np.unique(centers.real), np.unique(centers.imag)), image_size):
        step = coordinates[1] - coordinates[0] if len(coordinates) > 1 else length
        # Patch merging of an odd size shifts the last element by a quarter of a step.
        if abs(coordinates - coordinates[0] - step * np.arange(len(coordinates))).max() > 0.3 * step:
            return None
        axes.append((float(coordinates[0]), float(step), len(coordinates)))
    grid = MapGrid(*zip(*axes))
    return grid if len(centers) == prod(grid.size) else None


def infer_layout(placement: Placement, shape: Shape, batch_size: int, image_size: Shape) -> ImageLayout | None:
    """Return the layout of a value of `shape`, or None unless each sample has one element per channel and position."""
    positions = placement.positions
    if positions is None or placement.is_pairwise or not placement.has_patches:
        return None
    if len(shape) < 3 and positions.shape[-1] > 1:  # a flattened vector for each sample
        return None
    samples = np.zeros((1,) * len(shape)) if placement.samples is None else placement.samples
    for axis in get_varying_axes(samples):
        if positions.shape[axis] == 1 and shape[axis] > batch_size and shape[axis] % batch_size == 0:
            # The axis merges the batch with the heads. Splitting it changes no flat index.
            split_shape = (*shape[:axis], batch_size, shape[axis] // batch_size, *shape[axis + 1 :])
            samples = samples.reshape(*samples.shape[:axis], batch_size, -1, *samples.shape[axis + 1 :])
            samples, positions = collapse_axes(samples), np.expand_dims(positions, axis)
            layout = _arrange_maps(samples, positions, split_shape, batch_size, image_size)
            return replace(layout, shape=shape) if layout and not layout.is_nchw else None
    # In a patchified or merged tensor, the channels of one element come from neighboring positions.
    for axes in ((), (len(shape) - 1,), (1,)):
        if layout := _arrange_maps(samples, average_positions(positions, axes), shape, batch_size, image_size):
            return layout
    return None


def _arrange_maps(samples: Array, positions: Array, shape: Shape, batch_size: int, size: Shape) -> ImageLayout | None:
    if not (grid := fit_grid(positions, size)):
        return None
    samples, positions = np.broadcast_arrays(samples, positions)
    site_axes, element_count = get_varying_axes(positions), prod(grid.size)
    offsets, samples, positions = _get_flat_offsets(shape, site_axes), samples.ravel(), positions.ravel()
    is_patch, is_token = is_known(positions) & is_known(samples), (positions == EXTRA_TOKEN) & is_known(samples)
    keys = samples[is_patch] * element_count + grid.find_nearest_indices(positions[is_patch])
    order = np.argsort(keys)
    if not np.array_equal(keys[order], np.arange(batch_size * element_count)) or is_token.sum() % batch_size:
        return None
    tokens = offsets[is_token][np.argsort(samples[is_token], kind="stable")]
    offsets = np.hstack([part.reshape(batch_size, -1) for part in (offsets[is_patch][order], tokens)])
    channel_axes = [axis for axis, length in enumerate(shape) if length > 1 and axis not in site_axes]
    has_nchw_shape = len(shape) == 4 and shape[0] == batch_size and shape[2:] == grid.size
    if has_nchw_shape and np.array_equal(offsets.ravel(), _get_flat_offsets(shape, (0, 2, 3))):
        return ImageLayout(shape, grid)
    channel_offsets = _get_flat_offsets(shape, channel_axes).reshape([shape[axis] for axis in channel_axes])
    return ImageLayout(shape, grid, channel_offsets, offsets)


def _get_flat_offsets(shape: Shape, axes: "Shape | list[int]") -> Array:
    """Return the flat index of each element whose indices are zero on all axes but `axes`, in row-major order."""
    offsets = np.zeros(1, int)
    for axis in axes:
        offsets = np.add.outer(offsets, np.arange(shape[axis]) * prod(shape[axis + 1 :])).ravel()
    return offsets

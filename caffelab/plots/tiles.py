"""An array of any rank as a stack of 2-D maps, and the palettes that they are drawn in."""

from dataclasses import dataclass, replace
from functools import cache
from math import ceil, prod, sqrt

import numpy as np
from matplotlib import colormaps

from ..analysis.features.alignment import trace_layouts
from ..analysis.features.layouts import ImageLayout
from ..arrays import Array, Shape
from ..graph.node import Value
from ..net.net import Net
from ..runtime.lazy_tensors import LazyTensor
from ..runtime.runtime import Runtime

_MAX_ROW_LENGTH = 16  # a longer vector is wrapped
NON_FINITE_COLOUR = np.array([255, 0, 255, 255], np.uint8)  # magenta, which is in neither palette


@dataclass(frozen=True)
class Tiles:
    """One sample of a blob, or a whole parameter."""

    values: Array  # the sample
    maps: Array  # count × height × width; a wrapped vector is padded with zeros
    shape: Shape  # of the whole array
    offset: int  # of the sample in the whole array
    is_vector: bool
    # If the maps are not in row-major order, element [c, y, x] is at the flat index of the whole array
    # `map_offsets[c] + position_offsets[y, x]`.
    map_offsets: Array | None = None
    position_offsets: Array | None = None
    tokens: Array | None = None  # count × extra tokens, which are at `map_offsets[c] + token_offsets[t]`
    token_offsets: Array | None = None

    @classmethod
    def from_array(cls, array: Array, sample: int | None = None) -> "Tiles":
        """Return the maps of `array`. With `sample`, the first axis is the batch, and only that sample is used."""
        is_batched = sample is not None and array.ndim > 1 and len(array) > 0
        index = min(sample or 0, len(array) - 1) if is_batched else 0
        values = array[index] if is_batched else array
        sizes = list(values.shape)
        while len(sizes) > 1 and sizes[-2:] == [1, 1]:
            del sizes[-2:]
        is_vector = len(sizes) < 2 or not values.size
        if is_vector:
            width = values.size if values.size <= _MAX_ROW_LENGTH else ceil(sqrt(values.size))
            maps = np.pad(values.ravel(), (0, -values.size % max(width, 1))).reshape(1, -1 if width else 0, width)
        else:
            maps = values.reshape(prod(sizes[:-2]), *sizes[-2:])
        return cls(values, _convert_to_float(maps), array.shape, index * values.size, is_vector)

    @classmethod
    def from_layout(cls, array: Array, layout: ImageLayout, sample: int) -> "Tiles":
        """Return one `sample` of a channels-last or token `array` as maps of the image, and its extra tokens."""
        assert layout.offsets is not None and layout.channel_offsets is not None
        sample, size = min(sample, len(layout.offsets) - 1), layout.grid.size
        elements = array.ravel()[layout.get_flat_indices(slice(sample, sample + 1))[0]]
        (maps, tokens), offsets = np.hsplit(elements, [prod(size)]), np.split(layout.offsets[sample], [prod(size)])
        return replace(
            cls.from_array(maps.reshape(*layout.channel_shape, *size)),
            shape=array.shape,
            map_offsets=layout.channel_offsets.ravel(),
            position_offsets=offsets[0].reshape(size),
            tokens=_convert_to_float(tokens),
            token_offsets=offsets[1],
        )

    @classmethod
    def from_sequence_first(cls, array: Array, sample: int) -> "Tiles":
        """Return one `sample` of a steps × batch × features `array` as one map."""
        step_count, batch_size, feature_count = array.shape
        sample = min(sample, batch_size - 1)
        offsets = np.add.outer((np.arange(step_count) * batch_size + sample) * feature_count, np.arange(feature_count))
        values = array[:, sample]
        return cls(values, _convert_to_float(values[None]), array.shape, 0, False, np.zeros(1, int), offsets)

    @classmethod
    def from_value(cls, net: Net, value: Value, tensor: LazyTensor, sample: int) -> "Tiles":
        """Return the maps of one `sample` of `tensor`, which is the data or the diff of `value`."""
        trace, runtime = trace_layouts(net), net.runtime
        if trace.shapes.get(value) == tensor.shape:
            if layout := trace.layouts.get(value):
                if not layout.is_nchw:
                    return cls.from_layout(runtime.get_array(tensor), layout, sample)
            elif (batch_axis := trace.find_batch_axis(value)) != 0:
                array = runtime.get_array(tensor)
                return cls.from_array(array) if batch_axis is None else cls.from_sequence_first(array, sample)
        return cls.from_tensor(runtime, tensor, sample)

    @classmethod
    def from_tensor(cls, runtime: Runtime, tensor: LazyTensor, sample: int) -> "Tiles":
        """Return the maps of one `sample` of `tensor`. Other samples are not copied from the GPU."""
        if len(tensor.shape) < 2 or not tensor.shape[0]:
            return cls.from_array(runtime.get_array(tensor), sample)
        tiles = cls.from_array(runtime.get_array(tensor, index := min(sample, tensor.shape[0] - 1)), 0)
        return replace(tiles, shape=tensor.shape, offset=index * tiles.values.size)

    def format_index(self, index: int) -> str:
        """Return the indices of map `index` along the leading axes, as text."""
        return ", ".join(map(str, np.unravel_index(index, self.values.shape[:-2]))) if len(self.maps) > 1 else ""


def _convert_to_float(array: Array) -> Array:
    return array if array.dtype in (np.float32, np.float64) else array.astype(float)


def subsample_maps(maps: Array, max_size: int) -> tuple[Array, tuple[int, int]]:
    """Return `maps` strided to at most `max_size` rows and columns, without interpolation, and the two strides."""
    row_step, column_step = (max(ceil(size / max_size), 1) for size in maps.shape[-2:])
    return maps[..., ::row_step, ::column_step], (row_step, column_step)


def compute_colour_limits(maps: Array, signed: bool) -> Array:
    """Return the minimum and maximum of each map's colour scale. A `signed` scale is centred on zero."""
    sizes = np.where(np.isfinite(maps), abs(maps), 0).max(axis=(-2, -1), initial=0).astype(float)
    sizes = np.where(sizes > 0, sizes, 1)
    return np.stack([-sizes * signed, sizes], axis=-1)


def get_colour_map_name(signed: bool) -> str:
    return "RdBu_r" if signed else "viridis"


@cache
def get_palette(signed: bool) -> bytes:
    """Return 255 RGBA colours. The count is odd, so that zero has its own entry."""
    return colormaps[get_colour_map_name(signed)](np.linspace(0, 1, 255), bytes=True).tobytes()

"""The values with which a layer describes how its channels, positions and weights relate to its bottoms."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ..arrays import Array, Shape
from ..backends.window import Window

ChannelRelation = Literal["preserved", "resampled", "derived"]
PerAxis = float | Sequence[float] | Array  # one value for all spatial axes, or one for each


class ChannelMap(NamedTuple):
    """The bottom channel that each channel of one top corresponds to. Weights follow it through edits.

    Attributes:
        indices: For each top channel, an index into the channels of all bottoms, concatenated in order.
        relation: "preserved" if it is the same feature, so that it keeps its origin. "resampled" if it is pooled:
            it keeps its origin only if the top has several origins. "derived" if it is a new feature.
    """

    indices: Sequence[int] | Array
    relation: ChannelRelation = "preserved"


class FilterLayout(NamedTuple):
    """How a layer's first parameter is laid out as filters.

    Attributes:
        group_count: The number of channel groups. Each filter reads the input channels of one.
        channel_axis: The bottom's channel axis, as the settings give it.
        is_transposed: Whether the weights are inputs × outputs, and not outputs × inputs.
        is_dense: Whether the weights are a matrix over the flattened bottom, with no kernel axes.
    """

    group_count: int = 1
    channel_axis: int = 1
    is_transposed: bool = False
    is_dense: bool = False


@dataclass(frozen=True)
class CoordinateMap:
    """Top position i is centered on the bottom position `scale * i + offset`, along each spatial axis.

    Attributes:
        scale: The distance in the bottom between adjacent top positions: 0.5 for upsampling by 2.
        offset: The bottom position of top position 0.
        radius: A top element reads the bottom positions that are less than this far from its center: 0.5 for
            nearest-neighbor and 1 for linear interpolation. With None, receptive fields use the layer's backward.
        axis: The first spatial axis. None marks an identity that applies to any axes of equal size.
    """

    scale: PerAxis = 1
    offset: PerAxis = 0
    radius: PerAxis | None = None
    axis: int | None = 2

    @classmethod
    def from_sizes(cls, bottom_size: Shape, top_size: Shape, radius: PerAxis | None = None) -> "CoordinateMap":
        """Return the map for spatial sizes that cover the same area, as with `align_corners=False` in PyTorch."""
        scale = np.divide(bottom_size, top_size)
        return cls(scale, (scale - 1) / 2, radius)

    def get_coefficients(self, rank: int) -> tuple[Array, Array]:
        """Return the scale and the offset for each of `rank` axes. Those before `axis` have 1 and 0."""
        scale, offset = np.ones(rank), np.zeros(rank)
        scale[self.axis :], offset[self.axis :] = self.scale, self.offset
        return scale, offset

    def project_mask(self, mask: Array, bottom_size: Shape) -> Array | None:
        """Return the bottom positions that the true elements of `mask` read, or None if `radius` is unknown.

        `mask` is N × C × the top's spatial size, and the result is N × C × `bottom_size`.
        """
        if self.radius is None or self.axis is None:
            return None if self.radius is None else mask
        scale, offset = self.get_coefficients(mask.ndim)
        for axis, (length, radius) in enumerate(zip(bottom_size, np.broadcast_to(self.radius, len(bottom_size))), 2):
            centers = scale[axis] * np.arange(mask.shape[axis]) + offset[axis]
            is_read = abs(centers[:, None] - np.arange(length)) < radius - 1e-9
            mask = np.moveaxis(np.moveaxis(mask, axis, -1) @ is_read.astype(np.float32) > 0, -1, axis)
        return mask


SAME_POSITION = CoordinateMap(axis=None)  # The top is aligned with the bottom, but may read any position.
POINTWISE = CoordinateMap(radius=0.5, axis=None)  # It is aligned, and reads only that position.


@dataclass(frozen=True, kw_only=True)
class WindowMap(CoordinateMap):
    """The map of a window that slides over the bottom, or over the top if `is_transposed`."""

    window: Window
    is_transposed: bool

    @classmethod
    def from_window(cls, window: Window, axis: int = 2, is_transposed: bool = False) -> "WindowMap":
        center, stride = (np.array(window.span) - 1) / 2 - window.pad, np.array(window.stride)
        scale, offset = (1 / stride, -center / stride) if is_transposed else (stride, center)
        return cls(scale, offset, axis=axis, window=window, is_transposed=is_transposed)

    def project_mask(self, mask: Array, bottom_size: Shape) -> Array:
        window = self.window
        for axis, settings in enumerate(zip(bottom_size, window.kernel, window.stride, window.pad, window.dilation), 2):
            length, kernel, stride, pad, dilation = settings
            mask = np.moveaxis(mask, axis, 0)
            count, covered = (length, len(mask)) if self.is_transposed else (len(mask), length)
            padded = np.zeros((max(pad + covered, count * stride + kernel * dilation), *mask.shape[1:]), bool)
            taps = [padded[tap * dilation :: stride][:count] for tap in range(kernel)]
            if self.is_transposed:
                padded[pad : pad + covered] = mask
                mask = np.any(taps, axis=0)
            else:
                for tap in taps:
                    tap |= mask
                mask = padded[pad : pad + covered]
            mask = np.moveaxis(mask, 0, axis)
        return mask


def count_channels(shape: Shape) -> int:
    """Return the size of axis 1, or 1 for a shape that has no such axis."""
    return shape[1] if len(shape) > 1 else 1

"""Symbolic addresses in the buffers that a program receives when it runs. All offsets and sizes count floats."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..arrays import Array, Shape

CACHE_LINE_FLOATS = 16
_MAX_OVERLAP_WORK = 10_000  # candidate solutions that `may_overlap` tries


class BufferOffset(NamedTuple):
    """An offset into the buffer whose address is at index `buffer` in the argument of `Program.run`."""

    buffer: int
    offset: int = 0

    def offset_by(self, count: int) -> "BufferOffset":
        """Return the address that is `count` floats further on."""
        return BufferOffset(self.buffer, self.offset + count)


NULL_OFFSET = BufferOffset(-1)


class TensorView(NamedTuple):
    """An N×C×H×W tensor stored channels-last, with `pitch` floats from one pixel to the next.

    So it is a matrix with a row for each pixel. For a blob of another rank, C is its contiguous axis.
    """

    start: BufferOffset
    shape: Shape
    pitch: int

    @property
    def channels(self) -> int:
        return self.shape[1]

    @property
    def pixel_count(self) -> int:
        """N · H · W."""
        return self.shape[0] * self.shape[2] * self.shape[3]

    def slice_channels(self, first: int, count: int) -> "TensorView":
        """Return a view of the `count` channels that start at channel `first`."""
        shape = (self.shape[0], count, *self.shape[2:])
        return TensorView(self.start.offset_by(first), shape, self.pitch)

    def as_array(self) -> "ArrayView":
        """Return the same elements, with the shape N×C×H×W."""
        return create_view(self.start, self.shape, -3, self.pitch)


class ArrayView(NamedTuple):
    """An array of any rank, with `strides` floats from one index of each axis to the next."""

    start: BufferOffset
    shape: Shape
    strides: Shape

    def has_unit_stride(self, axis: int) -> bool:
        return self.strides[axis] == 1 or self.shape[axis] == 1

    def permute(self, order: Sequence[int]) -> "ArrayView":
        return ArrayView(self.start, *(tuple([sizes[axis] for axis in order]) for sizes in self[1:]))

    def transpose(self) -> "ArrayView":
        """Return the view with its last two axes exchanged."""
        return self.permute([*range(len(self.shape) - 2), -1, -2])

    def broadcast_to(self, shape: Shape) -> "ArrayView":
        """Return the view in `shape`, with a stride of 0 on each axis that it lacks or that has size 1."""
        strides = [step * (size > 1) for size, step in zip(self.shape, self.strides)]
        return ArrayView(self.start, shape, (0,) * (len(shape) - len(strides)) + tuple(strides))

    def slice_axis(self, axis: int, indices: range) -> "ArrayView":
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = len(indices), strides[axis] * indices.step
        return ArrayView(self.start.offset_by(indices.start * self.strides[axis]), tuple(shape), tuple(strides))

    def select(self, axis: int, index: int) -> "ArrayView":
        """Return the view at `index` of `axis`, without that axis."""
        kept = [other for other in range(len(self.shape)) if other != axis % len(self.shape)]
        return self.slice_axis(axis, range(index, index + 1)).permute(kept)

    def reshape(self, shape: Shape) -> "ArrayView | None":
        """Return the same elements in `shape`, or None if no strides describe that."""
        (merged,), strides = merge_axes([self]), []
        axes = list(zip(merged.shape, merged.strides))
        remaining, stride = axes.pop()
        for size in reversed(shape):
            if remaining == 1 and axes:
                remaining, stride = axes.pop()
            if remaining % size:
                return None
            strides.append(stride)
            remaining, stride = remaining // size, stride * size
        return ArrayView(self.start, shape, tuple(reversed(strides)))

    def as_tensor(self, channel_axis: int) -> TensorView | None:
        """Return the array as a matrix whose columns are `channel_axis`, or None if its strides do not allow it."""
        others = [axis for axis in range(len(self.shape)) if axis != channel_axis % len(self.shape)]
        (rows,), shape = merge_axes([self.permute(others)]), get_tensor_shape(self.shape, channel_axis)
        pitch = rows.strides[0] if rows.shape[0] > 1 else shape[1]
        if len(rows.shape) > 1 or pitch < shape[1] or not self.has_unit_stride(channel_axis):
            return None
        return TensorView(self.start, shape, pitch)

    def as_numpy(self, buffer: Array) -> Array:
        """Return the array as a view of the host array `buffer`."""
        return np.ndarray(self.shape, np.float32, buffer, 4 * self.start.offset, [4 * step for step in self.strides])


def merge_axes(views: Sequence[ArrayView]) -> list[ArrayView]:
    """Return `views`, which have one shape, with the fewest axes that keep their elements' order. That is 1 or more."""
    shape: list[int] = []
    strides: list[Shape] = []  # of all views, for each axis
    for size, *steps in zip(views[0].shape, *(view.strides for view in views)):
        if size == 1:
            continue
        if strides and strides[-1] == tuple([size * step for step in steps]):
            shape[-1], strides[-1] = shape[-1] * size, tuple(steps)
        else:
            shape.append(size)
            strides.append(tuple(steps))
    strides = strides or [(1,) * len(views)]
    return [ArrayView(view.start, tuple(shape or [1]), steps) for view, steps in zip(views, zip(*strides))]


def merge_copy_axes(source: ArrayView, target: ArrayView) -> list[ArrayView]:
    """Return both views with the fewest axes, in the order of the memory of `target`."""
    order = sorted(range(len(target.shape)), key=lambda axis: -abs(target.strides[axis]))
    return merge_axes([source.permute(order), target.permute(order)])


def may_overlap(first: ArrayView, second: ArrayView) -> bool:
    """Return whether two views may have an element in common. Interleaved ones need not."""
    if first.start.buffer != second.start.buffer:
        return False
    origin = np.zeros(1, np.int8)  # The views of it are never dereferenced.
    a, b = (
        as_strided(as_strided(origin, (start.offset + 1,), (1,))[-1:], shape, strides)
        for start, shape, strides in (first, second)
    )
    return np.may_share_memory(a, b, _MAX_OVERLAP_WORK)


def get_tensor_shape(shape: Shape, channel_axis: int) -> Shape:
    """Return the N×C×H×W shape in which kernels see `shape`. H includes any axes between the first and the last."""
    others = list(shape)
    channels = others.pop(channel_axis)
    return (prod(others[:1]), channels, prod(others[1:-1]), prod(others[1:][-1:]))


def create_view(start: BufferOffset, shape: Shape, channel_axis: int = -1, pitch: int = 0) -> ArrayView:
    """Return the array that has a row of `pitch` floats for each index of the other axes. By default, rows abut."""
    strides, stride = [1] * len(shape), pitch or shape[channel_axis]
    for axis in reversed(range(len(shape))):
        if axis != channel_axis % len(shape):
            strides[axis], stride = stride, stride * shape[axis]
    return ArrayView(start, shape, tuple(strides))


class ArenaAllocator:
    """Assigns offsets in the buffer with index `buffer`, before it is allocated. `size` is the size that it needs."""

    def __init__(self, buffer: int, size: int = 0) -> None:
        self.buffer, self.size, self._next_offset = buffer, size, size
        self.starts: list[int] = []  # of the reservations

    def reserve(self, count: int) -> BufferOffset:
        """Return the start of `count` floats, aligned to a cache line."""
        start = BufferOffset(self.buffer, self._next_offset)
        self.starts.append(start.offset)
        self._next_offset += -(-count // CACHE_LINE_FLOATS) * CACHE_LINE_FLOATS
        self.size = max(self.size, self._next_offset)
        return start

    @contextmanager
    def reuse_memory(self) -> Iterator[None]:
        """Let later reservations overlap those that are made inside the block."""
        offset = self._next_offset
        yield
        self._next_offset = offset

    def reserve_tensor(self, shape: Shape) -> TensorView:
        """Return a channels-last tensor of the N×C×H×W `shape`."""
        batch, channels, height, width = shape
        # Rows a multiple of 1 kB apart would all map to a few cache sets.
        pitch = channels + CACHE_LINE_FLOATS * (channels % 256 == 0)
        return TensorView(self.reserve(batch * height * width * pitch), shape, pitch)

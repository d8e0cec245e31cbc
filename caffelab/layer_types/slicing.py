"""Layers that cut, pad or shift their bottom along some of its axes."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from ..arrays import Array, Shape, format_shape
from ..formats.schema import Double
from .axis_filters import broadcast_setting, normalize_axes, resolve_axes
from .base import ArrayLayer, BottomMismatchError, Gradients, Run, cache_last_shapes, require
from .broadcasting import sum_to_shape
from .choices import get_choice
from .copying import CopyingLayer
from .mappings import ChannelMap, CoordinateMap
from .registry import register_layer


class SliceParameter:
    class Range:
        axis: int = 1
        start: int
        stop: int
        step: int = 1
        drop_axis: bool = False  # take only the element at `start`, and remove the axis

    range: list[Range]


class BaseSlice(CopyingLayer):
    Param = SliceParameter

    @cache_last_shapes
    def get_index(self, shape: Shape) -> tuple[Any, ...]:
        """Return a slice or an integer for each axis of `shape`."""
        index: list[Any] = [slice(None)] * len(shape)
        for axis, part in zip(normalize_axes(shape, (part.axis for part in self.param.range)), self.param.range):
            require(part.step, "a `step` cannot be 0.")
            require(
                not part.drop_axis or -shape[axis] <= part.start < shape[axis],
                f"`start: {part.start}` is outside axis {axis} of its {format_shape(shape)} bottom.",
            )
            start, stop = (getattr(part, field) if part.HasField(field) else None for field in ("start", "stop"))
            index[axis] = part.start if part.drop_axis else slice(start, stop, part.step)
        return tuple(index)

    def get_sliced_shape(self, shape: Shape) -> Shape:
        axes = zip(shape, self.get_index(shape))
        return tuple(len(range(length)[part]) for length, part in axes if isinstance(part, slice))

    def mixes_samples(self, bottoms: list[Shape]) -> bool:
        return not self.is_built_in or self.get_index(bottoms[0])[:1] not in ((), (slice(None),))

    def describe(self, bottoms: list[Shape]) -> str:
        return f"[{', '.join(map(_format_index, self.get_index(bottoms[0])))}]"


@register_layer("StridedSlice")
class StridedSlice(BaseSlice):
    """Its bottom, sliced by Python's rules along the axis of each `range`."""

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return [self.get_sliced_shape(bottoms[0])]

    def forward(self, run: Run) -> list[Array]:
        return [run.bottoms[0][*self.get_index(run.bottoms[0].shape), ...]]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        dx = self.xp.zeros(run.bottoms[0].shape, top_diffs[0].dtype)
        dx[*self.get_index(dx.shape), ...] = top_diffs[0]
        return [dx]

    def map_channels(self, bottoms: list[Shape], tops: list[Shape]) -> Sequence[ChannelMap | None]:
        index = self.get_index(bottoms[0])[:2]
        has_channels = len(index) == 2 and all(isinstance(part, slice) for part in index)
        return [ChannelMap(range(bottoms[0][1])[index[1]]) if has_channels else None]

    def map_coordinates(self, bottoms: list[Shape]) -> Sequence[CoordinateMap | None]:
        index = self.get_index(bottoms[0])
        if not all(isinstance(part, slice) for part in index):
            return [None]
        ranges = [range(length)[part] for length, part in zip(bottoms[0][2:], index[2:])]
        return [CoordinateMap([part.step for part in ranges], [part.start for part in ranges], radius=0.5)]


@register_layer("SliceAssign")
class SliceAssign(BaseSlice):
    """A copy of its first bottom, in which the slice that StridedSlice would take holds its second, broadcast."""

    bottom_count = 2

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        target, source = self.get_sliced_shape(bottoms[0]), bottoms[1]
        if len(source) > len(target) or any(a not in (1, b) for a, b in zip(source[::-1], target[::-1])):
            raise BottomMismatchError(0, 1, f"the second bottom must broadcast to the {format_shape(target)} slice")
        return bottoms[:1]

    def forward(self, run: Run) -> list[Array]:
        y = run.bottoms[0].copy()
        y[*self.get_index(y.shape), ...] = run.bottoms[1]
        return [y]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        (dy,), dx, index = top_diffs, top_diffs[0].copy(), self.get_index(top_diffs[0].shape)
        dx[*index, ...] = 0
        return [dx, sum_to_shape(dy[*index, ...], run.bottoms[1].shape)]


@register_layer("Pad")
class Pad(CopyingLayer):
    """Its bottom with `begin` elements added before each `axis` and `end` after it. Negative numbers crop first."""

    class Param:
        axis: list[int]
        begin: list[int]  # as `end` if it is not given, and 1 if neither is
        end: list[int]  # as `begin` if it is not given
        mode: Literal["CONSTANT", "REFLECT", "EDGE", "WRAP"]
        value: Double = 0

    def setup(self) -> None:
        self.mode = get_choice(self.param, "mode").lower()
        self.rearranges_values = self.rearranges_values and self.mode != "constant"

    @cache_last_shapes
    def get_pads(self, shape: Shape) -> list[tuple[int, int]]:
        """Return the padding before and after each axis of `shape`."""
        param, pads = self.param, [(0, 0)] * len(shape)
        axes = resolve_axes(shape, param.axis, max(len(param.begin), len(param.end)))
        begins = broadcast_setting(param.begin or param.end or [1], "begin", len(axes))
        for axis, begin, end in zip(axes, begins, broadcast_setting(param.end or begins, "end", len(axes))):
            remaining = shape[axis] + min(begin, 0) + min(end, 0)
            require(
                remaining >= (self.mode != "constant" and max(begin, end) > 0),
                f"the pads {begin} and {end} leave nothing of axis {axis} of its {format_shape(shape)} bottom.",
            )
            pads[axis] = (begin, end)
        return pads

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return [tuple(length + sum(pads) for length, pads in zip(bottoms[0], self.get_pads(bottoms[0])))]

    def forward(self, run: Run) -> list[Array]:
        (x,), (crop, margins) = run.bottoms, self.split_pads(run.bottoms[0].shape)
        if self.mode == "constant":
            return [self.xp.pad(x[crop], margins, constant_values=self.param.value)]
        y = x[crop]
        for axis, margin in enumerate(margins):
            if any(margin):
                y = y.take(self.xp.asarray(self.find_source_indices(y.shape[axis], margin)), axis)
        return [y]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        xp, (diff,), (crop, margins) = self.xp, top_diffs, self.split_pads(run.bottoms[0].shape)
        for axis, (begin, end) in enumerate(margins):
            padded, stop = xp.moveaxis(diff, axis, 0), diff.shape[axis] - end
            inner = padded[begin:stop]
            if self.mode != "constant" and begin + end:
                inner, sources = inner.copy(), xp.asarray(self.find_source_indices(len(inner), (begin, end)))
                for margin in (slice(begin), slice(stop, None)):
                    xp.add.at(inner, sources[margin], padded[margin])
            diff = xp.moveaxis(inner, 0, axis)
        dx = xp.zeros(run.bottoms[0].shape, diff.dtype)
        dx[crop] = diff
        return [dx]

    def find_source_indices(self, length: int, margin: tuple[int, int]) -> Array:
        """Return the index that each element of a padded axis copies."""
        return np.pad(np.arange(length), margin, self.mode)  # type: ignore[call-overload]

    def split_pads(self, shape: Shape) -> tuple[tuple[slice, ...], list[tuple[int, int]]]:
        """Return the slices for the negative pads, and the positive pads."""
        pads = self.get_pads(shape)
        crop = tuple(slice(-min(begin, 0), length + min(end, 0)) for length, (begin, end) in zip(shape, pads))
        return crop, [(max(begin, 0), max(end, 0)) for begin, end in pads]

    def map_coordinates(self, bottoms: list[Shape]) -> Sequence[CoordinateMap | None]:
        offsets = [-begin for begin, _ in self.get_pads(bottoms[0])[2:]]
        return [CoordinateMap(offset=offsets, radius=0.5 if self.mode == "constant" else None)]

    def mixes_samples(self, bottoms: list[Shape]) -> bool:
        return not self.is_built_in or any(self.get_pads(bottoms[0])[0])

    def describe(self, bottoms: list[Shape]) -> str:
        pads = [f"{begin}{end:+}" for begin, end in self.get_pads(bottoms[0]) if begin or end]
        return " ".join([self.mode, " × ".join(pads)]).strip()


@register_layer("Roll")
class Roll(CopyingLayer):
    """Its bottom shifted cyclically along each `axis`, by 1 if `shift` is not given."""

    class Param:
        axis: list[int]
        shift: list[int]

    @cache_last_shapes
    def get_shifts(self, shape: Shape) -> dict[int, int]:
        axes = resolve_axes(shape, self.param.axis, len(self.param.shift))
        return dict(zip(axes, broadcast_setting(self.param.shift or [1], "shift", len(axes))))

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        self.get_shifts(bottoms[0])
        return bottoms

    def forward(self, run: Run) -> list[Array]:
        return [_roll_axes(self, run.bottoms[0], self.get_shifts(run.bottoms[0].shape))]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        shifts = self.get_shifts(top_diffs[0].shape)
        return [_roll_axes(self, top_diffs[0], {axis: -shift for axis, shift in shifts.items()})]

    def map_channels(self, bottoms: list[Shape], tops: list[Shape]) -> Sequence[ChannelMap | None]:
        if len(shape := bottoms[0]) < 2:
            return [None]
        return [ChannelMap(np.roll(np.arange(shape[1]), self.get_shifts(shape).get(1, 0)))]

    def map_coordinates(self, bottoms: list[Shape]) -> Sequence[CoordinateMap | None]:
        shifts = self.get_shifts(bottoms[0])
        return [CoordinateMap(offset=[-shifts.get(axis, 0) for axis in range(2, len(bottoms[0]))])]

    def mixes_samples(self, bottoms: list[Shape]) -> bool:
        return not self.is_built_in or 0 in self.get_shifts(bottoms[0])

    def describe(self, bottoms: list[Shape]) -> str:
        return f"by {', '.join(map(str, self.get_shifts(bottoms[0]).values()))}"


def _roll_axes(layer: ArrayLayer, x: Array, shifts: Mapping[int, int]) -> Array:
    for axis, shift in shifts.items():
        head, tail = layer.xp.split(x, [-shift % max(x.shape[axis], 1)], axis)
        x = layer.xp.concatenate([tail, head], axis)
    return x


def _format_index(part: slice | int) -> str:
    if isinstance(part, int):
        return str(part)
    fields = (part.start, part.stop) if part.step in (None, 1) else (part.start, part.stop, part.step)
    return ":".join("" if field is None else str(field) for field in fields)

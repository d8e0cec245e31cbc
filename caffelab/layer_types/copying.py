"""Layers that copy their bottom's elements: whole, repeatedly, or between channels and positions."""

from collections.abc import Sequence
from itertools import chain
from typing import Literal

import numpy as np

from ..arrays import Array, Shape, format_shape
from ..formats.schema import Unsigned
from .base import ArrayLayer, Gradients, Run, cache_last_shapes, require
from .broadcasting import sum_to_shape
from .choices import get_choice
from .mappings import ChannelMap, CoordinateMap
from .registry import register_layer


class CopyingLayer(ArrayLayer):
    """Its top holds elements of its first bottom, in the same dtype."""

    family = "routing"
    rearranges_values = True

    def top_dtypes(self, bottoms: list[np.dtype]) -> list[np.dtype]:
        return bottoms[:1]


@register_layer("Identity")
class Identity(CopyingLayer):
    """Its bottom under another name."""

    is_elementwise = is_reshape = preserves_scores = True

    def forward(self, run: Run) -> list[Array]:
        return run.bottoms

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        return top_diffs


@register_layer("Expand")
class Expand(CopyingLayer):
    """Its bottom broadcast against the shape `dim`, in which 1 keeps a size. Shapes are aligned at their last axis."""

    class Param:
        dim: list[Unsigned]

    @cache_last_shapes
    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        shape, sizes = _align_ranks(bottoms[0], tuple(self.param.dim))
        require(
            all(length == size or 1 in (length, size) for length, size in zip(shape, sizes)),
            f"its {format_shape(bottoms[0])} bottom does not broadcast to {format_shape(sizes)}. Use 1 to keep a size.",
        )
        return [tuple(length if size == 1 else size for length, size in zip(shape, sizes))]

    def forward(self, run: Run) -> list[Array]:
        return [self.xp.broadcast_to(run.bottoms[0], self.top_shapes([run.bottoms[0].shape])[0]).copy()]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        return [sum_to_shape(top_diffs[0], run.bottoms[0].shape)]

    def mixes_samples(self, bottoms: list[Shape]) -> bool:
        return not self.is_built_in or len(self.param.dim) > len(bottoms[0])

    def describe(self, bottoms: list[Shape]) -> str:
        return f"to {format_shape(self.top_shapes(bottoms)[0])}"


@register_layer("Repeat")
class Repeat(CopyingLayer):
    """`count` copies along each of the last axes: of the whole axis, or with `interleave`, of each element in turn."""

    class Param:
        count: list[Unsigned]
        interleave: bool = False

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        shape, counts = _align_ranks(bottoms[0], tuple(self.param.count))
        require(len(shape) <= 16, f"it supports at most 16 axes, not {len(shape)}.")
        return [tuple(length * count for length, count in zip(shape, counts))]

    def get_split_shapes(self, bottom: Shape) -> tuple[Shape, Shape]:
        """Return the shapes of the bottom and the top with each axis split in two, one of which counts the copies."""
        shape, counts = _align_ranks(bottom, tuple(self.param.count))
        single, repeated = (
            tuple(chain(*(zip(shape, copies) if self.param.interleave else zip(copies, shape))))
            for copies in ((1,) * len(shape), counts)
        )
        return single, repeated

    def forward(self, run: Run) -> list[Array]:
        (x,), (single, repeated) = run.bottoms, self.get_split_shapes(run.bottoms[0].shape)
        return [self.xp.broadcast_to(x.reshape(single), repeated).copy().reshape(self.top_shapes([x.shape])[0])]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        single, repeated = self.get_split_shapes(shape := run.bottoms[0].shape)
        return [sum_to_shape(top_diffs[0].reshape(repeated), single).reshape(shape)]

    def map_channels(self, bottoms: list[Shape], tops: list[Shape]) -> Sequence[ChannelMap | None]:
        if len(bottoms[0]) != len(tops[0]) or len(tops[0]) < 2 or not bottoms[0][1]:
            return [None]
        repeat = np.repeat if self.param.interleave else np.tile
        return [ChannelMap(repeat(np.arange(bottoms[0][1]), tops[0][1] // bottoms[0][1]))]

    def map_coordinates(self, bottoms: list[Shape]) -> Sequence[CoordinateMap | None]:
        size, top_size = bottoms[0][2:], self.top_shapes(bottoms)[0][2:]
        is_aligned = len(size) == len(top_size) and all(top_size) and (self.param.interleave or size == top_size)
        return [CoordinateMap.from_sizes(size, top_size, radius=0.5) if is_aligned else None]

    def mixes_samples(self, bottoms: list[Shape]) -> bool:
        return (
            not self.is_built_in
            or len(self.param.count) > len(bottoms[0])
            or self.top_shapes(bottoms)[0][:1] != bottoms[0][:1]
        )

    def describe(self, bottoms: list[Shape]) -> str:
        return format_shape(tuple(self.param.count)) if self.param.count else ""


class BlockParameter:
    block_size: Unsigned = 2
    mode: Literal["CRD", "DCR"]  # the order of the channels: CRD is (channel, row, column), DCR (row, column, channel)


class BlockRearrangement(CopyingLayer):
    """Moves values between channels and square blocks of positions. Any axes may precede the last three."""

    Param = BlockParameter
    channel_relation = None
    is_to_space: bool

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        (shape,), size = bottoms, self.param.block_size
        require(
            len(shape) >= 3 and size, "it needs a bottom with channels, height and width, and a `block_size` above 0."
        )
        *batch, channels, height, width = shape
        require(
            channels % size**2 == 0 if self.is_to_space else height % size == width % size == 0,
            f"`block_size: {size}` does not divide its {format_shape(shape)} bottom into blocks of {size}×{size}.",
        )
        if self.is_to_space:
            return [(*batch, channels // size**2, height * size, width * size)]
        return [(*batch, channels * size**2, height // size, width // size)]

    def forward(self, run: Run) -> list[Array]:
        (x,) = run.bottoms
        return [self._rearrange(x, self.is_to_space).reshape(self.top_shapes([x.shape])[0])]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        return [self._rearrange(top_diffs[0], not self.is_to_space).reshape(run.bottoms[0].shape)]

    def get_permutation(self, shape: Shape, is_to_space: bool) -> tuple[Shape, Shape]:
        """Return the six-axis shape into which to split `shape`, and the order of those axes in the result."""
        (channels, height, width), size = shape[-3:], self.param.block_size
        batch, is_crd = int(np.prod(shape[:-3])), get_choice(self.param, "mode") == "CRD"
        if not is_to_space:
            split = (batch, channels, height // size, size, width // size, size)
            return split, (0, 1, 3, 5, 2, 4) if is_crd else (0, 3, 5, 1, 2, 4)
        if is_crd:
            return (batch, channels // size**2, size, size, height, width), (0, 1, 4, 2, 5, 3)
        return (batch, size, size, channels // size**2, height, width), (0, 3, 4, 1, 5, 2)

    def _rearrange(self, x: Array, is_to_space: bool) -> Array:
        split, order = self.get_permutation(x.shape, is_to_space)
        return x.reshape(split).transpose(order)

    def map_coordinates(self, bottoms: list[Shape]) -> Sequence[CoordinateMap | None]:
        step = 1 / self.param.block_size if self.is_to_space else self.param.block_size
        return [CoordinateMap(step, (step - 1) / 2, max(step, 1) / 2) if len(bottoms[0]) == 4 else None]

    def describe(self, bottoms: list[Shape]) -> str:
        return format_shape((self.param.block_size,) * 2)


@register_layer("DepthToSpace")
class DepthToSpace(BlockRearrangement):
    """Each group of `block_size`² channels becomes a block of positions. With CRD, it is PyTorch's PixelShuffle."""

    is_to_space = True


@register_layer("SpaceToDepth")
class SpaceToDepth(BlockRearrangement):
    """The inverse of DepthToSpace."""

    is_to_space = False


def _align_ranks(first: Shape, second: Shape) -> tuple[Shape, Shape]:
    """Return both shapes with leading axes of size 1, so that they have the same rank."""
    return (1,) * (len(second) - len(first)) + first, (1,) * (len(first) - len(second)) + second

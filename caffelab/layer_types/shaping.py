"""Layers that give values another shape."""

from collections.abc import Sequence
from math import prod

import numpy as np

from ..arrays import Array, Shape, format_shape
from ..backends.summation import compute_sum
from .base import ArrayLayer, Gradients, Run, cache_last_shapes, normalize_axis, require
from .mappings import ChannelMap, count_channels
from .registry import register_layer


class BaseReshape(ArrayLayer):
    """The same values in the same order."""

    family = "routing"
    rearranges_values = is_reshape = True

    def forward(self, run: Run) -> list[Array]:
        return [run.bottoms[0].reshape(self._get_top_shape(run.bottoms[0].shape))]

    @cache_last_shapes
    def _get_top_shape(self, bottom: Shape) -> Shape:
        return self.top_shapes([bottom])[0]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        return [top_diffs[0].reshape(run.bottoms[0].shape)]


@register_layer("Flatten")
class Flatten(BaseReshape):
    """Its bottom with the axes from `axis` to `end_axis` merged."""

    is_flatten = True

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        (shape,) = bottoms
        first, last = normalize_axis(shape, self.param.axis), normalize_axis(shape, self.param.end_axis)
        require(first <= last, "`end_axis` cannot come before `axis`.")
        return [(*shape[:first], prod(shape[first : last + 1]), *shape[last + 1 :])]

    def map_channels(self, bottoms: list[Shape], tops: list[Shape]) -> Sequence[ChannelMap | None]:
        count, top_count = count_channels(bottoms[0]), count_channels(tops[0])
        if count == top_count:
            return [ChannelMap(range(count), "resampled")]
        is_multiple = count and top_count % count == 0
        return [ChannelMap(np.arange(count).repeat(top_count // count), "derived") if is_multiple else None]


@register_layer("Reshape")
class Reshape(BaseReshape):
    """`shape` replaces `num_axes` axes from `axis` on. A 0 copies the bottom's size, and a -1 is inferred."""

    def setup(self) -> None:
        self.sizes = list(self.param.shape.dim)
        require(min(self.sizes, default=0) >= -1, "each `dim` must be a size, 0 to copy one, or -1 to infer one.")
        require(self.sizes.count(-1) <= 1, "only one `dim` can be -1.")

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        (shape,), axis, count = bottoms, self.param.axis, self.param.num_axes
        first = axis if axis >= 0 else len(shape) + 1 + axis
        stop = len(shape) if count == -1 else first + count
        require(
            0 <= first <= stop <= len(shape),
            f"`axis: {axis}` and `num_axes: {count}` do not fit its {format_shape(shape)} bottom.",
        )
        require(
            0 not in self.sizes[len(shape) - first :],
            f"a `dim: 0` copies an axis that its {format_shape(shape)} bottom does not have.",
        )
        top = [*shape[:first], *(size or shape[first + i] for i, size in enumerate(self.sizes)), *shape[stop:]]
        if -1 in top:  # Axes of size 0 are left out on both sides, so that an empty batch keeps its other sizes.
            known, total = -prod(filter(None, top)), prod(filter(None, shape) if 0 in top else shape)
            top[top.index(-1)] = total // known
        require(
            prod(top) == prod(shape),
            f"the {prod(shape):,} values of its {format_shape(shape)} bottom do not fit the `shape` {self.sizes}. "
            "Use -1 for a size that depends on the input.",
        )
        return [tuple(top)]


@register_layer("Tile")
class Tile(ArrayLayer):
    """`tiles` copies of its bottom, concatenated along an axis."""

    family = "routing"
    rearranges_values = True

    def setup(self) -> None:
        require(self.param.tiles > 0, "it needs `tiles` of 1 or more in `tile_param`.")

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        shape, axis = bottoms[0], normalize_axis(bottoms[0], self.param.axis)
        return [(*shape[:axis], shape[axis] * self.param.tiles, *shape[axis + 1 :])]

    def forward(self, run: Run) -> list[Array]:
        (x,) = run.bottoms
        copies = self.xp.expand_dims(x, axis := self.param.axis % x.ndim).repeat(self.param.tiles, axis)
        return [copies.reshape(self.top_shapes([x.shape])[0])]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        shape, axis = run.bottoms[0].shape, self.param.axis % run.bottoms[0].ndim
        return [compute_sum(top_diffs[0].reshape(*shape[:axis], self.param.tiles, *shape[axis:]), axis)]

    def describe(self, bottoms: list[Shape]) -> str:
        return f"×{self.param.tiles} on axis {self.param.axis}"

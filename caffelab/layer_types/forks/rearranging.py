"""Forks' layers that rearrange elements without changing them."""

from collections.abc import Sequence

from ...arrays import Array, Shape, format_shape
from ...formats.schema import Unsigned
from ..base import ArrayLayer, Gradients, Run, cache_last_shapes, require, require_nchw
from ..crop import BaseCrop
from ..mappings import CoordinateMap
from ..registry import register_layer


@register_layer("Permute")
class Permute(ArrayLayer):
    """Axis i of its top is axis order[i] of its bottom. Axes that are not listed follow."""

    family = "routing"
    rearranges_values = True

    class Param:
        order: list[Unsigned]

    @cache_last_shapes
    def get_axis_order(self, shape: Shape) -> list[int]:
        order = [*self.param.order, *(axis for axis in range(len(shape)) if axis not in self.param.order)]
        require(
            len(order) == len(shape),
            f"its `order` {list(self.param.order)} must name axes of its {format_shape(shape)} bottom, none twice.",
        )
        return order

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return [tuple(bottoms[0][axis] for axis in self.get_axis_order(bottoms[0]))]

    def forward(self, run: Run) -> list[Array]:
        return [run.bottoms[0].transpose(self.get_axis_order(run.bottoms[0].shape))]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        order = self.get_axis_order(run.bottoms[0].shape)
        return [top_diffs[0].transpose([order.index(axis) for axis in range(len(order))])]

    def map_coordinates(self, bottoms: list[Shape]) -> Sequence[CoordinateMap | None]:
        return [None]

    def mixes_samples(self, bottoms: list[Shape]) -> bool:
        return not self.is_built_in or any(self.param.order[:1])

    def describe(self, bottoms: list[Shape]) -> str:
        return " ".join(map(str, self.param.order))


@register_layer("ShuffleChannel")
class ShuffleChannel(ArrayLayer):
    """The first channel of each group, then the second of each, and so on."""

    family = "routing"

    class Param:
        group: Unsigned = 1

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        shape, groups = bottoms[0], self.param.group
        require(
            len(shape) >= 2 and groups and shape[1] % groups == 0,
            f"`group: {groups}` must divide the channels of its {format_shape(shape)} bottom.",
        )
        return bottoms

    def forward(self, run: Run) -> list[Array]:
        return [self._shuffle_channels(run.bottoms[0], self.param.group)]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        return [self._shuffle_channels(top_diffs[0], max(top_diffs[0].shape[1] // self.param.group, 1))]

    def _shuffle_channels(self, x: Array, groups: int) -> Array:
        order = self.xp.arange(x.shape[1]).reshape(groups, x.shape[1] // groups).T.ravel()
        return self.xp.moveaxis(self.xp.moveaxis(x, 1, -1).take(order, axis=-1), -1, 1)

    def describe(self, bottoms: list[Shape]) -> str:
        return f"{self.param.group} groups"


@register_layer("Reorg")
class Reorg(ArrayLayer):
    """YOLOv2's move of positions into channels, or with `reverse` its inverse. It is not the usual space-to-depth."""

    family = "routing"

    class Param:
        stride: Unsigned
        reverse: bool = False

    def setup(self) -> None:
        require(self.param.stride, "it has no `stride`. Give one in `reorg_param`.")

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        require_nchw(bottoms[0])
        (batch, channels, height, width), step = bottoms[0], self.param.stride
        require(
            channels % step**2 == 0 and (self.param.reverse or height % step == width % step == 0),
            f"`stride: {step}` does not divide its {format_shape(bottoms[0])} bottom into blocks of {step}×{step}.",
        )
        if self.param.reverse:
            return [(batch, channels // step**2, height * step, width * step)]
        return [(batch, channels * step**2, height // step, width // step)]

    def forward(self, run: Run) -> list[Array]:
        (x,) = run.bottoms
        return [self._rearrange(x, x.shape, to_space=self.param.reverse).reshape(self.top_shapes([x.shape])[0])]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        shape = run.bottoms[0].shape
        return [self._rearrange(top_diffs[0], shape, to_space=not self.param.reverse).reshape(shape)]

    def _rearrange(self, x: Array, bottom: Shape, to_space: bool) -> Array:
        (batch, channels, height, width), step = bottom, self.param.stride
        if to_space:
            return x.reshape(batch, step, step, channels // step**2, height, width).transpose(0, 3, 4, 1, 5, 2)
        return x.reshape(batch, channels // step**2, height, step, width, step).transpose(0, 3, 5, 1, 2, 4)


@register_layer("CropCenter")
class CropCenter(BaseCrop):
    """Its bottom without crop_size[i] values at each end of axis i."""

    class Param:
        crop_size: list[Unsigned]

    def get_slices(self, bottoms: list[Shape]) -> tuple[slice, ...]:
        shape, margins = bottoms[0], self.param.crop_size
        require(
            len(margins) == len(shape), f"it needs one `crop_size` for each axis of its {format_shape(shape)} bottom."
        )
        require(
            all(2 * margin < size or not margin for margin, size in zip(margins, shape)),
            f"its `crop_size` {list(margins)} leaves nothing of its {format_shape(shape)} bottom.",
        )
        return tuple(slice(margin, size - margin) for margin, size in zip(margins, shape))

    def map_coordinates(self, bottoms: list[Shape]) -> Sequence[CoordinateMap | None]:
        return [CoordinateMap(offset=[part.start for part in self.get_slices(bottoms)[2:]])]

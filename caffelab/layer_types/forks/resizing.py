"""Forks' layers that upsample or downsample feature maps."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from ...arrays import Array, Shape, format_shape
from ...backends.primitives import scatter_last
from ...backends.summation import compute_sum, get_accumulator_dtype
from ...formats.schema import Unsigned
from ..base import ArrayLayer, Gradients, Run, require, require_equal_shapes, require_nchw
from ..lookup import BaseGather
from ..mappings import CoordinateMap
from ..registry import register_layer

_UNPOOLING_FIELDS = ("scale_h", "scale_w", "pad_out_h", "pad_out_w", "upsample_h", "upsample_w")


@register_layer("Upsample")
class Upsample(BaseGather):
    """With one bottom, YOLO's: each value becomes a block of `scale` × `scale`.

    With two, SegNet's: max unpooling, which scatters each value to the index in a MAX Pooling's mask.
    """

    family = "pooling"
    bottom_count = (1, 2)
    channel_relation = "resampled"

    class Param:
        scale: Unsigned  # if unset, 1 for YOLO's and 2 for SegNet's
        scale_h: Unsigned
        scale_w: Unsigned
        pad_out_h: bool = False
        pad_out_w: bool = False
        upsample_h: Unsigned
        upsample_w: Unsigned

    def setup(self) -> None:
        param, self.is_unpooling = self.param, len(self.spec.bottom) == 2
        set_fields = list(filter(param.HasField, _UNPOOLING_FIELDS))
        require(
            self.is_unpooling or not set_fields,
            f"Upsample can mean two layers. With one bottom it is YOLO's, but {set_fields} belong to SegNet's, "
            "which takes a Pooling's mask as its second bottom. Add that, or use `scale`.",
        )
        for name in ("scale", "upsample"):
            require((f"{name}_h" in set_fields) == (f"{name}_w" in set_fields), f"give both `{name}_h` and `{name}_w`.")
        scale = param.scale if param.HasField("scale") else 1 + self.is_unpooling
        self.scales = (param.scale_h, param.scale_w) if "scale_h" in set_fields else (scale, scale)
        self.size = (param.upsample_h, param.upsample_w) if "upsample_h" in set_fields else None
        self.trims = (param.pad_out_h, param.pad_out_w)
        require(all(self.size or self.scales), "its sizes and scales must be at least 1.")
        require(self.size or self.scales == (2, 2) or not any(self.trims), "`pad_out_h` and `_w` need a scale of 2.")

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        require_nchw(shape := bottoms[0])
        require_equal_shapes(bottoms)
        scaled = tuple(length * scale - trim for length, scale, trim in zip(shape[2:], self.scales, self.trims))
        return [shape[:2] + (self.size or scaled)]

    def has_gradient(self, bottom: int) -> bool:
        return bottom == 0

    def forward(self, run: Run) -> list[Array]:
        x = run.bottoms[0]
        if not self.is_unpooling:
            return [x.transpose(0, 2, 3, 1).repeat(self.scales[1], 2).repeat(self.scales[0], 1).transpose(0, 3, 1, 2)]
        batch, channels, *size = self.top_shapes([x.shape])[0]
        y = self.xp.zeros((batch, *size, channels), x.dtype)
        scatter_last(y.reshape(-1), self._compute_top_indices(run), x.transpose(0, 2, 3, 1).ravel())
        return [y.transpose(0, 3, 1, 2)]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        (batch, channels, height, width), dy = run.bottoms[0].shape, top_diffs[0].transpose(0, 2, 3, 1)
        if not self.is_unpooling:
            blocks = dy.reshape(batch, height, self.scales[0], width, self.scales[1], channels)
            return [compute_sum(compute_sum(blocks, 2), 3).transpose(0, 3, 1, 2)]
        top_indices, source_indices = self._compute_top_indices(run), self.xp.empty(dy.size, self.xp.int32)
        scatter_last(
            source_indices, top_indices, bottom_indices := self.xp.arange(len(top_indices), dtype=source_indices.dtype)
        )
        dx = self.xp.where(source_indices[top_indices] == bottom_indices, dy.ravel()[top_indices], 0)
        return [dx.reshape(batch, height, width, channels).transpose(0, 3, 1, 2), None]

    def map_coordinates(self, bottoms: list[Shape]) -> Sequence[CoordinateMap | None]:
        return [CoordinateMap.from_sizes(bottoms[0][2:], self.top_shapes(bottoms)[0][2:])]

    def _compute_top_indices(self, run: Run) -> Array:
        """Return the flat index in the top of each bottom element, with both laid out channels last."""
        batch, channels, height, width = self.top_shapes([run.bottoms[0].shape])[0]
        mask = self.validate_indices(run.bottoms[1].transpose(0, 2, 3, 1), height * width, "the size of its top's maps")
        mask += self.xp.arange(batch).reshape(-1, 1, 1, 1) * (height * width)
        return (mask * channels + self.xp.arange(channels)).ravel()

    def describe(self, bottoms: list[Shape]) -> str:
        return "unpool" if self.is_unpooling else f"nearest ×{self.scales[0]}"


class InterpParameter:
    height: int = 0
    width: int = 0
    zoom_factor: int = 1
    shrink_factor: int = 1
    pad_beg: int = 0
    pad_end: int = 0


@register_layer("Interp")
class Interp(ArrayLayer):
    """Bilinear resizing with aligned corners. Negative pads crop first."""

    family = "pooling"
    Param = InterpParameter
    channel_relation = "resampled"

    class V1LayerParameter:  # DeepLab v1's
        class LayerType(IntEnum):
            INTERP = 41

        interp_param: InterpParameter

    def setup(self) -> None:
        param = self.param
        factors = sum(map(param.HasField, ("zoom_factor", "shrink_factor")))
        self.is_fixed = factors != 1 and param.HasField("height") and param.HasField("width")
        require(self.is_fixed or factors, "give `zoom_factor`, `shrink_factor`, or `height` and `width`.")
        sizes = (param.height, param.width) if self.is_fixed else (param.zoom_factor, param.shrink_factor)
        require(min(sizes) > 0, "its sizes and factors must be at least 1.")
        require(param.pad_beg <= 0 and param.pad_end <= 0, "`pad_beg` and `pad_end` can only crop, so must be ≤ 0.")

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        require_nchw(shape := bottoms[0])
        param = self.param
        lengths = [length + param.pad_beg + param.pad_end for length in shape[2:]]
        require(min(lengths) > 0, f"nothing is left of its {format_shape(shape[2:])} input after its pads.")
        scaled = tuple((length - 1) // max(param.shrink_factor, 1) * param.zoom_factor + 1 for length in lengths)
        return [shape[:2] + ((param.height, param.width) if self.is_fixed else scaled)]

    def forward(self, run: Run) -> list[Array]:
        x, size = run.bottoms[0].transpose(0, 2, 3, 1), self.top_shapes([run.bottoms[0].shape])[0][2:]
        for axis in (2, 1):
            lower, upper, weight = map(self.xp.asarray, self._find_neighbors(x.shape[axis], size[axis - 1]))
            weight = weight.reshape(-1, *[1] * (3 - axis))
            x, other = x.take(lower, axis), x.take(upper, axis)
            x *= 1 - weight
            other *= weight
            x += other
        return [x.transpose(0, 3, 1, 2)]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        xp, diff = self.xp, top_diffs[0].transpose(0, 2, 3, 1)
        for axis in (1, 2):
            length, source = run.bottoms[0].shape[axis + 1], xp.moveaxis(diff, axis, 0)
            total = xp.zeros((length, *source.shape[1:]), get_accumulator_dtype(len(source) // length, diff.dtype))
            # A whole row or column of all the maps at a time.
            for line, lower, upper, weight in zip(source, *self._find_neighbors(length, len(source))):
                total[lower] += (1 - weight) * line
                total[upper] += weight * line
            diff = xp.moveaxis(total, 0, axis)
        return [diff.transpose(0, 3, 1, 2)]

    def map_coordinates(self, bottoms: list[Shape]) -> Sequence[CoordinateMap | None]:
        length = np.array(bottoms[0][2:]) + self.param.pad_beg + self.param.pad_end
        top_length = np.array(self.top_shapes(bottoms)[0][2:])
        return [CoordinateMap(np.maximum(length - 1, 1) / np.maximum(top_length - 1, 1), -self.param.pad_beg)]

    def _find_neighbors(self, length: int, count: int) -> tuple[Array, Array, Array]:
        """Return, for one axis, the two input indices around each output, and the weight of the second."""
        last = length + self.param.pad_beg + self.param.pad_end - 1
        positions = np.arange(count, dtype=self.dtype) * (self.dtype.type(last) / max(count - 1, 1))
        floor = np.minimum(np.floor(positions), last)
        lower = floor.astype(int)
        upper = np.minimum(lower + (positions > floor), last)
        return lower - self.param.pad_beg, upper - self.param.pad_beg, positions - floor

    def describe(self, bottoms: list[Shape]) -> str:
        return "bilinear"

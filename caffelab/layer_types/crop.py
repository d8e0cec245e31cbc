"""Crop, whose offsets are in its settings for BVLC Caffe, and follow from the graph in HED's fork."""

import warnings
from collections.abc import Sequence
from enum import IntEnum
from fractions import Fraction

import numpy as np

from ..arrays import Array, Shape, format_shape
from ..errors import CaffeLabError, CaffeLabWarning
from .base import (
    ArrayLayer,
    BottomMismatchError,
    BottomValue,
    Gradients,
    Run,
    cache_last_shapes,
    normalize_axis,
    require,
)
from .mappings import CoordinateMap, WindowMap
from .registry import register_layer
from .semantics import map_coordinates_without_shapes


class BaseCrop(ArrayLayer):
    """Its top is a rectangular slice of its first bottom."""

    family = "routing"
    rearranges_values = True

    def get_slices(self, bottoms: list[Shape]) -> tuple[slice, ...]:
        raise NotImplementedError

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return [tuple(part.stop - part.start for part in self.get_slices(bottoms))]

    def has_gradient(self, bottom: int) -> bool:
        return bottom == 0

    def forward(self, run: Run) -> list[Array]:
        return [run.bottoms[0][self.get_slices([x.shape for x in run.bottoms])]]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        dx = self.xp.zeros_like(run.bottoms[0])
        dx[self.get_slices([x.shape for x in run.bottoms])] = top_diffs[0]
        return [dx, *[None] * len(run.bottoms[1:])]


@register_layer("Crop")
class Crop(BaseCrop):
    """Its first bottom, cropped to the sizes of the second from `axis` on, starting at each `offset`."""

    bottom_count = 2

    class CropParameter:
        derive_offset: bool = False  # align the bottoms, as HED's fork does

    class V1LayerParameter:
        class LayerType(IntEnum):
            CROP = 40  # only that fork has it

    def inspect_producers(self, bottoms: Sequence[BottomValue]) -> None:
        if self.param.derive_offset:
            require(self.param.axis == 2, "`derive_offset` works on the two spatial axes. Remove `axis`.")
            self.param.offset[:] = _derive_offsets(bottoms[0], bottoms[1], only_hed_layers=False)
        elif not self.spec.HasField("crop_param"):
            try:
                offsets = _derive_offsets(bottoms[0], bottoms[1], only_hed_layers=True)
            except CaffeLabError:
                return  # The fork would reject this net, so the file is unambiguous.
            if any(offsets):
                warnings.warn(
                    f"The Crop that writes {self.spec.top[0]!r} has no `crop_param`, which can mean two things. It "
                    f"crops at offset 0, as BVLC Caffe does; HED's fork would line its bottoms up, at {offsets}. "
                    "Choose with `crop_param { offset: 0 }` or `crop_param { derive_offset: true }`.",
                    CaffeLabWarning,
                    stacklevel=2,
                )

    def get_offsets(self, shape: Shape) -> list[int]:
        """Return the offset for each axis of `shape`."""
        first, offsets = normalize_axis(shape, self.param.axis), list(self.param.offset) or [0]
        axis_count = len(shape) - first
        require(
            len(offsets) in (1, axis_count),
            f"it has {len(offsets)} `offset`. Give one, or one for each of {axis_count} axes.",
        )
        return [0] * first + (offsets * axis_count if len(offsets) == 1 else offsets)

    @cache_last_shapes
    def get_slices(self, bottoms: list[Shape]) -> tuple[slice, ...]:
        (shape, reference), offsets = bottoms, self.get_offsets(bottoms[0])
        if len(shape) != len(reference):
            raise BottomMismatchError(0, 1, "its bottoms must have as many axes")
        sizes = shape[: self.param.axis] + reference[self.param.axis :]
        if any(offset + size > length for offset, size, length in zip(offsets, sizes, shape)):
            raise BottomMismatchError(0, 1, f"the second bottom must fit in the first at {offsets[self.param.axis :]}")
        return tuple(slice(offset, offset + size) for offset, size in zip(offsets, sizes))

    def map_coordinates(self, bottoms: list[Shape]) -> Sequence[CoordinateMap | None]:
        axis = normalize_axis(bottoms[0], self.param.axis)
        return [CoordinateMap(offset=self.get_offsets(bottoms[0])[axis:], axis=axis)]

    def describe(self, bottoms: list[Shape]) -> str:
        return f"at {format_shape(tuple(self.param.offset))}" * any(self.param.offset)


def _list_ancestors(value: BottomValue) -> list[BottomValue]:
    """Return `value` and its ancestors, following first bottoms."""
    values = [value]
    while values[-1].producer.bottoms:
        values.append(values[-1].producer.bottoms[0])
    return values


def _derive_offsets(first: BottomValue, second: BottomValue, only_hed_layers: bool) -> list[int]:
    """Return the position in `first` of the origin of `second`, from the layers after their common ancestor."""
    paths = _list_ancestors(first), _list_ancestors(second)
    shared = set(paths[0]) & set(paths[1])
    require(shared, "its bottoms do not come from one blob, so no offset can be derived. Give `offset`.")
    offsets = []
    for axis in (2, 3):
        (scale, shift), (other_scale, other_shift) = (
            _compose_maps([value for value in reversed(path) if value not in shared], axis, only_hed_layers)
            for path in paths
        )
        offset = shift - other_shift
        require(scale == other_scale, "its bottoms differ in scale, so no offset can be derived. Give `offset`.")
        require(offset >= 0 and offset.denominator == 1, f"the derived offset is {float(offset):g}. Give `offset`.")
        offsets.append(int(offset))
    return offsets


def _compose_maps(path: list[BottomValue], axis: int, only_hed_layers: bool) -> tuple[Fraction, Fraction]:
    """Return (scale, shift): position u on `axis` before `path` lies at scale * u + shift after it."""
    scale, shift = Fraction(1), Fraction(0)
    for node in (value.producer for value in path):
        require(not node.error_message, f"no offset can be derived through {node.name!r}. Give `offset`.")
        mapping = map_coordinates_without_shapes(node.layer, len(node.bottoms))[0]
        require(
            not mapping or np.size(mapping.offset) <= 4 - (mapping.axis or 0),
            f"{node.name!r} is not 2-D. Give `offset`.",
        )
        is_in_hed = mapping and (mapping.axis is None or isinstance(mapping, WindowMap) or isinstance(node.layer, Crop))
        if not mapping or (only_hed_layers and not is_in_hed):
            raise CaffeLabError(f"no offset can be derived through {node.type} {node.name!r}. Give `offset`.")
        stride, offset = (Fraction(values[axis]).limit_denominator() for values in mapping.get_coefficients(4))
        scale, shift = scale / stride, (shift - offset) / stride
    return scale, shift

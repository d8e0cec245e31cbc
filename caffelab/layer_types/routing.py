"""Layers that input, concatenate, slice or alias blobs without changing their values."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from ..arrays import Array, Shape
from ..formats.schema import Message
from .base import UNLIMITED, ArrayLayer, BottomMismatchError, Gradients, Parameter, Run, normalize_axis, require
from .dtypes import DataType, promote_dtypes, to_numpy_dtype
from .mappings import POINTWISE, SAME_POSITION, ChannelMap, CoordinateMap
from .registry import register_layer


@register_layer("Input")
class Input(ArrayLayer):
    """Blobs that the user fills. The engine never runs it."""

    family = "input"
    param_field = "input_param"
    bottom_count = (0, 0)
    top_count = (1, UNLIMITED)

    class InputParameter:
        dtype: list[DataType]

    def setup(self) -> None:
        shapes, tops = [tuple(shape.dim) for shape in self.param.shape], len(self.spec.top)
        for name, count in (("shapes", len(shapes)), ("dtypes", len(self.param.dtype))):
            require(
                count in (0, 1, tops),
                f"it has {count} {name} for {tops} tops. Give one for each top, one for all, or none.",
            )
        self.shapes = shapes * tops if len(shapes) == 1 else shapes

    def top_dtypes(self, bottoms: list[np.dtype]) -> list[np.dtype]:
        return [to_numpy_dtype(data_type, self.dtype) for data_type in self.param.dtype or [0]]


def _read_axis(param: Message, old_name: str) -> int:
    require(not (param.HasField("axis") and param.HasField(old_name)), f"give `axis` or `{old_name}`, not both.")
    return getattr(param, old_name) if param.HasField(old_name) else param.axis


@register_layer("Concat")
class Concat(ArrayLayer):
    """Its bottoms, concatenated along an axis."""

    family = "routing"
    param_field = "concat_param"
    bottom_count = (1, UNLIMITED)
    is_deferrable = True
    rearranges_values = True
    merge_mode = "concat"

    def setup(self) -> None:
        self.axis = _read_axis(self.param, "concat_dim")

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        axis = normalize_axis(bottoms[0], self.axis)
        before, after = bottoms[0][:axis], bottoms[0][axis + 1 :]
        for index, shape in enumerate(bottoms):
            if len(shape) != len(bottoms[0]) or (shape[:axis], shape[axis + 1 :]) != (before, after):
                raise BottomMismatchError(0, index, f"its bottoms may differ only on axis {axis}")
        return [(*before, sum(shape[axis] for shape in bottoms), *after)]

    def top_dtypes(self, bottoms: list[np.dtype]) -> list[np.dtype]:
        return [promote_dtypes(bottoms)]

    def forward(self, run: Run) -> list[Array]:
        return [self.xp.concatenate(run.bottoms, axis=self.axis)]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        split_points = list(accumulate(x.shape[self.axis] for x in run.bottoms[:-1]))
        return self.xp.split(top_diffs[0], split_points, axis=self.axis)

    def map_channels(self, bottoms: list[Shape], tops: list[Shape]) -> Sequence[ChannelMap | None]:
        if normalize_axis(bottoms[0], self.axis) != 1:
            return super().map_channels(bottoms, tops)
        return [ChannelMap(range(tops[0][1]))]

    def map_coordinates(self, bottoms: list[Shape]) -> Sequence[CoordinateMap | None]:
        axis = normalize_axis(bottoms[0], self.axis)
        return [POINTWISE if axis == 1 else SAME_POSITION] * len(bottoms) * (axis < 2)


@register_layer("Slice")
class Slice(ArrayLayer):
    """Its bottom, split along an axis into its tops."""

    family = "routing"
    param_field = "slice_param"
    top_count = (1, UNLIMITED)
    rearranges_values = True

    def setup(self) -> None:
        self.axis = _read_axis(self.param, "slice_dim")

    def get_bounds(self, shape: Shape) -> list[int]:
        length, tops = shape[normalize_axis(shape, self.axis)], len(self.spec.top)
        points = list(self.param.slice_point)
        if not points:
            require(length % tops == 0, f"{length} does not divide among {tops} tops. Give `slice_point`s.")
            return [length // tops * index for index in range(tops + 1)]
        require(len(points) == tops - 1, f"{tops} tops need {tops - 1} `slice_point`s, not {len(points)}.")
        require(
            all(start < stop for start, stop in pairwise([0, *points, length + 1])),
            f"its `slice_point`s {points} must rise, and lie between 1 and the axis's size of {length}.",
        )
        return [0, *points, length]

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        (shape,) = bottoms
        axis = normalize_axis(shape, self.axis)
        return [(*shape[:axis], stop - start, *shape[axis + 1 :]) for start, stop in pairwise(self.get_bounds(shape))]

    def forward(self, run: Run) -> list[Array]:
        (x,) = run.bottoms
        return self.xp.split(x, self.get_bounds(x.shape)[1:-1], axis=self.axis)

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        return [self.xp.concatenate(top_diffs, axis=self.axis)]

    def map_channels(self, bottoms: list[Shape], tops: list[Shape]) -> Sequence[ChannelMap | None]:
        if normalize_axis(bottoms[0], self.axis) != 1:
            return super().map_channels(bottoms, tops)
        return [ChannelMap(range(start, stop)) for start, stop in pairwise(self.get_bounds(bottoms[0]))]

    def map_coordinates(self, bottoms: list[Shape]) -> Sequence[CoordinateMap | None]:
        return [SAME_POSITION] * (normalize_axis(bottoms[0], self.axis) < 2)


@register_layer("Split")
class Split(ArrayLayer):
    """Its bottom under several names. Fan-out works without it."""

    family = "routing"
    top_count = (1, UNLIMITED)
    is_elementwise = preserves_positions = rearranges_values = is_reshape = True
    channel_relation = "preserved"

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return bottoms * len(self.spec.top)

    def forward(self, run: Run) -> list[Array]:
        return run.bottoms * len(self.spec.top)

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        return [sum(top_diffs[1:], top_diffs[0])]


@register_layer("Silence")
class Silence(ArrayLayer):
    """Reads its bottoms and does nothing, so that they are not outputs of the net."""

    family = "routing"
    bottom_count = (1, UNLIMITED)
    top_count = 0

    def forward(self, run: Run) -> list[Array]:
        return []


@register_layer("Parameter")
class ParameterLayer(ArrayLayer):
    """Its top is its parameter."""

    family = "input"
    bottom_count = 0

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return [tuple(self.param.shape.dim)]

    def parameters(self, bottoms: list[Shape]) -> list[Parameter]:
        return [Parameter("values", tuple(self.param.shape.dim))]

    def forward(self, run: Run) -> list[Array]:
        return [run.params[0].copy()]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        return top_diffs

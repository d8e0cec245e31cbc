"""Layers that follow the batch size, and those that reject other sizes than a traced model's."""

from collections.abc import Sequence

from ..arrays import Array, Shape, format_shape
from ..backends.summation import compute_sum
from ..formats.schema import Unsigned
from .base import ArrayLayer, Gradients, Run, normalize_axis, require
from .mappings import CoordinateMap
from .registry import register_layer


@register_layer("RepeatBatch")
class RepeatBatch(ArrayLayer):
    """One copy of its first bottom for each sample of its second, concatenated along `axis`, as for a class token."""

    family = "routing"
    bottom_count = 2
    rearranges_values = True

    class Param:
        axis: int = 0  # the axis of the first bottom along which it is repeated

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        shape, axis = bottoms[0], normalize_axis(bottoms[0], self.param.axis)
        require(bottoms[1], "its second bottom is a scalar, which has no batch axis.")
        return [(*shape[:axis], bottoms[1][0] * shape[axis], *shape[axis + 1 :])]

    def forward(self, run: Run) -> list[Array]:
        x, reference = run.bottoms
        axis = self.param.axis % x.ndim
        copies = self.xp.expand_dims(x, axis).repeat(len(reference), axis)
        return [copies.reshape(self.top_shapes([x.shape, reference.shape])[0])]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        x, reference = run.bottoms
        axis = self.param.axis % x.ndim
        return [compute_sum(top_diffs[0].reshape(*x.shape[:axis], len(reference), *x.shape[axis:]), axis), None]

    def has_gradient(self, bottom: int) -> bool:
        return bottom == 0

    def mixes_samples(self, bottoms: list[Shape]) -> bool:
        return not self.is_built_in

    def map_coordinates(self, bottoms: list[Shape]) -> Sequence[CoordinateMap | None]:
        return [None, None]

    def describe(self, bottoms: list[Shape]) -> str:
        return "for each sample"


class BaseSizeGuard(ArrayLayer):
    """y = x. A subclass rejects shapes in `top_shapes`."""

    family = "routing"
    is_elementwise = preserves_positions = preserves_scores = rearranges_values = True

    def forward(self, run: Run) -> list[Array]:
        return run.bottoms

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        return top_diffs


@register_layer("FixedBatch")
class FixedBatch(BaseSizeGuard):
    """y = x, for one batch size only. It precedes layers that would be wrong for any other."""

    class Param:
        axis: int = 0  # the axis that holds the batch
        size: Unsigned = 1  # the required size of that axis

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        axis = normalize_axis(bottoms[0], self.param.axis)
        require(
            bottoms[0][axis] == self.param.size,
            f"the batch size cannot change: later layers hold it as a constant, so axis {axis} of its "
            f"bottom must have size {self.param.size}, not {bottoms[0][axis]}. "
            "Open the model again with an example of the batch size that you need.",
        )
        return bottoms

    def mixes_samples(self, bottoms: list[Shape]) -> bool:
        return True

    def describe(self, bottoms: list[Shape]) -> str:
        return f"size {self.param.size}"


@register_layer("FixedSize")
class FixedSize(BaseSizeGuard):
    """y = x, for one sample shape only. It precedes layers whose settings were computed from that shape."""

    class Param:
        dim: list[Unsigned]  # the required sizes of the axes after the batch axis; empty accepts any

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        expected = tuple(self.param.dim)
        require(
            not expected or bottoms[0][1:] == expected,
            f"later layers have settings that were computed for samples of {format_shape(expected)}, not "
            f"{format_shape(bottoms[0][1:])}. Resize a net that load_model has just opened, which traces the model "
            "again, or remove this layer to keep those settings.",
        )
        return bottoms

    def describe(self, bottoms: list[Shape]) -> str:
        return format_shape(tuple(self.param.dim)) if self.param.dim else "any size"

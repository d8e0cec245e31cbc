"""Eltwise: elementwise combination of blobs."""

from functools import reduce

from ..arrays import Array, Shape
from .base import UNLIMITED, ArrayLayer, Gradients, Run, require, require_equal_shapes
from .registry import register_layer


@register_layer("Eltwise")
class Eltwise(ArrayLayer):
    """The weighted sum, the product or the maximum of its bottoms."""

    family = "routing"
    param_field = "eltwise_param"
    bottom_count = (2, UNLIMITED)
    is_elementwise = preserves_positions = True
    merge_mode = "elementwise"

    def setup(self) -> None:
        self.operation = self.param.EltwiseOp.Name(self.param.operation)
        self.coefficients = list(self.param.coeff) or [1.0] * len(self.spec.bottom)
        require(len(self.coefficients) == len(self.spec.bottom), "give one `coeff` for each bottom, or none.")
        require(self.operation != "PROD" or not self.param.coeff, "PROD takes no `coeff`. Remove it.")

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        require_equal_shapes(bottoms)
        return bottoms[:1]

    def forward(self, run: Run) -> list[Array]:
        if self.operation == "SUM":
            return [reduce(self.xp.add, (c * x for c, x in zip(self.coefficients, run.bottoms)))]
        return [reduce(self.xp.multiply if self.operation == "PROD" else self.xp.maximum, run.bottoms)]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        xs, (dy,) = run.bottoms, top_diffs
        if self.operation == "SUM":
            return [c * dy for c in self.coefficients]
        if self.operation == "PROD":
            return [reduce(self.xp.multiply, xs[:index] + xs[index + 1 :], dy) for index in range(len(xs))]
        # Caffe breaks ties in this order: the second bottom, the first, then the rest.
        order = [1, 0, *range(2, len(xs))]
        argmax_indices = self.xp.stack([xs[index] for index in order]).argmax(axis=0)
        return [self.xp.where(argmax_indices == rank, dy, 0) for rank in order]

    def describe(self, bottoms: list[Shape]) -> str:
        return self.operation.lower()

"""MatMul: the matrix product of two bottoms."""

from math import prod

import numpy as np

from ..arrays import Array, Shape
from ..backends.summation import matmul
from .arithmetic import get_numeric_dtype
from .base import ArrayLayer, BottomMismatchError, Gradients, Run, require
from .broadcasting import broadcast_shapes, get_result_dtype, sum_to_shape
from .registry import register_layer


@register_layer("MatMul")
class MatMul(ArrayLayer):
    """y = scale * a @ b, over the last two axes. The axes before them are broadcast, as in `numpy.matmul`."""

    family = "convolution"
    bottom_count = 2
    channel_relation = None

    class Param:
        transpose_a: bool = False  # whether the first bottom's last two axes are swapped first
        transpose_b: bool = False  # the same for the second bottom
        scale: float = 1  # a factor on the product

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        require(all(bottoms), "its bottoms need at least one axis, but one is a scalar. Use Mul.")
        a, b = self._get_matrix_shapes(bottoms)
        if a[-1] != b[-2]:
            rule = f"the first matrix has {a[-1]} columns, so the second must have as many rows, but has {b[-2]}"
            raise BottomMismatchError(0, 1, rule)
        batch = broadcast_shapes([a[:-2], b[:-2]], "the axes before the last two")
        return [batch + a[-2:-1] * (len(bottoms[0]) > 1) + b[-1:] * (len(bottoms[1]) > 1)]

    def top_dtypes(self, bottoms: list[np.dtype]) -> list[np.dtype]:
        return [get_numeric_dtype(get_result_dtype(bottoms, self.dtype)) if self.param.scale == 1 else self.dtype]

    def forward(self, run: Run) -> list[Array]:
        y = self._multiply(*self._get_matrices(run))
        return [y.reshape(self.top_shapes([bottom.shape for bottom in run.bottoms])[0])]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        a, b = self._get_matrices(run)
        dy = top_diffs[0].reshape(*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        gradients: list[Array | None] = [None, None]
        for index, (matrix, factors) in enumerate([(a, (dy, b.mT)), (b, (a.mT, dy))]):
            if run.needs_gradient[index]:
                gradient, bottom = sum_to_shape(self._multiply(*factors), matrix.shape), run.bottoms[index]
                gradients[index] = (gradient.mT if self._is_transposed(index) else gradient).reshape(bottom.shape)
        return gradients

    def count_multiply_adds(self, bottoms: list[Shape], tops: list[Shape]) -> int:
        return prod(tops[0]) * self._get_matrix_shapes(bottoms)[0][-1]

    def map_axes(self, bottoms: list[Shape]) -> list[list[int | None]]:
        batch_rank, has_rows = max(*map(len, bottoms), 2) - 2, len(bottoms[0]) > 1
        maps: list[list[int | None]] = []
        for index, shape in enumerate(bottoms):
            matrix_axes: list[int | None] = [None, batch_rank + has_rows] if index else [batch_rank, None]
            matrix_axes = matrix_axes[:: -1 if self._is_transposed(index) else 1]
            axes = [*range(batch_rank + 2 - len(shape), batch_rank), *matrix_axes]
            maps.append(axes if shape[1:] else [None])
        return maps

    def mixes_samples(self, bottoms: list[Shape]) -> bool:
        return not self.is_built_in or min(map(len, bottoms)) < 3

    def describe(self, bottoms: list[Shape]) -> str:
        product = f"a{'ᵀ' * self.param.transpose_a} b{'ᵀ' * self.param.transpose_b}"
        return product if self.param.scale == 1 else f"{self.param.scale:.3g} {product}"

    def _is_transposed(self, index: int) -> bool:
        return self.param.transpose_b if index else self.param.transpose_a

    def _get_matrix_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        """Return the shapes after transposition. A vector is a row on the left, and a column on the right."""
        shapes = []
        for index, shape in enumerate(bottoms):
            if len(shape) == 1:
                shape = (*shape, 1) if index else (1, *shape)
            elif self._is_transposed(index):
                shape = (*shape[:-2], shape[-1], shape[-2])
            shapes.append(shape)
        return shapes

    def _get_matrices(self, run: Run) -> list[Array]:
        (dtype,) = self.top_dtypes([bottom.dtype for bottom in run.bottoms])
        shapes = self._get_matrix_shapes([bottom.shape for bottom in run.bottoms])
        return [
            (x.reshape(shape) if x.ndim == 1 else x.mT if self._is_transposed(index) else x).astype(dtype, copy=False)
            for index, (x, shape) in enumerate(zip(run.bottoms, shapes))
        ]

    def _multiply(self, a: Array, b: Array) -> Array:
        product = matmul(a, b)
        if self.param.scale != 1:
            product *= self.param.scale
        return product

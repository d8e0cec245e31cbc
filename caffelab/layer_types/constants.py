"""Layers that give a blob a dtype: a stored constant, and a conversion."""

from math import prod

import numpy as np

from ..arrays import Array, Shape
from ..formats.blobs import SavedBlob
from ..formats.schema import Double
from ..proto import caffe_pb2
from .base import ArrayLayer, Gradients, Parameter, Run, require
from .dtypes import DataType, to_numpy_dtype
from .registry import register_layer

_LOW_BIT_COUNT = 32
_MAX_EXACT_INTEGER = 2**53  # in float64


def encode_exactly(array: Array) -> list[SavedBlob]:
    """Return blobs of floats, which is all that Caffe's files hold, from which a Constant restores `array` exactly."""
    if array.dtype.kind == "f":
        return [SavedBlob(array)]
    if array.itemsize < 8 or (abs(array.astype(float)) < _MAX_EXACT_INTEGER).all():
        return [SavedBlob(array.astype(float if array.itemsize > 2 else np.float32))]
    return [SavedBlob(np.asarray(part, float)) for part in divmod(array, 1 << _LOW_BIT_COUNT)]


@register_layer("Constant")
class Constant(ArrayLayer):
    """Its top is its one parameter, which is saved with the weights and never learned."""

    family = "input"
    bottom_count = 0

    class Param:
        shape: caffe_pb2.BlobShape
        dtype: DataType = "FLOAT"
        value: list[Double]  # the values before weights are loaded: one for each element, or one for all

    def setup(self) -> None:
        self.shape, count = tuple(self.param.shape.dim), len(self.param.value)
        require(
            count in (0, 1, prod(self.shape)),
            f"it has {count} `value`s for {prod(self.shape)} elements. Give one for each, one for all, or none.",
        )

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return [self.shape]

    def top_dtypes(self, bottoms: list[np.dtype]) -> list[np.dtype]:
        return [to_numpy_dtype(self.param.dtype, self.dtype)]

    def parameters(self, bottoms: list[Shape]) -> list[Parameter]:
        values = np.array(self.param.value or [0.0])
        filler = values.reshape(self.shape if len(values) > 1 else ())
        dtype = to_numpy_dtype(self.param.dtype, self.dtype) if self.param.dtype else None
        return [Parameter("values", self.shape, filler, learned=False, dtype=dtype)]

    def forward(self, run: Run) -> list[Array]:
        return [run.params[0]]

    def convert_saved_blobs(self, blobs: list[SavedBlob]) -> list[SavedBlob]:
        if len(blobs) != 2 or blobs[0].values.shape != blobs[1].values.shape or not self.param.dtype:
            return blobs
        high, low = (blob.values.astype(self.top_dtypes([])[0]) for blob in blobs)
        return [SavedBlob(np.asarray(high << _LOW_BIT_COUNT | low))] if high.dtype.kind in "iu" else blobs

    def resets_parameters(self, previous: ArrayLayer) -> bool:
        return bool(self.param.value) and list(self.param.value) != list(previous.spec.constant_param.value)

    def updates_statistics(self) -> bool:
        return False

    def describe(self, bottoms: list[Shape]) -> str:
        return str(self.top_dtypes([])[0])


@register_layer("Cast")
class Cast(ArrayLayer):
    """Its bottom in another dtype. A float is truncated toward zero, and any nonzero value is true."""

    family = "routing"
    is_elementwise = preserves_scores = True

    class Param:
        dtype: DataType = "FLOAT"

    def top_dtypes(self, bottoms: list[np.dtype]) -> list[np.dtype]:
        return [to_numpy_dtype(self.param.dtype, self.dtype)]

    def forward(self, run: Run) -> list[Array]:
        return run.bottoms  # The caller converts each top to its dtype, which the gradient check omits for floats.

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        return top_diffs

    def describe(self, bottoms: list[Shape]) -> str:
        return f"to {self.top_dtypes([])[0]}"

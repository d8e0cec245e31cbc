"""MemoryData: batches from arrays that the user gives."""

import warnings
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from ...arrays import Array, Shape, format_shape
from ...errors import CaffeLabError, CaffeLabWarning
from ..base import Run, require
from ..registry import register_layer
from .stream import Stream


def to_numeric_array(values: ArrayLike, description: str) -> Array:
    """Return `values` as a numeric array, without a copy if it is one. `description` names it in errors."""
    try:
        array = np.asarray(values)
    except (TypeError, ValueError) as error:
        raise CaffeLabError(f"{description} must be an array of numbers: {error}") from None
    require(array.dtype.kind in "fiub", f"{description} must be an array of numbers, not of {array.dtype.name}.")
    return array


@register_layer("MemoryData")
class MemoryData(Stream):
    """Cycles through the arrays of `net.set_input_arrays`. As in Caffe it keeps no copy, so it sees later writes."""

    param_field = "memory_data_param"
    top_count = (1, 2)

    arrays: tuple[Array, Array] | None = None

    def setup(self) -> None:
        super().setup()
        self.shape = (self.param.batch_size, self.param.channels, self.param.height, self.param.width)
        require(all(self.shape), "it needs `batch_size`, `channels`, `height` and `width` in `memory_data_param`.")

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return [self.shape, self.shape[:1]]

    def reset(self, data: ArrayLike, labels: ArrayLike) -> None:
        """Use `data` and `labels`, from their first batch."""
        data, labels = to_numeric_array(data, "the data"), to_numeric_array(labels, "the labels")
        self._check_arrays(data, labels)
        if self.spec.HasField("transform_param"):
            message = f"As in Caffe, the layer {self.spec.name!r} does not apply its transform_param to arrays."
            warnings.warn(message, CaffeLabWarning, stacklevel=3)
        self.arrays = (data, labels)
        self.seek(0)

    def copy_position(self, old: Stream) -> None:
        super().copy_position(old)
        self.arrays = getattr(old, "arrays", None)

    def forward(self, run: Run) -> list[Array]:
        require(self.arrays, "it has no data yet. Call net.set_input_arrays(data, labels).")
        assert self.arrays
        data, labels = self.arrays
        self._check_arrays(data, labels)
        first = self.batch * self.shape[0] % len(data)
        rows = slice(first, first + self.shape[0])
        return [np.array(data[rows], self.dtype), np.array(labels[rows], self.dtype).ravel()]

    def describe(self, bottoms: list[Shape]) -> str:
        return f"batch {self.param.batch_size}"

    def _check_arrays(self, data: Array, labels: Array) -> None:
        size, *sample = self.shape
        require(
            data.shape[1:] == tuple(sample),
            f"the data is {format_shape(data.shape)}, but it takes N×{format_shape(tuple(sample))}.",
        )
        require(
            labels.shape[:1] == data.shape[:1] and prod(labels.shape[1:]) == 1,
            f"the labels are {format_shape(labels.shape)}, but it takes one for each of the {len(data)} samples.",
        )
        require(
            len(data) and len(data) % size == 0,
            f"there are {len(data)} samples, but it takes a multiple of its `batch_size`, {size}.",
        )

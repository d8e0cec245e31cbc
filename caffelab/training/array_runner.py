"""A runner that takes its batches from arrays."""

from math import ceil
from typing import Any, Self

import numpy as np

from ..arrays import Array
from ..formats.prototxt import Definition
from ..graph.node import Value
from ..layer_types.data.stream import BatchCursor, get_sample_indices
from ..proto.caffe_pb2 import TRAIN
from .array_inputs import Dataset
from .runners import Runner


class ArrayRunner(Runner):
    """In TRAIN, batches continue across epochs. In TEST, each sample counts once. `options` are Net's."""

    def __init__(
        self, definition: Definition, dataset: Dataset, batch_size: int, shuffle: bool, **options: Any
    ) -> None:
        super().__init__(definition, **options)
        self.dataset, self.batch_size, self._shuffle, self._cursor = dataset, batch_size, shuffle, BatchCursor()

    @property
    def streams(self) -> list[BatchCursor]:
        return [self._cursor, *super().streams]

    def run_forward(self) -> int:
        super().run_forward()
        return self._last_batch_size

    def create_variant(self, definition: Definition) -> Self:
        """Return a runner of `definition` on the same dataset, shuffled, with its own parameters and position."""
        return type(self)(definition, self.dataset, self.batch_size, shuffle=True, **self._options)

    def _advance_batch(self) -> dict[Value, Array]:
        super()._advance_batch()
        batch_index, seed = self._cursor.batch, self._cursor.seed
        batch_size, sample_count = self.batch_size, self.dataset.sample_count
        if self._options["phase"] == TRAIN:
            sample_indices = get_sample_indices(
                batch_index * batch_size, batch_size, sample_count, seed if self._shuffle else None
            )
        else:
            start = batch_index % ceil(sample_count / batch_size) * batch_size
            sample_indices = np.arange(start, min(start + batch_size, sample_count))
        self._last_batch_size = len(sample_indices)
        arrays = self.dataset.arrays
        values = {name: self.net.graph.get_blob_versions(name)[0] for name in arrays}
        batch = {name: np.asarray(array[sample_indices], values[name].dtype) for name, array in arrays.items()}
        for name, transform in self.dataset.transforms.items():
            batch[name] = transform(list(batch[name]), str, batch_index, seed)
        return {values[name]: array for name, array in batch.items()}

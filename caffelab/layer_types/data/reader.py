"""The base classes of the layers that read files, which prefetch while the net computes."""

import os
import threading
from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from ...arrays import Array, Shape, validate_shape
from ...errors import CaffeLabError
from ...formats.schema import Message
from ..base import Run, require
from .stream import RandomPurpose, Seed, Stream, create_generator
from .transform import Transform
from .worker_pool import Job, WorkerPool

MAX_PREFETCH_BYTES = 512 << 20
MAX_PREFETCH_BATCHES = 16


class BatchLoader:
    """Loads a layer's batches. Each depends only on its index and a seed, so copies of a net share one loader."""

    thread_count: ClassVar[int] = 1
    shapes: list[Shape]  # of one sample, for each top

    def __init__(self, layer: "Reader") -> None:
        self.param: Message = layer.param
        self.batch_size: int = layer.param.batch_size
        self.dtype = layer.dtype
        self.transform = Transform(layer.spec.transform_param, layer.phase, layer.dtype)
        self._owner_pid: int | None = None  # the process that the threads are in

    def read_batch(self, batch_index: int, seed: Seed) -> list[Array]:
        raise NotImplementedError

    def get_first_position(self, batch_index: int, seed: Seed) -> int:
        """Return the number of samples before this batch, including those that `rand_skip` skips."""
        max_skip = self.param.rand_skip
        return batch_index * self.batch_size + (
            int(create_generator(seed, RandomPurpose.SKIP).integers(max_skip)) if max_skip else 0
        )

    def get_batch(self, batch_index: int, seed: Seed, prefetch_count: int) -> list[Array]:
        """Return one batch, and start loading the `prefetch_count` batches after it."""
        if self._owner_pid != os.getpid():
            self._workers = WorkerPool(self.thread_count)
            self._jobs: dict[tuple[int, Seed], Job] = {}
            self._lock, self._owner_pid = threading.Lock(), os.getpid()
        with self._lock:
            keys = [(batch_index + offset, seed) for offset in range(prefetch_count + 1)]
            if prefetch_count or len(self._jobs) > MAX_PREFETCH_BATCHES + 1:  # A preview keeps the pending jobs.
                self._jobs = {key: self._jobs[key] for key in keys if key in self._jobs}
            for key in keys:
                if key not in self._jobs:
                    self._jobs[key] = self._workers.submit(partial(self.read_batch, *key))
            job = self._jobs[batch_index, seed]
        try:
            return job.wait_for_result()
        except Exception:
            self._jobs.pop((batch_index, seed), None)
        # Retry, as the file may have been repaired. Only the workers read, as a loader need not be thread-safe.
        return self._workers.submit(partial(self.read_batch, batch_index, seed)).wait_for_result()


class Reader(Stream):
    loader_class: ClassVar[type[BatchLoader]]
    may_reshape = True  # The samples of different batches may differ in size.

    def setup(self) -> None:
        super().setup()
        require(self.param.source, f"it has no `source`. Give one in `{self.param_field}`.")
        require(self.param.batch_size, f"it has no `batch_size`. Give one in `{self.param_field}`.")

    @cached_property
    def loader(self) -> BatchLoader:
        try:
            return self.loader_class(self)
        except CaffeLabError as error:
            if not all(map(os.path.exists, filter(None, (self.param.source, self.spec.transform_param.mean_file)))):
                error.args = (f"{error} To open the net without its data, give Net or get_solver inputs={{}}.",)
            raise

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return [validate_shape((self.param.batch_size, *shape), "its batch") for shape in self.loader.shapes]

    def forward(self, run: Run) -> list[Array]:
        return self.loader.get_batch(self.batch, self.seed, self._prefetch_count * self.is_used)

    def describe(self, bottoms: list[Shape]) -> str:
        return f"batch {self.param.batch_size}"

    @cached_property
    def _prefetch_count(self) -> int:
        size = sum(np.prod(shape) for shape in self.top_shapes([])) * self.dtype.itemsize
        return int(min(self.spec.data_param.prefetch, MAX_PREFETCH_BATCHES, 1 + MAX_PREFETCH_BYTES // max(size, 1)))

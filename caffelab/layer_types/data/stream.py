"""Layers that have a position in a sequence of batches."""

import copy
from enum import IntEnum
from functools import lru_cache
from typing import Self

import numpy as np

from ...arrays import Array
from ..base import UNLIMITED, ArrayLayer
from ..randomness import get_generator

Seed = tuple[int, ...]


class BatchCursor:
    """A position in a sequence of batches."""

    batch = 0  # the index of the current batch
    is_used = False  # whether a pass has consumed it, and not only previewed it
    seed: Seed = (0,)

    @property
    def next_batch(self) -> int:
        return self.batch + self.is_used

    def advance(self) -> None:
        self.batch, self.is_used = self.next_batch, True

    def seek(self, batch: int) -> None:
        """Make this the batch that views show, and that the next pass gets."""
        self.batch, self.is_used = batch, False


class Stream(BatchCursor, ArrayLayer):
    """Only `advance` changes its position, which `net.forward()` and solvers call.

    Any other pass gives the current batch again, so stepping, checking and editing consume no data.
    """

    family = "input"
    runs_on_gpu = False
    bottom_count = (0, 0)
    top_count = (1, UNLIMITED)

    def setup(self) -> None:
        self.seed = (int(get_generator().integers(2**63)),)

    def copy_position(self, old: "Stream") -> None:
        """Copy the position of `old`, the layer that this one replaces."""
        self.batch, self.is_used, self.seed = old.batch, old.is_used, old.seed

    def fork(self) -> Self:
        return copy.copy(self)


class RandomPurpose(IntEnum):
    """The use of a random number generator. Each use has an independent sequence."""

    ORDER, FILES, SKIP, CROPS, LAYERS = range(5)


def create_generator(seed: Seed, purpose: RandomPurpose, *key: int) -> np.random.Generator:
    """Return a generator that depends only on the arguments, so that batches can be loaded in any order."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(purpose, *key)))


@lru_cache(8)
def get_permutation(seed: Seed, count: int, purpose: RandomPurpose, *key: int) -> Array:
    return create_generator(seed, purpose, *key).permutation(count)


def get_sample_indices(first: int, size: int, count: int, seed: Seed | None) -> Array:
    """Return the indices, below `count`, of `size` samples from position `first`. A seed shuffles each epoch."""
    epochs, rows = np.divmod(np.arange(first, first + size), count)
    if seed is not None:
        for epoch in range(epochs[0], epochs[-1] + 1):
            rows[epochs == epoch] = get_permutation(seed, count, RandomPurpose.ORDER, epoch)[rows[epochs == epoch]]
    return rows

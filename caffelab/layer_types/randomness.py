"""The one source of random numbers, for fillers and for layers."""

import random
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

import numpy as np

from ..errors import CaffeLabError

_generator = np.random.default_rng()
_override: ContextVar[np.random.Generator | None] = ContextVar("generator", default=None)
_is_state_saved = ContextVar("is_state_saved", default=False)


def set_random_seed(seed: int) -> None:
    """Make fillers, dropout and stochastic pooling reproducible. `seed` is a non-negative integer."""
    global _generator
    try:
        _generator = np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise CaffeLabError(f"The seed must be a non-negative integer, not {seed!r}.") from None
    _override.set(None)  # An interrupt's traceback can keep an abandoned `use_generator` block open.


@contextmanager
def use_fixed_seed() -> Iterator[None]:
    """Seed each global generator that a layer may draw from, and restore their states afterwards."""
    with nullcontext() if _is_state_saved.get() else _preserve_global_states():
        np.random.seed(0)
        random.seed(0)
        with use_generator(np.random.default_rng(0)):
            yield


@contextmanager
def defer_state_restoration() -> Iterator[None]:
    """Restore the global generators once, after the block, instead of after each `use_fixed_seed` within it.

    Saving and restoring them takes longer than a small layer's forward.
    """
    token = _is_state_saved.set(True)
    try:
        with _preserve_global_states():
            yield
    finally:
        _is_state_saved.reset(token)


@contextmanager
def _preserve_global_states() -> Iterator[None]:
    numpy_state, python_state = np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


@contextmanager
def use_generator(replacement: np.random.Generator) -> Iterator[None]:
    """Make fillers and layers draw from `replacement` within the context, in this thread only."""
    previous, is_abandoned = _override.get(), False
    try:
        _override.set(replacement)
        yield
    except GeneratorExit:  # An interrupt skipped `__exit__`, and this is a later garbage collection.
        is_abandoned = True
        raise
    finally:
        if not is_abandoned or _override.get() is replacement:
            _override.set(previous)


def get_generator() -> np.random.Generator:
    return _override.get() or _generator

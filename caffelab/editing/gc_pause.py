"""Disables Python's garbage collector during an edit."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def pause_gc() -> Iterator[None]:
    """Disable garbage collection in the block. An edit builds a graph, which the next edit discards.

    Collections in between would promote its thousands of objects to the oldest generation, and so trigger
    a full collection every few edits, which takes longer than the edit.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()

"""Postpones the garbage collector's long pauses from a slider's drag until the page is idle or a cell runs.

Each edit leaves a graph, which has reference cycles. Collecting ten of them takes about as long as an edit.
"""

import gc

from IPython import get_ipython

_THRESHOLD_FACTOR = 5  # It bounds the garbage of a long drag, and of a page that is closed during one.
_thresholds: tuple[tuple[int, ...], tuple[int, ...]] | None = None  # the original and the raised ones, while deferring


def defer_old_collections() -> None:
    """Raise the thresholds of the two older generations, until `restore_gc_thresholds`."""
    global _thresholds
    if _thresholds is None:
        young, middle, old = gc.get_threshold()
        gc.set_threshold(young, _THRESHOLD_FACTOR * middle, _THRESHOLD_FACTOR * old)
        _thresholds = (young, middle, old), gc.get_threshold()


def restore_gc_thresholds(*event: object) -> None:
    """End the deferral. Thresholds that other code has set since are kept."""
    global _thresholds
    if _thresholds and gc.get_threshold() == _thresholds[1]:
        gc.set_threshold(*_thresholds[0])
    _thresholds = None


def run_deferred_collection() -> None:
    """End the deferral, if there is one, and collect the garbage that it has retained."""
    if _thresholds:
        restore_gc_thresholds()
        if gc.get_count()[1] > gc.get_threshold()[1]:
            gc.collect(1)


if shell := get_ipython():
    shell.events.register("pre_run_cell", restore_gc_thresholds)

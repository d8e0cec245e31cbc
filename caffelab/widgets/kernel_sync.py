"""Keeps views in sync with changes that notebook cells and other views make to their nets."""

import weakref
from collections.abc import Callable

from IPython import get_ipython

from ..debugger.stepper import Stepper
from ..net.net import Net

_synced_steppers: "weakref.WeakSet[Stepper]" = weakref.WeakSet()
_cell_callbacks: list[weakref.WeakMethod[Callable[[], object]]] = []


def get_synced_stepper(source: Net | Stepper) -> Stepper:
    """Return the shared stepper of `source`, and sync it from now on after each notebook cell and each request."""
    stepper = Stepper.get_shared(source)
    stepper.sync_with_net()
    _synced_steppers.add(stepper)
    return stepper


def sync_steppers() -> None:
    """Sync every stepper that a view uses with its net."""
    for stepper in list(_synced_steppers):
        stepper.sync_with_net()


def call_after_each_cell(method: Callable[[], object]) -> None:
    """Call the bound `method` after each notebook cell, until its object is garbage-collected."""
    _cell_callbacks.append(weakref.WeakMethod(method, _cell_callbacks.remove))


def _on_post_run_cell(result: object) -> None:
    sync_steppers()
    for reference in list(_cell_callbacks):
        if method := reference():
            method()


if shell := get_ipython():
    shell.events.register("post_run_cell", _on_post_run_cell)

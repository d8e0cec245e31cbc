"""Defers Ctrl-C during state changes, since Python can raise KeyboardInterrupt at any call.

A deferred interrupt is delivered when the block ends, or when it reaches work that can be abandoned, such as a layer's.
A second interrupt is delivered at once, in case a user's code hangs.
"""

# The `signal` module wraps these in enums, which takes a fifth of the time of a small net's whole pass.
from _signal import SIGINT, getsignal, signal  # type: ignore[import-not-found]
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import get_ident, main_thread
from typing import Any


class _InterruptState:
    original_handler: Any = None  # while `_handle_interrupt` is installed
    is_deferring = False
    is_pending = False


def _handle_interrupt(signal_number: int, frame: object) -> None:
    if _InterruptState.is_deferring and not _InterruptState.is_pending:
        _InterruptState.is_pending = True
    else:
        _InterruptState.is_pending = False
        _InterruptState.original_handler(signal_number, frame)


@contextmanager
def defer_interrupts() -> Iterator[None]:
    """Deliver the first SIGINT that arrives during the block only when the outermost such block ends."""
    if get_ident() != main_thread().ident or not callable(handler := getsignal(SIGINT)):
        yield
        return
    was_deferring, _InterruptState.is_deferring = _InterruptState.is_deferring, True
    try:
        if handler is not _handle_interrupt:
            _InterruptState.original_handler = handler
            signal(SIGINT, _handle_interrupt)
        yield
    finally:
        _InterruptState.is_deferring = was_deferring
        if handler is not _handle_interrupt:
            signal(SIGINT, handler)
        if _InterruptState.is_pending and not was_deferring:
            _handle_interrupt(SIGINT, None)


def run_interruptibly(function: Callable[[], None]) -> None:
    """Call `function` with interrupts enabled, also inside `defer_interrupts`. It may be abandoned at any point."""
    if get_ident() != main_thread().ident:
        function()
        return
    was_deferring, _InterruptState.is_deferring = _InterruptState.is_deferring, False
    try:
        if _InterruptState.is_pending:
            _handle_interrupt(SIGINT, None)
        function()
    finally:
        _InterruptState.is_deferring = was_deferring

"""Raises KeyboardInterrupt at a chosen point where Python can raise it: as a call begins, or a C call returns."""

import signal
import sys
import threading


def run_with_interrupt(function, event_index):
    """Call `function`, and interrupt it at its `event_index`-th such point, counted from 1.

    Return the interrupt, whose traceback stays alive as in IPython. If none was raised, return the number of points.
    """
    event_count, caller = 0, sys._getframe()

    def count_event(frame, event, _):
        nonlocal event_count
        if event in ("call", "c_return") and frame is not caller and (event_count := event_count + 1) == event_index:
            signal.getsignal(signal.SIGINT)(signal.SIGINT, frame)

    hook, sys.unraisablehook = sys.unraisablehook, lambda _: None  # Python drops an interrupt in a finalizer.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        sys.setprofile(count_event)
        function()
    except KeyboardInterrupt as interrupt:
        return interrupt
    finally:
        sys.setprofile(None)
        sys.unraisablehook = hook
        signal.signal(signal.SIGINT, handler)
    return event_count


def is_unlocked(lock):
    """Return whether another thread, such as the one on which Jupyter handles clicks, can acquire `lock`."""
    results = []
    thread = threading.Thread(target=lambda: results.append(lock.acquire(blocking=False) and not lock.release()))
    thread.start()
    thread.join()
    return results[0]

"""Locks that `os.fork` acquires, so that a child process never inherits a net in the middle of a pass."""

import _thread
import os
import threading
import weakref

_locks: "weakref.WeakSet[threading.RLock]" = weakref.WeakSet()
_registry_lock = threading.RLock()
_held_locks: "list[threading.RLock]" = []


class _InterruptSafeLock(_thread.RLock):  # type: ignore[misc]
    """Python 3.14 can raise KeyboardInterrupt just after a built-in `__enter__`, and then never calls `__exit__`."""

    def __enter__(self) -> bool:  # type: ignore[override]
        depth = self._recursion_count()  # type: ignore[attr-defined]
        try:
            return self.acquire()
        except BaseException:
            if self._recursion_count() > depth:  # type: ignore[attr-defined]
                self.release()
            raise


def create_lock() -> "threading.RLock":
    lock = _InterruptSafeLock()
    with _registry_lock:
        _locks.add(lock)
    return lock


def _acquire_all_locks() -> None:
    with _registry_lock:
        locks = list(_locks)
    # The registry lock is acquired last, because a thread that holds a net's lock may be creating another net.
    for lock in [*locks, _registry_lock]:
        lock.acquire()
    _held_locks.extend([*locks, _registry_lock])


def _release_all_locks() -> None:
    locks, _held_locks[:] = list(_held_locks), []
    for lock in locks:
        lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_acquire_all_locks, after_in_parent=_release_all_locks, after_in_child=_release_all_locks
    )

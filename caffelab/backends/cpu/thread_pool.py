"""The worker threads that run programs and NumPy jobs on all cores.

They are Python threads that run compiled code without the GIL. Numba's threading layers are not used: which one a
machine has varies, and some abort the process on a fork or a concurrent caller. The calling thread works too, so a
slow or missing worker only runs fewer tasks, and results do not depend on which thread ran which task.
"""

import atexit
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from queue import SimpleQueue

import numba
import numpy as np

from ...arrays import Array
from ...machine import read_cpu_quotas
from ..host_memory import allocate_aligned, get_address
from .scheduler import YIELD_ADDRESS, SchedulerState, run_scheduler
from .sizes import SCRATCH_SIZE


def choose_thread_count() -> int:
    """Return NUMBA_NUM_THREADS if it is set, or else the number of cores, limited by any container's CPU quota."""
    # A container sees all the host's cores, but extra threads would spend its quota on spinning.
    quotas = () if "NUMBA_NUM_THREADS" in os.environ else read_cpu_quotas()
    return min([numba.config.NUMBA_NUM_THREADS, *quotas])


THREAD_COUNT = choose_thread_count()
_EMPTY_TABLE = np.zeros(0, np.int64)


class _ScratchBuffer(threading.local):
    _address = 0
    table = _EMPTY_TABLE  # for the table that this thread runs

    def get_address(self) -> int:
        """Return the address of this thread's buffer, which is allocated on first use."""
        if not self._address:
            self._array = allocate_aligned(SCRATCH_SIZE)
            self._array[...] = 0
            self._address = get_address(self._array)
        return self._address


_scratch = _ScratchBuffer()


class _ThreadPool:
    """ThreadPoolExecutor is unsuitable: it takes locks in Python code, where an interrupt leaves them locked.

    After a job, a worker polls for a program before it sleeps, since a woken thread often gets the caller's own core.
    """

    def __init__(self) -> None:
        self.state, self._worker_count = SchedulerState(), 0
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        atexit.register(self.state.stop_polling)
        with suppress(RuntimeError):  # The thread limit is reached, or Python is exiting. The caller does the work.
            for index in range(1, THREAD_COUNT):
                threading.Thread(target=self._run_worker, args=(index,), name="caffelab", daemon=True).start()
                self._worker_count += 1

    def wake_workers(self, count: int) -> None:
        """Have up to `count` workers poll for a program."""
        for _ in range(min(count, self._worker_count) - self.state.count_polling_workers() - self._jobs.qsize()):
            self._jobs.put(None)

    def submit_job(self, job: Callable[[], None], count: int) -> None:
        """Run `job` on up to `count` workers."""
        for _ in range(min(count, self._worker_count)):
            self._jobs.put(job)
        self.state.stop_polling()

    def _run_worker(self, index: int) -> None:
        while True:
            if job := self._jobs.get():
                job()
                del job  # It references its arrays.
            if run_scheduler.signatures and self._jobs.empty():
                run_scheduler(*[_EMPTY_TABLE] * 4, self.state.address, index, 0, _scratch.get_address(), YIELD_ADDRESS)


_get_pool = cache(_ThreadPool)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_pool.cache_clear)


def parallel_for(function: Callable[[int], None], indices: range) -> None:
    """Call `function`, which should release the GIL, for each of `indices` in parallel. Re-raise its first error."""
    pending, outcomes = iter(indices), SimpleQueue[Exception | None]()

    def run_pending() -> None:
        for index in pending:
            try:
                function(index)
                outcomes.put(None)
            except Exception as error:
                outcomes.put(error)

    if len(indices) > 1:
        _get_pool().submit_job(run_pending, len(indices) - 1)
    run_pending()
    for error in filter(None, [outcomes.get() for _ in indices]):
        raise error


def run_table(words: Array, positions: Array, addresses: Array, thread_count: int) -> None:
    """Run a program's table on about `thread_count` threads. The caller keeps alive the buffers at `addresses`."""
    thread_count, state = min(thread_count, THREAD_COUNT), 0
    if thread_count > 1:
        (pool := _get_pool()).wake_workers(thread_count - 1)
        state = pool.state.address
    if len(table := _scratch.table) < len(words):
        table = _scratch.table = np.empty_like(words)
    run_scheduler(words, positions, addresses, table, state, 0, thread_count, _scratch.get_address(), YIELD_ADDRESS)

"""Runs a long job in time slices on the kernel's event loop, so that notebook cells and requests run in between.

A request for each slice would be simpler, but JupyterLab spends tens of milliseconds of CPU time on every request. So
the browser sends only a periodic heartbeat.
"""

import asyncio
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

BUDGET_SECONDS = 10.0  # of work after each heartbeat
_YIELD_COUNT = 12  # event loop iterations between slices; a message needs several to reach its handler


class TimeSlicer:
    def __init__(self, work: Callable[[], bool]) -> None:
        """`work` runs one slice, and returns whether to continue."""
        self._work, self._budget = work, 0.0
        self._task: asyncio.Task[None] | None = None

    def extend_budget(self) -> None:
        """Reset the time budget, and start the job if it is not running."""
        self._budget = BUDGET_SECONDS
        if self._task is None or self._task.done():
            self._task = asyncio.get_running_loop().create_task(self._run())

    async def _run(self) -> None:
        while self._budget > 0:
            start = time.perf_counter()
            if not self._work():
                return
            self._budget -= time.perf_counter() - start
            for _ in range(_YIELD_COUNT):
                await asyncio.sleep(0)


@contextmanager
def enable_interrupts() -> Iterator[None]:
    """Make SIGINT raise KeyboardInterrupt. The kernel ignores it while no notebook cell is running."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)

"""Worker threads that a KeyboardInterrupt cannot deadlock.

ThreadPoolExecutor takes its locks in Python code, and a KeyboardInterrupt there leaves one held permanently.
The queue and the locks here are taken in C.
"""

import threading
import weakref
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

import numpy as np


class Job:
    def __init__(self, function: Callable[[], Any]) -> None:
        self._function: Callable[[], Any] | None = function
        self._result: Any = None
        self._error: Exception | None = None
        self._running_lock = threading.Lock()
        self._running_lock.acquire()

    def run(self) -> None:
        function, self._function = self._function, None
        try:
            with np.errstate(all="ignore"):  # As in a pass, NaN and infinity are valid results.
                self._result = function() if function else None
        except Exception as error:
            self._error = error
        finally:
            self._running_lock.release()

    def wait_for_result(self) -> Any:
        with self._running_lock:
            if self._error:
                raise self._error
            return self._result


class WorkerPool:
    """Its threads finish the queued jobs and exit when it is garbage-collected, or when Python exits."""

    def __init__(self, thread_count: int) -> None:
        self._jobs: SimpleQueue[Job | None] = SimpleQueue()
        threads = [
            threading.Thread(None, _run_worker, "caffelab-data", (self._jobs,), daemon=True)
            for _ in range(thread_count)
        ]
        for thread in threads:
            thread.start()
        weakref.finalize(self, _stop_workers, self._jobs, threads)

    def submit(self, function: Callable[[], Any]) -> Job:
        self._jobs.put(job := Job(function))
        return job


def _run_worker(jobs: "SimpleQueue[Job | None]") -> None:
    while job := jobs.get():
        job.run()
        del job  # releases its result while this thread waits


def _stop_workers(jobs: "SimpleQueue[Job | None]", threads: list[threading.Thread]) -> None:
    for _ in threads:
        jobs.put(None)
    if threading.current_thread() is threading.main_thread():  # Python must not exit in the middle of a read.
        for thread in threads:
            thread.join()

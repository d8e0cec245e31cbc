"""Timing several implementations in alternating rounds, so that all of them run under the same machine load."""

import sys
import time
from statistics import median

import numpy as np

PAUSE = 0.25  # seconds. Idle OpenMP and BLAS threads spin for a while, and would slow the next implementation.
SECONDS_PER_ROUND = 0.25


def time_functions(functions, shape, rounds, pause=PAUSE, seconds=SECONDS_PER_ROUND):
    """Return the median milliseconds of each function. Consecutive calls get different inputs of `shape`."""
    inputs = np.random.default_rng(0).standard_normal((3, *shape), np.float32)
    all_times = [[] for _ in functions]
    for _ in range(rounds):
        for function, times in zip(functions, all_times):
            time.sleep(pause)
            if not times or times[-1] < seconds:  # Cold caches make no difference to a longer call.
                function(inputs[(len(times) - 1) % len(inputs)])
            end = time.perf_counter() + seconds
            while (start := time.perf_counter()) < end:
                function(inputs[len(times) % len(inputs)])
                times.append(time.perf_counter() - start)
    return [1000 * median(times) for times in all_times]


def check_and_time(functions, x, rounds):
    """Assert that `functions` agree on the input `x`. Return the first one's time and the best other time."""
    actual, *peer_results = (function(x) for function in functions)
    for expected in peer_results:
        assert np.linalg.norm(actual - expected) < 0.02 * np.linalg.norm(expected), "results differ"
    caffelab_time, *peer_times = time_functions(functions, x.shape, rounds)
    return caffelab_time, min(peer_times)


def get_peak_memory():
    """Return this process's maximum resident set size, in bytes."""
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
